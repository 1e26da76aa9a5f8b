"""Make a copied git index describe the copied files.

git takes a file for unchanged if its inode and times are those in the index. With the user's
numbers there, git would read every file of the copy, and `git apply --index` would refuse.
`git update-index --refresh` takes as long as the copying did, so the numbers are replaced here.
"""

import hashlib
import os
import struct

from cortexfs.checkpoints.folder_cache import Stamp

_HEADER = struct.Struct(">4sII")
# ctime and mtime, each in seconds and nanoseconds; device, inode, mode, owner, group and size.
_STATUS = struct.Struct(">10I")
_EXTENDED, _32_BITS, _BILLION = 0x40, 0xFFFFFFFF, 10**9


def _read_number(index: bytearray, at: int) -> tuple[int, int]:
    """Read one of version 4's numbers. Returns it, and the offset after it."""
    number = index[at] & 0x7F
    while index[at] & 0x80:
        at += 1
        number = (number + 1) << 7 | index[at] & 0x7F
    return number, at + 1


def _restamp(
    index: bytearray, hash_size: int, copied: dict[bytes, tuple[Stamp, os.stat_result]]
) -> None:
    _, version, count = _HEADER.unpack_from(index)
    entry, name = _HEADER.size, b""
    for _ in range(count):
        flags = entry + _STATUS.size + hash_size
        at = flags + (4 if index[flags] & _EXTENDED else 2)
        if version == 4:
            dropped, at = _read_number(index, at)
            end = index.index(0, at)
            name, following = name[: len(name) - dropped] + index[at:end], end + 1
        else:
            end = index.index(0, at)
            name, following = bytes(index[at:end]), entry + (end - entry + 8 & ~7)
        if name in copied:
            stamp, info = copied[name]
            old = _STATUS.unpack_from(index, entry)
            if stamp == (old[0] * _BILLION + old[1], old[2] * _BILLION + old[3], old[9]):
                changed = divmod(info.st_ctime_ns, _BILLION)
                place = info.st_dev & _32_BITS, info.st_ino & _32_BITS
                owner = info.st_uid, info.st_gid
                _STATUS.pack_into(index, entry, *changed, *old[2:4], *place, old[6], *owner, old[9])
        entry = following


def restamp(path: str, is_sha256: bool, copied: dict[bytes, tuple[Stamp, os.stat_result]]) -> None:
    """Update each entry that described the user's file, whose stamp comes with the copy's status.

    An index that cannot be read is left to git.
    """
    algorithm = hashlib.new("sha256" if is_sha256 else "sha1", usedforsecurity=False)
    try:
        with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b") as file:
            before, index = os.fstat(file.fileno()), bytearray(file.read())
            if index[:4] != b"DIRC" or index[7] not in (2, 3, 4):
                return
            _restamp(index, algorithm.digest_size, copied)
            del index[-algorithm.digest_size :]
            algorithm.update(index)
            file.seek(0)
            file.write(index + algorithm.digest())
    except (FileNotFoundError, IndexError, ValueError, struct.error):
        return
    # git distrusts the entries that are as young as the index, and must go on doing so.
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
