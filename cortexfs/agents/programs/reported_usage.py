"""Count what a coding agent with its own login says that it has used.

Claude Code and Codex export their events as OpenTelemetry logs, and are told to send them here as
JSON. A plugin of ours sends the same for opencode, which has no event for the call that makes a
session's title. The reports come from inside the sandbox and after the fact. So they bound a
program that has run away, and not one that an attacker controls.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Event, Notice, ToolCall, ToolResult, Usage
from cortexfs.abi.limits import KIB
from cortexfs.abi.text import one_line
from cortexfs.agents.runs.run import ActiveRun
from cortexfs.agents.sessions.session import DAMAGE
from cortexfs.http_api.server import ClientRequest, Responder
from cortexfs.models import pricing

_MAX_TEXT = 4 * KIB
_MAX_MODELS = 32

Report = dict[str, str]


class _OtlpAttribute(msgspec.Struct):
    key: str
    value: dict[str, Any] | None = None


class _OtlpRecord(msgspec.Struct):
    attributes: list[_OtlpAttribute] = []


class _OtlpScope(msgspec.Struct, rename="camel"):
    log_records: list[_OtlpRecord] = []


class _OtlpResource(msgspec.Struct, rename="camel"):
    scope_logs: list[_OtlpScope] = []


class _OtlpExport(msgspec.Struct, rename="camel"):
    resource_logs: list[_OtlpResource] = []


def reports_in(body: bytes) -> Iterator[Report]:
    """Yield the attributes of each record of an export, as text. A damaged export has none."""
    with suppress(*DAMAGE):
        for resource in msgspec.json.decode(body, type=_OtlpExport).resource_logs:
            for scope in resource.scope_logs:
                for record in scope.log_records:
                    pairs = ((a.key, a.value) for a in record.attributes if a.value)
                    yield {key: str(next(iter(value.values()))) for key, value in pairs}


def _number(report: Report, key: str) -> float:
    """No report may lower what was spent, or make it incomparable with a limit."""
    with suppress(ValueError):
        if math.isfinite(number := float(report.get(key, 0))):
            return min(max(number, 0), 1e12)
    return 0


def usage_in(report: Report) -> Usage | None:
    def count(key: str) -> int:
        return int(_number(report, key))

    name = report.get("event.name")
    if name == "api_request":
        cached, written = count("cache_read_tokens"), count("cache_creation_tokens")
        total = count("input_tokens") + cached + written
        usage = Usage(total, count("output_tokens"), cached, written)
        usage.reasoning_tokens = count("reasoning_tokens") or None
        usage.cost = _number(report, "cost_usd") or None
    elif name == "codex.sse_event" and "input_token_count" in report:
        usage = Usage(count("input_token_count"), count("output_token_count"))
        usage.cached_tokens = count("cached_token_count")
        usage.cache_write_tokens = count("cache_write_token_count")
        usage.reasoning_tokens = count("reasoning_token_count")
    else:
        return None
    usage.model, usage.is_reported = one_line(report.get("model", ""), 100), True
    return usage


def call_in(report: Report) -> list[Event]:
    if report.get("event.name") not in ("tool_result", "codex.tool_result"):
        return []
    call_id = (report.get("tool_use_id") or report.get("call_id", ""))[:200]
    name = one_line(report.get("tool_name", ""), 100)
    given = (report.get("tool_input") or report.get("arguments", ""))[: 16 * _MAX_TEXT]
    arguments: dict[str, Any] | str = given
    with suppress(*DAMAGE):
        arguments = msgspec.json.decode(given, type=dict[str, Any])
    output = (report.get("output") or report.get("error", ""))[:_MAX_TEXT]
    has_failed = report.get("success", "").lower() == "false"
    return [ToolCall(call_id, name, arguments), ToolResult(call_id, name, output, has_failed)]


def _listed_price(vendors: tuple[str, ...], model_id: str) -> pricing.Price:
    from cortexfs.models import known_models, presets, protocol

    entry = protocol.ListedModel(model_id)
    for vendor in vendors:
        known_models.complete(presets.PRESETS[vendor], [entry])
    return entry.price


class ReportedUsage:
    """Takes the reports of one run's program. Its `ProgramRun` owns it."""

    def __init__(self, active: ActiveRun, vendors: tuple[str, ...]) -> None:
        """The first of `vendors` that lists a model gives the price that a key would have paid."""
        self.limit_error: CtxError | None = None
        self.is_over_limit = trio.Event()
        self._active, self._vendors = active, vendors
        self._prices: dict[str, pricing.Price] = {}

    async def _priced(self, usage: Usage) -> Usage:
        if usage.cost is not None:
            return usage
        if usage.model not in self._prices and len(self._prices) < _MAX_MODELS:
            price = await trio.to_thread.run_sync(_listed_price, self._vendors, usage.model)
            self._prices[usage.model] = price
            if not price:
                text = (
                    f"warning: {usage.model} has no known price, so no limit on cost holds for it"
                )
                self._active.emit(Notice(text, is_warning=True))
        return pricing.priced(usage, self._prices.get(usage.model, {}))

    async def _take(self, report: Report) -> None:
        active = self._active
        if usage := usage_in(report):
            active.spend(usage := await self._priced(usage))
            active.run.model = usage.model
            active.emit(usage)
        elif events := call_in(report):
            active.emit(*events)
        elif report.get("event.name") == "assistant_response":
            active.run.last_words = one_line(report.get("response", ""))

    async def answer(self, request: ClientRequest, responder: Responder) -> None:
        # A program that exits does not wait for our answer, and its last calls count too.
        with trio.CancelScope(shield=True):
            for report in reports_in(request.body):
                await self._take(report)
            self._active.run.changed()
            for key in ("steps", "tokens", "cost"):
                if self._active.budget.left(key) < 0:
                    self.limit_error = self._active.budget.exceeded(key)
                    self.is_over_limit.set()
        await responder.json({})
