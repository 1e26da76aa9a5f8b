"""A session while its runtime is awake: its queue of runs, and how each begins and ends."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from cortexfs.abi import frames
from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import (
    ApprovalRequest,
    Done,
    Error,
    Event,
    Notice,
    Said,
    Start,
    Status,
    ToolResult,
)
from cortexfs.abi.messages import Message, new_call_id
from cortexfs.abi.policy import Right
from cortexfs.abi.requests import Send
from cortexfs.agents.engine.delegation import AgentToolContext
from cortexfs.agents.engine.loop import Loop, window_of
from cortexfs.agents.engine.memory_hooks import MemoryHooks
from cortexfs.agents.engine.run import Run
from cortexfs.agents.execution.tool_runner import ToolRunner, unwrap
from cortexfs.agents.prompt import system
from cortexfs.agents.prompt.context import Context, Prefix, RequestPreview, as_markdown, interrupted
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.agents.sessions import workspace
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import MESSAGES, Session, SessionSettings
from cortexfs.client.model_catalog import ModelObject
from cortexfs.service.activation import report

if TYPE_CHECKING:
    from cortexfs.agents.engine.runtime import Runtime

_STATES = {"ok": "done", "error": "error", "cancelled": "cancelled"}
_DENIALS = {
    "nobody": "nobody is there to give it",
    "timeout": "nobody gave it in time",
    "deny": "the person said no",
}


class Conversation:
    def __init__(
        self, runtime: "Runtime", session: Session, sessions: SessionDirectory | None
    ) -> None:
        """A temp session has no shelf."""
        self.runtime = runtime
        self.target = runtime.target
        self.session = session
        self.sessions = sessions
        self.context = Context(session)
        agent = self.target.agent
        self.tools = (
            ToolRunner(agent, runtime.nursery, self, lambda: runtime.changed(at_once=True))
            if agent
            else None
        )
        self.recall = MemoryHooks()
        self.runs: dict[str, Run] = {}
        """The running one and those that wait."""
        self.loop: Loop | None = None
        self._details = SessionSettings()
        self._turn = trio.StrictFIFOLock()
        self._approved: set[str] = set()
        self._damaged = 0

    def model(self) -> ModelObject:
        return self.target.model(self._details.model)

    def emit(self, run: Run, *events: Event) -> None:
        """Store events, and only then show them."""
        self.session.add_events(run.id, events)
        run.publish(events)

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Be the session's one writer, with whatever a crash left open closed first."""
        async with self._turn, self.session.files.locked():
            self._details = self.session.details()
            self._damaged += self.context.refresh()
            if crashed := self.session.unfinished_run():
                cause = "the run was interrupted: its runtime or the mount stopped"
                ending = (Error("ECONNRESET", cause), Done("error"))
                self.session.add_events(crashed, [*self._close_calls(crashed), *ending])
                self.session.set("state", "error")
            yield

    def _close_calls(self, run_id: str) -> list[Event]:
        events: list[Event] = []
        for call in self.context.open_calls():
            message = msgspec.structs.replace(interrupted(call), run=run_id)
            self.context.add(message)
            events.append(ToolResult(call.id, unwrap(call)[0], message.content, True))
        return events

    async def place(self, send: Send) -> None:
        """Store where the session works, and make it known. Call this during a turn."""
        details, setting = self._details, None
        if self.tools:
            setting, cwd = workspace.resolve_workspace(self.tools.agent, self.session, send)
            details.environment = setting.environment if send.scope != "shared" else {}
            # A changed PATH is not worth the loss of a running sandbox.
            if not self.tools.bench.running or not self.session.exists():
                self.tools.bench.setting = setting
            self.tools.cwd = cwd
            self.tools.bench.refresh_files()
        if not self.session.exists():
            details.unattended = send.unattended
        details.unattended &= send.unattended
        changed_system = send.system and send.system != details.system
        details.system = send.system or details.system
        self.session.set("workspace", setting.workspace if setting else "")
        self.session.set("cwd", self.tools.cwd if self.tools else "")
        self.session.save("session", details)
        if self.context.prefix is None or changed_system:
            await self.reload(task=send.input)

    async def open(self, send: Send) -> None:
        """Place the session, and make it exist though it has had no run."""
        await self.place(send)
        if not self.session.exists():
            self.session.set("state", "idle")
        await self._note(send)

    async def _note(self, send: Send) -> None:
        if self.sessions:
            workspace = self.session.get("workspace")
            await self.sessions.note(self.session.name, workspace, default=not send.unattended)

    async def reload(self, model: str | None = None, task: str = "") -> None:
        """Make the prefix anew from the agent's files. `model` is this session's from now on."""
        if model is not None:
            self.target.model(model)
            self._details.model = model
            self.session.save("session", self._details)
        fresh = Prefix({})
        if self.tools:
            where = self.session.get("workspace"), self.session.get("cwd")
            fresh = system.build(self.tools.agent, *where, self.tools.pinned())
            task, window = task or self.context.task(), window_of(self.model())
            if recalled := await self.recall.opening(self.tool_context(), task, window):
                fresh.parts["memory"] = recalled
        if self._details.system:
            fresh.parts["--system"] = self._details.system
        self.context.freeze(fresh)

    def pack(self) -> RequestPreview:
        """The next request, also written to `context/`."""
        model = self.model()
        pack = self.context.pack(model.ref, model.read(ModelFile.window))
        self.session.save("pack", pack)
        self.session.files.put("context/pack.md", as_markdown(pack).encode())
        return pack

    async def perform(self, run: Run, earlier: list[Run]) -> None:
        """Take a run from the queue to its one `done`, whatever happens to it."""
        # The events that close the run. They are shown last, when all else is in place.
        ending: list[Event] = []
        try:
            with run.scope:
                for other in earlier:
                    await other.finished.wait()
                async with self.turn():
                    if run.send.id != "":
                        ending += self.session.events_of(run.id)
                    if not ending:
                        await self._perform(run, ending)
        except Exception as error:
            ending = [Error.of(report(error), run.id), Done("error", run=run.id)]
        finally:
            del self.runs[run.id]
            if self.sessions and not self.session.exists():
                with suppress(OSError):
                    os.rmdir(self.session.files.folder)
            self.runtime.changed(at_once=True)
            if not ending or not isinstance(ending[-1], Done):
                ending.append(Done("cancelled", run=run.id))
            run.publish(ending)

    async def _perform(self, run: Run, ending: list[Event]) -> None:
        loop, model = Loop(self, run), self.model()
        notices = await self._accept(run, model) if run.send.input else []
        self.session.set("state", "active")
        opening = [Start(self.session.name, model.ref), *notices]
        self.session.add_events(run.id, opening)
        status: Status = "cancelled"
        self.loop = loop
        try:
            with trio.CancelScope(shield=True):
                await self.session.files.sync()
                run.publish(opening)
                await self._note(run.send)
            await self._work(loop, model)
            status = "ok"
        except Exception as error:
            status = "error"
            ending.append(Error.of(report(error), run.id))
        finally:
            self.loop = None
            with trio.CancelScope(shield=True):
                await self._close(loop, status, ending)

    async def _accept(self, run: Run, model: ModelObject) -> list[Event]:
        """Store the input, or refuse it with nothing changed."""
        send, notices = run.send, []
        message = Message("user", send.input, send.images, run=run.id)
        window = model.read(ModelFile.window)
        if window and (needed := message.tokens()) > window:
            cause = f"the input is about {needed} tokens, and the window of {model.ref}"
            raise CtxError("E2BIG", f"{cause} holds {window}", "send less, or name a file to read")
        await self.place(send)
        if self._damaged:
            journal = f"{self.session.files.folder}/{MESSAGES}"
            notices.append(f"warning: skipped {self._damaged} damaged record(s) of {journal}")
            if self.tools:
                self.tools.agent.log(notices[0])
            self._damaged = 0
        self._close_calls(run.id)
        if pending_notices := self.session.pending_notices():
            self.context.add(Message("user", "\n".join(pending_notices), name="aside"))
            self.session.save("asides", [])
        if self.tools:
            agent, workspace = self.tools.agent, self.session.get("workspace")
            offers = {}
            if agent.refusal(Right("tool", "skill.read", "execute")) is None:
                guidance = WorkspaceInstructions(agent.instance, agent.sandbox_policy(), workspace)
                offers = guidance.offers(send.input, window_of(model))
            if offers:
                self.context.add(Message("user", "\n".join(offers.values()), name="skills"))
                notices.append(f"offered with the task: the skills {', '.join(offers)}")
        # After a crash between this line and `start`, the same id finds its input stored.
        last = self.context.entries[-1].message if self.context.entries else None
        if not last or (last.run, last.content) != (run.id, send.input):
            self.context.add(message)
        return [Notice(text) for text in notices]

    async def _work(self, loop: Loop, model: ModelObject) -> None:
        """A run with no input is a compaction that was asked for."""
        with trio.move_on_after(max(0, loop.budget.left("seconds"))):
            if loop.run.send.input:
                await loop.converse()
            elif not await loop.compact(window_of(model), kept=0):
                loop.emit(Notice("there is nothing to compact"))
            return
        raise loop.budget.exceeded("seconds")

    async def _close(self, loop: Loop, status: Status, ending: list[Event]) -> None:
        run = loop.run
        if text := "".join(loop.unsaved_text):
            loop.add(Message("assistant", text))
            ending.insert(0, Said("assistant", text))
        notices = await loop.checkpoint.close() if loop.checkpoint else []
        ending[:0] = [*self._close_calls(run.id), *notices]
        last = self.context.entries[-1].message if self.context.entries else None
        if last and (last.role, last.run) == ("assistant", run.id):
            self.session.files.put("latest.md", last.content.removesuffix("\n").encode() + b"\n")
        with suppress(CtxError, OSError):  # The pack is derived, and the model may be gone.
            self.pack()
        self.session.set("state", _STATES[status])
        ending.append(Done(status))
        self.session.add_events(run.id, ending)
        await self.session.files.sync()

    def tool_context(self) -> AgentToolContext:
        assert self.tools
        return AgentToolContext(self.tools.agent, self)

    async def approve(self, tool: str, given: dict[str, Any], call_id: str) -> None:
        if tool in self._approved:
            return
        decision = "nobody"
        if loop := self.loop:
            request = ApprovalRequest(call_id or new_call_id(), tool, given)
            decision = await loop.run.ask(request, loop.emit)
        if decision == "allow_session":
            self._approved.add(tool)
        elif decision != "allow_once":
            assert self.tools
            cause = f"{tool} was denied: it needs a person's approval, and {_DENIALS[decision]}"
            self.tools.agent.log(f"refused: {cause}: {frames.dumps(given)[:300]}")
            raise CtxError("EACCES", cause)

    async def before_change(self) -> None:
        """A call that changes something must not be forgotten, and so made twice."""
        await self.session.files.sync()
        loop, workspace = self.loop, self.session.get("workspace")
        # A temp session leaves no file, so it has no checkpoint either.
        if not (loop and workspace and self.sessions and self.tools):
            return
        agent = self.tools.agent
        if agent.sandbox_policy().access("mount", "workspace") == "write":
            from cortexfs.agents.engine.checkpoint import (
                RunCheckpoint,  # A wake should not pay for SQLite.
            )

            who = (loop.run.id, agent.name, self.session.name)
            loop.checkpoint = loop.checkpoint or RunCheckpoint(agent.instance, workspace, who)
            await loop.checkpoint.open(loop.emit)
