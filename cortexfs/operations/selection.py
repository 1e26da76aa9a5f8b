"""Which session, copy, run and paths an operation is about.

Without a session's name, `diff`, `apply`, `sync`, `discard` and `path` all mean the same thing: the
one copy that waits in this workspace, or else the latest session. If there are two candidates, they
refuse. A session that has changed the real tree since the copy's last run is a candidate too.
"""

import os
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.paths import upwards, within
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions.session import EVENTS
from cortexfs.checkpoints import database
from cortexfs.checkpoints.database import Change, CheckpointDatabase, Opener, RunSpan
from cortexfs.copies.store import WorkspaceCopy, by_session
from cortexfs.host import files
from cortexfs.operations.session_folders import sessions_of
from cortexfs.operations.sessions import SessionRef
from cortexfs.sandbox.workspace_paths import check_unmoved, never_scanned
from cortexfs.service.instance import require

if TYPE_CHECKING:
    from cortexfs.agents.definition import AgentDefinition
    from cortexfs.checkpoints.history import History


class RunPlace(NamedTuple):
    """A stored run, undo or apply, and the checkpoints that hold it."""

    span: RunSpan
    open: Opener
    workspace: str
    copy: WorkspaceCopy | None
    """The copy in which it wrote, if it did not write the real tree."""


def waits(copy: WorkspaceCopy) -> bool:
    """Whether a copy has work that is nowhere else. One that cannot be read may have."""
    from cortexfs.copies.changes import CopyChanges  # A session without a copy does without.
    from cortexfs.copies.record import look_at

    if copy.is_dropped:
        return False
    try:
        made = (one for one in (copy, *copy.companions()) if one.is_made)
        return any(look_at(one, lambda db: CopyChanges(db).waits()) for one in made)
    except (CtxError, OSError):
        return True


def describe_span(span: RunSpan) -> str:
    what = f"the undo of {span.undoes}" if span.undoes else f"the run {span.id}"
    what = span.id if span.is_apply else what
    what = "a rewind" if span.undoes.startswith(database.REWIND_PREFIX) else what
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(span.time))
    return one_line(f"{what} ({span.agent}/{span.session}, {when})")


