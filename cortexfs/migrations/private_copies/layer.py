"""Lay the entries of an old layer over a folder of the new copy."""

import os
import stat
from collections.abc import Sequence

from cortexfs.abi.errors import CtxError
from cortexfs.copies.store import is_whiteout
from cortexfs.host import files
from cortexfs.host.tree_copy import copy_file
from cortexfs.host.trees import remove_tree
from cortexfs.migrations.private_copies.old_copy import OldCopy


def _copy_file(source: str, target: str) -> None:
    folder, name = os.path.split(source)
    with (
        files.open_folder(None, folder) as origin,
        files.open_folder(None, os.path.dirname(target)) as destination,
    ):
        if not copy_file(origin, destination, os.fsencode(name)):
            raise CtxError("EIO", f"{name} cannot be read")


def lay_entry(old: OldCopy, path: bytes, target: str, lower: Sequence[str] = ()) -> None:
    """Put one entry at `target`. `lower` has the places that an overlay would show beneath that.

    The folders above it must have been laid, which leaves no link on the way to either side.
    """
    info = old.entries[path]
    is_folder = stat.S_ISDIR(info.st_mode)
    is_merged = is_folder and path not in old.opaque and files.is_folder(target)
    if not is_merged and os.path.lexists(target):
        remove_tree(target)
    must_hide = old.covers(path) and any(map(os.path.lexists, lower))
    if is_folder:
        if not is_merged:
            os.mkdir(target)
        os.chmod(target, info.st_mode & 0o777 | 0o700)
        if must_hide:
            os.setxattr(target, "user.overlay.opaque", b"y")
    elif not is_whiteout(info):
        _copy_file(old.place_of(path), target)
    elif must_hide:
        os.mknod(target, stat.S_IFCHR, 0)
