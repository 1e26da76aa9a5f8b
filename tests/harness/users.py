"""Provide a user without root, in a mount namespace where it can use FUSE and this checkout."""

import os
import shlex
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cortexfs

UID = 4711


@dataclass
class User:
    uid: int
    prefix: list[str]


def as_uid(uid, groups=()):
    """Return a command prefix that changes to this identity."""
    extra = f"--groups={','.join(map(str, groups))}" if groups else "--clear-groups"
    return ["setpriv", f"--reuid={uid}", f"--regid={uid}", extra]


def _opened_up(scratch):
    """Return commands that mount a traversable tmpfs over each private folder above our code."""
    needed = sorted({Path(cortexfs.__path__[0]).parent, Path(sys.prefix), Path(sys.base_prefix)})
    closed = {
        next((up for up in reversed(path.parents) if not up.stat().st_mode & stat.S_IXOTH), None)
        for path in needed
    } - {None}
    hidden = [path for path in needed if closed.intersection(path.parents)]
    for number, path in enumerate(hidden):
        yield f"mkdir {scratch}/{number}; mount --bind {shlex.quote(str(path))} {scratch}/{number}"
    for folder in closed:
        yield f"mount -t tmpfs -o mode=755 none {shlex.quote(str(folder))}"
    for number, path in enumerate(map(shlex.quote, map(str, hidden))):
        yield f"mkdir -p {path}; mount --bind {scratch}/{number} {path}"


@contextmanager
def unprivileged():
    """Yield a user without root, or None if we already are one. The host is not changed."""
    if os.getuid() != 0:
        yield None
        return
    with tempfile.TemporaryDirectory() as scratch:
        script = [
            f"umask 022; mount -t tmpfs none {scratch}",
            f"mknod -m 666 {scratch}/fuse c 10 229; mount --bind {scratch}/fuse /dev/fuse",
            f"echo tester:x:{UID}:{UID}::/none:/bin/sh | cat /etc/passwd - >{scratch}/passwd",
            f"mount --bind {scratch}/passwd /etc/passwd",
            *_opened_up(scratch),
            "echo ready; exec cat",
        ]
        command = ["unshare", "--mount", "--propagation=private", "sh", "-ec", "\n".join(script)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
            assert holder.stdout.readline() == b"ready\n"
            yield User(UID, ["nsenter", f"--target={holder.pid}", "--mount", *as_uid(UID)])
