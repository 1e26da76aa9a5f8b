"""Adjust scores by what a passage is, apart from the query's words in it.

A pack has a budget, so a short passage is worth more than a long one with the same score. In a
conversation, facts about someone are mostly in their own turns, and in those that tell of an event
and do not ask. The weights are shares of the best match's score. They are rounded from a regression
on half of LoCoMo's questions.
"""

import heapq
import math
import re

from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS, SPEAKER
from cortexfs.memory.search.ranking import Ranking

_ADJUSTED = 500
_LENGTH = -0.1
_NAMED_SPEAKER = 0.85
_ASKS = -0.13
_OPENS = 0.17
_TELLS_TIME = 0.12
_TELLS_TIME_IF_ASKED = 0.28
_NAMES = 0.1
_FIRST_PERSON = 0.06
_NEAR_DATE = 0.65

_TIME = re.compile(r"yesterday|last |next | ago|tomorrow|recently")
_NAME = re.compile(r' (?<=[a-z] )[A-Z\d"]')
_SELF = re.compile(r" (?:I|[Mm]y|[Ww]e)\b")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH, _DAY = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]*\.?", r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_DATES = (
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)",
    rf"\b{_DAY} (?:of )?{_MONTH},? ?(?P<year>\d{{4}})",
    rf"\b{_MONTH} {_DAY},? ?(?P<year>\d{{4}})",
    r"\b(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
)


def _day(text: str) -> float | None:
    """Return the first date in a text as a count of days, which is right to within a day or two."""
    if re.search(r"\d{4}", text):
        for pattern in _DATES:
            if found := re.search(pattern, text.lower()):
                month = found["month"]
                number = int(month) if month.isdecimal() else _MONTHS.index(month) + 1
                return int(found["year"]) * 365.25 + number * 30.44 + int(found["day"])
    return None


def _share_of(named: set[str], text: str) -> float:
    """Return how much of a passage is said by these people. Short turns share one passage."""
    parts = SPEAKER.split(text)
    turns = [(parts[n].split()[0].casefold(), len(parts[n + 1])) for n in range(1, len(parts), 2)]
    return sum(size for name, size in turns if name in named) / (sum(n for _, n in turns) or 1)


def _as_turn(text: str, query: str, named: set[str]) -> float:
    prior = _NAMED_SPEAKER * math.sqrt(_share_of(named, text))
    if text.endswith("?"):
        prior += _ASKS
    if _TIME.search(text.lower()):
        prior += _TELLS_TIME
        if query.lower().startswith("when"):
            prior += _TELLS_TIME_IF_ASKED
    prior += _NAMES * math.log1p(len(_NAME.findall(text)))
    return prior + _FIRST_PERSON * math.log1p(len(_SELF.findall(text)))


def adjusted(index: Index, query: str, ranking: Ranking) -> Ranking:
    """Return the ranking with the priors added to its best passages."""
    scores, named = dict(ranking.scores), set(re.findall(r"\w+", query[:2000].casefold()))
    best = heapq.nlargest(_ADJUSTED, scores, scores.__getitem__)
    near_date: set[int] = set()
    if (asked := _day(query[:2000])) is not None:
        for record in index.records(f"f.key IN ({','.join({str(row >> BITS) for row in best})})"):
            # What happened on a day is told on that day, or in the week after it.
            days = filter(None, (_day(record.title), _day(record.time)))
            if any(-3 <= day - asked <= 7 for day in days):
                near_date.add(record.key)
    for row in best:
        key, number = divmod(row, 1 << BITS)
        if number < 1 << BITS - 1 and number < len((body := index.body(key)).passages):
            text = body.text[body.passages[number].start : body.passages[number].end]
            prior = _LENGTH * math.log((len(text) + 30) / 180)
            if key in near_date:
                prior += _NEAR_DATE
            if not body.is_code and len(body.passages) > 3 and SPEAKER.search(text):
                prior += _as_turn(text, query, named)
                if number == 0:
                    prior += _OPENS
            scores[row] += prior * ranking.unit
    return ranking._replace(scores=scores)
