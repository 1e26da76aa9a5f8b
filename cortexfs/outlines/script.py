"""The definitions and imports of JavaScript, TypeScript and TSX."""

import re
from collections.abc import Iterator
from dataclasses import replace

import tree_sitter_javascript
import tree_sitter_typescript
from tree_sitter import Node

from cortexfs.outlines.source import Import
from cortexfs.outlines.syntax import (
    VALUE_CHARACTERS,
    Found,
    Grammar,
    descendants,
    head,
    is_comment,
    named,
    part,
    shortened,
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


def _bare(node: Node | None) -> Node | None:
    while node and node.type in _WRAPPERS and node.named_child_count:
        node = next((one for one in node.named_children if one.type != "comment"), None)
    return node


def _name(node: Node, field: str = "name") -> str:
    return shortened(" ".join(named(node, field).split()).strip("'\""), VALUE_CHARACTERS)


def _arguments(call: Node) -> list[Node]:
    given = part(call, "arguments")
    return [bare for one in given.named_children if (bare := _bare(one))] if given else []


def _bound(name: str, start: Node, value: Node | None, whole: Node, prefix: str = "") -> Found:
    """A name with a value, which may be a function, a class, or an object that has methods."""
    bare = _bare(value)
    if bare and bare.type in _LAMBDAS:
        return Found(name, "function", prefix + head(start, part(bare, "body")), whole)
    if bare and bare.type == "class":
        body = part(bare, "body")
        return Found(name, "type", prefix + head(start, body), whole, body)
    if bare and bare.type == "call_expression":
        for given in _arguments(bare):
            if given.type in _LAMBDAS:  # As in memo((props) => ...).
                return Found(name, "function", prefix + head(start, part(given, "body")), whole)
    signature = prefix + head(start, value, VALUE_CHARACTERS)
    holds = bare and bare.type in ("object", "call_expression", "new_expression")
    return Found(name, "value", signature, whole, bare if holds else None)


def _is_require(node: Node | None) -> bool:
    return bool(node and node.type == "call_expression" and named(node, "function") == "require")


def _variables(node: Node, whole: Node, prefix: str) -> Iterator[Found]:
    declarators = [one for one in node.named_children if one.type == "variable_declarator"]
    prefix += f"{text(node.child(0))} "
    for one in declarators:
        target, span = part(one, "name"), whole if len(declarators) == 1 else one
        if target and target.type == "identifier":
            yield _bound(text(target), one, part(one, "value"), span, prefix)
        elif target:
            for leaf in descendants(target):
                is_default = leaf.parent and part(leaf.parent, "right") == leaf
                if leaf.type in _PATTERN_NAMES and not is_default:
                    yield Found(text(leaf), "value", prefix + text(leaf), span)


def _declared(node: Node, whole: Node, prefix: str = "") -> Iterator[Found | Node]:
    kind, body = node.type, part(node, "body")
    if kind in _FUNCTIONS or kind in _NAMELESS:
        name = _NAMELESS.get(kind) or _name(node)
        yield Found(name, "function", prefix + head(node, body), whole)
    elif kind in _TYPES:
        yield Found(_name(node) or "default", "type", prefix + head(node, body), whole, body)
    elif kind in _VARIABLES:
        yield from _variables(node, whole, prefix)
    elif kind == "type_alias_declaration":
        value = part(node, "value")
        signature = prefix + head(node, value)
        if value and value.type != "object_type":
            signature += f" = {head(value, most=VALUE_CHARACTERS)}"
        yield Found(_name(node), "type", signature, whole, value)
    elif kind == "ambient_declaration":
        for child in node.named_children:
            if child.type == "statement_block":
                yield Found("global", "block", "declare global", whole, child)
            else:
                yield from _declared(child, whole, f"{prefix}declare ")


def _exported(node: Node) -> Iterator[Found | Node]:
    declaration, value = part(node, "declaration"), part(node, "value")
    if declaration:
        yield from _declared(declaration, node, f"{head(node, declaration)} ")
    elif value and (bare := _bare(value)):
        found = _bound(_name(bare) or "default", node, value, node)
        if found.kind == "value" and bare.type != "object":
            found.signature = head(node, part(bare, "arguments"), VALUE_CHARACTERS)
        yield found


def _assigned(node: Node) -> Iterator[Found]:
    """exports.name = ..., Class.prototype.name = ..., and any other function given a name so."""
    target, value = _name(node, "left"), part(node, "right")
    path = _EXPORTS.sub("", target).replace(".prototype", "") or "default"
    owner, _, name = path.rpartition(".")
    found = _bound(name, node, value, node)
    if found.kind != "value" or _EXPORTS.match(target) or ".prototype" in target or found.members:
        yield replace(found, owner=owner)


def _case(call: Node) -> Found | None:
    """describe("...", () => ...), app.get("/", handler) and their like."""
    given = _arguments(call)
    if len(given) < 2 or "string" not in given[0].type or given[-1].type not in _LAMBDAS:
        return None
    title = head(given[0], most=VALUE_CHARACTERS)
    callee = head(call, part(call, "arguments"), VALUE_CHARACTERS)
    return Found(title.strip("'\"`"), "block", f"{callee}({title})", call, given[-1])


def _called(call: Node) -> Iterator[Found | Node]:
    callee = _bare(part(call, "function"))
    if callee and named(callee, "property") in ("call", "apply"):
        callee = _bare(part(callee, "object"))
    is_wrapper = callee and (callee.type in _LAMBDAS or text(callee) == "define")
    if case := _case(call):
        yield case
    elif callee and is_wrapper:
        # A module that is wrapped in a function would otherwise seem to define nothing.
        functions = (one for one in (callee, *_arguments(call)) if one.type in _LAMBDAS)
        yield from filter(None, (part(one, "body") for one in functions))
    else:
        yield from (one for one in _arguments(call) if one.type in ("object", "class"))


def _property(node: Node) -> Iterator[Found | Node]:
    """Of an object's properties only the functions and classes count; the rest is data."""
    found = _bound(_name(node, "key"), node, part(node, "value"), node)
    inner = (one.type for one in descendants(node))
    if found.kind != "value" or (
        found.members and any(kind in _LAMBDAS or kind in _FUNCTIONS for kind in inner)
    ):
        yield found


def _visit(node: Node) -> Iterator[Found | Node]:
    kind = node.type
    if kind == "export_statement":
        yield from _exported(node)
    elif kind in _FIELDS:
        yield _bound(_name(node) or _name(node, "property"), node, part(node, "value"), node)
    elif kind == "enum_body":
        for one in node.named_children:
            is_plain = one.type in ("property_identifier", "string")
            yield Found(text(one).strip("'\""), "value", text(one), one) if is_plain else one
    elif kind == "object":
        yield from (one for one in node.named_children if one.type in ("pair", "method_definition"))
    elif kind == "pair":
        yield from _property(node)
    elif kind == "assignment_expression":
        yield from _assigned(node)
    elif kind in ("call_expression", "new_expression"):
        yield from _called(node)
    elif kind in _LAMBDAS:  # The body of a test case, of which only the cases within are shown.
        statements = body.named_children if (body := part(node, "body")) else []
        calls = (one.named_child(0) for one in statements if one.type == "expression_statement")
        yield from filter(None, (_case(call) for call in calls if call))
    elif kind in _HOLDERS or kind in _WRAPPERS or kind.endswith(("_statement", "_clause")):
        yield from node.named_children
    else:
        yield from _declared(node, node)


def _is_import(node: Node) -> bool:
    if node.type == "export_statement":
        return not part(node, "declaration") and not part(node, "value")
    if node.type in _VARIABLES:
        return all(_is_require(part(one, "value")) for one in node.named_children)
    return node.type == "import_statement"


def _imports(node: Node) -> Iterator[Import]:
    if node.type in _VARIABLES:
        for one in node.named_children:
            call, target = part(one, "value"), part(one, "name")
            if call and target and (given := _arguments(call)):
                module = text(given[0]).strip("'\"`")
                if target.type == "identifier":
                    yield Import(module, "", text(target))
                    yield Import(module, "default")
                for key in target.named_children:
                    yield Import(module, named(key, "key") or named(key, "left") or text(key))
        return
    module = named(node, "source").strip("'\"")
    if any(child.type == "*" for child in node.children):
        yield Import(module, "*")
    for one in descendants(node) if module else ():
        if one.type in ("import_specifier", "export_specifier"):
            yield Import(module, named(one))
        elif one.type == "namespace_import":
            yield Import(module, "", text(one.named_child(0)))
        elif one.type == "identifier" and one.parent and one.parent.type == "import_clause":
            yield Import(module, "default")


def _ends_member(data: bytes, root: Node, end: int) -> bool:
    """Whether the code before `end` could be all of a member of a type."""
    while end > 0:
        if data[end - 1] in b" \t\n":
            end -= 1
        elif (node := root.descendant_for_byte_range(end - 1, end)) and is_comment(node):
            end = node.start_byte
        else:
            break
    return bool(_MEMBER_END.search(data[max(0, end - 2) : end]))


def _respell(data: bytes, root: Node) -> bytes:
    """The grammar knows no variance, and joins a generic call signature to the line before it."""

    def separated(match: re.Match[bytes]) -> bytes:
        return b";" + match[0][1:] if _ends_member(data, root, match.start()) else match[0]

    plain = _GENERIC_LINE.sub(separated, data)
    return _UNKNOWN.sub(lambda match: match[1] + b" " * len(match[2]), plain)


_CALLEE = "[(identifier) @name (member_expression property: (_) @name)]"
_CALLS = f"(call_expression function: {_CALLEE}) (new_expression constructor: {_CALLEE})"
_ELEMENTS = f"(jsx_opening_element name: {_CALLEE}) (jsx_self_closing_element name: {_CALLEE})"
_OPENER = rb"(?:export|import|function|async|class|abstract|interface|type|enum|const|let|var) "

JAVASCRIPT = Grammar(
    tree_sitter_javascript.language, _visit, _is_import, _imports, _CALLS + _ELEMENTS, _OPENER
)
TSX = replace(JAVASCRIPT, load=tree_sitter_typescript.language_tsx, respell=_respell)
TYPESCRIPT = replace(TSX, load=tree_sitter_typescript.language_typescript, calls=_CALLS)