class Selection:
    """Resolves one `SessionRef`."""

    def __init__(self, ref: SessionRef) -> None:
        self.instance, self._agent_name = require(), ref.agent
        self.sessions = sessions_of(ref.agent, ref.space)
        self._name, self._directory = ref.session, ref.directory
        self._copies = {} if ref.space else by_session(self.instance, self._agent_name)
        self._repository = ref.repository
        if ref.repository:
            owner = self._copies.get(ref.session or "")
            others = owner.companions() if owner else []
            self._copies = {c.session: c for c in others if c.workspace == ref.repository}

    @cached_property
    def agent(self) -> "AgentDefinition":
        from cortexfs.agents.definition import AgentDefinition  # A diff does without it.

        return AgentDefinition.named(self.instance, self._agent_name)

    @property
    def directory(self) -> str:
        return os.path.realpath(self._directory) if self._directory else os.getcwd()

    def copies_here(self) -> list[WorkspaceCopy]:
        if self._name is not None:
            return [self._copies[self._name]] if self._name in self._copies else []
        return [c for c in self._copies.values() if within(self.directory, c.workspace)]

    def _real_workspace(self) -> str:
        """Return the named session's workspace, or else the nearest one above with checkpoints."""
        if self._repository:
            return self._repository
        if self._name is not None:
            if workspace := self.sessions.existing(self._name).get("workspace"):
                check_unmoved(workspace)
            return workspace
        folders = upwards(self.directory)
        return next((f for f in folders if os.path.exists(database.path_of(self.instance, f))), "")

    def _later_plain_session(self, copy: WorkspaceCopy) -> str:
        """Return a session that has changed the real tree since the copy's last run."""
        latest = next(self.sessions.in_directory(self.directory), None)
        path = database.path_of(self.instance, copy.workspace)
        if latest is None or latest in self._copies or not os.path.exists(path):
            return ""
        journal = f"{self.sessions.session(copy.session).files.folder}/{EVENTS}"
        since = os.path.getmtime(journal) if os.path.exists(journal) else 0
        for span in database.stored_spans(path):
            is_plain = span.agent == self._agent_name and span.session not in self._copies
            if is_plain and span.time + files.TICK_NS / 1e9 > since:
                return span.session
        return ""

    def copy(self) -> WorkspaceCopy | None:
        """Return the copy that is meant, or None if a session without one is."""
        found = self.copies_here()
        if self._name is None and found:
            latest = next(self.sessions.in_directory(self.directory), "")
            if [copy.session for copy in found] != [latest]:
                found = self._among(found, latest)
        if found:
            check_unmoved(found[0].workspace)
        return found[0] if found else None

    def own_copy(self) -> WorkspaceCopy | None:
        """Return the named session's copy, even if its workspace has been moved."""
        return self._copies.get(self._name or "")

    def _among(self, copies: list[WorkspaceCopy], latest: str) -> list[WorkspaceCopy]:
        if not (waiting := list(filter(waits, copies))):
            return [copy for copy in copies if copy.session == latest]
        if len(waiting) > 1:
            listed = ", ".join(copy.session for copy in waiting)
            raise invalid(f"several copies wait here: {listed}", "name one with -s")
        if plain := self._later_plain_session(waiting[0]):
            cause = f"the copy of {waiting[0].session} waits here, and {plain} has changed"
            raise invalid(f"{cause} the real tree since", "name one with -s")
        return waiting

    def required_copy(self) -> WorkspaceCopy:
        if copy := self.copy():
            return copy
        which = "the latest session here"
        if self._name is not None:
            which = f"the session {self.sessions.existing(self._name).name}"
        remedy = f"start one with --isolate, or list them: ctx agent sessions {self._agent_name}"
        raise CtxError("ENODATA", f"{which} has no private copy", remedy)

    def _history_of(self, db: CheckpointDatabase) -> "History":
        from cortexfs.checkpoints.history import History  # A whole copy's diff does without.

        return History(db, never_scanned(self.instance))

    def _newest(self, db: CheckpointDatabase, run: str) -> RunSpan | None:
        for span in db.spans():
            is_named = self._name in (None, span.session) and run in ("", span.id)
            if span.agent == self._agent_name and is_named:
                return span
        return None

    def _places(self, run: str) -> Iterator[tuple[RunPlace | None, str]]:
        """Yield the newest fitting run in each tree that may have one, with that tree's folder."""
        trees: list[tuple[Opener, str, WorkspaceCopy | None]] = []
        workspace = self._real_workspace()
        if workspace and os.path.exists(database.path_of(self.instance, workspace)):
            trees.append(
                (partial(database.open_database, self.instance, workspace), workspace, None)
            )
        for copy in self.copies_here():
            if copy.is_made:
                from cortexfs.copies.record import open_copy

                trees.append((partial(open_copy, copy), copy.workspace, copy))
        for opener, workspace, own in trees:
            with opener() as db:
                self._history_of(db)  # A crashed run may have changed nothing.
                span = self._newest(db, run)
            yield span and RunPlace(span, opener, workspace, own), own.tree if own else workspace

    def run(self, run: str = "") -> RunPlace | None:
        """Return the run of that id, or else the last one that changed something."""
        places = list(self._places(run))
        found = [place for place, _ in places if place]
        newest = max(found, key=lambda place: place.span.time, default=None)
        missed = max(
            (
                database.last_missed(self.instance, top, self._agent_name, self._name)
                for _, top in places
            ),
            default=0,
        )
        if missed and not run and (not newest or missed >= newest.span.time):
            remedy = "use git to see or undo its changes"
            if newest:
                remedy += f"; for the run before it, add --run {shlex.quote(newest.span.id)}"
            cause = f"the last run of {self._agent_name} here has no checkpoint"
            raise CtxError("ENODATA", f"{cause}, since taking one failed", remedy)
        return newest

    def no_record(self, run: str) -> CtxError:
        which = f"the run {run} of {self._agent_name}" if run else self._agent_name
        cause = f"there is no record that {which} changed this workspace"
        return CtxError("ENODATA", cause, f"see where it worked: ctx agent runs {self._agent_name}")

    @contextmanager
    def history(self, place: RunPlace) -> Iterator[tuple["History", RunSpan]]:
        """Open the checkpoints of a run, and yield them with the run as it is now."""
        with place.open() as db:
            history = self._history_of(db)
            if not (span := next((s for s in db.spans() if s.number == place.span.number), None)):
                raise self.no_record(place.span.id)
            yield history, span

    def full_paths(self, paths: Sequence[str], top: str) -> list[str]:
        """Return the paths that the user means. Outside the workspace, they start at its top."""
        if not all(paths):  # An unset variable must not select everything.
            raise invalid("a path is empty", "name a file or a folder")
        start = self.directory if paths and within(self.directory, top) else top
        return [_through_link(os.path.normpath(os.path.join(start, path)), top) for path in paths]

    def at_paths(
        self, changes: list[Change], paths: Sequence[str], top: str, remedy: str
    ) -> list[Change]:
        """Return the changes at or below the paths. `remedy` is for a path that has none."""
        chosen: set[Change] = set()
        for given, path in zip(paths, self.full_paths(paths, top), strict=True):
            if not (below := {c for c in changes if within(f"{top}/{c.name}", path)}):
                raise CtxError("ENOENT", f"there is no change at {one_line(given)}", remedy)
            chosen |= below
        return [change for change in changes if change in chosen or not paths]

    def in_copy(
        self, copy: WorkspaceCopy, changes: list[Change], paths: Sequence[str]
    ) -> list[Change]:
        remedy = f"list them: {copy.command('diff')} --stat; an ignored one needs apply --ignored"
        return self.at_paths(changes, paths, copy.workspace, remedy)


def _through_link(path: str, top: str) -> str:
    """Respell a path that reaches the workspace through a link, as a shell's $PWD may."""
    if not within(path, top):
        for above in upwards(path):
            if os.path.realpath(above) == top:
                return top + path.removeprefix(above)
    return path
