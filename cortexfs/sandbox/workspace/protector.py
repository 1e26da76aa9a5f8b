"""Finding what to protect in the folders that a sandbox shows, at its start and while it runs.

A mask is a mount on one file. The kernel drops it when the host renames another file over that
one, as editors do to save, and a new file has none. So each searched folder has an inotify watch,
and a match that is exposed is mounted over again at once. If the watches cannot be had, the search
is repeated before each call. If a mount fails, the sandbox is ended.

inotify does not say who made a file. One that is written during a call is masked unless there is
evidence that it is the agent's (`own_files`). A new repository, and anything new in a private copy,
is taken for the agent's own if it appears during a call. A write to it between calls ends that.

The search also meets the folders of installed packages. Before a call, each one that has changed
is separated from the user's caches (`hard_links`).

Each searched folder takes one inotify watch. If `fs.inotify.max_user_watches` or
`max_user_instances` is reached, the log says so and the search is repeated before each call.
Between calls, a new file is then not masked.
"""

import errno
import os
import signal
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.paths import within
from cortexfs.host.git_folders import git_folders
from cortexfs.host.inotify import Event, INotify, close_later, flags
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.spec import Protection, SandboxSpec
from cortexfs.sandbox.workspace import hard_links
from cortexfs.sandbox.workspace.git_repositories import Repositories
from cortexfs.sandbox.workspace.live_mounts import LiveMounts, appearances
from cortexfs.sandbox.workspace.masks import Masks
from cortexfs.sandbox.workspace.own_files import OwnFiles
from cortexfs.sandbox.workspace.search import GitSearch, Match, Search
from cortexfs.service.activation import log
from cortexfs.tools.protocol import Result

_EVENTS = flags.CREATE | flags.MOVED_TO | flags.CLOSE_WRITE | flags.ONLYDIR | flags.DONT_FOLLOW


