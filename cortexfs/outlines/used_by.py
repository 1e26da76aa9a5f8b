"""Which of one file's definitions another file imports."""

import os
import re
from pathlib import PurePath

from cortexfs.outlines.file import ENTRIES
from cortexfs.outlines.parse import imports, mentions
from cortexfs.outlines.source import Definition, Source, without_suffix

_ROOTS = ("@", "~", "#", "crate", "super", "")


def _modules(path: str, language: str) -> tuple[list[str], list[str]]:
    """What the file is imported as, and the packages that may pass its names on."""
    folders = [str(folder) for folder in PurePath(path).parents]
    if language == "go":
        return folders[:1], []
    is_entry = os.path.basename(without_suffix(path)) in (*ENTRIES, "main")
    return [without_suffix(path), *folders[:is_entry]], folders


def _means(module: str, places: list[str], user: str, language: str) -> bool:
    if module.startswith("."):
        target = without_suffix(os.path.normpath(f"{os.path.dirname(user)}/{module}"))
        return target in places or target.removesuffix("/index") in places
    words = [word for word in without_suffix(module).split("/") if word not in _ROOTS]
    if not words:
        return os.path.dirname(user) in places
    # How these two spell the way to a module is set in go.mod and Cargo.toml.
    tail = "/" + "/".join(words[-1:] if language in ("go", "rust") else words)
    spellings = (one for place in places for one in (place, place.replace("-", "_")))
    return any(one.endswith((tail, f"{tail}/src")) for one in spellings)


def _wanted(path: str, user: str, content: str, language: str) -> set[str]:
    own, packages = _modules(path, language)
    everything = {mention.name for mention in mentions(content, language)}
    if language == "go" and os.path.dirname(path) == os.path.dirname(user):
        return everything  # One package: its files need no import.
    names: set[str] = set()
    aliases = [os.path.basename(own[-1])] if language == "rust" else []
    for one in imports(content, language):
        if _means(one.module, own if one.name == "default" else own + packages, user, language):
            names |= everything if one.name == "*" else {one.name}
            aliases += [one.alias] if not one.name else []
        if one.alias and _means(f"{one.module}/{one.name}", own, user, language):
            aliases.append(one.alias)
    for alias in aliases:
        names.update(re.findall(rf"(?<![\w$]){re.escape(alias)}(?:\.|::)([\w$]+)", content))
    return names


def imported(source: Source, path: str, user: str, content: str, language: str) -> list[Definition]:
    """Those of `source`, at `path`, that `user` imports, with their members. Paths are absolute."""
    names = _wanted(path, user, content, language)
    if "default" in names:
        for one in source.definitions:
            if "export default" in one.signature:
                names |= {one.name, one.signature.rpartition(" ")[2]}
    return [
        one
        for one in source.definitions
        if one.symbol.partition(".")[0] in names or one.symbol.removeprefix("default.") in names
    ]
