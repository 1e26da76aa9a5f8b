"""Extract definitions and imports from Go."""

import re
from collections.abc import Iterator

import tree_sitter_go
from tree_sitter import Node

from cortexfs.outlines.definitions import Import
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar
from cortexfs.outlines.syntax_nodes import descendants, field_of, field_text, header, text

_HOLDERS = {"source_file", "ERROR", "type_declaration", "const_declaration", "var_declaration"}
_HOLDERS |= {"var_spec_list", "struct_type", "interface_type", "field_declaration_list"}


def _type_name(node: Node | None) -> str:
    nodes = descendants(node) if node else ()
    return text(next((child for child in nodes if child.type == "type_identifier"), None))


def _declaration(spec: Node) -> Node:
    """Return the declaration of a lone spec, which shares its line and comment with the keyword."""
    parent = spec.parent
    return parent if parent and parent.child_count == 2 else spec


def _names(node: Node) -> list[str]:
    return [text(child) for child in node.children_by_field_name("name") if child.is_named]


def _visit(node: Node) -> Iterator[Declared | Node]:
    kind = node.type
    if kind in ("function_declaration", "method_declaration", "method_elem"):
        owner = _type_name(field_of(node, "receiver"))
        signature = header(node, field_of(node, "body"))
        yield Declared(field_text(node), "function", signature, node, owner=owner)
    elif kind in ("type_spec", "type_alias"):
        shape = field_of(node, "type")
        if shape and shape.type in ("struct_type", "interface_type"):
            signature = f"type {header(node, shape)} {shape.type.removesuffix('_type')}"
            yield Declared(field_text(node), "type", signature, _declaration(node), shape)
        else:
            yield Declared(field_text(node), "type", f"type {header(node)}", _declaration(node))
    elif kind in ("const_spec", "var_spec", "field_declaration"):
        shape, keyword = field_of(node, "type"), f"{kind[:-5]} " if kind.endswith("_spec") else ""
        hint = header(shape, limit=VALUE_CHARACTERS) if shape else ""
        for name in _names(node):
            whole = _declaration(node) if keyword else node
            yield Declared(name, "value", f"{keyword}{name} {hint}".rstrip(), whole)
        if not _names(node):
            yield Declared(_type_name(shape), "value", header(node, field_of(node, "tag")), node)
    elif kind == "type_elem":
        yield Declared(_type_name(node), "value", header(node, limit=VALUE_CHARACTERS), node)
    elif kind in _HOLDERS:
        yield from node.named_children


def _imports(node: Node) -> Iterator[Import]:
    for spec in descendants(node):
        if spec.type == "import_spec":
            module = re.sub(r"[/.]v\d+$", "", field_text(spec, "path").strip('"`'))
            alias = field_text(spec) or module.rpartition("/")[2]
            yield Import(module, "*") if alias == "." else Import(module, "", alias)


GRAMMAR = Grammar(
    load=tree_sitter_go.language,
    visit=_visit,
    is_import=lambda node: node.type in ("import_declaration", "package_clause"),
    imports=_imports,
    calls="(call_expression function: [(identifier) @name (selector_expression field: (_) @name)])"
    "(composite_literal type: [(type_identifier) @name (qualified_type name: (_) @name)])",
    opener=rb"(?:func|type|var|const) ",
)
