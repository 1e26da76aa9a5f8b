"""Find what was said later to correct a statement, whatever the query was.

A correction seldom repeats the words by which the statement is found. "I was wrong: the server is a
Norvane" has nothing of the sentence about backups that it overrules. So each statement that is to
be shown is itself the query here. A false find costs a few tokens, and a miss misleads the model.

A correction is recognized by its English wording. It is a later statement that:

- takes something back ("I was wrong", "I meant") and shares a telling word with the first;
- announces a change of the same subject ("moved", "now", "no longer");
- starts in the same way ("The backup server is"); or
- is the session's next message, and objects to it ("No, Norvane").
"""

import re

from cortexfs.memory import terms
from cortexfs.memory.records import Record
from cortexfs.memory.search import similarity
from cortexfs.memory.search.index import Index
from cortexfs.memory.search.passages import BITS

# How far the corrections of a correction are followed.
MAX_CHAIN = 4
_CANDIDATES = 30
_MAX_WORDS = 12
_ANSWER = "Answered: "
_SPEECH = "(f.kind = 'session' OR f.id GLOB 'session-*')"
_STATEMENT = f"""r.key IS NULL AND f.status = '' AND NOT f.archived
    AND ({_SPEECH} OR f.kind IN ('note', 'knowledge', 'scratch')
        AND (SELECT length(text) - offset FROM body WHERE key = f.key)
            <= {similarity.MAX_CHARACTERS})"""
_MARKERS = " OR ".join(f'"{phrase}"' for phrase in (*similarity.CHANGES, *similarity.RETRACTIONS))

# A record, and the number of one of its passages.
Place = tuple[Record, int]


def _text(index: Index, record: Record, number: int) -> str:
    text, spans, _ = index.body(record.key)
    return text[spans[number].start : spans[number].end] if number < len(spans) else ""


def _is_statement(index: Index, record: Record) -> bool:
    if record.kind == "session" or record.id.startswith("session-"):
        return True
    is_short = len(index.body(record.key).content) <= similarity.MAX_CHARACTERS
    return is_short and record.kind in ("note", "knowledge", "scratch")


def _query(statement: str) -> str:
    """Return an FTS5 query for texts that mark a change of its subject, or that restate it."""
    words = dict.fromkeys(re.findall(r"[^\W_]+", terms.indexed(statement).lower()))
    specific = [f'"{word}"' for word in words if terms.is_specific(word)][:_MAX_WORDS]
    if not specific:
        return ""
    choices = [f"(({' OR '.join(specific)}) AND ({_MARKERS}))"]
    choices += [f'"{terms.indexed(start)}"' for start in similarity.claim_starts(statement)]
    return f"body: ({' OR '.join(choices)})"


def _by_words(index: Index, record: Record, number: int) -> list[Place]:
    old = _text(index, record, number).removeprefix(_ANSWER)
    if not (query := _query(similarity.statement(old))):
        return []
    select = f"""SELECT words.rowid FROM words CROSS JOIN file f ON f.key = words.rowid >> {BITS}
        LEFT JOIN replaced r ON r.key = f.key
        WHERE words MATCH ? AND f.scope IN ({index.scope_keys}) AND {_STATEMENT}
            AND (f.time > ? OR f.key = ? AND words.rowid > ?)
        ORDER BY rank LIMIT {_CANDIDATES}"""
    values = query, record.time, record.key, record.key << BITS | number
    rows = [row for (row,) in index.db.execute(select, values)]
    if not rows:
        return []
    keys = ",".join({str(row >> BITS) for row in rows})
    later = {found.key: found for found in index.records(f"f.key IN ({keys})")}
    found = []
    for key, position in (divmod(row, 1 << BITS) for row in rows):
        new = _text(index, later[key], position) if key in later else ""
        if new and not new.startswith(_ANSWER) and similarity.corrects(old, new):
            found.append((later[key], position))

    def closeness(place: Place) -> tuple[int, str]:
        shared = set(similarity.subjects(old)) & set(similarity.subjects(_text(index, *place)))
        return len(shared), place[0].time

    if not found:
        return []
    newest = max(found, key=lambda place: place[0].time)
    return list(dict.fromkeys([max(found, key=closeness), newest]))


def _next_turn(index: Index, record: Record) -> list[Place]:
    """Return the session's next turn if that takes this one back: "Sorry, I meant 6381"."""
    if not record.session:
        return []
    prefix = f"session:{record.session}/"
    select = """SELECT key FROM file WHERE id > ? AND id < ? AND time > ? AND kind = 'session'
        ORDER BY time LIMIT 1"""
    for (key,) in index.db.execute(select, (prefix, f"{prefix}~", record.time)).fetchall():
        for turn in index.records(f"f.key = {key} AND r.key IS NULL"):
            if similarity.takes_back(_text(index, turn, 0)):
                return [(turn, 0)]
    return []


def corrections_of(index: Index, record: Record, number: int) -> list[Place]:
    """Return the later passages that seem to correct this one."""
    if not _is_statement(index, record):
        return []
    return list(dict.fromkeys([*_next_turn(index, record), *_by_words(index, record, number)]))
