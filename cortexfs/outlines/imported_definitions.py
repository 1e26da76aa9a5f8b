"""Find which of a file's definitions another file imports, for `used_by` in `fs.outline`."""

import os
import re
from pathlib import PurePath

from cortexfs.outlines.definitions import Definition, Source, without_suffix
from cortexfs.outlines.parse import imports, mentions
from cortexfs.outlines.source_file import ENTRY_FILES

_ROOTS = ("@", "~", "#", "crate", "super", "")


def _modules(path: str, language: str) -> tuple[list[str], list[str]]:
    """Return the paths under which the file is imported, and the packages that may re-export it."""
    folders = [str(folder) for folder in PurePath(path).parents]
    if language == "go":
        return folders[:1], []
    own = [without_suffix(path)]
    if os.path.basename(without_suffix(path)) in (*ENTRY_FILES, "main"):
        own += folders[:1]
    return own, folders


def _resolves_to(module: str, paths: list[str], importer: str, language: str) -> bool:
    if module.startswith("."):
        target = without_suffix(os.path.normpath(f"{os.path.dirname(importer)}/{module}"))
        return target in paths or target.removesuffix("/index") in paths
    words = [word for word in without_suffix(module).split("/") if word not in _ROOTS]
    if not words:
        return os.path.dirname(importer) in paths
    # In these languages the start of a module's path is set in go.mod or Cargo.toml, so ignore it.
    tail = "/" + "/".join(words[-1:] if language in ("go", "rust") else words)
    spellings = (spelling for path in paths for spelling in (path, path.replace("-", "_")))
    return any(spelling.endswith((tail, f"{tail}/src")) for spelling in spellings)


def _imported_names(path: str, importer: str, content: str, language: str) -> set[str]:
    own, packages = _modules(path, language)
    everything = {mention.name for mention in mentions(content, language)}
    if language == "go" and os.path.dirname(path) == os.path.dirname(importer):
        return everything  # Files in one package need no import.
    names: set[str] = set()
    aliases = [os.path.basename(own[-1])] if language == "rust" else []
    for binding in imports(content, language):
        paths = own if binding.name == "default" else own + packages
        if _resolves_to(binding.module, paths, importer, language):
            names |= everything if binding.name == "*" else {binding.name}
            if not binding.name:
                aliases.append(binding.alias)
        submodule = f"{binding.module}/{binding.name}"
        if binding.alias and _resolves_to(submodule, own, importer, language):
            aliases.append(binding.alias)
    for alias in aliases:
        names.update(re.findall(rf"(?<![\w$]){re.escape(alias)}(?:\.|::)([\w$]+)", content))
    return names


def imported(
    source: Source, path: str, importer: str, content: str, language: str
) -> list[Definition]:
    """Return the definitions of `source` that the file `importer` imports, with their members.

    `source` is the file at `path`, and `content` is the importer's text. Paths are absolute.
    """
    names = _imported_names(path, importer, content, language)
    if "default" in names:
        for definition in source.definitions:
            if "export default" in definition.signature:
                names |= {definition.name, definition.signature.rpartition(" ")[2]}
    return [
        definition
        for definition in source.definitions
        if definition.symbol.partition(".")[0] in names
        or definition.symbol.removeprefix("default.") in names
    ]
