"""Find the comments that a user has typed into a patch, and word them for an agent."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

HUNK = re.compile(r"@@ -([0-9]{1,12})(?:,\d+)? \+([0-9]{1,12})(?:,\d+)? @@")
_FILE = re.compile(r'diff --git (?:a/(.*) b/\1|"a/.*" "b/(.*)"|a/.* b/(.*))$')
_QUOTED_LINES = 3


class Comment(NamedTuple):
    """What the user says about some lines of a file, a whole file, or the whole change."""

    text: str
    path: str = ""
    line: int = 0
    """The last line that it is about, in the new file unless `is_removed`."""
    code: tuple[str, ...] = ()
    """The lines of the patch that end with that one."""
    is_removed: bool = False


def file_named(line: str) -> str:
    """Return the path in the first line of a file's patch, or "" for any other line."""
    named = _FILE.match(line)
    return named[1] or named[2] or named[3] if named else ""


def _places(lines: Sequence[str]) -> Iterator[Comment]:
    """Yield, for each line of a patch, what a comment below that line is about."""
    path, old, new, in_hunk = "", 0, 0, False
    code: tuple[str, ...] = ()
    place = Comment("")
    for line in lines:
        if named := file_named(line):
            path, in_hunk = named, False
            place = Comment("", path)
        elif hunk := HUNK.match(line):
            old, new, in_hunk, code = int(hunk[1]) - 1, int(hunk[2]) - 1, True, ()
            place = Comment("", path, new + 1)
        elif in_hunk and line[:1] in ("+", "-", " "):
            if line[0] != "+":
                old += 1
            if line[0] != "-":
                new += 1
            code, is_removed = (*code, line)[-_QUOTED_LINES:], line[0] == "-"
            place = Comment("", path, old if is_removed else new, code, is_removed)
        yield place


def _typed(before: Sequence[str], after: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield each piece of text that was added, with the number of original lines above it.

    The user may also delete lines, and their editor may strip the spaces at the ends.
    """
    positions = defaultdict(list)
    for number, line in enumerate(before):
        positions[line].append(number)
    at = 0
    for line in after:
        expected = before[at] if at < len(before) else None
        later = positions.get(line, [])
        later = later[(first := bisect.bisect_left(later, at)) : first + 1]
        if line == expected:
            at += 1
        elif later and len(line) > 1:
            at = later[0] + 1
        elif expected and len(expected) > 1 and line.startswith(expected):
            at += 1
            yield at, line.removeprefix(expected).strip()
        else:
            yield at, line


def find_comments(original: str, edited: str) -> list[Comment]:
    """Return what the user has written into a patch, each with the line above it."""
    lines = original.split("\n")
    before, after = ([line.rstrip() for line in text.split("\n")] for text in (original, edited))
    places = [Comment(""), *_places(lines)]
    typed: dict[int, list[str]] = defaultdict(list)
    for at, text in _typed(before, after):
        typed[at].append(text)
    texts = {at: "\n".join(pieces).strip() for at, pieces in typed.items()}
    return [places[at]._replace(text=text) for at, text in texts.items() if text]


def as_reply(comments: Sequence[Comment]) -> str:
    """Return the message that gives an agent each comment with its file, line and code."""
    parts = [comment.text for comment in comments if not comment.path]
    located = [comment for comment in comments if comment.path]
    if located:
        parts.append("I have reviewed your change. Address each of these comments.")
    for comment in located:
        where = f"{comment.path}:{comment.line}" if comment.line else comment.path
        if comment.is_removed:
            where += " (a line that you removed, by its old number)"
        quoted = [f"> {line.rstrip()}" for line in comment.code]
        parts.append("\n".join([where, *quoted, comment.text]))
    return "\n\n".join(parts)
