"""Find a symbol's definitions, callers and callees for `fs.refs`. Matching is by name only.

`fs.refs` matches names, and does not infer types. It marks a use with `?` if the file neither
imports the name nor mentions its class or module. Marked rows come last, and `depth` does not
follow them. An unmarked `x.price()` can still belong to another class. Comments and strings are not
searched; use `fs.search` for those.

Each section shows at most 80 rows, of which at most 20 are marked. It parses about 4 MiB, starting
with the most likely files, and says so if it stops early. To get the rest, give a narrower `path`.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from cortexfs.abi.limits import MIB
from cortexfs.outlines.definitions import Mention, is_named, plain_symbol
from cortexfs.outlines.outline import span
from cortexfs.outlines.source_file import SourceFile, Symbol, is_test

_MAX_ROWS = 80
_MAX_DOUBTFUL_ROWS = 20
_MAX_SHOWN = 3
_MAX_LINES = 8
# The most text to parse for one section. Parsing is slow, and `len` occurs in every file.
_PARSED_CHARACTERS = 4 * MIB

Section = tuple[str, list[str]]


def _may_refer_to(user: SourceFile, target: Symbol) -> bool:
    """Guess, without parsing, whether the file `user` could refer to a definition."""
    file, definition = target
    return user.shares_scope(file) or user.has_word(definition.owner or file.module)


def _refers_to(user: SourceFile, mention: Mention, target: Symbol) -> bool:
    """Return whether a mention probably refers to this definition, not another of that name."""
    (file, definition), qualifier = target, mention.qualifier
    own = [d for d in user.source.definitions if d.name == definition.name and d.kind != "block"]
    if qualifier is None:
        if definition.owner:
            return user is file and all(d.owner for d in own)
        if user.shares_scope(file) or any(not d.owner for d in own):
            return user.shares_scope(file)
        return definition.name in user.aliases.values() or user.has_word(file.module)
    if not definition.owner:
        module = user.aliases.get(qualifier, qualifier)
        return module in (file.module, "crate", "super", *filter(None, file.folder.split("/")))
    if qualifier in ("self", "Self", "cls") and (outer := user.source.around(mention.line)):
        siblings = [d for d in own if d.owner == outer.owner]
        return definition in siblings if siblings else _may_refer_to(user, target)
    modules = {binding.alias for binding in user.source.imported if not binding.name}
    return _may_refer_to(user, target) and qualifier not in modules


def _where(target: Symbol) -> str:
    return f"{target[0].path}:{span(target[1].first, target[1].last)}"


def _likely_first(rows: list[str]) -> list[str]:
    return sorted(dict.fromkeys(rows), key=lambda row: row.endswith(" ?"))


class _ReferenceSearch:
    """One reference search over a set of files. It notes whether it had to skip any."""

    def __init__(self, files: list[SourceFile]) -> None:
        self.files = sorted(files, key=lambda file: is_test(file.path))
        self.is_truncated = False

    def _containing(
        self, names: set[str], first: Callable[[SourceFile], bool]
    ) -> Iterator[SourceFile]:
        """Yield the files that contain a name, up to the size limit.

        `first` picks which come first.
        """
        remaining, later = _PARSED_CHARACTERS, []

        def in_order() -> Iterator[SourceFile]:
            for file in self.files:
                if any(map(file.has_word, names)):
                    if first(file):
                        yield file
                    else:
                        later.append(file)
            yield from later

        for file in in_order():
            if remaining < 0:
                self.is_truncated = True
                return
            remaining -= len(file.text)
            yield file

    def defined(self, names: set[str], first: Callable[[SourceFile], bool]) -> Iterator[Symbol]:
        for file in self._containing(names, first):
            for definition in file.source.definitions:
                if definition.name in names and definition.kind != "block":
                    yield file, definition

    def uses(self, targets: dict[str, list[Symbol]], calls: bool) -> tuple[list[str], list[Symbol]]:
        """Return a row for each definition that uses a target's name, and the likely callers."""

        def is_near(file: SourceFile) -> bool:
            named = (symbols for name, symbols in targets.items() if file.has_word(name))
            return any(_may_refer_to(file, target) for symbols in named for target in symbols)

        rows, users = [], []
        for file in self._containing(set(targets), is_near):
            lines: dict[str, dict[int, None]] = defaultdict(dict)
            for mention in file.mentions:
                if mention.name not in targets or mention.is_call != calls:
                    continue
                outer, symbols = file.source.around(mention.line), targets[mention.name]
                if not calls and outer and outer.name == mention.name:
                    continue
                likely = not symbols or any(_refers_to(file, mention, target) for target in symbols)
                user = outer.symbol if outer else "(top level)"
                user += (f" -> {mention.name}" if calls else "") + ("" if likely else " ?")
                lines[user][mention.line] = None
                if likely and outer and outer.kind == "function":
                    users.append((file, outer))
            for user, found in lines.items():
                numbers = ",".join(map(str, list(found)[:_MAX_LINES]))
                if len(found) > _MAX_LINES:
                    numbers += ",…"
                rows.append(f"{file.path}:{numbers} {user}")
        return _likely_first(rows), users

    def callers(self, name: str, symbols: list[Symbol], depth: int) -> Iterator[Section]:
        targets, seen = {name: symbols}, {_where(target) for target in symbols}
        for level in range(1, depth + 1):
            rows, users = self.uses(targets, calls=True)
            yield f"callers, depth {level}" if level > 1 else "callers", rows
            targets = {}
            for target in users:
                if _where(target) not in seen:
                    seen.add(_where(target))
                    targets.setdefault(target[1].name, []).append(target)
            if not targets:
                return

    def _called(self, symbols: list[Symbol], seen: set[str]) -> tuple[list[str], list[Symbol]]:
        """Return a row for each name that the definitions call, and the likely callees."""
        calls = [
            (file, definition, mention)
            for file, definition in symbols
            for mention in file.mentions
            if mention.is_call and definition.first <= mention.line <= definition.last
        ]
        found: dict[str, list[Symbol]] = {mention.name: [] for _, _, mention in calls}
        users = {file for file, _ in symbols}

        def is_near(file: SourceFile) -> bool:
            return any(user.shares_scope(file) or user.has_word(file.module) for user in users)

        for target in self.defined(set(found), is_near):
            found[target[1].name].append(target)
        rows, outside = [], set()
        further: dict[str, Symbol] = {}
        for file, caller, mention in calls:
            likely = [target for target in found[mention.name] if _refers_to(file, mention, target)]
            likely = [target for target in likely if target[0] is file] or likely
            if targets := likely or [p for p in found[mention.name] if p[1].kind != "value"]:
                shown = [f"{target[1].symbol} {_where(target)}" for target in targets[:_MAX_SHOWN]]
                if len(targets) > _MAX_SHOWN:
                    shown.append(f"{len(targets) - _MAX_SHOWN} more")
                rows.append(f"{caller.symbol} -> {', or '.join(shown)}{'' if likely else ' ?'}")
            else:
                outside.add(mention.name)
            further |= {_where(p): p for p in likely[:_MAX_SHOWN] if _where(p) not in seen}
        seen.update(further)
        if outside:
            rows.append(f"no definition found: {', '.join(sorted(outside))}")
        return _likely_first(rows), list(further.values())

    def callees(self, symbols: list[Symbol], depth: int) -> Iterator[Section]:
        seen = set(map(_where, symbols))
        for level in range(1, depth + 1):
            rows, symbols = self._called(symbols, seen)
            yield f"callees, depth {level}" if level > 1 else "callees", rows
            if not symbols:
                return


