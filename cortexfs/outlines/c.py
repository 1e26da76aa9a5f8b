"""Extract definitions and includes from C and C++."""

import os
from collections.abc import Iterator
from dataclasses import replace

import tree_sitter_c
import tree_sitter_cpp
from tree_sitter import Node

from cortexfs.outlines.definitions import Import
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar
from cortexfs.outlines.syntax_nodes import field_of, field_text, header, text

_TYPES = {"struct_specifier", "union_specifier", "enum_specifier", "class_specifier"}
_DECLARATIONS = {"function_definition", "declaration", "field_declaration", "type_definition"}
_HOLDERS = {"translation_unit", "ERROR", "declaration_list", "field_declaration_list"}
_HOLDERS |= {"enumerator_list", "linkage_specification", "friend_declaration"}
_HOLDERS |= {"preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif", "preproc_elifdef"}


def _unwrap(declarator: Node) -> tuple[str, str, bool]:
    """Return the scope and the name that a declarator declares, and whether it is a function."""
    scope, is_function = [], False
    node: Node | None = declarator
    while node:
        if node.type in ("function_declarator", "pointer_declarator"):
            is_function = node.type == "function_declarator"  # The innermost one decides.
        if outer := field_of(node, "scope"):
            scope.append(field_text(outer) or text(outer))
        if node.type == "operator_cast":
            return ".".join(scope), header(node, field_of(node, "declarator")), True
        inner = field_of(node, "declarator") or field_of(node, "name")
        if not inner and node.type.endswith("_declarator") and node.named_children:
            inner = node.named_children[-1 if node.type != "attributed_declarator" else 0]
        declarator, node = node, inner
    return ".".join(scope), text(declarator), is_function


def _declarations(node: Node) -> Iterator[Declared]:
    shape, body = field_of(node, "type"), field_of(node, "body")
    members = field_of(shape, "body") if shape and shape.type in _TYPES else None
    declarators = node.children_by_field_name("declarator")
    if shape and members:
        aliases = [_unwrap(declarator)[1] for declarator in declarators]
        name = next(iter(aliases), "") if node.type == "type_definition" else field_text(shape)
        signature = f"{header(node, members)} {{…}} {', '.join(aliases)}".removesuffix(" {…} ")
        yield Declared(name or next(iter(aliases), ""), "type", signature, node, members)
        return
    for declarator in declarators:
        owner, name, is_function = _unwrap(declarator)
        if node.type == "type_definition":
            yield Declared(name, "type", header(node, limit=2 * VALUE_CHARACTERS), node)
        elif is_function or body:
            after = (child for child in node.children if child.type == "field_initializer_list")
            yield Declared(name, "function", header(node, next(after, body)), node, owner=owner)
        else:
            value = field_of(declarator, "value") or field_of(node, "default_value")
            yield Declared(name, "value", header(node, value, VALUE_CHARACTERS), node, owner=owner)


def _visit(node: Node) -> Iterator[Declared | Node]:
    kind, body = node.type, field_of(node, "body")
    if kind in _DECLARATIONS:
        yield from _declarations(node)
    elif (kind in _TYPES or kind == "namespace_definition") and body:
        name = field_text(node).replace("::", ".").partition("<")[0]
        yield Declared(name, "type" if kind in _TYPES else "block", header(node, body), node, body)
    elif kind == "template_declaration":
        inner = node.named_children[-1]
        for found in _visit(inner):
            if isinstance(found, Declared):
                found = replace(
                    found, signature=f"{header(node, inner)} {found.signature}", node=node
                )
            yield found
    elif kind in ("alias_declaration", "concept_definition"):
        yield Declared(field_text(node), "type", header(node, limit=2 * VALUE_CHARACTERS), node)
    elif kind in ("preproc_def", "preproc_function_def", "enumerator"):
        signature = header(node, field_of(node, "value"))
        is_function = kind == "preproc_function_def"
        yield Declared(field_text(node), "function" if is_function else "value", signature, node)
    elif kind in _HOLDERS:
        yield from node.named_children


def _includes(node: Node) -> Iterator[Import]:
    yield Import(os.path.splitext(field_text(node, "path").strip('"<>'))[0], "*")


C = Grammar(
    load=tree_sitter_c.language,
    visit=_visit,
    is_import=lambda node: node.type == "preproc_include",
    imports=_includes,
    calls="(call_expression function: [(identifier) @name (field_expression field: (_) @name)])",
    opener=rb"(?:static|extern|typedef|struct|enum|class|template|void|int|char|const)\b",
)
CPP = replace(
    C,
    load=tree_sitter_cpp.language,
    calls=C.calls + "(call_expression function: [(qualified_identifier name: (identifier) @name)"
    " (template_function name: (_) @name)]) (new_expression type: (type_identifier) @name)",
)
