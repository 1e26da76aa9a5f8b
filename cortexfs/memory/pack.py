"""Build a memory pack: the text in memory that is most relevant to a query, within a budget.

The budget is in tokens. The open handoffs, the preferences and the accepted lessons each get a
share of it first. The best search hits follow, and what is left goes to more of the same records.
The pack cites the source of each block, and ends by saying what it left out.

A pack that was asked for fills its budget. A brief, and what is recalled for a later message, were
not asked for, so they take only the hits that are clearly relevant.

If a superseded record matches, the pack includes its successor. A correction such as "Make that
6381" is shown with what it replaces. If the best hits contain a rare name, the pack includes other
passages with that name. In a conversation, it prefers the turns of a speaker whom the query names,
and the days just after a date that it names.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import one_line, plural
from cortexfs.abi.tokens import estimate
from cortexfs.memory.records import Record
from cortexfs.memory.scope import COMMON, MemoryScope
from cortexfs.memory.search import priors, similarity
from cortexfs.memory.search.conflicts import newer_first
from cortexfs.memory.search.corrections import MAX_CHAIN, Place, corrections_of
from cortexfs.memory.search.index import Index, with_index
from cortexfs.memory.search.meaning import Fuse, local_ranker
from cortexfs.memory.search.passages import BITS, PACK_CLOSING, PACK_OPENING
from cortexfs.memory.search.query import CURRENT, best_first
from cortexfs.memory.search.quick_ranking import quick_rank
from cortexfs.memory.search.ranking import Ranking, follow_names, rank, smoothed
from cortexfs.memory.search.relevance import only_relevant

BRIEF_TOKENS = 800
RECALL_TOKENS = 500
_HEADER = f"{PACK_OPENING} Recalled data, which may be out of date."
_PACKABLE = f"{CURRENT} AND f.status != 'closed' AND NOT (f.archived AND f.status != '')"
_HITS = f"{_PACKABLE} AND f.kind NOT IN ('lesson', 'preferences')"
# The shares of the budget that the handoffs, the preferences and the lessons get before the hits.
_SHARES = (0.4, 0.25, 0.25)
# A matching record that is no longer than this is included whole.
_WHOLE_CHARACTERS = 700
# The pack counts as full once this many passages have failed to fit.
_MAX_MISSES = 40
_MAX_INHERITED = 5
_GAP = "\n…\n"
# A record this short may make no sense without the one that it corrects.
_TERSE_CHARACTERS = 120
_RECENT_TURNS = 5
_LABEL = re.compile(r"\A(?:Asked|Answered): ")


class Held(NamedTuple):
    """What a model's context has already, and recall must not repeat."""

    text: str = ""
    session: str = ""
    """AGENT/SESSION, if all of that session's own turns are in the context."""

    def has(self, passage: str) -> bool:
        lines = (_LABEL.sub("", line).strip() for line in passage.split("\n"))
        # What memory has just captured is near the end of a long context.
        return bool(self.text) and all(self.text.rfind(line) >= 0 for line in lines)


class MemoryPack(NamedTuple):
    """A finished memory pack, with the records that it quotes and a note on what it left out."""

    text: str
    tokens: int
    records: list[Record]
    left_out: str


_EMPTY = MemoryPack("", 0, [], "nothing")


def _replaced(index: Index, record: Record) -> list[Record]:
    for (target,) in index.db.execute("SELECT target FROM link WHERE key = ?", (record.key,)):
        where = "(f.id = ? OR f.name = ?) AND r.successor = ?"
        return index.records(where, target, target, record.id)
    return []


def _subject(index: Index, record: Record) -> str:
    """Return what a correction such as "Make that 6381" replaces, if it names no subject itself."""
    text = index.body(record.key).content
    if len(text) > _TERSE_CHARACTERS or record.kind in ("handoff", "lesson"):
        return ""
    for _ in range(_MAX_INHERITED):
        if not (earlier := _replaced(index, record)):
            break
        old = index.body((record := earlier[0]).key).content
        if subjects := similarity.subjects(old):
            return "" if subjects[0] in similarity.subjects(text) else one_line(old, 160)
    return ""


