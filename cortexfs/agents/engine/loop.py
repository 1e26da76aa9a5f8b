"""The agent loop: ask the model, run the tools that it calls, and repeat until it answers.

Within one reply, up to four neighbouring calls that only read run at the same time. Their results
keep the order of the calls.
"""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import trio
from msgspec.structs import replace

from cortexfs.abi import lines
from cortexfs.abi.controls import MODEL_OPTIONS
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Event, Notice, Said, ToolCall, ToolResult
from cortexfs.abi.messages import Call, Message, Request, make_ids_unique
from cortexfs.agents.engine import outline_savings
from cortexfs.agents.engine.checking import until_check_passes
from cortexfs.agents.engine.concurrency import started
from cortexfs.agents.engine.metered_calls import MeteredCalls, metered
from cortexfs.agents.engine.work import RunParts, Work, fit_result, max_result
from cortexfs.agents.prompt import compaction
from cortexfs.agents.prompt.compaction import window_of
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host import images
from cortexfs.models.protocol import NO_ORIGIN, CallOrigin, Generate, Reply, ignore_progress
from cortexfs.tools.protocol import Result
from cortexfs.tools.shell_calls import unwrap

_MAX_AT_ONCE = 4


def _without_images(message: Message) -> Message:
    notes = "\n[an image, which your provider refused]" * len(message.images)
    return replace(message, content=message.content + notes, images=[])


