"""What an adapter adds to a file, and how that is taken out again. Text to text, with no I/O."""

import copy
import re
from dataclasses import dataclass
from typing import Any

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.adapters.syntax import Path, Syntax, appended, cut, nested
from cortexfs.mcp.client.results import strings_in


@dataclass(frozen=True)
class BlockEdit:
    """Lines between two marks."""

    body: str
    comment: str = "<!-- {} -->"
    seed: str = ""

    def _marks(self) -> tuple[str, str]:
        return self.comment.format("cortexfs:begin"), self.comment.format("cortexfs:end")

    def _span(self, text: str) -> tuple[int, int] | None:
        begins, ends = (
            list(re.finditer(rf"^{re.escape(mark)}[ \t]*(\r?\n|\Z)", text, re.MULTILINE))
            for mark in self._marks()
        )
        if not begins and not ends:
            return None
        if len(begins) != 1 or len(ends) != 1 or ends[0].start() < begins[0].start():
            raise invalid("its cortexfs:begin and cortexfs:end marks are not one pair")
        return begins[0].start(), ends[0].end()

    def apply(self, text: str) -> str:
        """A block that is there stays as it is: the user may have edited it."""
        begin, end = self._marks()
        return text if self._span(text) else appended(text, f"{begin}\n{self.body}{end}\n")

    def revert(self, text: str) -> str:
        return cut(text, *span) if (span := self._span(text)) else text

    def is_bare(self, text: str) -> bool:
        return text.split() == self.seed.split()


def _follow(data: Any, keys: Path) -> tuple[int, Any]:
    """How many of `keys` exist, and the value that they lead to."""
    for depth, key in enumerate(keys):
        if data is not None and not isinstance(data, dict):
            raise invalid(f'its "{keys[depth - 1]}" is not an object')
        if data is None or key not in data:
            return depth, data
        data = data[key]
    return len(keys), data


@dataclass(frozen=True)
class SettingEdit:
    """A value at `keys`, or with `listed` an item of the list there."""

    syntax: Syntax
    keys: tuple[str, ...]
    value: Any
    mark: str
    """Words that a value holds only if an adapter wrote it."""
    listed: bool = False
    seed: str = ""

    def _is_ours(self, value: Any) -> bool:
        return self.mark in " ".join(strings_in(value))

    def _ours(self, data: dict[str, Any]) -> Path | None:
        depth, found = _follow(data, self.keys)
        if depth < len(self.keys):
            return None
        if not self.listed:
            return self.keys if self._is_ours(found) else None
        if not isinstance(found, list | None):
            raise invalid(f'its "{self.keys[-1]}" is not a list')
        for index, item in enumerate(found or ()):
            if self._is_ours(item):
                group = item.get("hooks") if isinstance(item, dict) else None
                if isinstance(group, list) and len(group) > 1:
                    inner = next(i for i, one in enumerate(group) if self._is_ours(one))
                    return (*self.keys, index, "hooks", inner)
                return (*self.keys, index)
        return None

    def _checked(self, text: str, meant: dict[str, Any]) -> str:
        try:
            if self.syntax.load(text) == meant:
                return text
        except CtxError:
            pass
        raise invalid(f"its {self.keys[0]} is written in a way that cannot be edited safely")

    def apply(self, text: str) -> str:
        data = self.syntax.load(text)
        if self._ours(data):
            return text
        depth, found = _follow(data, self.keys)
        if depth == len(self.keys) and not self.listed:
            raise invalid(f"it has another {'.'.join(self.keys)} already")
        there = self.keys[:depth]
        missing: Path = (*self.keys[depth:], 0) if self.listed else self.keys[depth:]
        new, meant = nested(missing, self.value), copy.deepcopy(data)
        merged: Any = (found or []) + new if isinstance(new, list) else (found or {}) | new
        if there:
            _follow(meant, there[:-1])[1][there[-1]] = merged
        edited = self.syntax.add(text, there, missing, self.value)
        return self._checked(edited, meant if there else merged)

    def revert(self, text: str) -> str:
        meant = self.syntax.load(text)
        if not (path := self._ours(meant)):
            return text
        around: list[Any] = [meant]
        for step in path[:-1]:
            around.append(around[-1][step])
        # What held nothing else goes with it.
        while len(around) > 1 and len(around[-1]) == 1:
            around, path = around[:-1], path[:-1]
        del around[-1][path[-1]]
        return self._checked(self.syntax.drop(text, path), meant)

    def is_bare(self, text: str) -> bool:
        return "".join(text.split()) in ("", "{}", "".join(self.seed.split()))


Edit = BlockEdit | SettingEdit
