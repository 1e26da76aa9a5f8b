"""The caller's package caches, which the agent can use and write without changing them.

Each is covered by an overlay, whose upper layer is in the agent's own state. So an offline build
finds what the user has downloaded, and nothing that the agent writes reaches the user's builds.

Sandboxes that run at the same time do not see each other's downloads. Files that the user adds to a
cache may not appear in a sandbox that is already running. A cache's folder that the user made
cannot be renamed inside, and a file of another owner cannot be changed.

If the state directory cannot hold an overlay, as on a container's root filesystem, the writes stay
in memory. If the kernel allows no overlay (before Linux 5.11), the agent gets an empty cache.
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
from cortexfs.sandbox import restrictions
from cortexfs.sandbox.monitor import Monitor
from cortexfs.sandbox.spec import Bind, Overlay, SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView


class _PackageCache(NamedTuple):
    variable: str
    """Empty for a tool that is led to it by a link in the agent's home."""
    default: str
    parts: tuple[str, ...] = ()
    """The folders that hold packages, if logs or credentials are kept beside them."""
    logins: tuple[str, ...] = ()
    """Patterns for the files, and folders of files, in which the tool records its requests."""


def _in_git(folders: str) -> tuple[str, ...]:
    return tuple(f"{folders}/{name}" for name in ("config", "FETCH_HEAD", "logs/HEAD"))


_OF_VENVS = ("*/pip.conf", "*/lib/*/site-packages//*/direct_url.json")
_RECORDED = ("PRE_COMMIT_HOME", "POETRY_CACHE_DIR", "YARN_GLOBAL_FOLDER", "WORKON_HOME")
_CACHES = (
    _PackageCache("PIP_CACHE_DIR", "{cache}/pip", logins=("http", "http-v2")),
    _PackageCache(
        "UV_CACHE_DIR",
        "{cache}/uv",
        logins=(
            *_in_git("git-v*/*/*/.git"),
            *_in_git("git-v*/*/*/*/.git"),
            "simple-v*",
            "wheels-v*",
        ),
    ),
    _PackageCache(
        "POETRY_CACHE_DIR",
        "{cache}/pypoetry",
        logins=(
            "cache/repositories/*/_http",
            *_in_git("virtualenvs/*/src/*/.git"),
            *(f"virtualenvs/{pattern}" for pattern in _OF_VENVS),
        ),
    ),
    _PackageCache("WORKON_HOME", "{data}/virtualenvs", logins=_OF_VENVS),
    _PackageCache("", "{cache}/pyright-python"),
    _PackageCache(
        "PRE_COMMIT_HOME",
        "{cache}/pre-commit",
        logins=("db.db", "*.log", "patch*", *_in_git("*/.git")),
    ),
    _PackageCache(
        "PREK_HOME", "{cache}/prek", logins=("*.log", "repos/*/.prek*", *_in_git("repos/*/.git"))
    ),
    _PackageCache(
        "npm_config_cache",
        "{home}/.npm",
        ("_cacache", "_npx"),
        ("_cacache/index-v5", "_npx/*/package*.json"),
    ),
    _PackageCache("", "{cache}/pnpm"),
    _PackageCache("", "{data}/pnpm/.tools"),
    _PackageCache(
        "YARN_CACHE_FOLDER",
        "{cache}/yarn",
        logins=(
            "v*//*/node_modules/*/.yarn-metadata.json",
            "v*//*/node_modules/@*/*/.yarn-metadata.json",
        ),
    ),
    _PackageCache("YARN_GLOBAL_FOLDER", "{home}/.yarn/berry"),
    _PackageCache("COREPACK_HOME", "{cache}/node/corepack"),
    _PackageCache("BUN_INSTALL_CACHE_DIR", "{home}/.bun/install/cache", logins=_in_git("*.git")),
    _PackageCache("DENO_DIR", "{cache}/deno", ("remote", "npm", "deps", "gen"), ("remote", "deps")),
    _PackageCache("", "{cache}/node-gyp"),
    _PackageCache("", "{cache}/prisma"),
    _PackageCache("", "{cache}/electron"),
    _PackageCache("PLAYWRIGHT_BROWSERS_PATH", "{cache}/ms-playwright"),
    _PackageCache("PUPPETEER_CACHE_DIR", "{home}/.cache/puppeteer"),
    _PackageCache("CYPRESS_CACHE_FOLDER", "{cache}/Cypress"),
    _PackageCache("SE_CACHE_PATH", "{home}/.cache/selenium"),
    _PackageCache(
        "CARGO_HOME",
        "{home}/.cargo",
        ("registry", "git"),
        (*_in_git("git/db/*"), *_in_git("registry/index/*/.git"), "registry/index/*/config.json"),
    ),
    _PackageCache(
        "GOMODCACHE", "{go}/pkg/mod", logins=(*_in_git("cache/vcs/*"), "cache/vcs/*.info")
    ),
    _PackageCache("GOCACHE", "{cache}/go-build"),
    _PackageCache("GOLANGCI_LINT_CACHE", "{cache}/golangci-lint"),
    _PackageCache("CCACHE_DIR", "{cache}/ccache", logins=("ccache.conf",)),
    _PackageCache("CCACHE_DIR", "{home}/.ccache", logins=("ccache.conf",)),
    _PackageCache("SCCACHE_DIR", "{cache}/sccache"),
    _PackageCache("ZIG_GLOBAL_CACHE_DIR", "{cache}/zig"),
    _PackageCache("MAVEN_USER_HOME", "{home}/.m2", ("wrapper",)),
    _PackageCache("MAVEN_REPOSITORY", "{home}/.m2/repository"),
    _PackageCache("GRADLE_USER_HOME", "{home}/.gradle", ("caches", "wrapper", "jdks")),
    _PackageCache("NUGET_PACKAGES", "{home}/.nuget/packages"),
    _PackageCache("COMPOSER_CACHE_DIR", "{cache}/composer", ("files", "repo")),
)


