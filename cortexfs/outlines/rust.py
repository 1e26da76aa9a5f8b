"""Rust's definitions and imports."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_rust
from tree_sitter import Language, Node, Parser, Range

from cortexfs.outlines.source import Import
from cortexfs.outlines.syntax import (
    VALUE_CHARACTERS,
    Found,
    Grammar,
    head,
    named,
    part,
    text,
)

_TYPES = {"struct_item", "enum_item", "union_item", "trait_item", "mod_item"}
_VALUES = {"const_item", "static_item", "field_declaration", "enum_variant"}
_HOLDERS = {"source_file", "ERROR", "declaration_list", "field_declaration_list"}
_HOLDERS |= {"enum_variant_list", "expression_statement", "foreign_mod_item"}
_ITEM = re.compile(rb"\b(?:fn|struct|enum|trait|impl|mod|type|const|static|use|macro_rules)\b")


@cache
def _language() -> Language:
    return Language(tree_sitter_rust.language())


def _type_name(node: Node | None) -> str:
    while node and (inner := part(node, "type") or part(node, "name") or part(node, "trait")):
        node = inner
    return head(node, most=VALUE_CHARACTERS) if node else ""


def _macro_items(call: Node) -> Iterator[Found | Node]:
    """To the grammar a macro's input is mere tokens, yet cfg_if! and its like hold real items."""
    tokens = call.named_children[-1]
    data = tokens.text or b""
    if tokens.type != "token_tree" or not _ITEM.search(data):
        yield Found(f"{named(call, 'macro')}!", "value", head(call, most=VALUE_CHARACTERS), call)
        return
    (row, column), start = tokens.start_point, tokens.start_byte
    inside = Range((row, column + 1), tokens.end_point, start + 1, tokens.end_byte - 1)
    root = Parser(_language(), included_ranges=[inside]).parse(bytes(start) + data).root_node
    yield Found("", "block", f"{named(call, 'macro')}!", call, root)


def _visit(node: Node) -> Iterator[Found | Node]:
    kind, body = node.type, part(node, "body")
    if kind in ("function_item", "function_signature_item"):
        yield Found(named(node), "function", head(node, body), node)
    elif kind in _TYPES:
        is_tuple = body and body.type == "ordered_field_declaration_list"
        yield Found(named(node), "type", head(node, None if is_tuple else body), node, body)
    elif kind == "impl_item":
        yield Found(_type_name(part(node, "type")), "block", head(node, body), node, body)
    elif kind in ("type_item", "associated_type"):
        yield Found(named(node), "type", head(node, most=2 * VALUE_CHARACTERS), node)
    elif kind in _VALUES:
        yield Found(named(node), "value", head(node, part(node, "value"), VALUE_CHARACTERS), node)
    elif kind == "macro_definition":
        yield Found(named(node), "function", f"macro_rules! {named(node)}", node)
    elif kind == "macro_invocation":
        yield from _macro_items(node)
    elif kind in _HOLDERS or kind in ("if_expression", "else_clause", "block"):
        yield from node.named_children


def _used(node: Node, path: list[str]) -> Iterator[Import]:
    if node.type in ("use_list", "scoped_use_list"):
        inner = part(node, "list") or node
        for child in inner.named_children:
            yield from _used(child, [*path, *named(node, "path").split("::")])
        return
    words = [*path, *text(part(node, "path") if part(node, "alias") else node).split("::")]
    if words := [word for word in words if word not in ("", "self")]:
        yield Import("/".join(words[:-1]), words[-1], named(node, "alias") or words[-1])


def _imports(node: Node) -> Iterator[Import]:
    if argument := part(node, "argument"):
        yield from _used(argument, [])


_CALLEE = (
    "[(identifier) @name (field_expression field: (_) @name) (scoped_identifier name: (_) @name)]"
)

GRAMMAR = Grammar(
    tree_sitter_rust.language,
    _visit,
    lambda node: node.type in ("use_declaration", "extern_crate_declaration"),
    _imports,
    f"(call_expression function: {_CALLEE}) (generic_function function: {_CALLEE})"
    "(macro_invocation macro: (identifier) @name)"
    "(struct_expression name: (type_identifier) @name)"
    '(token_tree (identifier) @name . (token_tree "("))',
    rb"(?:pub|fn|async|unsafe|struct|enum|trait|impl|mod|type|const|static)\b",
    respell=lambda data, _: data.replace(b"try!(", b"tri!("),  # Not yet a keyword in Rust 2015.
)
