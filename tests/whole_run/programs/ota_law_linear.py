"""A cost of labels by candidates, as in YOLO losses. Argument: the labels."""

import sys

import torch

labels, classes = int(sys.argv[1]), 80
model = torch.nn.Conv2d(3, classes, 8, stride=8).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
torch.manual_seed(0)
for _ in range(3):
    scores = model(torch.rand(1, 3, 640, 640).cuda())
    table = (
        torch.rand(labels, 6) * torch.tensor([0, 1, 1, 1, 1, 1])
    ).cuda()  # column 0: which image
    boxes, levels = table[table[:, 0] == 0], []
    for limit in (0.5, 0.6, 0.7):
        anchor = torch.arange(3.0, device="cuda").view(3, 1, 1).repeat(1, len(table), 1)
        offered = torch.cat([table.repeat(3, 1, 1), anchor], 2)  # once for each anchor
        suited = offered[offered[..., 4] < limit]
        left, top = (suited[:, 2:4] < 0.5).T
        near = torch.stack([torch.ones_like(left), left, top])
        suited = suited.repeat(3, 1, 1)[near]  # and for the cells next to it
        image, _, x, y = (suited[:, :4] * 79).long().T
        levels.append(scores.permute(0, 2, 3, 1)[image[image == 0], y[image == 0], x[image == 0]])
    picked = torch.cat(levels)
    wanted = torch.nn.functional.one_hot((boxes[:, 1] * classes).long(), classes).float()
    wanted = wanted.unsqueeze(1).repeat(1, len(picked), 1)
    given = picked.unsqueeze(0).repeat(len(boxes), 1, 1).sigmoid()
    cost = torch.nn.functional.binary_cross_entropy_with_logits((given / (1 - given)).log(), wanted)
    optimizer.zero_grad()
    cost.backward()
    optimizer.step()