class FoundCaches(NamedTuple):
    """The caller's caches, and how each tool learns where its own is."""

    variables: dict[str, str]
    links: dict[str, str]
    """By a path in the agent's home, the folder to which it leads."""
    folders: list[str]
    logins: dict[str, tuple[str, ...]]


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


def find(view: HostView, settings: dict[str, str]) -> FoundCaches:
    places = {
        "home": view.home,
        "cache": settings.get("XDG_CACHE_HOME", f"{view.home}/.cache"),
        "data": settings.get("XDG_DATA_HOME", f"{view.home}/.local/share"),
        "go": settings.get("GOPATH", f"{view.home}/go").split(":")[0],
    }
    found, folders = FoundCaches({}, {}, [], {}), []
    for variable, default, parts, logins in _CACHES:
        named = settings.get(variable) or settings.get(variable.upper())
        path = named or default.format(**places)
        real = view.resolve(path)
        if os.path.isdir(real) and view.may_show(real) and not view.is_broad(real):
            if variable:
                # pre-commit and Poetry have recorded the path as it was spelt, with its links.
                found.variables[variable] = path if variable in _RECORDED else real
            else:
                found.links[default.format(cache=".cache", data=".local/share")] = real
            found.logins[real] = logins
            view.scratch |= {real} if parts else set()
            wanted = [f"{real}/{part}" for part in parts] or [real]
            folders += [view.resolve(p) if os.path.lexists(p) else p for p in wanted]
        elif variable and path.startswith("/") and view.is_writable(view.trace(path)[0]):
            found.variables[variable] = path
    return found._replace(folders=list(dict.fromkeys(filter(view.may_show, folders))))


def add(spec: SandboxSpec, folders: list[str]) -> None:
    """Make these cache folders writable.

    One that the user lacks is the agent's alone, and so is each where we may not mount an overlay.
    """
    if not folders:
        return
    spec.monitors.append(layers := CacheLayers(spec))
    for folder in folders:
        store = layers.store(folder)
        if os.path.isdir(folder) and restrictions.can_premount(spec.instance):
            spec.overlays.append(Overlay(folder, store))
            spec.steps.append(Bind(folder, folder, writable=True))
        else:
            spec.steps.append(Bind(f"{store}/upper", folder, writable=True, own=True))
