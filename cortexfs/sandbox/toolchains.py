"""The caller's active toolchains, found from its PATH.

Only the parts that hold programs and libraries are shown, never a whole home of a tool, since
credentials are beside them (~/.cargo/credentials.toml, a Node's etc/npmrc, a venv's pip.conf).
"""

import glob
import os
import re
from dataclasses import dataclass, field

from cortexfs.abi.mounts import within
from cortexfs.sandbox.spec import WORKSPACE, Bind, Protection, SandboxSpec, Step, Symlink
from cortexfs.sandbox.workspace import read_head
from cortexfs.service.instance import user_home

# What shows that a folder is an installation. Without one of these it is never bound.
_PYTHON = ("lib/python3*/os.py",)
_MARKS = (*_PYTHON, "lib/node_modules", "include/node", "pkg/tool", "lib/rustlib")
_PARTS = ("bin", "lib", "lib64", "libexec", "include", "share", "ssl", "pyvenv.cfg")
_GO_PARTS = ("pkg", "src", "go.env", "VERSION")
_PYENV_PARTS = ("bin", "shims", "versions", "libexec", "pyenv.d", "plugins", "version")
_PROGRAMS = re.compile(r"python[0-9.]*|pip3?|uvx?|node|np[mx]|corepack|pnpm|yarn|go|gofmt|rustc")
SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib")


def _plain(path: str) -> str:
    """Normalise a path. normpath keeps two leading slashes, so //bin would not count as /bin."""
    return os.path.normpath(re.sub("^/+", "/", path))


@dataclass
class Toolchains:
    """The mounts, PATH entries and variables that make the caller's toolchains work."""

    workspace: str
    home: str
    steps: list[Step] = field(default_factory=list)
    protections: list[Protection] = field(default_factory=list)
    path: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)

    def _in_workspace(self, path: str) -> bool:
        return bool(self.workspace) and within(path, self.workspace)

    def _needs_showing(self, path: str) -> bool:
        covered = any(within(path, folder) for folder in (*SYSTEM_FOLDERS, WORKSPACE))
        return not covered and not self._in_workspace(path)

    def show(self, folder: str, parts: tuple[str, ...] | list[str], real: str = "") -> None:
        """Bind parts of a folder. A link stays a link, so it leads only to what is shown anyway.

        `real` is where `folder` led when it was checked. An agent may have swapped a link since.
        """
        real = real or os.path.realpath(folder)
        for place in filter(self._needs_showing, dict.fromkeys((real, _plain(folder)))):
            for part in parts:
                source = f"{real}/{part}"
                if os.path.islink(source):
                    self.steps.append(Symlink(os.readlink(source), f"{place}/{part}"))
                elif os.path.exists(source) and os.path.realpath(source) == source:
                    self.steps.append(Bind(source, f"{place}/{part}"))

    def installation(self, prefix: str, kinds: tuple[str, ...]) -> bool:
        real = os.path.realpath(prefix)
        marks = [found for mark in kinds for found in glob.glob(mark, root_dir=real)]
        if not marks or real == "/" or self._in_workspace(real):
            return False
        if within(self.home, real) or real == f"{self.home}/.local":
            # Such a prefix holds the user's own files too.
            self.show(prefix, [mark.removesuffix("/os.py") for mark in marks], real)
            programs = os.path.realpath(f"{real}/bin")
            self.show(f"{prefix}/bin", self._programs_in(programs), programs)
        else:
            self.show(prefix, _PARTS + (_GO_PARTS if "pkg/tool" in marks else ()), real)
        return True

    def _programs_in(self, folder: str) -> list[str]:
        try:
            return sorted(filter(_PROGRAMS.fullmatch, os.listdir(folder)))
        except OSError:
            return []

    def program(self, path: str, kinds: tuple[str, ...] = _MARKS) -> None:
        """Show the installation behind each link on the way from `path` to the real program."""
        for _ in range(16):
            folder, name = os.path.split(path)
            self.installation(os.path.dirname(folder), kinds)
            real = os.path.realpath(folder)
            if not os.path.islink(link := f"{real}/{name}"):
                return
            self.show(folder, [name], real)
            path = os.path.normpath(os.path.join(folder, os.readlink(link)))

    def venv(self, folder: str, *, active: bool) -> None:
        real = os.path.realpath(folder)
        if not os.path.isfile(f"{real}/pyvenv.cfg"):
            return
        if not self._in_workspace(real):
            self.show(folder, _PARTS, real)
        elif active and real != self.workspace:
            self.protections.append(Protection(real, "readonly"))
            if os.path.isfile(f"{real}/pip.conf") and not os.path.islink(f"{real}/pip.conf"):
                self.protections.append(Protection(f"{real}/pip.conf", "hide-file"))
        self.program(f"{folder}/bin/python", _PYTHON)
        if base := re.search(r"^home *= *(/.*)", read_head(f"{real}/pyvenv.cfg"), re.MULTILINE):
            self.installation(os.path.dirname(base[1].strip()), _PYTHON)

    def rustup(self, cargo: str, environment: dict[str, str], offline: bool) -> None:
        rustup = environment.get("RUSTUP_HOME", f"{self.home}/.rustup")
        self.show(cargo, ("bin", "registry"))
        self.show(rustup, ("toolchains", "settings.toml"))
        self.variables["RUSTUP_HOME"] = rustup
        if offline:
            self.variables["CARGO_HOME"] = cargo

    def folder(self, folder: str, environment: dict[str, str], offline: bool) -> bool:
        """Show what an entry of PATH belongs to. Returns False if it is no toolchain."""
        above = os.path.dirname(folder)
        if os.path.isfile(f"{above}/pyvenv.cfg"):
            self.venv(above, active=True)
        elif self._in_workspace(folder):
            pass
        elif os.path.isfile(f"{above}/libexec/pyenv") or (
            folder.endswith("/shims") and os.path.isdir(f"{above}/versions")
        ):
            self.show(above, _PYENV_PARTS)
            self.variables["PYENV_ROOT"] = above
        elif os.path.isfile(f"{folder}/rustup") and self._needs_showing(folder):
            self.rustup(above, environment, offline)
        else:
            programs = self._programs_in(folder)
            for name in programs:
                self.program(f"{folder}/{name}")
            self.show(folder, programs)
            modules = environment.get("GOPATH", f"{self.home}/go").split(":")[0]
            if "go" in programs and offline and os.path.isdir(f"{modules}/pkg/mod"):
                self.show(modules, ["pkg/mod"])
                self.variables["GOMODCACHE"] = f"{modules}/pkg/mod"
            return bool(programs) or within(folder, "/usr")
        return True


