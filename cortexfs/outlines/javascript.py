"""Extract definitions and imports from JavaScript, TypeScript and TSX."""

import re
from collections.abc import Iterator
from dataclasses import replace

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Node

from cortexfs.outlines.definitions import Import
from cortexfs.outlines.grammar import VALUE_CHARACTERS, Declared, Grammar, shortened
from cortexfs.outlines.syntax_nodes import (
    descendants,
    field_of,
    field_text,
    header,
    is_comment,
    text,
)

_LAMBDAS = {"arrow_function", "function_expression", "generator_function"}
_FUNCTIONS = {"function_declaration", "generator_function_declaration", "function_signature"}
_FUNCTIONS |= {"method_definition", "method_signature", "abstract_method_signature"}
_NAMELESS = {"call_signature": "call", "construct_signature": "new", "index_signature": "index"}
_TYPES = {"class_declaration", "abstract_class_declaration", "class", "interface_declaration"}
_TYPES |= {"enum_declaration", "internal_module", "module"}
_FIELDS = {"public_field_definition", "field_definition", "property_signature", "enum_assignment"}
_VARIABLES = {"lexical_declaration", "variable_declaration"}
_WRAPPERS = {"parenthesized_expression", "as_expression", "satisfies_expression"}
_WRAPPERS |= {"unary_expression", "non_null_expression"}
_HOLDERS = {"program", "statement_block", "class_body", "interface_body", "object_type", "ERROR"}
_HOLDERS |= {"switch_body", "switch_case", "switch_default", "sequence_expression"}
_HOLDERS |= {"intersection_type"}
_PATTERN_NAMES = {"identifier", "shorthand_property_identifier_pattern"}
_EXPORTS = re.compile(r"(module\.)?exports\b\.?")
_GENERIC_LINE = re.compile(rb"^[ \t]+<[\w\n]", re.MULTILINE)
_MEMBER_END = re.compile(rb"""(?:[\w\])}"'`]|(?<!=)>)\Z""")
_UNKNOWN = re.compile(rb"([<,]\s*|\*/\n\s*|\bexport )((?:in out|in|out)(?= [A-Z_])|type(?= \*))")


def _unwrap(node: Node | None) -> Node | None:
    while node and node.type in _WRAPPERS and node.named_child_count:
        node = next((child for child in node.named_children if child.type != "comment"), None)
    return node


def _name(node: Node, field: str = "name") -> str:
    return shortened(" ".join(field_text(node, field).split()).strip("'\""), VALUE_CHARACTERS)


def _arguments(call: Node) -> list[Node]:
    given = field_of(call, "arguments")
    return list(filter(None, map(_unwrap, given.named_children))) if given else []


def _binding(name: str, start: Node, value: Node | None, whole: Node, prefix: str = "") -> Declared:
    """Describe a name bound to a value, which may be a function, a class or an object."""
    inner = _unwrap(value)
    if inner and inner.type in _LAMBDAS:
        return Declared(name, "function", prefix + header(start, field_of(inner, "body")), whole)
    if inner and inner.type == "class":
        body = field_of(inner, "body")
        return Declared(name, "type", prefix + header(start, body), whole, body)
    if inner and inner.type == "call_expression":
        for given in _arguments(inner):
            if given.type in _LAMBDAS:  # As in memo((props) => ...).
                signature = prefix + header(start, field_of(given, "body"))
                return Declared(name, "function", signature, whole)
    signature = prefix + header(start, value, VALUE_CHARACTERS)
    holds = inner and inner.type in ("object", "call_expression", "new_expression")
    return Declared(name, "value", signature, whole, inner if holds else None)


def _is_require(node: Node | None) -> bool:
    return bool(
        node and node.type == "call_expression" and field_text(node, "function") == "require"
    )


def _variables(node: Node, whole: Node, prefix: str) -> Iterator[Declared]:
    declarators = [child for child in node.named_children if child.type == "variable_declarator"]
    prefix += f"{text(node.child(0))} "
    for child in declarators:
        target, span = (field_of(child, "name"), whole if len(declarators) == 1 else child)
        if target and target.type == "identifier":
            yield _binding(text(target), child, field_of(child, "value"), span, prefix)
        elif target:
            for leaf in descendants(target):
                is_default = leaf.parent and field_of(leaf.parent, "right") == leaf
                if leaf.type in _PATTERN_NAMES and not is_default:
                    yield Declared(text(leaf), "value", prefix + text(leaf), span)


