"""What this machine forbids about namespaces, and what a user can do about that.

Ubuntu 24.04 lets only a program with an AppArmor profile use a user namespace. bwrap can have a
profile, but Python must not, since that would free every script. So a sandbox must be able to start
without the overlays of premount.py.
"""

import os
import shlex
import subprocess
from contextlib import suppress

import cortexfs
from cortexfs.host import containers, files
from cortexfs.host.python_commands import host_command
from cortexfs.sandbox import premount
from cortexfs.service.instance import Instance

SEE_DOCTOR = "look for the cause: ctx doctor"
LIFT_APPARMOR = "sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_PROFILE = f"{cortexfs.__path__[0]}/data/apparmor/cortexfs-bwrap"
_NAMESPACE_SIGNS = ("RTM_NEWADDR", "uid map", "new namespace")

_refused: set[str] = set()


def apparmor_restricts() -> bool:
    with suppress(OSError), open(_APPARMOR_SWITCH) as switch:
        return switch.read().strip() == "1"
    return False


def can_premount(instance: Instance) -> bool:
    """Whether our own processes may make a namespace and mount in it.

    To find out takes a process. So a yes is noted in a file, which holds until the instance starts
    again or AppArmor's switch moves, and a no is remembered by this process.
    """
    started = 0
    with suppress(OSError):
        started = os.stat(f"{instance.runtime}/instance").st_mtime_ns
    key, note = f"{started} {apparmor_restricts()}", f"{instance.status_folder()}/can-premount"
    with suppress(OSError), open(note) as file:
        if file.read() == key:
            return True
    if key in _refused:
        return False
    probe = [*host_command(premount.__name__), premount.PROBE]
    status = subprocess.run(probe, env={}, stdin=subprocess.DEVNULL, capture_output=True).returncode
    if status:
        _refused.add(key)
        return False
    with suppress(OSError):
        files.replace(note, key.encode(), durable=False)
    return True


def remedy_for(stderr: str) -> str:
    """Return what to do about a sandbox that did not start, from what it printed."""
    is_denied = "denied" in stderr or "not permitted" in stderr
    is_about_namespaces = any(sign in stderr for sign in _NAMESPACE_SIGNS)
    is_about_proc = "mount proc" in stderr
    if not (is_denied or is_about_namespaces or is_about_proc):
        return SEE_DOCTOR
    if apparmor_restricts() and not is_about_proc:
        if containers.is_container():
            return f"{containers.REMEDY}; and for AppArmor, run on its host: {LIFT_APPARMOR}"
        if "bwrap:" not in stderr:  # Only a `noexec` mount insists on premount.py.
            return f"AppArmor forbids a `noexec` mount; do without it, or run: {LIFT_APPARMOR}"
        load = f"cp {shlex.quote(_PROFILE)} /etc/apparmor.d/"
        load += " && apparmor_parser -r /etc/apparmor.d/cortexfs-bwrap"
        return f"AppArmor restricts user namespaces; to allow bwrap: sudo sh -c {shlex.quote(load)}"
    if not (is_about_namespaces or is_about_proc):
        return SEE_DOCTOR
    if is_about_proc:
        remedy = "a mount covers a part of /proc; remove it, or a unit's ProtectKernelTunables="
    else:
        remedy = (
            "user namespaces are forbidden; look at the sysctls user.max_user_namespaces and"
            " kernel.unprivileged_userns_clone, at AppArmor, and at a unit's RestrictNamespaces="
        )
    return f"{containers.REMEDY}; or else {remedy}" if containers.is_container() else remedy
