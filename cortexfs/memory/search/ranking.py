"""Score passages by BM25 for each term, with partial credit for a term in a nearby passage.

An answer is often next to the words of its question, and those words are often spread over a few
sentences. So each term counts once for a passage, by its nearest occurrence.

Source code is split at its definitions, and a function's name counts most. Once a query's terms
have 5,000 matches, its more common terms add no further candidates. They only reorder the matches
of the rarer terms and the most recently indexed matches.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from cortexfs.memory import terms
from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS

# The share of a term's score that a passage gets, by its distance after (+) or before (-) the term.
NEARBY = ((1, 0.7), (-1, 0.55), (2, 0.5), (-2, 0.35))
# The same for smoothing, in which every occurrence of a term counts.
_AROUND = {0: 0.05, 1: 0.28, -1: 0.14, 2: 0.24, -2: 0.11} | dict.fromkeys(
    (3, 4, 5, -3, -4, -5), 0.055
)
# Smoothing takes only the terms that are in no more than this share of all passages.
_TELLING = 0.1
# A passage of code is a function or a part of one, which says less about its neighbours.
_NEARBY_IN_CODE = 0.4
_IN_FILE = 0.28
# For each term in a passage, as a share of the best passage's score.
_COVERED = 0.14
_VARIANT = 0.5
# The columns' weights: the text, its headings and file name, and the name that code defines.
_WEIGHTS = "1, 0.6, 4"
# Terms are scored everywhere, rarest first, up to this many matches. More common terms only reorder
# what those found, which keeps a search's time nearly constant as the index grows.
_SCORED_ROWS = 5000
_CANDIDATES = 400
_HOPS = 3
_LEADS = 4
_LEAD_SHARE = 0.6
# A name that appears in more passages than this says little about any of them.
_MAX_MENTIONS = 16
# Beyond this many matches, word parts and word pairs are not worth the time to score them.
_COUNTED_ROWS = 50_000


class ScoredTerm(NamedTuple):
    """A term of the query, with its score in each passage that was found to have it."""

    text: str
    scores: dict[int, float]
    frequency: int
    """How many passages of the whole index have it."""
    weight: float
    is_pair: bool
    is_specific: bool


class Ranking(NamedTuple):
    """The scores of the passages that match a query, and of their neighbours."""

    scores: dict[int, float]
    """Scores by rowid. A match's neighbour may be past the end of its file, and so not exist."""
    matches: set[int]
    complete: bool
    """Whether `matches` holds every passage that matches."""
    terms: list[ScoredTerm]
    passages: int
    """The size of the whole index."""
    unit: float
    """The best passage's score for its own words, by which other scores are scaled."""
    similarity: dict[int, float]
    """The embedding model's cosines for the nearest passages, if it was asked."""


class _Ranker:
    """Runs the FTS5 queries for one search, on the files that meet an SQL condition."""

    def __init__(self, index: Index, condition: str) -> None:
        self._db = index.db
        self.total: int = self._db.execute("SELECT count(*) FROM words_docsize").fetchone()[0]
        self._join = f"""FROM words CROSS JOIN file f ON f.key = words.rowid >> {BITS}
            LEFT JOIN replaced r ON r.key = f.key
            WHERE words MATCH ? AND f.scope IN ({index.scope_keys}) AND {condition}"""

    def count(self, phrase: str) -> int:
        query = "SELECT count(*) FROM words WHERE words MATCH ?"
        return int(self._db.execute(query, (phrase,)).fetchone()[0])

    def rows(self, phrase: str, limit: int) -> list[int]:
        query = f"SELECT words.rowid {self._join} LIMIT {limit}"
        return [row for (row,) in self._db.execute(query, (phrase,))]

    def files(self, match: str) -> set[int]:
        query = f"SELECT f.key {self._join} ORDER BY words.rowid DESC LIMIT {_CANDIDATES}"
        return {key for (key,) in self._db.execute(query, (match,))}

    def scores(
        self, counts: dict[str, int], weight: float, among: set[int] | None
    ) -> dict[int, float]:
        """Return one term's score in each passage, in all files or only in those `among`."""
        select = f"SELECT words.rowid, -bm25(words, {_WEIGHTS})"
        query = f"{select} {self._join}"
        if among is not None:
            keys, first = ",".join(map(str, among)), min(among, default=0) << BITS
            query = f"""{select} FROM words WHERE words MATCH ?
                AND words.rowid >= {first} AND words.rowid >> {BITS} IN ({keys})"""
        found: dict[int, float] = {}
        holding = min(self.total, sum(counts.values()))
        rarity = math.log(1 + (self.total - holding + 0.5) / (holding + 0.5))
        for phrase, count in counts.items():
            # FTS5 gives no weight to a word that is in half of the rows, which in a small index is
            # any word. So replace its measure of rarity by one that stays positive.
            fts_rarity = math.log((self.total - count + 0.5) / (count + 0.5))
            scale = weight * rarity / (fts_rarity if fts_rarity > 0 else 1e-6)
            for row, score in self._db.execute(query, (phrase,)):
                found[row] = max(score * scale, found.get(row, 0))
        return found


