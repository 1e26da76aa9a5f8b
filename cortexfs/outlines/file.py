"""One of many source files, parsed only when something is asked of it."""

import re
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import PurePath

from cortexfs.outlines import parse
from cortexfs.outlines.source import Definition, Mention, Source, without_suffix

# The files that stand for their folder.
ENTRIES = ("__init__", "index", "mod", "lib")

_TEST = re.compile(r"(^|[/_.])(tests?|testdata|spec|conftest|bench(es)?|examples?|vendor)[/_.]")


def is_test(path: str) -> bool:
    """Or an example, or vendored: anything that is not what a project is about."""
    return bool(_TEST.search(path))


def last_word(module: str) -> str:
    return without_suffix(module).rpartition("/")[2]


@lru_cache(2048)
def _whole_word(word: str) -> re.Pattern[str]:
    """With the literal first, the engine skips ahead to it."""
    return re.compile(rf"{re.escape(word)}(?<!\w{re.escape(word)})(?!\w)")


@dataclass(eq=False)
class SourceFile:
    path: str
    language: str
    text: str
    _said: dict[str, bool] = field(default_factory=dict)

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
        """The last word of what it is imported as."""
        path = PurePath(self.path)
        stem = without_suffix(path.name)
        return path.parent.name if self.language == "go" or stem in ENTRIES else stem

    @cached_property
    def aliases(self) -> dict[str, str]:
        """For each name that an import binds, the last word of what it stands for."""
        imports = self.source.imported
        return {one.alias or one.name: one.name or last_word(one.module) for one in imports}

    def says(self, word: str) -> bool:
        if word not in self._said:
            self._said[word] = bool(
                word and word in self.text and _whole_word(word).search(self.text)
            )
        return self._said[word]

    def shares_scope(self, other: "SourceFile") -> bool:
        return self is other or (
            self.language == other.language == "go" and self.folder == other.folder
        )


Place = tuple[SourceFile, Definition]
