"""Explaining a command that failed for something outside the sandbox's view.

A note depends only on the command's output and on the sandbox's own mounts. It never looks at the
host, so an agent cannot use it to learn which files exist there.
"""

import os
import re
import shlex
from collections.abc import Iterator

from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import Right
from cortexfs.abi.secret_vocabulary import is_credential_name
from cortexfs.sandbox.bwrap_arguments import covering
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import HOME, Bind, SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView, is_system
from cortexfs.tools.protocol import Result

TOOLCHAIN = Right("mount", "toolchain", "read")
_NO_COMMAND = lazy_pattern(r": command not found$|^\S*sh: \d+: \S+: not found$", re.MULTILINE)
_FAILURE = lazy_pattern(
    r"(read-only file system)|no such file|ENOENT|can't cd|: (?:command )?not found"
    r"|does(?:n't| not) exist|(?:could not|cannot|can't|unable to) (?:find|locate)",
    re.IGNORECASE,
)
_PATH = lazy_pattern(
    r"""['"‘`]((?:\.\.)?/[^'"’`\n]+)['"’`]|(?<![\w.:/~-])((?:\.\.)?/[^\s'"’`:,;()]+)"""
)
# The program that prints a line, as in `/bin/bash: line 1: x: Read-only file system`.
_SPEAKER = lazy_pattern(r"^/\S+: (?=.*: )")
_TEMPORARY = ("/tmp", "/var/tmp")
_HOST_FOLDERS = ("/opt", "/srv", "/mnt", "/media", "/nix", "/data", "/var/lib", "/home")
# A build that misses one of these needs the rest of its folder too.
_MANIFEST = lazy_pattern(r"/(?:Cargo\.toml|package\.json|go\.mod|pyproject\.toml|pom\.xml)$")
# Where a tool keeps what it has downloaded, below a home.
_STORE = lazy_pattern(
    r"/(?:\.cache/[^/]+|\.local/share/[^/]+|(?!\.(?:config|local|cache)/)\.[^/]+(?=/))"
)
_TAIL = 4000


class ViewNotes(Monitor):
    """Names the rule or the `mount` line that a failed command lacked. It says each thing once."""

    def __init__(self, spec: SandboxSpec, view: HostView) -> None:
        self._spec = spec
        self._view = view
        self._said: set[str] = set()

    def _mount_line(self, path: str, mode: str, target: str = "") -> str:
        file = f"{self._spec.instance.root}/agent/{self._spec.policy.agent}.d/mount"
        fields = shlex.join([path, target or path, mode])
        # The model chose the path, and some shells' echo turns a \n in it into a second line.
        is_plain = shlex.quote(path) == path
        write = f"echo {fields}" if is_plain else f"printf '%s\\t%s\\t%s\\n' {fields}"
        return f"{write} >> {shlex.quote(file)}"

    def _is_outside(self, path: str) -> bool:
        if any(map(is_credential_name, path.split("/"))):
            return False
        cover = covering(self._spec.steps, path)
        projects = {os.path.dirname(self._spec.workspace)} - {"", "/", *_TEMPORARY}
        is_hosts = any(within(path, top) for top in (self._view.home, *projects, *_HOST_FOLDERS))
        is_bare = cover is None or (cover.target in _TEMPORARY and not isinstance(cover, Bind))
        return is_hosts and is_bare and not any(within(s.target, path) for s in self._spec.steps)

    def _store_of(self, path: str, home: str) -> str:
        """Return the tool's store that a path in this home lies in, as a path from the home."""
        match = _STORE.match(path.removeprefix(home)) if within(path, home) else None
        return match[0] if match and self._is_outside(self._view.home + match[0]) else ""

    def _explain(self, spelling: str, is_write: bool) -> Iterator[Note]:
        path = os.path.normpath(os.path.join(self._spec.session.directory, spelling))
        cover = covering(self._spec.steps, path)
        if store := self._store_of(path, HOME):
            line = self._mount_line(self._view.home + store, "ro", HOME + store)
            remedy = f"if the user has that store, they can show it: {line}"
            yield Note(f"{HOME}{store} is the agent's own, and not the user's; {remedy}")
        elif self._is_outside(path):
            # The command may have changed its directory, which we cannot know.
            what = path if spelling[0] == "/" else f"if {spelling} means {path}, it"
            store = self._store_of(path, self._view.home)
            folder = self._view.home + store if store else _MANIFEST.sub("", path)
            shown = folder if self._is_outside(folder) and folder != self._view.home else path
            line = self._mount_line(shown, "rw" if is_write else "ro")
            remedy = f"if the host has it, the user can show it: {line}"
            yield Note(f"{what} is outside the sandbox; {remedy}")
        elif is_write and is_system(path):
            yield Note("the system's folders are read-only; only the user can install there")
        elif is_write and isinstance(cover, Bind) and not cover.writable:
            for folder in self._view.outermost():
                if within(path, folder):
                    line = self._mount_line(folder, "rw")
                    yield Note(f"{folder} is read-only; the user can make it writable: {line}")

    def _notes(self, result: Result) -> Iterator[Note]:
        text = result.content[-_TAIL:]
        if result.error and not self._spec.policy.access("mount", "toolchain"):
            for _ in _NO_COMMAND.findall(text)[:1]:
                yield Note("only the system's programs are here, not the user's own", TOOLCHAIN)
        # Rust's programs give an error's cause on a line of its own.
        text = re.sub(r"\n\nCaused by:\n", ": ", text)
        if _FAILURE.search(text):
            for line in text.splitlines():
                # A refused write is explained even where `| tail` hides the status.
                if (failure := _FAILURE.search(line)) and (result.error or failure[1]):
                    for spellings in _PATH.findall(_SPEAKER.sub("", line) if failure[1] else line)[
                        -1:
                    ]:
                        if (path := "".join(spellings)).isprintable():
                            yield from self._explain(path, is_write=bool(failure[1]))

    def after_call(self, result: Result) -> list[Note]:
        new = [note for note in dict.fromkeys(self._notes(result)) if note.text not in self._said]
        self._said.update(note.text for note in new[:2])
        return new[:2]
