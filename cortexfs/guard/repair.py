"""Check the guarded files, and decide for each whether to accept, wait, give up or repair.

Events only say when to check. Every decision is based on what is on disk at that moment, so missed
events and downtime need no special handling.

A valid edit becomes the new good version. Damage is repaired only after other programs have
finished with the file and its project, and only if git did not cause it. A file that is deleted
again soon after a repair stays deleted, because the user evidently means it.

A deleted file is restored once the project's folders have not changed for 80 ms. Other damage is
repaired after a second with no change and no writer.

The guard leaves these alone:

- A save in progress. The guard waits as long as any process has the file open for writing. It waits
  up to 2 s for a file that was moved aside, for example to `AGENTS.md~`.
- Git. The guard accepts what checkout, stash, rebase, merge, reset, `git rm` or `git mv` does to a
  file, including conflict markers. It recognises these from git's index and reflogs, and runs no
  hook, filter or fetch. `git clean` keeps no copy of a file, so it counts as a deletion.
- A project that is removed or moved. The guard waits for a burst of deletions to end. If the
  project's folder is then gone too, it restores nothing. Otherwise it restores all of the project's
  guarded files together. It waits up to 60 s for a program that is walking the project's tree, and
  up to 20 s while the project's other folders keep changing.

The states of a file are:

- `guarded`: Damage is repaired.
- `absent`: Git removed the file, its project is gone, or it never existed. The next file of that
  name is guarded.
- `stood-down`: The user deleted the file twice.
- `blocked`: The file has a merge conflict, is too large or unreadable, or its folder was replaced
  by a symlink. The state ends when its cause does.
"""

import logging
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from cortexfs.abi.errors import CtxError, explain
from cortexfs.guard import activity, guard_rules, guarded_files
from cortexfs.guard.actions import accept
from cortexfs.guard.damage import REMOVALS, Content, damage
from cortexfs.guard.database import ABSENT, BLOCKED, GUARDED, STOOD_DOWN, GuardDatabase, GuardedFile
from cortexfs.guard.git_versions import repository_of

# A second deletion within this time of a repair is taken to be deliberate.
REPEAT_SECONDS = 30
# The longest wait for each sign of a bulk deletion, or a busy folder could block repairs for ever.
_RESTLESS_SECONDS, _SPREADING_SECONDS, _WALKED_SECONDS = 2, 20, 60
_GIT_SECONDS = 5

log = logging.getLogger("cortexfs")


class SettleTimes(NamedTuple):
    """How many seconds each thing must stay unchanged before the guard acts."""

    burst: float = 0.08
    """The folders of a project's guarded files, after a deletion."""
    tree: float = 0.5
    """The project's other folders, after a deletion of more than one file."""
    writer: float = 1.0
    """A damaged or a new file."""
    save: float = 2.0
    """A file that is missing, apparently because an editor is saving it."""


class Outcome(NamedTuple):
    """The result of one check of all files."""

    repaired: list[GuardedFile]
    unprotected: list[GuardedFile]
    """The files that the guard has stopped repairing, or cannot repair."""


class _Wait(Exception):
    """It is too early to decide, and the file must be checked again."""


