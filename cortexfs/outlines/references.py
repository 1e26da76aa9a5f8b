"""A symbol's definitions, callers and callees across files, matched by name."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from cortexfs.abi.limits import MIB
from cortexfs.outlines.file import Place, SourceFile, is_test
from cortexfs.outlines.outline import span
from cortexfs.outlines.source import Mention, is_named, plain_symbol

_ROWS = 80
_DOUBTFUL_ROWS = 20
_PLACES = 3
_LINES = 8
# For one section. Parsing is what takes the time, and `len` occurs in every file.
_PARSED_CHARACTERS = 4 * MIB

Section = tuple[str, list[str]]


def _may_know(user: SourceFile, place: Place) -> bool:
    """A first guess, which needs no parse."""
    file, one = place
    return user.shares_scope(file) or user.says(one.owner or file.module)


def _means(user: SourceFile, mention: Mention, place: Place) -> bool:
    """Whether the mention is likely to mean that definition, and not a namesake."""
    (file, one), qualifier = place, mention.qualifier
    own = [d for d in user.source.definitions if d.name == one.name and d.kind != "block"]
    if qualifier is None:
        if one.owner:
            return user is file and all(d.owner for d in own)
        if user.shares_scope(file) or any(not d.owner for d in own):
            return user.shares_scope(file)
        return one.name in user.aliases.values() or user.says(file.module)
    if not one.owner:
        module = user.aliases.get(qualifier, qualifier)
        return module in (file.module, "crate", "super", *filter(None, file.folder.split("/")))
    if qualifier in ("self", "Self", "cls") and (outer := user.source.around(mention.line)):
        siblings = [d for d in own if d.owner == outer.owner]
        return one in siblings if siblings else _may_know(user, place)
    is_module = any(each.alias == qualifier and not each.name for each in user.source.imported)
    return _may_know(user, place) and not is_module


def _where(place: Place) -> str:
    return f"{place[0].path}:{span(place[1].first, place[1].last)}"


def _likely_first(rows: list[str]) -> list[str]:
    return sorted(dict.fromkeys(rows), key=lambda row: row.endswith(" ?"))


class _Search:
    def __init__(self, files: list[SourceFile]) -> None:
        self.files = sorted(files, key=lambda file: is_test(file.path))
        self.is_cut = False

    def _holding(
        self, names: set[str], first: Callable[[SourceFile], bool]
    ) -> Iterator[SourceFile]:
        room, later = _PARSED_CHARACTERS, []

        def in_order() -> Iterator[SourceFile]:
            for file in self.files:
                if any(map(file.says, names)):
                    if first(file):
                        yield file
                    else:
                        later.append(file)
            yield from later

        for file in in_order():
            if room < 0:
                self.is_cut = True
                return
            room -= len(file.text)
            yield file

    def defined(self, names: set[str], first: Callable[[SourceFile], bool]) -> Iterator[Place]:
        for file in self._holding(names, first):
            for one in file.source.definitions:
                if one.name in names and one.kind != "block":
                    yield file, one

    def uses(self, targets: dict[str, list[Place]], calls: bool) -> tuple[list[str], list[Place]]:
        """A row for each definition that uses a target's name, and those that likely mean it."""

        def is_near(file: SourceFile) -> bool:
            named = (places for name, places in targets.items() if file.says(name))
            return any(_may_know(file, place) for places in named for place in places)

        rows, users = [], []
        for file in self._holding(set(targets), is_near):
            lines: dict[str, dict[int, None]] = defaultdict(dict)
            for mention in file.mentions:
                if mention.name not in targets or mention.is_call != calls:
                    continue
                outer, places = file.source.around(mention.line), targets[mention.name]
                if not calls and outer and outer.name == mention.name:
                    continue
                likely = not places or any(_means(file, mention, place) for place in places)
                user = outer.symbol if outer else "(top level)"
                user += f" -> {mention.name}" * calls + " ?" * (not likely)
                lines[user][mention.line] = None
                if likely and outer and outer.kind == "function":
                    users.append((file, outer))
            for user, found in lines.items():
                numbers = ",".join(map(str, list(found)[:_LINES])) + ",…" * (len(found) > _LINES)
                rows.append(f"{file.path}:{numbers} {user}")
        return _likely_first(rows), users

    def callers(self, name: str, places: list[Place], depth: int) -> Iterator[Section]:
        targets, seen = {name: places}, {_where(place) for place in places}
        for level in range(1, depth + 1):
            rows, users = self.uses(targets, calls=True)
            yield "callers" + f", depth {level}" * (level > 1), rows
            targets = {}
            for place in users:
                if _where(place) not in seen:
                    seen.add(_where(place))
                    targets.setdefault(place[1].name, []).append(place)
            if not targets:
                return

    def _called(self, places: list[Place], seen: set[str]) -> tuple[list[str], list[Place]]:
        """A row for each name that they call, and the definitions that are likely meant."""
        calls = [
            (file, one, mention)
            for file, one in places
            for mention in file.mentions
            if mention.is_call and one.first <= mention.line <= one.last
        ]
        found: dict[str, list[Place]] = {mention.name: [] for _, _, mention in calls}
        users = {file for file, _ in places}

        def is_near(file: SourceFile) -> bool:
            return any(user.shares_scope(file) or user.says(file.module) for user in users)

        for place in self.defined(set(found), is_near):
            found[place[1].name].append(place)
        rows, outside = [], set()
        further: dict[str, Place] = {}
        for file, caller, mention in calls:
            likely = [place for place in found[mention.name] if _means(file, mention, place)]
            likely = [place for place in likely if place[0] is file] or likely
            if targets := likely or [p for p in found[mention.name] if p[1].kind != "value"]:
                shown = [f"{place[1].symbol} {_where(place)}" for place in targets[:_PLACES]]
                shown += [f"{len(targets) - _PLACES} more"] * (len(targets) > _PLACES)
                rows.append(f"{caller.symbol} -> {', or '.join(shown)}{' ?' * (not likely)}")
            else:
                outside.add(mention.name)
            further |= {_where(p): p for p in likely[:_PLACES] if _where(p) not in seen}
        seen.update(further)
        rows += [f"no definition found: {', '.join(sorted(outside))}"] * bool(outside)
        return _likely_first(rows), list(further.values())

    def callees(self, places: list[Place], depth: int) -> Iterator[Section]:
        seen = set(map(_where, places))
        for level in range(1, depth + 1):
            rows, places = self._called(places, seen)
            yield "callees" + f", depth {level}" * (level > 1), rows
            if not places:
                return


