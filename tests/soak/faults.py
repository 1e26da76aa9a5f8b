"""The soak's faults: SIGKILL for each kind of process during each kind of work, and a full disk.

A victim is always a descendant of the instance's supervisor, or of the soak itself.
"""

import math
import os
import random
import re
import select
import signal
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.names import socket_key
from cortexfs.host import procfs
from cortexfs.host.files import closing_fd
from cortexfs.service import status_files
from cortexfs.service.sockets import GUARD, INDEXER
from soak.workload import RECOVERY_SECONDS

# The processes of docs/architecture.md, and those that they start. The first match counts.
ROLES = {
    "bwrap": r"^\S*bwrap ",
    "supervisor": r"service\.supervisor",
    "mount": r"fs\.main",
    "relay": r"^\S*ctxrelay ",
    "gateway": r"models\.gateway",
    "guard": rf"agents\.main {socket_key(GUARD)}",
    "indexer": rf"agents\.main {socket_key(INDEXER)}",
    "runtime": r"agents\.main",
    "ctxterm": r"terminal\.main",
    "command host": r"terminal\.command_host",
    "worker": r"workers\.main",
    "bridge": r"client\.bridge",
    "copy keeper": r"sandbox\.copy_keeper",
    "dispatcher": r"\.dispatcher",
    "provider proxy": r"shared\.proxy",
    "MCP server": r"^\S*python3 \S*odd\.py",
    "command": r"^(sleep \.2|curl) ",
    "ctx": r"^\S*python\S* \S*/ctx ",
}
PHASES = ("model call", "tool", "proxying", "apply", "undo")
FULL_DISK, WRITING = "full disk", "ctx, writing"


def _command_line(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ").decode("latin-1")
    return ""


def role_of(line):
    return next((role for role, pattern in ROLES.items() if re.search(pattern, line)), "")


def _role_of_process(pid, lines):
    """A sandbox's first worker is a fork of ctxterm, and has the same command line."""
    with suppress(OSError):
        parent = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
        if role_of(lines[pid]) == role_of(lines.get(parent, "")) == "ctxterm":
            return "worker"
    return role_of(lines[pid])


class Faults:
    """Injects faults into one workload, and counts them by victim and by what was going on."""

    def __init__(self, workload):
        self._workload, self._ctx = workload, workload.ctx
        self.counts, self.during = Counter(), Counter()
        workload.interrupt = self._interrupt

    def processes(self):
        """Return the command line of each process of the instance, and of each of its clients."""
        pids = procfs.descendants(os.getpid())
        if supervisor := status_files.read(str(self._ctx.runtime), "supervisor").get("pid"):
            pids += [supervisor, *procfs.descendants(supervisor)]
        return {pid: _command_line(pid) for pid in pids}

    def _phases(self, lines):
        phases = set(self._workload.streams.copy().values())
        for line in lines:
            if (role := role_of(line)) == "command":
                phases.add("tool")
            elif role == "ctx":
                phases.update(re.findall(r"/ctx agent (apply|undo) ", line))
        return phases

    def _kill(self, pid, line):
        with suppress(ProcessLookupError), closing_fd(os.pidfd_open(pid)) as pidfd:
            if _command_line(pid) == line:  # The id may have been reused since the scan.
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                return bool(select.select([pidfd], [], [], RECOVERY_SECONDS)[0])
        return False

    def _fill_disk(self):
        self._workload.full_at = math.inf
        self._ctx.sh("cat /dev/zero > $CTX_STATE/filler; sleep 1; rm $CTX_STATE/filler")
        self._workload.full_at = time.monotonic()

    def inject(self, only_new=False):
        """Inject the fault that has been tried least in the present phases, if any is under way."""
        found = self.processes()
        if not (phases := self._phases(found.values())):
            return False
        victims = [(_role_of_process(pid, found), pid) for pid in found] + [(FULL_DISK, 0)]
        random.shuffle(victims)
        role, pid = min(
            (victim for victim in victims if victim[0]),
            key=lambda victim: min(self.during[victim[0], phase] for phase in phases),
        )
        if only_new and all(self.during[role, phase] for phase in phases):
            return False
        if role == FULL_DISK:
            self._fill_disk()
        elif not self._kill(pid, found[pid]):
            return False
        self.counts[role] += 1
        self.during.update((role, phase) for phase in phases)
        if role == "supervisor":  # Only a shared instance has dispatchers and a provider proxy.
            up = "ctx up --shared" if self.counts[role] % 2 else "ctx up"
            done = self._ctx.sh(up)
            if done.returncode:  # A busy machine may need the second try that the error asks for.
                print(done.stderr, flush=True)
                assert "did not come up" in done.stderr and self._ctx.ok(up)
        return True

    def _interrupt(self, command, folder):
        """Run apply, sync or undo, and at times kill it once it writes, which a scan would miss."""
        if random.random() > 0.3:
            return self._workload.sh(command)
        unchanged = folder.stat().st_mtime_ns
        with self._ctx.popen(f"exec {command}") as process:
            deadline = time.monotonic() + RECOVERY_SECONDS
            while process.poll() is None and folder.stat().st_mtime_ns == unchanged:
                assert time.monotonic() < deadline, command
                time.sleep(0.002)
            time.sleep(random.choice((0, 0, 0.002, 0.005, 0.01, 0.02)))
            process.kill()
            out, err = process.communicate()
        assert process.returncode != 70 and "Traceback" not in err, err
        if process.returncode == -signal.SIGKILL:
            self.counts[WRITING] += 1
            self.during[WRITING, command.split()[2]] += 1
        return subprocess.CompletedProcess(command, process.returncode, out, err)

    def table(self):
        rows = [("", "faults", *PHASES)]
        for role in (*ROLES, WRITING, FULL_DISK):
            rows.append((role, self.counts[role], *(self.during[role, phase] for phase in PHASES)))
        return "\n".join(f"{row[0]:<15}" + "".join(f"{n:>12}" for n in row[1:]) for row in rows)

    def missed(self):
        return [(role, phase) for role in ROLES for phase in PHASES if not self.during[role, phase]]
