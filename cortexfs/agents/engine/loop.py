"""The loop: ask the model, run its calls, and repeat until it answers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from cortexfs.abi import lines
from cortexfs.abi.controls import MODEL_OPTIONS, ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Delta, Event, Notice, Said, ToolCall, ToolResult
from cortexfs.abi.messages import Call, Message, Request, make_ids_unique
from cortexfs.agents.engine import outline_savings
from cortexfs.agents.engine.run import Run
from cortexfs.agents.execution.tool_runner import unwrap
from cortexfs.agents.prompt import compaction
from cortexfs.agents.prompt.context import request_of
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import now
from cortexfs.models import client
from cortexfs.models.protocol import Generate, Reply
from cortexfs.models.usage_log import OutlineRecord, UsageLog
from cortexfs.tools.protocol import Invocation, LargeFileRead

if TYPE_CHECKING:
    from cortexfs.agents.engine.checkpoint import RunCheckpoint
    from cortexfs.agents.engine.conversation import Conversation

# No one result may take more of the window than this.
_RESULT_SHARE = 0.25


def window_of(model: ModelObject) -> int:
    return model.read(ModelFile.window) or compaction.ASSUMED_WINDOW


class Loop:
    def __init__(self, conversation: "Conversation", run: Run) -> None:
        self.conversation = conversation
        self.run = run
        self.budget = conversation.target.budget(run.send.limits)
        self.unsaved_text: list[str] = []
        """What the model has said of a reply that is not yet whole."""
        self.checkpoint: RunCheckpoint | None = None
        self._target = conversation.target
        self._context = conversation.context
        self._window = compaction.ASSUMED_WINDOW
        given = (f"{key}={value}" for key, value in run.send.options.items())
        self._options: dict[str, Any] = dict(lines.setting(one, MODEL_OPTIONS) for one in given)

    def emit(self, *events: Event) -> None:
        self.conversation.emit(self.run, *events)

    def add(self, message: Message) -> None:
        message.run = self.run.id
        self._context.add(message)

    async def converse(self) -> None:
        while True:
            if self.conversation.tools:
                self.conversation.recall.deliver(self.conversation.tool_context(), self._take_mail)
            reply = await self._reply()
            if shortfall := reply.shortfall():
                raise shortfall
            for call in reply.message.tool_calls:
                await self._call(call)
            if not reply.message.tool_calls and await self._check_passes():
                return

    def _take_mail(self, text: str) -> None:
        self.add(Message("user", text, name="mail"))
        self.emit(Said("user", text))

    async def _reply(self) -> Reply:
        model = self.conversation.model()
        self._window, self.run.model = window_of(model), model.ref
        self.budget.check(model)
        pack = self._context.pack(model.ref, self._window)
        if pack.tokens * self._context.undercount > self._window * compaction.FULL:
            await self.compact(self._window)
        for share in (compaction.KEPT, 0):
            try:
                return await self._ask(model)
            except CtxError as error:
                # The provider knows better than our estimate, or than the `window` file.
                size = min(self._window, self._context.pack("", None).tokens)
                if error.code != "E2BIG" or not await self.compact(size, share):
                    raise
        return await self._ask(model)

    async def _ask(self, model: ModelObject) -> Reply:
        self.budget.check(model)
        pack = self._context.pack(model.ref, self._window)
        request = request_of(pack)
        request.options, request.schema = self._options, self.run.send.schema
        ask = Generate(self._target.chain(model), request, self._target.name)
        self.conversation.runtime.changed()
        reply = await client.generate(self._target.instance, ask, self._progress)
        self.unsaved_text.clear()
        self.budget.spend(reply.usage, pack.tokens)
        self.run.tokens = int(self.budget.spent["tokens"])
        self._context.undercount = min(3, max(1, (reply.usage.input_tokens or 0) / pack.tokens))
        # Some servers number every reply's calls from 0, and others refuse an id used twice.
        if calls := reply.message.tool_calls:
            make_ids_unique(calls, {entry.message.tool_call_id for entry in self._context.entries})
        self.add(reply.message)
        text = reply.message.content
        said = [Said("assistant", text)] if text or not reply.message.tool_calls else []
        self.emit(*said, reply.usage)
        return reply

    async def _progress(self, events: Sequence[Event]) -> None:
        self.unsaved_text += [event.text for event in events if isinstance(event, Delta)]
        self.emit(*events)

    async def _call(self, call: Call) -> None:
        tools = self.conversation.tools
        if tools is None:
            raise CtxError("EPROTO", f"the model called {call.name}, though it has no tools")
        name, given = unwrap(call)
        self.emit(ToolCall(call.id, name, given))
        self.run.tool = name
        self.conversation.runtime.changed()
        result = await self.conversation.recall.around_call(
            self.conversation.tool_context(),
            name,
            given,
            tools.cwd,
            lambda: tools.call(name, given, call.id),
        )
        self.run.tool = ""
        text, failed = self._fitted(result.content), bool(result.error)
        self.add(Message("tool", text, result.images, [], call.id, call.name, failed))
        self.emit(ToolResult(call.id, name, text, failed))
        if isinstance(given, dict):
            with suppress(OSError):  # A full disk must not fail a read for the sake of a figure.
                self._account(name.replace("_", ".", 1), given, result.reading, text)
        self.budget.note_call(name, given, failed)

    def _account(
        self, tool: str, given: dict[str, Any], read: LargeFileRead | None, text: str
    ) -> None:
        if read:  # The whole file would have been cut to fit as well.
            read.withheld = min(read.withheld, int(self._window * _RESULT_SHARE))
        if any(
            counts := outline_savings.account(self.conversation.session, tool, given, read, text)
        ):
            record = OutlineRecord(now(), self.run.model, self._target.name, *counts)
            UsageLog(self._target.instance).add(record)

    def _fitted(self, text: str) -> str:
        note = "cut to fit the model's window; ask for less at a time"
        return compaction.clip(text, int(self._window * _RESULT_SHARE), note)

    async def _check_passes(self) -> bool:
        """The check is the caller's own command, so it needs no rule. The sandbox bounds it."""
        command, tools = self.run.send.check, self.conversation.tools
        if not command or tools is None:
            return True
        self.emit(Notice(f"checking: {command}"))
        await tools.attendant.before_change()
        given = {"cmd": command, "timeout": max(1, self.budget.left("seconds"))}
        invocation = Invocation("shell.exec", "core", "shell", given, tools.cwd)
        result = await (await tools.bench.ready()).call(invocation)
        if not result.error:
            self.emit(Notice("the check passed"))
            return True
        text = f"The check `{command}` failed. Fix the cause.\n\n{self._fitted(result.content)}"
        self.add(Message("user", text, name="check"))
        self.emit(Notice("the check failed"), Said("user", text))
        return False

    async def compact(self, window: int, kept: float = compaction.KEPT) -> bool:
        before = self._context.pack("", None).tokens
        if not await compaction.compact(self._context, window, self._summarise, kept):
            return False
        await self.conversation.reload()
        after = self._context.pack("", None).tokens
        self.emit(Notice(f"compacted the context from about {before} to {after} tokens"))
        return True

    async def _summarise(self, transcript: str, budget: int) -> str:
        try:
            helper = self._target.model("helper")
            self.budget.check(helper)
            if helper.provider.name == "debug":
                return ""
            window = window_of(helper)
            text = compaction.clip(transcript, window // 2, "left out")
            options = {"max_tokens": min(2 * budget, window // 4)}
            request = Request([Message("user", text)], compaction.INSTRUCTION, options=options)
            ask = Generate(self._target.chain(helper), request, self._target.name)
            reply = await client.generate(self._target.instance, ask)
        except CtxError as error:
            self.emit(Notice(f"helper could not summarise, so the cut is plain: {error.cause}"))
            return ""
        self.budget.spend(reply.usage)
        self.emit(reply.usage)
        return reply.message.content