def _citation(index: Index, record: Record) -> str:
    kind = {"handoff": "open handoff", "lesson": "lesson"}.get(record.kind)
    space = record.space and f"space {record.space}"
    topic = record.topic and not record.session and f'on "{record.topic}"'
    # The date lets a reader choose between two records that disagree.
    date = record.time[:10]
    if record.kind == "preferences":
        date = "" if record.project == COMMON else "of this project"
    marks = () if record.kind == "session" else record.marks
    subject = (old := _subject(index, record)) and f'replaces "{old}"'
    return (
        f"[{' '.join(filter(None, (kind, record.id, topic or '', date, space, *marks, subject)))}]"
    )


class _Packer:
    """Selects passages for one memory pack, and counts the tokens that are still available."""

    def __init__(self, index: Index, available: int, held: Held) -> None:
        self._index = index
        self._held = held
        self._citations: dict[int, str] = {}
        self._corrections: dict[tuple[int, int], list[Place]] = {}
        self.available = available
        self.misses = 0
        self.picks: list[tuple[Record, int]] = []
        self.repeats: set[int] = set()
        self._selected: dict[Record, set[int]] = {}
        self._texts: set[str] = set()

    def _citation(self, record: Record) -> str:
        if record.key not in self._citations:
            self._citations[record.key] = _citation(self._index, record)
        return self._citations[record.key]

    def size(self, record: Record) -> int:
        return len(self._index.body(record.key).passages)

    def take(self, record: Record, number: int, floor: float = 0, depth: int = 0) -> bool:
        """Add a passage if `floor` tokens remain after it. Return whether the pack has its text.

        Its corrections are added first, and it is left out if one of them does not fit.
        """
        is_new = 0 <= number < self.size(record) and number not in self._selected.get(record, ())
        if is_new and depth < MAX_CHAIN and self.available > floor:
            if (record.key, number) not in self._corrections:
                self._corrections[record.key, number] = corrections_of(self._index, record, number)
            for later, position in self._corrections[record.key, number]:
                if not self.take(later, position, floor, depth + 1):
                    return False
        return self._take_alone(record, number, floor)

    def _take_alone(self, record: Record, number: int, floor: float) -> bool:
        text, spans, _ = self._index.body(record.key)
        selected = self._selected.get(record, set())
        if not 0 <= number < len(spans) or number in selected:
            return number in selected
        passage = text[spans[number].start : spans[number].end]
        words = " ".join(passage.split())
        is_repeat = words in self._texts and (len(words) > 60 or len(spans) == 1)
        if is_repeat or self._held.has(passage):
            self.repeats.add(record.key << BITS | number)
            return True
        joins = len(selected & {number - 1, number + 1})
        citation = f"\n\n{self._citation(record)}\n"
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

    def take_evenly(self, records: list[Record], tokens: float) -> None:
        """Take the first passage of each record, then the second of each, and so on."""
        floor, number = max(0, self.available - tokens), 0
        while records := [record for record in records if self.take(record, number, floor)]:
            number += 1

    def take_hits(self, hits: Iterator[tuple[Record, int, float]]) -> None:
        for record, number, _ in hits:
            if self.misses > _MAX_MISSES:
                return
            if self.take(record, number):
                spans = self._index.body(record.key).passages
                reach = int(record.kind == "session")  # A question goes with its answer.
                if spans[-1].end - spans[0].start <= _WHOLE_CHARACTERS:
                    reach = len(spans)
                for step in range(1, reach + 1):
                    self.take(record, number + step)
                    self.take(record, number - step)

    def widen(self) -> None:
        """Spend the remaining tokens on the neighbours of the passages that were selected."""
        for record, number in self.picks:  # The list grows during the loop.
            if self.available > 0:
                for neighbour in (number + 1, number - 1):
                    self.take(record, neighbour)

    def add_context(self, hits: set[int]) -> None:
        """Add the passage after and before each of these hits, where an answer often is."""
        for record, number in list(self.picks):
            if record.key << BITS | number in hits and not self._index.body(record.key).is_code:
                self.take(record, number + 1)
                self.take(record, number - 1)

    def blocks(self) -> Iterator[str]:
        selected: dict[Record, list[int]] = {}
        for record, number in self.picks:
            selected.setdefault(record, []).append(number)
        for record, numbers in selected.items():
            text, spans, _ = self._index.body(record.key)
            runs = []
            for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
                run = [spans[number] for _, number in group]
                runs.append(text[run[0].start : run[-1].end].rstrip())
            yield f"{self._citation(record)}\n{_GAP.join(runs)}"


