"""Numbers that note what the program asks of them.

One stands in for a counter during a round. Whatever is computed from it is such a number again, and
carries a Term: how it would come out some rounds later. When one is compared, or rounded to a
whole number, the Watch is given the term. After its round it acts as a plain number.
"""

from __future__ import annotations

import functools
import math
import numbers
import operator
import sys
from collections.abc import Callable, Hashable, Iterator
from types import CellType, FrameType
from typing import Any, NamedTuple

from vramcast.import_hooks import after_import
from vramcast.whole_run.frames import Slots

_DEEPEST = 24  # a number that feeds on itself would grow without end
_LARGEST = 2**53  # past this, floats do not count
_SHORTEST_CYCLE = 16  # a remainder with more values than this is not taken to choose anything
_MOST_QUESTIONS = 512
_MOST_KEYS = 256
_MOST_REPEATS = 32  # of one question, in one round


class Term(NamedTuple):
    """With no function it is linear, and each watch has its slope."""

    value: Any
    watches: dict[Watch, float]
    function: Callable[..., Any] | None = None
    operands: tuple[Term, ...] = ()
    periods: tuple[float, ...] = ()  # what it is a remainder of
    depth: int = 0

    def at(self, watch: Watch, rounds: Any) -> Any:
        """Its value so many rounds later. `rounds` may be a tensor."""
        if watch not in self.watches:
            return self.value
        if self.function is None:
            return self.value + self.watches[watch] * rounds
        return self.function(*(one.at(watch, rounds) for one in self.operands))


class Question(NamedTuple):
    """A comparison, a lookup, or a whole number that may be used as a size or an index."""

    key: Hashable  # the same wherever and whenever the program asks it
    term: Term
    watch: Watch


class Watch:
    """One round of a loop, which began at `turn`."""

    def __init__(self, turn: int, questions: dict[Hashable, Question], owner: object) -> None:
        self.turn = turn
        self.owner = owner
        self.is_open = True
        self._questions = questions
        self._repeats: dict[Hashable, int] = {}

    def note(self, key: Hashable, term: Term) -> None:
        """Replaces the same question of an earlier round."""
        repeats = self._repeats[key] = self._repeats.get(key, 0) + 1
        if repeats <= _MOST_REPEATS and len(self._questions) < _MOST_QUESTIONS:
            self._questions[key, repeats] = Question(key, term, self)


class Answers:
    """How often the answer to each question has changed, in the rounds that were run."""

    def __init__(self) -> None:
        self.changes: dict[Hashable, int] = {}
        self._last: dict[Hashable, Any] = {}
        self._passed: set[Hashable] = set()

    def note(self, key: Hashable, term: Term) -> None:
        """Of a question that has just been asked."""
        if self._last.setdefault(key, term.value) == term.value:
            return
        self._last[key] = term.value
        self.changes[key] = self.changes.get(key, 0) + 1
        if is_threshold(term) and key not in self._passed:
            self._passed.add(key)
            self.changes.clear()  # what comes round again may now meet something else

    def has_passed(self, key: Hashable) -> bool:
        """Whether the answer at that threshold has ever changed."""
        return key in self._passed


answers = Answers()


def is_threshold(term: Term) -> bool:
    """Whether it is a comparison whose answer does not come round again."""
    return isinstance(term.value, bool) and not term.periods


def plain(number: Any) -> Any:
    """Without its term."""
    return number.term.value if isinstance(number, _WATCHED) else number


def term_of(number: Any) -> Term:
    """With the watches that are still open."""
    if not isinstance(number, _WATCHED):
        return Term(number, {})
    term: Term = number.term
    watches = {watch: slope for watch, slope in term.watches.items() if watch.is_open}
    return term._replace(watches=watches) if watches else Term(term.value, {})


def _number(term: Term) -> Any:
    if not term.watches or term.depth > _DEEPEST or type(term.value) not in (int, float):
        return term.value
    if not abs(term.value) < _LARGEST:
        return term.value
    number = (_Int if type(term.value) is int else _Float)(term.value)
    number.term = term
    return number


