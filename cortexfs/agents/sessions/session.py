"""A session as it is stored. Its two journals are only ever appended to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import AnyEvent, Done, Event
from cortexfs.abi.limits import KIB
from cortexfs.abi.messages import Message
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.session_layout import MESSAGES
from cortexfs.agents.sessions.storage import Files
from cortexfs.host.clock import now

T = TypeVar("T")

EVENTS = "events.jsonl"

_decode_message = msgspec.json.Decoder(Message).decode
_decode_event = msgspec.json.Decoder(AnyEvent).decode
_RUN_ID = lazy_pattern(rb'"run":("(?:[^"\\\n]|\\.)*")')
DAMAGE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class SessionSettings(msgspec.Struct, omit_defaults=True):
    """`context/session.json`: what a session remembers beside its history."""

    environment: dict[str, str] = {}
    model: str = ""
    system: str = ""
    unattended: bool = False
    copy: str = ""
    """The id of the private copy that it works in: its own, or that of the agent that called it."""
    rewound: list[tuple[int, int]] = []
    """The ranges of offsets in messages.jsonl that a rewind has taken out of the conversation."""


def _events_in(data: bytes) -> Iterator[Event]:
    for line in data.split(b"\n"):
        try:
            yield _decode_event(line)
        except DAMAGE:
            continue


class Session:
    """The files of one session: its messages, its events and a few small values.

    Anyone may make one to read. Only a `Conversation`, during its turn, writes the journals.
    """

    def __init__(self, name: str, files: Files) -> None:
        self.name = name
        self.files = files
        self._seq = 0
        self._run_ids: set[bytes] = set()
        self._run_ids_size = 0

    @property
    def is_stored(self) -> bool:
        """False for a temp session, which is only in memory."""
        return bool(self.files.folder)

    def exists(self) -> bool:
        return bool(self.files.size("state") or self.files.size(MESSAGES))

    def get(self, name: str) -> str:
        """Read a file of one line: `state`, `cwd` or `workspace`."""
        return self.files.value(name).decode(errors="replace").removesuffix("\n")

    def set(self, name: str, value: str) -> None:
        self.files.put(name, f"{value}\n".encode() if value else b"")

    def load(self, name: str, shape: type[T]) -> T | None:
        """Read a JSON file of `context/`, or return None if it is missing or damaged."""
        try:
            return msgspec.json.decode(self.files.value(f"context/{name}.json"), type=shape)
        except DAMAGE:
            return None

    def save(self, name: str, value: Any) -> None:
        self.files.put(f"context/{name}.json", frames.line(value))

    def settings(self) -> SessionSettings:
        return self.load("session", SessionSettings) or SessionSettings()

    def pending_notices(self) -> list[str]:
        """Return what happened between runs, which the model is told before the next message."""
        return self.load("asides", list[str]) or []

    def add_notice(self, text: str) -> None:
        self.save("asides", [*self.pending_notices(), f"[{text}]"])

    def messages(self, offset: int = 0) -> tuple[list[tuple[int, Message]], int]:
        """Return the messages from `offset` on with their offsets, and how many are damaged."""
        found, damaged = [], 0
        for line in self.files.read(MESSAGES, offset).split(b"\n"):
            try:
                found.append((offset, _decode_message(line)))
            except DAMAGE:
                damaged += bool(line.strip())
            offset += len(line) + 1
        return found, damaged

    def standing_messages(
        self, rewound: Sequence[tuple[int, int]], offset: int = 0
    ) -> tuple[list[tuple[int, Message]], int]:
        """Like `messages`, without those in the `rewound` ranges."""
        found, damaged = self.messages(offset)
        for start, end in rewound:
            found = [(at, message) for at, message in found if not start <= at < end]
        return found, damaged

    def first_task(self) -> str:
        """Return the user's first message. One that is not near the journal's start is missed."""
        for line in self.files.read(MESSAGES, 0, 256 * KIB).split(b"\n", 3)[:3]:
            with suppress(*DAMAGE):
                if (message := _decode_message(line)).role == "user" and not message.name:
                    return message.content
        return ""

    def note_task(self, text: str) -> None:
        """Keep the first line of the first task that the session's private copy is given."""
        if text.strip() and not self.load("task", str):
            self.save("task", text.strip().partition("\n")[0][:200])

    def add_message(self, message: Message) -> int:
        """Append a message, and return its offset."""
        message.time = message.time or now()
        line = frames.line(message)
        self.files.append(MESSAGES, line)
        return self.files.size(MESSAGES) - len(line)

    def events(self, after: int = 0) -> list[Event]:
        """Return the events past a seq. The cost follows their number, not the journal's size."""
        size, window = self.files.size(EVENTS), 16 * KIB
        while True:
            window = window * 4 if after else size
            found = list(_events_in(self.files.read(EVENTS, max(0, size - window))))
            if window >= size or (found and found[0].seq <= after):
                return [event for event in found if event.seq > after]

    def last_event(self) -> Event | None:
        size, window = self.files.size(EVENTS), KIB
        while True:
            found = list(_events_in(self.files.read(EVENTS, max(0, size - window))))
            if found or window >= size:
                return found[-1] if found else None
            window *= 8

    def has_run(self, run: str) -> bool:
        """Whether the journal may have events of that run. Each call reads only what is new."""
        data = self.files.read(EVENTS, self._run_ids_size)
        self._run_ids.update(_RUN_ID.findall(data))
        self._run_ids_size += data.rfind(b"\n") + 1
        return msgspec.json.encode(run) in self._run_ids

    def events_of(self, run: str) -> list[Event]:
        data = self.files.read(EVENTS)
        mark = b'"run":' + msgspec.json.encode(run)
        if (first := data.find(mark)) < 0:
            return []
        end = data.find(b"\n", data.rfind(mark))
        span = data[data.rfind(b"\n", 0, first) + 1 : end if end >= 0 else None]
        return [event for event in _events_in(span) if event.run == run]

    def unfinished_run(self) -> str:
        """Resume the numbering, and return the run that a crash cut off, if there is one."""
        last = self.last_event()
        if self.files.size(EVENTS) < self._run_ids_size:  # The session was removed meanwhile.
            self._run_ids_size = 0
        self._seq = last.seq if last else 0
        return last.run if last and not isinstance(last, Done) else ""

    def add_events(self, run: str, events: Sequence[Event]) -> None:
        """Number the events and append them."""
        moment = now()
        for seq, event in enumerate(events, self._seq + 1):
            event.run, event.seq, event.time = run, seq, moment
        try:
            self.files.append(EVENTS, b"".join(map(frames.line, events)))
        except OSError:
            for event in events:
                event.seq, event.time = 0, ""
            raise
        self._seq += len(events)
