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


def _is_symbol(definition: Definition) -> bool:
    name = definition.name
    if definition.kind == "block" or not name.strip("_") or name.startswith("__"):
        return False
    return definition.kind != "value" or not (definition.depth or definition.name.endswith("!"))


def _strength(mentions: int) -> float:
    return 1 + math.log(max(mentions, 1)) / 2


class _SymbolIndex:
    """Looks up a project's symbols by name, folder and module."""

    def __init__(self, files: list[SourceFile]) -> None:
        self.symbols: list[Symbol] = []
        self.top_level: dict[str, list[Symbol]] = defaultdict(list)
        self.members: dict[str, list[Symbol]] = defaultdict(list)
        self.scopes: dict[tuple[str, str], list[Symbol]] = defaultdict(list)
        self.modules: dict[tuple[str, str], list[Symbol]] = defaultdict(list)
        for file in files:
            distinct = {d.symbol: d for d in reversed(file.source.definitions)}
            for definition in filter(_is_symbol, reversed(distinct.values())):
                self.symbols.append(symbol := (file, definition))
                if definition.owner:
                    self.members[definition.name].append(symbol)
                elif not re.search(r"\bmod \w+$", definition.signature):
                    self.top_level[definition.name].append(symbol)
                    self.scopes[file.folder, definition.name].append(symbol)
                    self.modules[file.module, definition.name].append(symbol)

    def _imported(self, module: str, name: str) -> Vote:
        """Return the vote for an imported name. A package may re-export its modules' names."""
        if exact := self.modules.get((module, name)):
            return exact, 1
        namesakes = self.top_level.get(name, [])
        if within := [symbol for symbol in namesakes if f"/{module}/" in f"/{symbol[0].path}"]:
            return within, 1
        return namesakes, _GUESS * (not name.islower() or "_" in name or module in ("", ".", ".."))

    def votes(self, voter: SourceFile) -> Iterator[Vote]:
        """Yield the symbols that a file refers to, each group with the weight of the reference."""
        code = _PROSE.sub(" ", voter.text)
        words, dotted = Counter(_BARE.findall(code)), Counter(_QUALIFIED.findall(code))
        for binding in set(voter.source.imported):
            symbols, weight = self._imported(last_word(binding.module), binding.name)
            yield symbols, weight * _strength(words[binding.name])
        for (qualifier, name), count in Counter(_PATH.findall(code)).items():
            if qualifier in voter.aliases or voter.language == "rust":
                module = voter.aliases.get(qualifier, qualifier)
                yield self.modules.get((module, name), []), _strength(count)
        # In Go, a local variable could be mistaken for a symbol in another file of the package.
        sure = {a or b for a, b in _CALLED.findall(code)} if voter.language == "go" else set()
        for word, count in words.items():
            symbols = self.scopes.get((voter.folder, word), [])
            if own := [symbol for symbol in symbols if symbol[0] is voter]:
                yield own, _OWN_FILE * math.log(count)
            elif word in sure or not word.islower():
                shared = [symbol for symbol in symbols if voter.shares_scope(symbol[0])]
                yield shared, _PACKAGE * _strength(count)
        for name, count in dotted.items():
            owners = ((symbol, symbol[1].owner) for symbol in self.members.get(name, ()))
            known = [symbol for symbol, owner in owners if owner in words or owner in dotted]
            own = [symbol for symbol in known if symbol[0] is voter]
            yield own or known, _MEMBER * _strength(count) * (_OWN_FILE if own else 1)


def ranked(files: list[SourceFile]) -> list[Symbol]:
    """Return the symbols of all files, most used first."""
    index, scores = _SymbolIndex(files), defaultdict[int, float](float)
    for voter in files:
        voter_weight = _BY_TEST if is_test(voter.path) else 1
        for symbols, weight in index.votes(voter):
            for _, definition in symbols:
                scores[id(definition)] += voter_weight * weight / len(symbols)
    file_weights = {file: _FOR_TEST if is_test(file.path) else 1 for file in files}

    def score(symbol: Symbol) -> float:
        file, definition = symbol
        # This small term orders the symbols that nothing refers to.
        unused = 0.01 / (1 + definition.symbol.count(".") + definition.name.startswith("_"))
        votes = scores[id(definition)] + unused
        return round(votes * _WEIGHTS[definition.kind] * file_weights[file], 9)

    return sorted(index.symbols, key=score, reverse=True)
