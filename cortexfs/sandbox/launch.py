"""Starting bwrap on a `SandboxSpec`, and killing it."""

import marshal
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from functools import partial

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import fnv1a
from cortexfs.abi.paths import within
from cortexfs.abi.text import one_line
from cortexfs.host import linux, procfs
from cortexfs.host.executables import find_bwrap
from cortexfs.host.file_versions import FileVersions, remembered
from cortexfs.host.files import closing_fd
from cortexfs.host.python_commands import host_command
from cortexfs.sandbox import bwrap_arguments, etc, premount, restrictions, seccomp
from cortexfs.sandbox.spec import Bind, SandboxSpec, Step

START_SECONDS = 60
_KILL_SECONDS = 5


def _binds_descriptors(bwrap: str, versions: FileVersions) -> bool:
    versions.add(bwrap)
    return b"--bind-fd" in subprocess.run([bwrap, "--help"], capture_output=True).stdout


def start_failure(stderr: str) -> CtxError:
    """Explain why bwrap failed, from what it printed."""
    reason = one_line(stderr.strip().rpartition("\n")[2], 300) or "it gave no reason"
    remedy = restrictions.remedy_for(stderr)
    return CtxError("ENXIO", f"the sandbox did not start: {reason}", remedy)


def _symlink_error(path: str) -> CtxError:
    return CtxError("ELOOP", f"the sandbox did not start: {path} leads through a symlink")


def _check_targets(spec: SandboxSpec, steps: list[Step]) -> None:
    """Refuse a mount point behind a link. bwrap would follow it, and an agent may have made it."""
    writable: list[Step] = []
    for step in steps:
        cover = bwrap_arguments.covering(writable, step.target)
        if isinstance(cover, Bind) and cover.writable:
            path = cover.host_path(step.target)
            places = [path]
            if spec.copy and within(path, tree := spec.copy.copy.tree):
                places += [top + path.removeprefix(tree) for top in spec.copy.copy.lower_layers]
            if any(os.path.realpath(place) != place for place in places):
                raise _symlink_error(path)
        if isinstance(step, Bind) and step.writable:
            writable.append(step)


def launch(spec: SandboxSpec, command: list[str], sockets: list[int]) -> subprocess.Popen[bytes]:
    """Start bwrap. The command inherits `sockets`, and gets their numbers as its arguments.

    Call this from a long-lived thread, since --die-with-parent follows that.
    """
    bwrap, steps = find_bwrap(), bwrap_arguments.lay_out(spec)
    kept = f"{spec.instance.status_folder()}/bwrap-{fnv1a(bwrap)}"
    binds_descriptors = remembered(kept, partial(_binds_descriptors, bwrap))
    _check_targets(spec, steps)
    etc.make_mount_points(spec, steps)
    noexec: list[tuple[str, str]] = []
    bound: dict[int, str] = {}
    passed: list[int] = []
    namespaces = spec.copy.namespaces if spec.copy else []
    with ExitStack() as closing:

        def bind(step: Bind) -> list[str]:
            flag = "--bind" if step.writable else "--ro-bind"
            source = step.source
            if namespaces and spec.copy and within(source, spec.copy.copy.tree):
                # Only the overlay has it all. premount opens it there.
                source = spec.copy.copy.tree
            fd = os.open(source, os.O_PATH)
            closing.callback(os.close, fd)
            # Another sandbox on the same workspace may have swapped a folder since we looked.
            if os.readlink(f"/proc/self/fd/{fd}") != source:
                raise _symlink_error(step.source)
            if step.noexec:
                copy = f"{spec.folder}/noexec-{len(noexec)}"
                if os.path.isdir(step.source):
                    os.mkdir(copy)
                else:
                    os.mknod(copy)
                noexec.append((step.source, copy))
                return [flag, copy, step.target]
            if not binds_descriptors:
                return [flag, step.source, step.target]
            bound[fd] = step.source
            return [f"{flag}-fd", str(fd), step.target]

        def in_memory(data: bytes) -> str:
            passed.append(fd := linux.memfd_create("bwrap"))
            closing.callback(os.close, fd)
            os.pwrite(fd, data, 0)
            return str(fd)

        rules = seccomp.program()
        words = ["--seccomp", in_memory(rules)] if rules else ["--disable-userns"]
        words += bwrap_arguments.arguments(spec, steps, bind, in_memory)
        # Pass the arguments in a file, since the sandbox can read bwrap's command line in /proc/1.
        listed = in_memory(b"".join(os.fsencode(word) + b"\0" for word in words))
        before = []
        if namespaces or spec.overlays or noexec:
            work = (namespaces, [*map(tuple, spec.overlays)], noexec, bound, spec.tmpfs_bytes)
            before = [*host_command(premount.__name__), in_memory(marshal.dumps(work))]
        return subprocess.Popen(
            [*before, bwrap, "--args", listed, *command, *map(str, sockets)],
            env={},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            pass_fds=[*sockets, *passed, *bound, *namespaces],
        )


async def _freeze(pid: int) -> None:
    """Stop a child of ours, and wait until it has stopped or ended."""
    os.kill(pid, signal.SIGSTOP)
    while not os.waitid(os.P_PID, pid, os.WSTOPPED | os.WEXITED | os.WNOHANG | os.WNOWAIT):
        await trio.sleep(0.001)


async def kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a sandbox, and return only when none of its processes is left."""
    with process, trio.move_on_after(_KILL_SECONDS, shield=True):
        try:
            if not procfs.idle_descendants(process.pid):
                # bwrap may be about to fork, and a child that it never released would wait forever.
                await _freeze(process.pid)
            # bwrap's child is the sandbox's init, whose exit waits for all the others.
            for pid in procfs.idle_descendants(process.pid)[:1]:
                with suppress(ProcessLookupError), closing_fd(linux.pidfd_open(pid)) as init:
                    linux.pidfd_send_signal(init, signal.SIGKILL)
                    await trio.lowlevel.wait_readable(init)
        finally:
            process.kill()
