"""Several GPUs from one process."""

import json
import subprocess
from pathlib import Path

import pytest

from harness import (
    GIB,
    MIB,
    PYTHON,
    assumption_names,
    info,
    peaks,
    printed,
    run,
    simulate,
    trace_command,
)
from trace_reading import events, read_trace

COLLECTIVES = """
    import sys
    import torch.distributed as dist
    backend, device = sys.argv[1:3]
    dist.init_process_group(backend)
    world = dist.get_world_size()
    def own():
        return torch.arange(1.0, 2 * world + 1).to(device)
    found = {"world": world}
    for op in ("SUM", "MAX"):
        future = dist.all_reduce(own(), getattr(dist.ReduceOp, op), async_op=True).get_future()
        found[op] = future.wait()[0].tolist()
    parts = [torch.empty_like(own()) for _ in range(world)]
    dist.all_gather(parts, own())
    whole = torch.empty(2 * world * world, device=device)
    dist.all_gather_into_tensor(whole, own())
    share = torch.empty(2, device=device)
    dist.reduce_scatter_tensor(share, own())
    exchanged = torch.empty_like(own())
    dist.all_to_all_single(exchanged, own())
    objects, sent = [None] * world, [{"seed": 7}]
    dist.all_gather_object(objects, {"loss": 2.5})
    dist.broadcast_object_list(sent)
    dist.gather_object(objects[0], objects if dist.get_rank() == 0 else None)
    pair, counted = dist.new_group([0, 1]), torch.ones(1, dtype=torch.int64, device=device)
    dist.all_reduce(counted, group=pair)
    dist.barrier()
    tensors = (torch.stack(parts), whole, share, exchanged, counted)
    if dist.get_rank() == 0:
        print(json.dumps([found, [one.tolist() for one in tensors], objects, sent]))
    dist.destroy_process_group()
"""

DDP = """
    import os, torch.distributed as dist
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    model = nn.Sequential(nn.Conv2d(64, 1024, 3), nn.BatchNorm2d(1024), nn.Conv2d(1024, 1024, 3))
    model = nn.SyncBatchNorm.convert_sync_batchnorm(model).cuda()
    model = nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
    optimizer = torch.optim.Adam(model.parameters())
    sampler = torch.utils.data.DistributedSampler(range(4096))
    print(os.getpid(), len(sampler), flush=True)
    while True:
        model(torch.ones(4, 64, 32, 32).cuda()).sum().backward()
        optimizer.step()
"""


def torchrun(*flags):
    return [PYTHON, "-m", "torch.distributed.run", *flags]


def test_collectives_give_what_real_identical_ranks_give(script):
    program = script(COLLECTIVES)
    command = [*torchrun("--standalone", "--nproc-per-node=3"), program.path, "gloo", "cpu"]
    real = json.loads(
        subprocess.run(command, capture_output=True, check=True, timeout=300).stdout.splitlines()[
            -1
        ]
    )
    assert real[0]["SUM"] == [3, 6, 9, 12, 15, 18]
    for backend in ("nccl", "gloo"):
        assert printed(program.run("--world", 3, arguments=[backend, "cuda"])) == real
        assert info(program.trace)["guesses"] == []


@pytest.mark.afresh
def test_torchrun_starts_one_rank_of_ddp_with_sync_batch_norm(script):
    program = script(DDP)
    result, trace = trace_command(
        program.folder, "", *torchrun("--nproc-per-node=4", "--nnodes=2"), program.path
    )
    process, samples = result.stdout.split()
    assert int(samples) == 4096 // 8
    assert not Path("/proc", process).exists()
    summary, answer = info(trace), simulate(trace)
    assert (summary["world"], summary["steps"]) == (8, 3)
    assert peaks(answer) == peaks(summary)
    outside = answer["peak_device_bytes"] - answer["peak_reserved_bytes"] - answer["context_bytes"]
    # Across machines, 16 channels are made, and connected as a ring and as a tree.
    assert outside == (16 * (6 + 12 + 24) + 4) * MIB + 682 * 108 * 2048
    assert {"nccl", "ranks"} <= assumption_names(answer)
    assert simulate(trace, "--gpu", "t4", "--verify")["verified"]["fits"]


