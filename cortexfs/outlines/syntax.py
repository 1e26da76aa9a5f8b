"""What a language must tell of its syntax tree, and the means to read one."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from tree_sitter import Node

from cortexfs.outlines.source import Import, Kind

SIGNATURE_CHARACTERS = 400
VALUE_CHARACTERS = 80

_PADDING = re.compile(r"(?<=[(\[<]) |,? (?=[)\]])|,(?= \})|,? (?=>(?:[,;()\[>]|$| [=|&{]))|, (?=>)")


@dataclass(slots=True)
class Found:
    name: str
    kind: Kind
    signature: str
    node: Node
    """All of it, with its decorators or its `export`."""
    members: Node | None = None
    """Where the definitions within it are."""
    owner: str = ""
    """The type that it belongs to, though it stands outside."""
    doc: str = ""


@dataclass(frozen=True)
class Grammar:
    load: Callable[[], object]
    visit: Callable[[Node], Iterable[Found | Node]]
    """A node's definitions, and the nodes within it in which to look for more."""
    is_import: Callable[[Node], bool]
    imports: Callable[[Node], Iterable[Import]]
    calls: str
    """A query that captures the name in each call."""
    opener: bytes
    """A pattern for the start of a line that begins a top-level definition."""
    mend: Callable[[bytes, Callable[[bytes], bool]], bytes] | None = None
    """Given a test of syntax, rewrites a broken file line for line so that more of it parses."""
    respell: Callable[[bytes, Node], bytes] | None = None
    """Given a tree with errors, rewrites byte for byte the valid syntax that the grammar lacks."""


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def part(node: Node, field: str) -> Node | None:
    return node.child_by_field_name(field)


def named(node: Node, field: str = "name") -> str:
    return text(part(node, field))


def is_comment(node: Node) -> bool:
    return node.type in ("comment", "line_comment", "block_comment")


def descendants(root: Node, before: int | None = None) -> Iterator[Node]:
    """In the order of the text. Generated code nests deeper than Python can recurse."""
    stack = [root]
    while stack:
        node = stack.pop()
        if before is None or node.start_byte < before:
            yield node
            stack += reversed(node.named_children)


def shortened(line: str, most: int) -> str:
    return line if len(line) <= most else f"{line[: most - 1]}…"


def head(node: Node, until: Node | None = None, most: int = SIGNATURE_CHARACTERS) -> str:
    """The text of `node` that precedes `until`, on one line and without comments."""
    start = node.start_byte
    end = min(until.start_byte if until else node.end_byte, start + 40 * most)
    data = (node.text or b"")[: end - start]
    if b"#" in data or b"//" in data or b"/*" in data:
        for comment in reversed(list(filter(is_comment, descendants(node, end)))):
            data = data[: comment.start_byte - start] + b" " + data[comment.end_byte - start :]
    line = " ".join(data.decode(errors="replace").replace("\\\n", " ").split())
    return shortened((_PADDING.sub("", line) if b"\n" in data else line).rstrip(" :;=,"), most)


def first_line(doc: str) -> str:
    lines = (line.strip().strip("/*#!").strip() for line in doc.splitlines())
    return shortened(next(filter(None, lines), ""), 2 * VALUE_CHARACTERS)
