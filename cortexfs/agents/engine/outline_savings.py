"""The accounting behind the SAVED column of `ctx usage`: how many tokens outlines save.

`fs.read` reports the size of the text that an outline replaced. This module decides what that
earns, subtracts what the model fetches from the same file later, and writes the usage record.
Where it is in doubt, it claims the smaller saving.

A file earns once in a session, and a model's own call of `fs.outline` earns nothing. The output of
a shell command counts as fetched if the command names both the file and a program such as `cat`.
The figure ignores the extra request that a second read needs, and the saving that recurs in each
later request.
"""

import os
from contextlib import suppress
from typing import Any, NamedTuple

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.tokens import estimate
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.sessions.session import Session
from cortexfs.host.clock import now
from cortexfs.models.usage_log import OutlineRecord, UsageLog
from cortexfs.tools.protocol import SHELLS, LargeFileRead

_PRINTER = lazy_pattern(r"\b(cat|tac|head|tail|sed|awk|nl|less|more|bat|e?grep|rg|show|fs\.read)\b")
_WORD = lazy_pattern(r"[\w.+@-]+")
_SEARCHES = ("fs.outline", "fs.search")


class SentResult(NamedTuple):
    """A tool call, with its result as the model got it."""

    tool: str
    input: dict[str, Any]
    read: LargeFileRead | None
    text: str
    max_tokens: int
    """The size to which any result is cut, as the whole file would have been."""


def _may_print(sent: SentResult, paths: list[str]) -> bool:
    """Whether the call fetches one of those files by other means than fs.read."""
    target = str(sent.input.get("cmd" if sent.tool in SHELLS else "path"))
    if sent.tool in SHELLS and not _PRINTER.search(target):
        return False
    words = set(_WORD.findall(target))
    return any(words.issuperset(_WORD.findall(os.path.basename(path))) for path in paths)


def _count(session: Session, sent: SentResult) -> tuple[int, int, int]:
    """Return the tokens that a call withheld, gave as an outline, and fetched after an outline."""
    read, outlined = sent.read, session.load("outlined", list[str]) or []
    # A file earns a saving once in a session, so asking for it again shows as a cost.
    if read and read.withheld and read.path not in outlined:
        session.save("outlined", [*outlined, read.path])
        return min(read.withheld, sent.max_tokens), estimate(sent.text), 0
    fetches = read.path in outlined if read else _may_print(sent, outlined)
    return 0, 0, estimate(sent.text) if fetches else 0


def record(target: ChatTarget, session: Session, model: str, sent: SentResult) -> None:
    """Add what a call saved or cost to the usage log, if it involves an outline."""
    if sent.read or sent.tool in (*SHELLS, *_SEARCHES):
        with suppress(OSError):  # A full disk must not fail a read for the sake of a statistic.
            if any(counts := _count(session, sent)):
                UsageLog(target.instance).add(OutlineRecord(now(), model, target.name, *counts))
