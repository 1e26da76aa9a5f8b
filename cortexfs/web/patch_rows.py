"""Read a patch into files and numbered lines, of which any part can be had quickly."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from cortexfs.operations.patch_comments import HUNK, file_named

_NOTES = ("new file", "deleted file", "new mode", "Binary files")


class PatchFile(NamedTuple):
    """One file of a patch. `start` and `end` are positions among the patch's lines."""

    path: str
    start: int
    end: int
    added: int
    removed: int
    note: str


class PatchRow(NamedTuple):
    """A line of a hunk. `sign` is `+`, `-` or a space, or else `@` for a hunk's heading."""

    sign: str
    text: str
    old: int = 0
    new: int = 0


class ParsedPatch:
    """A patch as `format_patch` writes it."""

    def __init__(self, text: str) -> None:
        self.lines = text.split("\n")[:-1]
        marks = [n for n, line in enumerate(self.lines) if line[:1] in ("d", "@")]
        self._hunks = [n for n in marks if self.lines[n][0] == "@"]
        starts = [n for n in marks if self.lines[n].startswith("diff --git ")]
        self.files = [self._file(start, end) for start, end in pairwise([*starts, len(self.lines)])]

    def _first_hunk(self, start: int, end: int) -> int:
        index = bisect_right(self._hunks, start)
        return min(self._hunks[index], end) if index < len(self._hunks) else end

    def _file(self, start: int, end: int) -> PatchFile:
        body = self._first_hunk(start, end)
        signs = "".join(line[:1] for line in self.lines[body:end])
        notes = (line for line in self.lines[start:body] if line.startswith(_NOTES))
        note = ", ".join(re.sub(r" mode 100644$|(?<=Binary file)s .*", "", line) for line in notes)
        path = file_named(self.lines[start])
        return PatchFile(path, start, end, signs.count("+"), signs.count("-"), note)

    def rows(self, file: PatchFile, start: int, end: int) -> Iterator[PatchRow]:
        """Yield the rows of that file between two positions."""
        first = max(start, self._first_hunk(file.start, file.end))
        if first >= (end := min(end, file.end)):
            return
        old = new = 0
        for position in range(self._hunks[bisect_right(self._hunks, first) - 1], end):
            sign, text = self.lines[position][:1], self.lines[position][1:]
            if sign == "@" and (hunk := HUNK.match(self.lines[position])):
                old, new = int(hunk[1]), int(hunk[2])
            if position >= first:
                if sign in ("@", "\\"):
                    yield PatchRow("@", self.lines[position])
                else:
                    yield PatchRow(sign, text, 0 if sign == "+" else old, 0 if sign == "-" else new)
            if sign in ("-", " "):
                old += 1
            if sign in ("+", " "):
                new += 1
