"""The interface that each language implements, and the limits on the length of a signature."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tree_sitter import Node

from cortexfs.outlines.definitions import Import, Kind

SIGNATURE_CHARACTERS = 400
VALUE_CHARACTERS = 80


@dataclass(slots=True)
class Declared:
    """A definition as a language's visitor reports it, before its lines and comments are added."""

    name: str
    kind: Kind
    signature: str
    node: Node
    """The whole definition, including its decorators or its `export`."""
    members: Node | None = None
    """The node that contains its nested definitions."""
    owner: str = ""
    """The type that it belongs to, if it is defined outside that type, as a Go method is."""
    doc: str = ""


@dataclass(frozen=True)
class Grammar:
    """Describes one language to the parser."""

    load: Callable[[], object]
    visit: Callable[[Node], Iterable[Declared | Node]]
    """Yields a node's definitions, and the child nodes in which to look for more."""
    is_import: Callable[[Node], bool]
    imports: Callable[[Node], Iterable[Import]]
    calls: str
    """A query that captures the name in each call."""
    opener: bytes
    """A pattern for the start of a line that begins a top-level definition."""
    repair: Callable[[bytes, Callable[[bytes], bool]], bytes] | None = None
    """Rewrites a broken file, line for line, so that more of it parses. It gets a syntax check."""
    respell: Callable[[bytes, Node], bytes] | None = None
    """Rewrites, byte for byte, valid syntax that the grammar lacks. It gets the failed tree."""


def shortened(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit - 1]}…"
