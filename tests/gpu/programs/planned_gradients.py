"""Prints how far a plan moves a workload's gradients, beside how far a second run moves them."""

import json
import os

import torch
import workload_run

import vramcast
from turns import wait_for_the_gpu

given = workload_run.parser().parse_args()
plan, given.plan = given.plan, None
workload, options = workload_run.build(given, given.bs)
wait_for_the_gpu()
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.use_deterministic_algorithms(True)
workload_run.trainer_of(given, workload, options)
batch = [one.cuda() for one in workload.next_batch()]
if batch[0].is_floating_point():
    batch[0].normal_()


def passes():
    workload.model.zero_grad()
    with torch.autocast("cuda", torch.bfloat16, enabled=given.amp != "off"):
        loss = workload.loss(workload.model, *batch)
    loss.backward()


def captured():
    with torch.cuda.stream(side := torch.cuda.Stream()):
        side.wait_stream(torch.cuda.default_stream())
        passes()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        passes()
    return graph.replay


def gradients():
    run = passes if given.cuda_graphs == "off" else captured()
    torch.manual_seed(1)
    run()
    found = (one.grad for one in workload.model.parameters() if one.grad is not None)
    return torch.cat([one.flatten().double() for one in found])


def distance(other):
    return ((other - first).norm() / first.norm()).item()


first = gradients()
again = distance(gradients())
vramcast.apply(workload.model, plan)
print(json.dumps({"again": again, "planned": distance(gradients())}))
