"""Looking at the guarded files, and deciding for each: accept it, wait, leave it, or repair it.

Events only say when to look. Every decision rests on what is on the disk at that moment, so a
missed event, or the time while we were not running, needs no handling of its own.
"""

import logging
import os
import time
from collections.abc import Callable, Collection
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, explain
from cortexfs.guard import activity, files, rules
from cortexfs.guard.damage import REMOVALS, Content, damage
from cortexfs.guard.database import ABSENT, BLOCKED, GUARDED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.guard.git import repository_of
from cortexfs.guard.operations import accept

MEANT_SECONDS = 30
# Folders that never come to rest must not put a repair off for ever.
_RESTLESS_SECONDS, _SPREADING_SECONDS, _WALKED_SECONDS = 2, 20, 60
_GIT_SECONDS = 5

log = logging.getLogger("cortexfs")


class SettleTimes(NamedTuple):
    """The seconds for which things must have been still."""

    burst: float = 0.08
    """The folders of a project's guarded files, after a delete."""
    tree: float = 0.5
    """Its other folders, after a delete that took more than one file."""
    writer: float = 1.0
    """A damaged or a new file."""
    save: float = 2.0
    """A file that is missing in what looks like the middle of a save."""


class Outcome(NamedTuple):
    """What one look did."""

    repaired: list[GuardedFile]
    let_go: list[GuardedFile]
    """Those for which the guard stood down, or can do nothing."""


class _Wait(Exception):
    """It is too early to say."""