def watched(number: Any, watch: Watch, slope: float) -> Any:
    """The same number, which moves by `slope` with each round."""
    return _number(_applied(operator.add, term_of(number), Term(0, {watch: slope})))


def _slopes(function: Callable[..., Any], left: Term, right: Term) -> dict[Watch, float] | None:
    """Nothing if the result is not linear."""
    if left.function or right.function:
        return None
    if function in (operator.add, operator.sub):
        both = left.watches | right.watches
        return {one: function(left.watches.get(one, 0), right.watches.get(one, 0)) for one in both}
    if function is operator.mul and not left.watches:
        left, right = right, left
    if function in (operator.mul, operator.truediv) and not right.watches:
        return {one: function(slope, right.value) for one, slope in left.watches.items()}
    return None


def _applied(function: Callable[..., Any], left: Term, right: Term, value: Any = None) -> Term:
    value = function(left.value, right.value) if value is None else value
    if (slopes := _slopes(function, left, right)) is not None:
        return Term(value, slopes)
    periods = left.periods + right.periods
    if function in (operator.mod, _masked):
        periods += (abs(right.value) if not right.watches else _SHORTEST_CYCLE + 1,)
    depth = max(left.depth, right.depth) + 1
    return Term(value, left.watches | right.watches, function, (left, right), periods, depth)


@functools.cache
def _only_shows(module: object) -> bool:
    """Whether it is one that asks about a number only to print it, or to check it."""
    parts = str(module).split(".")
    return "tqdm" in parts or parts[0] in ("rich", "json", "logging", "datetime", "vramcast")


def _ask(term: Term, *constants: Any) -> None:
    """Call it from the method that the program called."""
    caller = sys._getframe(2)
    if _only_shows(caller.f_globals.get("__name__")):
        return
    key = (id(caller.f_code), caller.f_lasti, term.periods, *constants)
    answers.note(key, term)
    for watch in term.watches:
        watch.note(key, term)


def _operands(own: Any, other: Any) -> tuple[Term, Term] | None:
    """Nothing if the result is no concern of a watch."""
    if type(other).__module__ == "numpy" and isinstance(other, numbers.Real):
        other = int(other) if isinstance(other, numbers.Integral) else float(other)
    if type(other) not in (int, float, bool, *_WATCHED) or not abs(plain(other)) < _LARGEST:
        return None
    left, right = term_of(own), term_of(other)
    return (left, right) if left.watches or right.watches else None


def _whole(number: Any) -> Any:
    return number if isinstance(number, int) else number.long()


def _masked(left: Any, right: Any) -> Any:
    return _whole(left) & _whole(right)


def _arithmetic(name: str, function: Callable[..., Any], *, is_reflected: bool) -> Any:
    def method(own: Any, other: Any, *modulus: Any) -> Any:
        operands = None if modulus else _operands(own, other)
        if operands is None or (function is _masked and isinstance(other, float)):
            return _plainly(name, own, other, *modulus)
        term = _applied(function, *(operands[::-1] if is_reflected else operands))
        is_short_cycle = function is operator.mod and term.periods[-1] <= _SHORTEST_CYCLE
        if function is operator.floordiv or is_short_cycle:
            _ask(term)
        return _number(term)

    return method


def _plainly(name: str, own: Any, *others: Any) -> Any:
    return getattr(plain(own), name)(*others)


def _comparison(name: str, function: Callable[[Any, Any], Any]) -> Any:
    def method(own: Any, other: Any) -> Any:
        if (operands := _operands(own, other)) is None:
            return _plainly(name, own, other)
        term = _applied(function, *operands)
        _ask(term, None if operands[1].watches else operands[1].value)
        return term.value

    return method


def _rounding(name: str, ahead: float) -> Any:
    def rounded(number: Any, _: Any) -> Any:
        return (number + ahead) // 1

    def method(own: Any, *digits: Any) -> Any:
        value = _plainly(name, own, *digits)
        if not digits and (term := term_of(own)).watches:
            _ask(_applied(rounded, term, Term(0, {}), value))
        return value

    return method


def _truth(own: Any) -> bool:
    if (term := term_of(own)).watches:
        _ask(_applied(operator.ne, term, Term(0, {})))
    return bool(plain(own))


