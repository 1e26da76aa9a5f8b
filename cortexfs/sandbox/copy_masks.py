"""Fitting a sandbox's protections, which are found in the real tree, to a private copy of it."""

import os
import stat
from collections.abc import Iterator

from cortexfs.abi.mounts import within
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.sandbox.masks import Masks
from cortexfs.sandbox.search import GitSearch, Search
from cortexfs.sandbox.spec import HideLists, Protection


def has_place(copy: WorkspaceCopy, protection: Protection) -> bool:
    """Whether the copy has something of the right kind at the protected path."""
    if protection.path == copy.workspace or not within(protection.path, copy.workspace):
        return True
    relative = os.path.relpath(protection.path, copy.workspace)
    if not (top := copy.top_of(relative)):
        return False
    mode = os.lstat(f"{top}/{relative}").st_mode
    is_file = protection.how == "hide-file"
    return not stat.S_ISLNK(mode) and (
        protection.how == "readonly" or is_file != stat.S_ISDIR(mode)
    )


def in_layer(
    copy: WorkspaceCopy, lists: HideLists, masks: Masks, protected: set[str]
) -> Iterator[Protection]:
    """Yield the masks for what the layer holds, but for the paths that are `protected` already."""
    layer = copy.layer
    for match in Search(layer, lists, []).below(layer):
        is_git = match.kind == "repository"
        if is_git and (os.path.islink(match.path) or not os.path.isdir(match.path)):
            continue
        for found in GitSearch(match.path).below(match.path) if is_git else [match]:
            path = copy.workspace + found.path.removeprefix(layer)
            if path not in protected and (os.path.isfile(found.path) or os.path.isdir(found.path)):
                yield from (protection._replace(path=path) for protection in masks.protect(found))
