"""A call on behalf of this user: defaults, the window, daily limits, fallbacks and the ledger."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import trio

from cortexfs.abi import schemas
from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.events import Delta, Notice, Status, Usage
from cortexfs.abi.messages import Message, Request
from cortexfs.abi.text import one_line
from cortexfs.abi.tokens import estimate
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import now
from cortexfs.models.protocol import Embedding, Emit, Progress, Reply
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import CallRecord, UsageLog
from cortexfs.service.json_stream import DISCONNECTED


def cost_of(usage: Usage, price: dict[str, float]) -> float | None:
    if usage.input_tokens is None or usage.output_tokens is None:
        return None
    if "input" not in price or "output" not in price:
        return None
    cached, written = usage.cached_tokens or 0, usage.cache_write_tokens or 0
    return (
        max(0, usage.input_tokens - cached - written) * price["input"]
        + cached * price.get("cached", price["input"])
        + written * price.get("cache_write", price["input"])
        + usage.output_tokens * price["output"]
    ) / 1e6


def check_window(model: ModelObject, request: Request) -> None:
    window = model.read(ModelFile.window)
    if window and (needed := request.tokens()) > window:
        raise CtxError(
            "E2BIG",
            f"the input is about {needed} tokens, and the window of {model.ref} holds {window}",
            "send less, or keep one end of it with --fit head or --fit tail",
        )


class _ProgressRecorder:
    """Passes progress on, and keeps its text in case the provider gives no count."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self.output = bytearray()
        self.spoke = False

    async def __call__(self, events: Sequence[Progress]) -> None:
        self.output += "".join(one.text for one in events if not isinstance(one, Notice)).encode()
        self.spoke = self.spoke or any(isinstance(one, Delta) for one in events)
        await self._emit(events)


class ModelCaller:
    def __init__(self, upstream: Upstream, ledger: UsageLog) -> None:
        self.upstream = upstream
        self._ledger = ledger
        # The input of the calls under way, so that many at once cannot all slip under a limit.
        self._under_way = Counter[str]()

    async def generate(
        self, models: list[ModelObject], request: Request, emit: Emit, agent: str = ""
    ) -> Reply:
        """The answer of the first model that gives one. None is tried after text has gone out."""
        errors: list[CtxError] = []
        for model in models:
            if errors:
                await emit([Notice(f"{errors[-1].cause}; trying {model.ref}")])
            watch = _ProgressRecorder(emit)
            try:
                return await self._call(model, request, watch, agent)
            except CtxError as error:
                model.log(error.cause)
                # An agent answers an overflow by compacting, which is better than another model.
                if watch.spoke or (agent and error.code == "E2BIG"):
                    raise
                errors.append(error)
        first, *others = errors
        rest = "".join(f"; then {one_line(error.cause, 120)}" for error in others)
        raise CtxError(first.code, first.cause + rest, first.remedy)

    async def embed(self, model: ModelObject, texts: list[str]) -> Embedding:
        self._admit(model, Request([Message("user", text) for text in texts]))
        answer = await self.upstream.embed(model, texts)
        cost = cost_of(Usage(answer.tokens, 0), {"output": 0.0} | model.read(ModelFile.price))
        self._ledger.add(CallRecord(now(), model.ref, answer.tokens, 0, cost))
        return answer

    def _admit(self, model: ModelObject, request: Request) -> int:
        """The tokens to hold against the model's daily limits while the call runs."""
        if not (limits := model.read(ModelFile.limits)):
            return 0
        needed, tally = request.tokens(), self._ledger.tally(model.ref)
        tokens = needed + self._under_way[model.ref]
        cost = cost_of(Usage(tokens, 0), model.read(ModelFile.price))
        if "cost" in limits and cost is None:
            raise invalid(
                f"{model.ref} has a daily limit on cost, but no price",
                f"write input=N and output=N to {model.quoted(ModelFile.price)}",
            )
        for key, used, more in (("tokens", tally.tokens, tokens), ("cost", tally.cost, cost or 0)):
            if key in limits and used + more > limits[key]:
                raise CtxError(
                    "EDQUOT",
                    f"{model.ref} has a daily limit of {key}={limits[key]:.12g}; you have used"
                    f" {round(used, 6):.12g}, and this needs about {round(more, 6):.12g} more",
                    f"wait until midnight, or raise it in {model.quoted(ModelFile.limits)}",
                )
        return needed

    async def _call(
        self, model: ModelObject, request: Request, watch: _ProgressRecorder, agent: str
    ) -> Reply:
        options = model.read(ModelFile.default) | request.options
        request = msgspec.structs.replace(request, options=options)
        if not agent:
            check_window(model, request)
        held = self._admit(model, request)
        self._under_way[model.ref] += held
        status: Status | None = None
        usage = Usage(None, None)
        try:
            reply = await self.upstream.generate(model, request, watch, agent)
            status, usage = "ok", reply.usage
        except (trio.Cancelled, *DISCONNECTED):
            status = "cancelled"
            raise
        except CtxError:
            # A refusal is free, but an answer that broke off is billed.
            status = "error" if watch.output else None
            raise
        finally:
            self._under_way[model.ref] -= held
            if status:
                self._record(model, request, usage, watch, agent, status)
        checked = (
            request.schema is not None and reply.stop == "end" and not reply.message.tool_calls
        )
        if checked and (
            reason := schemas.schema_error(request.schema or {}, reply.message.content)
        ):
            reply.stop, reply.reason = "misfit", reason
        return reply

    def _record(
        self,
        model: ModelObject,
        request: Request,
        usage: Usage,
        watch: _ProgressRecorder,
        agent: str,
        status: Status,
    ) -> None:
        try:
            price = model.read(ModelFile.price)
            usage.model, usage.cost = model.ref, cost_of(usage, price)
            counts = usage.input_tokens, usage.output_tokens
            details = usage.cached_tokens, usage.cache_write_tokens, usage.reasoning_tokens
            spent = CallRecord(now(), model.ref, *counts, usage.cost, *details, agent, status)
            if None in counts:
                read = usage.input_tokens or request.tokens()
                made = usage.output_tokens or estimate(watch.output.decode())
                spent.estimated_tokens = read + made
                spent.estimated_cost = cost_of(Usage(read, made), price)
            self._ledger.add(spent)
        except OSError as error:
            # The answer is paid for, so a full disk must not lose it.
            model.log(f"a call is missing from the ledger: {explain(error).cause}")
