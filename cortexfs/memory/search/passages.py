"""Split a text into passages, the units that a search scores. Each is a few sentences long."""

import re
from collections.abc import Iterator
from typing import NamedTuple

PACK_OPENING = "<recalled-memory>"
PACK_CLOSING = "</recalled-memory>"

_SHORTEST = 80
_LONGEST = 500
_HEADING = re.compile(r"(#{1,6})[ \t]+(.*)")
_BREAKS = (re.compile(r".*(?:[.!?]\s|[。！？])", re.DOTALL), re.compile(r".*\s", re.DOTALL))
_PACK = re.compile(f"{PACK_OPENING}(?:.*?{PACK_CLOSING}|\\s*Recalled data.*)", re.DOTALL)


class Passage(NamedTuple):
    """A span of a record's text, with the headings that it is under."""

    start: int
    end: int
    headings: str


def without_packs(text: str) -> str:
    """Blank out any memory pack that was pasted into `text`, preserving line numbers."""
    if "recalled-memory>" not in text:
        return text
    if PACK_CLOSING in text or "Recalled data" in text:
        text = _PACK.sub(lambda match: "\n" * match[0].count("\n"), text)
    return text.replace("recalled-memory>", "recalled memory>")


def _cut_positions(text: str, start: int, end: int) -> Iterator[int]:
    """Yield where to split a long line: after a sentence, else after a word, else anywhere."""
    while end - start > _LONGEST:
        span = start + _SHORTEST, start + _LONGEST - _SHORTEST
        found = (pattern.match(text, *span) for pattern in _BREAKS)
        start = next((match.end() for match in found if match), span[1])
        yield start


def split(text: str, offset: int = 0) -> list[Passage]:
    """Return the passages of `text` from `offset` on. Only blank lines are left between them."""
    passages: list[Passage] = []
    trail: dict[int, str] = {}
    headings, fenced, has_body = "", False, False
    start = end = -1
    for line in text[offset:].split("\n"):
        begins, offset = offset, offset + len(line) + 1
        if not line or line.isspace():
            if has_body and end - start >= _SHORTEST:
                passages.append(Passage(start, end, headings))
                start, has_body = -1, False
            continue
        fenced ^= line.startswith("```")
        if heading := line[0] == "#" and not fenced and _HEADING.match(line):
            if has_body:
                passages.append(Passage(start, end, headings))
                start, has_body = -1, False
            level = len(heading[1])
            trail = {n: title for n, title in trail.items() if n < level}
            trail[level] = heading[2][:120]
            headings = " ".join(trail.values())
        has_body |= not heading
        start, end = begins if start < 0 else start, offset - 1
        if len(line) > _LONGEST:
            for cut in _cut_positions(text, begins, end):
                passages.append(Passage(start, cut, headings))
                start = cut
        # A line that ends in the middle of a sentence was probably wrapped.
        enough = _LONGEST // 2 if line[-1].isalpha() or line[-1] == "," else _SHORTEST
        if end - start >= (_LONGEST if heading else enough):
            passages.append(Passage(start, end, headings))
            start, has_body = -1, False
    if start >= 0:
        passages.append(Passage(start, end, headings))
    return passages