def _declared(node: Node, whole: Node, prefix: str = "") -> Iterator[Declared | Node]:
    kind, body = node.type, field_of(node, "body")
    if kind in _FUNCTIONS or kind in _NAMELESS:
        name = _NAMELESS.get(kind) or _name(node)
        yield Declared(name, "function", prefix + header(node, body), whole)
    elif kind in _TYPES:
        yield Declared(_name(node) or "default", "type", prefix + header(node, body), whole, body)
    elif kind in _VARIABLES:
        yield from _variables(node, whole, prefix)
    elif kind == "type_alias_declaration":
        value = field_of(node, "value")
        signature = prefix + header(node, value)
        if value and value.type != "object_type":
            signature += f" = {header(value, limit=VALUE_CHARACTERS)}"
        yield Declared(_name(node), "type", signature, whole, value)
    elif kind == "ambient_declaration":
        for child in node.named_children:
            if child.type == "statement_block":
                yield Declared("global", "block", "declare global", whole, child)
            else:
                yield from _declared(child, whole, f"{prefix}declare ")


def _exported(node: Node) -> Iterator[Declared | Node]:
    declaration, value = field_of(node, "declaration"), field_of(node, "value")
    if declaration:
        yield from _declared(declaration, node, f"{header(node, declaration)} ")
    elif value and (inner := _unwrap(value)):
        found = _binding(_name(inner) or "default", node, value, node)
        if found.kind == "value" and inner.type != "object":
            found.signature = header(node, field_of(inner, "arguments"), VALUE_CHARACTERS)
        yield found


def _assigned(node: Node) -> Iterator[Declared]:
    """Yield what an assignment defines, as in `exports.name = ...` or `A.prototype.b = ...`."""
    target, value = _name(node, "left"), field_of(node, "right")
    path = _EXPORTS.sub("", target).replace(".prototype", "") or "default"
    owner, _, name = path.rpartition(".")
    found = _binding(name, node, value, node)
    if found.kind != "value" or _EXPORTS.match(target) or ".prototype" in target or found.members:
        yield replace(found, owner=owner)


def _titled_callback(call: Node) -> Declared | None:
    """Recognise a call with a title and a callback, such as `describe("...", () => ...)`."""
    given = _arguments(call)
    if len(given) < 2 or "string" not in given[0].type or given[-1].type not in _LAMBDAS:
        return None
    title = header(given[0], limit=VALUE_CHARACTERS)
    callee = header(call, field_of(call, "arguments"), VALUE_CHARACTERS)
    return Declared(title.strip("'\"`"), "block", f"{callee}({title})", call, given[-1])


def _called(call: Node) -> Iterator[Declared | Node]:
    callee = _unwrap(field_of(call, "function"))
    if callee and field_text(callee, "property") in ("call", "apply"):
        callee = _unwrap(field_of(callee, "object"))
    is_wrapper = callee and (callee.type in _LAMBDAS or text(callee) == "define")
    if case := _titled_callback(call):
        yield case
    elif callee and is_wrapper:
        # Look inside, or a module that is wrapped in a function would seem to define nothing.
        functions = (child for child in (callee, *_arguments(call)) if child.type in _LAMBDAS)
        yield from filter(None, (field_of(child, "body") for child in functions))
    else:
        yield from (child for child in _arguments(call) if child.type in ("object", "class"))


def _property(node: Node) -> Iterator[Declared | Node]:
    """Yield an object's property if it is or contains a function or a class, and not mere data."""
    found = _binding(_name(node, "key"), node, field_of(node, "value"), node)
    kinds = (child.type for child in descendants(node))
    if found.kind != "value" or (found.members and not (_LAMBDAS | _FUNCTIONS).isdisjoint(kinds)):
        yield found


