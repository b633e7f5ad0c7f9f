"""The loops that a running frame is in, and its slots: its variables, then its stack of values.

Python has no interface to a loop's iterator. And `f_locals` would not do for the variables: before
3.13 it leaves a copy of them in the frame, which keeps their tensors alive. So the slots are read
in place. Where they lie is measured, on a frame whose first variable is known.
"""

from __future__ import annotations

import bisect
import ctypes
import dis
import sys
from types import CodeType, FrameType
from typing import Any, NamedTuple

IS_SUPPORTED = sys.version_info < (3, 16)  # each release may lay a frame out anew

_WORD = ctypes.sizeof(ctypes.c_void_p)
_TAGS = 3  # from 3.14 on, a slot's lowest bits mark what it does not own
_EMPTY = 1  # likewise
# From 3.15 on, a loop has a second slot. Over a list, those hold the list and a tagged index.
_HAS_INDEX = sys.version_info >= (3, 15)
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)
_ALWAYS_JUMPS = ("JUMP_FORWARD", "JUMP_ABSOLUTE", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")


class SourceLoop(NamedTuple):
    """A loop in a function's code."""

    start: int
    line: int
    slot: int | None  # of its iterator; None for `while`
    has_exit: bool  # other than its iterator's end, or an exception


def _word(address: int) -> ctypes.c_size_t:
    return ctypes.c_size_t.from_address(address)


def _data_of(frame: FrameType) -> int:
    if sys.version_info < (3, 11):
        return id(frame)
    return _word(id(frame) + object.__basicsize__ + _WORD).value  # after f_back


def _offset_of_slots(first: object) -> int:
    data, offset = _data_of(sys._getframe()), 0
    while _word(data + offset).value & ~_TAGS != id(first):
        offset += _WORD
    return offset


_OFFSET = _offset_of_slots(object()) if IS_SUPPORTED else 0


def slot_names(code: CodeType) -> tuple[str, ...]:
    """Those of its variables, in order."""
    shared = code.co_varnames if sys.version_info >= (3, 11) else ()
    cells = (one for one in code.co_cellvars if one not in shared)
    return (*code.co_varnames, *cells, *code.co_freevars)


def _variable_count(code: CodeType) -> int:
    return len(slot_names(code))


class Slots:
    """Of a frame that is waiting for a call or a `yield`. An empty slot reads as None."""

    def __init__(self, frame: FrameType) -> None:
        self._first = _data_of(frame) + _OFFSET
        self._frame = frame

    def __len__(self) -> int:
        """Up to the innermost iterator, since all below that is surely in use."""
        slots = [one.slot + 1 for one in loops_in(self._frame) if one.slot is not None]
        return max(slots, default=_variable_count(self._frame.f_code))

    def __getitem__(self, slot: int) -> Any:
        word = _word(self._first + slot * _WORD).value
        if word <= _EMPTY or word & _TAGS == _TAGS:
            return None
        return ctypes.cast(word & ~_TAGS, ctypes.py_object).value

    def __setitem__(self, slot: int, value: object) -> None:
        word, old = _word(self._first + slot * _WORD), self[slot]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
        is_owned = word.value != 0 and word.value & _TAGS == 0
        word.value = id(value)
        # From 3.14 on the stack may borrow from a variable, so an old number is never let go.
        if is_owned and not isinstance(old, int | float):
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))

    def make_iterator(self, slot: int) -> None:
        """In the place of a loop's sequence and index, at the same position."""
        index = _word(self._first + (slot + 1) * _WORD)
        if index.value & _TAGS == _TAGS:
            iterator = iter(self[slot])
            iterator.__setstate__(index.value >> _TAGS.bit_length())
            self[slot], index.value = iterator, _EMPTY


