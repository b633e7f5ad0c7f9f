"""The corpus's programs, untraced and to their ends, against their traces with default flags.

Each runs once with all the room that it likes. If it took more than the smallest card on which it
`fits`, it runs again with only that much.
"""

import bisect
import contextlib
import fcntl
import functools
import re
import threading

from machine import PROGRAMS, ROOT, errors, failures, peaks, prediction

TRACED_TOO = 8  # every so many are also traced on the GPU, with `--steps auto`
GRAIN = 2 << 20


class Room:
    """Lets programs share the card while their peaks, with plenty to spare, fit on it."""

    def __init__(self):
        self._taken, self._changed = 0, threading.Condition()

    @contextlib.contextmanager
    def taken_by(self, answer):
        share = min(1.6 * answer["peak_device_bytes"] / answer["capacity_bytes"], 1)
        with self._changed:
            self._changed.wait_for(lambda: self._taken + share < 1.001)
            self._taken += share
        try:
            yield
        finally:
            with self._changed:
                self._taken -= share
                self._changed.notify_all()


def smallest_that_fits(machine, trace, whole):
    """None if not even the whole card does. A neighbour takes the rest: the card stays itself."""

    def fits(room):
        return machine.simulate(trace, "--taken", f"{whole - room}B")["verdict"] == "fits"

    rooms = range(1 << 30, whole, GRAIN)
    at = bisect.bisect_left(rooms, True, key=fits)
    return rooms[at] if at < len(rooms) else None


def compare(machine, room, program, is_traced_too):
    flags, command = re.findall(r"trace run (.*) -- python (.*)", program.read_text())[0]
    sizes = dict(re.findall(r"(bs|\w+(?==))[ =](\d+)", flags))
    trace = machine.scratch / f"{program.stem}.vtrace"
    traced = functools.partial(machine.trace, trace, folder=program.parent)
    traced([*flags.split(), "--gpu", machine.gpu], *command.split())
    answer = machine.simulate(trace)
    smallest = smallest_that_fits(machine, trace, answer["capacity_bytes"])
    name, *arguments = command.format(**sizes).split()
    (folder := machine.scratch / program.stem).mkdir()

    def measured(share):
        words = [PROGRAMS / "measured.py", share, program.with_name(name), *arguments]
        return machine.untraced(*words, folder=folder)

    row = {"predicted": prediction(answer), "smallest_fitting_bytes": smallest, "tight": None}
    with room.taken_by(answer):
        roomy = row["untraced"] = measured("shared")
        outside = roomy["outside_bytes"] or answer["context_bytes"]
        if smallest and roomy["peak_reserved_bytes"] + outside > smallest:
            row["tight"] = measured(smallest - outside)
        row["summary"] = errors(answer, roomy) + ("; run tight too" if row["tight"] else "")
        if is_traced_too:
            with (machine.results / "turn").open() as turn:
                fcntl.flock(turn, fcntl.LOCK_SH)
                traced([*flags.split(), "--once"], *command.split())
            row["real_trace"] = prediction(machine.simulate(trace))
            allocated = peaks(row["real_trace"])[0] / peaks(roomy)[0] - 1
            row["summary"] += f"; traced on the GPU, allocated {allocated:+.1%}"
    checks = {"it ran out of memory where it `fits`": "error" not in (row["tight"] or {})}
    return row | {"failures": failures(checks)}


def cases(machine):
    room = Room()
    return {
        program.stem: functools.partial(compare, machine, room, program, at % TRACED_TOO == 0)
        for at, program in enumerate(sorted(ROOT.glob("accuracy/corpus/*/*.py")))
    }
