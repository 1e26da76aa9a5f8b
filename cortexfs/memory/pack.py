"""Build a memory pack: the text in memory that is most relevant to a query, within a budget.

The budget is in tokens. The open handoff, the preferences and the accepted lessons each get a share
of it first. The best search hits follow, and what is left goes to more of the same records. The
pack cites the source of each block, and ends by saying what it left out.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import plural
from cortexfs.abi.tokens import estimate
from cortexfs.memory.records import Record
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import BITS, Index, with_index
from cortexfs.memory.search.passages import PACK_CLOSING, PACK_OPENING
from cortexfs.memory.search.query import CURRENT, Fuse, best_first
from cortexfs.memory.search.ranking import Ranking, follow_names, rank

BRIEF_TOKENS = 800
_HEADER = f"{PACK_OPENING} Recalled data, which may be out of date."
_PACKABLE = f"{CURRENT} AND f.status != 'closed' AND NOT (f.archived AND f.status != '')"
# The shares of the budget that the handoff, the preferences and the lessons get before the hits.
_SHARES = (0.4, 0.25, 0.25)
# A matching record that is no longer than this is included whole.
_WHOLE_CHARACTERS = 700
# The best hits also get this many passages on each side, whatever their scores.
_WIDENING = (2, 2, 1, 1)
# The pack counts as full once this many passages have failed to fit.
_MAX_MISSES = 40
_MAX_INHERITED = 5
_GAP = "\n…\n"


class MemoryPack(NamedTuple):
    """A finished memory pack, with the records that it quotes and a note on what it left out."""

    text: str
    tokens: int
    records: list[Record]
    left_out: str


def _citation(record: Record) -> str:
    kind = {"handoff": "open handoff", "lesson": "lesson"}.get(record.kind)
    space = record.space and f"space {record.space}"
    # The date lets a reader choose between two records that disagree.
    date = record.time[:10] if record.kind not in ("preferences", "lesson") else ""
    return f"[{' '.join(filter(None, (kind, record.id, date, space, *record.marks)))}]"


class _Packer:
    """Selects passages for one memory pack, and counts the tokens that are still available."""

    def __init__(self, index: Index, available: int) -> None:
        self._index = index
        self.available = available
        self.misses = 0
        self.picks: list[tuple[Record, int]] = []
        self.repeats: set[int] = set()
        self._selected: dict[Record, set[int]] = {}
        self._texts: set[str] = set()

    def size(self, record: Record) -> int:
        return len(self._index.body(record.key).passages)

    def take(self, record: Record, number: int, floor: float = 0) -> bool:
        """Add a passage if `floor` tokens remain after it. Return whether the pack has its text."""
        text, spans = self._index.body(record.key)
        selected = self._selected.get(record, set())
        if not 0 <= number < len(spans) or number in selected:
            return number in selected
        passage = text[spans[number].start : spans[number].end]
        words = " ".join(passage.split())
        if words in self._texts and (len(words) > 60 or len(spans) == 1):
            self.repeats.add(record.key << BITS | number)
            return True
        joins = len(selected & {number - 1, number + 1})
        citation = f"\n\n{_citation(record)}\n"
        opening = estimate(_GAP) * (1 - joins) if selected else estimate(citation)
        cost = estimate(passage) + opening + bool(joins)
        if cost > self.available - floor:
            self.misses += not floor
            return False
        self.available -= cost
        self._selected[record] = selected | {number}
        self._texts.add(words)
        self.picks.append((record, number))
        return True

    def take_from_start(self, records: Iterable[Record], tokens: float) -> None:
        floor = max(0, self.available - tokens)
        for record in records:
            all(self.take(record, number, floor) for number in range(self.size(record)))

    def take_hits(self, hits: Iterator[tuple[Record, int, float]]) -> None:
        for position, (record, number, _) in enumerate(hits):
            if self.misses > _MAX_MISSES:
                return
            if self.take(record, number):
                spans = self._index.body(record.key).passages
                reach = _WIDENING[position] if position < len(_WIDENING) else 0
                if spans[-1].end - spans[0].start <= _WHOLE_CHARACTERS:
                    reach = len(spans)
                for step in range(1, reach + 1):
                    self.take(record, number + step)
                    self.take(record, number - step)

    def widen(self) -> None:
        """Spend the remaining tokens on the neighbours of the passages that were selected."""
        for record, number in self.picks:  # The list grows during the loop.
            for neighbour in (number + 1, number - 1) if self.available > 0 else ():
                self.take(record, neighbour)

    def blocks(self) -> Iterator[str]:
        selected: dict[Record, list[int]] = {}
        for record, number in self.picks:
            selected.setdefault(record, []).append(number)
        for record, numbers in selected.items():
            text, spans = self._index.body(record.key)
            runs = []
            for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
                run = [spans[number] for _, number in group]
                runs.append(text[run[0].start : run[-1].end].rstrip())
            yield f"{_citation(record)}\n{_GAP.join(runs)}"


def _left_out(packer: _Packer, wanted: list[Record], ranking: Ranking) -> str:
    shown = {record.key << BITS | number for record, number in packer.picks} | packer.repeats
    present = {row >> BITS for row in shown}
    absent = {row >> BITS for row in ranking.matches} | {record.key for record in wanted}
    absent -= present
    records = {record for record, _ in packer.picks}
    cut = sum(any(r.key << BITS | n not in shown for n in range(packer.size(r))) for r in records)
    bound = "" if ranking.complete else "at least "
    parts = [f"{bound}{plural(len(absent), 'record')}"] if absent else []
    parts += [f"parts of {plural(cut, 'record')} above"] if cut else []
    return ", ".join(parts) or "nothing"


def _framed(blocks: Iterable[str], left_out: str) -> str:
    return "\n\n".join([_HEADER, *blocks, f"Left out: {left_out}.\n{PACK_CLOSING}\n"])


def _inherit(index: Index, query: str, condition: str, ranking: Ranking) -> Ranking:
    """Credit a current record with the matches of those that it supersedes.

    A correction is often terse: "Make that Friday" has none of the words that it corrects.
    """
    if not index.db.execute("SELECT 1 FROM replaced").fetchone():
        return ranking
    scores = dict(ranking.scores)
    earlier = best_first(index, rank(index, query, "r.key IS NOT NULL", _MAX_INHERITED))
    for record, _, score in islice(earlier, _MAX_INHERITED):
        seen = set()
        while record.successor and record.key not in seen:
            seen.add(record.key)
            record = next(iter(index.records("(f.id = ?)", record.successor)), record)
        for current in index.records(f"f.key = {record.key} AND {condition}"):
            scores[current.key << BITS] = max(score, scores.get(current.key << BITS, 0))
    return ranking._replace(scores=scores)


def _build(index: Index, query: str, budget: int, brief: bool, fuse: Fuse | None) -> MemoryPack:
    handoffs, preferences = index.current("handoff", "open"), index.current("preferences")
    if brief and not query.strip():
        query = " ".join(record.read()[1] for record in handoffs[:1])
        recent = index.records(f"{_PACKABLE} AND f.kind IN ('note', 'knowledge')", limit=50)
    else:
        recent = []
    others = f"{_PACKABLE} AND f.kind NOT IN ('lesson', 'preferences')"
    ranking = rank(index, query, others, 100 + budget // 20)
    ranking = _inherit(index, query, others, ranking)
    ranking = follow_names(index, query, others, ranking)
    ranking = fuse(index, others, ranking) if fuse else ranking
    lessons = index.current("lesson", "accepted")
    if lessons:
        matching = best_first(index, rank(index, query, f"{_PACKABLE} AND f.kind = 'lesson'", 100))
        lessons = list(dict.fromkeys([*(hit[0] for hit in matching), *(lessons if brief else ())]))
    available = budget - estimate(_framed((), "at least 100 records, parts of 10 records above"))
    packer, leading = _Packer(index, available), [*handoffs, *preferences, *lessons]
    for records, share in zip((handoffs, preferences, lessons), _SHARES, strict=True):
        packer.take_from_start(records, max(available * share, 100))
    packer.take_hits(islice(best_first(index, ranking), budget))
    packer.take_from_start([*leading, *recent], packer.available)
    packer.widen()
    order = {record: position for position, record in enumerate(leading)}
    packer.picks.sort(key=lambda pick: order.get(pick[0], len(leading)))
    # The estimate for the whole text can exceed the sum for its parts, so check it again.
    while True:
        left_out = _left_out(packer, [*leading, *recent], ranking)
        if not packer.picks and left_out == "nothing":
            return MemoryPack("", 0, [], left_out)
        text = _framed(packer.blocks(), left_out)
        if (tokens := estimate(text)) <= budget:
            quoted = list(dict.fromkeys(record for record, _ in packer.picks))
            return MemoryPack(text, tokens, quoted, left_out)
        if not packer.picks:
            return MemoryPack("", 0, [], left_out)
        packer.picks.pop()


def pack(
    scope: MemoryScope, query: str, budget: int, *, brief: bool = False, fuse: Fuse | None = None
) -> MemoryPack:
    """Return the memory pack for a query. Its text is empty if memory has nothing relevant.

    A `brief` needs no query, and also includes lessons that do not match, as far as they fit.
    """
    if not brief and not query.strip():
        raise invalid("the query is empty", "give some words, or use: ctx memory brief")
    if scope.is_empty():
        return MemoryPack("", 0, [], "nothing")
    return with_index(scope, lambda index: _build(index, query, budget, brief, fuse))
