"""A session while its runtime is awake: its queue of runs, and how each run begins and ends.

The rules:

1. Runs take turns, in the order in which they were sent. A turn holds the session's file lock, so
   the session has one writer across all processes.
2. A run that is refused before its `start` changes no journal. From `start` on, it ends with
   exactly one stored `done`, even if it is cancelled. Its record follows that.
3. Every event is stored before it is shown, and `start` and `done` are on disk by then.
4. `done` is shown last of all: the lock is free, the status is published and the session's small
   files are written. So a client may act on it at once.
5. Every tool call gets a result, as providers require. The exception is a run that is suspended at
   an approval. The next run either makes that call or closes it.
6. If a crash cuts a run off, the next turn finds a journal that does not end in `done`, and closes
   that run first.
7. A run whose id is in the journal already is replayed, and not done again.

What happens between `start` and `done` is up to the run's `Work`.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import msgspec
import trio

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Error, Event, Notice, Start, ToolResult
from cortexfs.abi.messages import Message
from cortexfs.abi.requests import Send
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.loop import LoopWork
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.engine.work import RunParts, Work
from cortexfs.agents.prompt.compaction import window_of
from cortexfs.agents.prompt.context import Context, RequestPreview, interrupted
from cortexfs.agents.prompt.preview_files import PreviewFiles
from cortexfs.agents.runs.run import ActiveRun, Run, Suspended
from cortexfs.agents.sessions import run_records, task_options
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session, SessionSettings
from cortexfs.client.model_catalog import ModelObject
from cortexfs.service.activation import report
from cortexfs.tools.shell_calls import unwrap

_STATES = {"ok": "done", "error": "error", "cancelled": "cancelled"}
_ECHO = "debug/echo"  # It never calls a tool.
_NOT_STARTED = "interrupted before this call began, so it changed nothing"
_READ_ONLY = (
    "[For the next message alone, the user has made the workspace read-only."
    " Look into the task, and answer with a plan.]"
)


class Conversation:
    """One session in memory, with the runs that wait for it.

    The `Runtime` makes it at the session's first request, and drops it once it has been idle for
    the agent's `idle` limit. Everything that must outlast that is in the `Session`.
    """

    def __init__(
        self,
        target: ChatTarget,
        session: Session,
        directory: SessionDirectory,
        steps: ChatSteps,
        changed: Callable[..., None],
    ) -> None:
        """`changed` is `Runtime.changed`, which publishes the runtime's status."""
        self.session = session
        self.context = Context(session)
        self.steps = steps
        self.runs: dict[str, Run] = {}
        """The run in progress, and then those that wait."""
        self._preview_files = PreviewFiles(self.context)
        self._target = target
        self._directory = directory
        self._changed = changed
        self._settings = SessionSettings()
        self._turn = trio.StrictFIFOLock()
        self._damaged = 0
        self._run_model = ""

    @property
    def is_done_with(self) -> bool:
        """Whether it is a stored session for one-off runs, in which nothing goes on."""
        sandbox = self.steps.sandbox
        if self.runs or self._turn.locked() or (sandbox and (sandbox.has_process or sandbox.held)):
            return False
        return self._settings.unattended and self.session.is_stored

    def model(self) -> ModelObject:
        return self._target.model(self._run_model or self._settings.model)

    @contextmanager
    def _using(self, send: Send) -> Iterator[None]:
        """Use the rights and the model that `send` brings. Call this during a turn."""
        self._run_model = send.model
        try:
            with self.steps.granting(send):
                yield
        finally:
            self._run_model = ""

    @asynccontextmanager
    async def turn(self, *, is_unknown: bool = False) -> AsyncIterator[None]:
        """Become the session's only writer, and close any run that a crash left open."""
        async with self._turn, self.session.files.locked(is_unknown=is_unknown):
            self._settings = self.session.settings()
            self._damaged += self.context.refresh()
            if crashed := self.session.unfinished_run():
                cause = "the run was interrupted: its runtime or the mount stopped"
                ending = (Error("ECONNRESET", cause), Done("error"))
                self.session.add_events(crashed, [*self._close_calls(crashed), *ending])
                self.session.set("state", "error")
                self._store_record()
            yield

    def _store_record(self) -> None:
        if self.session.is_stored:
            with suppress(OSError):  # Readers sum the events up, and the next run tries again.
                run_records.store_ended(self.session)

    def _close_calls(self, run_id: str, unapproved: str = "") -> list[Event]:
        """Give each call that has no result an "interrupted" one, as providers require.

        The call `unapproved` was still waiting for the user, so neither it nor a later one began.
        """
        events: list[Event] = []
        may_have_run = True
        for call in self.context.open_calls():
            message = msgspec.structs.replace(interrupted(call), run=run_id)
            may_have_run = may_have_run and call.id != unapproved
            message.content = message.content if may_have_run else _NOT_STARTED
            self.context.add(message)
            events.append(ToolResult(call.id, unwrap(call)[0], message.content, True))
        return events

    async def _apply_settings(
        self, send: Send, work: Work, run: Run | None = None, *, expects_calls: bool = False
    ) -> None:
        """Store the workspace, directory and system prompt of `send`. Call this during a turn."""
        settings = self._settings

        def show(text: str) -> None:
            if run and work.takes_early_notices(send):
                run.publish([Notice(text, is_warning=True, run=run.id)])

        environment, cwd = await self.steps.enter_workspace(send, work.task(send), show)
        await work.get_ready(self.steps)
        settings.environment = environment.variables if send.scope != "shared" else {}
        settings.copy = environment.copy
        settings.unattended = send.unattended and (settings.unattended or not self.session.exists())
        changed_system = send.system not in ("", settings.system)
        settings.system = send.system or settings.system
        self.session.set("workspace", environment.workspace)
        self.session.set("cwd", cwd)
        self.session.save("session", settings)
        if expects_calls:
            self.steps.expect_calls()
        task = work.brief_for(send, is_stale=self.context.prefix is None or changed_system)
        if task is not None:
            await self.reload(task=task)

    async def open(self, send: Send) -> None:
        """Set the session up as `send` would, and make it exist without a run."""
        with self._using(send):
            await self._apply_settings(send, LoopWork())
        if not self.session.exists():
            self.session.set("state", "idle")
        await self._update_index(send)

    async def _update_index(self, send: Send) -> None:
        if self.session.is_stored:
            workspace = self.session.get("workspace")
            await self._directory.note(self.session.name, workspace, default=not send.unattended)

    async def reload(self, model: str | None = None, task: str = "", window: int = 0) -> None:
        """Rebuild the prefix from the agent's files, for `window` or else for the model's own.

        `model` is this session's from now on.
        """
        if model is not None:
            self._target.model(model)
            self._settings.model = model
            self.session.save("session", self._settings)
        task = task or self.context.task()
        prefix = await self.steps.build_prefix(task, lambda: window or window_of(self.model()))
        if self._settings.system:
            prefix.parts["--system"] = self._settings.system
        self.context.freeze(prefix)

    def save_preview(self) -> RequestPreview:
        """Return the next request, and write it to `context/pack.json` and `pack.md`."""
        model = self.model()
        return self._preview_files.save(model.ref, model.read(ModelFile.window))

    async def perform(self, run: Run, work: Work, earlier: list[Run]) -> None:
        """Take a run from the queue to exactly one `done`, whatever happens to it."""
        # The events that close the run are shown last, when everything else is in place.
        ending: list[Event] = []
        try:
            with run.scope:
                for other in earlier:
                    await other.finished.wait()
                async with self.turn(is_unknown=work.has_fresh_session):
                    if run.send.id != "" and self.session.has_run(run.id):  # It is only replayed.
                        ending += self.session.events_of(run.id)
                    if not ending:
                        with self._using(run.send):
                            await self._perform(run, work, ending)
        except Exception as error:
            ending = [Error.of(report(error), run.id), Done("error", run=run.id)]
        finally:
            del self.runs[run.id]
            if self.session.is_stored and not self.session.exists():
                with suppress(OSError):
                    os.rmdir(self.session.files.folder)
            self._changed(at_once=True)
            if not ending or not isinstance(ending[-1], Done):
                ending.append(Done("cancelled", run=run.id))
            run.publish(ending)

    def _parts(self, run: Run, work: Work) -> RunParts:
        def emit(*events: Event) -> None:
            self.session.add_events(run.id, events)
            run.publish(events)

        budget = self._target.budget(run.send.limits, work.is_interactive)
        return RunParts(
            ActiveRun(run, budget, emit),
            self.context,
            self._target,
            self.steps,
            model=self.model,
            reload=lambda window: self.reload(window=window),
            changed=self._changed,
        )

    def _start_event(self, send: Send, work: Work, model: ModelObject) -> Start:
        return Start(
            self.session.name,
            model.ref,
            kind=work.kind,
            task=send.input[: run_records.TASK_CHARACTERS],
            ancestors=send.ancestors,
            group=send.group,
            copy=self._settings.copy,
            program=work.program,
        )

    async def _perform(self, run: Run, work: Work, ending: list[Event]) -> None:
        parts, model = self._parts(run, work), self.model()
        notices = await self._accept(run, work, model) if run.send.input else []
        if run.send.answer:
            await self._apply_settings(run.send, work)
        self.session.set("state", "active")
        opening = [self._start_event(run.send, work, model), *notices]
        self.session.add_events(run.id, opening)
        done = Done("cancelled")
        self.steps.current.active = parts.active
        try:
            with trio.CancelScope(shield=True):
                await self.session.files.sync()
                run.publish(opening)
                await self._update_index(run.send)
            with parts.active.budget.timed():
                if work.kind != "compaction" and run.send.input:
                    await self.steps.begin_work()
                await work.perform(parts)
            done.status = "ok"
        except Suspended as suspension:
            done.status, done.question = "error", suspension.question
            ending.append(Error("EAGAIN", "the run waits for the user's answer", run=run.id))
        except Exception as error:
            done.status = "error"
            ending.append(Error.of(report(error), run.id))
        finally:
            self.steps.current.active = None
            with trio.CancelScope(shield=True):
                await self._close(run, work, done, ending)

    async def _accept(self, run: Run, work: Work, model: ModelObject) -> list[Event]:
        """Store the run's input, or refuse it with nothing changed. Returns notices to show."""
        send, notices, is_loop = run.send, [], work.kind == "loop"
        message = Message("user", send.input, send.images, run=run.id)
        window = model.read(ModelFile.window)
        if window and (needed := message.tokens()) > window:
            cause = f"the input is about {needed} tokens, and the window of {model.ref}"
            raise CtxError("E2BIG", f"{cause} holds {window}", "send less, or name a file to read")
        await self._apply_settings(send, work, run, expects_calls=is_loop and model.ref != _ECHO)
        if run.is_task:
            task_options.remember(self.session, send)
        if self._damaged:
            journal = f"{self.session.files.folder}/{MESSAGES}"
            notices.append(f"warning: skipped {self._damaged} damaged record(s) of {journal}")
            self.steps.log(notices[0])
            self._damaged = 0
        self._close_calls(run.id)
        pending = [*self.session.pending_notices()]
        if self.context.prefix is not None:  # Otherwise no model has been told of any rights.
            pending += self.steps.changed_rights()
        if send.read_only:
            pending.append(_READ_ONLY)
        if pending:
            self.context.add(Message("user", "\n".join(pending), name="aside"))
            self.session.save("asides", [])
        if is_loop and (skills := self.steps.skills_for(send.input, window_of(model))):
            self.context.add(Message("user", "\n".join(skills.values()), name="skills"))
            notices.append(f"offered with the task: the skills {', '.join(skills)}")
        # After a crash between this line and `start`, the same id finds its input stored.
        last = self.context.last_message()
        if not last or (last.run, last.content) != (run.id, send.input):
            asked = "" if work.kind == "command" else send.input  # A program asks for its own.
            if recalled := await self.steps.recall(self.context, asked, window_of(model)):
                self.context.add(Message("user", recalled, name="memory"))
            self.context.add(message)
        return [Notice(text) for text in notices]

    async def _close(self, run: Run, work: Work, done: Done, ending: list[Event]) -> None:
        done.exit_status, done.check = run.exit_status, run.check
        done.checked_version, done.is_ended_by_check = run.checked_version, run.is_ended_by_check
        notices = await self.steps.finish_run(done)
        if run.send.read_only and self.steps.sandbox:
            # A process that it left could call tools, with the rights that now come back.
            await self.steps.sandbox.stop("the sandbox was ended with the read-only run")
        closed = [] if done.question else self._close_calls(run.id, run.unapproved)
        ending[:0] = [*closed, *notices]
        last = self.context.last_message()
        if last and (last.role, last.run) == ("assistant", run.id):
            self.session.files.put("latest.md", last.content.removesuffix("\n").encode() + b"\n")
        if self.context.prefix is not None:  # A session of plain commands has no request.
            with suppress(CtxError, OSError):  # The preview is derived, and the model may be gone.
                self.save_preview()
        exchanges = work.exchanges(self.context, run)
        self.steps.capture(self.context, run, exchanges, done.status == "ok")
        self.session.set("state", _STATES[done.status])
        ending.append(done)
        self.session.add_events(run.id, ending)
        await self.session.files.sync()
        self._store_record()
