"""Match paths against rules in the syntax of .gitignore, as `git check-ignore` does.

The rules of the match:

- Patterns and paths are compared as bytes, so `?` stands for one byte.
- A path is relative to the folder of its rules, and a folder's path ends in a slash.
- The last rule that matches an entry decides, and the nearest file of rules comes first.
- Everything in an ignored folder is ignored. No rule can take it back.

An agent can write such rules, so no pattern may backtrack for long. Between two stars the earliest
match is always good enough, which lets each of those parts be an atomic group.
"""

import os
import re
import string
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import NamedTuple

from cortexfs.abi.patterns import lazy_pattern

_CLASSES = {
    b"alnum": string.ascii_letters + string.digits,
    b"alpha": string.ascii_letters,
    b"blank": " \t",
    b"cntrl": "".join(map(chr, (*range(32), 127))),
    b"digit": string.digits,
    b"graph": "".join(map(chr, range(33, 127))),
    b"lower": string.ascii_lowercase,
    b"print": "".join(map(chr, range(32, 127))),
    b"punct": string.punctuation,
    b"space": " \t\n\r",
    b"upper": string.ascii_uppercase,
    b"xdigit": string.hexdigits,
}
_CLASS = lazy_pattern(rb"\[:([^\]]*):\]")
_STAR = b"[^/]*"
_FOLDERS = b"(?:[^/]+/)*"


class IgnoreRule(NamedTuple):
    """One line of rules."""

    line: str
    is_negated: bool
    is_anchored: bool
    """Whether `pattern` is for the whole path. Otherwise it is for the entry's name."""
    pattern: bytes
    name_pattern: bytes
    """What the name of every entry that the rule matches is like."""
    name_start: str
    name_end: str
    """The text before the first wildcard of that name, and after its last."""

    def may_fit(self, name: str) -> bool:
        """A quick test. The rule matches no entry whose name fails it."""
        return name.startswith(self.name_start) and name.endswith(self.name_end)


def _character(glob: bytes, at: int) -> tuple[int, int]:
    """Return the byte at a position, which may be escaped, and the position after it."""
    if glob[at : at + 1] == b"\\":
        at += 1
    if at >= len(glob):
        raise ValueError("the pattern is unfinished")
    return glob[at], at + 1


def _bracket(glob: bytes, at: int) -> tuple[bytes, int]:
    """Translate the set that starts after a `[`, and return the position after its `]`."""
    is_negated = glob[at : at + 1] in (b"!", b"^")
    if is_negated:
        at += 1
    first = at
    members: set[int] = set()
    previous = None
    while at == first or glob[at : at + 1] != b"]":
        if named := _CLASS.match(glob, at):
            if named[1] not in _CLASSES:
                raise ValueError("it names an unknown class of characters")
            members.update(_CLASSES[named[1]].encode())
            previous, at = None, named.end()
        elif previous and glob[at : at + 1] == b"-" and glob[at + 1 : at + 2] != b"]":
            last, at = _character(glob, at + 1)
            members.update(range(previous, last + 1))
            previous = None
        else:
            previous, at = _character(glob, at)
            members.add(previous)
    listed = b"".join(b"\\x%02x" % member for member in sorted(members))
    return (b"[^/%s]" if is_negated else b"(?!/)[%s]") % listed, at + 1


def _segments(glob: bytes) -> list[list[bytes]]:
    """Split a pattern at its slashes, and translate each character, set and star."""
    segments: list[list[bytes]] = [[]]
    at = 0
    while at < len(glob):
        if glob[at : at + 1] == b"*":
            piece, at = _STAR, at + 1
        elif glob[at : at + 1] == b"?":
            piece, at = b"[^/]", at + 1
        elif glob[at : at + 1] == b"[":
            piece, at = _bracket(glob, at + 1)
        else:
            byte, at = _character(glob, at)
            piece = re.escape(bytes([byte]))
        if piece == b"/":
            segments.append([])
        else:
            segments[-1].append(piece)
    return segments


def _joined(pieces: list[bytes], wildcard: bytes) -> bytes:
    """Join patterns, of which some are `wildcard`. Only the last of those may backtrack."""
    runs = [b""]
    for piece in pieces:
        if piece == wildcard:
            runs.append(b"")
        else:
            runs[-1] += piece
    if len(runs) == 1:
        return runs[0]
    middle = b"".join(b"(?>%s?%s)" % (wildcard, run) for run in runs[1:-1] if run)
    return runs[0] + middle + wildcard + runs[-1]


def _is_double_star(segment: list[bytes]) -> bool:
    return len(segment) > 1 and set(segment) == {_STAR}


def _name_pattern(segment: list[bytes]) -> bytes:
    return b"(?=[^/])" + _joined(segment, _STAR)


def _literal_start(segment: list[bytes]) -> bytes:
    """Return the bytes before the first wildcard. Only a byte, escaped or not, is so short."""
    return bytes(piece[-1] for piece in takewhile(lambda piece: len(piece) <= 2, segment))


