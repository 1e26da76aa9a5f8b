"""The caller's package caches, which the agent can use and write without changing them.

Each is covered by an overlay, whose upper layer is in the agent's own state. So an offline build
finds what the user has downloaded, and nothing that the agent writes reaches the user's builds.
"""

import fcntl
import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cortexfs.abi.errors import CtxError
from cortexfs.abi.names import fnv1a
from cortexfs.host.files import entries
from cortexfs.host.trees import remove_tree
from cortexfs.sandbox.monitor import Monitor
from cortexfs.sandbox.spec import Bind, Overlay, SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView


class _PackageCache(NamedTuple):
    variable: str
    default: str
    parts: tuple[str, ...] = ()
    """The folders that hold packages, if logs or credentials are kept beside them."""


_CACHES = (
    _PackageCache("PIP_CACHE_DIR", "{cache}/pip"),
    _PackageCache("UV_CACHE_DIR", "{cache}/uv"),
    _PackageCache("npm_config_cache", "{home}/.npm", ("_cacache", "_npx")),
    _PackageCache("YARN_CACHE_FOLDER", "{cache}/yarn"),
    _PackageCache("COREPACK_HOME", "{cache}/node/corepack"),
    _PackageCache("CARGO_HOME", "{home}/.cargo", ("registry", "git")),
    _PackageCache("GOMODCACHE", "{go}/pkg/mod"),
    _PackageCache("GOCACHE", "{cache}/go-build"),
    _PackageCache("MAVEN_USER_HOME", "{home}/.m2", ("wrapper",)),
    _PackageCache("MAVEN_REPOSITORY", "{home}/.m2/repository"),
    _PackageCache("GRADLE_USER_HOME", "{home}/.gradle", ("caches", "wrapper", "jdks")),
)


def _discard(folder: str) -> None:
    with suppress(CtxError):  # What is left of a cache does no harm.
        remove_tree(folder)


class CacheLayers(Monitor):
    """A folder of upper layers that one sandbox has to itself while it runs.

    The kernel would let two sandboxes mount the same layer and corrupt it. So an agent has as many
    of these folders as it has had sandboxes at once, and each sandbox locks the first free one.
    """

    def __init__(self, spec: SandboxSpec) -> None:
        self._is_kept = spec.session.persistent_home
        kept = f"{spec.instance.private()}/cache/{spec.policy.agent}"
        parent = kept if self._is_kept else f"{spec.folder}/cache"
        # The layers are never synced, so they cannot be trusted after the machine has stopped.
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        for entry in entries(parent):
            if entry.name != boot:
                _discard(entry.path)
        for number in itertools.count():
            self.folder = f"{parent}/{boot}/{number}"
            os.makedirs(self.folder, 0o700, exist_ok=True)
            self._lock = open(f"{self.folder}/lock", "w")  # noqa: SIM115
            with suppress(BlockingIOError):
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            self._lock.close()
        # A sandbox that was killed has left these, and the kernel refuses to use them again.
        self._clear_work_folders()

    def store(self, cache: str) -> str:
        """Return the folder for what the agent writes to one cache."""
        folder = f"{self.folder}/{os.path.basename(cache)}-{fnv1a(cache)}"
        os.makedirs(f"{folder}/upper", exist_ok=True)
        return folder

    def _clear_work_folders(self) -> None:
        for store in entries(self.folder):
            _discard(f"{store.path}/work")

    def close(self) -> None:
        if self._is_kept:
            self._clear_work_folders()
        else:
            _discard(self.folder)
        self._lock.close()


def find(view: HostView, settings: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Return the variables that name the caller's caches, and the folders to make writable."""
    places = {
        "home": view.home,
        "cache": settings.get("XDG_CACHE_HOME", f"{view.home}/.cache"),
        "go": settings.get("GOPATH", f"{view.home}/go").split(":")[0],
    }
    variables, folders = {}, []
    for variable, default, parts in _CACHES:
        path = settings.get(variable) or settings.get(variable.upper()) or default.format(**places)
        real = view.resolve(path)
        if os.path.isdir(real) and view.may_show(real) and not view.is_broad(real):
            variables[variable] = real
            view.scratch |= {real} if parts else set()
            wanted = [f"{real}/{part}" for part in parts] or [real]
            folders += [view.resolve(p) if os.path.lexists(p) else p for p in wanted]
        elif path.startswith("/") and view.is_writable(view.trace(path)[0]):
            variables[variable] = path
    return variables, list(dict.fromkeys(filter(view.may_show, folders)))


def add(spec: SandboxSpec, folders: list[str]) -> None:
    """Make these cache folders writable. One that the user lacks is the agent's alone."""
    if not folders:
        return
    spec.monitors.append(layers := CacheLayers(spec))
    for folder in folders:
        store = layers.store(folder)
        if os.path.isdir(folder):
            spec.overlays.append(Overlay(folder, store))
            spec.steps.append(Bind(folder, folder, writable=True))
        else:
            spec.steps.append(Bind(f"{store}/upper", folder, writable=True, own=True))
