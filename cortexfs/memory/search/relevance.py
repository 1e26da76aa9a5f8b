"""Decide which matches are worth giving to a model that has not asked for them.

Some passage always scores best, so a score cannot tell. This estimates how unlikely it is that a
passage has so many of the query's words by chance, given how many records there are to match. One
rare word is enough among ten notes, but not in a manual. A passage that has most of the query is
relevant in any case, and so is one that the embedding model finds near.
"""

import heapq
import math

from cortexfs.memory import terms
from cortexfs.memory.search import similarity
from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS
from cortexfs.memory.search.ranking import Ranking, ScoredTerm

_CANDIDATES = 12
# A word's frequency in a small index says little, so it is mixed with that in this many imaginary
# passages, in which words are as frequent as follows.
_PRIOR_PASSAGES = 200
_SPECIFIC_RATE = 0.002
_GENERAL_RATE = 0.15
# In nats: what is needed, and what two kinds of evidence add.
_SURPRISE = 2.0
_SUBJECT = 3.0
_ADJACENT_WORDS = 1.5
_NOTE_CHARACTERS = 80
_LONG_TEXT_CHANCES = 4
_NEIGHBOUR_CHANCES = 100
_COVERAGE = 0.7
_SIMILARITY = 0.5
# A manual has some passage on the general topic of most tasks.
_LONG_TEXT_SIMILARITY = 0.6
# A match that is far weaker than the best one adds nothing to it.
_SHARE_OF_BEST = 0.5


def _information(term: ScoredTerm, passages: int) -> float:
    rate = _SPECIFIC_RATE if term.is_specific else _GENERAL_RATE
    found = (term.frequency + _PRIOR_PASSAGES * rate) / (passages + _PRIOR_PASSAGES)
    return -math.log(min(1, found if term.is_specific else max(found, rate)))


class _Evidence:
    """Weighs passages against one query."""

    def __init__(self, index: Index, ranking: Ranking) -> None:
        self._index = index
        words = (term for term in ranking.terms if not term.is_pair)
        self._words = [(term, term.weight * _information(term, ranking.passages)) for term in words]
        self._pairs = [term for term in ranking.terms if term.is_pair and term.scores]
        self._whole = sum(information for _, information in self._words)
        self._specific = sum(term.is_specific for term, _ in self._words)

    def _surprise(self, rows: set[int], chances: float) -> float:
        """Return the evidence, in nats, that these passages have the query's words for a reason."""
        found = [word for word in self._words if not word[0].scores.keys().isdisjoint(rows)]
        if not (specific := sum(term.is_specific for term, _ in found)):
            return math.inf if 1 < len(found) == len(self._words) else -math.inf
        if (held := sum(information for _, information in found)) >= _COVERAGE * self._whole:
            return math.inf
        pairs = sum(not term.scores.keys().isdisjoint(rows) for term in self._pairs)
        choices = math.comb(self._specific, specific)
        return held + _ADJACENT_WORDS * pairs - math.log(chances * choices)

    def _has_subject(self, row: int) -> bool:
        """A short note is about the first telling word of each sentence, and the names in it."""
        text = similarity.statement(self._index.body(row >> BITS).content)
        sentences = map(similarity.subjects, similarity.sentences(text))
        names = {words[0] for words in sentences if words}
        names.update(terms.words(" ".join(terms.names(text))))
        found = (term for term, _ in self._words if term.is_specific and row in term.scores)
        return any(not names.isdisjoint(terms.words(term.text)) for term in found)

    def suffices(self, row: int, records: int, size: int) -> bool:
        """`records` counts those of the passage's kind, and `size` is the length of its own."""
        is_short = size <= similarity.MAX_CHARACTERS
        # A long text has more passages, and more words in each.
        chances = (
            records * max(1, size / _NOTE_CHARACTERS) * (1 if is_short else _LONG_TEXT_CHANCES)
        )
        together = self._surprise({row - 1, row, row + 1}, chances * _NEIGHBOUR_CHANCES)
        if (surprise := max(self._surprise({row}, chances), together)) >= _SURPRISE:
            return True
        return is_short and surprise + _SUBJECT >= _SURPRISE and self._has_subject(row)


def only_relevant(index: Index, ranking: Ranking) -> Ranking:
    """Return the ranking without the passages that probably match by chance."""
    matches = heapq.nlargest(
        _CANDIDATES, ranking.matches & ranking.scores.keys(), ranking.scores.__getitem__
    )
    if not matches:
        return ranking._replace(scores={}, matches=set(), complete=True)
    keys = ",".join({str(row >> BITS) for row in matches})
    query = f"""SELECT key, kind, length(text) - offset FROM file JOIN body USING (key)
        WHERE key IN ({keys})"""
    records = {key: (kind, size) for key, kind, size in index.db.execute(query)}
    query = f"SELECT count(*) FROM file WHERE scope IN ({index.scope_keys}) AND kind = ?"
    kinds = {kind for kind, _ in records.values()}
    counts = {kind: index.db.execute(query, (kind,)).fetchone()[0] for kind in kinds}
    evidence = _Evidence(index, ranking)
    kept: dict[int, float] = {}
    for row in matches:
        if kept and ranking.scores[row] < _SHARE_OF_BEST * max(kept.values()):
            break
        kind, size = records[row >> BITS]
        if kind == "session" and not row % (1 << BITS):
            size = min(
                size, _NOTE_CHARACTERS
            )  # The user's words count as a note, whatever follows.
        needed = _SIMILARITY if size <= similarity.MAX_CHARACTERS else _LONG_TEXT_SIMILARITY
        is_near = ranking.similarity.get(row, 0) >= needed
        if is_near or evidence.suffices(row, counts[kind], size):
            kept[row] = ranking.scores[row]
    return ranking._replace(scores=kept, matches=set(kept), complete=True)