def parse_rule(line: str) -> IgnoreRule | None:
    """Parse a line. Return None for a comment or a blank line, and raise ValueError if invalid."""
    glob = line.rstrip(" ")
    backslashes = len(glob) - len(glob.rstrip("\\"))
    if backslashes % 2 and glob != line:
        glob += " "
    if not glob or glob.startswith("#"):
        return None
    is_negated = glob.startswith("!")
    is_for_folders = glob.endswith("/")
    glob = glob.removeprefix("!").removesuffix("/")
    *above, last = _segments(glob.removeprefix("/").encode("utf-8", "surrogateescape"))
    pieces = [_FOLDERS if _is_double_star(each) else _name_pattern(each) + b"/" for each in above]
    if "/" in glob and _is_double_star(last):
        pieces.append(_FOLDERS)
    name = _name_pattern(last)
    pattern = _joined([*pieces, name], _FOLDERS) + (b"/" if is_for_folders else b"/?")
    start, end = _literal_start(last), _literal_start(last[::-1])[::-1]
    return IgnoreRule(
        line, is_negated, "/" in glob, pattern, name, os.fsdecode(start), os.fsdecode(end)
    )


class RuleList:
    """The rules of one file. An invalid line matches nothing, as in git."""

    def __init__(self, lines: Iterable[str]) -> None:
        self.rules: list[IgnoreRule] = []
        self.errors: list[tuple[str, str]] = []
        """Each invalid line, and what is wrong with it."""
        for line in lines:
            try:
                if rule := parse_rule(line):
                    self.rules.append(rule)
            except ValueError as error:
                self.errors.append((line, str(error)))

    def _compile(self, *, is_anchored: bool) -> tuple[re.Pattern[bytes], list[int]]:
        """Return one pattern for all rules of a kind, last first, and the rule for each group."""
        numbers = [n for n, rule in enumerate(self.rules) if rule.is_anchored == is_anchored][::-1]
        choices = b"|".join(self.rules[number].pattern + rb"\Z()" for number in numbers)
        return re.compile(choices or b"(?!)"), numbers

    @cached_property
    def _patterns(self) -> list[tuple[re.Pattern[bytes], list[int]]]:
        return [self._compile(is_anchored=True), self._compile(is_anchored=False)]

    def last_match(self, path: bytes) -> IgnoreRule | None:
        """Return the last rule that matches an entry itself, whatever holds for its folders."""
        name_start = path.rfind(b"/", 0, -1) + 1
        last = -1
        for (pattern, numbers), start in zip(self._patterns, (0, name_start), strict=True):
            if (found := pattern.match(path, start)) and found.lastindex:
                last = max(last, numbers[found.lastindex - 1])
        return self.rules[last] if last >= 0 else None

    def ignoring_rule(self, path: str) -> IgnoreRule | None:
        """Return the rule that ignores a path or a folder above it, if these are the only rules."""
        encoded, end = os.fsencode(path), 0
        while end < len(encoded):
            end = encoded.find(b"/", end) + 1 or len(encoded)
            if (rule := self.last_match(encoded[:end])) and not rule.is_negated:
                return rule
        return None


@lru_cache(256)
def compile_rules(text: str) -> RuleList:
    """Compile the text of a .gitignore file, as `abi.text.decode` returns it."""
    return RuleList(line.removesuffix("\r") for line in text.split("\n"))


Layers = tuple[tuple[bytes, str], ...]
"""The folder and the text of each file of rules above a path, outermost first."""


def is_ignored(layers: Layers, path: bytes) -> bool:
    """Whether git would ignore a path. The folders of `layers` start where `path` does."""
    parent = path[: path.rfind(b"/", 0, -1) + 1]
    return _is_folder_ignored(layers, parent) or _is_entry_ignored(layers, path)


@lru_cache(256)
def _is_folder_ignored(layers: Layers, folder: bytes) -> bool:
    ends = (slash.end() for slash in re.finditer(b"/", folder))
    return any(_is_entry_ignored(layers, folder[:end]) for end in ends)


def _is_entry_ignored(layers: Layers, path: bytes) -> bool:
    for folder, text in reversed(layers):
        if len(folder) < len(path) and (
            rule := compile_rules(text).last_match(path[len(folder) :])
        ):
            return not rule.is_negated
    return False


def name_filter(rules: Iterable[IgnoreRule]) -> Callable[[str], bool]:
    """Return a quick test of a name. No entry that fails it is itself ignored by the rules."""
    wanted = [rule for rule in rules if not rule.is_negated]
    # Most names are ruled out by how they start and end, which is much quicker than a pattern.
    ends = tuple({rule.name_end for rule in wanted if rule.name_end})
    starts = tuple({rule.name_start for rule in wanted if not rule.name_end} - {""})
    # These, such as `*.env.*`, have neither a start nor an end to go by.
    open_rules = (rule for rule in wanted if not (rule.name_start or rule.name_end))
    of_open = lazy_pattern(b"|".join({rule.name_pattern for rule in open_rules}))

    def may_match(name: str) -> bool:
        encoded = os.fsencode(name)
        if name.endswith(ends) or name.startswith(starts):
            return any(r.may_fit(name) and re.fullmatch(r.name_pattern, encoded) for r in wanted)
        return of_open.fullmatch(encoded) is not None

    return may_match
