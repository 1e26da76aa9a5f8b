"""Runs shipped functions on values that stand for every string or set, along all their branches."""

import re._constants as regex
import re._parser
from collections.abc import Callable
from functools import reduce
from typing import Any

import z3

_ANY = z3.Full(z3.ReSort(z3.StringSort()))
_RIGHT = z3.Datatype("Right")
_RIGHT.declare("right", *((name, z3.StringSort()) for name in ("kind", "name", "permission")))
RIGHT = _RIGHT.create()
_RULE = z3.Datatype("Rule")
_RULE.declare("rule", ("subject", z3.StringSort()), ("granted", RIGHT))
RULE = _RULE.create()


class _Path:
    """The branches that this run is to take, and those that it has met."""

    forced: list[bool]
    taken: list[tuple[z3.BoolRef, bool]]


def branch(condition: z3.BoolRef) -> bool:
    at = len(_Path.taken)
    _Path.taken.append((condition, _Path.forced[at] if at < len(_Path.forced) else True))
    return _Path.taken[-1][1]


def truth(call: Callable[[], Any]) -> z3.BoolRef:
    """Return the condition under which `call` returns something true."""
    pending: list[list[bool]] = [[]]
    ways = []
    while pending:
        _Path.forced, _Path.taken = pending.pop(), []
        if call():
            ways.append(z3.And([test if way else z3.Not(test) for test, way in _Path.taken]))
        taken = [way for _, way in _Path.taken]
        pending += [[*taken[:at], False] for at in range(len(_Path.forced), len(taken))]
    return z3.Or(ways)


class Disproved(AssertionError):
    pass


def prove(claim: z3.BoolRef) -> None:
    solver = z3.Solver()
    solver.set(timeout=15_000)
    solver.add(z3.Not(claim))
    verdict = solver.check()
    if verdict == z3.sat:
        raise Disproved(f"a counterexample: {solver.model()}")
    assert verdict == z3.unsat, f"the solver gave up: {solver.reason_unknown()}"


def term(value: Any) -> z3.ExprRef:
    """Convert a string, Right or Rule, symbolic or not, to a term of the solver."""
    if isinstance(value, tuple):
        return (RIGHT.right if len(value) == 3 else RULE.rule)(*map(term, value))
    return z3.StringVal(value) if isinstance(value, str) else value.term


class Text:
    def __init__(self, name: str | z3.ExprRef) -> None:
        self.term = z3.String(name) if isinstance(name, str) else name

    def __eq__(self, other: object) -> bool:
        return branch(self.term == term(other))

    def __add__(self, other: str) -> "Text":
        return Text(z3.Concat(self.term, term(other)))

    def endswith(self, endings: str | tuple[str, ...]) -> bool:
        endings = (endings,) if isinstance(endings, str) else endings
        return branch(z3.InRe(self.term, z3.Concat(_ANY, z3.Union([*map(z3.Re, endings)]))))

    def rpartition(self, separator: str) -> tuple["Text", str, "Text"]:
        """The parts are unknown functions of the text, so a proof holds however it is split."""
        head, tail = (
            Text(z3.Function(f"{side} {separator}", z3.StringSort(), z3.StringSort())(self.term))
            for side in ("before", "after")
        )
        return head, separator, tail


class Set:
    def __init__(self, members: z3.ExprRef) -> None:
        self.term = members

    @classmethod
    def any(cls, name: str, sort: z3.SortRef) -> "Set":
        return cls(z3.Const(name, z3.SetSort(sort)))

    def __contains__(self, value: object) -> bool:
        return branch(z3.IsMember(term(value), self.term))

    def __or__(self, others: set[object]) -> "Set":
        return Set(reduce(z3.SetAdd, map(term, others), self.term))

    def __bool__(self) -> bool:
        return branch(self.term != z3.EmptySet(self.term.domain()))


def _language(nodes: Any) -> z3.ReRef:
    parts = []
    for kind, value in nodes:
        if kind is regex.LITERAL:
            parts.append(z3.Re(chr(value)))
        elif kind is regex.RANGE:
            parts.append(z3.Range(*map(chr, value)))
        elif kind is regex.IN:
            parts.append(z3.Union([_language([node]) for node in value]))
        elif kind is regex.MAX_REPEAT and value[1] is not regex.MAXREPEAT:
            parts.append(z3.Loop(_language(value[2]), value[0], value[1]))
        else:
            raise NotImplementedError(f"the proofs cannot read {kind} in a pattern")
    return z3.Concat(parts) if parts[1:] else parts[0]


class Pattern:
    """A compiled pattern's own parse tree, as the solver's regular language."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        assert pattern.flags == re.UNICODE, "the proofs cannot read a pattern with flags"
        self._language = _language(re._parser.parse(pattern.pattern))

    def fullmatch(self, text: Text) -> object:
        return branch(z3.InRe(text.term, self._language)) or None

    def match(self, text: Text) -> object:
        return branch(z3.InRe(text.term, z3.Concat(self._language, _ANY))) or None
