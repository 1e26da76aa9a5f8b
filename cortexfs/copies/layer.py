"""Listing what a copy's layer holds. The cost follows the layer's size, not the workspace's."""

import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.rules import Layers, Rules, ignores
from cortexfs.checkpoints.scan import FOLDER
from cortexfs.copies.store import WorkspaceCopy, is_opaque, is_whiteout
from cortexfs.host import files

_MAX_DEPTH = 200


def is_git(name: bytes) -> bool:
    """Whether git, on any file system, would take this name for its own folder."""
    return name.lower().rstrip(b". ") in (b".git", b"git~1")


class IgnoreRules:
    """Tells which paths of a copy git would ignore. It is made for one pass.

    The real tree's rules decide for a path that it has, so that the agent cannot hide a change to
    a tracked file. The copy's own rules decide for a new path.
    """

    def __init__(self, copy: WorkspaceCopy, outer: Callable[[], Rules]) -> None:
        self._copy = copy
        self._outer = outer
        self._tracked: set[bytes] | None = None
        self._layers: dict[tuple[bytes, bool], Layers] = {}

    def _layers_in(self, folder: bytes, is_real: bool) -> Layers:
        if (folder, is_real) not in self._layers:
            above = folder[: folder.rfind(b"/", 0, -1) + 1]
            outer = self._layers_in(above, is_real) if folder else ((b"", self._outer().outside),)
            name = os.fsdecode(folder) + ".gitignore"
            top = self._copy.workspace if is_real else self._copy.top_of(name)
            text = top and files.read_text(f"{top}/{name}")
            self._layers[folder, is_real] = (*outer, (folder, text)) if text else outer
        return self._layers[folder, is_real]

    def __call__(self, path: bytes, is_folder: bool) -> bool:
        if self._tracked is None:
            parts = [tracked.split(b"/") for tracked in self._outer().tracked]
            self._tracked = {b"/".join(p[: end + 1]) for p in parts for end in range(len(p))}
        if path in self._tracked:
            return False
        is_real = os.path.lexists(f"{self._copy.workspace}/{os.fsdecode(path)}")
        folder = path[: path.rfind(b"/") + 1]
        layers = self._layers_in(folder, is_real)
        # A folder that is entered only for its tracked files still hides the others.
        in_ignored = folder[:-1] in self._tracked and ignores(layers[:-1] or layers, folder)
        return in_ignored or ignores(layers, path + b"/" * is_folder)


@dataclass
class Listing:
    """The entries of a layer, by their paths."""

    present: dict[bytes, os.stat_result] = field(default_factory=dict)
    """The files, links and folders, each folder before its contents."""
    covering: list[bytes] = field(default_factory=list)
    """The paths at which, and below which, the real tree does not show."""
    ignored: list[bytes] = field(default_factory=list)
    """What git would ignore. A folder ends in a slash, and was not entered."""
    refused: list[bytes] = field(default_factory=list)
    """What is never applied: a `.git`, a device, a pipe or a socket, and what cannot be read."""


def _walk(fd: int, at: bytes, is_ignored: Callable[[bytes, bool], bool], found: Listing) -> None:
    if at.count(b"/") > _MAX_DEPTH:
        cause = f"the copy has folders over {_MAX_DEPTH} deep, below {os.fsdecode(at[:80])}"
        raise CtxError("EFBIG", cause, "have the agent remove them")
    for name in sorted(map(os.fsencode, os.listdir(fd))):
        with suppress(FileNotFoundError, NotADirectoryError):
            path, info = at + name, os.lstat(name, dir_fd=fd)
            is_folder = stat.S_ISDIR(info.st_mode)
            is_plain = stat.S_ISLNK(info.st_mode) or (
                (is_folder or stat.S_ISREG(info.st_mode))
                and os.access(name, os.R_OK | os.X_OK * is_folder, dir_fd=fd)
            )
            if is_git(name) or not (is_plain or is_whiteout(info)):
                found.refused.append(path)
            elif is_whiteout(info):
                found.covering.append(path)
            elif is_ignored(path, is_folder):
                found.ignored.append(path + b"/" * is_folder)
            elif is_folder:
                with files.closing_fd(os.open(name, FOLDER, dir_fd=fd)) as inner:
                    found.present[path] = info
                    found.covering += [path] if is_opaque(inner) else []
                    _walk(inner, path + b"/", is_ignored, found)
            else:
                found.present[path] = info
                found.covering.append(path)


def list_tree(top: str, is_ignored: Callable[[bytes, bool], bool], below: bytes = b"") -> Listing:
    """List a layer or a real tree, or what is below one folder of it."""
    found, names = Listing(), os.fsdecode(below).split("/") if below else []
    with (
        suppress(FileNotFoundError, NotADirectoryError),
        files.open_folder(None, top, *names) as at,
        files.closing_fd(os.open(".", FOLDER, dir_fd=at)) as fd,
    ):
        _walk(fd, below + b"/" * bool(below), is_ignored, found)
    return found
