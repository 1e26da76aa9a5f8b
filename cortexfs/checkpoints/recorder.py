"""Recording what one run changes in a workspace, call by call.

A checkpoint cannot see who wrote a file, only when. So the recorder compares the tree before and
after each call that may write. What changes between two calls is someone else's. `attribution`
later sorts out the calls of different runs that overlapped.

inotify tells a scan which folders to look at, if any.
"""

import time
from collections.abc import Callable, Collection
from contextlib import ExitStack

from cortexfs.checkpoints.call_kinds import CallKind, StepKind
from cortexfs.checkpoints.database import Change, Interval, Opener
from cortexfs.checkpoints.differences import between, same
from cortexfs.checkpoints.folder_cache import KeptCache
from cortexfs.checkpoints.ignored_changes import ignored_roots, is_loss
from cortexfs.checkpoints.open_runs import RunLocks, close_crashed
from cortexfs.checkpoints.rebuilt import CACHE_NAME
from cortexfs.checkpoints.scan import Pause, scan, scan_and_choose_again
from cortexfs.checkpoints.tree_watch import TreeWatch


def _needs_storing(change: Change) -> bool:
    """Whether a change has made an ignored or large file that the last choice has not covered."""
    path, old, new = change
    if not new or CACHE_NAME.search(path):
        return False
    return new.kind == "large" or (new.kind == "ignored" and not old)


class Recorder:
    """The checkpoints of one run. Its methods block, and must be called one at a time.

    If one of them fails, call `abandon`: the rest of the run then counts as it would after a crash.
    """

    def __init__(
        self,
        open_database: Opener,
        skipped: Collection[str],
        owner: tuple[str, str, str],
        *,
        is_delegated: bool = False,
        has_events: bool = True,
        pause: Pause = lambda: None,
    ) -> None:
        """Take the first checkpoint. `owner` is the run's id, agent and session.

        `has_events` says that inotify reports every write to the tree.
        """
        self._open, self._skipped = open_database, skipped
        self._call_kind: CallKind = "delegated" if is_delegated else "call"
        self._began = 0.0
        self._kept = KeptCache()
        self._has_trusted_events = False
        self._total: dict[bytes, Change] = {}
        self.files = 0
        """Once it is closed, how many files the run has changed, but for ignored ones."""
        self.lost: list[str] = []
        """Once it is closed, the files that the run destroyed, and that undo cannot bring back."""
        with ExitStack() as on_failure, self._open() as db:
            self._locks, self._watch = RunLocks(db), TreeWatch(has_events)
            on_failure.callback(self.abandon)
            self.others = close_crashed(db, self._locks, skipped)
            """The runs that were already writing here."""
            self._tree, self._rules = scan(db, None, skipped, pause)
            self._first, self._scanned = self._tree, time.time()
            self._number = db.begin(owner, self._rules, self._tree)
            self._locks.set(self._number)
            self._watch.follow(db)
            db.db.commit()
            on_failure.pop_all()
        self._is_fresh = True

    def _record(self, kind: CallKind | None, began: float, only: bytes | None = None) -> None:
        """Scan, and store the changes as of that kind. With no kind, they are someone else's."""
        if not self._watch.has_changed():
            return
        with self._open() as db:
            close_crashed(db, self._locks, self._skipped, self._number)
            started, touched = time.time(), self._watch.take(db.workspace)
            now = scan(db, self._rules, self._skipped, touched=touched, kept=self._kept)[0]
            self._has_trusted_events = touched is not None
            changes = list(between(db, self._tree, now))
            # What the user has made meanwhile must be stored before the next call can destroy it.
            if kind in (None, "idle") and db.stores_ignored and any(map(_needs_storing, changes)):
                now, self._rules = scan_and_choose_again(db, self._rules, self._skipped)
                db.set_rules(self._number, self._rules)
            self._watch.follow(db)
            if only is not None:
                changes = [c for c in changes if (only + b"/").startswith(c.path + b"/")]
            if kind:
                db.add_interval(Interval(self._number, kind, began, time.time(), changes))
            if kind and kind != "idle":
                for change in changes:
                    first = self._total.get(change.path, change)
                    self._total[change.path] = change._replace(old=first.old)
            db.set_progress(self._number, now, started)
        self._tree, self._scanned = now, started

    def begin_call(self, has_background: Callable[[], bool]) -> None:
        """`has_background` tells whether a process of the run's own has been running meanwhile."""
        self._began = time.time()
        self._locks.set(self._number, in_call=True)
        if self._is_fresh:
            self._is_fresh, self._began = False, self._scanned
        elif self._watch.has_changed():
            self._record("background" if has_background() else None, self._scanned)

    def end_call(self, *, wrote: bytes | None = None, is_delegating: bool = False) -> None:
        """`wrote` is the one path that the call wrote, if it is known to have done nothing else."""
        kind = "delegating" if is_delegating else self._call_kind
        self._record("exact" if wrote is not None else kind, self._began, wrote)
        self._locks.set(self._number, in_call=True, held=False)

    def end_step(self, kind: StepKind = "call") -> None:
        """Store what a long call has changed so far, and let it go on."""
        self._record(self._call_kind if kind == "call" else kind, self._began)
        self._began = self._scanned

    def close(self, has_background: Callable[[], bool]) -> None:
        if self._watch.has_changed() and has_background():
            self._record("background", self._scanned)
        if self._has_trusted_events:
            # A write to a mapped file has no event, so a run ends with a look at every file.
            self._record(None, self._scanned)
            self._watch.distrust()
            self._record("background", self._scanned)
        with self._open() as db:
            changes = [c for c in self._total.values() if not same(c.old, c.new)]
            ignored = ignored_roots(db, self._rules, changes) if changes else {}
            self.files = sum(c.has_file and c.path not in ignored for c in changes)
            self.lost = [change.name for change in changes if is_loss(db, change)]
            db.finish(self._number, self._first)
            db.prune()
        self.abandon()

    def abandon(self) -> None:
        """Release the locks and the watches."""
        self._watch.close()
        self._locks.close()
