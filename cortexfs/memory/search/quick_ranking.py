"""Rank passages by the rarity of the query's words in them, quickly enough for every turn.

Recall keeps only passages that have several of the words or a rare one, so it needs neither BM25
nor credit for neighbours, which are most of a search's time.
"""

import heapq
import math

from cortexfs.memory import terms
from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS
from cortexfs.memory.search.ranking import Ranking, ScoredTerm

# Terms find candidates, rarest first, up to this many matches. The others are only looked up in
# the best of those.
_LISTED_ROWS = 800
_CANDIDATES = 40
_GENERAL_WEIGHT = 0.4
_MATCH = "FROM words WHERE words MATCH ?"


def _add(totals: dict[int, float], term: ScoredTerm, rows: list[int], passages: int) -> None:
    rarity = math.log(1 + (max(0, passages - term.frequency) + 0.5) / (term.frequency + 0.5))
    score = rarity * term.weight * (1 if term.is_specific else _GENERAL_WEIGHT)
    term.scores.update(dict.fromkeys(rows, score))
    for row in rows:
        totals[row] = totals.get(row, 0) + score


def quick_rank(index: Index, query: str, condition: str) -> Ranking:
    """Return the best matches among the files that meet an SQL condition on `f` and `r`."""
    db = index.db
    (passages,) = db.execute("SELECT count(*) FROM words_docsize").fetchone()
    in_scope = f"""FROM words CROSS JOIN file f ON f.key = words.rowid >> {BITS}
        LEFT JOIN replaced r ON r.key = f.key
        WHERE words MATCH ? AND f.scope IN ({index.scope_keys}) AND {condition}"""
    scored = []
    for term in terms.terms(query):
        match = f"({' OR '.join(term.phrases)})"
        (count,) = db.execute(f"SELECT count(*) {_MATCH}", (match,)).fetchone()
        scored.append(
            (
                ScoredTerm(term.phrases[0], {}, count, term.weight, term.is_pair, term.is_specific),
                match,
            )
        )
    totals: dict[int, float] = {}
    rows_left, common = _LISTED_ROWS, []
    for found, match in sorted(scored, key=lambda pair: pair[0].frequency):
        if (rows_left := rows_left - found.frequency) < 0:
            common.append((found, match))
        elif found.frequency:
            _add(
                totals,
                found,
                [row for (row,) in db.execute(f"SELECT words.rowid {in_scope}", (match,))],
                passages,
            )
    best = heapq.nlargest(_CANDIDATES, totals, lambda row: (totals[row], row))
    if common and len(best) < _CANDIDATES:
        newest = f"SELECT words.rowid {in_scope} ORDER BY words.rowid DESC LIMIT {_CANDIDATES}"
        for match in dict.fromkeys((" AND ".join(match for _, match in common), common[0][1])):
            best += [row for (row,) in db.execute(newest, (match,))]
    totals = {row: totals.get(row, 0) for row in best}
    # With `+`, SQLite reads a term's rows once, which is quicker than a search for each candidate.
    among = f"SELECT rowid {_MATCH} AND +rowid IN ({','.join(map(str, totals))})"
    if totals:
        for found, match in common:
            _add(totals, found, [row for (row,) in db.execute(among, (match,))], passages)
    unit = max(totals.values(), default=1)
    return Ranking(totals, set(totals), False, [found for found, _ in scored], passages, unit, {})
