"""Put the newer of two short records first, if they seem to disagree about the same thing.

The older one often matches better: "Redis is on port 6379" has more of the words of "Redis port"
than "Redis moved to 6380" has.
"""

import heapq

from cortexfs.memory.search import similarity
from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS
from cortexfs.memory.search.ranking import Ranking

_BEST = 3
_COMPARED = 30
_CONDITION = f"""(f.kind = 'session' OR f.kind IN ('note', 'knowledge', 'scratch')
    AND NOT f.archived AND (SELECT length(text) - offset FROM body WHERE key = f.key)
        <= {similarity.MAX_CHARACTERS})"""


def newer_first(index: Index, ranking: Ranking, among: Ranking | None = None) -> Ranking:
    """Lift the records that overrule one of the best. They are looked for `among` all matches."""
    among = among or ranking
    rows = heapq.nlargest(_COMPARED, among.matches & among.scores.keys(), among.scores.__getitem__)
    if len(rows) < 2 or not ranking.scores:
        return ranking
    keys = ",".join({str(row >> BITS) for row in rows})
    oldest_first = index.records(f"f.key IN ({keys}) AND {_CONDITION}")[::-1]
    place = {row >> BITS: row for row in reversed(rows)}
    scores, lifted = dict(ranking.scores), set()
    best = {row >> BITS for row in rows[:_BEST] if row in scores}

    def specific_terms(key: int) -> set[int]:
        found = enumerate(ranking.terms)
        return {n for n, t in found if t.is_specific and not t.is_pair and place[key] in t.scores}

    for position, old in enumerate(oldest_first):
        if old.key in best:
            for new in oldest_first[position + 1 :]:
                before, after = index.body(old.key).content, index.body(new.key).content
                # Of two like notes about different services, only one has the query's service.
                is_rival = specific_terms(old.key) <= specific_terms(new.key)
                if similarity.announces_change(before, after) or (
                    is_rival and similarity.is_alike(before, after)
                ):
                    row = place[new.key]
                    scores[row] = max(scores.get(row, 0), abs(scores[place[old.key]]) * 1.001)
                    lifted.add(row)
                    best.add(new.key)
    return ranking._replace(scores=scores, matches=ranking.matches | lifted)