def _by_term(ranker: _Ranker, query: str) -> tuple[list[ScoredTerm], bool]:
    """Return each term's scores by passage, and whether every match was scored."""
    counted: list[tuple[ScoredTerm, dict[str, int], terms.Term]] = []
    for term in terms.terms(query):
        if term.weight < 1 and sum(entry[0].frequency for entry in counted) > _COUNTED_ROWS:
            break
        counts = {phrase: n for phrase in term.phrases if (n := ranker.count(phrase))}
        scored = ScoredTerm(
            term.phrases[0], {}, sum(counts.values()), term.weight, term.is_pair, term.is_specific
        )
        counted.append((scored, counts, term))
    counted.sort(key=lambda entry: entry[0].frequency)
    rows_left, common = _SCORED_ROWS, []
    for scored, counts, term in counted:
        if (rows_left := rows_left - scored.frequency) >= 0:
            scored.scores.update(ranker.scores(counts, term.weight, None))
        else:
            common.append((scored, counts))
    if rows_left > 0:
        for scored, counts, term in counted:
            for phrase in term.variants(bool(counts)):
                if 0 < (count := ranker.count(phrase)) <= rows_left and count != scored.frequency:
                    rows_left -= count
                    others = ranker.scores({phrase: count}, _VARIANT, None)
                    scored.scores.update(
                        {r: others[r] for r in others.keys() - scored.scores.keys()}
                    )
    if common:
        best: Counter[int] = Counter()
        for scored, _, _ in counted:
            best.update({row >> BITS: score for row, score in scored.scores.items()})
        among = {key for key, _ in best.most_common(_CANDIDATES)}
        matches = [f"({' OR '.join(counts)})" for _, counts in common]
        if len(matches) > 1:
            among |= ranker.files(" AND ".join(matches))
        for match in matches:
            if len(among) < _CANDIDATES:
                among |= ranker.files(match)
        for scored, counts in common:
            scored.scores.update(ranker.scores(counts, scored.weight, among))
    return [scored for scored, _, _ in counted], not common


def _code_among(index: Index, rows: Iterable[int]) -> set[int]:
    keys = ",".join({str(row >> BITS) for row in rows})
    return {
        key
        for (key,) in index.db.execute(f"SELECT key FROM body WHERE key IN ({keys}) AND is_code")
    }


def rank(index: Index, query: str, condition: str, anchors: int) -> Ranking:
    """Score the best `anchors` matches, and the passages around them.

    `condition` is SQL on `f` (file) and `r` (replaced).
    """
    ranker = _Ranker(index, condition)
    scored, complete = _by_term(ranker, query)
    own: dict[int, float] = {}
    whole: Counter[int] = Counter()
    for term in scored:
        best: dict[int, float] = {}
        for row, score in term.scores.items():
            own[row] = own.get(row, 0) + score
            if score > best.get(row >> BITS, 0):
                best[row >> BITS] = score
        whole.update(best)
    unit = max(own.values(), default=1)
    top = heapq.nlargest(anchors, own, lambda row: (own[row] + _IN_FILE * whole[row >> BITS], row))
    near, code = {row + step for row in top for step in range(-2, 3)}, _code_among(index, top)
    scores = {row: _IN_FILE * whole[row >> BITS] for row in near}
    sources = [(step, share, {row - step for row in near}) for step, share in NEARBY]
    for term in scored:
        credit = {row: term.scores[row] for row in term.scores.keys() & near}
        if not term.is_pair:
            for row, score in credit.items():
                # A word that nearly every passage has earns less.
                scores[row] += _COVERED * min(unit, score * unit) * term.weight
        for step, share, rows in sources:
            for row in term.scores.keys() & rows:
                gain = share * term.scores[row] * (_NEARBY_IN_CODE if row >> BITS in code else 1)
                if gain > credit.get(row + step, 0):
                    credit[row + step] = gain
        for row, score in credit.items():
            scores[row] += score
    return Ranking(scores, set(own), complete, scored, ranker.total, unit, {})


def smoothed(index: Index, ranking: Ranking) -> Ranking:
    """Add a little for every match around a passage, since those show what that part is about."""
    scores, code = dict(ranking.scores), _code_among(index, ranking.scores)
    telling: Counter[int] = Counter()
    for term in ranking.terms:
        if term.frequency <= max(_MAX_MENTIONS, _TELLING * ranking.passages):
            telling.update(term.scores)
    for step, share in _AROUND.items():
        for row in scores.keys() & {row + step for row in telling}:
            scores[row] += (
                share * telling[row - step] * (_NEARBY_IN_CODE if row >> BITS in code else 1)
            )
    return ranking._replace(scores=scores)


def follow_names(index: Index, query: str, condition: str, ranking: Ranking) -> Ranking:
    """Add credit for the passages that share a rare name with the best matches.

    "Who is on call for billing?" needs "billing belongs to Atlas" and then "Atlas's pager is with
    Noor", which contains no word of the question.
    """
    ranker, scores = _Ranker(index, condition), dict(ranking.scores)
    leads = {row: scores[row] for row in ranking.matches & scores.keys()}
    followed, used = set(terms.names(query)), set()
    for _ in range(_HOPS):
        best = heapq.nlargest(_LEADS, leads, leads.__getitem__)
        used.update(best)
        gains: dict[int, float] = {}
        for lead in best:
            text, spans, is_code = index.body(lead >> BITS)
            start, end, _ = spans[lead % (1 << BITS)]
            if (
                is_code
            ):  # Nearly every word of it is a rare name, which would crowd out the matches.
                continue
            for name in [name for name in terms.names(text[start:end]) if name not in followed]:
                followed.add(name)
                rows = ranker.rows(name, _MAX_MENTIONS + 1)
                gain = leads[lead] * _LEAD_SHARE * (1 - len(rows) / (2 * _MAX_MENTIONS))
                if len(rows) <= _MAX_MENTIONS:
                    for row in set(rows) - used:
                        gains[row] = max(gain, gains.get(row, 0))
        leads = {row: gain + ranking.scores.get(row, 0) for row, gain in gains.items()}
        scores |= {row: max(score, scores.get(row, 0)) for row, score in leads.items()}
    return ranking._replace(scores=scores)
