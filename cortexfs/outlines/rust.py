"""Extract definitions and imports from Rust."""

import re
from collections.abc import Iterator
from functools import cache

import tree_sitter_rust
from tree_sitter import Language, Node, Parser, Range

from cortexfs.outlines.definitions import Import
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar
from cortexfs.outlines.syntax_nodes import field_of, field_text, header, text

_TYPES = {"struct_item", "enum_item", "union_item", "trait_item", "mod_item"}
_VALUES = {"const_item", "static_item", "field_declaration", "enum_variant"}
_HOLDERS = {"source_file", "ERROR", "declaration_list", "field_declaration_list"}
_HOLDERS |= {"enum_variant_list", "expression_statement", "foreign_mod_item"}
_ITEM = re.compile(rb"\b(?:fn|struct|enum|trait|impl|mod|type|const|static|use|macro_rules)\b")


@cache
def _language() -> Language:
    return Language(tree_sitter_rust.language())


def _type_name(node: Node | None) -> str:
    while node and (
        inner := field_of(node, "type") or field_of(node, "name") or field_of(node, "trait")
    ):
        node = inner
    return header(node, limit=VALUE_CHARACTERS) if node else ""


def _macro_items(call: Node) -> Iterator[Declared | Node]:
    """Parse the items inside a macro call such as cfg_if!, which the grammar sees as tokens."""
    tokens = call.named_children[-1]
    data = tokens.text or b""
    if tokens.type != "token_tree" or not _ITEM.search(data):
        signature = header(call, limit=VALUE_CHARACTERS)
        yield Declared(f"{field_text(call, 'macro')}!", "value", signature, call)
        return
    (row, column), start = tokens.start_point, tokens.start_byte
    inside = Range((row, column + 1), tokens.end_point, start + 1, tokens.end_byte - 1)
    root = Parser(_language(), included_ranges=[inside]).parse(bytes(start) + data).root_node
    yield Declared("", "block", f"{field_text(call, 'macro')}!", call, root)


def _visit(node: Node) -> Iterator[Declared | Node]:
    kind, body = node.type, field_of(node, "body")
    if kind in ("function_item", "function_signature_item"):
        yield Declared(field_text(node), "function", header(node, body), node)
    elif kind in _TYPES:
        is_tuple = body and body.type == "ordered_field_declaration_list"
        signature = header(node, None if is_tuple else body)
        yield Declared(field_text(node), "type", signature, node, body)
    elif kind == "impl_item":
        yield Declared(_type_name(field_of(node, "type")), "block", header(node, body), node, body)
    elif kind in ("type_item", "associated_type"):
        yield Declared(field_text(node), "type", header(node, limit=2 * VALUE_CHARACTERS), node)
    elif kind in _VALUES:
        signature = header(node, field_of(node, "value"), VALUE_CHARACTERS)
        yield Declared(field_text(node), "value", signature, node)
    elif kind == "macro_definition":
        yield Declared(field_text(node), "function", f"macro_rules! {field_text(node)}", node)
    elif kind == "macro_invocation":
        yield from _macro_items(node)
    elif kind in _HOLDERS or kind in ("if_expression", "else_clause", "block"):
        yield from node.named_children


def _used(node: Node, path: list[str]) -> Iterator[Import]:
    if node.type in ("use_list", "scoped_use_list"):
        inner = field_of(node, "list") or node
        for child in inner.named_children:
            yield from _used(child, [*path, *field_text(node, "path").split("::")])
        return
    words = [*path, *text(field_of(node, "path") if field_of(node, "alias") else node).split("::")]
    if words := [word for word in words if word not in ("", "self")]:
        yield Import("/".join(words[:-1]), words[-1], field_text(node, "alias") or words[-1])


def _imports(node: Node) -> Iterator[Import]:
    if argument := field_of(node, "argument"):
        yield from _used(argument, [])


_CALLEE = (
    "[(identifier) @name (field_expression field: (_) @name) (scoped_identifier name: (_) @name)]"
)

GRAMMAR = Grammar(
    load=tree_sitter_rust.language,
    visit=_visit,
    is_import=lambda node: node.type in ("use_declaration", "extern_crate_declaration"),
    imports=_imports,
    calls=f"(call_expression function: {_CALLEE}) (generic_function function: {_CALLEE})"
    "(macro_invocation macro: (identifier) @name)"
    "(struct_expression name: (type_identifier) @name)"
    '(token_tree (identifier) @name . (token_tree "("))',
    opener=rb"(?:pub|fn|async|unsafe|struct|enum|trait|impl|mod|type|const|static)\b",
    respell=lambda data, _: data.replace(b"try!(", b"tri!("),  # Rust 2015 had no `try` keyword.
)
