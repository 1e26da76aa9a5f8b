"""Turn a run's events, and a session's history, into the updates that an editor shows."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from acp import schema

from cortexfs.abi import frames, text
from cortexfs.abi.events import (
    ApprovalRequest,
    Delta,
    Event,
    Notice,
    ReasoningDelta,
    Said,
    ToolCall,
    ToolResult,
)
from cortexfs.abi.limits import MIB
from cortexfs.abi.messages import Message
from cortexfs.abi.paths import within
from cortexfs.abi.transcript import describe_request, is_about_network, wanted_right
from cortexfs.agents.prompt.context import is_task
from cortexfs.sandbox.spec import on_host
from cortexfs.tools.shell_calls import unwrap

Json = dict[str, Any]
Update = (
    schema.UserMessageChunk
    | schema.AgentMessageChunk
    | schema.AgentThoughtChunk
    | schema.ToolCallStart
    | schema.ToolCallProgress
    | schema.AgentPlanUpdate
)

_PLAN = "plan.update"
_KINDS = {
    **dict.fromkeys(("fs.read", "fs.list", "fs.outline", "git.diff", "memory.read"), "read"),
    **dict.fromkeys(("fs.search", "fs.map", "fs.refs", "memory.search"), "search"),
    **dict.fromkeys(("fs.write", "fs.replace"), "edit"),
    **dict.fromkeys(("shell.exec", "bash"), "execute"),
    "web.fetch": "fetch",
}
_TITLE_KEYS = ("cmd", "pattern", "query", "url", "path", "name")


def _text(words: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=words)


def _verbatim(words: str) -> Json:
    """Return text as a call's content. Editors render Markdown, so it goes in a code block."""
    fence = "```"
    while fence in words:
        fence *= 2
    return {"type": "content", "content": _text(f"{fence}\n{words.rstrip()}\n{fence}")}


def agent_text(words: str) -> Update:
    return schema.AgentMessageChunk(session_update="agent_message_chunk", content=_text(words))


def _plan(given: Json) -> Update:
    done = given["done"] if isinstance(given.get("done"), int) else 0
    entries = [
        schema.PlanEntry(
            content=str(step),
            priority="medium",
            status="completed" if at < done else "in_progress" if at == done else "pending",
        )
        for at, step in enumerate(given["steps"])
    ]
    return schema.AgentPlanUpdate(session_update="plan", entries=entries)


