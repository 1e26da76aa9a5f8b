"""Limits on a sandbox's memory, processes and temporary space, and the notes that name them.

bwrap sizes each tmpfs. The other two limits are applied from outside, once the sandbox's first
processes run and before any call: by a cgroup where we have one, and otherwise by rlimits. Set
before bwrap, RLIMIT_NPROC would count all the user's processes, and not only the sandbox's.

If a call leaves so many processes behind that the next one could not work, those that started
during the call are killed.

A command cannot raise these limits or leave its cgroup. Each value is read back from the kernel,
and an rlimit is used wherever a controller is missing.

Before Linux 5.14, `RLIMIT_NPROC` counts all of the user's processes.

The sandbox's own processes count: about five processes and threads. Their memory mostly does not.

The kernel may end the whole sandbox for want of memory if temporary files fill `memory`, or if root
runs the agent and no command is larger than the sandbox's first process. The call still gets its
note, and the next one starts a new sandbox.

`tmp` bounds the data in a tmpfs, not its number of files. The kernel allows one file for every two
pages of RAM. Each takes about 1K, which only a cgroup counts.

Limits on the unit, such as systemd's default `TasksMax`, hold as well, for all its sandboxes
together.
"""

import os
import resource
import signal
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from cortexfs.abi.limits import MIB
from cortexfs.host import procfs
from cortexfs.sandbox import limit_signs
from cortexfs.sandbox.limit_signs import shows
from cortexfs.sandbox.limit_values import Limits, format_limit
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import SandboxSpec, Tmpfs
from cortexfs.service import cgroups
from cortexfs.service.activation import log
from cortexfs.tools.protocol import Result

_CONTROLLERS = {"memory": "memory", "processes": "pids"}
# The counter in a controller's `events` file that rises when its limit refuses something.
_COUNTERS = {"memory": "oom", "processes": "max"}
_RLIMITS = {"memory": resource.RLIMIT_DATA, "processes": resource.RLIMIT_NPROC}
# With fewer free than this, the next command could not run a pipeline.
_SPARE_PROCESSES = 5
_MAX_STOP_ROUNDS = 50
_DYING_SECONDS = 2


def add(spec: SandboxSpec) -> None:
    spec.tmpfs_bytes = spec.policy.limits["tmp"]
    spec.monitors += [ProcessLimits(spec.policy.limits), TmpfsLimits(spec)]


def _note(limits: Limits, key: str, what_happened: str) -> Note:
    text = f"{what_happened} the sandbox's limit {format_limit(key, limits[key])}"
    command = limits.command_to_double(key)
    return Note(f"{text}; the user can raise it: {command}" if command else text)


def limit_cgroup(cgroup: Path, limits: Limits) -> list[str]:
    """Write the limits to a cgroup, and return the keys of those that it then reports."""
    held = []
    for key, controller in _CONTROLLERS.items():
        with suppress(OSError, ValueError):  # The controller may not have been delegated.
            (file := cgroup / f"{controller}.max").write_text(str(limits[key]))
            if int(file.read_text()) <= limits[key]:
                held.append(key)
    with suppress(OSError):  # Otherwise a runaway would fill the swap before it was stopped.
        (cgroup / "memory.swap.max").write_text("0")
    return held


def _lower_rlimit(pid: int, which: int, value: int) -> bool:
    """Lower the hard limit too, so that nothing inside can raise it. Return whether it holds."""
    soft, hard = (
        value if old == resource.RLIM_INFINITY else min(old, value)
        for old in resource.prlimit(pid, which)
    )
    resource.prlimit(pid, which, (soft, hard))
    return 0 <= resource.prlimit(pid, which)[1] <= value


