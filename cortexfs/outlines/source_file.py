"""A source file in a project, which is parsed only when its contents are needed."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import PurePath

from cortexfs.outlines import parse
from cortexfs.outlines.definitions import Definition, Mention, Source, without_suffix

# Files with these names are imported under the name of their folder.
ENTRY_FILES = ("__init__", "index", "mod", "lib")

_TEST = re.compile(r"(^|[/_.])(tests?|testdata|spec|conftest|bench(es)?|examples?|vendor)[/_.]")


def is_test(path: str) -> bool:
    """Return whether a path is a test, an example, a benchmark or vendored code."""
    return bool(_TEST.search(path))


def last_word(module: str) -> str:
    return without_suffix(module).rpartition("/")[2]


@lru_cache(2048)
def _whole_word(word: str) -> re.Pattern[str]:
    """Return a pattern for a whole word. The literal comes first, so the engine can skip to it."""
    return re.compile(rf"{re.escape(word)}(?<!\w{re.escape(word)})(?!\w)")


@dataclass(eq=False)
class SourceFile:
    """One file of a map or a reference search. It caches its parse for the length of that call."""

    path: str
    language: str
    text: str
    _has_word: dict[str, bool] = field(default_factory=dict)

    @cached_property
    def source(self) -> Source:
        return parse.parse(self.text, self.language)

    @cached_property
    def mentions(self) -> list[Mention]:
        return parse.mentions(self.text, self.language)

    @cached_property
    def folder(self) -> str:
        return self.path.rpartition("/")[0]

    @cached_property
    def module(self) -> str:
        """The last component of the name under which the file is imported."""
        path = PurePath(self.path)
        stem = without_suffix(path.name)
        return path.parent.name if self.language == "go" or stem in ENTRY_FILES else stem

    @cached_property
    def aliases(self) -> dict[str, str]:
        """Maps each name that an import binds to the last component of what it refers to."""
        imports = self.source.imported
        return {item.alias or item.name: item.name or last_word(item.module) for item in imports}

    def has_word(self, word: str) -> bool:
        """Return whether the text contains `word` as a whole word. This needs no parse."""
        if word not in self._has_word:
            found = word and word in self.text and _whole_word(word).search(self.text)
            self._has_word[word] = bool(found)
        return self._has_word[word]

    def shares_scope(self, other: "SourceFile") -> bool:
        """Return whether the two files see each other's names without an import."""
        same_package = self.language == other.language == "go" and self.folder == other.folder
        return self is other or same_package


Symbol = tuple[SourceFile, Definition]
