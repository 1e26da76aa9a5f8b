"""Runs before bwrap, to make the mounts for which bwrap has no option: overlays, and noexec.

It enters new user and mount namespaces, mounts there, and executes bwrap. The host sees none of it.
Usage: premount FD BWRAP ARGUMENT..., where FD holds the arguments of `_prepare`, marshalled.
With --probe, it only finds out whether it may mount.
"""

import ctypes
import marshal
import os
import sys

PROBE = "--probe"
_NEW_USER, _NEW_MOUNTS = 0x10000000, 0x20000
_RECURSIVE_BIND = 0x1000 | 0x4000
_MOUNT_SETATTR, _AT_FDCWD, _AT_RECURSIVE, _NOEXEC = 442, -100, 0x8000, 0x8

libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result < 0:
        raise OSError(f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def mount(source: str, target: str, kind: str, flags: int = 0, options: str = "") -> None:
    words = map(os.fsencode, (source, target, kind))
    _check(libc.mount(*words, ctypes.c_ulong(flags), options.encode()), f"mount on {target}")


def _open(path: str) -> int:
    """Open a real path. Another sandbox may have swapped a folder for a link since it was found."""
    fd = os.open(path, os.O_PATH)
    if os.readlink(f"/proc/self/fd/{fd}") != path:
        raise OSError(f"{path} leads through a symlink")
    return fd


def enter_namespaces() -> None:
    uid, gid = os.getuid(), os.getgid()
    _check(libc.unshare(_NEW_USER | _NEW_MOUNTS), "create new namespaces")
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def mount_overlay(path: str, lower: list[str], upper: str, work: str, options: str) -> None:
    for folder in (upper, work):
        os.makedirs(folder, exist_ok=True)
    layers = {"lowerdir": lower, "upperdir": [upper], "workdir": [work]}
    # Descriptors spare us the escaping of commas and colons.
    named = ",".join(
        f"{key}=" + ":".join(f"/proc/self/fd/{_open(folder)}" for folder in folders)
        for key, folders in layers.items()
    )
    # Without userxattr the mount succeeds, and removing a lower folder later fails.
    mount("overlay", path, "overlay", options=f"{named},userxattr{options}")


def _mount_disposable(path: str, store: str, memory_bytes: int) -> None:
    """Cover `path` in the best way that works here. It is never left as it is."""
    layers = path, [path], f"{store}/upper", f"{store}/work"
    try:
        # Without `volatile`, unmounting syncs the whole filesystem, which can take seconds.
        mount_overlay(*layers, ",volatile")
    except OSError:
        # Overlayfs and FUSE cannot hold an upper layer. A tmpfs can.
        empty = _open(store)
        mount("tmpfs", store, "tmpfs", options=f"size={memory_bytes}")
        try:
            mount_overlay(*layers, "")
        except OSError:
            mount(f"/proc/self/fd/{empty}/upper", path, "", _RECURSIVE_BIND)


def _mount_noexec(source: str, copy: str) -> None:
    mount(f"/proc/self/fd/{_open(source)}", copy, "", _RECURSIVE_BIND)
    attributes = (ctypes.c_uint64 * 4)(_NOEXEC)
    place = (_AT_FDCWD, os.fsencode(copy), _AT_RECURSIVE)
    size = ctypes.c_size_t(ctypes.sizeof(attributes))
    _check(libc.syscall(_MOUNT_SETATTR, *place, attributes, size), "mount with noexec")


def _join_namespaces(descriptors: list[int]) -> None:
    """Enter those in which a private copy is mounted, and leave room for mounts of our own."""
    for fd in descriptors:
        _check(libc.setns(fd, 0), "enter the private copy")
        os.close(fd)
    _check(libc.unshare(_NEW_MOUNTS), "create new namespaces")


def _prepare(
    namespaces: list[int],
    overlays: list[tuple[str, str]],
    noexec: list[tuple[str, str]],
    descriptors: dict[int, str],
    memory_bytes: int,
) -> None:
    if namespaces:
        _join_namespaces(namespaces)
    else:
        enter_namespaces()
    for path, store in overlays:
        _mount_disposable(path, store, memory_bytes)
    for source, copy in noexec:
        _mount_noexec(source, copy)
    # bwrap cannot bind a descriptor from the old namespace, which would also bypass an overlay.
    for fd, path in descriptors.items():
        os.dup2(reopened := _open(path), fd)
        os.close(reopened)


def main() -> None:
    if sys.argv[1] == PROBE:
        # AppArmor grants the namespace, and refuses only what is then done in it.
        enter_namespaces()
        mount("tmpfs", "/proc", "tmpfs")
        return
    with open(int(sys.argv[1]), "rb") as file:
        arguments = marshal.load(file)
    try:
        _prepare(*arguments)
    except OSError as error:
        sys.exit(str(error))
    os.execve(sys.argv[2], sys.argv[2:], {})
