"""Take a checkpoint of the real tree that a copy can start from, or be synced with."""

import os
import time
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints.database import CheckpointDatabase, TreeEntry
from cortexfs.checkpoints.scan import Pause, scan
from cortexfs.copies.git_directory import UsersGit, has_reftable
from cortexfs.copies.record import RefState, open_bases
from cortexfs.copies.repository import head_in, read_refs
from cortexfs.copies.store import WorkspaceCopy, renamed_git_folders
from cortexfs.host import git

_MAX_TRIES = 50


class RealTree(NamedTuple):
    """A checkpoint in the base store."""

    tree: bytes
    rules: bytes
    folders: dict[bytes, bytes]
    """What the scan has cached of each folder, which includes the stamps of its files."""


def _head_of_submodule(folder: str) -> str:
    if not has_reftable(folder):  # There may be hundreds, so git starts only if it must.
        return head_in(folder)[0]
    return (git.query(folder, "--git-dir=.", "rev-parse", "HEAD") or b"").decode().strip()


def users_refs(workspace: str) -> RefState:
    """Return the refs of the repository that the workspace is in. One that git refuses has none."""
    state = read_refs(lambda *words: git.query(workspace, *words, seconds=120) or b"")
    if users := UsersGit.of(workspace):
        for path in (os.fsdecode(path).rstrip("/") for path in users.repositories()):
            if path.isprintable():
                state.submodules[path] = _head_of_submodule(f"{users.own}/{path}")
    return state


def read_real_tree(
    copy: WorkspaceCopy,
    skipped: Collection[str],
    read_git: Callable[[], None] = lambda: None,
    pause: Pause = lambda: None,
) -> RealTree:
    """Scan the workspace and call `read_git`, again if git has changed the files meanwhile.

    Otherwise a branch switch in the middle of the scan would give half of each branch.
    """
    users, last = UsersGit.of(copy.workspace), b""
    skipped = [*skipped, *renamed_git_folders(copy.workspace)]
    for _ in range(_MAX_TRIES):
        stamp = users and users.stamp()
        read_git()
        with open_bases(copy) as bases:
            tree, rules = scan(bases, None, skipped, pause)
            folders = dict(bases.db.execute("select path, record from folders"))
        # git also holds its lock while the user writes a commit message, and then nothing moves.
        if not users or ((tree == last or not users.is_busy) and users.stamp() == stamp):
            return RealTree(tree, rules, folders)
        last = tree
        time.sleep(0.05)
    cause = f"git keeps changing the files of {copy.workspace}"
    raise CtxError("EBUSY", cause, "try again when it is done")


def unstored_entries(
    db: CheckpointDatabase, tree: bytes, at: bytes = b""
) -> Iterator[tuple[bytes, TreeEntry]]:
    for name, entry in db.tree(tree).items():
        if entry.kind == "folder":
            yield from unstored_entries(db, entry.hash, at + name + b"/")
        elif not entry.is_stored:
            yield at + name, entry


def ignored_roots(db: CheckpointDatabase, tree: bytes) -> Iterator[bytes]:
    return (path for path, entry in unstored_entries(db, tree) if entry.kind == "ignored")
