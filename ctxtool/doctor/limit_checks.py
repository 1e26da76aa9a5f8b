"""The lines of `ctx doctor` on sandbox limits. A limit that cannot hold here is not a failure."""

import os
from functools import cache
from typing import NamedTuple

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.lines import format_size
from cortexfs.abi.names import socket_key
from cortexfs.abi.requests import Ping
from cortexfs.client.socket import SocketClient
from cortexfs.mcp.client.sandbox import no_tools, running
from cortexfs.sandbox.limit_values import Limits, format_limit
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.resource_limits import ProcessLimits, TmpfsLimits, limit_cgroup
from cortexfs.sandbox.spec import SandboxPolicy, SessionEnvironment
from cortexfs.service import cgroups, status_reader
from cortexfs.service.instance import Instance, require

_DEFAULTS = Limits()
_ECHO = "model/debug/echo"


class _Findings(NamedTuple):
    by_cgroup: list[str]
    by_rlimit: list[str]
    tmpfs_sizes: dict[str, int]
    remedy: str
    """How to get a cgroup."""


def _try_cgroup(instance: Instance) -> list[str] | None:
    """Return the limits that hold in a cgroup beside a real runtime, or None if it has no place."""
    # A model's runtime runs under the same unit file as an agent's, and has no jobs to resume.
    with SocketClient(instance.socket(_ECHO)) as connection:
        connection.ask(Ping())  # This wakes the runtime, and the connection keeps it awake.
        status = status_reader.read(instance.status_folder(), socket_key(_ECHO))
        if not (folder := status and cgroups.user_folder(status.pid)):
            return None
        held = limit_cgroup(cgroup := cgroups.create(folder), _DEFAULTS)
        cgroups.remove(cgroup)
        return held


async def _try_sandbox(instance: Instance) -> tuple[list[str], dict[str, int]]:
    limits = Limits.of({"": {"memory": _DEFAULTS["memory"]}})
    policy = SandboxPolicy("_doctor", frozenset(), limits=limits)
    sandbox = Sandbox(instance, policy, SessionEnvironment(persistent_home=False), no_tools)
    async with running(sandbox):
        (processes,) = (m for m in sandbox.monitors if isinstance(m, ProcessLimits))
        (tmpfs,) = (m for m in sandbox.monitors if isinstance(m, TmpfsLimits))
        return list(processes.means), tmpfs.sizes()


def _remedy(instance: Instance, has_cgroup: bool) -> str:
    if not os.path.exists("/sys/fs/cgroup/cgroup.controllers"):
        return "a cgroup needs systemd with cgroup v2, which this machine does not use"
    if has_cgroup:
        return "the runtime has a cgroup, but systemd did not give it this controller"
    if instance.shared:
        return "for a cgroup, root can install the current units: ctx service install"
    return "for a cgroup, run under systemd with the current units: ctx service install --user"


@cache
def _find(instance: Instance) -> _Findings:
    by_cgroup = _try_cgroup(require())
    remedy = _remedy(instance, by_cgroup is not None)
    return _Findings(by_cgroup or [], *trio.run(_try_sandbox, instance), remedy)


def describe(key: str, instance: Instance) -> str:
    """Say whether the default of one limit holds for this user's agents, and by what means."""
    try:
        found = _find(instance)
    except (CtxError, OSError) as error:  # Another check fails for that.
        return f"not known, since {explain(error).cause}"
    default = format_limit(key, _DEFAULTS[key])
    if key == "tmp":
        sizes = found.tmpfs_sizes.items()
        shown = ", ".join(f"{target} has {format_size(size)}" for target, size in sizes)
        return f"holds by the size of each tmpfs: {shown}" if sizes else "the sizes cannot be read"
    if key in found.by_cgroup:
        return f"holds by a cgroup for each sandbox; the default is {default}"
    if key not in found.by_rlimit:
        why = ", since rlimits do not bind root" if key == "processes" and not os.getuid() else ""
        return f"does not hold{why}; {found.remedy}"
    if key == "memory":
        return f"holds by an rlimit for each process, only where `limits` sets it; {found.remedy}"
    return f"holds by an rlimit for each sandbox; the default is {default}"
