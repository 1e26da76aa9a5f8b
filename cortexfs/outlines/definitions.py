"""The result of parsing a file, in a form that is the same for every language."""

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
        "java": ".java",
        "c": ".c",
        # A .h file may be either, and the C++ grammar reads nearly all of C.
        "cpp": ".h .cc .cpp .cxx .hh .hpp .hxx",
        "markdown": ".md .markdown .mdx",
    }.items()
    for suffix in suffixes.split()
}
_INTERPRETERS = {"python": "python", "node": "javascript"}

# A `block` appears in an outline but defines no name: an impl, a test case or a heading.
Kind = Literal["function", "type", "value", "block"]


def language_of(path: str, start: str = "") -> str:
    """Return a file's language from its suffix or a #! line in `start`, or "" if it is unknown."""
    if language := LANGUAGES.get(os.path.splitext(path)[1].lower()):
        return language
    line = start[:200].partition("\n")[0] if start.startswith("#!") else ""
    return next((language for word, language in _INTERPRETERS.items() if word in line), "")


def without_suffix(path: str) -> str:
    stem, suffix = os.path.splitext(path)
    return stem.removesuffix(".d") if suffix in LANGUAGES else path


@dataclass(slots=True)
class Definition:
    """A function, type, value or block in a file. Lines are counted from 1."""

    name: str
    symbol: str
    """The name with those of the enclosing definitions, as in Class.method."""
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
        """The name of the enclosing definition, or ""."""
        return self.symbol.removesuffix(self.name).rstrip(".").rpartition(".")[2]


@dataclass(frozen=True, slots=True)
class Import:
    """One name that an import statement binds."""

    module: str
    """The module's path, with slashes in every language. A relative one starts with a dot."""
    name: str = ""
    """The imported name. It is empty for the module itself, and * for all of its names."""
    alias: str = ""


@dataclass(frozen=True, slots=True)
class Mention:
    """One occurrence of an identifier in code."""

    name: str
    line: int
    is_call: bool
    qualifier: str | None
    """The word before the dot. It is empty after another expression, and None with no dot."""


@dataclass
class Source:
    """A parsed file."""

    language: str
    lines: int
    imports: list[str] = field(default_factory=list)
    """The import statements, as written."""
    imported: list[Import] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    errors: list[int] = field(default_factory=list)
    """The lines at which the parser found syntax errors."""

    def find(self, symbol: str) -> list[Definition]:
        """Return the definitions with exactly this symbol, or else those that end in it."""
        spellings = (symbol.strip(), plain_symbol(symbol))
        exact = [definition for definition in self.definitions if definition.symbol in spellings]
        return exact or [d for d in self.definitions if is_named(d, symbol)]

    def around(self, line: int) -> Definition | None:
        """Return the innermost definition that contains the line."""
        return next((d for d in reversed(self.definitions) if d.first <= line <= d.last), None)


def plain_symbol(symbol: str) -> str:
    """Normalise a symbol: Type::method, (*Type).method and Type.method() become Type.method."""
    symbol = symbol.strip().replace("::", ".").replace(".prototype.", ".")
    return symbol.translate(dict.fromkeys(b"(*)"))


def is_named(definition: Definition, symbol: str) -> bool:
    if definition.kind == "block" and definition.name == symbol.lstrip("# ").strip():
        return True
    return f".{definition.symbol}".endswith(f".{plain_symbol(symbol)}")
