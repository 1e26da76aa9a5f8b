"""Keep an agent from writing the files that git, an editor or a coding agent runs on the host.

One that exists is mounted read-only. One that does not exist cannot be mounted over without a
placeholder in the user's tree. So if it appears while the agent can write, it is renamed to
NAME.proposed, which no program reads.

inotify does not say who made a file. A new one is taken for the user's if the agent had no call and
no process, if it replaces one that was protected, or if a repository that the agent cannot write
has its content, as after a switch of branch. A coding agent that waits at its prompt has no call.
"""

import itertools
import math
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import trio

from cortexfs.abi.autorun_paths import PLACES
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import Right
from cortexfs.abi.text import one_line
from cortexfs.client.project_settings import is_trusted_file
from cortexfs.host import git
from cortexfs.host.files import open_folder, read_head
from cortexfs.host.git_folders import git_directory, git_folders
from cortexfs.host.git_hooks import default_hooks, hook_paths
from cortexfs.sandbox import made_repositories
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import Protection, SandboxSpec, Step
from cortexfs.sandbox.workspace import git_directories
from cortexfs.sandbox.workspace.git_settings import GitSettings
from cortexfs.sandbox.workspace.hook_settings import GitHookSettings
from cortexfs.sandbox.workspace.live_mounts import LiveMounts, appearances
from cortexfs.service.activation import log
from cortexfs.tools.protocol import Result

# A file is created before it has its content.
_SETTLE_SECONDS = 0.05
# An editor or git may delete a file before it writes the new version.
_REPLACE_SECONDS = 2
_MAX_COMPARED_FILES = 100
_MAX_NOTE = 4096
_MAX_OUTPUT = 16384
_REFUSED = lazy_pattern(r"(?im)^.*(?:read-only|resource busy|EROFS|EBUSY).*")
_NAMES_PATHS = lazy_pattern("hookspath|include|fsmonitor", re.IGNORECASE)
_WRITE_AUTORUN = Right("mount", "autorun", "write")
_WHY = "git, an editor or a coding agent runs commands from it on the user's machine"


def _link_text(path: str) -> str:
    with suppress(OSError):
        return os.readlink(path)
    return ""


def _inode(path: str) -> tuple[int, int, int] | None:
    """The time tells a file that has moved from a new one that got the number of a deleted one."""
    with suppress(OSError):
        info = os.lstat(path)
        return info.st_dev, info.st_ino, info.st_mtime_ns
    return None


def _files_at(path: str) -> Iterator[str]:
    """Yield the path itself, or if it is a folder, all that is below it and is none."""
    if os.path.islink(path) or not os.path.isdir(path):
        yield path
        return
    with suppress(FileNotFoundError):
        try:
            names = os.listdir(path)
        except PermissionError:
            yield path
            return
        for name in names:
            yield from _files_at(f"{path}/{name}")


def _set_aside(path: str, link: str) -> str:
    """Rename an entry, put back the user's `link` if there was one, and return the new name."""
    folder, name = os.path.split(path)
    with open_folder(None, folder) as fd:
        mode = stat.S_IMODE(os.fstat(fd).st_mode)
        if mode & 0o300 != 0o300:
            os.chmod(f"/proc/self/fd/{fd}", mode | 0o300)
        new, number = f"{name}.proposed", 1
        while os.path.lexists(f"{folder}/{new}"):
            number += 1
            new = f"{name}.proposed-{number}"
        os.rename(name, new, src_dir_fd=fd, dst_dir_fd=fd)
        if link:
            os.symlink(link, name, dir_fd=fd)
    return new


