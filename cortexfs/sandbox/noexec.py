"""Runs before bwrap when a mount line says noexec, for which bwrap has no option.

In new namespaces, it binds each source with the noexec flag, and then executes bwrap.
Usage: noexec.py SOURCE COPY [SOURCE COPY]... -- BWRAP ARGUMENT...
"""

import ctypes
import os
import struct
import sys

_NEW_USER_AND_MOUNTS = 0x10000000 | 0x20000
_RECURSIVE_BIND = 0x1000 | 0x4000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _NOEXEC = 442, -100, 0x8000, 0x8


def _check(result: int) -> None:
    if result < 0:
        sys.exit(f"cannot mount with noexec: {os.strerror(ctypes.get_errno())}")


def main() -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    cut = sys.argv.index("--")
    maps = {"setgroups": "deny", "uid_map": f"{os.getuid()} {os.getuid()} 1"}
    maps["gid_map"] = f"{os.getgid()} {os.getgid()} 1"
    _check(libc.unshare(_NEW_USER_AND_MOUNTS))
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    paths = [os.fsencode(path) for path in sys.argv[1:cut]]
    attributes = struct.pack("4Q", _NOEXEC, 0, 0, 0)
    for source, copy in zip(paths[::2], paths[1::2], strict=True):
        _check(libc.mount(source, copy, None, ctypes.c_ulong(_RECURSIVE_BIND), None))
        size = ctypes.c_size_t(len(attributes))
        _check(libc.syscall(_MOUNT_SETATTR, _AT_FDCWD, copy, _AT_RECURSIVE, attributes, size))
    os.execve(sys.argv[cut + 1], sys.argv[cut + 1 :], {})


if __name__ == "__main__":
    main()
