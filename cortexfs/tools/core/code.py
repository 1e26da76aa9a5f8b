"""The tools fs.outline, fs.map and fs.refs. Each imports the parsers only when it is called."""

import os
from dataclasses import replace

from cortexfs.abi.limits import MIB, RESULT_BYTES
from cortexfs.tools.core._textfile import (
    ENCODING_HELP,
    line_span,
    max_result_bytes,
    real_path,
    with_note,
)
from cortexfs.tools.function import ToolError, tool

_MIN_BUDGET = 50
_MAX_DEPTH = 5
# A map parses all that it loads; a search for references parses little of it.
_MAP_BYTES = 16 * MIB
_MAP_NAMES = 120_000
_REFS_BYTES = 128 * MIB


@tool(
    name="fs.outline",
    direct=True,
    readonly=True,
    parameters={
        "path": "The file, absolute or from your starting directory.",
        "docs": "Add the first line of each doc comment.",
        "used_by": "Keep only what this other file imports.",
        "lines": 'Keep only a range, such as "10-400".',
        "encoding": ENCODING_HELP,
    },
)
def outline(
    path: str, docs: bool = False, used_by: str = "", lines: str = "", encoding: str = ""
) -> str:
    """Outline a source or Markdown file: imports, signatures and line ranges. docs adds first doc
    lines. used_by, a file, keeps only what that file imports.
    """
    from cortexfs.outlines.imported_definitions import imported
    from cortexfs.outlines.outline import render
    from cortexfs.tools.core._source_files import load

    first, last = line_span(lines)
    if os.path.isdir(path := real_path(path)):
        raise ToolError("that is a directory; use fs.map")
    file, text_format = load(path, encoding=encoding)
    source, notes = file.source, []
    definitions = source.definitions
    if used_by:
        importer, _ = load(used_by := real_path(used_by))
        if "markdown" in (importer.language, source.language):
            raise ToolError("used_by takes source files; Markdown has no imports")
        paths = os.path.realpath(path), os.path.realpath(used_by)
        definitions = imported(source, *paths, importer.text, importer.language)
        notes.append(f"what {importer.path} imports")
    if lines:
        definitions = [item for item in definitions if item.first <= last and item.last >= first]
        notes.append(f"lines {lines.strip()}")
    if not notes:
        return with_note(render(source, max_result_bytes(), docs=docs), text_format.note)
    note = f"only {' in '.join(notes)}: {len(definitions)} of {len(source.definitions)} definitions"
    source = replace(source, definitions=definitions, imports=[])
    return with_note(render(source, max_result_bytes(), docs=docs, note=note), text_format.note)


@tool(
    name="fs.map",
    direct=True,
    readonly=True,
    parameters={
        "path": "The directory.",
        "budget": "The most tokens to return.",
    },
)
def map_tree(path: str = ".", budget: int = 2000) -> str:
    """Map a directory: its files and most used symbols, with their lines, within budget tokens."""
    from cortexfs.outlines.project_map import overview
    from cortexfs.tools.core._source_files import tree

    if budget < _MIN_BUDGET:
        raise ToolError(f"budget must be at least {_MIN_BUDGET} tokens")
    names, files, note = tree(path, _MAP_BYTES, max_names=_MAP_NAMES)
    return overview(names, files, min(budget, RESULT_BYTES), note and f"; {note}")


@tool(
    name="fs.refs",
    direct=True,
    readonly=True,
    parameters={
        "symbol": "A name, such as parse or Class.method.",
        "depth": "How many calls to follow, from 1 to 5.",
        "path": "The directory to search.",
    },
)
def refs(symbol: str, depth: int = 1, path: str = ".") -> str:
    """Find the definitions, callers and callees of a symbol, such as Class.method, in the files
    under path. It matches by name. depth follows calls further.
    """
    from cortexfs.outlines.definitions import plain_symbol
    from cortexfs.outlines.references import references
    from cortexfs.tools.core._source_files import tree

    if not plain_symbol(symbol).rpartition(".")[2]:
        raise ToolError("symbol must be a name, such as parse or Class.method")
    if not 1 <= depth <= _MAX_DEPTH:
        raise ToolError(f"depth must be from 1 to {_MAX_DEPTH}")
    _, files, note = tree(path, _REFS_BYTES, prefix=True)
    return references(files, symbol, depth) + (f"[{note}]\n" if note else "")
