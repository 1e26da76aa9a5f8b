"""The copies of a session's further repositories.

Each is a whole copy of its own, whose `owner` is the copy of the session's workspace. It is
duplicated, discarded and removed with that. It is always flat, since a sandbox can start in the
namespace of only one copy's overlay.
"""

import os
from collections.abc import Iterable

from cortexfs.abi.mounts import Mount
from cortexfs.abi.paths import within
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files
from cortexfs.host.git_folders import git_folders


def written_folders(workspace: str, mounts: Iterable[Mount]) -> tuple[list[str], list[str]]:
    """Return the writable repositories outside the workspace, and the other writable paths."""
    sources = sorted({os.path.realpath(mount.source) for mount in mounts if mount.writable})
    repositories: list[str] = []
    others: list[str] = []
    for source in sources:
        if any(within(source, top) for top in (workspace, *repositories)):
            continue
        is_repository = not within(workspace, source) and git_folders(source)
        (repositories if is_repository else others).append(source)
    return repositories, others


def register(owner: WorkspaceCopy, mounts: Iterable[Mount]) -> list[WorkspaceCopy]:
    """Give each writable repository a copy, with no files yet, and return all that `owner` has."""
    for repository in written_folders(owner.workspace, mounts)[0]:
        with files.locked(owner.folder):
            if not any(within(repository, known.workspace) for known in owner.companions()):
                owner.new_companion(repository).save()
    return owner.companions()
