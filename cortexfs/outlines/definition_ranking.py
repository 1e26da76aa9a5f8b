"""Rank a project's symbols by how much other code refers to them.

A matching word proves little, since names such as `run` and `file` are everywhere. So a file votes
only for symbols that it imports, qualifies with their module or class, or shares a scope with.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from cortexfs.outlines.definitions import Definition
from cortexfs.outlines.source_file import SourceFile, Symbol, is_test, last_word

_BARE = re.compile(r"(?<![\w.$])[^\W\d][\w$]*")
_CALLED = re.compile(r"(?<![\w.$])(\w+)(?=[({]| ?\{)|[*\]](\w+)")
_QUALIFIED = re.compile(r"(?:\.|::)([^\W\d]\w*)")
_PATH = re.compile(r"(?<![\w$])([\w$]+)(?:\.|::)(?=(\w+))")
_PROSE = re.compile(r'(?://|# ).*|"""(?s:.*?)"""|"[^"\n]*"')
_WEIGHTS = {"type": 1.0, "function": 1.0, "value": 0.5}
# Vote weights: by a test, for a test, in one file, in one package, for a member, and for a guess.
_BY_TEST = 0.3
_FOR_TEST = 0.1
_OWN_FILE = 0.1
_PACKAGE = 0.4
_MEMBER = 0.3
_GUESS = 0.3

Vote = tuple[list[Symbol], float]
"""A list from the index, and the weight for each symbol in it.

Thousands of symbols may share a name. So votes are summed for each list, and handed out only once.
"""


def _is_symbol(definition: Definition) -> bool:
    name = definition.name
    if definition.kind == "block" or not name.strip("_") or name.startswith("__"):
        return False
    return definition.kind != "value" or not (definition.depth or definition.name.endswith("!"))


def _shared(symbols: list[Symbol], weight: float) -> Vote:
    return symbols, weight / max(len(symbols), 1)


def _strength(mentions: int) -> float:
    return 1 + math.log(max(mentions, 1)) / 2


def _is_top_level(definition: Definition) -> bool:
    return not (definition.owner or re.search(r"\bmod \w+$", definition.signature))


def _symbols_of(file: SourceFile) -> Iterator[Symbol]:
    distinct = {d.symbol: d for d in reversed(file.source.definitions)}
    return ((file, definition) for definition in filter(_is_symbol, reversed(distinct.values())))


class _SymbolIndex:
    """Looks up a project's symbols by name, folder and module."""

    def __init__(self, files: list[SourceFile]) -> None:
        self.symbols: list[Symbol] = []
        self.top_level: dict[str, list[Symbol]] = defaultdict(list)
        self.members: dict[str, dict[str, list[Symbol]]] = defaultdict(dict)
        """By name, and then by owner."""
        self.packages: dict[tuple[str, str], list[Symbol]] = defaultdict(list)
        """Those of Go, whose files see each other's names, by folder and name."""
        self.modules: dict[tuple[str, str], list[Symbol]] = defaultdict(list)
        self._within: dict[tuple[str, str], list[Symbol]] = {}
        for file in files:
            for symbol in _symbols_of(file):
                self.symbols.append(symbol)
                name, owner = symbol[1].name, symbol[1].owner
                if owner:
                    self.members[name].setdefault(owner, []).append(symbol)
                elif _is_top_level(symbol[1]):
                    self.top_level[name].append(symbol)
                    self.modules[file.module, name].append(symbol)
                    if file.language == "go":
                        self.packages[file.folder, name].append(symbol)

    def _imported(self, module: str, name: str) -> tuple[list[Symbol], float]:
        """Return what an imported name may be, and how surely. A package may re-export names."""
        if exact := self.modules.get((module, name)):
            return exact, 1
        namesakes = self.top_level.get(name, [])
        if namesakes and (module, name) not in self._within:
            self._within[module, name] = [s for s in namesakes if f"/{module}/" in f"/{s[0].path}"]
        if within := self._within.get((module, name)):
            return within, 1
        if not name.islower() or "_" in name or module in ("", ".", ".."):
            return namesakes, _GUESS
        return namesakes, 0

    def votes(self, voter: SourceFile) -> Iterator[Vote]:
        """Yield the symbols that a file refers to, each group with the weight of the reference."""
        code = _PROSE.sub(" ", voter.text)
        words, dotted = Counter(_BARE.findall(code)), Counter(_QUALIFIED.findall(code))
        for binding in set(voter.source.imported):
            symbols, weight = self._imported(last_word(binding.module), binding.name)
            yield _shared(symbols, weight * _strength(words[binding.name]))
        for (qualifier, name), count in Counter(_PATH.findall(code)).items():
            if qualifier in voter.aliases or voter.language == "rust":
                module = voter.aliases.get(qualifier, qualifier)
                yield _shared(self.modules.get((module, name), []), _strength(count))
        # In Go, a local variable could be mistaken for a symbol in another file of the package.
        sure = {a or b for a, b in _CALLED.findall(code)} if voter.language == "go" else set()
        own = _SymbolIndex([voter])
        for word, count in words.items():
            if word in own.top_level:
                yield _shared(own.top_level[word], _OWN_FILE * math.log(count))
            elif voter.language == "go" and (word in sure or not word.islower()):
                symbols = self.packages.get((voter.folder, word), [])
                yield _shared(symbols, _PACKAGE * _strength(count))
        mentioned = words.keys() | dotted.keys()
        for name, count in dotted.items():
            for index, weight in ((own, _MEMBER * _OWN_FILE), (self, _MEMBER)):
                owners = index.members.get(name, {})
                if known := [owners[owner] for owner in _common(owners, mentioned)]:
                    each = weight * _strength(count) / sum(map(len, known))
                    yield from ((symbols, each) for symbols in known)
                    break


def _common(owners: dict[str, list[Symbol]], words: set[str]) -> Iterator[str]:
    fewer, more = (owners, words) if len(owners) < len(words) else (words, owners)
    return (word for word in fewer if word in more)


def ranked(files: list[SourceFile]) -> list[Symbol]:
    """Return the symbols of all files, most used first."""
    index, scores = _SymbolIndex(files), defaultdict[int, float](float)
    totals: dict[int, Vote] = {}
    for voter in files:
        voter_weight = _BY_TEST if is_test(voter.path) else 1
        for symbols, weight in index.votes(voter):
            if len(symbols) == 1:
                scores[id(symbols[0][1])] += voter_weight * weight
            elif symbols:
                earlier = totals.get(id(symbols), (symbols, 0))[1]
                totals[id(symbols)] = symbols, earlier + voter_weight * weight
    for symbols, weight in totals.values():
        for _, definition in symbols:
            scores[id(definition)] += weight
    file_weights = {file: _FOR_TEST if is_test(file.path) else 1 for file in files}

    def score(symbol: Symbol) -> float:
        file, definition = symbol
        # This small term orders the symbols that nothing refers to.
        unused = 0.01 / (1 + definition.symbol.count(".") + definition.name.startswith("_"))
        votes = scores[id(definition)] + unused
        return round(votes * _WEIGHTS[definition.kind] * file_weights[file], 9)

    return sorted(index.symbols, key=score, reverse=True)
