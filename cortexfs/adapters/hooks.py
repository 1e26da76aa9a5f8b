"""A harness's failed tool calls, stored as a session's events, where reflection finds them."""

import json
import os
import re
from contextlib import suppress
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.names import name_from
from cortexfs.client.objects import now
from cortexfs.host import files
from cortexfs.service.instance import Instance

_KEPT_CHARACTERS = 2000
_TRANSCRIPT_TAIL = 1 << 20
_FAILED = re.compile(r"^(?:Exit [Cc]ode:?|Process exited with code) *-?[1-9]\d*$", re.MULTILINE)
# Lines of a harness's own around a command's output.
_WRAPPING = re.compile(
    r"^(?:Chunk ID|Wall time|Process Group PGID|Original token count|Background PIDs):.*"
    r"|^(?:Final o|O)utput: ?|^Process (?=exited)|^</?untrusted_context>",
    re.MULTILINE,
)


def _first(event: dict[str, Any], *names: str) -> Any:
    return next((event[name] for name in names if event.get(name)), None)


def _status_in_transcript(event: dict[str, Any]) -> Any:
    """Codex tells a hook no exit status, but has written it down by then."""
    path, call = event.get("transcript_path"), event.get("tool_use_id")
    if not (event.get("turn_id") and isinstance(path, str) and isinstance(call, str)):
        return None
    with suppress(OSError, ValueError), open(path, "rb") as file:
        file.seek(max(0, os.path.getsize(path) - _TRANSCRIPT_TAIL))
        for line in reversed(file.read().splitlines()):
            with suppress(ValueError, LookupError, TypeError):
                if call.encode() in line and (item := json.loads(line)["payload"]["item"]):
                    return item["exit_code"] if item["id"] == call else None
    return None


def failure_in(event: dict[str, Any]) -> str:
    """What a failed call said; empty for one that worked, or that a person stopped."""
    if event.get("is_interrupt"):
        return ""
    extra = event.get("extra")
    answer = event.get("tool_response") or (extra.get("result") if isinstance(extra, dict) else "")
    if isinstance(answer, str):
        with suppress(ValueError, RecursionError):
            answer = json.loads(answer) if extra else answer
    answer = answer if isinstance(answer, dict) else {"output": answer}
    output = str(_first(answer, "llmContent", "output", "content") or "")
    if error := _first(event, "error", "error_message") or answer.get("error"):
        return str(error.get("message") or error if isinstance(error, dict) else error)
    if status := answer.get("exit_code") or _status_in_transcript(event):
        return f"{output}\nexit status {status}"
    is_shell = re.search("bash|shell|exec", str(event.get("tool_name")), re.IGNORECASE)
    failed = answer.get("isError") or (is_shell and _FAILED.search(output))
    return _WRAPPING.sub("", output) if failed else ""


def record(instance: Instance, harness: str, workspace: str, event: dict[str, Any]) -> None:
    """Of the input, only a command or a path is kept."""
    given = event.get("tool_input")
    given = given if isinstance(given, dict) else {}
    subject = {
        "cmd": _first(given, "command", "cmd"),
        "path": _first(given, "file_path", "filePath", "path"),
    }
    said = failure_in(event).encode(errors="replace").decode()
    if len(said) > 2 * _KEPT_CHARACTERS:
        said = f"{said[:_KEPT_CHARACTERS]}\n{said[-_KEPT_CHARACTERS:]}"
    run = name_from(str(_first(event, "session_id", "conversation_id") or "default"), {"index"})
    folder = f"{instance.home()}/agent/{harness}/session/{run}"
    with files.locked(folder), open(f"{folder}/events.jsonl", "a+b") as file:
        if not os.path.exists(f"{folder}/workspace"):
            files.write(f"{folder}/workspace", f"{workspace}\n")
        file.seek(0)
        seq = file.read().count(b"\n") + 1
        name = str(event.get("tool_name") or "a tool")[:80]
        facts = {"run": run, "time": now(), "id": f"call_{seq}", "name": name}
        arguments = {k: v[:_KEPT_CHARACTERS] for k, v in subject.items() if isinstance(v, str)}
        call = {"type": "tool_call", "seq": seq, "arguments": arguments}
        result = {"type": "tool_result", "seq": seq + 1, "content": said, "is_error": True}
        file.write(frames.line(call | facts) + frames.line(result | facts))
