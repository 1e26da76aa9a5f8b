"""Tool calls from another program's model, run under an agent's policy and on its terminal.

`ctx mcp serve --agent` is the client. Its calls are grouped into runs, so that undo, limits and
`ctx agent runs` cover them. MCP does not say where a task ends, so a run lasts from a call until
the client leaves, makes no call for the agent's `idle` time, or another run waits for the session.
"""

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error, Pong, ToolCall, ToolResult
from cortexfs.abi.limits import BUDGET_KEYS, RESULT_BYTES
from cortexfs.abi.messages import new_call_id
from cortexfs.abi.requests import Op, Ping, Send, parse_request
from cortexfs.agents.engine import outline_savings
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.engine.work import RunParts, Work
from cortexfs.agents.runs.budget import Budget
from cortexfs.agents.runs.run import ActiveRun, Run
from cortexfs.host.identity import Identity
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.terminal_frames import AbortCall, CallTool, Returned, Started
from cortexfs.tools.protocol import Result

_SHAPES: dict[str, type[Op]] = {"call": CallTool, "abort": AbortCall, "ping": Ping}
_TASK = "[An MCP client made its own tool calls in this session.]"
_POLL_SECONDS = 0.2
# A client that always has a next call still lets a waiting run in, after a pause this long.
_YIELD_SECONDS = 1


class ExternalRuns(Work):
    """Runs one client's calls, and starts a run whenever it has none. It lasts one connection."""

    kind = "external"

    def __init__(self, runtime: Runtime, send: Send, caller: Identity) -> None:
        self.conversation = runtime.conversation(send)
        self._runtime = runtime
        self._send = send
        self._caller = caller
        self._run: Run | None = None
        self._active: ActiveRun | None = None
        self._spent: Budget | None = None
        self._began = trio.Event()
        self._call: trio.CancelScope | None = None
        self._call_ended = trio.Event()
        self._last_call = 0.0
        self._has_left = False

    def _is_over(self) -> bool:
        pause, is_wanted = trio.current_time() - self._last_call, len(self.conversation.runs) > 1
        limit = _YIELD_SECONDS if is_wanted else self._runtime.target.idle_seconds()
        return not self._call and (self._has_left or pause >= limit)

    async def perform(self, parts: RunParts) -> None:
        """Keep the run open for the client's calls."""
        active = parts.active
        self._active, self._spent = active, active.budget
        self._began.set()
        try:
            while not self._is_over():
                if not self._call:
                    _check_limits(active.budget)
                await trio.sleep(_POLL_SECONDS)
        finally:
            self._active = None
            if self._call:  # The run's last checkpoint must follow the call's end.
                self._call.cancel()
                with trio.CancelScope(shield=True):
                    await self._call_ended.wait()

    async def _start_run(self) -> None:
        self._began = began = trio.Event()
        send = msgspec.structs.replace(self._send, input=_TASK)
        self._run = run = self._runtime.submit(send, self, self._caller)

        async def notice_failure() -> None:
            await run.finished.wait()
            began.set()

        self._runtime.nursery.start_soon(notice_failure)

    def _failure(self) -> CtxError:
        if self._run:
            for event in self._run.events:
                if isinstance(event, Error):
                    return event.exception()
        return CtxError("ECANCELED", "the run was cancelled")

    async def _run_call(self, call: CallTool) -> Result:
        if not self._active:
            if self._began.is_set() or not self._run:
                await self._start_run()
            await self._began.wait()
        if not (active := self._active):
            raise self._failure()
        active.budget.spent["steps"] += 1
        active.emit(ToolCall(call_id := new_call_id(), call.tool, call.input))
        result = Result("cancelled", "ECANCELED")
        try:
            tool, result = await self.conversation.steps.call_tool(call.tool, call.input, call_id)
        finally:
            active.emit(ToolResult(call_id, call.tool, result.content, bool(result.error)))
        sent = outline_savings.SentResult(
            tool, call.input, result.reading, result.content, RESULT_BYTES // 4
        )
        outline_savings.record(self._runtime.target, self.conversation.session, "mcp", sent)
        return result

    async def call(self, call: CallTool) -> Result:
        """Run one call. Only one may be made at a time."""
        pause = trio.current_time() - self._last_call
        self._call, self._call_ended = trio.CancelScope(), trio.Event()
        try:
            if self._run and self._began.is_set() and not self._active:
                await self._run.finished.wait()
            # A limit that ended a run holds until a pause, or the next call would start afresh.
            is_held = not self._active and self._failure().code == "EDQUOT"
            is_held &= pause < self._runtime.target.idle_seconds()
            if self._spent and (self._active or is_held):
                _check_limits(self._spent)
            else:
                self._spent = None
            with self._call:
                return await self._run_call(call)
        except CtxError as error:
            return Result.of(error)
        finally:
            self._call, self._last_call = None, trio.current_time()
            self._call_ended.set()
        if self._run:
            await self._run.finished.wait()
        return Result.of(self._failure())

    async def close(self) -> None:
        self._has_left = True
        if self._run:
            if not self._began.is_set():
                self._run.scope.cancel()
            await self._run.finished.wait()


def _check_limits(budget: Budget) -> None:
    for key in BUDGET_KEYS:
        if budget.left(key) <= 0:
            raise budget.exceeded(key, again="have the user connect again")


async def serve(stream: JsonLineStream, runs: ExternalRuns) -> None:
    """Serve calls until the client leaves or the user stops the terminal. Either cancels them."""
    conversation = runs.conversation
    session, sandbox = conversation.session, conversation.steps.sandbox
    assert sandbox
    calls: dict[int, trio.CancelScope] = {}
    turn = trio.StrictFIFOLock()

    async def answer(call: CallTool, scope: trio.CancelScope) -> None:
        result = None
        with scope:
            # Calls run one at a time, as a model's do, since the terminal has one shell.
            async with turn:
                result = await runs.call(call)
        calls.pop(call.id, None)
        if result:
            await stream.send(Returned(call.id, result))

    async def handle(line: bytes) -> None:
        request = parse_request(line, _SHAPES)
        if isinstance(request, CallTool):
            calls[request.id] = trio.CancelScope()
            nursery.start_soon(answer, request, calls[request.id])
        elif not isinstance(request, AbortCall):
            await stream.send(Pong())
        elif request.id in calls:
            calls[request.id].cancel()

    try:
        async with trio.open_nursery() as nursery:
            sandbox.hold(stream, nursery.cancel_scope.cancel)
            await stream.send(Started(session.name, session.get("workspace")))
            while True:
                try:
                    if not (line := await stream.line()):
                        break
                    await handle(line)
                except CtxError as error:
                    await stream.send(Error.of(error))
            nursery.cancel_scope.cancel()
    except* DISCONNECTED:
        pass
    finally:
        sandbox.release(stream)
        await stream.aclose()
        await runs.close()
    # Otherwise what the client left running would go on, unwatched, until the agent sleeps.
    if not sandbox.held and not conversation.runs:
        await sandbox.stop("the MCP client left")
