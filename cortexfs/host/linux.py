"""The Linux system calls that the standard library lacks."""

import os
import signal
import struct
from contextlib import suppress

from cortexfs.host import libc

_PIDFD_SEND_SIGNAL, _PIDFD_OPEN, _MFD_CLOEXEC = 424, 434, 1


# A Python that was built for an old glibc, as conda-forge's are, lacks the next three.
def pidfd_open(pid: int) -> int:
    """Return a descriptor of a process, which becomes readable when that ends."""
    return libc.call("syscall", _PIDFD_OPEN, pid, 0)


def pidfd_send_signal(pidfd: int, signum: signal.Signals) -> None:
    libc.call("syscall", _PIDFD_SEND_SIGNAL, pidfd, signum, 0, 0)


def memfd_create(name: str) -> int:
    """Return a descriptor of a new file that exists only in memory."""
    return libc.call("memfd_create", name.encode(), _MFD_CLOEXEC)


def reap_orphans(own_child: int = 0) -> None:
    """Collect the adopted processes that have ended, since a zombie counts as a process."""
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            if ended.si_pid == own_child:
                return
            os.waitpid(ended.si_pid, 0)


def rename(old_folder: int, old: str, new_folder: int, new: str, flags: int) -> None:
    """Call renameat2, which takes flags such as RENAME_EXCHANGE."""
    libc.call("renameat2", old_folder, os.fsencode(old), new_folder, os.fsencode(new), flags)


def sync_file_system(folder: str) -> None:
    """Put on disk all that was written to the file system that holds `folder`."""
    fd = os.open(folder, os.O_DIRECTORY)
    try:
        libc.call("syncfs", fd)
    finally:
        os.close(fd)


def birth_time(folder: int, name: str) -> float | None:
    """Return when a file was made, if its file system records that. No link is followed."""
    no_follow, wanted, answer = 0x100, 0x800, bytearray(256)
    libc.call("statx", folder, os.fsencode(name), no_follow, wanted, answer)
    given, seconds, nanoseconds = struct.unpack_from("I76xqI", answer)
    return float(seconds + nanoseconds * 1e-9) if given & wanted else None
