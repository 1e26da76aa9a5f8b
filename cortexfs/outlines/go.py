"""Go's definitions and imports."""

import re
from collections.abc import Iterator

import tree_sitter_go
from tree_sitter import Node

from cortexfs.outlines.source import Import
from cortexfs.outlines.syntax import (
    VALUE_CHARACTERS,
    Found,
    Grammar,
    descendants,
    head,
    named,
    part,
    text,
)

_HOLDERS = {"source_file", "ERROR", "type_declaration", "const_declaration", "var_declaration"}
_HOLDERS |= {"var_spec_list", "struct_type", "interface_type", "field_declaration_list"}


def _type_name(node: Node | None) -> str:
    found = (one for one in descendants(node) if one.type == "type_identifier") if node else None
    return text(next(found, None)) if found else ""


def _whole(spec: Node) -> Node:
    """A lone spec shares its line, and so its comment, with its keyword."""
    parent = spec.parent
    return parent if parent and parent.child_count == 2 else spec


def _names(node: Node) -> list[str]:
    return [text(one) for one in node.children_by_field_name("name") if one.is_named]


def _visit(node: Node) -> Iterator[Found | Node]:
    kind = node.type
    if kind in ("function_declaration", "method_declaration", "method_elem"):
        owner = _type_name(part(node, "receiver"))
        yield Found(named(node), "function", head(node, part(node, "body")), node, owner=owner)
    elif kind in ("type_spec", "type_alias"):
        shape = part(node, "type")
        if shape and shape.type in ("struct_type", "interface_type"):
            signature = f"type {head(node, shape)} {shape.type.removesuffix('_type')}"
            yield Found(named(node), "type", signature, _whole(node), shape)
        else:
            yield Found(named(node), "type", f"type {head(node)}", _whole(node))
    elif kind in ("const_spec", "var_spec", "field_declaration"):
        shape, keyword = part(node, "type"), f"{kind[:-5]} " * kind.endswith("_spec")
        hint = head(shape, most=VALUE_CHARACTERS) if shape else ""
        for name in _names(node):
            whole = _whole(node) if keyword else node
            yield Found(name, "value", f"{keyword}{name} {hint}".rstrip(), whole)
        if not _names(node):
            yield Found(_type_name(shape), "value", head(node, part(node, "tag")), node)
    elif kind == "type_elem":
        yield Found(_type_name(node), "value", head(node, most=VALUE_CHARACTERS), node)
    elif kind in _HOLDERS:
        yield from node.named_children


def _imports(node: Node) -> Iterator[Import]:
    for spec in descendants(node):
        if spec.type == "import_spec":
            module = re.sub(r"[/.]v\d+$", "", named(spec, "path").strip('"`'))
            alias = named(spec) or module.rpartition("/")[2]
            yield Import(module, "*") if alias == "." else Import(module, "", alias)


GRAMMAR = Grammar(
    tree_sitter_go.language,
    _visit,
    lambda node: node.type in ("import_declaration", "package_clause"),
    _imports,
    "(call_expression function: [(identifier) @name (selector_expression field: (_) @name)])"
    "(composite_literal type: [(type_identifier) @name (qualified_type name: (_) @name)])",
    rb"(?:func|type|var|const) ",
)
