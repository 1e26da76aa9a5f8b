"""Score passages by BM25 for each term, with partial credit for a term in a nearby passage.

An answer is often next to the words of its question, and those words are often spread over a few
sentences. So each term counts once for a passage, by its nearest occurrence.
"""

import heapq
import math
from collections import Counter
from typing import NamedTuple

from cortexfs.memory.search import terms
from cortexfs.memory.search.index import BITS, Index

# The share of a term's score that a passage gets, by its distance after (+) or before (-) the term.
NEARBY = ((1, 0.7), (-1, 0.55), (2, 0.5), (-2, 0.35))
_IN_FILE = 0.3
_ABOUT_WEIGHT = 0.6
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


class Ranking(NamedTuple):
    """The scores of the passages that match a query, and of their neighbours."""

    scores: dict[int, float]
    """Scores by rowid. A match's neighbour may be past the end of its file, and so not exist."""
    matches: set[int]
    complete: bool
    """Whether `matches` holds every passage that matches."""


class _Ranker:
    """Runs the FTS5 queries for one search, on the files that meet an SQL condition."""

    def __init__(self, index: Index, condition: str) -> None:
        self._db = index.db
        self._total: int = self._db.execute("SELECT count(*) FROM words_docsize").fetchone()[0]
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
        select = f"SELECT words.rowid, -bm25(words, 1, {_ABOUT_WEIGHT})"
        query = f"{select} {self._join}"
        if among is not None:
            keys, first = ",".join(map(str, among)), min(among, default=0) << BITS
            query = f"""{select} FROM words WHERE words MATCH ?
                AND words.rowid >= {first} AND words.rowid >> {BITS} IN ({keys})"""
        found: dict[int, float] = {}
        holding = min(self._total, sum(counts.values()))
        rarity = math.log(1 + (self._total - holding + 0.5) / (holding + 0.5))
        for phrase, count in counts.items():
            # FTS5 gives no weight to a word that is in half of the rows, which in a small index is
            # any word. So replace its measure of rarity by one that stays positive.
            fts_rarity = math.log((self._total - count + 0.5) / (count + 0.5))
            scale = weight * rarity / (fts_rarity if fts_rarity > 0 else 1e-6)
            for row, score in self._db.execute(query, (phrase,)):
                found[row] = max(score * scale, found.get(row, 0))
        return found


def _by_term(ranker: _Ranker, query: str) -> tuple[list[dict[int, float]], bool]:
    """Return each term's scores by passage, and whether every match was scored."""
    counted: list[tuple[int, dict[str, int], float]] = []
    for phrases, weight in terms.terms(query):
        if weight < 1 and sum(term[0] for term in counted) > _COUNTED_ROWS:
            break
        if counts := {phrase: n for phrase in phrases if (n := ranker.count(phrase))}:
            counted.append((sum(counts.values()), counts, weight))
    counted.sort(key=lambda term: term[0])
    scored, rows_left = [], _SCORED_ROWS
    while counted and (rows_left := rows_left - counted[0][0]) >= 0:
        scored.append(ranker.scores(*counted.pop(0)[1:], None))
    if not counted:
        return scored, True
    best: Counter[int] = Counter()
    for term in scored:
        best.update({row >> BITS: score for row, score in term.items()})
    among = {key for key, _ in best.most_common(_CANDIDATES)}
    common = [f"({' OR '.join(counts)})" for _, counts, _ in counted]
    if len(common) > 1:
        among |= ranker.files(" AND ".join(common))
    for match in common:
        if len(among) < _CANDIDATES:
            among |= ranker.files(match)
    return scored + [ranker.scores(counts, weight, among) for _, counts, weight in counted], False


def rank(index: Index, query: str, condition: str, anchors: int) -> Ranking:
    """Score the best `anchors` matches, and the passages around them.

    `condition` is SQL on `f` (file) and `r` (replaced).
    """
    terms, complete = _by_term(_Ranker(index, condition), query)
    own: dict[int, float] = {}
    in_file: list[dict[int, float]] = []
    for term in terms:
        best: dict[int, float] = {}
        for row, score in term.items():
            own[row] = own.get(row, 0) + score
            if score > best.get(row >> BITS, 0):
                best[row >> BITS] = score
        in_file.append(best)
    whole: Counter[int] = Counter()
    for best in in_file:
        whole.update(best)
    top = heapq.nlargest(anchors, own, lambda row: (own[row] + _IN_FILE * whole[row >> BITS], row))
    near = {row + step for row in top for step in range(-2, 3)}
    scores = {row: _IN_FILE * whole[row >> BITS] for row in near}
    for term in terms:
        credit = {row: term[row] for row in term.keys() & near}
        for step, share in NEARBY:
            for row in term.keys() & {row - step for row in near}:
                if share * term[row] > credit.get(row + step, 0):
                    credit[row + step] = share * term[row]
        for row, score in credit.items():
            scores[row] += score
    return Ranking(scores, set(own), complete)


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
            text, spans = index.body(lead >> BITS)
            start, end, _ = spans[lead % (1 << BITS)]
            for name in [name for name in terms.names(text[start:end]) if name not in followed]:
                followed.add(name)
                rows = ranker.rows(name, _MAX_MENTIONS + 1)
                gain = leads[lead] * _LEAD_SHARE * (1 - len(rows) / (2 * _MAX_MENTIONS))
                for row in set(rows) - used if len(rows) <= _MAX_MENTIONS else ():
                    gains[row] = max(gain, gains.get(row, 0))
        leads = {row: gain + ranking.scores.get(row, 0) for row, gain in gains.items()}
        scores |= {row: max(score, scores.get(row, 0)) for row, score in leads.items()}
    return ranking._replace(scores=scores)
