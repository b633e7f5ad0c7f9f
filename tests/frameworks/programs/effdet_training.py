import torch
from effdet import create_model

model = create_model(
    "efficientdet_d0",
    bench_task="train",
    num_classes=3,
    pretrained_backbone=False,
    bench_labeler=True,
    image_size=(256, 256),
).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
boxes = torch.tensor([[20.0, 30, 120, 200], [100, 90, 180, 150]]).repeat(4, 1, 1)
for _ in range(10):
    target = {"bbox": boxes.cuda(), "cls": torch.tensor([[1, 3]] * 4).cuda()}
    loss = model(torch.rand(4, 3, 256, 256).cuda(), target)["loss"]
    assert torch.isfinite(loss)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
