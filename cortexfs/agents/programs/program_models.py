"""The model calls that a sandboxed program makes through its HTTP front."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from cachetools import LRUCache

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Notice, Usage
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import NETWORK, Right
from cortexfs.agents.engine.metered_calls import MeteredCalls, metered
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.programs.model_choice import ModelChoice
from cortexfs.agents.programs.program_activity import ProgramActivity
from cortexfs.agents.programs.program_journal import Exchange, ProgramJournal
from cortexfs.agents.programs.program_steps import ProgramSteps
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.http_api.access import ModelAccess
from cortexfs.models.call_meter import CallMeter
from cortexfs.models.protocol import CallOrigin, Embed, Embedding, Emit, Generate, Progress, Reply

# A warning is the same one if only its counts differ.
_COUNTS = lazy_pattern(r"(?<= )\d+\b")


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
        self.journal = ProgramJournal(active.emit)
        self.choice = ModelChoice(
            self._agent, lambda text: self.tell(Notice(text, is_warning=True))
        )
        self._warned: LRUCache[str, bool] = LRUCache(256)

    def tell(self, notice: Notice) -> None:
        """Emit a notice, but each warning only once."""
        if notice.is_warning:
            if (key := _COUNTS.sub("", notice.text)) in self._warned:
                return
            self._warned[key] = True
        self._active.emit(notice)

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
        return self.choice.choose(ref, self._model())

    def exchanges(self) -> list[Exchange]:
        """Return the main conversation's, and not those of titles, summaries or subagents."""
        return self.journal.exchanges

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

    async def generate(self, model: ModelObject, request: Request, emit: Emit) -> Reply:
        with self.activity.calling(request):
            reply = await self._generate(model, request, emit)
            self.activity.note_reply(request, reply.message)
        return reply

    async def _generate(self, model: ModelObject, request: Request, emit: Emit) -> Reply:
        await self._steps.before_call(request)

        async def on_progress(events: Sequence[Progress]) -> None:
            for event in events:
                if isinstance(event, Notice):
                    self.tell(event)
            await self._steps.before_events(request, events)
            await emit(events)

        async with self._metered(model, request) as meter:
            is_main = self.journal.note_request(request)
            self._active.run.model = model.ref
            message = Generate(self._target.chain(model), request, self._target.name, self._origin)
            reply = await meter.generate(self.instance, message, on_progress)
            with suppress(OSError):  # The mount may be down, and the answer is paid for.
                self.journal.note_reply(reply, is_main=is_main)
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
