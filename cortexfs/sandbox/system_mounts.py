"""The part of a sandbox that is the same for every agent: the system's programs, and our own."""

import glob
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from typing import NamedTuple

import cortexfs
from cortexfs.abi.errors import invalid
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.sandbox import etc
from cortexfs.sandbox.bwrap_arguments import covering
from cortexfs.sandbox.spec import Bind, Protection, SandboxSpec, Step, Symlink, Tmpfs
from cortexfs.tools.protocol import LIBRARY

_TOP = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_PROVIDED = ("proc", "dev", "sys", "tmp", "run", "home", "ctx", "workspace")
_HOST = "/run/cortexfs/host"
_PROCESSORS = "/sys/devices/system/cpu"  # Numeric libraries read it, to size their thread pools.
_PACKAGE_LISTS = ("/var/lib/dpkg", "/var/lib/rpm", "/var/lib/pacman")

# What programs say in a sandbox that has no network.
OFFLINE = lazy_pattern(
    r"Network is unreachable|Could not resolve|Couldn't connect|failure in name resolution"
    r"|Name or service not known|ENOTFOUND|EAI_AGAIN|ENETUNREACH|dns error|dial tcp|fetch failed",
    re.IGNORECASE,
)


def _bind_or_link(path: str, target: str) -> Iterator[Step]:
    if os.path.islink(path):
        yield Symlink(os.readlink(path), target)
    elif os.path.exists(path):
        yield Bind(path, target)


def system_steps(root: str, network: bool) -> Iterator[Step]:
    """Yield the system's mounts. `root` is a root filesystem, or empty for the host's /usr."""
    if root:
        if not os.path.isdir(root):
            raise invalid(f"the agent's root {root} is not a directory", "correct its `root` file")
        for name in sorted(set(os.listdir(root)).difference(_PROVIDED)):
            yield from _bind_or_link(f"{root.rstrip('/')}/{name}", f"/{name}")
        resolver = f"{root.rstrip('/')}/etc/resolv.conf"
        if network and os.path.isfile(resolver) and not os.path.islink(resolver):
            yield Bind(os.path.realpath("/etc/resolv.conf"), "/etc/resolv.conf")
        return
    for name in _TOP:
        yield from _bind_or_link(f"/{name}", f"/{name}")


class OwnCode(NamedTuple):
    """How a sandbox sees and starts our interpreter and packages."""

    steps: list[Step]
    protections: list[Protection]
    python: list[str]
    """The command that starts our interpreter in the sandbox."""
    path: list[str]


def _relocated(python: str, prefix: str) -> tuple[list[Step], list[str]]:
    """Show our interpreter under a folder of our own, and start it through its loader.

    That way it needs nothing from the sandbox's root, and reveals nothing that is near it.
    """
    with open("/proc/self/maps") as maps:
        mapped = {line.split(None, 5)[-1].strip() for line in maps if ".so" in line}
    loader = next(path for path in sorted(mapped) if os.path.basename(path).startswith("ld-"))
    wanted = [python, sysconfig.get_path("stdlib"), os.path.dirname(loader)]
    if prefix != "/usr":
        wanted += glob.glob(f"{glob.escape(prefix)}/lib/*.so*")
    steps = [step for path in wanted for step in _bind_or_link(path, _HOST + path)]
    libraries = f"{_HOST}{prefix}/lib:{_HOST}{os.path.dirname(loader)}"
    return steps, [_HOST + loader, "--library-path", libraries, _HOST + python]


@cache
def own_code(has_host_usr: bool) -> OwnCode:
    """Find our interpreter and packages, wherever they are installed."""
    python, prefix = os.path.realpath(sys.executable), os.path.realpath(sys.base_prefix)
    steps: list[Step] = []
    command = [python]
    if not (has_host_usr and within(prefix, "/usr")):
        steps, command = _relocated(python, prefix)
    sites = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    places = {f"{LIBRARY}/{n}": site for n, site in enumerate(filter(os.path.isdir, sites))}
    path = [f"{LIBRARY}/own", *places]
    for package in ("cortexfs", "tsh", "ctxtool"):
        spec = find_spec(package)
        if spec and spec.origin:
            places[f"{LIBRARY}/own/{package}"] = os.path.dirname(spec.origin)
    steps += [Bind(os.path.realpath(source), place) for place, source in places.items()]
    # The host runs this code, so it stays read-only where a workspace holds it.
    data = (f"{cortexfs.__path__[0]}/{name}" for name in ("profiles", "units"))
    ours = (*places.values(), sys.prefix, prefix, *data)
    protections = [Protection(os.path.realpath(folder), "readonly") for folder in ours]
    return OwnCode(steps, protections, command, path)


def add(spec: SandboxSpec, root: str) -> None:
    """Show the system and our own code. `root` is a root filesystem, or "" for the host's."""
    own = own_code(has_host_usr=not root)
    spec.steps += [*system_steps(root, spec.policy.network), *own.steps]
    spec.protections += own.protections
    if not root:
        etc.add(spec)


def add_defaults(spec: SandboxSpec) -> None:
    """Add what programs expect in /var and /sys, wherever the agent has no mount of its own."""
    shown = filter(os.path.isdir, (_PROCESSORS, *(() if spec.policy.root else _PACKAGE_LISTS)))
    steps: list[Step] = [Tmpfs("/var/tmp"), *(Bind(os.path.realpath(p), p) for p in shown)]
    spec.steps += [step for step in steps if not covering(spec.steps, step.target)]
