"""Runs beside a sandbox, and adds mounts to it on request. bwrap can mount only at its start.

It joins the user namespace that owns the sandbox's mounts, and so needs no privilege. It stays out
of the sandbox's process namespace, where nothing can see it.

Usage: remount.py PID. Each line of input is a list of [SOURCE, TARGET, WRITABLE] in JSON, with the
sandbox's paths. Each is answered by an empty line, and a failure ends the program.
"""

import ctypes
import fcntl
import json
import os
import struct
import sys

_NS_GET_USERNS = 0xB701
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_RESOLVE_NO_SYMLINKS, _TREE_CLONE, _READ_ONLY, _BOTH_PATHS_EMPTY = 0x4, 0x1, 0x1, 0x44

_libc = ctypes.CDLL(None, use_errno=True)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _syscall(*arguments: int | bytes) -> int:
    words = (ctypes.c_long(word) if isinstance(word, int) else word for word in arguments)
    return _checked(_libc.syscall(*words))


def _open(path: str) -> int:
    how = struct.pack("3Q", os.O_PATH, 0, _RESOLVE_NO_SYMLINKS)
    return _syscall(_OPENAT2, _AT_FDCWD, os.fsencode(path), how, len(how))


def _bind(source: str, target: str, writable: bool) -> None:
    opened = []
    try:
        opened.append(_open(source))
        opened.append(_open(target))
        whole = _AT_EMPTY_PATH | _AT_RECURSIVE
        opened.append(tree := _syscall(_OPEN_TREE, opened[0], b"", whole | _TREE_CLONE))
        change = struct.pack("4Q", *((0, _READ_ONLY) if writable else (_READ_ONLY, 0)), 0, 0)
        _syscall(_MOUNT_SETATTR, tree, b"", whole, change, len(change))
        _syscall(_MOVE_MOUNT, tree, b"", opened[1], b"", _BOTH_PATHS_EMPTY)
    except FileNotFoundError:
        pass  # It is gone again, or below a mask. Its next appearance is reported too.
    finally:
        for fd in opened:
            os.close(fd)


def main() -> None:
    try:
        mounts = os.open(f"/proc/{sys.argv[1]}/ns/mnt", os.O_RDONLY)
        # Nothing may be imported after this: the files are then the sandbox's.
        sys.path.clear()
        for namespace in (fcntl.ioctl(mounts, _NS_GET_USERNS), mounts):
            _checked(_libc.setns(namespace, 0))
        for line in sys.stdin.buffer:
            for source, target, writable in json.loads(line):
                _bind(source, target, writable)
            os.write(1, b"\n")
    except OSError as error:
        os.write(1, f"{error.strerror}\n".encode())


if __name__ == "__main__":
    main()
