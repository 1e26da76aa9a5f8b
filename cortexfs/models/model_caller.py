"""Call models for one user, applying defaults, windows, daily limits and fallbacks.

If a provider counts less than half of an input of over 3,000 tokens, a warning says that it may
have dropped the rest.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi import schemas
from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.events import Delta, Notice, Status, Usage
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.text import one_line
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host.clock import now
from cortexfs.models import json_answers, listed_values, passthrough, saved_prompts
from cortexfs.models.call_meter import CallMeter
from cortexfs.models.daily_limits import DailyLimits
from cortexfs.models.failures import CallFailure, refusal_of
from cortexfs.models.presets import preset_name
from cortexfs.models.protocol import (
    NO_ORIGIN,
    CallOrigin,
    Charged,
    Embed,
    Embedding,
    Emit,
    NativeEvent,
    Progress,
    Reply,
    UsageSoFar,
)
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import CallRecord, UsageLog
from cortexfs.service.json_stream import DISCONNECTED

# An unknown window is mentioned once a request is larger than small models' windows.
_SMALL_REQUEST_TOKENS = 8192
_MALFORMED_RETRIES = 2


def check_window(model: ModelObject, request: Request) -> None:
    """Raise E2BIG if the request is estimated to exceed the model's context window."""
    window = model.read(ModelFile.window)
    if preset_name(model.provider) == "ollama" and listed_values.is_ours(model, ModelFile.window):
        return  # The server may have been restarted with another size, so `Upstream` asks it.
    if window and (needed := request.tokens()) > window:
        raise CtxError(
            "E2BIG",
            f"the input is about {needed} tokens, and the window of {model.ref} holds {window}",
            "send less, or keep one end of it with --fit head or --fit tail",
        )


class _ProgressFilter:
    """Forwards progress events, apart from those of some types, and notes whether text has gone."""

    def __init__(self, emit: Emit, *held_back: type[Progress]) -> None:
        self._emit = emit
        self._held_back = held_back
        self.has_text = False

    async def __call__(self, events: Sequence[Progress]) -> None:
        events = [event for event in events if not isinstance(event, self._held_back)]
        self.has_text = self.has_text or any(isinstance(e, Delta | NativeEvent) for e in events)
        if events:
            await self._emit(events)


