"""Starting bwrap on a `SandboxSpec`."""

import marshal
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import cache

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import within
from cortexfs.abi.text import one_line
from cortexfs.sandbox import etc, plan, premount, seccomp
from cortexfs.sandbox.spec import Bind, SandboxSpec, Step
from cortexfs.service.lifecycle import SYSTEM_PATH

_APPARMOR_SIGNS = ("RTM_NEWADDR", "setting up uid map", "create new namespace")


def _bwrap() -> str:
    if program := shutil.which("bwrap", path=SYSTEM_PATH) or shutil.which("bwrap"):
        return program
    raise CtxError(
        "ENXIO", "bwrap is not installed, and no tool runs without it", "install bubblewrap"
    )


@cache
def _binds_descriptors(bwrap: str) -> bool:
    return b"--bind-fd" in subprocess.run([bwrap, "--help"], capture_output=True).stdout


def start_failure(stderr: str) -> CtxError:
    """Explain why bwrap failed, from what it printed."""
    remedy = "look for the cause: ctx doctor"
    if any(sign in stderr for sign in _APPARMOR_SIGNS):
        remedy = (
            "user namespaces are restricted; on Ubuntu, install apparmor-profiles and load"
            " /usr/share/apparmor/extra-profiles/bwrap-userns-restrict"
        )
    reason = one_line(stderr.strip().rpartition("\n")[2], 300) or "it gave no reason"
    return CtxError("ENXIO", f"the sandbox did not start: {reason}", remedy)


def _symlink_error(path: str) -> CtxError:
    return CtxError("ELOOP", f"the sandbox did not start: {path} leads through a symlink")


def _check_targets(spec: SandboxSpec, steps: list[Step]) -> None:
    """Refuse a mount point behind a link. bwrap would follow it, and an agent may have made it."""
    writable: list[Step] = []
    for step in steps:
        cover = plan.covering(writable, step.target)
        if isinstance(cover, Bind) and cover.writable:
            path = cover.host_path(step.target)
            in_copy = path
            if spec.copy and within(path, spec.workspace):
                in_copy = spec.copy.copy.layer + path.removeprefix(spec.workspace)
            if any(os.path.realpath(place) != place for place in (path, in_copy)):
                raise _symlink_error(path)
        if isinstance(step, Bind) and step.writable:
            writable.append(step)


def launch(
    spec: SandboxSpec, command: list[str], stdin: int, stdout: int
) -> subprocess.Popen[bytes]:
    """Start bwrap. Call this from a long-lived thread, since --die-with-parent follows that."""
    bwrap, steps = _bwrap(), plan.lay_out(spec)
    _check_targets(spec, steps)
    etc.make_mount_points(spec, steps)
    noexec: list[tuple[str, str]] = []
    bound: dict[int, str] = {}
    passed: list[int] = []
    with ExitStack() as closing:

        def bind(step: Bind) -> list[str]:
            flag = "--bind" if step.writable else "--ro-bind"
            fd = os.open(step.source, os.O_PATH)
            closing.callback(os.close, fd)
            # Another sandbox on the same workspace may have swapped a folder since we looked.
            if os.readlink(f"/proc/self/fd/{fd}") != step.source:
                raise _symlink_error(step.source)
            if step.noexec:
                copy = f"{spec.folder}/noexec-{len(noexec)}"
                os.mkdir(copy) if os.path.isdir(step.source) else os.mknod(copy)
                noexec.append((step.source, copy))
                return [flag, copy, step.target]
            if not _binds_descriptors(bwrap):
                return [flag, step.source, step.target]
            bound[fd] = step.source
            return [f"{flag}-fd", str(fd), step.target]

        def in_memory(data: bytes) -> str:
            passed.append(fd := os.memfd_create("bwrap"))
            closing.callback(os.close, fd)
            os.pwrite(fd, data, 0)
            return str(fd)

        rules = seccomp.program()
        words = ["--seccomp", in_memory(rules)] if rules else ["--disable-userns"]
        words += plan.arguments(spec, steps, bind)
        # Pass the arguments in a file, since the sandbox can read bwrap's command line in /proc/1.
        listed = in_memory(b"".join(os.fsencode(word) + b"\0" for word in words))
        before = []
        namespaces = spec.copy.namespaces if spec.copy else []
        if namespaces or spec.overlays or noexec:
            work = (namespaces, [*map(tuple, spec.overlays)], noexec, bound, spec.tmpfs_bytes)
            before = [sys.executable, "-IS", premount.__file__, in_memory(marshal.dumps(work))]
        return subprocess.Popen(
            [*before, bwrap, "--args", listed, *command],
            env={},
            cwd="/",
            stdin=stdin,
            stdout=stdout,
            stderr=subprocess.PIPE,
            pass_fds=[*passed, *bound, *namespaces],
        )
