"""A product in FP8, which older cards cannot do."""

import torch

model = torch.nn.Linear(256, 256).cuda()
optimizer, one = torch.optim.SGD(model.parameters()), torch.ones((), device="cuda")
for _ in range(3):
    data = torch.ones(256, 256, device="cuda").to(torch.float8_e4m3fn)
    model(torch._scaled_mm(data, data.t(), one, one, out_dtype=torch.float32)).sum().backward()
    optimizer.step()
