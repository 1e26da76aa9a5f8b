"""Removing a tree that an agent, or overlayfs, has written."""

import os
from contextlib import suppress

from cortexfs.abi.errors import CtxError


def remove_tree(path: str) -> None:
    """Remove a tree that may have locked folders, and be deeper than Python can recurse."""
    import shutil  # Those who only read a copy load this module too.
    import subprocess

    with suppress(OSError):
        os.unlink(path)
        return
    with suppress(RecursionError):
        shutil.rmtree(path, ignore_errors=True)
    if os.path.lexists(path):
        if not os.path.islink(path):  # chmod follows a link that it is given.
            subprocess.run(["chmod", "-R", "u+rwX", "--", path], capture_output=True)
        if failure := subprocess.run(["rm", "-rf", "--", path], capture_output=True).stderr:
            raise CtxError("EIO", failure.decode(errors="replace").splitlines()[0])