class Repairer:
    def __init__(self, patience: SettleTimes) -> None:
        self._patience = patience
        self._settled: dict[str, tuple[files.Stamp, int, str]] = {}
        self._pending: dict[str, float] = {}
        self._bursts: dict[str, bool] = {}
        self._began = time.time()
        self._known: dict[str, GuardedFile] = {}
        self._replaced: Collection[str] = ()
        self._outcome = Outcome([], [])

    @property
    def delay(self) -> float:
        """Seconds until the next look. A writer may hold its file for hours."""
        waits = (time.time() - since for since in self._pending.values())
        return min((min(max(waited / 8, 0.015), 1) for waited in waits), default=float("inf"))

    def look(
        self, store: GuardDatabase, replaced: Collection[str] = (), *, afresh: bool = False
    ) -> Outcome:
        """`replaced` has the folders removed since the last look, whatever has their names now."""
        if afresh:
            self._settled.clear()
        self._known, self._bursts = store.files(), {}
        self._replaced, self._outcome = replaced, Outcome([], [])
        for rule, root in store.rules().items():
            for path in rules.members(rule)[: rules.MAX_FILES]:
                self._known.setdefault(path, GuardedFile(path, root))
        pending, self._pending = self._pending, {}
        for file in self._known.values():
            stamp = files.stamp(file.path)
            if not file.is_watched or self._settled.get(file.path) == self._key(file, stamp):
                continue
            self._settled.pop(file.path, None)
            since = pending.get(file.path, time.time())
            try:
                self._judge(store, file, stamp, since)
            except (_Wait, FileNotFoundError):  # The latter: it changed as we worked.
                self._pending[file.path] = since
            except (OSError, CtxError) as error:
                if file.version and self._leave(store, file, BLOCKED, explain(error).cause):
                    self._outcome.let_go.append(file)
            else:
                # Not after a repair, or the same damage again would look like no change.
                if file not in self._outcome.repaired[-1:]:
                    self._settled[file.path] = self._key(file, stamp)
        return self._outcome

    @staticmethod
    def _key(file: GuardedFile, stamp: files.Stamp) -> tuple[files.Stamp, int, str]:
        return stamp, file.version, file.state

    def _judge(
        self, store: GuardDatabase, file: GuardedFile, stamp: files.Stamp, since: float
    ) -> None:
        path, now = file.path, files.read(file.path)
        if (now and activity.is_being_written(path)) or files.stamp(path) != stamp:
            raise _Wait
        if not file.version:
            if now and activity.age(path) < self._patience.writer and path not in store.rules():
                raise _Wait  # It may be some program's temporary file.
            if now:
                accept(store, file, now, "added")
            return
        good = store.content(path, file.version)
        is_lost = file.root in self._replaced or not os.path.isdir(file.root)
        # What appears where the file had rightly gone is a new file, and no damage to the old.
        if now and (is_lost or file.state == ABSENT or not damage(path, good, now)):
            if now != good and time.time() - file.undeleted < self._patience.save:
                file.undeleted = 0  # That delete was the first half of a slow save.
            accept(store, file, now, "back" if now == good else "edited")
        elif is_lost:
            self._leave(store, file, ABSENT, "its project's folder was removed")
        elif file.state != ABSENT:
            self._wait_for_calm(file, now, since)
            if not self._follow_git(store, file, now, since):
                self._repair(store, file, good, now, stamp)

    def _wait_for_calm(self, file: GuardedFile, now: Content | None, since: float) -> None:
        waited = time.time() - since
        if now:
            if activity.age(file.path) < self._patience.writer:
                raise _Wait
            return
        if file.root not in self._bursts:  # Once a look, so that a burst gets one answer.
            self._bursts[file.root] = self._is_in_burst(file.root, waited)
        save = self._patience.save
        if self._bursts[file.root] or (
            waited < save and activity.has_fresh_sibling(file.path, save)
        ):
            raise _Wait

    def _is_in_burst(self, root: str, waited: float) -> bool:
        ours = [file for file in self._known.values() if file.root == root]
        above = (one for file in ours for one in files.folders_of(file.path))
        folders = {root, *(one for one in above if len(one) >= len(root))}

        def is_spreading() -> bool:
            """Node and xargs delete with no folder open. The search is too slow for every case."""
            lost = sum(file.state == GUARDED and not os.path.lexists(file.path) for file in ours)
            is_wide = lost > 1 or activity.is_stripped(root)
            return is_wide and activity.stirs(root, self._patience.tree, folders)

        signs: tuple[tuple[float, Callable[[], bool]], ...] = (
            (_RESTLESS_SECONDS, lambda: min(map(activity.age, folders)) < self._patience.burst),
            (_WALKED_SECONDS, lambda: activity.is_being_walked(root)),
            (_SPREADING_SECONDS, is_spreading),
        )
        # The root is looked at last, as the walk may have ended by removing it.
        return any(waited < most and sign() for most, sign in signs) or not os.path.isdir(root)

    def _follow_git(
        self, store: GuardDatabase, file: GuardedFile, now: Content | None, since: float
    ) -> bool:
        """Whether this is git's doing, which stands."""
        if not (repository := repository_of(file.path)):
            return False
        if repository.is_busy():
            raise _Wait
        index = files.stamp(f"{repository.folder}/index")
        # Unless we have seen the file since we began, git may have acted at any time before.
        earliest = since - _GIT_SECONDS if file.seen >= self._began else 0
        is_known = bool(now and now.data.strip() and store.was_good(file.path, now))
        doing = repository.doing(
            file.path, now, max(file.seen, earliest), file.seen, is_known=is_known
        )
        if repository.is_busy() or files.stamp(f"{repository.folder}/index") != index:
            raise _Wait
        if doing == "written" and now:
            accept(store, file, now, "edited", "by git")
        elif doing == "conflict" and now:
            self._leave(store, file, BLOCKED, "it has a merge conflict")
        elif doing:
            self._leave(store, file, ABSENT, "git removed it")
        return bool(doing)

    def _repair(
        self,
        store: GuardDatabase,
        file: GuardedFile,
        good: Content,
        now: Content | None,
        stamp: files.Stamp,
    ) -> None:
        harm = damage(file.path, good, now)
        if harm in REMOVALS and 0 <= time.time() - file.undeleted < MEANT_SECONDS:
            note = f"{harm} again within {MEANT_SECONDS} s; `ctx guard restore` brings it back"
            self._leave(store, file, STOOD_DOWN, note)
            self._outcome.let_go.append(file)
            return
        if now and now != store.content(file.path, store.last_version(file.path)):
            store.log(file.path, "damaged", store.keep(file.path, now), harm)
            store.commit()  # Safe on the disk before it is overwritten.
        if not files.write(file.path, good, file.modes, stamp, below=file.root):
            raise _Wait
        file.state, file.note, file.seen = GUARDED, "", time.time()
        file.undeleted = time.time() if harm in REMOVALS else file.undeleted
        store.save(file)
        store.log(file.path, "repaired", file.version, harm)
        self._outcome.repaired.append(file)

    @staticmethod
    def _leave(store: GuardDatabase, file: GuardedFile, state: str, note: str) -> bool:
        """False if that is no news."""
        if (file.state, file.note) == (state, note):
            return False
        file.state, file.note = state, note
        store.save(file)
        store.log(file.path, state, file.version, note)
        if state != ABSENT:
            log.warning("%s %r: %s", state, file.path, note)
        return True
