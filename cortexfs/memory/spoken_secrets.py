"""Find keys and passwords that are said in a sentence, where no `=` or quote marks the value."""

import re
from collections.abc import Iterator

from cortexfs.abi.secret_vocabulary import (
    CERTAIN_SHORT_WORDS,
    CERTAIN_WORDS,
    SPOKEN_PASSWORD_WORDS,
)
from cortexfs.memory.terms import is_specific, is_stop_word

_KEY_WORDS = ("key", "apikey", *CERTAIN_WORDS, *CERTAIN_SHORT_WORDS)
_KEY = rf"(?<![\w./-])(?:{'|'.join(_KEY_WORDS)})s?(?![\w./-])"
_RANDOM = r"(?<![\w./+=@$-])(?P<value>[A-Za-z0-9][\w+/-]{15,500}+=*)(?![\w(@]|\.\w)"
_FEW_WORDS = r"(?:[ ,:]{1,3}[A-Za-z'’-]{1,20}){0,6}?"
_KEY_THEN_VALUE = rf"""(?i){_KEY}{_FEW_WORDS}[\s:,("'`—–-]{{1,6}}{_RANDOM}"""
_VALUE_THEN_KEY = (
    rf"""(?i){_RANDOM}["'`]? (?:is|as) (?:the|my|our|your|an?)(?: [a-z]{{1,20}}){{0,2}} """
    rf"(?:{'|'.join(_KEY_WORDS)})\b"
)
# These make a long number something that anyone may know.
_PUBLIC = (
    r"(?i)\b(?:commits?|sha\d*|md5|hash|digest|checksum|fingerprint|revision|ids?|public|cache"
    r"|primary|foreign|sort|partition|idempotency|gpg|pgp)\b"
)

_PASSWORD = rf"(?:{'|'.join(SPOKEN_PASSWORD_WORDS)})"
_WORDS = r"(?P<value>[^\W_][\w!@#$%^&*+-]{2,100}+(?: [^\W_]{2,30}+){0,7}?)"
_CLAUSE_END = r"(?=[.,;!)]*[ \t]*$|[.,;!)]\s| (?:and|but|so|if|for|on|to|now|when|then)\b)"
_WHOSE = r"(?: (?:for|of|to|on)(?: [\w.@'-]{1,40}){1,3}?)?"
_BECOMES = r"(?:(?:is|was|has been) )?(?:changed|set|reset) to|is(?: now| just| still)?|was"
_PASSWORD_FORMS = (
    rf"(?im)\b{_PASSWORD}{_WHOSE}(?: (?:{_BECOMES}):?|['’]s) {_WORDS}{_CLAUSE_END}",
    rf"(?im)\b(?:changed?|set|reset) (?:\w+ ){{1,3}}{_PASSWORD} to {_WORDS}{_CLAUSE_END}",
    rf"(?im)\b(?:with|using|use|and)(?: the| this)? {_PASSWORD}:? "
    rf"(?P<value>[^\W_][\w!@#$%^&*+-]{{2,100}}+){_CLAUSE_END}",
)
# What people say about a password, apart from the words that are common anywhere.
_REMARKS = """incorrect invalid valid weak strong secure insecure safe unsafe secret private public
optional mandatory necessary unknown blank null nil undefined unset present absent visible hidden
sensitive plain plaintext cleartext text random unique identical shorter longer stronger temporary
stale available unavailable elsewhere somewhere sent shown given lost stolen written forgotten
case-sensitive authentication auth login manager field fields prompt hash hashes policy reset file
protection flag parameter length strength rotation recovery entry validation dialog form screen
input header credentials username email token key combination store storage callback"""
_REMARK_WORDS = frozenset(_REMARKS.split())
# No English word that describes a password is this long.
_LONGEST_REMARK = 15
_MIN_PHRASE_WORDS = 3


def _is_random(value: str) -> bool:
    if re.fullmatch(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", value):
        return True
    runs = re.findall(r"[A-Za-z0-9]{12,}", value)
    return any(len(re.findall(r"[0-9]+", run)) >= 3 for run in runs)


def _is_remark(word: str) -> bool:
    if not word.isalpha() and word not in _REMARK_WORDS:
        return "_" in word or bool(re.fullmatch(r"[a-z]+(?:-[a-z]+)?|[0-9]{1,3}", word))
    is_derived = word.endswith(("ed", "ing", "ly", "able", "ible")) and len(word) <= _LONGEST_REMARK
    return is_derived or word in _REMARK_WORDS or not is_specific(word)


def _is_password(value: str) -> bool:
    words = value.lower().split()
    if len(words) == 1:
        return not _is_remark(words[0])
    is_phrase = len(words) >= _MIN_PHRASE_WORDS and not any(map(is_stop_word, words))
    return is_phrase and 2 * sum(map(_is_remark, words)) < len(words)


def spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each secret. They come in no order, and may overlap."""
    lowered = text.lower()
    if any(word in lowered for word in _KEY_WORDS):
        for form in (_KEY_THEN_VALUE, _VALUE_THEN_KEY):
            for match in re.finditer(form, text):
                around = text[max(0, match.start() - 14) : match.end()].replace(match["value"], " ")
                if _is_random(match["value"]) and not re.search(_PUBLIC, around):
                    yield match.span("value")
    if any(word in lowered for word in SPOKEN_PASSWORD_WORDS):
        for form in _PASSWORD_FORMS:
            for match in re.finditer(form, text):
                first, _, _ = match["value"].partition(" ")
                is_pin = re.search(r"(?i)\bpin\b", match[0][: match.start("value") - match.start()])
                if is_pin:
                    if first.isdecimal() and len(first) >= 4:
                        yield match.start("value"), match.start("value") + len(first)
                elif _is_password(match["value"]):
                    yield match.span("value")
