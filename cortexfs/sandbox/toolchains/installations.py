"""Finding the installations behind the caller's PATH and variables.

This goes by how programs are laid out, not by their names, so that it holds for any toolchain.

These are shown read-only, at their own paths:

- every folder on the user's `PATH`, and the folder above a `bin` or `shims` folder;
- the installation behind each program there. CortexFS follows symlinks, `#!` lines and a wrapper
  script's `exec`, so `uv tool install`, pipx, `/opt` and the Nix store need no setting;
- a folder that a variable such as `JAVA_HOME` or `FOO_ROOT` names, if it has a `bin`, `shims` or
  `lib` folder, holds one of the user's programs, or is named for one;
- the folders in search paths such as `PYTHONPATH`, `LD_LIBRARY_PATH` and pip's `find-links`.
"""

import glob
import os
import re
from functools import lru_cache, partial
from typing import NamedTuple

from cortexfs.abi.names import fnv1a
from cortexfs.abi.paths import upwards
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import holds_token
from cortexfs.host import files
from cortexfs.host.file_versions import FileVersions, remembered
from cortexfs.host.files import entries, read_head
from cortexfs.sandbox.toolchains.host_view import HostView, ViewBounds, is_system

_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
_PACKAGED = ("/usr/bin", "/usr/sbin", "/bin", "/sbin")
_LIBRARY_FOLDERS = ("lib", "lib64", "libexec", "include")
_VERSION_FOLDERS = ("versions", "toolchains", "installs")
# A package in one of these needs its neighbours.
_STORE = lazy_pattern(r"/(nix|gnu)/store(?=/)|.*?/node_modules(?=/)")
# The program that a script hands over to: its interpreter, or what a wrapper executes.
_NEXT_PROGRAM = lazy_pattern(
    r"""(?:\A#! *|\bexec'? +)(?:"((?:/|\$HOME/)[^"\n]+)"|'(/[^'\n]+)'|((?:/|\$HOME/|~/)\S+))"""
)
_HOME = lazy_pattern(r"^(~|\$HOME)")
_LOCATION = lazy_pattern(r"([A-Z0-9]+?)_?(HOME|ROOT)|.*(HOME|ROOT|DIR|PREFIX)")
_SEARCH_PATH = lazy_pattern(
    r".*(LIBRARY|INCLUDE|CLASS|PKG_CONFIG|PREFIX|MODULE|PYTHON|NODE|GEM)_?PATH|CPATH|.*LIB"
    r"|.*_(FIND_LINKS|CONSTRAINT)"
)
# What a version manager keeps away from its programs, below the home.
_DATA_OF = {
    "rustup": ".rustup",
    "uv": ".local/share/uv/python",
    "mise": ".local/share/mise",
    "asdf": ".asdf",
}


def _system_programs(folder: str, versions: FileVersions) -> tuple[set[str], list[str]]:
    """Return the names in one of the system's folders of programs, and the links that leave them.

    It has hundreds of links, and following them all at each start would be slow.
    """
    versions.add(folder)
    listed, view, outward_links = entries(folder), HostView("/"), []
    for entry in listed:
        if entry.is_symlink() and "/" in os.readlink(entry):
            real, links = view.trace(entry.path)
            if not all(map(is_system, (real, *links))):
                outward_links.append(entry.path)
            for path in filter(None, (real, *links)):
                versions.add(*upwards(os.path.dirname(path))[:-1])
    return {entry.name for entry in listed}, outward_links


@lru_cache(4096)
def _next_programs(program: str, version: object) -> list[str] | None:
    """Return the programs that a script hands over to, or None if it holds a token."""
    script = read_head(program, 4096) if read_head(program, 2) == "#!" else ""
    if holds_token(script):
        return None
    return ["".join(spellings) for spellings in _NEXT_PROGRAM.findall(script)]


class FoundPrograms(NamedTuple):
    """What the folders of a PATH add to an empty view."""

    shown: set[str]
    links: dict[str, str]
    names: set[str]
    secret_scripts: list[str]


