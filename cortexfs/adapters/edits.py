"""The edits that an adapter makes to a file, and their reversal.

Each edit maps text to text, and does no I/O.
"""

import copy
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.adapters.settings_formats import Path, SettingsFormat, appended, cut, nested
from cortexfs.mcp.client.tool_results import strings_in


@dataclass(frozen=True)
class BlockEdit:
    """Appends a block of lines, between a begin mark and an end mark, to a text file."""

    body: str
    comment: str = "<!-- {} -->"
    seed: str = ""
    """The text that a new file starts with."""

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
        """Append the block.

        An existing block is left as it is, since the user may have edited it.
        """
        begin, end = self._marks()
        return text if self._span(text) else appended(text, f"{begin}\n{self.body}{end}\n")

    def revert(self, text: str) -> str:
        return cut(text, *span) if (span := self._span(text)) else text

    def is_bare(self, text: str) -> bool:
        """Return whether `text` has nothing in it but the seed."""
        return text.split() == self.seed.split()


def _descend(data: Any, keys: Path) -> tuple[int, Any]:
    """Follow `keys` into `data`. Return how many of them exist, and the value reached."""
    for depth, key in enumerate(keys):
        if data is not None and not isinstance(data, dict):
            raise invalid(f'its "{keys[depth - 1]}" is not an object')
        if data is None or key not in data:
            return depth, data
        data = data[key]
    return len(keys), data


@dataclass(frozen=True)
class SettingEdit:
    """Sets the value at `keys` in a settings file or, with `listed`, appends it to a list there."""

    format: SettingsFormat
    keys: tuple[str, ...]
    value: Any
    mark: str
    """Text that appears in a value only if an adapter wrote it."""
    listed: bool = False
    seed: str = ""
    """The text that a new file starts with."""

    def _is_ours(self, value: Any) -> bool:
        return self.mark in " ".join(strings_in(value))

    def _our_path(self, data: dict[str, Any]) -> Path | None:
        """Return the path of the value that an adapter wrote, if there is one."""
        depth, found = _descend(data, self.keys)
        if depth < len(self.keys):
            return None
        if not self.listed:
            return self.keys if self._is_ours(found) else None
        if not isinstance(found, list | None):
            raise invalid(f'its "{self.keys[-1]}" is not a list')
        for index, item in enumerate(found or ()):
            group = item.get("hooks") if isinstance(item, dict) else None
            if isinstance(group, list) and len(group) > 1:
                for inner, hook in enumerate(group):
                    if self._is_ours(hook):
                        return (*self.keys, index, "hooks", inner)
            elif self._is_ours(item):
                return (*self.keys, index)
        return None

    def _verified(self, text: str, expected: dict[str, Any]) -> str:
        """Return the edited text if it parses to exactly the expected data, and raise otherwise."""
        with suppress(CtxError):
            if self.format.load(text) == expected:
                return text
        raise invalid(f"its {self.keys[0]} is written in a way that cannot be edited safely")

    def apply(self, text: str) -> str:
        data = self.format.load(text)
        if self._our_path(data):
            return text
        depth, found = _descend(data, self.keys)
        if depth == len(self.keys) and not self.listed:
            raise invalid(f"it has another {'.'.join(self.keys)} already")
        existing = self.keys[:depth]
        missing: Path = (*self.keys[depth:], 0) if self.listed else self.keys[depth:]
        new, expected = nested(missing, self.value), copy.deepcopy(data)
        merged: Any = (found or []) + new if isinstance(new, list) else (found or {}) | new
        if existing:
            _descend(expected, existing[:-1])[1][existing[-1]] = merged
        edited = self.format.add(text, existing, missing, self.value)
        return self._verified(edited, expected if existing else merged)

    def revert(self, text: str) -> str:
        expected = self.format.load(text)
        if not (path := self._our_path(expected)):
            return text
        parents: list[Any] = [expected]
        for step in path[:-1]:
            parents.append(parents[-1][step])
        # Also remove the containers that would be left empty.
        while len(parents) > 1 and len(parents[-1]) == 1:
            parents, path = parents[:-1], path[:-1]
        del parents[-1][path[-1]]
        return self._verified(self.format.drop(text, path), expected)

    def is_bare(self, text: str) -> bool:
        """Return whether `text` has no settings but those of the seed."""
        return "".join(text.split()) in ("", "{}", "".join(self.seed.split()))


Edit = BlockEdit | SettingEdit
