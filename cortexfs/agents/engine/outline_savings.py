"""What outlines save a session, for `ctx usage`. Where it is in doubt, it claims the less."""

import os
import re
from typing import Any

from cortexfs.abi.tokens import estimate
from cortexfs.agents.sessions.session import Session
from cortexfs.tools.protocol import SHELLS, LargeFileRead

_PRINTER = re.compile(r"\b(cat|tac|head|tail|sed|awk|nl|less|more|bat|e?grep|rg|show|fs\.read)\b")
_WORD = re.compile(r"[\w.+@-]+")


def _may_print(tool: str, given: dict[str, Any], paths: list[str]) -> bool:
    """Whether the call fetches some of those files by other means than fs.read."""
    if tool in SHELLS and _PRINTER.search(command := str(given.get("cmd"))):
        asked = command
    elif tool in ("fs.outline", "fs.search"):
        asked = str(given.get("path"))
    else:
        return False
    words = set(_WORD.findall(asked))
    return any(words.issuperset(_WORD.findall(os.path.basename(path))) for path in paths)


def account(
    session: Session, tool: str, given: dict[str, Any], reading: LargeFileRead | None, text: str
) -> tuple[int, int, int]:
    """The tokens that a call withheld, gave as an outline, and fetched after one.

    `text` is the result as the model got it. A file earns once in a session, so that asking for
    it again and again shows as a cost.
    """
    if not (reading or tool in (*SHELLS, "fs.outline", "fs.search")):
        return 0, 0, 0
    outlined: list[str] = session.load("outlined", list[str]) or []
    if reading and reading.withheld and reading.path not in outlined:
        session.save("outlined", [*outlined, reading.path])
        return reading.withheld, estimate(text), 0
    fetches = reading.path in outlined if reading else _may_print(tool, given, outlined)
    return 0, 0, estimate(text) if fetches else 0
