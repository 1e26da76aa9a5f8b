"""Give a copy a git directory of its own, which borrows the user's objects from a snapshot."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from cortexfs.abi.names import fnv1a
from cortexfs.copies.store import SharedFolder, WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.git_folders import git_directory, git_folders
from cortexfs.host.tree_copy import FOLDER, copy_file, copy_tree, list_folder, open_if_there

if TYPE_CHECKING:
    from cortexfs.copies.snapshots import Snapshots

# Where a sandbox has the snapshots of git's objects.
_OBJECTS = "/run/cortexfs/objects"
# A linked worktree takes these from the main git directory, and has the rest of its own.
_COMMON = (b"config", b"packed-refs", b"refs", b"logs", b"info", b"hooks", b"shallow", b"reftable")
_LEFT_OUT = re.compile(
    rb"(?:.*/)?(?:FETCH_HEAD|.*\.lock)|(?:modules/.+/)?(?:worktrees|annex|lfs|gc\.pid|gc\.log)"
    rb"|commondir|gitdir|locked"
)
_MAY_HOLD_LOGIN = re.compile(rb"(?:.*/)?(?:config|config\.worktree|logs/.+)")
_OWN_WORK_TREE = "\n[core]\n\tbare = false\n\tworktree = ..\n"

# Takes the path and the text of a config or a reflog, and returns what the agent may read of it.
Cleaner = Callable[[str, str], str]


def has_reftable(git_folder: str) -> bool:
    """Whether the repository keeps its refs in tables, which only git can read."""
    return files.is_folder(f"{git_folder}/reftable")


class UsersGit(NamedTuple):
    """The git directories of a real tree. They differ only for a linked worktree."""

    own: str
    common: str

    @classmethod
    def of(cls, workspace: str) -> "UsersGit | None":
        folders = git_folders(workspace)
        if folders and os.path.isdir(f"{folders[-1]}/objects"):
            return cls(git_directory(workspace), folders[-1])
        return None

    def stamp(self) -> list[str]:
        """Return what changes when git changes the working tree."""
        stamps = []
        for name in ("HEAD", "index"):
            with suppress(OSError):
                stamps.append(files.stamp(os.lstat(f"{self.own}/{name}")))
        return stamps

    @property
    def is_busy(self) -> bool:
        return os.path.lexists(f"{self.own}/index.lock")

    def repositories(self) -> list[bytes]:
        """Return the paths of the submodules' git directories, each with a closing slash."""
        found: list[bytes] = []

        def search(parent: int, name: bytes, path: bytes) -> None:
            if (fd := open_if_there(parent, name)) is None:
                return
            with files.closing_fd(fd):
                folders, others = list_folder(fd)
                if b"HEAD" in others and b"objects" in folders:
                    found.append(path)
                    folders = [b"modules"]
                for inner in folders:
                    search(fd, inner, path + inner + b"/")

        with files.open_folder(None, self.own) as own:
            search(own, b"modules", b"modules/")
        return found


def copy_directory(users: UsersGit, copy: WorkspaceCopy, clean: Cleaner) -> None:
    """Copy all but the objects, which must be taken afterwards, so that no ref lacks its commit."""
    repositories = (b"", *users.repositories())
    objects = {path + b"objects" for path in repositories}
    ref_folders = tuple(path + name for path in repositories for name in (b"refs/", b"logs/refs/"))

    def is_left_out(path: bytes) -> bool:
        if path.startswith(ref_folders):  # A branch may be called anything.
            return path.endswith(b".lock")
        return path in objects or bool(_LEFT_OUT.fullmatch(path))

    def is_not_own(path: bytes) -> bool:
        # A linked worktree's own tables hold little but its HEAD, which the caller must set again.
        return (path == b"reftable" and users.common != users.own) or is_left_out(path)

    def is_not_common(path: bytes) -> bool:
        is_own = path in (b"logs/HEAD", b"info/sparse-checkout")
        return is_own or path.partition(b"/")[0] not in _COMMON or is_left_out(path)

    def put(source: int, target: int, name: bytes, path: bytes) -> None:
        with suppress(FileExistsError):
            if not copy_file(source, target, name) or not _MAY_HOLD_LOGIN.fullmatch(path):
                return
            data = files.read(f"{copy.git}/{os.fsdecode(path)}", 1 << 30) or b""
            shown = clean(f"/{os.fsdecode(path)}", text := os.fsdecode(data))
            if users.own != f"{copy.workspace}/.git" and path in (b"config", b"config.worktree"):
                shown += _OWN_WORK_TREE
            if shown != text:
                files.replace(os.fsdecode(name), os.fsencode(shown), durable=False, dir_fd=target)

    os.mkdir(copy.git)
    with files.closing_fd(os.open(copy.git, FOLDER)) as target:
        with files.closing_fd(os.open(users.own, FOLDER)) as own:
            copy_tree(own, target, b"", put, is_not_own)
        with files.closing_fd(os.open(users.common, FOLDER)) as common:
            if users.common != users.own:
                copy_tree(common, target, b"", put, is_not_common)
            # `git gc` may have packed a loose ref after this file was copied, and before that ref.
            with suppress(FileNotFoundError):
                os.unlink("packed-refs", dir_fd=target)
            copy_file(common, target, b"packed-refs")


def take_objects(users: UsersGit, snapshots: "Snapshots") -> list[SharedFolder]:
    """Take snapshots of the objects, and of git-lfs's, which finds its own beside an alternate."""
    places = [(users.common, b""), *((users.own, path) for path in users.repositories())]
    return [
        snapshots.take(top, path + name, "objects")
        for top, path in places
        for name in (b"objects", b"lfs/objects")
        if files.is_folder(f"{top}/{os.fsdecode(path + name)}")
    ]


def object_mounts(copy: WorkspaceCopy) -> list[tuple[str, str]]:
    """Return each snapshot of objects, with the place where a sandbox must show it."""
    own = f"{fnv1a(copy.workspace)}-" if copy.owner else ""
    return [
        (f"{copy.top_of_snapshot(shared)}/{path}", f"{_OBJECTS}/{own}{number}/{path}")
        for number, stores in enumerate(copy.object_stores)
        for shared in stores
        for path in [os.fsdecode(shared.path)]
    ]


def write_alternates(copy: WorkspaceCopy) -> None:
    """Tell each of the copy's repositories where the user's objects are."""
    lines: dict[str, str] = {}
    for _, place in object_mounts(copy):
        path = place.removeprefix(f"{_OBJECTS}/").partition("/")[2]
        if not f"/{path}".endswith("/lfs/objects"):
            lines[path] = f"{place}\n{lines.get(path, '')}"
    for path, text in lines.items():
        with files.open_or_create_folder(f"{copy.git}/{path}/pack"):
            files.write(f"{copy.git}/{path}/info/alternates", os.fsencode(text), durable=False)
