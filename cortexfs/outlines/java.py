"""Extract definitions and imports from Java."""

from collections.abc import Iterator

import tree_sitter_java
from tree_sitter import Node

from cortexfs.outlines.definitions import Import
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar
from cortexfs.outlines.syntax_nodes import field_of, field_text, header, text

_TYPES = {"class_declaration", "interface_declaration", "enum_declaration", "record_declaration"}
_TYPES |= {"annotation_type_declaration"}
_FUNCTIONS = {"method_declaration", "constructor_declaration", "compact_constructor_declaration"}
_FUNCTIONS |= {"annotation_type_element_declaration"}
_HOLDERS = {"program", "ERROR", "class_body", "interface_body", "enum_body"}
_HOLDERS |= {"enum_body_declarations", "annotation_type_body"}


def _visit(node: Node) -> Iterator[Declared | Node]:
    kind, body = node.type, field_of(node, "body")
    if kind in _FUNCTIONS:
        yield Declared(field_text(node), "function", header(node, body), node)
    elif kind in _TYPES:
        yield Declared(field_text(node), "type", header(node, body), node, body)
    elif kind in ("field_declaration", "constant_declaration"):
        variables = node.children_by_field_name("declarator")
        for variable in variables:
            signature = f"{header(node, variables[0], VALUE_CHARACTERS)} {field_text(variable)}"
            yield Declared(field_text(variable), "value", signature, node)
    elif kind == "enum_constant":
        yield Declared(field_text(node), "value", field_text(node), node, body)
    elif kind in _HOLDERS:
        yield from node.named_children


def _imports(node: Node) -> Iterator[Import]:
    names = [text(child) for child in node.named_children if child.type.endswith("identifier")]
    if node.type == "import_declaration" and names:
        # A class's file is named for it, so the module is the whole path.
        yield Import(names[0].replace(".", "/"), "*")


GRAMMAR = Grammar(
    load=tree_sitter_java.language,
    visit=_visit,
    is_import=lambda node: node.type in ("import_declaration", "package_declaration"),
    imports=_imports,
    calls="(method_invocation name: (identifier) @name)"
    "(object_creation_expression type: [(type_identifier) @name"
    " (generic_type (type_identifier) @name)])",
    opener=rb"(?:public|final|abstract|class|interface|enum|record)\b",
)
