"""One connection to a conversation's socket."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import trio

from cortexfs.abi import frames, requests
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import Done, Error, Pong
from cortexfs.abi.requests import (
    Approve,
    Cancel,
    Compact,
    Open,
    PackRequest,
    Ping,
    Reload,
    Resume,
    Send,
    Steer,
)
from cortexfs.agents.engine.conversation import Conversation
from cortexfs.agents.engine.loop import CompactionWork
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.execution import grants
from cortexfs.agents.runs.run import Run
from cortexfs.agents.server import terminal_requests
from cortexfs.agents.server.message_runs import submit_message
from cortexfs.service.activation import report
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream


def _id_in(line: bytes) -> str:
    """Return the id in a frame that could not be served, so that its error can name it."""
    with suppress(CtxError):
        found = frames.parse_object(line, "the frame").get("id")
        if isinstance(found, str | int):
            return str(found)[:256]
    return ""


class Connection:
    """Answers the requests of one client of the socket, for as long as that client is connected."""

    def __init__(self, runtime: Runtime, stream: JsonLineStream, nursery: trio.Nursery) -> None:
        self.runtime = runtime
        self.stream = stream
        self.nursery = nursery
        self._followed: set[Run] = set()
        self._attached: set[Run] = set()
        self._reading = True

    async def serve(self) -> None:
        """Read requests until the client stops sending. Answers continue, as `socat` needs."""
        try:
            while True:
                line = b""
                try:
                    if not (line := await self.stream.line() or b""):
                        return
                    request = requests.parse_request(line, _SHAPES)
                    await _OPS[type(request)](self, request)
                except DISCONNECTED:
                    raise
                except Exception as error:
                    await self.stream.send(Error.of(report(error), _id_in(line)))
        finally:
            self._reading = False
            for run in self._followed:
                run.drop_approver(self)
            for run in self._attached:
                run.scope.cancel()

    def _in_background(self, work: Callable[[], Awaitable[None]]) -> None:
        """Do slow work without holding up this connection's next request."""

        async def answered() -> None:
            try:
                await work()
            except DISCONNECTED:
                raise
            except Exception as error:
                await self.stream.send(Error.of(report(error)))

        self.nursery.start_soon(answered)

    def _join(self, run: Run, *, answers: bool) -> None:
        self._followed.add(run)
        if answers and self._reading:
            run.add_approver(self)

    async def _follow(self, run: Run, position: int = 0) -> None:
        await run.follow(self.stream.send_all, position)
        self._followed.discard(run)
        self._attached.discard(run)

    async def send(self, send: Send) -> None:
        if not (send.input.strip() or send.answer):
            raise invalid("the input is empty")
        try:
            run = submit_message(self.runtime, send, self.stream.peer())
        except CtxError as error:
            await self.stream.send_all(
                [Error.of(error, str(send.id)), Done("error", run=str(send.id))]
            )
            return
        self._join(run, answers=True)
        if send.attached:
            self._attached.add(run)
        self.nursery.start_soon(self._follow, run)

    def _existing(self, op: requests.SessionOp, permission: str = "write") -> Conversation:
        conversation = self.runtime.conversation(op, permission)
        if not conversation.session.exists() and not conversation.runs:
            raise CtxError("ENOENT", f"there is no session {op.session}", "start it with send")
        return conversation

    async def resume(self, resume: Resume) -> None:
        conversation = self._existing(resume, "read")

        async def replay() -> None:
            if not conversation.runs and conversation.session.get("state") == "active":
                async with conversation.turn():
                    pass  # This closes a run that a crash cut off.
            # There is no await between these two steps, so no event is missed or sent twice.
            live = next(iter(conversation.runs.values()), None)
            stored = conversation.session.events(max(0, resume.after))
            if live:
                self._join(live, answers=resume.answers)
                stored = [event for event in stored if event.run != live.id]
            await self.stream.send_all(stored)
            if live:
                await self._follow(live, sum(0 < e.seq <= resume.after for e in live.events))

        self._in_background(replay)

    def _live_runs(self, run_id: str, session: str = "") -> list[Run]:
        found = [
            run
            for (_, _, name), conversation in self.runtime.conversations.items()
            for run in conversation.runs.values()
            if run_id in ("", run.id) and session in ("", name)
        ]
        # Ids are a client's own, so two sessions may use the same.
        own = [run for run in found if run in self._followed]
        return own if own and run_id else found

    async def cancel(self, cancel: Cancel) -> None:
        if cancel.id == "" and not cancel.session:
            raise invalid("cancel needs the id of a run, or a session")
        runs = self._live_runs(str(cancel.id), cancel.session)
        if not runs:
            raise CtxError("ESRCH", f"no run {cancel.id or f'of {cancel.session}'} is going on")
        if len({run.send.session for run in runs}) > 1:
            raise invalid(f"several sessions have a run {cancel.id}", "give the session too")
        for run in runs:
            run.scope.cancel()
            if run not in self._followed:
                self.nursery.start_soon(self._follow, run, len(run.events))

    async def approve(self, approve: Approve) -> None:
        runs = self._live_runs(str(approve.run)) if approve.run != "" else []
        if not any(run.answer(approve.id, approve.decision, approve.text) for run in runs):
            raise CtxError("ESRCH", f"the call {approve.id} is not waiting for approval")

    async def steer(self, steer: Steer) -> None:
        if not steer.input.strip() or steer.run == "":
            raise invalid("steer needs the id of a run, and some input")
        for run in self._live_runs(str(steer.run))[:1]:
            run.steering.append(steer.input)

    async def ping(self, ping: Ping) -> None:
        await self.stream.send(Pong())

    async def compact(self, op: Compact) -> None:
        self._existing(op)
        send = Send(input="", session=op.session, scope=op.scope, space=op.space)
        run = self.runtime.submit(send, CompactionWork(), self.stream.peer())
        self._join(run, answers=False)
        self.nursery.start_soon(self._follow, run)

    async def preview(self, op: PackRequest | Reload | Open) -> None:
        """Answer any of these three requests with the session's request preview."""
        if isinstance(op, Open):
            op = grants.authorize(self.runtime.target.agent, op, self.stream.peer())
        conversation = self.runtime.conversation(op) if isinstance(op, Open) else self._existing(op)

        async def answer() -> None:
            if conversation.steps.current.active and isinstance(op, PackRequest):
                preview = conversation.save_preview()
            else:
                async with conversation.turn():
                    if isinstance(op, Open):
                        await conversation.open(op)
                    elif isinstance(op, Reload) or conversation.context.prefix is None:
                        await conversation.reload(op.model if isinstance(op, Reload) else None)
                    preview = conversation.save_preview()
            await self.stream.send({"type": "pack", "pack": preview})

        self._in_background(answer)

    async def terminal(self, op: requests.Op) -> None:
        await terminal_requests.HANDLERS[type(op)](self.runtime, self.stream, op)


_OPS: dict[type[requests.Op], Callable[[Connection, Any], Awaitable[None]]] = {
    Send: Connection.send,
    Resume: Connection.resume,
    Cancel: Connection.cancel,
    Approve: Connection.approve,
    Steer: Connection.steer,
    Ping: Connection.ping,
    PackRequest: Connection.preview,
    Compact: Connection.compact,
    Reload: Connection.preview,
    Open: Connection.preview,
    **dict.fromkeys(terminal_requests.HANDLERS, Connection.terminal),
}
_SHAPES = {str(shape.__struct_config__.tag): shape for shape in _OPS}


async def serve_connection(runtime: Runtime, stream: JsonLineStream) -> None:
    async with trio.open_nursery() as nursery:
        await Connection(runtime, stream, nursery).serve()
