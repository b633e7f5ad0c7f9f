"""What NCCL takes follows what its communicators are used for."""

import json

import pytest

from harness import GIB, MIB, ROOT, run, simulate

START = """
    import sys
    import torch.distributed as dist
    dist.init_process_group("nccl", device_id=torch.device("cuda", 0))
    data = torch.ones(8, 8, device="cuda")
    """


def outside(result):
    return result["peak_device_bytes"] - result["peak_reserved_bytes"] - result["context_bytes"]


def taken(script, body, world=8, **options):
    program = script(START + body)
    program.run("--gpu", "h100", "--world", world, **options)
    return outside(simulate(program.trace)), program.trace


def test_a_lone_communicator_takes_what_it_did_on_an_h100(script):
    measured = json.loads((ROOT / "tests/gpu/h100/libraries/lone_communicator.json").read_text())
    assert taken(script, "dist.all_reduce(data)", world=1)[0] == pytest.approx(
        measured["real"]["all_reduce"], abs=2 * MIB
    )


def test_connections_are_made_for_each_use(script):
    idle, _ = taken(script, "")
    ring, _ = taken(script, "dist.broadcast(data, 0)")
    to_all, trace = taken(script, "dist.all_to_all_single(torch.empty_like(data), data)")
    assert ring - idle == 24 * 12 * MIB
    assert to_all - idle == 7 * 32 * 12 * MIB
    # NVIDIA/nccl#1685 saw 3.28 GB more at the first all-to-all.
    assert idle + 3.28e9 < to_all * 1.25
    # Over PCI Express a peer has two channels.
    assert outside(simulate(trace, "--gpu", "l40s")) < GIB / 2
    assert outside(simulate(trace, "--nodes", 2)) < GIB / 2


@pytest.mark.parametrize(
    ("setting", "connections"),
    [
        ("NCCL_MAX_NCHANNELS=4", 4 * 12),
        ("NCCL_BUFFSIZE=1048576", 24 * 10),
        ("NCCL_P2P_DISABLE=1", 0),
    ],
)
def test_its_variables_are_followed(script, setting, connections):
    before = "import os; os.environ['{}'] = '{}'\n    ".format(*setting.split("="))
    found = []
    for use in ("", "dist.broadcast(data, 0)"):
        program = script("\n    " + before + START.lstrip() + use)
        program.run("--gpu", "h100", "--world", 8)
        found.append(outside(simulate(program.trace)))
    assert found[1] - found[0] == connections * MIB


def test_a_full_cache_leaves_no_room_for_a_first_all_to_all(script):
    program = script(
        START
        + """torch.empty(77 << 30, dtype=torch.uint8, device="cuda")
    dist.all_to_all_single(torch.empty_like(data), data)"""
    )
    program.run("--gpu", "h100", "--world", 8)
    result = simulate(program.trace, "--verify")
    assert result["oom"]["requested_bytes"] == 7 * 32 * 12 * MIB
    assert result["verified"]["fits"] is False
    assert "communicator 1 ranks=8" in run("trace", "events", program.trace).stdout