def references(files: list[SourceFile], symbol: str, depth: int) -> str:
    """Return the report on a symbol, following callers and callees for `depth` levels."""
    search = _ReferenceSearch(files)
    *owners, name = plain_symbol(symbol).split(".")
    namesakes = list(search.defined({name}, lambda file: all(map(file.has_word, owners))))
    # The symbol may start with its module, as in errors.invalid.
    symbols = [target for target in namesakes if is_named(target[1], symbol)] or [
        (file, definition)
        for file, definition in namesakes
        if set(owners) <= {*re.split(r"[/.]", file.path), *definition.symbol.split(".")}
    ]
    sections = [("definitions", [f"{_where(p)} {p[1].symbol}: {p[1].signature}" for p in symbols])]
    sections += search.callers(name, symbols, depth)
    sections.append(("other uses", search.uses({name: symbols}, calls=False)[0]))
    sections += search.callees(symbols, depth)
    lines = ["[matched by name, not by type; ? marks what may be a namesake]"]
    for title, rows in sections:
        limit = min(_MAX_ROWS, sum(not row.endswith(" ?") for row in rows) + _MAX_DOUBTFUL_ROWS)
        lines += [f"{title}:{'' if rows else ' none'}", *(f" {row}" for row in rows[:limit])]
        if len(rows) > limit:
            lines.append(f" [{len(rows) - limit} more; name a smaller path]")
    if search.is_truncated:
        lines.append("[too many files hold these names to parse all; name a smaller path]")
    return "\n".join(lines) + "\n"
