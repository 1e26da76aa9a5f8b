"""Run a search, and widen each of the best passages to a window or to its whole record."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import plural
from cortexfs.memory.records import Record
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.conflicts import newer_first
from cortexfs.memory.search.corrections import MAX_CHAIN, corrections_of
from cortexfs.memory.search.index import Body, Index, with_index
from cortexfs.memory.search.meaning import Fuse, local_ranker
from cortexfs.memory.search.passages import BITS
from cortexfs.memory.search.ranking import Ranking, rank

REVIEWED = "(f.kind != 'lesson' OR f.status = 'accepted')"
CURRENT = f"r.key IS NULL AND f.status != 'expired' AND {REVIEWED}"
_WINDOW_CHARACTERS = 2000


class Hit(NamedTuple):
    """One search result: a range of lines in a record."""

    record: Record
    first: int
    last: int
    """`first` and `last` are line numbers in the file, counted from 1."""
    whole: bool
    text: str
    score: float

    def as_json(self) -> dict[str, Any]:
        """Return the hit as the object that `--json` prints."""
        found = {"lines": [self.first, self.last], "whole": self.whole, "text": self.text}
        return self.record.as_json() | found | {"score": round(self.score, 4)}


class SearchResults(NamedTuple):
    """The hits of a search, and a description of the matches that were left out."""

    hits: list[Hit]
    left_out: str


def best_first(index: Index, ranking: Ranking) -> Iterator[tuple[Record, int, float]]:
    """Yield each passage's record, number and score, best first. Ties go to the newer record."""
    keys = ",".join({str(row >> BITS) for row in ranking.scores})
    records = index.records(f"f.key IN ({keys})")
    age = {record.key: number for number, record in enumerate(records)}
    rows = [row for row in ranking.scores if row >> BITS in age]
    rows.sort(key=lambda row: (-round(ranking.scores[row], 6), age[row >> BITS], -row))
    for row in rows:
        key, number = divmod(row, 1 << BITS)
        if number < 1 << BITS - 1 and number < len(index.body(key).passages):
            yield records[age[key]], number, ranking.scores[row]


def _window(body: Body, number: int, taken: set[int]) -> range:
    """Return the largest range of passages around `number` that fits and avoids `taken`."""
    spans, first, last = body.passages, number, number
    while True:
        before = first, last
        for low, high in ((0, 1), (-1, 0)):
            low, high = first + low, last + high
            free = low >= 0 and high < len(spans) and not taken & {low, high}
            if free and spans[high].end - spans[low].start <= _WINDOW_CHARACTERS:
                first, last = low, high
        if (first, last) == before:
            return range(first, last + 1)


def _hits(index: Index, ranking: Ranking, count: int) -> SearchResults:
    hits: list[Hit] = []
    taken: dict[int, set[int]] = {}

    def add(record: Record, number: int, score: float, depth: int) -> None:
        """Add a hit after its corrections, which may exceed `count`."""
        if number in taken.get(record.key, ()):
            return
        text, spans, _ = body = index.body(record.key)
        window = _window(body, number, taken.setdefault(record.key, set()))
        taken[record.key].update(window)
        if depth < MAX_CHAIN:
            for later, position in corrections_of(index, record, number):
                add(later, position, score, depth + 1)
        start, end = spans[window[0]].start, spans[window[-1]].end
        lines = text.count("\n", 0, start) + 1, text.count("\n", 0, end) + 1
        hits.append(Hit(record, *lines, len(window) == len(spans), text[start:end], score))

    for record, number, score in best_first(index, ranking):
        if len(hits) >= count:
            break
        if record.key << BITS | number in ranking.matches:
            add(record, number, score, 0)
    shown = {key << BITS | number for key, numbers in taken.items() for number in numbers}
    more = len({row >> BITS for row in ranking.matches - shown})
    least = "" if ranking.complete else "at least "
    return SearchResults(hits, f"matches in {least}{plural(more, 'record')}" if more else "")


def search(
    scope: MemoryScope, query: str, count: int, *, history: bool = False, fuse: Fuse | None = None
) -> SearchResults:
    """Return the best `count` hits. `history` also includes superseded records and sessions."""
    if not query.strip():
        raise invalid("the query is empty", "give some words to look for")
    fuse = fuse or local_ranker(scope, query, wait=True)
    # An agent never gets unreviewed lessons, nor the journals of sessions.
    condition = CURRENT if not history else REVIEWED if scope.agent else "1"

    def ask(index: Index) -> SearchResults:
        ranking = rank(index, query, condition, 100 + 20 * count)
        ranking = fuse(index, condition, ranking) if fuse else ranking
        results = _hits(index, newer_first(index, ranking), count)
        missing = ["what is still being indexed"] if index.is_building else []
        return results._replace(left_out=", and ".join(filter(None, (results.left_out, *missing))))

    return with_index(scope, ask, with_sessions=history and not scope.agent)


def as_text(results: SearchResults, *, paths: bool) -> str:
    """Format the results. An agent cannot open host paths, so without `paths` it gets only ids."""
    blocks = []
    for record, first, last, whole, text, _ in results.hits:
        where = f"{record.file if paths else record.id}:{first}-{last}"
        labels = [record.id] if paths and record.declared else []
        labels += [
            "" if record.kind == "session" else record.kind,
            record.time[:10],
            record.space and f"space {record.space}",
        ]
        labels += record.marks if whole else [*record.marks, "in part"]
        blocks.append(f"{where} ({', '.join(filter(None, labels))})\n{text.rstrip()}")
    return "\n\n".join([*blocks, f"[left out: {results.left_out}]"] if results.left_out else blocks)
