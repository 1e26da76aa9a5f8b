"""The cgroup (v2) that systemd has delegated to a service, in which its sandboxes get their own.

    cortexfs-agent@coder.service/     delegated to us, and left without processes
      cortexfs-1000/                  one folder for each user, which that user owns
        services/                     the user's runtime, or the dispatcher or supervisor
        sandbox-PID-RANDOM/           one for each sandbox of the process PID

The kernel lets a cgroup have either processes or controllers for its children, hence `services`.
Moving a process needs write access to the common ancestor, hence the folder for each user. A
process finds that folder from the name of its own cgroup, so nothing has to be passed to it.

To check that the kernel enforces the limits, boot a kernel whose controllers are on cgroup v2, as
in QEMU. Make a cgroup with the `memory` and `pids` controllers, and set its `user.delegate`
attribute to 1. In it, call `claim`, and start a `Sandbox` with `memory=200M` and `processes=32`: as
a plain user, as root, and as a user that root has changed to. Allocate 300M, fork 60 times, and
fill /tmp. Each load should stop with its note, and leave no cgroup.
"""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.errors import CtxError
from cortexfs.service import units
from cortexfs.service.activation import log
from cortexfs.service.instance import Instance

_CONTROLLERS = ("memory", "pids")


def _cgroup_of(pid: int) -> Path:
    path = Path(f"/proc/{pid}/cgroup").read_text().rpartition("0::/")[2]
    return Path("/sys/fs/cgroup", path.removesuffix("\n"))


def user_folder(pid: int) -> Path | None:
    """Return where a process of this user may make cgroups, if it has such a place."""
    with suppress(OSError):
        cgroup = _cgroup_of(pid)
        if cgroup.parts[-2:] == (f"cortexfs-{os.getuid()}", "services") and cgroup.is_dir():
            return cgroup.parent
    return None


def members(cgroup: Path) -> set[int]:
    return set(map(int, (cgroup / "cgroup.procs").read_text().split()))


def move(pid: int, cgroup: Path) -> None:
    with suppress(ProcessLookupError):
        (cgroup / "cgroup.procs").write_text(str(pid))


def _is_delegated(instance: Instance, cgroup: Path) -> bool:
    """Whether systemd has handed a cgroup over. Being able to write there does not mean that."""
    with suppress(OSError):
        return os.getxattr(cgroup, "user.delegate") == b"1"
    # A user's manager does not set that mark in systemd 252.
    with suppress(CtxError):
        return units.systemctl(instance, "show", "-P", "Delegate", "--", cgroup.name) == "yes\n"
    return False


def _pass_controllers_down(cgroup: Path) -> None:
    for name in (cgroup / "cgroup.controllers").read_text().split():
        if name in _CONTROLLERS:
            (cgroup / "cgroup.subtree_control").write_text(f"+{name}")


def _make_user_folder(top: Path, uid: int) -> Path:
    folder = top / f"cortexfs-{uid}"
    (folder / "services").mkdir(parents=True, exist_ok=True)
    for path in (folder, folder / "cgroup.procs"):
        os.chown(path, uid, -1)
    return folder


def claim(instance: Instance) -> None:
    """Take over this process's cgroup, if it was delegated to us. Call it before any child starts.

    A cgroup with other processes in it, such as a container engine's, was delegated to them.
    """
    try:
        top = _cgroup_of(os.getpid())
        if user_folder(os.getpid()) or not (top / "cgroup.controllers").exists():
            return
        ours = members(top)
        # The parent is the `ctx up` that waits for a supervisor.
        if ours <= {os.getpid(), os.getppid()} and _is_delegated(instance, top):
            folder = _make_user_folder(top, os.getuid())
            for pid in ours:
                move(pid, folder / "services")
            _pass_controllers_down(top)
            _pass_controllers_down(folder)
    except OSError as error:
        log.warning("cannot use the delegated cgroup, so sandboxes get rlimits: %s", error)


def enter_user_folder(uid: int) -> None:
    """Move this process to the folder of the user that it is about to become, if it has claimed."""
    if uid != os.getuid() and (own := user_folder(os.getpid())):
        with suppress(OSError):  # The runtime then finds no folder, and uses rlimits.
            folder = _make_user_folder(own.parent, uid)
            _pass_controllers_down(folder)
            move(os.getpid(), folder / "services")


def create(folder: Path) -> Path:
    """Make a cgroup for a sandbox, and remove those that a killed process has left."""
    for old in folder.glob("sandbox-*-*"):
        if not os.path.exists(f"/proc/{old.name.split('-')[1]}"):
            remove(old)
    return Path(tempfile.mkdtemp(prefix=f"sandbox-{os.getpid()}-", dir=folder))


def remove(cgroup: Path) -> None:
    with suppress(OSError):  # If a process is still dying in it, systemd removes it with the unit.
        cgroup.rmdir()