class ModelCaller:
    """Applies a user's settings and limits around `Upstream`, and records each call's usage.

    The user's gateway owns one for its whole life.
    """

    def __init__(self, upstream: Upstream, usage_log: UsageLog) -> None:
        self.upstream = upstream
        self._usage_log = usage_log
        self._limits = DailyLimits(usage_log)
        self._told_of_window: set[tuple[str, str]] = set()

    async def generate(
        self,
        models: list[ModelObject],
        request: Request,
        emit: Emit,
        agent: str = "",
        origin: CallOrigin = NO_ORIGIN,
        *,
        is_metered: bool = False,
    ) -> Reply:
        """Try the models in order, and return the first reply.

        There is no fallback once text has been sent to the caller. Only a caller that `is_metered`
        gets the events about usage.
        """
        errors: list[CtxError] = []
        held_back = () if is_metered else (UsageSoFar, Charged)
        for model in models:
            if errors:
                await emit([Notice(f"{errors[-1].cause}; trying {model.ref}")])
            progress = _ProgressFilter(emit, *held_back)
            try:
                model, complete = saved_prompts.expand(model, request, agent)
                return await self._answer(model, complete, progress, agent, origin)
            except CtxError as error:
                model.log(error.cause)
                # An agent handles an overflow by compacting, which is better than switching models.
                if progress.has_text or (agent and error.code == "E2BIG"):
                    raise
                errors.append(error)
        first, *others = errors
        rest = "".join(f"; then {one_line(error.cause, 120)}" for error in others)
        raise CallFailure(first.code, first.cause + rest, first.remedy, refusal_of(first))

    async def embed(self, model: ModelObject, message: Embed) -> Embedding:
        request = Request([Message("user", text) for text in message.texts])
        meter = CallMeter(request, model.ref, {"output": 0.0} | model.read(ModelFile.price))
        async with self._limits.admitting(model, request):
            answer = await self.upstream.embed(model, message)
            self._record(model, meter.bill(Usage(answer.tokens, 0)), message.agent, message.origin)
        return answer

    async def _mention_window(
        self, model: ModelObject, request: Request, emit: Emit, agent: str
    ) -> None:
        is_known = model.read(ModelFile.window) or preset_name(model.provider) == "ollama"
        if is_known or model.provider.name == "debug" or (model.ref, agent) in self._told_of_window:
            return
        if request.tokens() > _SMALL_REQUEST_TOKENS:
            self._told_of_window.add((model.ref, agent))
            effect = "compaction may come too late" if agent else "the input was not checked"
            remedy = f"set it: echo TOKENS > {model.quoted_path(ModelFile.window)}"
            await emit([Notice(f"the window of {model.ref} is unknown, so {effect}; {remedy}")])

    async def _answer(
        self, model: ModelObject, request: Request, emit: Emit, agent: str, origin: CallOrigin
    ) -> Reply:
        """Call one model, and again if it garbles a tool call or misses the schema."""
        await self._mention_window(model, request, emit, agent)
        # A client of the HTTP front checks the answer itself, and may have part of it already.
        schema = None if request.native else request.schema
        costs = []

        async def call(request: Request) -> Reply:
            progress = emit if schema is None else _ProgressFilter(emit, Delta)
            reply = await self._call(model, request, progress, agent, origin)
            costs.append(reply.usage.cost)
            if schema is not None and reply.stop == "end" and not reply.message.tool_calls:
                reply.message.content = json_answers.unfenced(reply.message.content)
                if reason := schemas.schema_error(schema, reply.message.content):
                    reply.stop, reply.reason = "misfit", reason
            return reply

        reply = await call(request)
        for _ in range(_MALFORMED_RETRIES):
            if reply.stop == "malformed":
                await emit([Notice(f"{model.ref} stopped with {reply.reason}; asking again")])
                reply = await call(request)
        if reply.stop == "misfit":
            await emit(
                [Notice(f"the answer does not fit the schema: {reply.reason}; asking again")]
            )
            with suppress(CtxError):  # The first answer is then the one to report.
                second = await call(
                    json_answers.with_correction(request, reply.message, reply.reason)
                )
                if second.stop == "end":
                    # Its reasoning is signed for messages that the caller's history will lack.
                    reply, second.message.opaque = second, None
        if schema is not None and reply.message.content:
            await emit([Delta(reply.message.content)])
        reply.usage.cost = None if None in costs else sum(filter(None, costs), 0.0)
        return reply

    async def _call(
        self, model: ModelObject, request: Request, emit: Emit, agent: str, origin: CallOrigin
    ) -> Reply:
        if not agent and not passthrough.asks_to_shorten(request):
            check_window(model, request)
        # The price is read first, as the mount may be down when the answer comes.
        meter = CallMeter(request, model.ref, model.read(ModelFile.price))
        has_own_price = meter.price and not listed_values.is_ours(model, ModelFile.price)

        async def on_progress(events: Sequence[Progress]) -> None:
            meter.add(events)
            await emit(events)

        async with self._limits.admitting(model, request):
            await emit([UsageSoFar(Usage(None, None, model=model.ref), meter.price)])
            try:
                reply = await self.upstream.generate(model, request, on_progress, agent)
            except (trio.Cancelled, *DISCONNECTED):
                self._record(model, meter.unfinished_bill(), agent, origin, "cancelled")
                raise
            except CtxError:
                # A rejected request is free, but an answer that broke off is billed.
                usage = meter.unfinished_bill() if meter.has_begun else None
                if usage:
                    self._record(model, usage, agent, origin, "error")
                await emit([Charged(usage)])
                raise
            reply.usage = meter.bill(reply.usage, prefers_reported=not has_own_price)
            self._record(model, reply.usage, agent, origin)
        await emit([Charged(msgspec.structs.replace(reply.usage))])
        return reply

    def _record(
        self,
        model: ModelObject,
        usage: Usage,
        agent: str,
        origin: CallOrigin,
        status: Status = "ok",
    ) -> None:
        self._limits.note(model, usage)
        fields = msgspec.structs.asdict(usage) | msgspec.structs.asdict(origin)
        fields |= {"time": now(), "agent": agent, "status": status}
        try:
            self._usage_log.add(msgspec.convert(fields, CallRecord))
        except OSError as error:
            # The answer is already paid for, so a full disk must not make the call fail.
            model.log(f"a call is not in the usage log yet: {explain(error).cause}")
