"""Extract definitions and imports from Python."""

import re
from collections.abc import Callable, Iterator

import tree_sitter_python
from tree_sitter import Node

from cortexfs.outlines.definitions import Import, Kind
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar
from cortexfs.outlines.syntax_nodes import (
    field_of,
    field_text,
    first_line,
    header,
    is_comment,
    text,
)

_PATTERNS = ("pattern_list", "tuple_pattern", "list_pattern", "list_splat_pattern")
_HOLDERS = ("module", "block", "ERROR")
_DEF = re.compile(rb"([ \t]*)((?:async +)?def +[\w\x80-\xff]+)")
_OPENER = rb"@|(?:async +)?def |class "


def _docstring(body: Node | None) -> str:
    first = body.named_child(0) if body and body.named_child_count else None
    string = first.named_child(0) if first and first.type == "expression_statement" else None
    if not string or string.type != "string":
        return ""
    return first_line("".join(text(child) for child in string.children[1:-1]))


def _definition(node: Node, whole: Node) -> Declared:
    body, is_class = field_of(node, "body"), node.type == "class_definition"
    decorators = (child for child in whole.children if child.type == "decorator")
    marks = [header(decorator, limit=VALUE_CHARACTERS) for decorator in decorators]
    signature = " ".join([*marks, header(node, body)])
    kind: Kind = "type" if is_class else "function"
    members = body if is_class else None
    return Declared(field_text(node), kind, signature, whole, members, doc=_docstring(body))


def _targets(node: Node | None) -> Iterator[str]:
    stack = [node] if node else []
    while stack:
        if (node := stack.pop()).type == "identifier":
            yield text(node)
        elif node.type in _PATTERNS:
            stack += reversed(node.named_children)


def _assigned(statement: Node) -> Iterator[Declared]:
    node: Node | None = statement.named_child(0)
    while node and node.type == "assignment":
        hint = field_of(node, "type")
        for name in _targets(field_of(node, "left")):
            signature = f"{name}: {header(hint, limit=VALUE_CHARACTERS)}" if hint else name
            yield Declared(name, "value", signature, statement)
        node = field_of(node, "right")


def _visit(node: Node) -> Iterator[Declared | Node]:
    if node.type in ("function_definition", "class_definition"):
        yield _definition(node, node)
    elif node.type == "decorated_definition":
        yield _definition(field_of(node, "definition") or node, node)
    elif node.type == "expression_statement":
        yield from _assigned(node)
    elif node.type == "type_alias_statement":
        name = field_text(node, "left").partition("[")[0]
        yield Declared(name, "type", header(node, limit=VALUE_CHARACTERS), node)
    elif node.type == "block" and node.parent and node.parent.type == "class_definition":
        # The grammar puts the comments above the first member outside the block.
        yield from filter(is_comment, node.parent.named_children)
        yield from node.named_children
    elif node.type in _HOLDERS or node.type.endswith(("_statement", "_clause")):
        yield from node.named_children


def _is_import(node: Node) -> bool:
    return node.type in ("import_statement", "import_from_statement", "future_import_statement")


def _module_path(module: str) -> str:
    dots = len(module) - len(module.lstrip("."))
    return ("./" if dots else "") + "../" * (dots - 1) + module[dots:].replace(".", "/")


def _imports(node: Node) -> Iterator[Import]:
    module = _module_path(field_text(node, "module_name"))
    if any(child.type == "wildcard_import" for child in node.children):
        yield Import(module, "*")
    for child in node.children_by_field_name("name"):
        if not is_comment(child):
            name = field_text(child) or text(child)
            alias = field_text(child, "alias") or name
            yield Import(module, name, alias) if module else Import(_module_path(name), "", alias)


def _function_end(lines: list[bytes], start: int, indent: int) -> int:
    for number in range(start + 1, len(lines)):
        code = lines[number].lstrip()
        if code and code[:1] not in b"#)]" and len(lines[number]) - len(code) <= indent:
            return number
    return len(lines)


def _repair(data: bytes, parses: Callable[[bytes], bool]) -> bytes:
    """Replace each broken function by a stub, since an open bracket would hide all that follow."""
    lines, number = data.split(b"\n"), 0
    while number < len(lines):
        if not (match := _DEF.match(lines[number])):
            number += 1
            continue
        indent, end = match[1], _function_end(lines, number, len(match[1]))
        while not lines[end - 1].strip():
            end -= 1
        opening = b"if 1:\n" if indent else b""
        if not parses(opening + b"\n".join(lines[number:end])):
            line = lines[number]
            whole = end > number + 1 and parses(line.strip() + b"\n pass")
            stub = line if whole else match[0] + b"(*_):"
            body = [indent + b" pass"] * (end - number - 1)
            lines[number:end] = [stub if body else stub + b" pass", *body]
        number = end
    return b"\n".join(lines)


GRAMMAR = Grammar(
    load=tree_sitter_python.language,
    visit=_visit,
    is_import=_is_import,
    imports=_imports,
    calls="(call function: [(identifier) @name (attribute attribute: (identifier) @name)])"
    "(decorator [(identifier) @name (attribute attribute: (identifier) @name)])",
    opener=_OPENER,
    repair=_repair,
)
