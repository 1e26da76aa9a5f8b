"""Recognizing a git directory of any name, as git does when it is run in or below one."""

import os

from cortexfs.host.files import read, read_head
from cortexfs.host.git_hooks import default_hooks

# A folder becomes a git directory when the last of these appears in it.
PARTS = ("HEAD", "objects", "refs", "commondir")
# These run in a repository that is pushed to.
_RECEIVING_HOOKS = (
    *("pre-receive", "update", "proc-receive", "post-receive", "post-update", "push-to-checkout"),
)


def is_git_directory(folder: str) -> bool:
    head, objects, refs, common = (os.path.lexists(f"{folder}/{name}") for name in PARTS)
    return head and (common or (objects and refs))


def common_directory(folder: str) -> str:
    """Return the folder from which a git directory takes its config and hooks."""
    named = read_head(f"{folder}/commondir").rstrip("\r\n")
    return os.path.realpath(os.path.join(folder, named)) if named else folder


def has_odd_pointer(folder: str) -> bool:
    """Whether its `commondir` is not what git writes, so that git may resolve it differently."""
    path = f"{os.path.realpath(folder)}/commondir"
    return os.path.lexists(path) and read(path, 16) not in (b"", b"../..\n")


def hooks(folder: str) -> list[str]:
    """Return where a git directory's hooks would be, without the targets of their links."""
    own = os.path.realpath(f"{folder}/hooks")
    usual = [path for path in default_hooks(folder) if os.path.dirname(path) == own]
    return usual + [f"{own}/{name}" for name in _RECEIVING_HOOKS]
