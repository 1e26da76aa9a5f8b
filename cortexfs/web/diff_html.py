"""The rows of a diff as HTML, with their syntax coloured and the changes within a line marked.

A diff has thousands of rows, so they are written here, and not by a template.
"""

import difflib
import itertools
import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from html import escape as as_html

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String, _TokenType, is_token_subtype

from cortexfs.abi.text import escape
from cortexfs.web.patch_rows import PatchRow

# A lexer's patterns can be very slow on long lines, and nobody reads the colours of those.
_MAX_COLORED, _MAX_SHOWN = 500, 10_000
_WORDS = re.compile(r"\w+|\s+|.")
_SIMILAR = 0.5
_CLASSES = {
    Comment: "c",
    Keyword: "k",
    String: "s",
    Number: "n",
    Name.Function: "f",
    Name.Class: "f",
}
_ROW_CLASSES = {"+": "row add", "-": "row del", " ": "row"}

# The pieces of one line, each with its class.
_Pieces = list[tuple[str, str]]
_Ranges = list[tuple[int, int]]


@lru_cache(256)
def _lexer_for(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found() if found else None


@lru_cache(256)
def _class_of(kind: _TokenType) -> str:
    return next((name for parent, name in _CLASSES.items() if is_token_subtype(kind, parent)), "")


def _colored(texts: list[str], lexer: Lexer | None, deadline: float) -> list[_Pieces]:
    """Return each line's pieces. Lines are left plain once the time is up."""
    lines: list[_Pieces] = [[]]
    if lexer and max(map(len, texts), default=0) <= _MAX_COLORED:
        for _, kind, value in lexer.get_tokens_unprocessed("\n".join(texts) + "\n"):
            first, *others = value.split("\n")
            lines[-1].append((_class_of(kind), first))
            lines += [[(_class_of(kind), text)] for text in others]
            if others and time.monotonic() > deadline:
                break
    # The reader must see the file's own text, whatever a lexer has dropped or added.
    return [
        pieces if "".join(piece for _, piece in pieces) == text else [("", text)]
        for text, pieces in zip(texts, itertools.chain(lines, itertools.repeat([])), strict=False)
    ]


def _changed_ranges(old: str, new: str) -> tuple[_Ranges, _Ranges]:
    """Return the changed words on each side, or none if the lines have little in common."""
    if max(len(old), len(new)) > _MAX_COLORED:
        return [], []
    before, after = _WORDS.findall(old), _WORDS.findall(new)
    matcher = difflib.SequenceMatcher(None, before, after)
    if matcher.quick_ratio() < _SIMILAR:
        return [], []
    left, right = ([0, *itertools.accumulate(map(len, words))] for words in (before, after))
    edits = [edit for edit in matcher.get_opcodes() if edit[0] != "equal"]
    return [(left[e[1]], left[e[2]]) for e in edits], [(right[e[3]], right[e[4]]) for e in edits]


def _code(pieces: _Pieces, marked: _Ranges) -> str:
    parts, position = [], 0
    for name, group in itertools.groupby(pieces, lambda piece: piece[0]):
        text, shown = "".join(piece for _, piece in group), ""
        at = 0
        for start, end in marked:
            start, end = max(start - position, 0), min(end - position, len(text))
            if start < end:
                shown += f"{as_html(text[at:start])}<mark>{as_html(text[start:end])}</mark>"
                at = end
        shown += as_html(text[at:])
        parts.append(f'<span class="{name}">{shown}</span>' if name else shown)
        position += len(text)
    return "".join(parts)


def _text_of(row: PatchRow) -> str:
    text = escape(row.text[:_MAX_SHOWN].removesuffix("\r"))
    left_out = len(row.text) - _MAX_SHOWN
    return f"{text}… and {left_out:,} more characters" if left_out > 0 else text


def _blocks(rows: Sequence[PatchRow]) -> Iterator[tuple[list[int], list[int]]]:
    """Yield the indexes of each run of removed rows with those of the added rows after it.

    Any other row is a block of its own, on both sides.
    """
    for is_change, group in itertools.groupby(range(len(rows)), lambda n: rows[n].sign in "+-"):
        numbers = list(group)
        if is_change:
            removed, added = ([n for n in numbers if rows[n].sign == sign] for sign in "-+")
            yield removed, added
        else:
            yield from (([number], [number]) for number in numbers)


def _codes(rows: Sequence[PatchRow], path: str, deadline: float) -> list[str]:
    texts, lexer = list(map(_text_of, rows)), _lexer_for(os.path.basename(path))
    pieces: dict[int, _Pieces] = {}
    # Each hunk and side by itself, or a string that one leaves open would colour the rest.
    for is_heading, group in itertools.groupby(range(len(rows)), lambda n: rows[n].sign == "@"):
        numbers = list(group)
        for signs in ("-", "+ "):
            if not is_heading and (side := [n for n in numbers if rows[n].sign in signs]):
                pieces |= zip(
                    side, _colored([texts[n] for n in side], lexer, deadline), strict=True
                )
    marked: dict[int, _Ranges] = {}
    for removed, added in _blocks(rows):
        for old, new in zip(removed, added, strict=False):
            if old != new and time.monotonic() < deadline:
                marked[old], marked[new] = _changed_ranges(texts[old], texts[new])
                # An end of line that has changed is otherwise invisible.
                if rows[old].text.endswith("\r") != rows[new].text.endswith("\r"):
                    pieces[old if rows[old].text.endswith("\r") else new].append(("c", "␍"))
    return [_code(pieces.get(n, [("", text)]), marked.get(n, [])) for n, text in enumerate(texts)]


def _row(row: PatchRow, code: str, *numbers: int) -> str:
    if row.sign == "@":
        return f'<div class="hunk">{code}</div>'
    cells = "".join(f'<a class="no">{number or ""}</a>' for number in numbers)
    line = f'data-line="{row.new or row.old}"'
    return f'<div class="{_ROW_CLASSES[row.sign]}" {line}>{cells}<code>{code}</code></div>'


def rows_as_html(rows: Sequence[PatchRow], path: str, deadline: float, *, is_split: bool) -> Markup:
    """`deadline` is a monotonic time, after which nothing more is coloured."""
    codes = _codes(rows, path, deadline)
    if not is_split:
        return Markup("".join(_row(r, c, r.old, r.new) for r, c in zip(rows, codes, strict=True)))
    parts, blank = [], '<div class="blank"></div>'
    for removed, added in _blocks(rows):
        for old, new in itertools.zip_longest(removed, added):
            if old is not None and rows[old].sign == "@":
                parts.append(_row(rows[old], codes[old]))
                continue
            left = blank if old is None else _row(rows[old], codes[old], rows[old].old)
            right = blank if new is None else _row(rows[new], codes[new], rows[new].new)
            parts.append(f'<div class="pair">{left}{right}</div>')
    return Markup("".join(parts))
