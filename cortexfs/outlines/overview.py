"""A tree of files with the symbols that are most referred to, within a budget of tokens."""

import bisect
import re
from collections import Counter
from collections.abc import Iterator

from cortexfs.abi.tokens import estimate
from cortexfs.outlines.file import SourceFile
from cortexfs.outlines.ranking import ranked
from cortexfs.outlines.source import Definition

# The share of the budget for the top of the tree, before any symbol.
_SKELETON = 0.25

Entry = tuple[str, Definition | None]


def _folders(path: str) -> Iterator[str]:
    return (path[: match.end()] for match in re.finditer("/", path))


def _tree(entries: list[Entry], sizes: Counter[str]) -> str:
    """A folder's path ends in a slash. `sizes` holds the number of files under each."""
    shown: dict[str, list[str]] = {}
    for path, one in entries:
        for folder in _folders(path):
            shown.setdefault(folder, [])
        names = shown.setdefault(path, [])
        names += [f"{one.symbol}{'()' * (one.kind == 'function')} {one.first}"] if one else []
    listed = Counter(f for path in shown if not path.endswith("/") for f in _folders(path))
    lines = []
    for path in sorted(shown):
        parent, _, name = path.rstrip("/").rpartition("/")
        indent = " " * (parent.count("/") + bool(parent))
        if path.endswith("/"):
            hidden = sizes[path] - listed[path]
            lines.append(f"{indent}{name}/" + f" +{hidden}" * bool(hidden))
        else:
            lines.append(f"{indent}{name}" + f": {', '.join(shown[path])}" * bool(shown[path]))
    return "".join(f"{line}\n" for line in lines)


def overview(paths: list[str], files: list[SourceFile], budget: int, note: str = "") -> str:
    """`paths` names every file, and `files` holds those that can be parsed."""
    sizes = Counter(folder for path in paths for folder in _folders(path))
    symbols: list[Entry] = [(file.path, one) for file, one in ranked(files)]

    def text(entries: list[Entry]) -> str:
        files_shown = len({path for path, _ in entries if not path.endswith("/")})
        counts = f"{files_shown} of {len(paths)} files, "
        counts += f"{sum(bool(one) for _, one in entries)} of {len(symbols)} symbols"
        return f"[{counts}, most used first; +N: files not shown{note}]\n{_tree(entries, sizes)}"

    def fitting(base: list[Entry], more: list[Entry], room: float) -> list[Entry]:
        counts = range(1, min(len(more), int(room)) + 1)
        count = bisect.bisect(counts, room, key=lambda n: estimate(text(base + more[:n])))
        return base + more[:count]

    def nearness(path: str) -> tuple[int, bool, bool, str]:
        return path.rstrip("/").count("/"), path.startswith("."), not path.endswith("/"), path

    places: list[Entry] = [(path, None) for path in sorted([*sizes, *paths], key=nearness)]
    # The best symbol comes first, so that the smallest map still has one.
    entries = fitting(fitting([], symbols[:1], budget), places, budget * _SKELETON)
    entries = fitting(entries, symbols[1:], budget)
    taken = {path for path, _ in entries}
    return text(fitting(entries, [one for one in places if one[0] not in taken], budget))