def find(environment: dict[str, str], workspace: str, home: str, offline: bool) -> Toolchains:
    """Find the toolchains. Offline, the caller's package caches are shown too."""
    found = Toolchains(workspace, os.path.realpath(environment.get("HOME") or home))
    folders = environment.get("PATH", "").split(":")
    if active := environment.get("VIRTUAL_ENV"):
        folders.insert(0, f"{active}/bin")
        found.variables["VIRTUAL_ENV"] = active
    elif workspace:
        # A project's own environment counts even unactivated, as under cron or with uv.
        for venv in (f"{workspace}/.venv", f"{workspace}/venv"):
            real_and_unlisted = os.path.realpath(venv) == venv and f"{venv}/bin" not in folders
            if real_and_unlisted and os.path.isfile(f"{venv}/pyvenv.cfg"):
                found.venv(venv, active=False)
                found.path.append(f"{venv}/bin")
                found.variables["VIRTUAL_ENV"] = venv
                break
    for folder in dict.fromkeys(_plain(f) for f in folders if f.startswith("/")):
        if os.path.isdir(folder) and found.folder(folder, environment, offline):
            found.path.append(folder)
    if version := environment.get("PYENV_VERSION"):
        found.variables["PYENV_VERSION"] = version
    return found


def add(spec: SandboxSpec) -> None:
    """Show the caller's toolchains, if policy allows."""
    if spec.policy.access("mount", "toolchain"):
        found = find(spec.session.variables, spec.workspace, user_home(), not spec.policy.network)
        spec.steps += sorted(found.steps, key=lambda step: step.target.count("/"))
        spec.protections += found.protections
        path = ["/ctx/bin", *found.path, *spec.environment["PATH"].split(":")]
        spec.environment |= found.variables | {"PATH": ":".join(dict.fromkeys(path))}