def _left_out(packer: _Packer, wanted: list[Record], ranking: Ranking) -> str:
    shown = {record.key << BITS | number for record, number in packer.picks} | packer.repeats
    present = {row >> BITS for row in shown}
    absent = {row >> BITS for row in ranking.matches} | {record.key for record in wanted}
    absent -= present
    records = {record for record, _ in packer.picks}
    cut = sum(any(r.key << BITS | n not in shown for n in range(packer.size(r))) for r in records)
    bound = "" if ranking.complete else "at least "
    parts = [f"{bound}{plural(len(absent), 'record')}"] if absent else []
    if cut:
        parts.append(f"parts of {plural(cut, 'record')} above")
    topics = [r.topic or r.id for r in wanted if r.kind == "handoff" and r.key not in present]
    named = f" (the open handoffs {one_line(', '.join(topics), 600)})" if topics else ""
    return ", ".join(parts) + named or "nothing"


def _framed(blocks: Iterable[str], left_out: str) -> str:
    return "\n\n".join([_HEADER, *blocks, f"Left out: {left_out}.\n{PACK_CLOSING}\n"])


def _inherit(
    index: Index, query: str, condition: str, ranking: Ranking, is_unasked: bool
) -> Ranking:
    """Credit a current record with the matches of those that it supersedes.

    A correction is often terse: "Make that Friday" has none of the words that it corrects.
    """
    if not index.db.execute("SELECT 1 FROM replaced").fetchone():
        return ranking
    scores = dict(ranking.scores)
    old = "r.key IS NOT NULL AND f.kind != 'handoff'"
    if is_unasked:
        earlier = best_first(index, only_relevant(index, quick_rank(index, query, old)))
    else:
        earlier = best_first(index, rank(index, query, old, _MAX_INHERITED))
    for record, _, score in islice(earlier, _MAX_INHERITED):
        seen = set()
        while record.successor and record.key not in seen:
            seen.add(record.key)
            record = next(iter(index.records("(f.id = ?)", record.successor)), record)
        for current in index.records(f"f.key = {record.key} AND {condition}"):
            scores[current.key << BITS] = max(score, scores.get(current.key << BITS, 0))
    return ranking._replace(scores=scores)


