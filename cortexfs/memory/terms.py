"""Normalise text for the index, and turn a query into weighted terms.

Every term is quoted, so nothing in a query can act as an FTS5 operator.
"""

import re
import unicodedata
from functools import cache, lru_cache
from itertools import pairwise
from typing import NamedTuple

from cortexfs.abi.patterns import lazy_pattern

# Scripts that use no spaces, or that join particles to words. Each character is a token.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u30fa\u30fc-\u30ff\u3400-\u9fff"
    "\uac00-\ud7af\U00020000-\U000323af"
)
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "ı": "i", "’": "'"})
_CASE_BOUNDARY = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_CAMEL_CASE = lazy_pattern(r"[A-Z](?:(?<=[a-z].)|(?<=[A-Z].)[a-z]{2})")
_WORD = lazy_pattern(r"[A-Za-z0-9]+")
_NAME = r"\b(?:[A-ZÀ-Þ]\w+(?: [A-ZÀ-Þ]\w+)*|[a-z]\w*(?:[_./]\w\w+|-\d+)+)"
_MAX_TERMS = 48
_PART_WEIGHT = 0.5
_PAIR_WEIGHT = 0.3

_STOP_WORDS = """a about after again all also am an and any are as at be because been before being
both but by can could d did didn do does doesn doing don during each for from had has have having
he her here hers him his how i if in into is isn it its just ll m many me might more most much my
of on or other our ours over re s she should so some such t than that the their theirs them then
there these they this those to too us ve very was wasn we were what when where whether which while
who whom whose why will with would you your yours please tell kind type likely"""
_STOP = frozenset(_STOP_WORDS.split())
# Words that occur in tasks and notes about anything, so that sharing one shows no common subject.
_GENERAL_WORDS = """
able above actually add allow already always another answer answered anything app application
argument around ask asked avoid back bad below best better between big bit break bring broken bug
build call case change check class clean clear code come command comment complete continue correct
create current data day default delete description different directory doc document done down each
easy edit else empty end enough error even ever every everything exactly example exist explain fail
failure false feature few file find fine finish first fix folder follow format found full function
get give go good great handle happen hard hello help hey hi high idea implement improve include
input inside instead issue item js json keep know large last later leave less let like line list
little long look lot low made main make md mean message method minor miss module move must name need
never new next no none not note nothing now number off often ok okay old once one only open option
order out output own page part pass path people place plan point possible print problem program
project properly put py question quick read ready really refactor remember remove rename replace
repo repository result return review right run same say script see seem set short should show simple
since small some something sometimes soon sorry src start state step still stop string stuff
summarise summarize summary support sure take task test text thank thing think through time today
together true try ts turn two txt typo under until up update use user value variable version wait
want way week well without word work write wrong year yes yet
"""
_ENDING = lazy_pattern(r"(?<=\w{3})(?:ing|ed|es|e|(?<!s)s)$")

# Irregular forms, which the stemmer does not recognise as the same word.
_IRREGULAR = """begin,began,begun break,broke,broken bring,brought build,built buy,bought
catch,caught child,children,kid choose,chose,chosen come,came draw,drew,drawn drink,drank
drive,drove,driven eat,ate,eaten fall,fell,fallen feel,felt fight,fought find,found fly,flew,flown
forget,forgot,forgotten freeze,froze,frozen get,got,gotten give,gave,given go,went,gone,goes
grow,grew,grown hear,heard hide,hid,hidden hold,held index,indices keep,kept know,knew,known
lead,led leave,left lose,lost make,made man,men mean,meant meet,met pay,paid person,people
ride,rode run,ran say,said see,saw,seen sell,sold send,sent shoot,shot sing,sang,sung sleep,slept
speak,spoke,spoken spend,spent steal,stole,stolen swim,swam take,took,taken teach,taught
think,thought throw,threw,thrown wake,woke wear,wore,worn win,won woman,women write,wrote,written"""
_FORMS = {form: group for group in _IRREGULAR.split() for form in group.split(",")}


@lru_cache(4096)
def _stem(word: str) -> str:
    word = _FORMS.get(word, word).partition(",")[0]
    word = _ENDING.sub("", "use" if word in ("used", "using", "uses") else word)
    return word[:-1] if len(word) > 2 and word[-1] == word[-2] and word.isalpha() else word


@cache
def _general() -> frozenset[str]:
    return frozenset(map(_stem, (*_GENERAL_WORDS.split(), *_STOP)))


def is_stop_word(word: str) -> bool:
    return word in _STOP


def is_specific(word: str) -> bool:
    """Return whether a word in lower case can tell one subject from another."""
    is_short = len(word) < (3 if word.isdecimal() else 2) and word.isascii()
    return not is_short and word not in _general() and _stem(word) not in _general()


