"""The checkpoints around a run's calls, which undo compares.

A run that starts to write where another is already writing prints a warning: give one of them a
private copy. A run that has no checkpoint prints one too, and undo then refuses, so that it does
not take back the run before.
"""

import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Event, Notice
from cortexfs.abi.paths import within
from cortexfs.abi.text import one_line
from cortexfs.agents.execution.wrappers import WritingCall
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.checkpoints import database
from cortexfs.checkpoints.call_kinds import StepKind
from cortexfs.checkpoints.database import CheckpointDatabase, Position
from cortexfs.checkpoints.recorder import Recorder
from cortexfs.sandbox.spec import on_host
from cortexfs.sandbox.workspace_paths import never_scanned
from cortexfs.service.instance import Instance


def _warning(text: str) -> Notice:
    return Notice(one_line(f"warning: {text}", 400), is_warning=True)


@dataclass
class RunCheckpoint:
    """Drives the `Recorder` of one run in a thread. A `ChangeTracker` owns it until its end.

    It starts only when a tool is about to write, so a run that only reads pays nothing. If it
    fails, the run goes on with a warning.
    """

    instance: Instance
    workspace: str
    active: ActiveRun
    agent: str
    has_background: Callable[[], bool]

    def __post_init__(self) -> None:
        self.files = 0
        """Once it is closed, how many files the run has changed."""
        self._lock = trio.Lock()
        self._tried = False
        self._recorder: Recorder | None = None
        self._calls = 0
        self._overlapped = False
        self.position: Position | None = None
        """The last one that was stored."""

    @property
    def tree(self) -> str:
        """The host folder that the run writes."""
        return self.workspace

    @property
    def has_events(self) -> bool:
        return True

    def opener(self) -> database.Opener | None:
        """Return what opens the run's checkpoints, or None if it gets none."""
        if self.active.run.send.scope == "temp":
            self.active.emit(_warning("undo does not cover a temp session"))
            return None
        return partial(database.open_database, self.instance, self.workspace, is_kept=True)

    def complete(self, db: CheckpointDatabase, position: Position) -> Position:
        return position

    def has_moved_without_files(self) -> bool:
        """Whether a new position is due, although no file may have changed."""
        return False

    @contextmanager
    def _open(self) -> Iterator[CheckpointDatabase]:
        """Open the checkpoints, and store with each new one where the session's journal is."""
        run = self.active.run
        with self._opener() as db:
            yield db
            if span := db.open_span((run.id, self.agent, run.send.session)):
                # The first checkpoint precedes the first write, and so stands for the run's start.
                events = reversed(run.events) if self.position else run.events
                seq = next((event.seq for event in events if event.seq), 0)
                now = Position(seq, time.time(), db.progress(span)[0], span.rules)
                self.position = self.complete(db, now)
                db.add_position(span, self.position)

    def _perform(self, step: Callable[[Recorder], None], recorder: Recorder) -> None:
        step(recorder)
        if self.has_moved_without_files():
            with self._open():
                pass

    async def _start(self) -> None:
        run = self.active.run
        if not (opener := self.opener()):
            return
        self._opener: database.Opener = opener

        def start() -> None:
            self._recorder = Recorder(
                self._open,
                never_scanned(self.instance),
                (run.id, self.agent, run.send.session),
                is_delegated=run.send.depth > 0 and run.send.attached,
                has_events=self.has_events,
                pause=trio.from_thread.check_cancelled,
            )

        try:
            await trio.to_thread.run_sync(start)
        except (CtxError, OSError) as error:
            database.note_missed(self.instance, self.tree, self.agent, run.send.session)
            self.active.emit(_warning(f"undo will not cover this run: {explain(error).cause}"))
        if self._recorder and self._recorder.others and not run.send.depth:
            other = self._recorder.others[0]
            text = f"{other.agent}/{other.session} is also writing in this workspace"
            self.active.emit(_warning(f"{text}; --isolate keeps two runs apart"))

    async def start(self) -> None:
        """Take the first checkpoint, unless that has been tried."""
        async with self._lock:
            if not self._tried:
                await self._start()
                self._tried = True

    async def _attempt(self, step: Callable[[Recorder], None]) -> Notice | None:
        if not (recorder := self._recorder):
            return None
        try:
            with trio.CancelScope(shield=True):
                await trio.to_thread.run_sync(self._perform, step, recorder)
        except (CtxError, OSError) as error:
            self._recorder = None
            recorder.abandon()
            return _warning(f"undo covers only the start of this run: {explain(error).cause}")
        return None

    def _relative(self, path: str) -> bytes | None:
        path = on_host(path, self.workspace)
        inside = path and within(path, self.workspace)
        return os.fsencode(os.path.relpath(path, self.workspace)) if inside else None

    @asynccontextmanager
    async def around(self, call: WritingCall) -> AsyncIterator[None]:
        """Record what changes during a call. Calls that overlap count as one."""
        await self.start()
        async with self._lock:
            self._overlapped = self._calls > 0
            begin = partial(Recorder.begin_call, has_background=self.has_background)
            failure = None if self._calls else await self._attempt(begin)
            self._calls += 1
        try:
            if failure:
                self.active.emit(failure)
            yield
        finally:
            with trio.CancelScope(shield=True):
                async with self._lock:
                    self._calls -= 1
                    known = WritingCall() if self._overlapped else call
                    end = partial(
                        Recorder.end_call,
                        wrote=self._relative(known.wrote),
                        is_delegating=known.is_delegating,
                    )
                    if not self._calls and (failure := await self._attempt(end)):
                        self.active.emit(failure)

    async def end_step(self, kind: StepKind) -> None:
        """Take a checkpoint in the middle of a long call."""
        async with self._lock:
            step = partial(Recorder.end_step, kind=kind)
            if self._calls and (failure := await self._attempt(step)):
                self.active.emit(failure)

    async def close(self) -> list[Event]:
        """End the record, and return the notices that close the run."""
        async with self._lock:
            recorder = self._recorder
            failure = await self._attempt(lambda recorder: recorder.close(self.has_background))
            self._recorder = None
        if failure:
            return [failure]
        if not recorder:
            return []
        self.files = recorder.files
        if not recorder.lost:
            return []
        text = f"undo cannot restore these, which were not stored: {', '.join(recorder.lost)}"
        return [Notice(one_line(text, 400))]