def references(files: list[SourceFile], symbol: str, depth: int) -> str:
    search = _Search(files)
    *owners, name = plain_symbol(symbol).split(".")
    namesakes = list(search.defined({name}, lambda file: all(map(file.says, owners))))
    # The symbol may start with its module, as in errors.invalid.
    places = [place for place in namesakes if is_named(place[1], symbol)] or [
        (file, one)
        for file, one in namesakes
        if set(owners) <= {*re.split(r"[/.]", file.path), *one.symbol.split(".")}
    ]
    sections = [("definitions", [f"{_where(p)} {p[1].symbol}: {p[1].signature}" for p in places])]
    sections += search.callers(name, places, depth)
    sections.append(("other uses", search.uses({name: places}, calls=False)[0]))
    sections += search.callees(places, depth)
    lines = ["[matched by name, not by type; ? marks what may be a namesake]"]
    for title, rows in sections:
        most = min(_ROWS, sum(not row.endswith(" ?") for row in rows) + _DOUBTFUL_ROWS)
        lines += [f"{title}:{' none' * (not rows)}", *(f" {row}" for row in rows[:most])]
        if len(rows) > most:
            lines.append(f" [{len(rows) - most} more; name a smaller path]")
    if search.is_cut:
        lines.append("[too many files hold these names to parse all; name a smaller path]")
    return "\n".join(lines) + "\n"
