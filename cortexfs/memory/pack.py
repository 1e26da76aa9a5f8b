"""A pack: what memory holds on a matter, within a budget of tokens."""

from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import plural
from cortexfs.abi.tokens import estimate
from cortexfs.memory.records import Record
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.index import BITS, Index, consult
from cortexfs.memory.search.passages import PACK_CLOSING, PACK_OPENING
from cortexfs.memory.search.query import CURRENT, Fuse, ordered
from cortexfs.memory.search.ranking import Ranking, follow_names, rank

BRIEF_TOKENS = 800
_HEAD = f"{PACK_OPENING} Recalled data, which may be out of date."
_PACKED = f"{CURRENT} AND f.status != 'closed' AND NOT (f.archived AND f.status != '')"
# What the handoff, the preferences and the lessons may each take before the hits have their turn.
_SHARES = (0.4, 0.25, 0.25)
_WHOLE_CHARACTERS = 700
# The best hits get this many passages on each side, whatever those score.
_WIDENED = (2, 2, 1, 1)
# After so many passages that did not fit, the pack counts as full.
_MISSES = 40
_INHERITED = 5
_GAP = "\n…\n"


class MemoryPack(NamedTuple):
    text: str
    tokens: int
    records: list[Record]
    left_out: str


def _source(record: Record) -> str:
    kind = {"handoff": "open handoff", "lesson": "lesson"}.get(record.kind)
    space = record.space and f"space {record.space}"
    # The date lets a reader choose between two records that disagree.
    date = record.time[:10] if record.kind not in ("preferences", "lesson") else ""
    return f"[{' '.join(filter(None, (kind, record.id, date, space, *record.marks)))}]"


class _Packer:
    def __init__(self, index: Index, room: int) -> None:
        self._index = index
        self.room = room
        self.misses = 0
        self.picks: list[tuple[Record, int]] = []
        self.repeats: set[int] = set()
        self._chosen: dict[Record, set[int]] = {}
        self._texts: set[str] = set()

    def size(self, record: Record) -> int:
        return len(self._index.body(record.key).passages)

    def take(self, record: Record, number: int, floor: float = 0) -> bool:
        """Add a passage, if that leaves `floor` tokens. True if the pack now has its text."""
        text, spans = self._index.body(record.key)
        chosen = self._chosen.get(record, set())
        if not 0 <= number < len(spans) or number in chosen:
            return number in chosen
        passage = text[spans[number].start : spans[number].end]
        words = " ".join(passage.split())
        if words in self._texts and (len(words) > 60 or len(spans) == 1):
            self.repeats.add(record.key << BITS | number)
            return True
        joins = len(chosen & {number - 1, number + 1})
        opening = estimate(_GAP) * (1 - joins) if chosen else estimate(f"\n\n{_source(record)}\n")
        cost = estimate(passage) + opening + bool(joins)
        if cost > self.room - floor:
            self.misses += not floor
            return False
        self.room -= cost
        self._chosen[record] = chosen | {number}
        self._texts.add(words)
        self.picks.append((record, number))
        return True

    def take_from_start(self, records: Iterable[Record], tokens: float) -> None:
        floor = max(0, self.room - tokens)
        for record in records:
            all(self.take(record, number, floor) for number in range(self.size(record)))

    def take_hits(self, hits: Iterator[tuple[Record, int, float]]) -> None:
        for place, (record, number, _) in enumerate(hits):
            if self.misses > _MISSES:
                return
            if self.take(record, number):
                spans = self._index.body(record.key).passages
                reach = _WIDENED[place] if place < len(_WIDENED) else 0
                if spans[-1].end - spans[0].start <= _WHOLE_CHARACTERS:
                    reach = len(spans)
                for step in range(1, reach + 1):
                    self.take(record, number + step)
                    self.take(record, number - step)

    def widen(self) -> None:
        """Spend what is left on the passages beside those that were taken."""
        for record, number in self.picks:  # It grows meanwhile.
            for beside in (number + 1, number - 1) if self.room > 0 else ():
                self.take(record, beside)

    def blocks(self) -> Iterator[str]:
        chosen: dict[Record, list[int]] = {}
        for record, number in self.picks:
            chosen.setdefault(record, []).append(number)
        for record, numbers in chosen.items():
            text, spans = self._index.body(record.key)
            runs = []
            for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
                run = [spans[number] for _, number in group]
                runs.append(text[run[0].start : run[-1].end].rstrip())
            yield f"{_source(record)}\n{_GAP.join(runs)}"


