"""What holds for any training program that was traced well."""

from harness import assumption_names, info, peaks, simulate
from trace_reading import events, read_trace

OPTIMIZER_STATE = 3  # Role.Kind


def check_trained(trace, steps):
    """Returns `trace info`."""
    summary = info(trace)
    assert summary["steps"] == steps
    assert any(role.kind == OPTIMIZER_STATE for role in events(read_trace(trace), "role"))
    result = simulate(trace)
    assert peaks(result) == peaks(summary)
    assert not {"no-step", "batch-unseen"} & assumption_names(result)
    return summary