class ProcessLimits(Monitor):
    """Applies `memory` and `processes`, and notices when a call meets one of them."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self.means: dict[str, Literal["cgroup", "rlimit"]] = {}
        """How each limit holds, as read back from the kernel. One that does not hold is absent."""
        self._cgroup: Path | None = None
        self._refusals = dict.fromkeys(_COUNTERS, 0)
        self._call_began = self._init = self._first = 0
        self._dying: set[int] = set()

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        self._init = pid
        if folder := cgroups.user_folder(os.getpid()):
            # Moving a process between cgroups waits in the kernel for some milliseconds.
            await trio.to_thread.run_sync(self._apply, folder)
        else:
            self._apply(None)

    def _apply(self, folder: Path | None) -> None:
        # Nothing forks meanwhile: the first process is ready, and waits for a call.
        pids = [self._init, *procfs.idle_descendants(self._init)]
        self._first = pids[:2][-1]
        if folder:
            try:
                self._cgroup = cgroups.create(folder)
                held = limit_cgroup(self._cgroup, self._limits)
                for pid in pids:
                    cgroups.move(pid, self._cgroup)
                self.means |= dict.fromkeys(held, "cgroup")
            except OSError as error:
                log.warning("cannot give a sandbox a cgroup, so it gets rlimits: %s", error)
        # The kernel exempts root from RLIMIT_NPROC. RLIMIT_DATA counts reserved memory, of which a
        # program built with a sanitizer takes terabytes, so no value of it is a safe default.
        usable = {"processes": os.getuid() != 0, "memory": self._limits.is_set("memory")}
        for key, which in _RLIMITS.items():
            if usable[key] and key not in self.means:
                with suppress(ProcessLookupError):  # The sandbox has died, as its owner will see.
                    if all(_lower_rlimit(pid, which, self._limits[key]) for pid in pids):
                        self.means[key] = "rlimit"

    async def before_call(self) -> None:
        with trio.move_on_after(_DYING_SECONDS):
            while self._dying and self._dying.intersection(procfs.descendants(self._init)):
                await trio.sleep(0.01)
        self._dying = set()
        self._call_began = procfs.ticks()

    def after_call(self, result: Result) -> Iterator[Note]:
        yield from self._report_oom_kill()
        if self.means.get("memory") == "rlimit" and shows(limit_signs.NO_MEMORY, result):
            cause = "an allocation failed, probably since one process asked for more than"
            yield _note(self._limits, "memory", cause)
        if self._cgroup_refused("processes") or self._rlimit_refused_process(result):
            yield _note(self._limits, "processes", "processes and threads reached")
            if self._is_crowded() and self._kill_leftovers():
                yield Note("what this call left running was ended, to make room for the next")

    def after_end(self) -> Iterator[Note]:
        return self._report_oom_kill()

    def _report_oom_kill(self) -> Iterator[Note]:
        if self._cgroup_refused("memory"):
            cause = "a process was killed, as the processes and temporary files together reached"
            yield _note(self._limits, "memory", cause)

    def _cgroup_refused(self, key: str) -> bool:
        """Whether the cgroup has enforced a limit since this was last asked."""
        earlier = self._refusals[key]
        if self.means.get(key) == "cgroup":
            with suppress(OSError):
                words = Path(f"{self._cgroup}/{_CONTROLLERS[key]}.events").read_text().split()
                self._refusals[key] = int(words[words.index(_COUNTERS[key]) + 1])
        return self._refusals[key] > earlier

    def _rlimit_refused_process(self, result: Result) -> bool:
        if self.means.get("processes") != "rlimit":
            return False
        if shows(limit_signs.NO_PROCESS, result):
            return True
        # Counting the threads is slow, so it needs a reason.
        has_reason = shows(limit_signs.TRY_AGAIN, result) or self._has_many_processes()
        return has_reason and self._is_crowded()

    def _has_many_processes(self) -> bool:
        with suppress(OSError):
            count = sum(map(str.isdigit, os.listdir(f"/proc/{self._init}/root/proc")))
            return 2 * count > self._limits["processes"]
        return False

    def _is_crowded(self) -> bool:
        threads = sum(process.threads for process in procfs.process_tree(self._init))
        return threads + _SPARE_PROCESSES > self._limits["processes"]

    def _leftovers(self) -> set[int]:
        """Return the processes that started during the call, except the shell and the workers."""
        return {
            process.pid
            for process in procfs.process_tree(self._init)
            if process.started >= self._call_began
            and self._first not in (process.pid, process.parent)
        }

    def _kill_leftovers(self) -> bool:
        """Stop them all before killing any, since each death would make room for another fork."""
        stopped: set[int] = set()
        for _ in range(_MAX_STOP_ROUNDS):
            if not (running := self._leftovers() - stopped):
                break
            for pid in running:
                procfs.send_signal(pid, signal.SIGSTOP)
            stopped |= running
        for pid in stopped:
            procfs.send_signal(pid, signal.SIGKILL)
        self._dying |= stopped
        return bool(stopped)

    def close(self) -> None:
        if self._cgroup:
            cgroups.remove(self._cgroup)


class TmpfsLimits(Monitor):
    """Notices when a call fills a tmpfs, whose size is the limit `tmp`."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._spec = spec
        self._folders: dict[str, int] = {}
        self._states: dict[str, tuple[int, int]] = {}

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        for step in dict.fromkeys(self._spec.steps):
            if isinstance(step, Tmpfs) and step.writable and not step.size:
                with suppress(OSError):
                    fd = os.open(f"/proc/{pid}/root{step.target}", os.O_PATH | os.O_NOFOLLOW)
                    self._folders[step.target] = fd
                    self._states[step.target] = _state(fd)

    def sizes(self) -> dict[str, int]:
        """Return the size of each tmpfs, as the kernel reports it."""
        found = {target: os.statvfs(fd) for target, fd in self._folders.items()}
        return {target: info.f_blocks * info.f_frsize for target, info in found.items()}

    def after_call(self, result: Result) -> Iterator[Note]:
        earlier = self._states
        self._states = {target: _state(fd) for target, fd in self._folders.items()}
        changed = [target for target, state in self._states.items() if state != earlier[target]]
        full = [target for target, (free, _) in self._states.items() if not free]
        limits, failed = self._spec.policy.limits, shows(limit_signs.NO_SPACE, result)
        if full := [target for target in full if failed or target in changed]:
            yield _note(limits, "tmp", f"no space is left in {' or '.join(full)}, at")
        elif failed and changed and not self._is_disk_full():
            # Compilers and installers remove their temporary files when they fail.
            yield _note(limits, "tmp", f"{' or '.join(changed)} was probably full, at")

    def _is_disk_full(self) -> bool:
        with suppress(OSError):
            disks = map(os.statvfs, filter(None, (self._spec.workspace, self._spec.folder)))
            return any(disk.f_bavail * disk.f_frsize < 64 * MIB for disk in disks)
        return False

    def close(self) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])


def _state(folder: int) -> tuple[int, int]:
    """Return the free blocks of a tmpfs, and when an entry at its top last came or went."""
    return os.statvfs(folder).f_bavail, os.stat(folder).st_mtime_ns
