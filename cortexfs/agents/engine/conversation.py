"""A session while its runtime is awake: its queue of runs, and how each run begins and ends.

Runs take turns. A turn holds the session's file lock, so the session has one writer across all
processes. Every event is stored before it is shown. If a crash cuts a run off, the next turn
finds a journal that does not end in `done`, and closes that run first.
"""

import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import msgspec
import trio

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Done, Error, Event, Notice, Said, Start, Status, ToolResult
from cortexfs.abi.messages import Message
from cortexfs.abi.requests import Send
from cortexfs.agents.engine.chat_steps import ChatSteps
from cortexfs.agents.engine.command_send import CommandSend
from cortexfs.agents.engine.loop import Loop, window_of
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.execution.tool_runner import unwrap
from cortexfs.agents.prompt.context import Context, RequestPreview, interrupted
from cortexfs.agents.prompt.preview_files import PreviewFiles
from cortexfs.agents.runs.run import ActiveRun, Run, Suspended
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.run_records import AWAITS_APPROVAL
from cortexfs.agents.sessions.session import MESSAGES, Session, SessionSettings
from cortexfs.client.model_catalog import ModelObject
from cortexfs.service.activation import report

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
    async def turn(self) -> AsyncIterator[None]:
        """Become the session's only writer, and close any run that a crash left open."""
        async with self._turn, self.session.files.locked():
            self._settings = self.session.settings()
            self._damaged += self.context.refresh()
            if crashed := self.session.unfinished_run():
                cause = "the run was interrupted: its runtime or the mount stopped"
                ending = (Error("ECONNRESET", cause), Done("error"))
                self.session.add_events(crashed, [*self._close_calls(crashed), *ending])
                self.session.set("state", "error")
            yield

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
        self, send: Send, run: Run | None = None, *, expects_calls: bool = False
    ) -> None:
        """Store the workspace, directory and system prompt of `send`. Call this during a turn."""
        settings = self._settings

        def show(text: str) -> None:
            # This comes before `start`, which a program may take for the first event.
            if run and (send.ask_network or isinstance(send, CommandSend)):
                run.publish([Notice(text, is_warning=True, run=run.id)])

        environment, cwd = await self.steps.enter_workspace(send, show)
        settings.environment = environment.variables if send.scope != "shared" else {}
        settings.copy = environment.copy
        settings.unattended = send.unattended and (settings.unattended or not self.session.exists())
        changed_system = send.system and send.system != settings.system
        settings.system = send.system or settings.system
        self.session.set("workspace", environment.workspace)
        self.session.set("cwd", cwd)
        self.session.save("session", settings)
        if expects_calls:
            self.steps.expect_calls()
        if isinstance(send, CommandSend):
            if send.program:  # It starts afresh, so it needs a new brief.
                await self.reload(task=send.task or " ")
        elif self.context.prefix is None or changed_system:
            await self.reload(task=send.input)

    async def open(self, send: Send) -> None:
        """Set the session up as `send` would, and make it exist without a run."""
        with self._using(send):
            await self._apply_settings(send)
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

    async def perform(self, run: Run, earlier: list[Run]) -> None:
        """Take a run from the queue to exactly one `done`, whatever happens to it."""
        # The events that close the run are shown last, when everything else is in place.
        ending: list[Event] = []
        try:
            with run.scope:
                for other in earlier:
                    await other.finished.wait()
                async with self.turn():
                    if run.send.id != "" and self.session.has_run(run.id):  # It is only replayed.
                        ending += self.session.events_of(run.id)
                    if not ending:
                        with self._using(run.send):
                            await self._perform(run, ending)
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

    async def _perform(self, run: Run, ending: list[Event]) -> None:
        def emit(*events: Event) -> None:
            self.session.add_events(run.id, events)
            run.publish(events)

        is_interactive = isinstance(run.send, CommandSend) and run.send.is_interactive
        active = ActiveRun(run, self._target.budget(run.send.limits, is_interactive), emit)
        if not run.work and self._target.uses_program(run.send):
            run.work = self._run_program
        loop = Loop(
            active,
            self.context,
            self._target,
            self.steps,
            model=self.model,
            reload=lambda window: self.reload(window=window),
            changed=self._changed,
        )
        model = self.model()
        notices = await self._accept(run, model) if run.send.input else []
        if run.send.answer:
            await self._apply_settings(run.send)
        self.session.set("state", "active")
        opening = [Start(self.session.name, model.ref), *notices]
        self.session.add_events(run.id, opening)
        status: Status = "cancelled"
        self.steps.active = active
        try:
            with trio.CancelScope(shield=True):
                await self.session.files.sync()
                run.publish(opening)
                await self._update_index(run.send)
            await _work(active, loop, model)
            status = "ok"
        except Suspended:
            status, run.is_suspended = "error", True
            ending.append(Error("EAGAIN", AWAITS_APPROVAL, run=run.id))
        except Exception as error:
            status = "error"
            ending.append(Error.of(report(error), run.id))
        finally:
            self.steps.active = None
            with trio.CancelScope(shield=True):
                await self._close(run, loop, status, ending)

    async def _run_program(self, active: ActiveRun) -> None:
        from cortexfs.agents.programs.program_run import ProgramRun  # Our own loop does without.

        await ProgramRun(active, self.context, self._target, self.steps, self.model).perform()

    async def _accept(self, run: Run, model: ModelObject) -> list[Event]:
        """Store the run's input, or refuse it with nothing changed. Returns notices to show."""
        send, notices = run.send, []
        message = Message("user", send.input, send.images, run=run.id)
        window = model.read(ModelFile.window)
        if window and (needed := message.tokens()) > window:
            cause = f"the input is about {needed} tokens, and the window of {model.ref}"
            raise CtxError("E2BIG", f"{cause} holds {window}", "send less, or name a file to read")
        await self._apply_settings(send, run, expects_calls=not run.work and model.ref != _ECHO)
        if self._damaged:
            journal = f"{self.session.files.folder}/{MESSAGES}"
            notices.append(f"warning: skipped {self._damaged} damaged record(s) of {journal}")
            self.steps.log(notices[0])
            self._damaged = 0
        self._close_calls(run.id)
        pending = [*self.session.pending_notices(), *self.steps.changed_rights()]
        if pending := [*pending, _READ_ONLY] if send.read_only else pending:
            self.context.add(Message("user", "\n".join(pending), name="aside"))
            self.session.save("asides", [])
        if not run.work and (skills := self.steps.skills_for(send.input, window_of(model))):
            self.context.add(Message("user", "\n".join(skills.values()), name="skills"))
            notices.append(f"offered with the task: the skills {', '.join(skills)}")
        # After a crash between this line and `start`, the same id finds its input stored.
        last = self.context.last_message()
        if not last or (last.run, last.content) != (run.id, send.input):
            asked = "" if isinstance(send, CommandSend) else send.input
            if recalled := await self.steps.recall(self.context, asked, window_of(model)):
                self.context.add(Message("user", recalled, name="memory"))
            self.context.add(message)
        return [Notice(text) for text in notices]

    async def _close(self, run: Run, loop: Loop, status: Status, ending: list[Event]) -> None:
        notices = await self.steps.finish_run(run.id)
        if run.send.read_only and self.steps.sandbox:
            # A process that it left could call tools, with the rights that now come back.
            await self.steps.sandbox.stop("the sandbox was ended with the read-only run")
        if text := "".join(loop.unsaved_text):
            loop.add(Message("assistant", text))
            ending.insert(0, Said("assistant", text))
        closed = [] if run.is_suspended else self._close_calls(run.id, run.unapproved)
        ending[:0] = [*closed, *notices]
        last = self.context.last_message()
        if last and (last.role, last.run) == ("assistant", run.id):
            self.session.files.put("latest.md", last.content.removesuffix("\n").encode() + b"\n")
        with suppress(CtxError, OSError):  # The preview is derived, and the model may be gone.
            self.save_preview()
        self.steps.capture(self.context, run.id, run.send, status == "ok")
        self.session.set("state", _STATES[status])
        ending.append(Done(status))
        self.session.add_events(run.id, ending)
        await self.session.files.sync()


async def _work(active: ActiveRun, loop: Loop, model: ModelObject) -> None:
    """Run the loop within the time limit. A run with no input is a request to compact."""
    with trio.move_on_after(max(0, active.budget.left("seconds"))):
        if active.run.work:
            await active.run.work(active)
        elif active.run.send.input or active.run.send.answer:
            await loop.converse()
        elif not await loop.compact(window_of(model), kept=0):
            active.emit(Notice("there is nothing to compact"))
        return
    raise active.budget.exceeded("seconds")