class Installations:
    """Adds programs to a `HostView`, each with what it needs in order to run."""

    def __init__(self, view: HostView, cache: str = "") -> None:
        """`cache` is a private folder for what is slow to find."""
        self.view = view
        self._cache = cache
        self.names: set[str] = set()
        """The programs on the PATH, apart from the system's."""
        self.secret_scripts: list[str] = []
        self._seen: set[str] = set()

    def add(self, found: FoundPrograms) -> None:
        self.view.shown |= found.shown
        self.view.links |= found.links
        self.names |= found.names
        self.secret_scripts += found.secret_scripts

    def _is_new(self, key: str) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _add_around(self, folder: str) -> None:
        """Show the installation to which a folder of programs belongs."""
        if is_system(folder) or not self._is_new(f"{folder}/"):
            return
        prefix, name = os.path.split(folder)
        if store := _STORE.match(f"{folder}/"):
            self.view.show(store[0])
        elif name not in _PROGRAM_FOLDERS:
            self.view.show(folder)
        elif not self.view.show(prefix):
            self.view.show_parts(prefix, _LIBRARY_FOLDERS)
        elif os.path.isfile(f"{prefix}/pyvenv.cfg"):
            self.add_python_of(prefix)
        else:
            self._add_linked_versions(prefix)

    def _add_linked_versions(self, manager: str) -> None:
        """Show the versions that a version manager links to, such as those on another disk."""
        for name in _VERSION_FOLDERS:
            if self.view.show(versions := self.view.resolve(f"{manager}/{name}")):
                for entry in filter(os.DirEntry.is_symlink, entries(versions)):
                    self.view.show(self.view.resolve(entry.path))

    def _add_folder(self, real: str) -> None:
        if self.view.show(real):
            self._add_linked_versions(real)

    def add_program(self, path: str) -> None:
        """Show a program, its installation, and whatever it hands over to."""
        real = self.view.resolve(path) if self._is_new(path) else ""
        if not real or is_system(real) or not os.path.isfile(real) or not os.access(real, os.X_OK):
            return
        self._add_around(os.path.dirname(real))
        self.view.show(real)
        if not os.path.exists(f"{os.path.dirname(real)}/../pyvenv.cfg"):
            self._follow_script(real)

    def _follow_script(self, real: str) -> None:
        next_programs = _next_programs(real, files.version(real))
        if next_programs is None:
            self.secret_scripts.append(real)
        for path in next_programs or ():
            self.add_program(_HOME.sub(lambda _: self.view.home, path))

    def add_path_entry(self, folder: str) -> None:
        """Show a folder of the PATH, and the installations behind it and behind its programs."""
        above = os.path.dirname(folder)
        is_venv = os.path.isfile(f"{above}/pyvenv.cfg")
        if is_venv:
            self.add_python_of(above)
        if not (real := self.view.resolve(folder)) or not self._is_new(real):
            return
        self._add_around(real)
        if real in _PACKAGED:
            look, kept = partial(_system_programs, real), f"{self._cache}/programs-{fnv1a(real)}"
            names, outward_links = remembered(kept, look) if self._cache else look(FileVersions())
            self._add_data_of(names)
            for link in outward_links:
                self.add_program(link)
            return
        is_shown, listed = self.view.show(real), entries(real)
        self.names |= (names := {entry.name for entry in listed})
        self._add_data_of(names)
        # Any venv may have been in a workspace, so its programs are not followed.
        if not is_venv:
            for entry in listed:
                if entry.is_symlink() or (entry.is_file() and not is_shown):
                    self.add_program(entry.path)
                elif entry.is_file():
                    self._follow_script(entry.path)

    def _add_data_of(self, programs: set[str]) -> None:
        for name in programs.intersection(_DATA_OF):
            self._add_folder(self.view.resolve(f"{self.view.home}/{_DATA_OF[name]}"))

    def add_python_of(self, venv: str) -> None:
        """Show the Python that a venv was made from.

        An agent may have written the venv, so it can lead only to the parts of a real Python.
        """
        base = re.search(r"^home *= *(/.*)", read_head(f"{venv}/pyvenv.cfg"), re.MULTILINE)
        for path in (f"{venv}/bin/python", *([f"{base[1].strip()}/python3"] if base else ())):
            real, links = self.view.trace(path)
            prefix = os.path.dirname(os.path.dirname(real))
            if not prefix or self.view.is_writable(prefix):
                continue
            if is_system(prefix) and os.path.basename(real).startswith("python"):
                self.view.keep_links(links)
            elif marks := glob.glob("lib/python3*/os.py", root_dir=prefix):
                self.view.keep_links(links)
                if self.view.is_broad(prefix):
                    programs = glob.glob("bin/python3*", root_dir=prefix)
                    parts = [*map(os.path.dirname, marks), *programs]
                else:
                    parts = ["bin", *_LIBRARY_FOLDERS, "share", "ssl"]
                self.view.show_parts(prefix, parts)

    def _is_installation(self, folder: str, program: str) -> bool:
        return (
            program in self.names
            or any(shown.startswith(f"{folder}/") for shown in self.view.shown)
            or any(os.path.isdir(f"{folder}/{name}") for name in ("bin", "shims", "lib"))
        )

    def add_variable(self, name: str, value: str) -> None:
        """Show what a variable names, if that is an installation or a place to find libraries."""
        if _SEARCH_PATH.fullmatch(name):
            for path in re.split(r":(?!//)|\s+(?=/)", value):
                self.view.show(self.view.resolve(path.removesuffix("/*")))
        elif location := _LOCATION.fullmatch(name):
            real = self.view.resolve(value)
            if real and self._is_installation(real, (location[1] or "").lower()):
                self._add_folder(real)


def programs_on_path(bounds: ViewBounds, folders: list[str], cache: str) -> FoundPrograms:
    found = Installations(view := HostView(*bounds), cache)
    for folder in folders:
        if folder.startswith("/"):
            found.add_path_entry(folder)
    return FoundPrograms(view.shown, view.links, found.names, found.secret_scripts)
