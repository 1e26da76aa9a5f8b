"""A user's log of model usage: the append-only files home/UID/usage/DAY.jsonl.

Each line is one record. Records are distinguished by `type`, and readers skip unknown types.
"""

import errno
import os
import re
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TypeVar

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import Status
from cortexfs.host.files import closing_fd, make_folders
from cortexfs.service.instance import Instance

_START = b'{"type"'
_MAX_UNWRITTEN = 10_000


class UsageRecord(msgspec.Struct, tag_field="type", omit_defaults=True):
    """The base class of the log's records."""

    time: str


R = TypeVar("R", bound=UsageRecord)


class CallRecord(UsageRecord, tag="call"):
    """One model call. A count that the provider did not report is null, never zero."""

    model: str
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    agent: str = ""
    session: str = ""
    run: str = ""
    project: str = ""
    status: Status = "ok"
    estimated_tokens: int | None = None
    """This and `estimated_cost` count against daily limits when the real usage is unknown."""
    estimated_cost: float | None = None
    hour_cache_write_tokens: int | None = None
    searches: int | None = None
    tier: str = ""
    is_lower_bound: bool = False


class BeginRecord(UsageRecord, tag="begin"):
    """A call under a daily limit begins. Writing this shows that its usage can be logged."""

    model: str


class OutlineRecord(UsageRecord, tag="outline"):
    """A whole-file read that was answered with an outline, or a later read from such a file."""

    model: str
    agent: str
    withheld_tokens: int = 0
    outline_tokens: int = 0
    fetched_tokens: int = 0

    @property
    def saved(self) -> int:
        return self.withheld_tokens - self.outline_tokens - self.fetched_tokens


class UsageTotals(msgspec.Struct):
    """What one model has used today."""

    tokens: int = 0
    cost: float = 0


def today() -> str:
    return time.strftime("%Y-%m-%d")


def _records(data: bytes, kind: type[R]) -> Iterator[R]:
    decode = msgspec.json.Decoder(kind).decode
    for line in data.splitlines():
        # A full disk may have left half a record before this one.
        with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            yield decode(line[max(0, line.rfind(_START)) :])


class UsageLog:
    """Appends to and reads this user's log.

    Several processes may each have one at the same time.
    """

    def __init__(self, instance: Instance) -> None:
        self.folder = f"{instance.home()}/usage"
        self._totals: dict[str, UsageTotals] = {}
        self._counted_file, self._offset = ("", 0), 0
        self._unwritten: deque[tuple[str, UsageRecord]] = deque(maxlen=_MAX_UNWRITTEN)

    def _path(self, day: str) -> str:
        return f"{self.folder}/{day}.jsonl"

    def _write(self, day: str, record: UsageRecord) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            fd = os.open(self._path(day), flags, 0o600)
        except FileNotFoundError:
            make_folders(self.folder, 0o700)
            fd = os.open(self._path(day), flags, 0o600)
        with closing_fd(fd):
            if os.write(fd, line := frames.line(record)) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self._path(day))

    def add(self, record: UsageRecord) -> None:
        """Append a record. If that fails, it raises, and a call's is written with the next one."""
        self._unwritten.append((today(), record))
        try:
            while self._unwritten:
                self._write(*self._unwritten[0])
                self._unwritten.popleft()
        except OSError:
            if not isinstance(record, CallRecord):
                self._unwritten.pop()
            raise

    def days(self) -> list[str]:
        try:
            names = os.listdir(self.folder)
        except FileNotFoundError:
            return []
        return sorted(name[:10] for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d\.jsonl", name))

    def read(self, day: str, kind: type[R]) -> Iterator[R]:
        with open(self._path(day), "rb") as file:
            return _records(file.read(), kind)

    def totals_today(self, model: str) -> UsageTotals:
        """Return what the model has used today. Only lines added since the last call are read."""
        day = today()
        try:
            with open(self._path(day), "rb") as file:
                status = os.fstat(file.fileno())
                if self._counted_file != (day, status.st_ino) or status.st_size < self._offset:
                    self._totals, self._counted_file, self._offset = {}, (day, status.st_ino), 0
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return UsageTotals()
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        for record in _records(data, CallRecord):
            totals = self._totals.setdefault(record.model, UsageTotals())
            counted = (record.input_tokens or 0) + (record.output_tokens or 0)
            totals.tokens += record.estimated_tokens or counted
            totals.cost += record.estimated_cost or record.cost or 0
        return self._totals.get(model, UsageTotals())