class Loop:
    """The exchange between a model and its tools. It lives for one run."""

    def __init__(self, parts: RunParts) -> None:
        active = parts.active
        self._parts = parts
        self._run, self._budget, self._emit = active.run, active.budget, active.emit
        self._context, self._target, self._steps = parts.context, parts.target, parts.steps
        self._unsaved_text: list[str] = []
        """The text of a reply that is still arriving."""
        self._window = compaction.ASSUMED_WINDOW
        given = (f"{key}={value}" for key, value in active.run.send.options.items())
        self._options: dict[str, Any] = dict(lines.setting(line, MODEL_OPTIONS) for line in given)

    async def answer(self) -> bool:
        """Go on until the model has answered. Returns whether it called a tool."""
        calls = self._context.open_calls()  # Only a run that resumes has any.
        has_called = False
        while True:
            has_called = has_called or bool(calls)
            await self._call_tools(calls)
            self._steps.deliver_messages(self._add_mail)
            while self._run.steering:
                self._parts.say(Message("user", self._run.steering.pop(0)))
            reply = await self._next_reply()
            if shortfall := reply.incomplete_error():
                raise shortfall
            calls = reply.message.tool_calls
            if not (calls or self._run.steering):
                return has_called

    def save_partial_reply(self) -> None:
        """Keep the text of a reply that was cut off."""
        if text := "".join(self._unsaved_text):
            self._parts.say(Message("assistant", text))

    def _add_mail(self, text: str) -> None:
        self._parts.say(Message("user", text, name="mail"))

    async def _next_reply(self) -> Reply:
        """Ask the model, and compact the history first if it is too long."""
        model = self._parts.model()
        self._window, self._run.model = window_of(model), model.ref
        self._budget.check(model)
        if self._tokens() * self._context.undercount > self._window * compaction.FULL:
            await self.compact(self._window)
        for kept in (compaction.KEPT, 0):
            try:
                return await self._ask(model)
            except CtxError as error:
                # The provider knows better than our estimate, or than the `window` file.
                window = min(self._window, self._tokens())
                if error.code != "E2BIG" or not await self._shrink(window, kept):
                    raise
        return await self._ask(model)

    async def _shrink(self, window: int, kept: float) -> bool:
        """Make the request smaller. With no history to compact, a shorter brief may do that."""
        before = self._tokens()
        if await self.compact(window, kept):
            return True
        await self._parts.reload(window)
        return self._tokens() < before

    def _tokens(self) -> int:
        return self._context.next_request.tokens()

    @cached_property
    def _project(self) -> str:
        return self._context.session.get("workspace")

    def _generate(self, model: ModelObject, request: Request) -> Generate:
        session = self._context.session
        # A temp session leaves nothing behind, not even its name.
        origin = CallOrigin(session.name, self._run.id, self._project)
        origin = origin if session.is_stored else NO_ORIGIN
        return Generate(self._target.chain(model), request, self._target.name, origin)

    async def _send(self, meter: MeteredCalls, model: ModelObject, request: Request) -> Reply:
        """Ask the model. If it refuses the history's images, ask again without them."""

        async def send(messages: list[Message]) -> Reply:
            generate = self._generate(model, replace(request, messages=messages))
            return await meter.generate(self._target.instance, generate, self._on_progress)

        if not self._context.next_request.has_images:
            return await send(request.messages)
        try:
            if model.ref not in self._context.blind_models:
                return await send(request.messages)
        except CtxError as error:
            if error.code not in ("EINVAL", "EIO") or self._unsaved_text:
                raise
            self._emit(Notice(f"warning: sending no images, since {error.cause}", is_warning=True))
        reply = await send(list(map(_without_images, request.messages)))
        self._context.blind_models.add(model.ref)
        return reply

    async def _ask(self, model: ModelObject) -> Reply:
        request, tokens = self._context.next_request.request(), self._tokens()
        request.options, request.schema = self._options, self._run.send.schema
        self._parts.changed()
        async with metered(self._parts.active, model, request) as meter:
            reply = await self._send(meter, model, request)
            self._unsaved_text.clear()
            self._context.undercount = min(3, max(1, (reply.usage.input_tokens or 0) / tokens))
            # Some servers number every reply's calls from 0, and others refuse an id used twice.
            if calls := reply.message.tool_calls:
                make_ids_unique(calls, self._context.next_request.call_ids)
            self._parts.add(reply.message)
            if reply.message.content or not calls:
                self._emit(Said("assistant", reply.message.content))
        return reply

    async def _on_progress(self, events: Sequence[Event]) -> None:
        self._unsaved_text += [event.text for event in events if isinstance(event, Delta)]
        self._emit(*events)

    async def _call_tools(self, calls: list[Call]) -> None:
        """Run a reply's calls in order. Neighbours that only read run at the same time."""

        def only_reads(call: Call) -> bool:
            return len(calls) > 1 and self._steps.only_reads(unwrap(call)[0])

        def performing(call: Call) -> Callable[[], Awaitable[tuple[str, Result]]]:
            return partial(self._steps.call_tool, *unwrap(call), call.id)

        for together, neighbours in itertools.groupby(calls, only_reads):
            group = list(neighbours)
            jobs = list(map(performing, group))
            async with started(jobs, _MAX_AT_ONCE) if together else nullcontext(jobs) as results:
                for call, result in zip(group, results, strict=True):
                    await self._record_call(call, result)

    async def _record_call(
        self, call: Call, perform: Callable[[], Awaitable[tuple[str, Result]]]
    ) -> None:
        name, given = unwrap(call)
        self._emit(ToolCall(call.id, name, given))
        self._run.tool = name
        self._parts.changed()
        tool, result = await perform()
        self._run.tool = ""
        text, failed = fit_result(result.content, self._window), bool(result.error)
        pictures = []
        for image in result.images:
            try:
                pictures.append(await trio.to_thread.run_sync(images.fit, image))
            except CtxError:
                pictures.append(image)  # The provider decides, and a refusal is handled.
        await self._run.wait_for_answers()  # A call that runs beside this one may have asked.
        self._parts.add(
            Message(
                role="tool",
                content=text,
                images=pictures,
                tool_call_id=call.id,
                name=call.name,
                is_error=failed,
            )
        )
        self._emit(ToolResult(call.id, name, text, failed))
        if isinstance(given, dict):
            sent = outline_savings.SentResult(
                tool, given, result.reading, text, max_result(self._window)
            )
            outline_savings.record(self._target, self._context.session, self._run.model, sent)
        self._budget.note_call(name, given, failed)

    async def compact(self, window: int, kept: float = compaction.KEPT) -> bool:
        """Replace the older history by a summary. Returns False if there is nothing to replace."""
        before = self._tokens()

        async def summarise(said: str, transcript: str, max_tokens: int) -> str:
            self._steps.before_compaction(self._context, self._run.send)
            return await self._summarise(said, transcript, max_tokens)

        if not await compaction.compact(self._context, window, summarise, kept):
            return False
        # After an overflow, a brief that suits the supposed window would take the room just made.
        await self._parts.reload(window)
        after = self._tokens()
        self._emit(Notice(f"compacted the context from about {before} to {after} tokens"))
        return True

    async def _summarise(self, said: str, transcript: str, max_tokens: int) -> str:
        """Ask the `helper` model for a summary. Returns "" if it cannot give one."""
        try:
            helper = self._target.model("helper")
            if helper.provider.name == "debug":
                return ""
            window = window_of(helper)
            text = compaction.fit_for_summary(said, transcript, window)
            options = {"max_tokens": min(2 * max_tokens, window // 4)}
            request = Request([Message("user", text)], compaction.INSTRUCTION, options=options)
            async with metered(self._parts.active, helper, request) as meter:
                generate = self._generate(helper, request)
                reply = await meter.generate(self._target.instance, generate, ignore_progress)
        except CtxError as error:
            self._emit(Notice(f"helper could not summarise, so the cut is plain: {error.cause}"))
            return ""
        return reply.message.content


class LoopWork(Work):
    """Our own loop answers a message, or goes on from a suspended call."""

    kind = "loop"

    async def perform(self, parts: RunParts) -> None:
        loop = Loop(parts)
        parts.steps.show_progress()
        try:
            await until_check_passes(parts, loop.answer)
        finally:
            loop.save_partial_reply()


class CompactionWork(Work):
    """The user has asked for a summary of the history."""

    kind = "compaction"

    async def perform(self, parts: RunParts) -> None:
        if not await Loop(parts).compact(window_of(parts.model()), kept=0):
            parts.active.emit(Notice("there is nothing to compact"))
