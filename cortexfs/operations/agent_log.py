"""Read an agent's log of calls, refusals and connections. Each user has their own view of it."""

import os
import re
import select
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import NamedTuple

from cortexfs.client.object_folders import names_in
from cortexfs.service.instance import Instance, require

_CALL = r"call (?P<status>\w+)(?: \((?P<error>\w+)\))?: (?P<tool>\S+) (?P<input>.*)"
_KINDS = ("refused", "connected", "connection failed")
_TAIL_BYTES = 32768


class LogEntry(NamedTuple):
    """One line of the log. A field that its kind does not have is None."""

    time: str
    text: str
    kind: str
    """One of call, refused, connected, connection failed and note."""
    status: str | None = None
    error: str | None = None
    tool: str | None = None
    input: str | None = None
    detail: str | None = None


class LoggedRefusal(NamedTuple):
    """Something that an agent was refused."""

    time: str
    agent: str
    text: str


def _entry(line: str) -> LogEntry:
    time, _, text = line.rstrip("\n").partition(" ")
    if call := re.fullmatch(_CALL, text):
        fields = {key: value for key, value in call.groupdict().items() if value}
        return LogEntry(time, text, "call", **fields)
    kind, _, detail = text.partition(": ")
    if kind in _KINDS:
        return LogEntry(time, text, kind, detail=detail)
    return LogEntry(time, text, "note")


def _folder(agent: str) -> str:
    from cortexfs.agents.definition import AgentDefinition  # `ctx top` starts faster without it.

    return AgentDefinition.existing(require(), agent).folder


def read_log(agent: str, last: int = 0) -> list[LogEntry]:
    """Return the log's entries, oldest first: all of them, or the `last` few."""
    with open(f"{_folder(agent)}/log", errors="replace") as file:
        return [_entry(line) for line in file.readlines()[-last:]]


def follow_log(agent: str, last: int = 0) -> Iterator[LogEntry]:
    """Yield what `read_log` returns, and then wait for each new entry. It never ends."""
    from cortexfs.host.inotify import FolderWatch

    folder = _folder(agent)
    with closing(FolderWatch()) as watch, open(f"{folder}/log", errors="replace") as file:
        watch.add(folder)
        yield from map(_entry, file.readlines()[-last:])
        while True:
            select.select([watch], [], [])
            watch.drain()
            if os.fstat(file.fileno()).st_size < file.tell():
                file.seek(0)  # The log has dropped its older half.
            yield from map(_entry, file.readlines())


def _refusals(instance: Instance, agent: str) -> list[LoggedRefusal]:
    path = f"{instance.root}/agent/{agent}.d/log"
    if not (size := os.stat(path).st_size):
        return []
    with open(path, "rb") as file:
        file.seek(max(0, size - _TAIL_BYTES))
        lines = [line for line in file if b" refused: " in line]
    entries = (_entry(line.decode(errors="replace").rstrip()) for line in lines)
    return [
        LoggedRefusal(e.time, agent, e.detail) for e in entries if e.kind == "refused" and e.detail
    ]


def latest_refusals(count: int, instance: Instance | None = None) -> list[LoggedRefusal]:
    """Return the last refusals of all agents, oldest first. Only the end of each log is read."""
    instance = instance or require()
    refusals = []
    for agent in names_in(f"{instance.root}/agent"):
        with suppress(PermissionError, FileNotFoundError):
            refusals += _refusals(instance, agent)
    return sorted(refusals, key=lambda refusal: refusal.time)[-count:]
