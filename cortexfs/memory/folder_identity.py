"""Recognize a folder after it was renamed, and tell it from a later one at the same path.

A folder is recognized by its inode and its time of creation. On a filesystem that records no such
time, only its path counts. In a shared space, the members' clones of one remote share a project.
"""

import os
import struct
from collections.abc import Callable
from functools import cache

from cortexfs.host import files

_AT_FDCWD = -100
_STATX_INO, _STATX_BTIME = 0x100, 0x800
_STATX_BYTES = 256
# The fields stx_mask, stx_ino and stx_btime of struct statx.
_STATX_FIELDS = struct.Struct("=I28xQ40xqI")


@cache
def _statx() -> Callable[..., int] | None:
    import ctypes

    function = getattr(ctypes.CDLL(None), "statx", None)
    if function:
        number, text = ctypes.c_int, ctypes.c_char_p
        function.argtypes = [number, text, number, ctypes.c_uint, ctypes.c_void_p]
    return function


def identity_of(folder: str) -> str:
    """Return the folder's inode and time of creation, or "" if they are not known.

    The inode alone would not do: a new folder often gets that of the one just removed. The device
    is left out, since its number may change at a reboot.
    """
    import ctypes

    wanted, buffer = _STATX_INO | _STATX_BTIME, ctypes.create_string_buffer(_STATX_BYTES)
    statx = _statx()
    if not statx or statx(_AT_FDCWD, os.fsencode(folder), 0, wanted, buffer):
        return ""
    mask, inode, seconds, nanoseconds = _STATX_FIELDS.unpack_from(buffer.raw)
    if mask & wanted != wanted or not seconds:
        return ""
    return f"{inode}-{seconds}.{nanoseconds}"


def is_inside(identity: str, parent: str) -> bool:
    """Return whether the folder with this identity is an entry of `parent`."""
    inode = identity.partition("-")[0]
    candidates = (entry.path for entry in files.entries(parent) if str(entry.inode()) == inode)
    return any(identity_of(path) == identity for path in candidates)
