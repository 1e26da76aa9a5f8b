"""Which symbols of a tree are most referred to.

A bare word proves little, since `run` and `file` are everywhere. So a file votes only for what it
imports, names with its module or its class, or shares a scope with.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from cortexfs.outlines.file import Place, SourceFile, is_test, last_word
from cortexfs.outlines.source import Definition

_BARE = re.compile(r"(?<![\w.$])[^\W\d][\w$]*")
_CALLED = re.compile(r"(?<![\w.$])(\w+)(?=[({]| ?\{)|[*\]](\w+)")
_QUALIFIED = re.compile(r"(?:\.|::)([^\W\d]\w*)")
_PATH = re.compile(r"(?<![\w$])([\w$]+)(?:\.|::)(?=(\w+))")
_PROSE = re.compile(r'(?://|# ).*|"""(?s:.*?)"""|"[^"\n]*"')
_WEIGHTS = {"type": 1.0, "function": 1.0, "value": 0.5}
# What a vote counts for: by a test, for a test, within a scope, for a member, and on a mere guess.
_BY_TEST = 0.3
_FOR_TEST = 0.1
_OWN_FILE = 0.1
_PACKAGE = 0.4
_MEMBER = 0.3
_GUESS = 0.3

Vote = tuple[list[Place], float]


def _is_symbol(one: Definition) -> bool:
    if one.kind == "block" or not one.name.strip("_") or one.name.startswith("__"):
        return False
    return one.kind != "value" or not (one.depth or one.name.endswith("!"))


def _strength(mentions: int) -> float:
    return 1 + math.log(max(mentions, 1)) / 2


class _SymbolIndex:
    def __init__(self, files: list[SourceFile]) -> None:
        self.places: list[Place] = []
        self.tops: dict[str, list[Place]] = defaultdict(list)
        self.members: dict[str, list[Place]] = defaultdict(list)
        self.scopes: dict[tuple[str, str], list[Place]] = defaultdict(list)
        self.modules: dict[tuple[str, str], list[Place]] = defaultdict(list)
        for file in files:
            distinct = {one.symbol: one for one in reversed(file.source.definitions)}
            for one in filter(_is_symbol, reversed(distinct.values())):
                self.places.append(place := (file, one))
                if one.owner:
                    self.members[one.name].append(place)
                elif not re.search(r"\bmod \w+$", one.signature):
                    self.tops[one.name].append(place)
                    self.scopes[file.folder, one.name].append(place)
                    self.modules[file.module, one.name].append(place)

    def _imported(self, module: str, name: str) -> Vote:
        """A package may pass on the names of the modules within it."""
        if exact := self.modules.get((module, name)):
            return exact, 1
        namesakes = self.tops.get(name, [])
        if within := [one for one in namesakes if f"/{module}/" in f"/{one[0].path}"]:
            return within, 1
        return namesakes, _GUESS * (not name.islower() or "_" in name or module in ("", ".", ".."))

    def votes(self, user: SourceFile) -> Iterator[Vote]:
        code = _PROSE.sub(" ", user.text)
        words, dotted = Counter(_BARE.findall(code)), Counter(_QUALIFIED.findall(code))
        for one in set(user.source.imported):
            places, weight = self._imported(last_word(one.module), one.name)
            yield places, weight * _strength(words[one.name])
        for (qualifier, name), count in Counter(_PATH.findall(code)).items():
            if qualifier in user.aliases or user.language == "rust":
                module = user.aliases.get(qualifier, qualifier)
                yield self.modules.get((module, name), []), _strength(count)
        # In Go a local variable would pass for its namesake in another file of the package.
        sure = {a or b for a, b in _CALLED.findall(code)} if user.language == "go" else set()
        for word, count in words.items():
            places = self.scopes.get((user.folder, word), [])
            if own := [one for one in places if one[0] is user]:
                yield own, _OWN_FILE * math.log(count)
            elif word in sure or not word.islower():
                shared = [one for one in places if user.shares_scope(one[0])]
                yield shared, _PACKAGE * _strength(count)
        for name, count in dotted.items():
            owners = ((one, one[1].owner) for one in self.members.get(name, ()))
            known = [one for one, owner in owners if owner in words or owner in dotted]
            own = [one for one in known if one[0] is user]
            yield own or known, _MEMBER * _strength(count) * (_OWN_FILE if own else 1)


def ranked(files: list[SourceFile]) -> list[Place]:
    index, scores = _SymbolIndex(files), defaultdict[int, float](float)
    for user in files:
        voice = _BY_TEST if is_test(user.path) else 1
        for places, weight in index.votes(user):
            for _, one in places:
                scores[id(one)] += voice * weight / len(places)
    standing = {file: _FOR_TEST if is_test(file.path) else 1 for file in files}

    def score(place: Place) -> float:
        file, one = place
        # The small addend orders those that nothing refers to.
        unused = 0.01 / (1 + one.symbol.count(".") + one.name.startswith("_"))
        return round((scores[id(one)] + unused) * _WEIGHTS[one.kind] * standing[file], 9)

    return sorted(index.places, key=score, reverse=True)
