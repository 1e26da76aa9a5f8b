"""The interface that each language implements, and functions for reading tree-sitter nodes."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tree_sitter import Node

from cortexfs.outlines.definitions import Import, Kind

SIGNATURE_CHARACTERS = 400
VALUE_CHARACTERS = 80

_PADDING = re.compile(r"(?<=[(\[<]) |,? (?=[)\]])|,(?= \})|,? (?=>(?:[,;()\[>]|$| [=|&{]))|, (?=>)")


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


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def field_of(node: Node, field: str) -> Node | None:
    return node.child_by_field_name(field)


def field_text(node: Node, field: str = "name") -> str:
    return text(field_of(node, field))


def is_comment(node: Node) -> bool:
    return node.type in ("comment", "line_comment", "block_comment")


def descendants(root: Node, before: int | None = None) -> Iterator[Node]:
    """Yield a node and its descendants in text order.

    This uses a stack, because generated code nests deeper than Python can recurse.
    """
    stack = [root]
    while stack:
        node = stack.pop()
        if before is None or node.start_byte < before:
            yield node
            stack += reversed(node.named_children)


def shortened(line: str, limit: int) -> str:
    return line if len(line) <= limit else f"{line[: limit - 1]}…"


def header(node: Node, until: Node | None = None, limit: int = SIGNATURE_CHARACTERS) -> str:
    """Return the text of `node` before `until`, on one line and without comments."""
    start = node.start_byte
    end = min(until.start_byte if until else node.end_byte, start + 40 * limit)
    data = (node.text or b"")[: end - start]
    if b"#" in data or b"//" in data or b"/*" in data:
        for comment in reversed(list(filter(is_comment, descendants(node, end)))):
            data = data[: comment.start_byte - start] + b" " + data[comment.end_byte - start :]
    line = " ".join(data.decode(errors="replace").replace("\\\n", " ").split())
    return shortened((_PADDING.sub("", line) if b"\n" in data else line).rstrip(" :;=,"), limit)


def first_line(doc: str) -> str:
    """Return the first line of a docstring or a comment, without comment markers."""
    lines = (line.strip().strip("/*#!").strip() for line in doc.splitlines())
    return shortened(next(filter(None, lines), ""), 2 * VALUE_CHARACTERS)
