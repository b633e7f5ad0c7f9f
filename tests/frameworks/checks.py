"""What holds for any training program that was traced well."""

from harness import info, peaks, simulate
from trace_reading import events, read_trace

OPTIMIZER_STATE = 3  # Role.Kind


def check_trained(trace, steps):
    """Returns `trace info`."""
    summary = info(trace)
    assert summary["steps"] == steps
    assert any(role.kind == OPTIMIZER_STATE for role in events(read_trace(trace), "role"))
    assert peaks(simulate(trace)) == peaks(summary)
    return summary
