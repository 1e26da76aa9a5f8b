"""A parsed file, in terms that are the same for every language."""

import os
from dataclasses import dataclass, field
from typing import Literal

LANGUAGES = {
    suffix: language
    for language, suffixes in {
        "python": ".py .pyi .pyw",
        "typescript": ".ts .mts .cts",
        "tsx": ".tsx",
        "javascript": ".js .jsx .mjs .cjs",
        "go": ".go",
        "rust": ".rs",
        "markdown": ".md .markdown .mdx",
    }.items()
    for suffix in suffixes.split()
}
_INTERPRETERS = {"python": "python", "node": "javascript"}

# A `block` has a place in an outline but defines no name: an impl, a test case, a heading.
Kind = Literal["function", "type", "value", "block"]


def language_of(path: str, start: str = "") -> str:
    """By the file's suffix, or by a #! line at the `start` of its text. Empty if unknown."""
    if language := LANGUAGES.get(os.path.splitext(path)[1].lower()):
        return language
    line = start[:200].partition("\n")[0] if start.startswith("#!") else ""
    return next((language for word, language in _INTERPRETERS.items() if word in line), "")


def without_suffix(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem.removesuffix(".d") if suffix in LANGUAGES else path


@dataclass(slots=True)
class Definition:
    name: str
    symbol: str
    """With what encloses it, as in Class.method."""
    kind: Kind
    signature: str
    depth: int
    lead: int
    """The first line of the comment above it, or else `first`."""
    first: int
    last: int
    doc: str = ""

    @property
    def owner(self) -> str:
        """The name of what encloses it."""
        return self.symbol.removesuffix(self.name).rstrip(".").rpartition(".")[2]


@dataclass(frozen=True, slots=True)
class Import:
    module: str
    """With slashes in every language. A relative one starts with a dot."""
    name: str = ""
    """Empty for the module itself, and * for all that it has."""
    alias: str = ""


@dataclass(frozen=True, slots=True)
class Mention:
    name: str
    line: int
    is_call: bool
    qualifier: str | None
    """The word before its dot. Empty after any other expression, and None if there is no dot."""


@dataclass
class Source:
    language: str
    lines: int
    imports: list[str] = field(default_factory=list)
    """The statements, as written."""
    imported: list[Import] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    errors: list[int] = field(default_factory=list)
    """The lines at which the parser lost its way."""

    def find(self, symbol: str) -> list[Definition]:
        """Those with exactly this symbol; failing that, those whose symbol ends in it."""
        spellings = (symbol.strip(), plain_symbol(symbol))
        exact = [one for one in self.definitions if one.symbol in spellings]
        return exact or [one for one in self.definitions if is_named(one, symbol)]

    def around(self, line: int) -> Definition | None:
        """The innermost definition that holds the line."""
        return next((d for d in reversed(self.definitions) if d.first <= line <= d.last), None)


def plain_symbol(symbol: str) -> str:
    """Type::method, (*Type).Method and Type.method() all mean Type.method."""
    symbol = symbol.strip().replace("::", ".").replace(".prototype.", ".")
    return symbol.translate(dict.fromkeys(b"(*)"))


def is_named(definition: Definition, symbol: str) -> bool:
    if definition.kind == "block" and definition.name == symbol.lstrip("# ").strip():
        return True
    return f".{definition.symbol}".endswith(f".{plain_symbol(symbol)}")