class Autorun(Monitor):
    """Protects those files in one sandbox. The `Protector` reports its folders and events to it.

    It must follow the protector among the monitors, so that it has the events of a call's time.
    """

    def __init__(self, spec: SandboxSpec, steps: list[Step], git_settings: GitSettings) -> None:
        self._spec, self._steps, self._git_settings = spec, steps, git_settings
        self._places: set[str] = set()
        """The paths to protect, whether or not they exist."""
        self._users: dict[str, str] = {}
        """Those that the user has, each with its text if it is a link."""
        self._inodes: set[tuple[int, int, int] | None] = set()
        self._last_seen: dict[str, float] = {}
        self._configs: dict[str, GitHookSettings] = {}
        self._repositories: set[str] = set()
        self._users_work_trees: set[str] = set()
        self._git_folders: set[str] = set()
        self._writable_git_folders: set[str] = set()
        self._is_idle = False
        self._calls = self._calls_ended = 0
        self._has_background = False
        self._notes: list[Note] = []
        self._mounts: LiveMounts | None = None
        self._wake = trio.Event()

    @property
    def _is_agents_turn(self) -> bool:
        """All of a program's life is one call, which does not count while the program is idle."""
        return self._has_background or self._calls > (1 if self._is_idle else 0)

    def _is_writable(self, path: str) -> bool:
        if self._spec.copy_at(path):
            return False
        return any(bind.writable for bind, _ in appearances(self._steps, path))

    def _add(self, path: str) -> None:
        folder, name = os.path.split(path)
        real = os.path.join(os.path.realpath(folder), name)
        if real not in self._places and self._is_writable(real):
            self._places.add(real)
            self._wake.set()

    def _add_named(self, path: str) -> None:
        inner = PLACES[os.path.basename(path)]
        for place in [f"{path}/{name}" for name in inner] or [path]:
            self._add(place)
        if os.path.islink(path):  # It may lead to where the agent writes under another name.
            self._add(path)

    def _add_config(self, folder: str) -> None:
        self._writable_git_folders.add(folder)
        for path in (f"{folder}/config", f"{folder}/config.worktree"):
            if path not in self._configs and self._is_writable(path):
                self._configs[path] = GitHookSettings(path, f"{self._spec.folder}/hook-settings")

    def _add_git_directory(self, folder: str) -> None:
        """A git directory that the agent makes is its own, apart from its hooks and commands."""
        if folder in self._git_folders or not self._is_writable(folder):
            return
        if not any(within(folder, top) for top in self._git_folders - self._writable_git_folders):
            self._git_folders.add(folder)
            self._add_config(folder)
            for path in git_directories.hooks(folder):
                self._add(path)

    def _follow_git_pointers(self) -> None:
        """No event tells of a new `commondir` in a `.git`."""
        for folder in list(self._writable_git_folders):
            if git_directories.has_odd_pointer(folder):
                if not self._is_agents_turn:
                    self._inodes.add(_inode(f"{folder}/commondir"))
                elif _inode(f"{folder}/commondir") not in self._inodes:
                    self._neutralise(f"{folder}/commondir")
            self._add_git_directory(git_directories.common_directory(folder))

    def _remember_maker(self, work_tree: str) -> None:
        top, copy = self._spec.workspace, self._spec.copy_at(work_tree)
        if not self._is_agents_turn and not made_repositories.has(self._spec.instance, work_tree):
            self._users_work_trees.add(work_tree)
        if not self._is_agents_turn or work_tree in self._users_work_trees:
            return
        if copy and within(work_tree, copy.tree):
            work_tree = copy.workspace + work_tree.removeprefix(copy.tree)
            if os.path.lexists(f"{work_tree}/.git"):
                return
        elif not self._is_writable(work_tree):
            return
        if work_tree != top:
            made_repositories.add(self._spec.instance, work_tree)

    def _add_new_repository(self, entry: str) -> None:
        work_tree = os.path.dirname(entry)
        self._remember_maker(work_tree)
        folder = git_directory(work_tree)  # A submodule's `.git` is a file that names it.
        if not os.path.isfile(folder):  # git makes the folder after that file.
            self._add_git_directory(folder)

    def _add_repository(self, work_tree: str) -> None:
        if work_tree in self._repositories or not self._is_writable(work_tree):
            return
        folders = [folder for folder in git_folders(work_tree) if os.path.isdir(folder)]
        paths = {path for folder in folders for path in default_hooks(folder)}
        paths |= {path for folder in folders for path in git_directories.hooks(folder)}
        if folders:
            self._repositories.add(work_tree)
            for folder in {*folders, git_directory(work_tree)}:
                self._git_folders.add(folder)
                if not self._is_read_only_git(f"{folder}/config"):
                    self._add_config(folder)
        settings = "".join(read_head(f"{folder}/config") for folder in folders)
        # To run git in each of many nested repositories would slow the start.
        if work_tree == self._spec.workspace:
            paths |= hook_paths(work_tree, self._git_settings.variables, self._git_settings.listing)
        elif _NAMES_PATHS.search(settings):
            paths |= hook_paths(work_tree, self._git_settings.variables)
        for path in paths:
            if not self._is_read_only_git(path):
                self._add(path)

    def _is_read_only_git(self, path: str) -> bool:
        is_in_git = "/.git/" in path and within(path, self._spec.workspace or "/dev/null")
        return is_in_git and self._spec.policy.access("mount", "git") != "write"

    def see_folder(self, folder: str) -> None:
        """Take note of what a folder holds. It is watched already."""
        try:
            names = os.listdir(folder)
        except OSError:
            return
        for name in PLACES.keys() & names:
            self._add_named(os.path.join(folder, name))
        if not self._mounts and (".git" in names or folder == self._spec.workspace):
            self._remember_maker(folder)
            self._add_repository(folder)
        elif ".git" in names:
            self._add_new_repository(os.path.join(folder, ".git"))
        if "HEAD" in names:
            self._see_git_parts(folder)

    def _see_git_parts(self, folder: str) -> None:
        if git_directories.is_git_directory(folder):
            self._add_git_directory(folder)

    def see_entry(self, path: str) -> None:
        """Take note that an entry has been made, moved or written."""
        if os.path.basename(path) in PLACES:
            self._add_named(path)
        elif path.endswith("/.git"):
            self._add_new_repository(path)
        elif os.path.basename(path) in git_directories.PARTS:
            self._see_git_parts(os.path.dirname(path))
        if any(within(path, place) or within(place, path) for place in self._places):
            self._wake.set()

    def _is_in_repository(self, files: list[str]) -> bool:
        """Whether the workspace's repository has the contents, and the agent cannot write it."""
        top = self._spec.workspace
        if not top or self._spec.policy.access("mount", "git") == "write":
            return False
        is_users = any(p.path == f"{top}/.git" for p in self._spec.protections)
        are_plain = all(os.path.isfile(f) and not os.path.islink(f) for f in files)
        if not is_users or not are_plain or len(files) > _MAX_COMPARED_FILES:
            return False
        ids = git.query(top, "hash-object", "--no-filters", "--", *files, seconds=2)
        found = ids and git.query(top, "cat-file", "--batch-check", stdin=ids, seconds=2)
        return bool(found and b" missing" not in found)

    def _is_agents(self, path: str) -> bool:
        if not self._is_agents_turn:
            return False
        if path in self._users:  # A mount cannot be replaced from inside, but a link can.
            return bool(self._users[path]) and _link_text(path) != self._users[path]
        if _inode(path) in self._inodes:
            return False
        if is_trusted_file(self._spec.instance, self._spec.workspace, path):
            return False  # The user has answered a question with `project`.
        return not self._is_in_repository(
            list(itertools.islice(_files_at(path), _MAX_COMPARED_FILES + 1))
        )

    def _neutralise(self, path: str) -> None:
        try:
            new = _set_aside(path, self._users.get(path, ""))
            text = f"{path} was renamed to {new}, as {_WHY}; the user can rename it back"
        except FileNotFoundError:
            return
        except OSError as error:
            text = f"{path} is new, and {_WHY}; it could not be renamed ({explain(error).cause})"
        self._note(text)

    def _note(self, text: str) -> None:
        log.warning("%s", text := one_line(text, _MAX_NOTE))
        if (note := Note(text, _WRITE_AUTORUN)) not in self._notes:
            self._notes.append(note)

    def _accept(self, path: str) -> Iterator[Protection]:
        self._users[path] = _link_text(path)
        self._last_seen[path] = time.monotonic()
        self._inodes.add(_inode(path))
        real = os.path.realpath(path)
        holds_workspace = within(self._spec.workspace or "/", real)
        if os.path.exists(real) and self._is_writable(real) and not holds_workspace:
            yield Protection(real, "readonly")

    def _resolved_places(self) -> set[str]:
        """A folder above a place may have become a link, which its reader would follow."""
        pairs, resolve = map(os.path.split, self._places), cache(os.path.realpath)
        real = {os.path.join(resolve(folder), name) for folder, name in pairs}
        return {path for path in real if path in self._places or self._is_writable(path)}

    def protections(self) -> list[Protection]:
        """Set aside what the agent has made, and return the mounts for what is the user's."""
        found: list[Protection] = []
        self._follow_git_pointers()
        for path in sorted(self._resolved_places()):
            if not os.path.lexists(path):
                is_gone = time.monotonic() > self._last_seen.get(path, 0) + _REPLACE_SECONDS
                if is_gone and self._users.get(path) == "":
                    del self._users[path]
                continue
            is_new = path not in self._users
            if is_new and self._mounts and not any(_files_at(path)):
                continue  # An empty folder tells nothing of who fills it.
            if self._is_agents(path):
                self._neutralise(path)
            else:
                found += self._accept(path)
        for path, config in self._configs.items():
            if config.evades_check(is_agents_turn=self._is_agents_turn):
                self._neutralise(path)
            if (keys := config.check(is_agents_turn=self._is_agents_turn)) is None:
                self._neutralise(path)
            for key in keys or ():
                self._note(
                    f"{key} was taken out of {path}, as git would run commands by it;"
                    f" its value is kept there as proposed.{key}"
                )
        return found

    def _sweep(self) -> None:
        self._wake = trio.Event() if self._wake.is_set() else self._wake
        if self._mounts:
            self._mounts.apply(self.protections())

    def _sweep_or_warn(self) -> None:
        """A mount that has failed is tried again before the next call, and then fails that."""
        try:
            self._sweep()
        except (CtxError, OSError) as error:
            log.warning("%s", explain(error).cause)

    async def _follow(self) -> None:
        while True:
            # No event tells of a change in a git directory, or of a background process's end.
            is_polling = self._has_background or (self._is_agents_turn and self._places)
            with trio.move_on_after(1 if is_polling else math.inf):
                await self._wake.wait()
            calls_ended = self._calls_ended
            has_ended = self._has_background and not self._spec.has_background()
            await trio.sleep(_SETTLE_SECONDS)  # The events of its last writes arrive meanwhile.
            self._sweep_or_warn()
            if has_ended and calls_ended == self._calls_ended:
                self._has_background = False

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        self._mounts = LiveMounts(pid, self._spec)
        self._wake = trio.Event()
        nursery.start_soon(self._follow)

    async def before_call(self) -> None:
        self._sweep()

    def call_began(self) -> None:
        self._calls += 1
        if self._places:
            self._wake.set()  # This starts the polling.

    async def set_idle(self, is_idle: bool) -> None:
        if is_idle:
            self._end_turn()
        else:
            self._sweep_or_warn()
        self._is_idle = is_idle
        self._wake.set()

    def _end_turn(self) -> None:
        self._has_background = self._spec.has_background()
        if self._spec.workspace and not self._spec.copy:  # inotify may be at its limits.
            self.see_folder(self._spec.workspace)
        self._sweep_or_warn()
        self._calls_ended += 1

    def call_ended(self) -> None:
        self._end_turn()
        self._calls -= 1
        if self._has_background:
            self._wake.set()

    def after_call(self, result: Result) -> Iterator[Note]:
        notes, self._notes = self._notes, []
        yield from notes
        refused = "\n".join(_REFUSED.findall(result.content[-_MAX_OUTPUT:]))
        if not refused:
            return
        for path in self._users:
            name = re.escape(os.path.basename(path))
            if re.search(rf"(?<![\w.-]){name}(?![\w-])", refused):
                yield Note(f"{one_line(path, _MAX_NOTE)} is read-only, as {_WHY}", _WRITE_AUTORUN)

    def after_end(self) -> list[Note]:
        if self._mounts:
            self.protections()
        return self._notes

    def close(self) -> None:
        if self._mounts:
            self._mounts.close()
        self._mounts = None