def test_the_published_figures_of_ddp_on_two_ranks(script):
    """Row by row as PyTorch's ZeroRedundancyOptimizer recipe prints them, in millions of bytes."""
    program = script("""
        import os, torch.distributed as dist
        def example(rank, world):
            dist.init_process_group("gloo", rank=rank, world_size=world)
            found = []
            def note():
                found.append(torch.cuda.max_memory_allocated(rank) // 10**6)
            model = nn.Sequential(*[nn.Linear(2000, 2000).to(rank) for _ in range(20)])
            note()
            old = "CUBLAS_WORKSPACE_CONFIG" in os.environ
            model = nn.parallel.DistributedDataParallel(model, [rank], find_unused_parameters=old)
            note()
            optimizer = torch.optim.Adam(model.parameters(), foreach=False)
            outputs = model(torch.randn(20, 2000).to(rank))
            nn.functional.mse_loss(outputs, torch.randn(20, 2000).to(rank)).backward()
            note()
            optimizer.step()
            note()
            print(json.dumps(found))
        if __name__ == "__main__":
            torch.multiprocessing.spawn(example, args=(2,), nprocs=2)
    """)
    published = [335, 656, 992, 1697]
    assert printed(program.run("--world", 2)) == pytest.approx(published, rel=0.01)
    # Its PyTorch had no cuBLAS workspace, and cut DDP's buckets to size from the start, as today's
    # does only when it looks for unused parameters.
    no_workspaces = {"CUBLAS_WORKSPACE_CONFIG": ":0:0", "CUBLASLT_WORKSPACE_SIZE": "0"}
    assert printed(program.run("--world", 2, env=no_workspaces)) == published


@pytest.mark.parametrize("backend", ["nccl", "cpu:gloo,cuda:nccl"])
def test_a_mesh_of_replicas_and_shards(script, backend):
    program = script(f"""
        import torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        dist.init_process_group("{backend}", device_id=torch.device("cuda", 0))
        mesh = dist.init_device_mesh("cuda", (2, 4), mesh_dim_names=("replicas", "shards"))
        dist.monitored_barrier(dist.new_group(backend="gloo"))
        model = nn.Linear(1024, 1024).cuda()
        fully_shard(model, mesh=mesh)
        model(torch.ones(8, 1024).cuda()).sum().backward()
        from torch.distributed import checkpoint
        checkpoint.save(model.state_dict(), checkpoint_id="saved")
        count = torch.ones(1).cuda()
        dist.all_reduce(count, group=mesh.get_group("shards"))
        print(json.dumps([count.item(), len(model.weight.grad.to_local())]))
    """)
    assert printed(program.run("--world", 8)) == [4, 1024 // 4]
    assert not (program.folder / "saved").exists()


@pytest.mark.parametrize("world", [2, 1024])
def test_fsdp_shards_by_the_number_of_ranks(traces, world):
    path = traces("hf:llama3.2-1b --seq 16 --parallel fsdp", 1, "--world", world)
    assert peaks(simulate(path)) == peaks(info(path))
    trace = read_trace(path)
    sizes = [request.bytes for request in events(trace, "allocate")]
    freed = set(events(trace, "free"))
    alive = sum(size for storage, size in enumerate(sizes, 1) if storage not in freed)
    # After a step there is a share of each parameter, its gradient and its two moments.
    assert alive == pytest.approx(1_235_814_400 * 16 / world, abs=48 * MIB)


def test_data_parallel_has_a_figure_for_each_device(traces):
    trace = traces("torchvision:resnet18 --parallel dp", 32, "--devices", 4)
    answer = simulate(trace)
    assert [peaks(one) for one in answer["devices"]] == [
        peaks(one) for one in info(trace)["devices"]
    ]
    first, *others = answer["devices"]
    assert len(others) == 3
    assert all(one["peak_allocated_bytes"] < first["peak_allocated_bytes"] for one in others)
    assert peaks(answer) == peaks(first)
    assert "cuda:3" in run("simulate", trace).stdout
    larger = simulate(trace, "--bs", 128, "--verify")
    assert larger["peak_allocated_bytes"] == pytest.approx(
        larger["verified"]["peak_allocated_bytes"], rel=0.02
    )


def test_any_device_can_be_the_one_that_runs_out(script):
    program = script("""
        assert torch.cuda.device_count() == 2
        small = torch.ones(4, device="cuda:0")
        large = torch.empty(20 << 30, dtype=torch.uint8, device="cuda:1")
        print(json.dumps([small.to(1).sum().item(), torch.cuda.mem_get_info(0)[0] >> 30]))
    """)
    assert printed(program.run("--devices", 2)) == [4, 39]
    answer = simulate(program.trace, "--gpu", "t4")
    assert (answer["verdict"], answer["oom"]["device"]) == ("oom", 1)
    assert answer["peak_allocated_bytes"] > 20 * GIB


def test_a_program_may_pick_any_card_of_the_machine(script):
    program = script("""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = "5"
        print(json.dumps([torch.cuda.device_count(), torch.ones(2).cuda().sum().item()]))
    """)
    assert printed(program.run()) == [1, 2]
