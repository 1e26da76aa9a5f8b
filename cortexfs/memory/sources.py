"""Manage sources: folders of outside documents that are searched together with a project."""

import os
from collections.abc import Iterator

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.ignore import Layers, is_ignored
from cortexfs.abi.paths import is_plain_path, within
from cortexfs.abi.secret_vocabulary import (
    holds_certain_token,
    holds_key,
    holds_stored_login,
    is_secret_document,
)
from cortexfs.abi.text import decode
from cortexfs.host import files
from cortexfs.memory.projects import location_of
from cortexfs.memory.scope import SOURCES, MemoryScope, scope_folder, sources_of

_SKIPPED_FOLDERS = ("node_modules", "__pycache__", "site-packages")


def holds_secret(path: str, text: str) -> bool:
    """Return whether a file's name or content suggests that it contains a credential."""
    if is_secret_document(os.path.basename(path)):
        return True
    return holds_certain_token(text) or holds_key(text) or holds_stored_login(text)


def documents(folder: str, excluded: tuple[str, ...]) -> Iterator[tuple[str, os.stat_result]]:
    """Yield a source's files, except hidden ones, ignored ones and those in `excluded` folders."""
    root = location_of(folder).root
    known: dict[str, Layers] = {}

    def rules_in(directory: str) -> Layers:
        if directory not in known:
            names = (".git/info/exclude", ".gitignore") if directory == root else (".gitignore",)
            texts = (decode(files.read(f"{directory}/{name}") or b"") for name in names)
            own = tuple((os.fsencode(f"{directory}/"), text) for text in texts if text)
            inside = directory != root and within(directory, root)
            known[directory] = (rules_in(os.path.dirname(directory)) if inside else ()) + own
        return known[directory]

    def wanted(path: str, is_folder: bool) -> bool:
        directory, name = os.path.split(full := f"{folder}/{path}")
        if name.startswith(".") or (is_folder and (name in _SKIPPED_FOLDERS or full in excluded)):
            return False
        tested = f"{full}/" if is_folder else full
        return not is_ignored(rules_in(directory), os.fsencode(tested))

    return files.walk(folder, "", wanted)


def _save(home: str, folders: list[str]) -> None:
    files.write(f"{home}/{SOURCES}", "".join(f"{folder}\n" for folder in dict.fromkeys(folders)))


def add(scope: MemoryScope, directory: str, *, common: bool) -> str:
    """Add a folder as a source, replacing any sources inside it, and return its real path."""
    folder = os.path.realpath(directory)
    if not os.path.isdir(folder):
        raise CtxError("ENOTDIR", f"{directory} is not a directory", "name a folder of documents")
    if not is_plain_path(folder) or folder == "/":
        raise invalid(f"{folder!r} cannot be a source", "name a folder of documents")
    if any(within(folder, own) for own in scope.instance.environment().values()):
        raise invalid(f"{folder} is CortexFS's own", "copy its documents into a memory folder")
    home = scope.folder(common=common, private=True)
    with files.locked(home):
        known = sources_of(home)
        if not any(within(folder, other) for other in known):
            _save(home, [*(other for other in known if not within(other, folder)), folder])
    return folder


def remove(scope: MemoryScope, directory: str) -> None:
    folder = os.path.realpath(directory)
    trees = [tree for tree in scope.trees() if (tree.origin, tree.folder) == ("source", folder)]
    if not trees:
        raise CtxError("ENOENT", f"{folder} is not a source", "list them: ctx memory source ls")
    for tree in trees:
        with files.locked(home := scope_folder(tree.store, tree.project)):
            _save(home, [other for other in sources_of(home) if other != folder])
