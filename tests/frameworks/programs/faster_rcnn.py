import math

import torch
from torchvision.models.detection import fasterrcnn_resnet50_fpn

torch.manual_seed(0)
model = fasterrcnn_resnet50_fpn(
    weights_backbone=None, num_classes=4, min_size=192, max_size=256, box_batch_size_per_image=64
).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)
boxes = torch.tensor([[20.0, 30, 120, 160], [100, 90, 180, 150]])
for _ in range(10):
    images = [torch.rand(3, 192, 256).cuda() for _ in range(2)]
    targets = [{"boxes": boxes.cuda(), "labels": torch.tensor([1, 3]).cuda()} for _ in images]
    loss = sum(model(images, targets).values())
    assert math.isfinite(loss.item())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
