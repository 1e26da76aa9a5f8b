"""Store other coding agents' failed tool calls as session events, for `ctx lesson reflect`."""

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

_MAX_CHARACTERS = 2000
_TRANSCRIPT_TAIL = 1 << 20
_FAILED = re.compile(r"^(?:Exit [Cc]ode:?|Process exited with code) *-?[1-9]\d*$", re.MULTILINE)
# The lines that coding agents add around a command's output.
_WRAPPING = re.compile(
    r"^(?:Chunk ID|Wall time|Process Group PGID|Original token count|Background PIDs):.*"
    r"|^(?:Final o|O)utput: ?|^Process (?=exited)|^</?untrusted_context>",
    re.MULTILINE,
)


def _first(event: dict[str, Any], *names: str) -> Any:
    return next((event[name] for name in names if event.get(name)), None)


def _status_in_transcript(event: dict[str, Any]) -> Any:
    """Return a call's exit status from Codex's transcript. Codex does not give it to hooks."""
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
    """Return a failed call's output, or "" if the call succeeded or the user interrupted it."""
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


def record(instance: Instance, coding_agent: str, workspace: str, event: dict[str, Any]) -> None:
    """Append a failed call to its session's events. Only the input's command or path is stored."""
    tool_input = event.get("tool_input")
    tool_input = tool_input if isinstance(tool_input, dict) else {}
    subject = {
        "cmd": _first(tool_input, "command", "cmd"),
        "path": _first(tool_input, "file_path", "filePath", "path"),
    }
    output = failure_in(event).encode(errors="replace").decode()
    if len(output) > 2 * _MAX_CHARACTERS:
        output = f"{output[:_MAX_CHARACTERS]}\n{output[-_MAX_CHARACTERS:]}"
    run = name_from(str(_first(event, "session_id", "conversation_id") or "default"), {"index"})
    folder = f"{instance.home()}/agent/{coding_agent}/session/{run}"
    with files.locked(folder), open(f"{folder}/events.jsonl", "a+b") as file:
        if not os.path.exists(f"{folder}/workspace"):
            files.write(f"{folder}/workspace", f"{workspace}\n")
        file.seek(0)
        seq = file.read().count(b"\n") + 1
        name = str(event.get("tool_name") or "a tool")[:80]
        common = {"run": run, "time": now(), "id": f"call_{seq}", "name": name}
        arguments = {k: v[:_MAX_CHARACTERS] for k, v in subject.items() if isinstance(v, str)}
        call = {"type": "tool_call", "seq": seq, "arguments": arguments}
        result = {"type": "tool_result", "seq": seq + 1, "content": output, "is_error": True}
        file.write(frames.line(call | common) + frames.line(result | common))
