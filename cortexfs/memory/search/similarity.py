"""Decide from their words whether two short texts are about the same fact."""

import re

from cortexfs.memory import terms

MAX_CHARACTERS = 700
CHANGES = (
    "moved", "changed", "switched", "migrated", "renamed", "replaced", "upgraded", "downgraded",
    "bumped", "raised", "lowered", "now", "instead", "no longer", "anymore", "any more", "became",
    "correction", "actually",
)  # fmt: skip
# These say that something said earlier was never true.
RETRACTIONS = (
    "was wrong", "were wrong", "that is wrong", "that's wrong", "got it wrong", "got that wrong",
    "my mistake", "my bad", "mistaken", "misspoke", "misremembered", "i meant", "i mixed",
    "correction", "scratch that", "strike that", "make that", "take that back", "not true",
    "was incorrect", "is incorrect", "turns out", "turned out", "in fact", "after all",
    "disregard", "forget what", "ignore what", "oops",
)  # fmt: skip
_CHANGE = re.compile(rf"\b(?:{'|'.join(CHANGES)})\b", re.IGNORECASE)
_RETRACTION = re.compile(rf"\b(?:{'|'.join(RETRACTIONS)})\b", re.IGNORECASE)
_OBJECTION = re.compile(r"\W*(?:(?:no|nope|wrong|wait|sorry)[,.:!]|actually\b)", re.IGNORECASE)
# A sentence that gives something a value: "The backup server is", "Staging runs on".
_CLAIM = re.compile(
    r"(?:(?:the|our|my) )?((?:[\w'-]+ ){1,4}?(?:is|are|uses|runs on|listens on|lives in)) \S",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d")
# A session's record has the user's words first. The answer to them is not compared.
_FRAME = re.compile(r"\AAsked: |\n\nAnswered: .*", re.DOTALL)


def _sequence(text: str) -> list[str]:
    return ["#" if word.isdecimal() else word for word in terms.words(text)]


def _specific(words: list[str]) -> list[str]:
    return [word for word in words if word != "#" and terms.is_specific(word)]


def statement(text: str) -> str:
    """Return the part of a record that is compared."""
    return _FRAME.sub("", text)[:MAX_CHARACTERS]


def sentences(text: str) -> list[str]:
    return re.split(r"[.!?;]\s|\n", statement(text))


def subjects(text: str) -> list[str]:
    """Return the words that tell what a text is about. The first is usually its subject."""
    return _specific(_sequence(statement(text)))


def is_same(one: str, other: str) -> bool:
    """Return whether the texts differ only in spacing, the first letter's case or a full stop."""
    first, second = (" ".join(text.split()).rstrip(".") for text in (one, other))
    return first[1:] == second[1:] and first[:1].lower() == second[:1].lower()


def announces_change(old: str, new: str) -> bool:
    """Return whether `new` says that something about the subject of `old` has changed."""
    old, new = statement(old), statement(new)
    subject = [word for part in sentences(old) for word in subjects(part)[:1]]
    # "Redis now needs TLS" does not overrule "Redis is on port 6379".
    has_value = _NUMBER.search(new) or not _NUMBER.search(old)
    return bool(_CHANGE.search(new) and has_value and set(subject) & set(_sequence(new)))


def is_alike(one: str, other: str) -> bool:
    """Return whether the texts have mostly the same words, apart from numbers."""
    first, second = (_sequence(statement(text)) for text in (one, other))
    own, others = set(_specific(first)), set(_specific(second))
    if not (shared := len(own & others)):
        return bool(first) and first == second
    if shared > 1 and 2 * shared >= 0.6 * (len(own) + len(others)):
        return True
    from difflib import SequenceMatcher  # Most searches never get this far.

    return SequenceMatcher(None, first, second, autojunk=False).ratio() >= 0.6


def claim_starts(text: str) -> list[str]:
    """Return the subject and the verb of each sentence that gives something a value."""
    claims = filter(None, (_CLAIM.match(part.strip()) for part in sentences(text)))
    return [claim[1].lower() for claim in claims if subjects(claim[1].rpartition(" ")[0])]


def takes_back(new: str) -> bool:
    """Return whether a message withdraws the one just before it."""
    new = statement(new).replace("’", "'")
    return bool(_RETRACTION.search(new) or _OBJECTION.match(new))


def corrects(old: str, new: str) -> bool:
    """Return whether `new`, which was said later, may make `old` untrue."""
    if is_same(statement(old), statement(new)):
        return False
    if _RETRACTION.search(statement(new).replace("’", "'")):
        return not set(subjects(old)).isdisjoint(subjects(new))
    return announces_change(old, new) or not set(claim_starts(old)).isdisjoint(claim_starts(new))
