"""The model calls that a sandboxed program makes through its HTTP front."""

import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import NamedTuple

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Notice, ToolCall, ToolResult, Usage
from cortexfs.abi.limits import KIB
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.agents.engine.metered_calls import MeteredCalls, metered
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.programs.program_activity import ProgramActivity
from cortexfs.agents.programs.program_steps import ProgramSteps
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.http_api.access import ModelAccess
from cortexfs.memory.hook_context import HELD_BACK
from cortexfs.models.call_meter import CallMeter
from cortexfs.models.protocol import CallOrigin, Embed, Embedding, Emit, Generate, Progress, Reply

# What coding agents and our hooks add to the user's own words.
_ADDED = re.compile(
    r"<(system-reminder|environment_context|recalled-memory)>.*?(</\1>|\Z)", re.DOTALL
)
_MAX_RESULT = 4 * KIB


class Exchange(NamedTuple):
    """What the user asked a program, and the answer that its model ended on."""

    asked: str
    answer: str


class ProgramModels(ModelAccess):
    """Applies the agent's policy and the run's limits to a program's calls, and records them.

    The run's `ProgramRun` owns it. Anything in the sandbox can call the front, so every check is
    made here and none is left to the program.
    """

    def __init__(
        self,
        target: ChatTarget,
        active: ActiveRun,
        origin: CallOrigin,
        model: Callable[[], ModelObject],
        steps: ProgramSteps,
    ) -> None:
        super().__init__(target.instance)
        assert target.agent
        self.refusal: CtxError | None = None
        """Why the latest call was refused, if it met a limit of the run."""
        self._agent, self._target = target.agent, target
        self._active = active
        self._origin = origin
        self._model = model
        self._steps = steps
        self.activity = ProgramActivity(active.run)
        self._tool_names: dict[str, str] = {}
        # By whether a call had tools, and by the start of its instructions.
        self._exchanges: dict[tuple[bool, str], list[Exchange]] = {}

    def has_network(self) -> bool:
        return not self._agent.refusal(NETWORK)

    def resolve(self, ref: str) -> ModelObject:
        model = model_catalog.resolve(self.instance, ref)
        if model != self._model() and (
            error := self._agent.refusal(Right("model", ref, "use"), model)
        ):
            raise error
        return model

    def choose(self, ref: str) -> ModelObject:
        """Programs also ask for vendors' ids, such as gpt-4o. The run's model answers for those."""
        try:
            model = model_catalog.resolve(self.instance, ref)
        except CtxError:
            helper = small_model(self._target, main := self._model())
            return helper if ref == helper.id != main.id else main
        own = model == self._model() or ref == self._model().id
        return self._model() if own else self._agent.model(ref)

    def exchanges(self) -> list[Exchange]:
        """Return the main conversation's, and not those of titles, summaries or subagents."""
        main = max(self._exchanges, key=lambda key: key[0], default=None)
        return self._exchanges[main] if main else []

    @asynccontextmanager
    async def _metered(self, model: ModelObject, request: Request) -> AsyncIterator[MeteredCalls]:
        async with AsyncExitStack() as stack:
            try:
                meter = await stack.enter_async_context(metered(self._active, model, request))
            except CtxError as error:
                self.refusal = error
                raise
            self.refusal = None
            yield meter

    def _record_results(self, request: Request) -> None:
        for message in request.messages:
            if name := self._tool_names.pop(message.tool_call_id, ""):
                text = message.content[:_MAX_RESULT]
                # An edit that a lesson held back is no failure to draw another lesson from.
                is_error = message.is_error and HELD_BACK not in message.content
                self._active.emit(ToolResult(message.tool_call_id, name, text, is_error))

    def _record_reply(self, request: Request, reply: Reply) -> None:
        exchanges = self._exchanges.setdefault((bool(request.tools), request.system[:200]), [])
        for call in reply.message.tool_calls:
            self._tool_names[call.id] = call.name
            self._active.emit(ToolCall(call.id, call.name, call.arguments))
        if not reply.message.tool_calls:
            said = (m.content for m in reversed(request.messages) if m.role == "user")
            asked = next(filter(None, (_ADDED.sub("", text).strip() for text in said)), "")
            exchanges.append(Exchange(asked, reply.message.content))

    async def generate(self, model: ModelObject, request: Request, emit: Emit) -> Reply:
        with self.activity.calling(request):
            reply = await self._generate(model, request, emit)
            self.activity.note_reply(request, reply.message)
        return reply

    async def _generate(self, model: ModelObject, request: Request, emit: Emit) -> Reply:
        await self._steps.before_call(request)

        async def on_progress(events: Sequence[Progress]) -> None:
            if notices := [event for event in events if isinstance(event, Notice)]:
                self._active.emit(*notices)
            await self._steps.before_events(request, events)
            await emit(events)

        async with self._metered(model, request) as meter:
            self._record_results(request)
            self._active.run.model = model.ref
            message = Generate(self._target.chain(model), request, self._target.name, self._origin)
            reply = await meter.generate(self.instance, message, on_progress)
            with suppress(OSError):  # The mount may be down, and the answer is paid for.
                self._record_reply(request, reply)
        await self._steps.before_reply(request, reply.message)
        return reply

    async def embed(self, model: ModelObject, request: Embed) -> Embedding:
        texts = Request([Message("user", text) for text in request.texts])
        request.agent, request.origin = self._target.name, self._origin
        async with self._metered(model, texts) as meter:
            price = {"output": 0.0} | model.read(ModelFile.price)
            answer = await super().embed(model, request)
            meter.charge(CallMeter(texts, model.ref, price).bill(Usage(answer.tokens, 0)))
        return answer


def small_model(target: ChatTarget, main: ModelObject) -> ModelObject:
    """Return the model for a program's small tasks: `helper` if the agent may use it."""
    with suppress(CtxError):
        helper = model_catalog.resolve(target.instance, "helper")
        is_refused = target.agent and target.agent.refusal(Right("model", "helper", "use"), helper)
        if not is_refused and helper.provider.name != "debug":
            return helper
    return main
