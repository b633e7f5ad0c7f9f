"""What eight further runs of a program cost, forked and fresh, in CPU time."""

from pathlib import Path

from measuring import AFRESH, BIN, measure, report

FURTHER = 8
WORKLOADS = {"torchvision:resnet50": 16, "hf:gpt2": 2}  # and the least batch size of each


def _compare(workload: str, least: int, folder: str) -> bool:
    """The start of the servers is charged to the further runs."""
    trace = Path(folder, "further.vtrace")
    first: list[str | Path] = ["run", "--once", workload, "--bs", str(least), "--gpu", "a100-80gb"]
    measure([BIN / "trace", *first, "-o", trace], folder)

    def retrace(runs: int, **env: str) -> tuple[float, str]:
        batches = ",".join(str(least + one) for one in range(runs))
        command: list[str | Path] = [BIN / "simulate", trace, "--retrace", "--bs", batches]
        run = measure([*command, "--json"], folder, expect=(0, 1), **env)
        return run.cpu_seconds, run.output

    retrace(1 + FURTHER)  # so that both ways find cuDNN's answers cached
    (one, _), (forked, answers) = retrace(1), retrace(1 + FURTHER)
    fresh, fresh_answers = retrace(1 + FURTHER, **AFRESH)
    print(f"{workload}: one run takes {one:.1f} s of CPU, and nine {forked:.1f} or {fresh:.1f} s")
    fresh, forked = fresh - one, forked - one
    figure = f"{fresh:.1f} / {forked:.1f} s = {fresh / forked:.1f}"
    if answers != fresh_answers:
        figure += ", other answers"
    met = fresh >= 3 * forked and answers == fresh_answers
    return report(f"fresh / forked, {workload}", figure, "at least 3", met)


def further_runs(folder: str) -> list[bool]:
    """Each is a sweep of `simulate --retrace`, less the same command for its first run alone."""
    return [_compare(workload, least, folder) for workload, least in WORKLOADS.items()]
