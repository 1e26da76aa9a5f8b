"""Parse a file with tree-sitter, and extract its definitions, imports and mentions of names.

A file with syntax errors is parsed in up to three ways: as it is, after its language's repair, and
one top-level definition at a time. The result with the most definitions is used.
"""

import importlib
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

from tree_sitter import Language, Node, Parser, Query, QueryCursor, Range

from cortexfs.outlines.definitions import Definition, Import, Mention, Source
from cortexfs.outlines.grammar import Declared, Grammar
from cortexfs.outlines.syntax_nodes import descendants, first_line, header, is_comment, text

_GRAMMARS = {"typescript": "javascript.TYPESCRIPT", "tsx": "javascript.TSX"}
_GRAMMARS |= {"javascript": "javascript.JAVASCRIPT", "c": "c.C", "cpp": "c.CPP"}
_IMPORT_CHARACTERS = 2000
_MARKS = ("attribute_item", "decorator")
_NAMES = ["identifier", "type_identifier", "field_identifier", "property_identifier"]
_NAMES += ["private_property_identifier", "shorthand_property_identifier"]


@cache
def _grammar(language: str) -> tuple[Grammar, Language]:
    module, name = _GRAMMARS.get(language, f"{language}.GRAMMAR").split(".")
    grammar: Grammar = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    return grammar, Language(grammar.load())


def _encoded(content: str) -> bytes:
    """Encode text for the parser, with lines numbered as `fs.read` numbers them."""
    return content.replace("\r\n", "\n").replace("\r", "\n").encode(errors="replace")


def _parse_respelled(
    language: str, data: bytes, root: Node, parts: Iterable[Range | None]
) -> list[Node]:
    """Parse each of `parts` again, after rewriting the syntax that the grammar does not know."""
    grammar, loaded = _grammar(language)
    buffer = bytearray(grammar.respell(data, root) if grammar.respell else data)
    parsers = (Parser(loaded, included_ranges=[part] if part else None) for part in parts)
    roots = [parser.parse(buffer).root_node for parser in parsers]
    buffer[:] = data  # Nodes read their text from the buffer, so restore the original.
    return roots


def _root(language: str, data: bytes) -> Node:
    grammar, loaded = _grammar(language)
    root = Parser(loaded).parse(data).root_node
    if not (root.has_error and grammar.respell):
        return root
    roots = [root, *_parse_respelled(language, data, root, [None])]
    return min(roots, key=lambda tree: len(_error_lines(tree)))


def _end_row(node: Node) -> int:
    row, column = node.end_point
    return row - (column == 0 and row > node.start_point[0])


def _is_code(node: Node) -> bool:
    return (node.is_error or not node.is_extra) and node.end_byte > node.start_byte


def _last_line(node: Node) -> int:
    """Return a node's last line of code. The grammar counts comments after a Python block too."""
    while last := next((child for child in reversed(node.children) if _is_code(child)), None):
        node = last
    return _end_row(node) + 1


def _definition(found: Declared, outer: Definition | None, above: list[Node]) -> Definition:
    """Build a definition. `above` has the comments and attributes that precede it."""
    first = lead = found.node.start_point[0]
    comments: list[Node] = []
    for node in reversed(above):
        if _end_row(node) < lead - 1:
            break
        lead = node.start_point[0]
        if is_comment(node):
            comments.insert(0, node)
        else:
            first = lead
    path = (outer.symbol if outer else "", found.owner, found.name)
    return Definition(
        name=found.name,
        symbol=".".join(filter(None, path)),
        kind=found.kind,
        signature=found.signature,
        depth=outer.depth + 1 if outer else 0,
        lead=lead + 1,
        first=first + 1,
        last=_last_line(found.node),
        doc=found.doc or first_line("\n".join(map(text, comments))),
    )