class Repairer:
    """Checks and repairs the guarded files.

    The watcher owns one for its lifetime. Between checks, it remembers which files are settled and
    how long the others have been waiting.
    """

    def __init__(self, settle_times: SettleTimes, is_replaced: Callable[[str], bool]) -> None:
        """`is_replaced` says whether a project's folder is another one than at the last check."""
        self._settle_times, self._is_replaced = settle_times, is_replaced
        self._settled: dict[str, tuple[guarded_files.Stamp, int, str]] = {}
        self._pending: dict[str, float] = {}
        self._bursts: dict[str, bool] = {}
        self._started = time.time()
        self._known: dict[str, GuardedFile] = {}
        self._outcome = Outcome([], [])

    @property
    def delay(self) -> float:
        """The seconds until the next check. It grows, as a writer may hold a file for hours."""
        waits = (time.time() - since for since in self._pending.values())
        return min((min(max(waited / 8, 0.015), 1) for waited in waits), default=float("inf"))

    def check(self, db: GuardDatabase, *, afresh: bool = False) -> Outcome:
        """Check every file that has changed or, with `afresh`, every file."""
        if afresh:
            self._settled.clear()
        self._known, self._bursts = db.files(), {}
        self._outcome = Outcome([], [])
        for rule, root in db.rules().items():
            for path in guard_rules.members(rule)[: guard_rules.MAX_FILES]:
                self._known.setdefault(path, GuardedFile(path, root))
        pending, self._pending = self._pending, {}
        for file in self._known.values():
            stamp = guarded_files.stamp(file.path)
            if not file.is_watched or self._settled.get(file.path) == self._key(file, stamp):
                continue
            self._settled.pop(file.path, None)
            since = pending.get(file.path, time.time())
            try:
                self._check_file(db, file, stamp, since)
            except (_Wait, FileNotFoundError):  # The second means that it changed during the check.
                self._pending[file.path] = since
            except (OSError, CtxError) as error:
                if file.version and self._set_state(db, file, BLOCKED, explain(error).cause):
                    self._outcome.unprotected.append(file)
            else:
                # Settling a repaired file would make the same damage again look like no change.
                if file not in self._outcome.repaired[-1:]:
                    self._settled[file.path] = self._key(file, stamp)
        return self._outcome

    @staticmethod
    def _key(file: GuardedFile, stamp: guarded_files.Stamp) -> tuple[guarded_files.Stamp, int, str]:
        return stamp, file.version, file.state

    def _check_file(
        self, db: GuardDatabase, file: GuardedFile, stamp: guarded_files.Stamp, since: float
    ) -> None:
        path, now = file.path, guarded_files.read(file.path)
        if (now and activity.is_being_written(path)) or guarded_files.stamp(path) != stamp:
            raise _Wait
        if not file.version:
            if now and activity.age(path) < self._settle_times.writer and path not in db.rules():
                raise _Wait  # It may be some program's temporary file.
            if now:
                accept(db, file, now, "added")
            return
        good = db.content(path, file.version)
        is_lost = self._is_lost(file.root)
        # A file that appears after a legitimate removal is a new file, not a damaged one.
        if now and (is_lost or file.state == ABSENT or not damage(path, good, now)):
            if now != good and time.time() - file.undeleted < self._settle_times.save:
                file.undeleted = 0  # That delete was the first half of a slow save.
            accept(db, file, now, "back" if now == good else "edited")
        elif is_lost:
            self._set_state(db, file, ABSENT, "its project's folder was removed")
        elif file.state != ABSENT:
            self._wait_until_settled(file, now, since)
            if not self._follow_git(db, file, now, since):
                self._repair(db, file, good, now, stamp)

    def _wait_until_settled(self, file: GuardedFile, now: Content | None, since: float) -> None:
        waited = time.time() - since
        if now:
            if activity.age(file.path) < self._settle_times.writer:
                raise _Wait
            return
        if file.root not in self._bursts:  # Decide once for each check, so that all files agree.
            self._bursts[file.root] = self._is_in_burst(file.root, waited)
        save = self._settle_times.save
        in_burst = self._bursts[file.root]
        if in_burst or (waited < save and activity.has_fresh_sibling(file.path, save)):
            raise _Wait

    def _is_in_burst(self, root: str, waited: float) -> bool:
        """Whether a bulk deletion, such as `rm -r`, seems to be under way in the project."""
        ours = [file for file in self._known.values() if file.root == root]
        above = (path for file in ours for path in guarded_files.folders_of(file.path))
        folders = {root, *(path for path in above if len(path) >= len(root))}

        def is_spreading() -> bool:
            """Detect Node and xargs, which delete with no folder open. This search is slow."""
            lost = sum(file.state == GUARDED and not os.path.lexists(file.path) for file in ours)
            is_wide = lost > 1 or activity.has_no_files(root)
            return is_wide and activity.changed_recently(root, self._settle_times.tree, folders)

        signs: tuple[tuple[float, Callable[[], bool]], ...] = (
            (_RESTLESS_SECONDS, lambda: min(map(activity.age, folders)) < self._settle_times.burst),
            (_WALKED_SECONDS, lambda: activity.is_being_walked(root)),
            (_SPREADING_SECONDS, is_spreading),
        )
        # Check the root last, since the deletion may have ended by removing it.
        return any(waited < limit and sign() for limit, sign in signs) or self._is_lost(root)

    def _is_lost(self, root: str) -> bool:
        """Whether the project's folder was removed, even if another now has its name."""
        return not os.path.isdir(root) or self._is_replaced(root)

    def _follow_git(
        self, db: GuardDatabase, file: GuardedFile, now: Content | None, since: float
    ) -> bool:
        """If git caused the change, record it and return True. It is never undone."""
        if not (repository := repository_of(file.path)):
            return False
        if repository.is_busy():
            raise _Wait
        index = guarded_files.stamp(f"{repository.folder}/index")
        # If the file was last seen before this process started, git may have acted at any time.
        earliest = max(file.seen, since - _GIT_SECONDS if file.seen >= self._started else 0)
        is_known = bool(now and now.data.strip() and db.was_good(file.path, now))
        action = repository.action_on(file.path, now, earliest, file.seen, is_known=is_known)
        # A checkout since `now` was read has made this the answer about another state of the file.
        if guarded_files.read(file.path) != now:
            raise _Wait
        if repository.is_busy() or guarded_files.stamp(f"{repository.folder}/index") != index:
            raise _Wait
        if action == "written" and now:
            accept(db, file, now, "edited", "by git")
        elif action == "conflict" and now:
            self._set_state(db, file, BLOCKED, "it has a merge conflict")
        elif action:
            self._set_state(db, file, ABSENT, "git removed it")
        return bool(action)

    def _repair(
        self,
        db: GuardDatabase,
        file: GuardedFile,
        good: Content,
        now: Content | None,
        stamp: guarded_files.Stamp,
    ) -> None:
        problem = damage(file.path, good, now)
        if problem in REMOVALS and 0 <= time.time() - file.undeleted < REPEAT_SECONDS:
            note = f"{problem} again within {REPEAT_SECONDS} s; `ctx guard restore` brings it back"
            self._set_state(db, file, STOOD_DOWN, note)
            self._outcome.unprotected.append(file)
            return
        if now and now != db.content(file.path, db.last_version(file.path)):
            db.log(file.path, "damaged", db.add_version(file.path, now), problem)
            db.commit()  # Save the damaged version before it is overwritten.
        if not guarded_files.write(file.path, good, file.modes, stamp, below=file.root):
            raise _Wait
        file.state, file.note, file.seen = GUARDED, "", time.time()
        file.undeleted = time.time() if problem in REMOVALS else file.undeleted
        db.save(file)
        db.log(file.path, "repaired", file.version, problem)
        self._outcome.repaired.append(file)

    @staticmethod
    def _set_state(db: GuardDatabase, file: GuardedFile, state: str, note: str) -> bool:
        """Record a new state without touching the file. Return False if nothing changed."""
        if (file.state, file.note) == (state, note):
            return False
        file.state, file.note = state, note
        db.save(file)
        db.log(file.path, state, file.version, note)
        if state != ABSENT:
            log.warning("%s %r: %s", state, file.path, note)
        return True
