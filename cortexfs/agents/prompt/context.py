"""The context of a session: what its next request to the model will hold.

A request is a prefix (the system prompt and the declared tools) and the history since the last
compaction. The prefix is frozen until a compaction or a reload, since providers' prompt caches
and reasoning signatures depend on it. The request is built from its preview, so `ctx agent pack`
shows exactly what is sent.
"""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from cortexfs.abi import frames, tokens
from cortexfs.abi.messages import Call, Function, Message, Request
from cortexfs.agents.sessions.session import MESSAGES, Session

INTERRUPTED = "interrupted: the outcome of this call is unknown, and it was not run again"


class Prefix(Struct):
    """`context/prefix.json`: the named parts of the system prompt, and the declared tools."""

    parts: dict[str, str]
    tools: list[Function] = []
    since: int = 0
    """The history's size when this was made. Earlier reasoning state belongs to another prefix."""


class Summary(Struct):
    """`context/summary.json`: what replaces the history before the last compaction."""

    offset: int
    """Where in messages.jsonl the history that is still sent begins."""
    text: str
    task: str
    """The user's latest message, whole, if it comes before that offset."""

    def message(self) -> Message:
        task = (
            f"\n\nThe user's latest message, which still stands:\n{self.task}" if self.task else ""
        )
        return Message("user", f"[Summary of the earlier conversation]\n{self.text}{task}")


class HistoryEntry(Struct):
    """A message, with its offset in messages.jsonl and its estimated size."""

    offset: int
    message: Message
    tokens: int


class RequestPart(Struct):
    """One part of the system prompt, one declared tool or one message."""

    kind: str
    name: str
    tokens: int
    content: Any


class RequestPreview(Struct):
    """`context/pack.json`: the next request, part by part."""

    model: str
    window: int | None
    tokens: int
    tokenizer: str
    parts: list[RequestPart]

    def request(self) -> Request:
        def contents(kind: str) -> list[Any]:
            return [part.content for part in self.parts if part.kind == kind]

        return Request(contents("message"), "\n\n".join(contents("system")), contents("tool"))


def is_task(message: Message) -> bool:
    """Whether the user wrote it. What we add in that role, such as a failed check, has a name."""
    return message.role == "user" and not message.name


def interrupted(call: Call) -> Message:
    return Message("tool", INTERRUPTED, tool_call_id=call.id, name=call.name, is_error=True)


def _paired(entries: list[HistoryEntry]) -> Iterator[HistoryEntry]:
    """Yield the history as providers require: each call is followed by exactly its result.

    Only a damaged record or a crash can leave it otherwise.
    """
    waiting: list[Call] = []
    for entry in (*entries, None):
        if entry and entry.message.role == "tool":
            if call := next((c for c in waiting if c.id == entry.message.tool_call_id), None):
                waiting.remove(call)
                yield entry
            continue
        for call in waiting:
            yield HistoryEntry(-1, interrupted(call), interrupted(call).tokens())
        waiting = list(entry.message.tool_calls) if entry else []
        if entry and (waiting or entry.message.content or entry.message.images):
            yield entry


class Context:
    """The prefix and recent history of a session, in memory. Its `Conversation` owns it.

    It is a cache of the session's files, which `refresh` brings up to date at each turn.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.prefix: Prefix | None = None
        self.summary: Summary | None = None
        self.entries: list[HistoryEntry] = []
        self.undercount = 1.0
        """The factor by which the provider's last count exceeded our estimate."""
        self.blind_models: set[str] = set()
        """The models that answer only if the history's images are left out."""
        self._size = -1

    def refresh(self) -> int:
        """Read what another process may have changed. Returns the number of damaged records."""
        self.prefix = self.session.load("prefix", Prefix)
        summary, size = self.session.load("summary", Summary), self.session.files.size(MESSAGES)
        summary = summary if summary and summary.offset <= size else None
        if (summary, size) == (self.summary, self._size):
            return 0
        found, damaged = self.session.messages(summary.offset if summary else 0)
        self.entries = [
            HistoryEntry(offset, message, message.tokens()) for offset, message in found
        ]
        self.summary, self._size = summary, size
        return damaged

    def add(self, message: Message) -> None:
        offset = self.session.add_message(message)
        self.entries.append(HistoryEntry(offset, message, message.tokens()))
        self._size = self.session.files.size(MESSAGES)

    def freeze(self, prefix: Prefix) -> None:
        prefix.since = self.session.files.size(MESSAGES)
        self.session.save("prefix", prefix)
        self.prefix = prefix

    def replace_with_summary(self, summary: Summary) -> None:
        self.session.save("summary", summary)
        self.summary = summary
        self.entries = [entry for entry in self.entries if entry.offset >= summary.offset]

    def last_message(self) -> Message | None:
        return self.entries[-1].message if self.entries else None

    def task(self) -> str:
        """Return the user's latest message."""
        messages = (entry.message for entry in reversed(self.entries))
        earlier = self.summary.task if self.summary else ""
        return next((message.content for message in messages if is_task(message)), earlier)

    def open_calls(self) -> list[Call]:
        """Return the calls of the last reply that have no result."""
        answered = []
        for entry in reversed(self.entries):
            if entry.message.role != "tool":
                return [call for call in entry.message.tool_calls if call.id not in answered]
            answered.append(entry.message.tool_call_id)
        return []

    def _parts(self) -> list[RequestPart]:
        prefix = self.prefix or Prefix({})
        parts = [
            RequestPart("system", name, tokens.estimate(t), t) for name, t in prefix.parts.items()
        ]
        parts += [RequestPart("tool", tool.name, tool.tokens(), tool) for tool in prefix.tools]
        if self.summary:
            message = self.summary.message()
            parts.append(RequestPart("message", "summary", message.tokens(), message))
        for entry in _paired(self.entries):
            opaque = entry.message.opaque if entry.offset >= prefix.since else None
            message = msgspec.structs.replace(entry.message, run="", time="", opaque=opaque)
            parts.append(RequestPart("message", message.role, entry.tokens, message))
        return parts

    def preview(self, model: str = "", window: int | None = None) -> RequestPreview:
        parts = self._parts()
        return RequestPreview(
            model, window, sum(part.tokens for part in parts), tokens.TOKENIZER, parts
        )


def body_of(part: RequestPart) -> str:
    body = msgspec.to_builtins(part.content)
    if part.kind != "message":
        return body if isinstance(body, str) else frames.dumps(body)
    calls = (f"{c['name']} {frames.dumps(c['arguments'])}" for c in body.get("tool_calls", ()))
    images = (f"[{image['media_type']}]" for image in body.get("images", ()))
    return "\n".join(filter(None, (body["content"], *calls, *images)))


def as_markdown(preview: RequestPreview) -> str:
    window = f" of {preview.window}" if preview.window else ""
    head = f"# The next request\n\nTo {preview.model}: about {preview.tokens}{window} tokens.\n"
    return head + "".join(
        f"\n## {part.kind}: {part.name} ({part.tokens} tokens)\n\n{body_of(part)}\n"
        for part in preview.parts
    )
