"""Trains torchvision's ResNet-18 on large images, with label smoothing.

trace run --bs 16 -- python steady_torchvision_resnet.py {bs}
"""

import sys

import torch
from torchvision.models import resnet18

torch.manual_seed(0)
batch_size = int(sys.argv[1])
with torch.device("cuda"):
    model = resnet18(weights=None, num_classes=200)
criterion = torch.nn.CrossEntropyLoss(label_smoothing=0.1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=2)

for epoch in range(4):
    for labels in torch.randint(200, (26, batch_size)):
        images = torch.empty(batch_size, 3, 512, 512, device="cuda")
        loss = criterion(model(images), labels.cuda())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    scheduler.step()
    print(f"epoch {epoch}: {loss.item():.3f}")
