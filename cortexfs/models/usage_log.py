"""A user's usage ledger: home/UID/usage/DAY.jsonl, one record to a line, only ever appended to.

Records are told apart by `type`, and a reader skips the types that it does not know.
"""

import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.events import Status
from cortexfs.service.instance import Instance

_START = b'{"type"'


class UsageRecord(msgspec.Struct, tag_field="type", omit_defaults=True):
    time: str


R = TypeVar("R", bound=UsageRecord)


class CallRecord(UsageRecord, tag="call"):
    """One call. A count that the provider did not give is null, never zero."""

    model: str
    input_tokens: int | None
    output_tokens: int | None
    cost: float | None
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    agent: str = ""
    status: Status = "ok"
    estimated_tokens: int | None = None
    """With `estimated_cost`, what a daily limit counts for a call whose usage is unknown."""
    estimated_cost: float | None = None


class OutlineRecord(UsageRecord, tag="outline"):
    """A whole-file read that an outline answered, or a later fetch from such a file."""

    model: str
    agent: str
    withheld_tokens: int = 0
    outline_tokens: int = 0
    fetched_tokens: int = 0

    @property
    def saved(self) -> int:
        return self.withheld_tokens - self.outline_tokens - self.fetched_tokens


@dataclass
class UsageTotals:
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
    def __init__(self, instance: Instance) -> None:
        self.folder = f"{instance.home()}/usage"
        self._tallies: dict[str, UsageTotals] = {}
        self._tallied, self._offset = ("", 0), 0

    def _path(self, day: str) -> str:
        return f"{self.folder}/{day}.jsonl"

    def add(self, record: UsageRecord) -> None:
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT
        try:
            fd = os.open(self._path(today()), flags, 0o600)
        except FileNotFoundError:
            os.makedirs(self.folder, 0o700, exist_ok=True)
            fd = os.open(self._path(today()), flags, 0o600)
        try:
            os.write(fd, frames.line(record))
        finally:
            os.close(fd)

    def days(self) -> list[str]:
        try:
            names = os.listdir(self.folder)
        except FileNotFoundError:
            return []
        return sorted(name[:10] for name in names if re.fullmatch(r"\d{4}-\d\d-\d\d\.jsonl", name))

    def read(self, day: str, kind: type[R]) -> Iterator[R]:
        with open(self._path(day), "rb") as file:
            return _records(file.read(), kind)

    def tally(self, model: str) -> UsageTotals:
        """What the model has taken today. Only what was added since the last look is read."""
        day = today()
        try:
            with open(self._path(day), "rb") as file:
                found = os.fstat(file.fileno())
                if self._tallied != (day, found.st_ino) or found.st_size < self._offset:
                    self._tallies, self._tallied, self._offset = {}, (day, found.st_ino), 0
                file.seek(self._offset)
                data = file.read()
        except FileNotFoundError:
            return UsageTotals()
        data = data[: data.rfind(b"\n") + 1]
        self._offset += len(data)
        for spent in _records(data, CallRecord):
            tally = self._tallies.setdefault(spent.model, UsageTotals())
            counted = (spent.input_tokens or 0) + (spent.output_tokens or 0)
            tally.tokens += spent.estimated_tokens or counted
            tally.cost += spent.cost or spent.estimated_cost or 0
        return self._tallies.get(model, UsageTotals())