class _Flow:
    """Follows every path through some code that no exception takes."""

    def __init__(self, code: CodeType) -> None:
        self._code = code
        self._instructions = list(dis.get_instructions(code))
        self.offsets = [one.offset for one in self._instructions]
        self._iterators: dict[int, tuple[tuple[int, int], ...]] = {}  # the head and depth of each
        self._left_early: set[int] = set()  # heads
        self._jumps: list[tuple[int, int]] = []
        waiting: list[tuple[int, int, tuple[tuple[int, int], ...]]] = [(0, 0, ())]
        while waiting:
            at, depth, iterators = waiting.pop()
            if at not in self._iterators and at < len(self.offsets):
                self._iterators[at] = iterators
                waiting += self._successors(at, depth, iterators)
        self._whiles = self._find_whiles()

    def _successors(
        self, at: int, depth: int, iterators: tuple[tuple[int, int], ...]
    ) -> list[tuple[int, int, tuple[tuple[int, int], ...]]]:
        own = self._instructions[at]
        ways = [] if own.opname in _ENDS + _ALWAYS_JUMPS else [(at + 1, False)]
        if own.opcode in _JUMPS:
            ways.append((bisect.bisect_left(self.offsets, own.argval), True))
            self._jumps.append((at, ways[-1][0]))
        if own.opname.startswith("RETURN_") and not ways:
            self._jumps.append((at, len(self.offsets)))
        found = []
        for to, jumps in ways:
            # A generator begins with a value that is not counted.
            after = max(depth + dis.stack_effect(own.opcode, own.arg, jump=jumps), 0)
            kept = tuple(one for one in iterators if one[1] < after and one[0] != at)
            if own.opname != "FOR_ITER":
                self._left_early.update(head for head, _ in set(iterators) - set(kept))
            elif not jumps:
                kept += ((at, depth - 1 - _HAS_INDEX),)
            found.append((to, after, kept))
        return found

    def _find_whiles(self) -> list[tuple[int, int]]:
        """The first and last instruction of each. `continue` may jump to before the body."""
        spans: list[tuple[int, int]] = []
        for first, last in sorted((to, at) for at, to in self._jumps if to <= at):
            names = (one.opname for one in self._instructions[first:])
            if next(name for name in names if name != "EXTENDED_ARG") in ("FOR_ITER", "SEND"):
                continue
            if spans and first <= spans[-1][1] < last:
                first = spans.pop()[0]
            spans.append((first, last))
        return spans

    def _line_of(self, at: int) -> int:
        lines = (line for _, end, line in self._code.co_lines() if line and end > self.offsets[at])
        return next(lines, 0)

    def loops_at(self, at: int) -> tuple[SourceLoop, ...]:
        """The outermost first. Of one `while` directly within another, only the inner."""
        first_slot = _variable_count(self._code)
        loops = [
            SourceLoop(head, self._line_of(head), first_slot + depth, head in self._left_early)
            for head, depth in self._iterators.get(at, ())
            if head != at  # the iterator itself is running
        ]
        for first, last in self._whiles:
            if first <= at <= last:
                leaves = any(first <= one <= last < to for one, to in self._jumps)
                tests_last = self._instructions[last].opname not in _ALWAYS_JUMPS
                loops.append(SourceLoop(first, self._line_of(first), None, leaves or tests_last))
        loops.sort(key=lambda one: one.start)
        return tuple(
            one
            for one, inner in zip(loops, [*loops[1:], None], strict=False)
            if one.slot is not None or inner is None or inner.slot is not None
        )


_flows: dict[int, _Flow] = {}  # by the id() of the code, which each keeps alive
_loops: dict[tuple[int, int], tuple[SourceLoop, ...]] = {}


def loops_in(frame: FrameType) -> tuple[SourceLoop, ...]:
    """Those around the instruction that it is at, the outermost first."""
    key = (id(frame.f_code), frame.f_lasti)
    if key not in _loops:
        if key[0] not in _flows:
            _flows[key[0]] = _Flow(frame.f_code)
        flow = _flows[key[0]]
        _loops[key] = flow.loops_at(bisect.bisect_right(flow.offsets, frame.f_lasti) - 1)
    for loop in _loops[key] if _HAS_INDEX else ():
        if loop.slot is not None:
            Slots(frame).make_iterator(loop.slot)
    return _loops[key]
