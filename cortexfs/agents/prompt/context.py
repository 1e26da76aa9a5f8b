"""The context of a session: what its next request to the model will hold.

A request is a prefix (the system prompt and the declared tools) and the history since the last
compaction, without what a rewind has taken back. The prefix is frozen until a compaction or a
reload, since providers' prompt caches and reasoning signatures depend on it. The request and its
preview are made from the same parts, so `ctx agent pack` shows exactly what is sent.
"""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from cortexfs.abi import frames, tokens
from cortexfs.abi.messages import Call, Function, Message, Request
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.sessions.session import Session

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


def is_task(message: Message) -> bool:
    """Whether the user wrote it. What we add in that role, such as a failed check, has a name."""
    return message.role == "user" and not message.name


def interrupted(call: Call) -> Message:
    return Message("tool", INTERRUPTED, tool_call_id=call.id, name=call.name, is_error=True)


def _interrupted_part(call: Call) -> RequestPart:
    message = interrupted(call)
    return RequestPart("message", message.role, message.tokens(), message)


class NextRequest:
    """The parts of the next request. A new message only extends them, whatever their number.

    Providers require each call to be followed by exactly its result. A damaged record or a crash
    can leave the history otherwise, so a stray result is left out and a missing one is supplied.
    """

    def __init__(self, prefix: Prefix, summary: Summary | None) -> None:
        self._prefix = prefix
        self.settled = [
            *(RequestPart("system", n, tokens.estimate(t), t) for n, t in prefix.parts.items()),
            *(RequestPart("tool", tool.name, tool.tokens(), tool) for tool in prefix.tools),
        ]
        """The parts that no later message can change."""
        self.call_ids: set[str] = set()
        self.has_images = False
        self._tokens = sum(part.tokens for part in self.settled)
        self._messages: list[Message] = []
        self._waiting: list[Call] = []
        if summary:
            message = summary.message()
            self._settle(RequestPart("message", "summary", message.tokens(), message))

    def _settle(self, part: RequestPart) -> None:
        self.settled.append(part)
        self._messages.append(part.content)
        self._tokens += part.tokens
        self.has_images = self.has_images or bool(part.content.images)

    def add(self, entry: HistoryEntry) -> None:
        message = entry.message
        self.call_ids.add(message.tool_call_id)
        if message.role == "tool":
            if not (call := next((c for c in self._waiting if c.id == message.tool_call_id), None)):
                return
            self._waiting.remove(call)
        else:
            for part in self.provisional():
                self._settle(part)
            self._waiting = list(message.tool_calls)
            if not (message.tool_calls or message.content or message.images):
                return
        opaque = message.opaque if entry.offset >= self._prefix.since else None
        sent = msgspec.structs.replace(message, run="", time="", opaque=opaque)
        self._settle(RequestPart("message", message.role, entry.tokens, sent))

    def provisional(self) -> list[RequestPart]:
        """Return the last parts, which stand in for the results that have not come yet."""
        return list(map(_interrupted_part, self._waiting))

    def tokens(self) -> int:
        return self._tokens + sum(part.tokens for part in self.provisional())

    def request(self) -> Request:
        """Return the request. It shares our lists, so send it before anything is added."""
        missing = [part.content for part in self.provisional()]
        messages = self._messages + missing if missing else self._messages
        return Request(messages, "\n\n".join(self._prefix.parts.values()), self._prefix.tools)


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
        self._rewound: list[tuple[int, int]] = []
        self._next: NextRequest | None = None

    def refresh(self) -> int:
        """Read what another process may have changed. Returns the number of damaged records."""
        if (prefix := self.session.load("prefix", Prefix)) != self.prefix:
            self.prefix, self._next = prefix, None
        summary, size = self.session.load("summary", Summary), self.session.files.size(MESSAGES)
        summary = summary if summary and summary.offset <= size else None
        rewound = self.session.settings().rewound
        if (summary, size, rewound) == (self.summary, self._size, self._rewound):
            return 0
        self._rewound = rewound
        found, damaged = self.session.standing_messages(rewound, summary.offset if summary else 0)
        self.entries = [
            HistoryEntry(offset, message, message.tokens()) for offset, message in found
        ]
        self.summary, self._size, self._next = summary, size, None
        return damaged

    def add(self, message: Message) -> None:
        offset = self.session.add_message(message)
        self.entries.append(HistoryEntry(offset, message, message.tokens()))
        if self._next:
            self._next.add(self.entries[-1])
        self._size = self.session.files.size(MESSAGES)

    def freeze(self, prefix: Prefix) -> None:
        prefix.since = self.session.files.size(MESSAGES)
        self.session.save("prefix", prefix)
        self.prefix, self._next = prefix, None

    def replace_with_summary(self, summary: Summary) -> None:
        self.session.save("summary", summary)
        self.summary, self._next = summary, None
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

    @property
    def next_request(self) -> NextRequest:
        """The next request. It stays the same object for as long as messages are only added."""
        if not self._next:
            self._next = NextRequest(self.prefix or Prefix({}), self.summary)
            for entry in self.entries:
                self._next.add(entry)
        return self._next

    def preview(self, model: str = "", window: int | None = None) -> RequestPreview:
        parts = self.next_request.settled + self.next_request.provisional()
        return RequestPreview(model, window, self.next_request.tokens(), tokens.TOKENIZER, parts)


def body_of(part: RequestPart) -> str:
    body = msgspec.to_builtins(part.content)
    if part.kind != "message":
        return body if isinstance(body, str) else frames.dumps(body)
    calls = (f"{c['name']} {frames.dumps(c['arguments'])}" for c in body.get("tool_calls", ()))
    images = (f"[{image['media_type']}]" for image in body.get("images", ()))
    return "\n".join(filter(None, (body["content"], *calls, *images)))


def markdown_head(preview: RequestPreview) -> str:
    window = f" of {preview.window}" if preview.window else ""
    return f"# The next request\n\nTo {preview.model}: about {preview.tokens}{window} tokens.\n"


def markdown_parts(parts: Iterable[RequestPart]) -> str:
    return "".join(
        f"\n## {part.kind}: {part.name} ({part.tokens} tokens)\n\n{body_of(part)}\n"
        for part in parts
    )


def as_markdown(preview: RequestPreview) -> str:
    return markdown_head(preview) + markdown_parts(preview.parts)
