"""Explain why a model call has missed the provider's prompt cache.

A provider caches the start of a request. So each request is compared with the latest ones of its
session, by a checksum of each part. The checksums are stored, since the runtime may sleep between
two messages, and no text is.

A miss is input that an earlier call had sent, and that was paid for again: at least 1,024 tokens,
and 5% of that input. If nothing has changed, the cause is `pause` after five minutes, or an hour
for a cache that lasts so long, and otherwise `provider`.
"""

import time
import zlib
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from cortexfs.abi.events import CacheCause, CacheMiss, Usage
from cortexfs.abi.messages import Request
from cortexfs.agents.sessions.session import Session
from cortexfs.models.pricing import Price, cost_of

# A program's subagents and side calls are conversations of their own.
_MAX_CONVERSATIONS = 8
# Providers cache in blocks, and nothing that is shorter than this.
_MIN_TOKENS, _MIN_SHARE = 1024, 0.05
_KEPT_SECONDS, _KEPT_LONG_SECONDS = 300, 3600


class _Fingerprint(msgspec.Struct):
    """One call. `head` has a checksum for each part before the messages, in their order."""

    head: dict[CacheCause, int]
    messages: list[int]
    tokens: int
    time: float
    has_cache: bool
    """Whether the provider has cached anything of this conversation."""
    is_kept_long: bool

    def shared_messages(self, other: "_Fingerprint") -> int:
        pairs = enumerate(zip(self.messages, other.messages, strict=False))
        shorter = min(len(self.messages), len(other.messages))
        return next((index for index, (ours, theirs) in pairs if ours != theirs), shorter)

    def likeness(self, other: "_Fingerprint") -> tuple[int, int]:
        return self.shared_messages(other), len(self.head.items() & other.head.items())

    def is_related(self, other: "_Fingerprint") -> bool:
        """A title's request may have the same first message, and a subagent's the same tools."""
        same = {part for part, _ in self.head.items() & other.head.items()} & {"tools", "system"}
        return len(same) + self.shared_messages(other) >= 2


def _checksum(*values: object) -> int:
    return zlib.crc32(msgspec.msgpack.encode(values))


def _fingerprint(request: Request, usage: Usage, began: float) -> _Fingerprint:
    thinking = request.native.body.get("thinking") if request.native else None
    settings = request.options.get("effort"), thinking, request.tool_choice, request.schema
    return _Fingerprint(
        {
            "model": _checksum(usage.model),
            "tools": _checksum(request.tools),
            "system": _checksum(request.system),
            "settings": _checksum(settings),
        },
        [_checksum(m.role, m.content, m.images, m.tool_calls) for m in request.messages],
        usage.input_tokens or 0,
        began,
        bool(usage.cached_tokens or usage.cache_write_tokens),
        bool(usage.hour_cache_write_tokens),
    )


def _extra_cost(usage: Usage, tokens: int, price: Price) -> float | None:
    """Return how much less the call would have cost, had it read `tokens` more from the cache."""
    written = max(0, (usage.cache_write_tokens or 0) - tokens)
    hit = replace(
        usage, cached_tokens=(usage.cached_tokens or 0) + tokens, cache_write_tokens=written
    )
    paid, least = cost_of(usage, price), cost_of(hit, price)
    return None if paid is None or least is None else round(paid - least, 10)


def _miss(before: _Fingerprint, now: _Fingerprint, usage: Usage, price: Price) -> CacheMiss | None:
    expected = min(before.tokens, now.tokens)
    tokens = expected - (usage.cached_tokens or 0)
    if tokens < max(_MIN_TOKENS, _MIN_SHARE * expected):
        return None
    seconds = max(0, round(now.time - before.time))
    miss = CacheMiss("provider", tokens, _extra_cost(usage, tokens, price), seconds)
    changed = [part for part in now.head if now.head[part] != before.head.get(part)]
    shared = now.shared_messages(before)
    if changed:
        miss.cause = changed[0]
    elif shared < min(len(before.messages), len(now.messages)):
        miss.cause, miss.message = "message", shared + 1
    elif seconds >= (_KEPT_LONG_SECONDS if before.is_kept_long else _KEPT_SECONDS):
        miss.cause = "pause"
    elif not before.has_cache:
        return None
    return miss


class CacheWatch:
    """The latest requests of one session. Each run has one, which reads them at its first call."""

    def __init__(self, session: Session | None) -> None:
        self._session = session
        stored = session.load("cache", list[_Fingerprint]) if session else None
        self._latest = stored or []

    def note(
        self, request: Request, usage: Usage, price: Price, seconds: float
    ) -> CacheMiss | None:
        """Remember a call that took `seconds`, and return its miss if it was one."""
        now, miss = _fingerprint(request, usage, time.time() - seconds), None
        if related := [known for known in self._latest if now.is_related(known)]:
            before = max(related, key=now.likeness)
            miss = _miss(before, now, usage, price)
            now.has_cache |= before.has_cache
            now.is_kept_long |= before.is_kept_long
            if now.shared_messages(before) == len(before.messages):
                self._latest.remove(before)
        self._latest = [now, *self._latest][:_MAX_CONVERSATIONS]
        if self._session:
            with suppress(OSError):  # The answer is paid for, and must reach its caller.
                self._session.save("cache", self._latest)
        return miss
