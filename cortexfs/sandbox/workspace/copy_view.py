"""Showing a private copy in place of the workspace, with its own git directory and its masks.

In such a sandbox's spec, the host paths of the workspace are those of the copy's folder.
"""

import os
import stat
from collections.abc import Collection, Iterator

from cortexfs.abi.paths import within
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host.git_folders import git_directory
from cortexfs.sandbox.spec import Bind, HideLists, Protection, fits_at_own_path
from cortexfs.sandbox.workspace.link_targets import LinkTargets
from cortexfs.sandbox.workspace.search import GitSearch, Match, Search


def redirected(copy: WorkspaceCopy, bind: Bind, taken: Collection[str] = ()) -> Iterator[Bind]:
    """Yield what takes the place of a bind, so that it shows nothing of the real tree.

    Other binds decide what is at the `taken` targets.
    """
    if bind.source == copy.workspace:
        yield bind._replace(source=copy.tree)
        if copy.git_at:
            yield bind._replace(source=copy.git, target=f"{bind.target}/.git")
    elif within(bind.source, copy.workspace):
        if place := copy.resolve(os.path.relpath(bind.source, copy.workspace)):
            yield bind._replace(source=os.path.normpath(f"{copy.tree}/{place[1]}"))
    else:
        yield bind
        if (target := bind.target_of(copy.workspace)) and target not in taken:
            yield from redirected(copy, bind._replace(source=copy.workspace, target=target))


def git_binds(copy: WorkspaceCopy, is_writable: bool) -> Iterator[Bind]:
    """Yield the binds that the copy's git needs outside the workspace."""
    # This import loads SQLite, which a session without a copy should not pay for here.
    from cortexfs.copies.git_directory import object_mounts

    for source, target in object_mounts(copy):
        yield Bind(source, target, own=True)
    # The submodules of a linked worktree name their git directories by where the user's is.
    is_elsewhere = copy.git_at and not within(copy.git_at, copy.workspace)
    if is_elsewhere and os.path.lexists(f"{copy.git}/modules") and fits_at_own_path(copy.git_at):
        yield Bind(copy.git, copy.git_at, is_writable)


def git_directory_in(copy: WorkspaceCopy, work_tree: str) -> str:
    """Return where the git directory of a work tree in the copy's folder is stored."""
    directory = git_directory(work_tree)
    if copy.git_at and within(directory, f"{copy.tree}/.git"):
        return copy.git + directory.removeprefix(f"{copy.tree}/.git")
    return directory


def carried_over(copy: WorkspaceCopy, protections: list[Protection]) -> Iterator[Protection]:
    """Yield the protections of the real tree's paths for the copy, where it has such a file."""
    for protection in protections:
        if not within(protection.path, copy.workspace):
            continue
        relative = os.path.relpath(protection.path, copy.workspace)
        if not (top := copy.top_of(relative)):
            continue
        mode = os.lstat(f"{top}/{relative}").st_mode
        is_file = protection.how == "hide-file"
        has_its_kind = protection.how == "readonly" or is_file != stat.S_ISDIR(mode)
        if has_its_kind and not stat.S_ISLNK(mode):
            yield protection._replace(path=os.path.normpath(f"{copy.tree}/{relative}"))


class CopySearch(Search):
    """The search of a copy's folder or of a snapshot. It follows a link as the agent would."""

    def __init__(self, copy: WorkspaceCopy, top: str, lists: HideLists) -> None:
        super().__init__(top, lists, [])
        self._copy = copy

    def locate(self, relative: str) -> tuple[str, str] | None:
        if not (place := self._copy.resolve(relative)):
            return None
        top, real = place
        return os.path.normpath(f"{self._copy.tree}/{real}"), os.path.normpath(f"{top}/{real}")

    def is_inside(self, real: str) -> bool:
        return real != self._copy.tree

    def _relative(self, real: str) -> str:
        return os.path.relpath(real, self._copy.tree)


def in_snapshots(copy: WorkspaceCopy, lists: HideLists, targets: LinkTargets) -> Iterator[Match]:
    """Yield what must be masked in the copy's snapshots, which never change."""
    for top in copy.lower_layers:
        for match in CopySearch(copy, top, lists).look_further(targets).below(top):
            if match.kind != "repository":
                yield match
            elif os.path.isdir(match.path) and not os.path.islink(match.path):
                for found in GitSearch(match.path).below(match.path):
                    relative = os.path.relpath(found.path, top)
                    if copy.top_of(relative) == top:
                        yield found._replace(path=f"{copy.tree}/{relative}", stored_at=found.path)