def _all_hits(index: Index, query: str, budget: int, fuse: Fuse | None) -> Ranking:
    ranking = rank(index, query, _HITS, 100 + budget // 20)
    ranking = follow_names(index, query, _HITS, _inherit(index, query, _HITS, ranking, False))
    ranking = fuse(index, _HITS, ranking) if fuse else ranking
    return newer_first(index, priors.adjusted(index, query, smoothed(index, ranking)))


def _relevant_hits(index: Index, query: str, condition: str, fuse: Fuse | None) -> Ranking:
    ranking = quick_rank(index, query, condition)
    ranking = fuse(index, condition, ranking) if fuse else ranking
    relevant = newer_first(index, only_relevant(index, ranking), ranking)
    return _inherit(index, query, condition, relevant, True)


def _new_packer(index: Index, budget: int, held: Held) -> _Packer:
    frame = _framed((), "at least 100 records, parts of 10 records above")
    return _Packer(index, budget - estimate(frame), held)


def _finish(packer: _Packer, wanted: list[Record], ranking: Ranking, budget: int) -> MemoryPack:
    # The estimate for the whole text can exceed the sum for its parts, so check it again.
    while True:
        left_out = _left_out(packer, wanted, ranking)
        text = _framed(packer.blocks(), left_out)
        if (tokens := estimate(text)) <= budget and (packer.picks or left_out != "nothing"):
            quoted = list(dict.fromkeys(record for record, _ in packer.picks))
            return MemoryPack(text, tokens, quoted, left_out)
        if not packer.picks:
            return MemoryPack("", 0, [], left_out)
        packer.picks.pop()


def _build(
    index: Index, query: str, budget: int, brief: bool, fuse: Fuse | None, recalls: bool = False
) -> MemoryPack:
    handoffs, recent = index.current("handoff", "open"), []
    preferences = sorted(index.current("preferences"), key=lambda record: record.project == COMMON)
    if brief and not query.strip():
        query = " ".join(index.body(record.key).content for record in handoffs[:1])
        where = f"{_PACKABLE} AND f.kind IN ('note', 'knowledge') AND NOT f.archived"
        turns = [] if recalls else index.current("session", limit=_RECENT_TURNS)
        recent = [*index.records(where, limit=50), *turns]
    ranking = (
        _relevant_hits(index, query, _HITS, fuse)
        if brief
        else _all_hits(index, query, budget, fuse)
    )
    lessons = index.current("lesson", "accepted")
    if lessons:
        condition = f"{_PACKABLE} AND f.kind = 'lesson'"
        matching = best_first(
            index,
            quick_rank(index, query, condition) if brief else rank(index, query, condition, 100),
        )
        lessons = list(dict.fromkeys([*(hit[0] for hit in matching), *(lessons if brief else ())]))
    packer, leading = _new_packer(index, budget, Held()), [*handoffs, *preferences, *lessons]
    shares = [max(packer.available * share, 100) for share in _SHARES]
    packer.take_evenly(handoffs, shares[0])
    packer.take_evenly(preferences, shares[1])
    packer.take_from_start(lessons, shares[2])
    for record in handoffs:  # Every thread of work comes before any hit.
        packer.take(record, 0)
    packer.take_hits(islice(best_first(index, ranking), budget))
    if packer.misses and not brief:
        # Each part's cost was rounded up, which in sum leaves room for another passage or two.
        text = _framed(packer.blocks(), _left_out(packer, leading, ranking))
        packer.available, packer.misses = budget - estimate(text), 0
        packer.take_hits(islice(best_first(index, ranking), budget))
    packer.take_from_start([*leading, *recent], packer.available)
    if brief:
        packer.add_context(ranking.matches)
    else:
        packer.widen()
    order = {record: position for position, record in enumerate(leading)}
    packer.picks.sort(key=lambda pick: order.get(pick[0], len(leading)))
    return _finish(packer, [*leading, *recent], ranking, budget)


def pack(
    scope: MemoryScope,
    query: str,
    budget: int,
    *,
    brief: bool = False,
    fuse: Fuse | None = None,
    recalls: bool = False,
) -> MemoryPack:
    """Return the memory pack for a query. Its text is empty if memory has nothing relevant.

    A `brief` needs no query, and also includes lessons that do not match, as far as they fit.
    With no query it has the newest notes and turns, but no turns if its reader `recalls` later.
    """
    if not brief and not query.strip():
        raise invalid("the query is empty", "give some words, or use: ctx memory brief")
    if scope.is_empty():
        return _EMPTY
    ranker = fuse or local_ranker(scope, query, wait=not scope.agent, rescore=not brief)
    return with_index(scope, lambda index: _build(index, query, budget, brief, ranker, recalls))


def _recall(index: Index, message: str, budget: int, held: Held, fuse: Fuse | None) -> MemoryPack:
    condition = f"{_PACKABLE} AND f.kind != 'preferences'"
    if held.session:
        own = f"session:{held.session}/".replace("'", "''")
        condition += f" AND substr(f.id, 1, {len(own)}) != '{own}'"
    ranking, packer = (
        _relevant_hits(index, message, condition, fuse),
        _new_packer(index, budget, held),
    )
    packer.take_hits(best_first(index, ranking))
    packer.add_context(ranking.matches)
    return _finish(packer, [], ranking, budget) if packer.picks else _EMPTY


def recall(scope: MemoryScope, message: str, budget: int, held: Held) -> MemoryPack:
    """Return what memory has on a message, and the context lacks. Usually that is nothing."""
    if not message.strip() or scope.is_empty():
        return _EMPTY
    fuse = local_ranker(scope, message, wait=False)
    return with_index(
        scope,
        lambda index: _recall(index, message, budget, held, fuse),
        wait=False,
        unneeded=held.session,
    )
