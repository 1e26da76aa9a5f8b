"""Render a project map for `fs.map`: a tree of files with their most used symbols.

The number after a symbol is its line. A quarter of the budget is used for the top of the tree, and
the rest for symbols in order of rank. A symbol's rank comes from the files that import it, that
name it together with its module or class, or that are in the same Go package. Mentions in comments
do not count, and those in tests, examples and vendored code count for little.

`fs.map` and `fs.refs` honour `.gitignore` and `.ignore`, with or without a repository, and do not
follow symlinks. They never enter `.git`, `node_modules`, `.venv` or `__pycache__`. They skip
minified files and files over 1 MiB. A map parses at most 16 MiB and about 120,000 definitions and
imports, starting with the files nearest the top. Both tools report what they skipped.
"""

import bisect
import re
from collections import Counter
from collections.abc import Iterator

from cortexfs.abi.tokens import estimate
from cortexfs.outlines.definition_ranking import ranked
from cortexfs.outlines.definitions import Definition
from cortexfs.outlines.source_file import SourceFile

# The share of the budget that goes to the top of the tree, before most symbols.
_SKELETON = 0.25

Entry = tuple[str, Definition | None]


def _folders(path: str) -> Iterator[str]:
    return (path[: match.end()] for match in re.finditer("/", path))


def _tree(entries: list[Entry], sizes: Counter[str]) -> str:
    """Render entries as a tree. Folder paths end in a slash, and `sizes` counts their files."""
    shown: dict[str, list[str]] = {}
    for path, definition in entries:
        for folder in _folders(path):
            shown.setdefault(folder, [])
        names = shown.setdefault(path, [])
        if definition:
            parentheses = "()" if definition.kind == "function" else ""
            names.append(f"{definition.symbol}{parentheses} {definition.first}")
    listed = Counter(f for path in shown if not path.endswith("/") for f in _folders(path))
    lines = []
    for path in sorted(shown):
        parent, _, name = path.rstrip("/").rpartition("/")
        indent = " " * (parent.count("/") + 1) if parent else ""
        if path.endswith("/"):
            hidden = sizes[path] - listed[path]
            lines.append(f"{indent}{name}/" + (f" +{hidden}" if hidden else ""))
        else:
            lines.append(f"{indent}{name}" + (f": {', '.join(shown[path])}" if shown[path] else ""))
    return "".join(f"{line}\n" for line in lines)


def overview(paths: list[str], files: list[SourceFile], budget: int, note: str = "") -> str:
    """Return a map within `budget` tokens. `paths` has all files, and `files` the parsable ones."""
    sizes = Counter(folder for path in paths for folder in _folders(path))
    symbols: list[Entry] = [(file.path, definition) for file, definition in ranked(files)]

    def text(entries: list[Entry]) -> str:
        files_shown = len({path for path, _ in entries if not path.endswith("/")})
        counts = f"{files_shown} of {len(paths)} files, "
        counts += f"{sum(bool(definition) for _, definition in entries)} of {len(symbols)} symbols"
        return f"[{counts}, most used first; +N: files not shown{note}]\n{_tree(entries, sizes)}"

    def fitting(base: list[Entry], more: list[Entry], max_tokens: float) -> list[Entry]:
        counts = range(1, min(len(more), int(max_tokens)) + 1)
        count = bisect.bisect(counts, max_tokens, key=lambda n: estimate(text(base + more[:n])))
        return base + more[:count]

    def nearness(path: str) -> tuple[int, bool, bool, str]:
        return path.rstrip("/").count("/"), path.startswith("."), not path.endswith("/"), path

    all_paths: list[Entry] = [(path, None) for path in sorted([*sizes, *paths], key=nearness)]
    # Add the best symbol first, so that even the smallest map has one.
    entries = fitting(fitting([], symbols[:1], budget), all_paths, budget * _SKELETON)
    entries = fitting(entries, symbols[1:], budget)
    taken = {path for path, _ in entries}
    return text(fitting(entries, [entry for entry in all_paths if entry[0] not in taken], budget))