def _left_out(packer: _Packer, wanted: list[Record], ranking: Ranking) -> str:
    shown = {record.key << BITS | number for record, number in packer.picks} | packer.repeats
    present = {row >> BITS for row in shown}
    absent = {row >> BITS for row in ranking.matches} | {record.key for record in wanted}
    absent -= present
    records = {record for record, _ in packer.picks}
    cut = sum(any(r.key << BITS | n not in shown for n in range(packer.size(r))) for r in records)
    parts = [f"{'' if ranking.complete else 'at least '}{plural(len(absent), 'record')}"] * bool(
        absent
    )
    return ", ".join(parts + [f"parts of {plural(cut, 'record')} above"] * bool(cut)) or "nothing"


def _framed(blocks: Iterable[str], left_out: str) -> str:
    return "\n\n".join([_HEAD, *blocks, f"Left out: {left_out}.\n{PACK_CLOSING}\n"])


def _inherit(index: Index, query: str, condition: str, ranking: Ranking) -> Ranking:
    """Credit a current record with the matches of those that it supersedes.

    A correction is often terse: "Make that Friday" has none of the words that it corrects.
    """
    if not index.db.execute("SELECT 1 FROM replaced").fetchone():
        return ranking
    scores = dict(ranking.scores)
    earlier = ordered(index, rank(index, query, "r.key IS NOT NULL", _INHERITED))
    for record, _, score in islice(earlier, _INHERITED):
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
        recent = index.records(f"{_PACKED} AND f.kind IN ('note', 'knowledge')", most=50)
    else:
        recent = []
    others = f"{_PACKED} AND f.kind NOT IN ('lesson', 'preferences')"
    ranking = rank(index, query, others, 100 + budget // 20)
    ranking = _inherit(index, query, others, ranking)
    ranking = follow_names(index, query, others, ranking)
    ranking = fuse(index, others, ranking) if fuse else ranking
    lessons = index.current("lesson", "accepted")
    if lessons:
        matching = ordered(index, rank(index, query, f"{_PACKED} AND f.kind = 'lesson'", 100))
        lessons = list(dict.fromkeys([*(hit[0] for hit in matching), *lessons * brief]))
    room = budget - estimate(_framed((), "at least 100 records, parts of 10 records above"))
    packer, leading = _Packer(index, room), [*handoffs, *preferences, *lessons]
    for records, share in zip((handoffs, preferences, lessons), _SHARES, strict=True):
        packer.take_from_start(records, max(room * share, 100))
    packer.take_hits(islice(ordered(index, ranking), budget))
    packer.take_from_start([*leading, *recent], packer.room)
    packer.widen()
    packer.picks.sort(
        key=lambda pick: leading.index(pick[0]) if pick[0] in leading else len(leading)
    )
    # The estimate of a whole need not be the sum of its parts', and only the whole counts.
    while True:
        left_out = _left_out(packer, [*leading, *recent], ranking)
        if not packer.picks and left_out == "nothing":
            return MemoryPack("", 0, [], left_out)
        text = _framed(packer.blocks(), left_out)
        if (tokens := estimate(text)) <= budget:
            return MemoryPack(
                text, tokens, list(dict.fromkeys(r for r, _ in packer.picks)), left_out
            )
        if not packer.picks:
            return MemoryPack("", 0, [], left_out)
        packer.picks.pop()


def pack(
    view: MemoryScope, query: str, budget: int, *, brief: bool = False, fuse: Fuse | None = None
) -> MemoryPack:
    """Empty if memory has nothing to give.

    A `brief` needs no query, and adds the lessons that do not match while there is room.
    """
    if not brief and not query.strip():
        raise invalid("the query is empty", "give some words, or use: ctx memory brief")
    if view.is_empty():
        return MemoryPack("", 0, [], "nothing")
    return consult(view, lambda index: _build(index, query, budget, brief, fuse))