class UpdateWriter:
    """Writes the updates of one editor session. It remembers the calls that are still open."""

    def __init__(self, workspace: str, cwd: str) -> None:
        self._workspace, self._cwd = workspace, cwd
        self._open: dict[str, ToolCall] = {}
        self._last_read: dict[str, str | None] = {}
        self._is_replay = False

    def _path(self, given: Json) -> str:
        path = given.get("path")
        if not isinstance(path, str) or "\0" in path:
            return ""
        return os.path.normpath(os.path.join(self._cwd, on_host(path, self._workspace)))

    def _read(self, path: str) -> str | None:
        """Return a workspace file's text. The model chose the path, so no other file is read."""
        real = os.path.realpath(path)
        if not self._is_replay and self._workspace and within(real, self._workspace):
            with suppress(OSError):
                if os.path.isfile(real) and os.path.getsize(real) <= MIB:
                    with open(real, "rb") as file:
                        return text.decode(file.read())
        return None

    def _diffs(self, name: str, given: Json) -> list[Json]:
        path, pairs = self._path(given), []
        if name == "fs.write" and isinstance(new := given.get("content"), str):
            # The runtime does not wait for us, and may have written the file already.
            pairs = [(self._last_read.get(path) if (old := self._read(path)) == new else old, new)]
        elif name == "fs.replace":
            edits = [given, *(more if isinstance(more := given.get("edits"), list) else ())]
            found = (edit for edit in edits if isinstance(edit, dict) and edit.get("old"))
            pairs = [(str(edit["old"]), str(edit.get("new") or "")) for edit in found]
        return [
            {"type": "diff", "path": path, "oldText": a, "newText": b} for a, b in pairs if path
        ]

    def _describe(self, call_id: str, name: str, arguments: Json | str) -> Json:
        given = arguments if isinstance(arguments, dict) else {}
        shown = next((str(given[key]) for key in _TITLE_KEYS if key in given), "")
        kind, path = _KINDS.get(name, "other"), self._path(given)
        title = shown if kind == "execute" and shown else f"{name} {shown}".strip()
        return {
            "toolCallId": call_id,
            "title": text.one_line(title, 200),
            "kind": kind,
            "rawInput": arguments,
            "content": self._diffs(name, given),
            "locations": [{"path": path}] if path else [],
        }

    def permission(self, request: ApprovalRequest) -> schema.ToolCallUpdate:
        """Describe what is to be approved. It shows the whole input, as any part may matter."""
        fields = self._describe(request.id, request.name.rpartition("/")[2], request.arguments)
        if is_about_network(request):
            wanted = wanted_right(request)
            fields |= {"title": wanted[0].upper() + wanted[1:], "kind": "fetch"}
            fields["content"] = [_verbatim(frames.dumps(request.arguments))]
        fields["content"] = fields["content"] or [_verbatim(describe_request(request))]
        return schema.ToolCallUpdate.model_validate(fields | {"status": "pending"})

    def _started(self, call: ToolCall) -> Iterator[Update]:
        self._open[call.id] = call
        if call.name != _PLAN:
            fields = self._describe(call.id, call.name, call.arguments)
            fields |= {"sessionUpdate": "tool_call", "status": "in_progress"}
            yield schema.ToolCallStart.model_validate(fields)

    def _ended(self, result: ToolResult) -> Iterator[Update]:
        if not (call := self._open.pop(result.id, None)):
            return
        given = call.arguments if isinstance(call.arguments, dict) else {}
        if call.name == _PLAN:
            if not result.is_error and isinstance(given.get("steps"), list):
                yield _plan(given)
            return
        if call.name in ("fs.read", "fs.write", "fs.replace") and (path := self._path(given)):
            self._last_read[path] = self._read(path)
        fields: Json = {"sessionUpdate": "tool_call_update", "toolCallId": call.id}
        fields["status"] = "failed" if result.is_error else "completed"
        # New content would replace the diff.
        if result.is_error or _KINDS.get(call.name) != "edit":
            fields["content"] = [_verbatim(result.content)] if result.content else []
        yield schema.ToolCallProgress.model_validate(fields)

    def of_event(self, event: Event) -> Iterator[Update]:
        match event:
            case Delta():
                yield agent_text(event.text)
            case ReasoningDelta():
                content = _text(event.text)
                yield schema.AgentThoughtChunk(
                    session_update="agent_thought_chunk", content=content
                )
            case ToolCall():
                yield from self._started(event)
            case ToolResult():
                yield from self._ended(event)
            case Notice(is_warning=True):
                yield agent_text(f"\n\n[{event.text}]\n\n")
            case Said(role="user"):  # A failed check or a message from another agent.
                yield agent_text(f"\n\n[{text.one_line(event.content, 300)}]\n\n")

    def of_history(self, messages: list[Message]) -> Iterator[Update]:
        self._is_replay = True  # The files have changed since.
        for message in messages:
            if is_task(message):
                content = _text(message.content)
                yield schema.UserMessageChunk(session_update="user_message_chunk", content=content)
            elif message.role == "assistant":
                yield from [agent_text(message.content)] if message.content else ()
                for call in message.tool_calls:
                    yield from self._started(ToolCall(call.id, *unwrap(call)))
            elif message.role == "tool":
                result = ToolResult(message.tool_call_id, "", message.content, message.is_error)
                yield from self._ended(result)
        self._is_replay = False
