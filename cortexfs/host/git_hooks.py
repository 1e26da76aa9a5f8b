"""Find where a repository's git takes hooks and settings from, apart from its git directory."""

import os
from contextlib import suppress

from cortexfs.abi.autorun_paths import named_by_git
from cortexfs.abi.paths import within
from cortexfs.host import git
from cortexfs.host.git_folders import git_folders

_HOOKS = (
    *("applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit"),
    *("prepare-commit-msg", "commit-msg", "post-commit", "pre-rebase", "post-checkout"),
    *("post-merge", "pre-push", "post-rewrite", "reference-transaction", "pre-auto-gc"),
    *("post-index-change", "sendemail-validate"),
)


def _link_targets(folder: str) -> list[str]:
    with suppress(OSError):
        return [os.path.realpath(entry) for entry in os.scandir(folder) if entry.is_symlink()]
    return []


def default_hooks(git_folder: str) -> set[str]:
    """Return where a git directory's own hooks are or would be, and the targets of their links."""
    folder = os.path.realpath(f"{git_folder}/hooks")
    return {*(f"{folder}/{name}" for name in _HOOKS), *_link_targets(folder)}


def hook_paths(
    folder: str, variables: dict[str, str] | None = None, listing: bytes = b""
) -> set[str]:
    """Return the paths whose content the user's git would run or obey in a folder.

    Some may not exist. `variables` are those that tell git where the user's settings are.
    `listing` is what `git.settings` gives there, if the caller has that already.
    """
    top = folder
    while top != "/" and not os.path.lexists(f"{top}/.git"):
        top = os.path.dirname(top)
    if not os.path.lexists(f"{top}/.git"):
        top = folder
    listing = listing or git.settings(top, variables) or b""
    home = (variables or {}).get("HOME") or os.path.expanduser("~")
    own = git_folders(top)
    named = {os.path.normpath(path) for path in named_by_git(listing, top, home)}
    paths = {path for path in named if not any(within(path, inside) for inside in own)}
    for path in [path for path in paths if within(folder, path)]:  # It holds the source too.
        paths.remove(path)
        paths |= {os.path.join(path, name) for name in _HOOKS}
    paths |= {target for path in paths for target in _link_targets(path)}
    return paths.union(*(default_hooks(inside) for inside in own if os.path.isdir(inside)))
