"""Memory that piles up over steps and epochs is all counted, though most are passed over."""

import pytest
from loop_harness import traced

from harness import MIB, simulate

# How a tensor is kept, and how many times the pile the peak then is.
KEEPING = {
    "list": ("kept.append(one)", 1),
    "dict": ("named[object()] = one", 1),
    "joined": ("kept[:] = [torch.cat([*kept, one])]", 2),
}


@pytest.mark.parametrize(
    ("way", "kib", "every", "epochs", "is_cleared"),
    [
        ("list", 256, 1, 40, False),
        ("dict", 256, 1, 40, False),
        ("list", 2048, 10, 40, False),
        ("dict", 512, 7, 1, False),
        ("joined", 512, 7, 40, False),
        ("dict", 256, 1, 40, True),
    ],
)
def test_the_verdict_turns_near_the_true_size(script, way, kib, every, epochs, is_cleared):
    keep, copies = KEEPING[way]
    turns = 20_000 // epochs
    source = f"""
        kept, named = [], dict()
        for epoch in range({epochs}):
            if {is_cleared}: named.clear()
            for i in range({turns}):
                train()
                if {every} == 1 or i % {every} == {every} - 1:
                    one = torch.empty({kib} << 10, dtype=torch.uint8, device="cuda")
                    {keep}
        """
    trace = traced(script, source, "--time-limit", 10).trace
    pile = copies * (1 if is_cleared else epochs) * (turns // every) * kib * 1024

    def verdict(memory):
        return simulate(trace, "--gpu", "t4", "--memory", memory)["verdict"]

    assert verdict(pile + 64 * MIB) != "fits"
    assert verdict(pile * 5 // 4 + 600 * MIB) == "fits"


def test_a_queue_that_is_added_to_now_and_then_is_no_pile(script):
    source = """
        queue = []
        for step in range(100_000):
            train()
            if step % 100 == 99:
                queue = [*queue[-4:], torch.empty(1 << 21, device="cuda")]
        """
    result = simulate(traced(script, source).trace, "--memory", "1GiB", "--gpu", "t4")
    assert result["verdict"] == "fits"