def _collect(grammar: Grammar, roots: Iterable[Node], source: Source) -> Source:
    """Walk the trees, and add their definitions and imports to `source`."""
    stack: list[tuple[Declared | Node, Definition | None]] = [(root, None) for root in roots]
    stack.reverse()
    above: list[Node] = []
    taken = -1  # The previous definition's last row. A comment there belongs to that definition.
    while stack:
        item, outer = stack.pop()
        if isinstance(item, Declared):
            source.definitions.append(definition := _definition(item, outer, above))
            above, taken = [], item.node.start_point[0] if item.members else definition.last - 1
            if item.members:
                stack.append((item.members, definition))
        elif is_comment(item) or item.type in _MARKS:
            if item.start_point[0] != taken:
                above.append(item)
        elif grammar.is_import(item):
            source.imports.append(header(item, limit=_IMPORT_CHARACTERS))
            source.imported += grammar.imports(item)
        else:
            stack += [(inner, outer) for inner in grammar.visit(item)][::-1]
    return source


def _error_lines(root: Node) -> list[int]:
    lines, stack = set(), [root] if root.has_error else []
    while stack:
        node = stack.pop()
        broken = [child for child in node.children if child.has_error]
        if not broken or (node.is_error and node != root):
            lines.add(node.start_point[0] + 1)
        else:
            stack += broken
    return sorted(lines)


def _top_level_ranges(language: str, data: bytes) -> Iterator[Range]:
    """Yield each top-level definition's range.

    Parsed alone, an open bracket spoils only that one.
    """
    opener = re.compile(rb"^(?:%b)" % _grammar(language)[0].opener, re.MULTILINE)
    row, starts = 0, [0]
    for match in opener.finditer(data, 1):
        if not data.startswith(b"@", data.rfind(b"\n", 0, match.start() - 1) + 1):
            starts.append(match.start())
    for start, end in pairwise([*starts, len(data)]):
        rows = data.count(b"\n", start, end)
        yield Range((row, 0), (row + rows + 1, 0), start, end)
        row += rows


def parse(content: str, language: str) -> Source:
    """Return the definitions and top-level imports of a file, even if it has syntax errors."""
    data = _encoded(content)
    lines = data.count(b"\n") + (data[-1:] not in b"\n")
    if language == "markdown":
        from cortexfs.outlines.markdown import headings

        return Source(language, lines, definitions=headings(data.decode(), lines))
    grammar, root = _grammar(language)[0], _root(language, data)
    if not root.has_error:
        return _collect(grammar, [root], Source(language, lines))
    attempts: list[Iterable[Node]] = [[root]]
    if grammar.repair:
        data = grammar.repair(data, lambda piece: not _root(language, piece).has_error)
        attempts.append([_root(language, data)])
    attempts.append(_parse_respelled(language, data, root, _top_level_ranges(language, data)))
    errors = _error_lines(root)
    found = (_collect(grammar, nodes, Source(language, lines, errors=errors)) for nodes in attempts)
    return max(found, key=lambda source: sum(d.kind != "value" for d in source.definitions))


def imports(content: str, language: str) -> list[Import]:
    """Return all of a file's imports, including those inside functions."""
    grammar = _grammar(language)[0]
    statements = filter(grammar.is_import, descendants(_root(language, _encoded(content))))
    return [binding for statement in statements for binding in grammar.imports(statement)]


@cache
def _queries(language: str) -> tuple[Query, Query]:
    grammar, loaded = _grammar(language)
    kinds = " ".join(f"({kind})" for kind in _NAMES if loaded.id_for_node_kind(kind, True))
    return Query(loaded, grammar.calls), Query(loaded, f"[{kinds}] @name")


def mentions(content: str, language: str) -> list[Mention]:
    """Return every identifier in the code, in order. Comments and strings are excluded."""
    root = _root(language, data := _encoded(content))
    captures = (QueryCursor(query).captures(root) for query in _queries(language))
    calls, names = (captured.get("name", []) for captured in captures)
    called = {node.start_byte for node in calls}
    found = []
    word, end = "", 0
    for node in sorted(names, key=lambda node: node.start_byte):
        start = node.start_byte
        gap = data[max(end, start - 8) : start]
        qualifier = None
        if gap.endswith((b".", b"::")) and not gap.endswith(b".."):
            qualifier = word if gap in (b".", b"::", b"?.") else ""
            qualifier = "self" if gap.endswith((b"this.", b"self.")) else qualifier
        word, end = text(node), node.end_byte
        found.append(Mention(word, node.start_point[0] + 1, start in called, qualifier))
    return found