def words(text: str) -> list[str]:
    """Return the words of a text, folded and roughly stemmed."""
    return [_stem(word) for word in re.findall(r"\w+", _spaced(_folded(text)))]


class Term(NamedTuple):
    """One concept of a query, and its weight in the score."""

    phrases: tuple[str, ...]
    """FTS5 strings, any of which is a match."""
    weight: float

    @property
    def is_pair(self) -> bool:
        return self.weight == _PAIR_WEIGHT

    @property
    def is_specific(self) -> bool:
        return " " in self.phrases[0] or is_specific(self.phrases[0].strip('"'))

    def variants(self, is_known: bool) -> list[str]:
        """Return FTS5 strings for what is probably the same word, in a form that no stem joins."""
        word = self.phrases[0].strip('"')
        if self.weight < 1 or len(word) < 5 or not word.isalpha():
            return []
        splits = (_phrase(word[:cut], word[cut:]) for cut in range(3, min(len(word) - 1, 12)))
        return [f"{_phrase(word[: max(5, len(word) - 3)])} *", *(() if is_known else splits)]


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold().translate(_LETTERS)


def _spaced(text: str) -> str:
    return text if text.isascii() else re.sub(f"([{_UNSPACED}])", r" \1 ", text)


def indexed(text: str) -> str:
    """Return `text` as it is given to FTS5, with the parts of each camelCase name appended."""
    if _CAMEL_CASE.search(text):
        camel_words = filter(_CAMEL_CASE.search, _WORD.findall(text))
        text = " ".join([text, *(_CASE_BOUNDARY.sub(" ", word) for word in camel_words)])
    return text if text.isascii() else _spaced(_folded(text))


def _phrase(*words: str) -> str:
    return '"' + " ".join(words).replace('"', " ") + '"'


def _pieces(word: str) -> list[str]:
    characters = (c if c.isalnum() or unicodedata.category(c)[0] == "M" else " " for c in word)
    return "".join(characters).split()


def names(text: str) -> list[str]:
    """Return the proper names and identifiers in a passage, as FTS5 strings."""
    found = []
    for match in re.finditer(_NAME, text):
        pieces = _pieces(_folded(match[0]))
        # A capital at the start of a sentence does not indicate a name.
        opens = text[: match.start()].rstrip(" ")[-1:] in '.!?:\n-"#'
        if not _STOP.issuperset(pieces) and (len(pieces) > 1 or not opens):
            kept = pieces[1:] if pieces[0] in _STOP else pieces
            found.append(_phrase(*kept))
    return found


def terms(query: str) -> list[Term]:
    """Return a query's terms, heaviest first. Stop words count only if it has no other words."""
    found: dict[tuple[str, ...], float] = {}
    stopped: dict[tuple[str, ...], float] = {}
    sequence: list[str] = []

    def add(weight: float, *phrases: str) -> None:
        found[phrases] = max(weight, found.get(phrases, 0))

    def add_word(weight: float, word: str) -> None:
        add(weight, *map(_phrase, _FORMS.get(word, word).split(",")))

    query = query[:20_000]
    if not query.isascii():
        query = unicodedata.normalize("NFKC", query.encode("utf-8", "replace").decode())
        for run in re.findall(f"[{_UNSPACED}]+", query):
            for pair in pairwise(run):
                add(1, _phrase(*pair))
            # A Korean or Chinese word may be a single character with a particle joined to it.
            for character in run if len(run) <= 2 else run[:1]:
                add(1 if len(run) == 1 else _PAIR_WEIGHT, _phrase(character))
        query = re.sub(f"[{_UNSPACED}]+", " ", query)
    for typed in re.sub(r"(?<=\w)['’](?:s|t|d|m|ll|re|ve)\b|[,;!?\"()](?!\d)", " ", query).split():
        pieces, parts = _pieces(_folded(typed)), _pieces(_folded(_CASE_BOUNDARY.sub(" ", typed)))
        if len(parts) > 1:
            add(1, *dict.fromkeys((_phrase(*pieces), _phrase(*parts))))
            for part in parts:
                if part not in _STOP and len(part) > 2:
                    add_word(_PART_WEIGHT, part)
        elif pieces and pieces[0] in _STOP and not (typed.isupper() and len(typed) > 1):
            stopped[(_phrase(*pieces),)] = 1
        elif pieces:
            add_word(1, pieces[0])
        sequence.append(" ".join(pieces))
    for first, second in pairwise(sequence):
        if first and second and not {first, second} & _STOP:
            add(_PAIR_WEIGHT, _phrase(first, second), _phrase(first + second))
    ranked = sorted((found or stopped).items(), key=lambda item: -item[1])
    return [Term(*item) for item in ranked[:_MAX_TERMS]]
