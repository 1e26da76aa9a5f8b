"""Read the text, fields and descendants of tree-sitter nodes."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from cortexfs.outlines.grammar import SIGNATURE_CHARACTERS, VALUE_CHARACTERS, shortened

_PADDING = re.compile(r"(?<=[(\[<]) |,? (?=[)\]])|,(?= \})|,? (?=>(?:[,;()\[>]|$| [=|&{]))|, (?=>)")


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