class Protector(Monitor):
    """Keeps the masks and the read-only git directories of one sandbox in place."""

    def __init__(
        self, spec: SandboxSpec, masks: Masks, repositories: Repositories, read_only: str
    ) -> None:
        """If `read_only` names a folder, the git directories below it cannot be written."""
        self._read_only = read_only
        self._spec = spec
        self._masks = masks
        self._repositories = repositories
        self._searches: list[Search] = []
        # By watch descriptor: the folder, and the searches that go through it.
        self._watched: dict[int, tuple[str, tuple[Search, ...]]] = {}
        self._inotify: INotify | None = None
        self._is_watching = True
        self._protections: dict[str, Protection] = {}
        self._seen: set[str] = set()
        self._agents_own: set[str] = set()
        self._own_files = OwnFiles(self._is_readable)
        # Each folder of installed packages, and whether it may have changed since the last call.
        self._packages: dict[str, bool] = {}
        self._notes: list[Note] = []
        self._calls = 0
        self._is_idle = False
        self._pid = 0
        self._mounts: LiveMounts | None = None
        self._failure: CtxError | None = None
        self.on_folder: Callable[[str], None] = lambda folder: None
        """Called for each folder of a work tree that is searched."""
        self.on_entry: Callable[[str], None] = lambda path: None
        """Called for each entry of such a folder that is made, moved or written."""

    def search(self, search: Search) -> list[Protection]:
        """Search a folder now, keep watching it, and return the protections that it needs."""
        search.on_folder = self._enter
        self._searches.append(search)
        return self.protect(search.below(search.root))

    def _enter(self, search: Search, folder: str) -> None:
        self._watch(search, folder)
        if search.is_of_work_tree and not search.holds_packages(folder):
            self.on_folder(folder)

    def _watch(self, search: Search | None, folder: str) -> None:
        if search and search.holds_packages(folder):
            self._packages[folder], search = True, None
        if not self._is_watching:
            return
        try:
            self._inotify = self._inotify or INotify(nonblocking=True)
            descriptor = self._inotify.add_watch(folder, _EVENTS)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                log.warning("inotify's limits are reached; searching before each call instead")
                self._is_watching = False
            return
        _, searches = self._watched.get(descriptor, ("", ()))
        if search and search not in searches:
            searches += (search,)
        self._watched[descriptor] = folder, searches

    def _is_readable(self, path: str) -> bool:
        if path in self._protections:
            return False
        around = (search for search in self._searches if within(path, search.root))
        matches = filter(None, (search.match(path) for search in around))
        return all(m.kind == "file" and self._masks.shown_text(m) is None for m in matches)

    def _is_agents_own(self, match: Match) -> bool:
        path, spec = match.path, self._spec
        is_in_reach = self._calls and any(b.writable for b, _ in appearances(spec.steps, path))
        is_in_copy = any(within(path, copy.tree) for copy in spec.copies)
        needs_evidence = match.kind in ("file", "folder") and (self._is_idle or not is_in_copy)
        if is_in_reach and not needs_evidence and path not in self._seen:
            self._agents_own.add(path)
        self._seen.add(path)
        if path in self._agents_own:
            return True
        if match.kind != "file" or path in self._protections:
            return False
        if self._own_files.is_unchanged(path):
            return True
        if not is_in_reach:
            return False
        shown = self._masks.shown_text(match) or ""
        return self._own_files.claim(path, shown, self._masks.shown)

    def protect(self, matches: Iterable[Match]) -> list[Protection]:
        """Return the protections that these matches need, and keep them in place."""
        found: list[Protection] = []
        for match in matches:
            is_repository = match.kind == "repository"
            if not self._is_agents_own(match):
                found += self._protect_git(match) if is_repository else self._masks.protect(match)
            elif is_repository:
                self._repositories.add(os.path.dirname(match.path), is_read_only=False)
            elif match.kind == "file":
                self._masks.leave_shown(match.path)
        self._protections |= {protection.path: protection for protection in found}
        return found

    def _protect_git(self, match: Match) -> Iterator[Protection]:
        work_tree = os.path.dirname(match.path)
        is_read_only = bool(self._read_only) and within(work_tree, self._read_only)
        self._repositories.add(work_tree, is_read_only)
        for folder in git_folders(work_tree):
            if is_read_only:
                yield Protection(folder, "readonly")
            searched = (search.root for search in self._searches if isinstance(search, GitSearch))
            if os.path.isdir(folder) and not any(within(folder, root) for root in searched):
                yield from self.search(GitSearch(folder))

    def _search_again(self) -> list[Protection]:
        for search in list(self._searches):
            self.protect(search.below(search.root))
        return list(self._protections.values())

    def _handle(self, event: Event) -> Iterator[Protection]:
        if event.mask & flags.Q_OVERFLOW:
            yield from self._search_again()
        elif event.mask & flags.IGNORED:
            self._watched.pop(event.wd, None)
        elif event.wd in self._watched:
            folder, searches = self._watched[event.wd]
            path = os.path.join(folder, event.name)
            if searches:
                self.on_entry(path)
            if folder in self._packages:
                self._packages[folder] = True
            if not self._calls:
                self._agents_own -= {own for own in self._agents_own if within(own, path)}
            if path in self._protections:
                yield self._protections[path]
            elif event.mask & flags.ISDIR:
                yield from (p for p in self._protections.values() if within(p.path, path))
            for search in searches:
                if search.may_match(path) and (match := search.match(path)):
                    yield from self.protect([match])
                elif event.mask & flags.ISDIR and search.enters(path):
                    yield from self.protect(search.below(path))

    def _catch_up(self) -> None:
        """Handle the queued events. It does not wait, so each is judged as of its own time."""
        if self._inotify and self._mounts and not self._failure:
            try:
                events = dict.fromkeys(self._inotify.read(timeout=0))
                found = {p.path: p for event in events for p in self._handle(event)}
                self._mounts.apply(found.values())
            except (CtxError, OSError) as error:
                self._failure = explain(error)
                log.warning("ending a sandbox: %s", self._failure.cause)
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)

    async def _follow(self, inotify: INotify) -> None:
        while not self._failure:
            await trio.lowlevel.wait_readable(inotify)
            self._catch_up()

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        self._pid, self._mounts = pid, LiveMounts(pid, self._spec)
        for protection in self._spec.protections:
            if protection.path not in self._protections:  # Another part of the sandbox made it.
                self._protections[protection.path] = protection
                if protection.how == "hide-file":
                    self._watch(None, os.path.dirname(protection.path))
        if self._masks.by_path:
            self._mounts.prepare()
        self._catch_up()
        if self._inotify:
            nursery.start_soon(self._follow, self._inotify)

    async def _separate_packages(self, mounts: LiveMounts) -> None:
        spec = self._spec
        for folder in [folder for folder, changed in self._packages.items() if changed]:
            is_copied = spec.copy_at(folder)
            if not is_copied and any(bind.writable for bind, _ in appearances(spec.steps, folder)):
                top = hard_links.installation(folder, spec.workspace)
                try:
                    await trio.to_thread.run_sync(
                        hard_links.separate, spec.instance, folder, top, spec.report_progress
                    )
                except OSError as error:
                    mounts.apply([Protection(top, "readonly")])
                    self._notes.append(
                        Note(
                            f"{top} is read-only: it shares files with the user's package cache,"
                            f" and copying them failed ({explain(error).cause})"
                        )
                    )
            self._packages[folder] = False

    async def before_call(self) -> None:
        self._catch_up()
        if self._failure:
            raise self._failure
        if self._mounts and not self._is_watching:
            self._agents_own.clear()  # The user may have written to them unseen.
            self._mounts.apply(self._search_again())
        if self._mounts:
            await self._separate_packages(self._mounts)
        await self._update_git()

    async def _update_git(self) -> None:
        await self._repositories.update_if_stale()
        if self._mounts:
            self._mounts.apply(list(self._repositories.protections.values()))

    async def set_idle(self, is_idle: bool) -> None:
        self._catch_up()
        self._is_idle = is_idle
        if not is_idle:
            await self._update_git()

    def note_input(self, text: str) -> None:
        self._own_files.note_input(text)

    def call_began(self) -> None:
        self._catch_up()
        self._calls += 1

    def call_ended(self) -> None:
        self._catch_up()
        self._calls -= 1
        if not self._calls:
            self._own_files.calls_ended()

    def after_call(self, result: Result) -> Iterable[Note]:
        notes, self._notes = self._notes, []
        return notes

    def close(self) -> None:
        self._is_watching = False
        if self._mounts:
            self._mounts.close()
        if self._inotify:
            close_later(self._inotify)
        self._mounts = self._inotify = None