def _visit(node: Node) -> Iterator[Declared | Node]:
    kind = node.type
    if kind == "export_statement":
        yield from _exported(node)
    elif kind in _FIELDS:
        yield _binding(_name(node) or _name(node, "property"), node, field_of(node, "value"), node)
    elif kind == "enum_body":
        for child in node.named_children:
            is_plain = child.type in ("property_identifier", "string")
            word = text(child) if is_plain else ""
            yield Declared(word.strip("'\""), "value", word, child) if is_plain else child
    elif kind == "object":
        members = ("pair", "method_definition")
        yield from (child for child in node.named_children if child.type in members)
    elif kind == "pair":
        yield from _property(node)
    elif kind == "assignment_expression":
        yield from _assigned(node)
    elif kind in ("call_expression", "new_expression"):
        yield from _called(node)
    elif kind in _LAMBDAS:  # In the body of a test case, show only the nested cases.
        statements = body.named_children if (body := field_of(node, "body")) else []
        calls = (line.named_child(0) for line in statements if line.type == "expression_statement")
        yield from filter(None, (_titled_callback(call) for call in calls if call))
    elif kind in _HOLDERS or kind in _WRAPPERS or kind.endswith(("_statement", "_clause")):
        yield from node.named_children
    else:
        yield from _declared(node, node)


def _is_import(node: Node) -> bool:
    if node.type == "export_statement":
        return not field_of(node, "declaration") and not field_of(node, "value")
    if node.type in _VARIABLES:
        return all(_is_require(field_of(child, "value")) for child in node.named_children)
    return node.type == "import_statement"


def _imports(node: Node) -> Iterator[Import]:
    if node.type in _VARIABLES:
        for child in node.named_children:
            call, target = field_of(child, "value"), field_of(child, "name")
            if call and target and (given := _arguments(call)):
                module = text(given[0]).strip("'\"`")
                if target.type == "identifier":
                    yield Import(module, "", text(target))
                    yield Import(module, "default")
                for key in target.named_children:
                    name = field_text(key, "key") or field_text(key, "left") or text(key)
                    yield Import(module, name)
        return
    module = field_text(node, "source").strip("'\"")
    if any(child.type == "*" for child in node.children):
        yield Import(module, "*")
    if not module:
        return
    for child in descendants(node):
        if child.type in ("import_specifier", "export_specifier"):
            yield Import(module, field_text(child))
        elif child.type == "namespace_import":
            yield Import(module, "", text(child.named_child(0)))
        elif child.type == "identifier" and child.parent and child.parent.type == "import_clause":
            yield Import(module, "default")


def _ends_member(data: bytes, root: Node, end: int) -> bool:
    """Return whether the code before `end` could be a complete member of a type."""
    while end > 0:
        if data[end - 1] in b" \t\n":
            end -= 1
        elif (node := root.descendant_for_byte_range(end - 1, end)) and is_comment(node):
            end = node.start_byte
        else:
            break
    return bool(_MEMBER_END.search(data[max(0, end - 2) : end]))


def _respell(data: bytes, root: Node) -> bytes:
    """Rewrite valid TypeScript that the grammar cannot parse.

    It does not know variance annotations, and joins a generic call signature to the line before.
    """

    def separated(match: re.Match[bytes]) -> bytes:
        return b";" + match[0][1:] if _ends_member(data, root, match.start()) else match[0]

    plain = _GENERIC_LINE.sub(separated, data)
    return _UNKNOWN.sub(lambda match: match[1] + b" " * len(match[2]), plain)


_CALLEE = "[(identifier) @name (member_expression property: (_) @name)]"
_CALLS = f"(call_expression function: {_CALLEE}) (new_expression constructor: {_CALLEE})"
_ELEMENTS = f"(jsx_opening_element name: {_CALLEE}) (jsx_self_closing_element name: {_CALLEE})"
_OPENER = rb"(?:export|import|function|async|class|abstract|interface|type|enum|const|let|var) "

JAVASCRIPT = Grammar(
    load=tree_sitter_javascript.language,
    visit=_visit,
    is_import=_is_import,
    imports=_imports,
    calls=_CALLS + _ELEMENTS,
    opener=_OPENER,
)
TSX = replace(JAVASCRIPT, load=tree_sitter_typescript.language_tsx, respell=_respell)
TYPESCRIPT = replace(TSX, load=tree_sitter_typescript.language_typescript, calls=_CALLS)
