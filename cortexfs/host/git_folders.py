"""Find a work tree's git directories.

An agent may have written the files that point to them, so a pointer alone is never believed.
"""

import os
import re

from cortexfs.abi.paths import within
from cortexfs.host.files import read_head


def git_directory(work_tree: str) -> str:
    """Return the real path of a work tree's `.git`, or of the folder that such a file names."""
    entry = os.path.realpath(f"{work_tree}/.git")
    pointer = re.match(r"gitdir: *(.+)", read_head(entry)) if os.path.isfile(entry) else None
    return os.path.realpath(os.path.join(work_tree, pointer[1].strip())) if pointer else entry


def git_folders(workspace: str) -> list[str]:
    """Return the real paths that make up the workspace's `.git`.

    One outside the workspace counts only if it points back.
    """
    entry = os.path.realpath(f"{workspace}/.git")
    if not within(entry, workspace) or not os.path.exists(entry):
        return []
    folder = git_directory(workspace)

    def leads(text: str) -> str:
        return os.path.realpath(os.path.join(folder, text.strip()))

    if folder == entry or not os.path.isdir(folder):
        return [entry]
    common = os.path.dirname(os.path.dirname(folder))
    is_worktree = os.path.basename(os.path.dirname(folder)) == "worktrees"
    # `folder` may be forged, if it was a workspace once. What is around it is not.
    is_worktree &= os.path.isfile(f"{common}/HEAD") and os.path.isdir(f"{common}/objects")
    # For a forged folder inside the workspace, `common` could be the workspace's parent.
    escapes = within(folder, workspace) and not within(common, workspace)
    if is_worktree and not escapes and leads(read_head(f"{folder}/gitdir")) == entry:
        return [entry, common]
    submodule = re.search(r"^\s*worktree *= *(.+)", read_head(f"{folder}/config"), re.MULTILINE)
    if within(folder, workspace) or (submodule and leads(submodule[1]) == workspace):
        return [entry, folder]
    return [entry]