def _keys_at_hand(frame: FrameType) -> Iterator[int]:
    """Of the dicts and sets that the frame has, or that its objects have under a name it uses."""
    code, slots = frame.f_code, Slots(frame)
    level: list[Any] = [*code.co_consts, *map(frame.f_globals.get, code.co_names)]
    level += [slots[i] for i in range(len(slots))]
    for _ in range(3):
        for one in level:
            if issubclass(type(one), dict | set | frozenset) and len(one) <= _MOST_KEYS:
                yield from (key for key in one if type(key) is int)
        owners = [one for one in level if type(one).__dictoffset__ and not isinstance(one, type)]
        attributes = [object.__getattribute__(one, "__dict__") for one in owners]
        classes = [one if isinstance(one, type) else type(one) for one in level]
        attributes += [vars(base) for base in {base for one in classes for base in one.__mro__}]
        cells = [one.cell_contents for one in level if type(one) is CellType and one != CellType()]
        level = cells + [own[name] for own in attributes for name in code.co_names if name in own]


def _hash(own: Any) -> int:
    """A lookup in a dict or a set, which does not say which."""
    if (term := term_of(own)).watches and type(term.value) is int:
        keys = _keys_at_hand(sys._getframe(1))
        if later := [key for key in keys if term.value < key < _LARGEST]:
            _ask(_applied(operator.ge, term, Term(min(later), {})), min(later))
    return hash(plain(own))


def _is_whole(own: Any) -> bool:
    if (term := term_of(own)).watches:
        _ask(_applied(operator.floordiv, _applied(operator.add, term, Term(1e-9, {})), Term(1, {})))
    return bool(plain(own).is_integer())


def _in_numpy(own: Any, function: Any, method: str, *operands: Any, **keywords: Any) -> Any:
    """NumPy asks this before it computes. Any number in an array may be a threshold."""
    term = term_of(own)
    if term.watches and function.__name__.startswith(("equal", "not_equal", "less", "greater")):
        arrays = [one for one in operands if getattr(one, "size", math.inf) <= _MOST_KEYS]
        marks = [one for array in arrays for one in array.ravel().tolist()]
        if later := [
            one for one in marks if type(one) in (int, float) and term.value < one < _LARGEST
        ]:
            _ask(_applied(operator.ge, term, Term(min(later), {})), min(later))
    return getattr(function, method)(*map(plain, operands), **keywords)


def _methods(base: type) -> dict[str, Any]:
    functions = {name: getattr(operator, name) for name in ("add", "sub", "mul", "pow", "mod")}
    functions |= {"truediv": operator.truediv, "floordiv": operator.floordiv}
    methods = {
        f"__{side}{name}__": _arithmetic(f"__{side}{name}__", function, is_reflected=bool(side))
        for name, function in (functions | ({"and": _masked} if base is int else {})).items()
        for side in ("", "r")
    }
    for name in ("lt", "le", "eq", "ne", "gt", "ge"):
        methods[f"__{name}__"] = _comparison(f"__{name}__", getattr(operator, name))
    nearly_one = math.nextafter(1, 0)
    for name, ahead in (("int", 0), ("floor", 0), ("round", 0.5), ("ceil", nearly_one)):
        if base is float:
            methods[f"__{name}__"] = _rounding(f"__{name}__", ahead)
    if base is float:
        methods["is_integer"] = _is_whole
    return methods | {
        "__array_ufunc__": _in_numpy,
        "__bool__": _truth,
        "__hash__": _hash,
        "__neg__": lambda own: own * -1,
        "__reduce__": lambda own: (base, (plain(own),)),
    }


_Int: Any = type("int", (int,), _methods(int))
_Float: Any = type("float", (float,), _methods(float))
_WATCHED = (_Int, _Float)
NUMBERS = frozenset((int, float, *_WATCHED))


def _teach_yaml(yaml: Any) -> None:
    """It goes by an object's exact type."""
    for kind in _WATCHED:
        for writer in (yaml.SafeDumper, yaml.Dumper):
            writer.add_representer(kind, lambda own, number: own.represent_data(plain(number)))


after_import("yaml", _teach_yaml)
