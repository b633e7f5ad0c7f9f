"""Trains a model under one of PyTorch's own planners. The arguments are MODEL BATCH, and then:

compile         compiles with Inductor
budget SHARE    compiles with that activation_memory_budget, and fuses nothing
solve SHARE...  prints what sac_ilp decides at each share of its own estimate of the peak
follow FILE     trains with one of those decisions
"""

import collections
import dataclasses
import functools
import json
import sys
from pathlib import Path

import numpy as np
import pulp
import torch
import unet
from torch.utils import checkpoint

from vramcast.workloads.catalogue import find_workload
from vramcast.workloads.options import Options
from vramcast.workloads.training import make_trainer

COST_MODEL = "operator-level-cost-model"  # the other mode times kernels, and here none runs
SOLVER_SECONDS = 20  # of CPU time; PyTorch allows each budget 180, and deep models use them all


def last_calls(order):
    return list(dict.fromkeys(reversed(order)))[::-1]


def statistics_of(workload, trainer):
    """sac_milp's tree of modules, and the operators of each."""
    from torch._subclasses import FakeTensorMode
    from torch.distributed._tools import MemTracker, RuntimeEstimator, SACEstimator, ilp_utils

    model = workload.model
    batch = [one.cuda() for one in workload.next_batch()]
    memory = MemTracker()
    memory.track_external(model, trainer.optimizer)
    with memory:
        workload.loss(model, *batch).backward()
    model.zero_grad()
    with FakeTensorMode(allow_non_fake_inputs=True):
        with RuntimeEstimator()(COST_MODEL) as times:
            workload.loss(model, *batch).backward()
        with SACEstimator()(COST_MODEL) as operators:
            workload.loss(model, *batch)

    # The fit of a module's curve divides by its memory and by its time.
    operators.sac_mod_stats = {
        name: one
        for name, one in operators.sac_mod_stats.items()
        if sum(one.memory) and sum(one.runtimes)
    }
    np.random.seed(0)  # that fit is a random search
    found = ilp_utils.aggregate_stats(model, memory, times, operators, torch.device("cuda", 0))
    # The tree wants each module once, and the figures of one that is reused are of its last call.
    found["mod_order"] = {name: last_calls(one) for name, one in found["mod_order"].items()}
    return ilp_utils.parse_module_info(found), operators.sac_mod_stats


def hurried_solver(**settings):
    limit = min(settings["timeLimit"], SOLVER_SECONDS)
    return pulp.PULP_CBC_CMD(**{**settings, "timeLimit": limit, "timeMode": "cpu"})


def solve(workload, trainer, shares):
    """For each share, by module, whether each call of each operator is kept; None if unsolved."""
    from torch.distributed._tools import ilp_utils, sac_ilp

    sac_ilp.PULP_CBC_CMD = hurried_solver
    graph, operators = statistics_of(workload, trainer)
    whole, _ = ilp_utils.get_peak_memory_runtime_baseline(graph)
    for share in shares:
        discarded, _, peak = sac_ilp.sac_milp(graph, share * whole / 2**30)
        modules = {}
        for name, part in discarded.items():
            own = operators[name]
            # Writes to what came from outside, such as batch norm's counter, are always kept.
            least = sum(own.memory[one] for one, first in own.inplace_ops if one == first)
            allowed = max(1 - part, least / sum(own.memory))
            kept = sac_ilp.get_optimal_checkpointing_policy_per_module(own, allowed)
            if not kept:  # its second solver found nothing
                peak = -1
                break
            calls = modules[name.partition(".")[2]] = collections.defaultdict(list)
            for operator, keeps in zip(own.func_names, kept, strict=True):
                calls[operator].append(bool(keeps))
        yield modules if peak != -1 else None


def selective_forward(forward, kept, *arguments, **keywords):
    """Raises if the module's operators are not those that were decided on."""
    from torch.distributed._tools.sac_estimator import OPS_TO_ALWAYS_SKIP

    # Older releases ask again while they recompute.
    left, again = (
        {operator: collections.deque(calls) for operator, calls in kept.items()} for _ in range(2)
    )

    def policy(context, operator, /, *_arguments, **_keywords):
        if operator in OPS_TO_ALWAYS_SKIP:
            return False
        return (again if context.is_recompute else left)[operator.overloadpacket.__name__].popleft()

    result = checkpoint.checkpoint(
        functools.partial(forward, **keywords),
        *arguments,
        use_reentrant=False,
        # The solver keeps a write in place together with the operator whose result it changes.
        context_fn=lambda: checkpoint.create_selective_checkpoint_contexts(policy, True),
    )
    assert not any(left.values()), left
    return result


def follow(model, decision):
    for path, kept in json.loads(Path(decision).read_text()).items():
        module = model.get_submodule(path)
        module.forward = functools.partial(selective_forward, module.forward, kept)


def built(name, batch):
    options = Options(int(batch))
    workload = unet.workload(options.batch) if name == "unet" else find_workload(name)(options)
    return workload, make_trainer(workload, options)


def main(name, batch, action, *values):
    workload, trainer = built(name, batch)
    if action == "solve":
        if name == "yolov3":  # whose loss needs values, which fake tensors lack
            workload = dataclasses.replace(
                workload, loss=lambda model, images, _: sum(one.sum() for one in model(images))
            )
        print(json.dumps(list(solve(workload, trainer, map(float, values)))))
        return
    if action == "compile":
        workload.model.compile()
    elif action == "budget":
        torch._functorch.config.activation_memory_budget = float(*values)
        workload.model.compile(backend="aot_eager")
    else:
        follow(workload.model, *values)
    for _ in range(3):
        trainer.step()


if __name__ == "__main__":
    main(*sys.argv[1:])
