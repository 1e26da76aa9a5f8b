"""Call models for one user, applying defaults, windows, daily limits and fallbacks."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi import schemas
from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.events import Delta, Notice, ReasoningDelta, Status, Usage
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.text import one_line
from cortexfs.abi.tokens import estimate
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import now
from cortexfs.models import json_answers, listed_values, saved_prompts
from cortexfs.models.failures import ProviderFailure, http_status_of
from cortexfs.models.presets import is_costed, preset_name
from cortexfs.models.protocol import (
    NO_ORIGIN,
    CallOrigin,
    Embed,
    Embedding,
    Emit,
    NativeEvent,
    Progress,
    Reply,
)
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import CallRecord, UsageLog
from cortexfs.service.json_stream import DISCONNECTED

# An unknown window is mentioned once a request is larger than small models' windows.
_SMALL_REQUEST_TOKENS = 8192
_MALFORMED_RETRIES = 2


def cost_of(usage: Usage, price: dict[str, float]) -> float | None:
    """Return a call's cost from prices per million tokens, or None if it cannot be known."""
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    if "input" not in price or "output" not in price:
        return None
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    inputs = (
        max(0, usage.input_tokens - cached - written) * price["input"]
        + cached * price.get("cached", price["input"])
        + written * price.get("cache_write", price["input"])
    )
    output = price["output"]
    if usage.input_tokens > price.get("long_after", math.inf):
        inputs *= price.get("long_input", price["input"]) / (price["input"] or 1)
        output = price.get("long_output", output)
    return (inputs + usage.output_tokens * output) / 1e6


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


class _ProgressRecorder:
    """Forwards progress events, and keeps their text to estimate usage if none is reported."""

    def __init__(self, emit: Emit, holds_text: bool) -> None:
        """With `holds_text`, the answer's text is not forwarded."""
        self._emit = emit
        self._holds_text = holds_text
        self.output = bytearray()
        self.has_text = False

    async def __call__(self, events: Sequence[Progress]) -> None:
        texts = (event.text for event in events if isinstance(event, Delta | ReasoningDelta))
        self.output += "".join(texts).encode()
        if self._holds_text:
            events = [event for event in events if not isinstance(event, Delta)]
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
        # The input tokens of running calls, so that concurrent calls cannot all pass a limit.
        self._reserved = Counter[str]()
        self._told_of_window: set[tuple[str, str]] = set()

    async def generate(
        self,
        models: list[ModelObject],
        request: Request,
        emit: Emit,
        agent: str = "",
        origin: CallOrigin = NO_ORIGIN,
    ) -> Reply:
        """Try the models in order, and return the first reply.

        There is no fallback once text has been sent to the caller.
        """
        errors: list[CtxError] = []
        for model in models:
            if errors:
                await emit([Notice(f"{errors[-1].cause}; trying {model.ref}")])
            # This one only notes whether text has gone out. Each call has a recorder of its own.
            progress = _ProgressRecorder(emit, holds_text=False)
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
        status = http_status_of(first)
        raise ProviderFailure(first.code, first.cause + rest, first.remedy, http_status=status)

    async def embed(self, model: ModelObject, message: Embed) -> Embedding:
        self._check_limits(model, Request([Message("user", text) for text in message.texts]))
        answer = await self.upstream.embed(model, message)
        cost = cost_of(Usage(answer.tokens, 0), {"output": 0.0} | model.read(ModelFile.price))
        call = CallRecord(now(), model.ref, input_tokens=answer.tokens, output_tokens=0, cost=cost)
        self._usage_log.add(
            msgspec.structs.replace(
                call, agent=message.agent, **msgspec.structs.asdict(message.origin)
            )
        )
        return answer

    def _check_limits(self, model: ModelObject, request: Request) -> int:
        """Raise if the call would exceed a daily limit. Otherwise return the tokens to reserve."""
        if not (limits := model.read(ModelFile.limits)):
            return 0
        needed, totals = request.tokens(), self._usage_log.totals_today(model.ref)
        tokens = needed + self._reserved[model.ref]
        cost = cost_of(Usage(tokens, 0), model.read(ModelFile.price))
        if "cost" in limits and not is_costed(model):
            raise invalid(
                f"{model.ref} has a daily limit on cost, but no price",
                f"write input=N and output=N to {model.quoted_path(ModelFile.price)}",
            )
        amounts = ("tokens", totals.tokens, tokens), ("cost", totals.cost, cost or 0)
        for key, used, more in amounts:
            if key in limits and used + more > limits[key]:
                raise CtxError(
                    "EDQUOT",
                    f"{model.ref} has a daily limit of {key}={limits[key]:.12g}; you have used"
                    f" {round(used, 6):.12g}, and this needs about {round(more, 6):.12g} more",
                    f"wait until midnight, or raise it in {model.quoted_path(ModelFile.limits)}",
                )
        return needed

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
            progress = _ProgressRecorder(emit, holds_text=schema is not None)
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
        self,
        model: ModelObject,
        request: Request,
        progress: _ProgressRecorder,
        agent: str,
        origin: CallOrigin,
    ) -> Reply:
        if not agent:
            check_window(model, request)
        held = self._check_limits(model, request)
        self._reserved[model.ref] += held
        status: Status | None = None
        usage = Usage(None, None)
        try:
            reply = await self.upstream.generate(model, request, progress, agent)
            status, usage = "ok", reply.usage
        except (trio.Cancelled, *DISCONNECTED):
            status = "cancelled"
            raise
        except CtxError:
            # A rejected request is free, but an answer that broke off is billed.
            status = "error" if progress.output or progress.has_text else None
            raise
        finally:
            self._reserved[model.ref] -= held
            if status:
                self._record(model, request, usage, progress, agent, origin, status)
        return reply

    def _record(
        self,
        model: ModelObject,
        request: Request,
        usage: Usage,
        progress: _ProgressRecorder,
        agent: str,
        origin: CallOrigin,
        status: Status,
    ) -> None:
        try:
            price = model.read(ModelFile.price)
            # A cost that the provider reports is exact, but the user's own price wins.
            if usage.cost is None or (price and not listed_values.is_ours(model, ModelFile.price)):
                usage.cost = cost_of(usage, price)
            usage.model = model.ref
            record = CallRecord(
                time=now(),
                model=model.ref,
                input_tokens=usage.input_tokens,
                output_tokens=usage.output_tokens,
                cost=usage.cost,
                cached_tokens=usage.cached_tokens,
                cache_write_tokens=usage.cache_write_tokens,
                reasoning_tokens=usage.reasoning_tokens,
                agent=agent,
                session=origin.session,
                run=origin.run,
                project=origin.project,
                status=status,
            )
            if usage.input_tokens is None or usage.output_tokens is None:
                input_tokens = usage.input_tokens or request.tokens()
                output_tokens = usage.output_tokens or estimate(progress.output.decode())
                record.estimated_tokens = input_tokens + output_tokens
                record.estimated_cost = cost_of(Usage(input_tokens, output_tokens), price)
            self._usage_log.add(record)
        except OSError as error:
            # The answer is already paid for, so a full disk must not make the call fail.
            model.log(f"a call is missing from the usage log: {explain(error).cause}")
