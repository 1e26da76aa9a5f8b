"""Read and answer other coding agents' hook events, and store the calls that failed."""

import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, explain
from cortexfs.abi.limits import FRAME_BYTES, read_within
from cortexfs.abi.names import name_from
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.host import files
from cortexfs.host.console import warn
from cortexfs.memory.hook_context import HELD_BACK
from cortexfs.memory.masking import mask
from cortexfs.service.instance import Instance

_MAX_CHARACTERS = 2000
_TRANSCRIPT_TAIL = 1 << 20
_FAILED = re.compile(r"^(?:Exit [Cc]ode:?|Process exited with code) *-?[1-9]\d*$", re.MULTILINE)
_EDITING = re.compile("edit|write|replace|patch", re.IGNORECASE)
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.*\S)", re.MULTILINE)
# The lines that coding agents add around a command's output.
_WRAPPING = re.compile(
    r"^(?:Chunk ID|Wall time|Process Group PGID|Original token count|Background PIDs):.*"
    r"|^(?:Final o|O)utput: ?|^Process (?=exited)|^</?untrusted_context>",
    re.MULTILINE,
)


def _first(event: dict[str, Any], *names: str) -> Any:
    return next((event[name] for name in names if event.get(name)), None)


def _text_in(event: dict[str, Any], *names: str) -> str:
    extra = event.get("extra")
    text = _first(event | (extra if isinstance(extra, dict) else {}), *names)
    return text.strip() if isinstance(text, str) else ""


def is_first_turn(event: dict[str, Any]) -> bool:
    extra = event.get("extra")
    return not (isinstance(extra, dict) and extra.get("is_first_turn") is False)


def prompt_in(event: dict[str, Any]) -> str:
    text = _text_in(event, "prompt", "user_message")
    # Gemini CLI puts what the start hook printed before the user's first message.
    return (
        text.partition("</hook_context>")[2].strip() if text.startswith("<hook_context>") else text
    )


def answer_in(event: dict[str, Any]) -> str:
    names = ("last_assistant_message", "prompt_response", "assistant_response", "text")
    return _text_in(event, *names)


def edited_in(event: dict[str, Any]) -> list[str]:
    """Return the paths that a tool call is about to write."""
    given = event.get("tool_input")
    given = given if isinstance(given, dict) else {"patch": given}
    patch = _first(given, "command", "cmd", "patch", "patchText", "input")
    patch = "\n".join(map(str, patch)) if isinstance(patch, list) else str(patch)
    path = _first(given, "file_path", "filePath", "notebook_path", "path")
    is_edit = isinstance(path, str) and _EDITING.search(str(event.get("tool_name")))
    return list(dict.fromkeys([*([path] if is_edit else []), *_PATCHED.findall(patch)]))


def edited_paths(event: dict[str, Any], directory: str) -> list[str]:
    return [os.path.normpath(os.path.join(directory, path)) for path in edited_in(event)]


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
    """Return a failed call's output, or "" if the call succeeded or the user or we stopped it."""
    if event.get("is_interrupt") or HELD_BACK in str(event):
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


# For each kind of event, whether there is anything to do.
EVENTS: dict[str, Callable[[dict[str, Any]], object]] = {
    "start": is_first_turn,
    "prompt": prompt_in,
    "edit": edited_in,
    "tool": failure_in,
    "answer": answer_in,
}


def read_event() -> dict[str, Any]:
    if not sys.stdin or sys.stdin.isatty():
        return {}
    data = read_within(sys.stdin.buffer.read, FRAME_BYTES, "the hook's input")
    return frames.parse_object(data.strip() or b"{}", "the hook's input")


def serve(coding_agent: str, kind: str, handle: Callable[[dict[str, Any]], str]) -> None:
    """Read an event, and print the text that `handle` has for the model, in the expected form.

    An error is only reported, so that it never stops the coding agent.
    """
    agent, text, answer = CODING_AGENTS[coding_agent], "", {}
    try:
        event = read_event()
        # Some coding agents run a hook on every turn or call, so skip the slow imports if possible.
        text = handle(event) if EVENTS[kind](event) else ""
    except (CtxError, OSError) as error:
        warn(f"ctx hook: {explain(error)}")
    if text and kind == "edit":
        answer = agent.refusal(text)
    elif text:
        answer = agent.reply(agent.hooks.events[kind] if agent.hooks else "", text)
    print(frames.dumps(answer))


def session_folder(instance: Instance, coding_agent: str, event: dict[str, Any]) -> str:
    name = name_from(str(_first(event, "session_id", "conversation_id") or "default"), {"index"})
    return f"{instance.home()}/agent/{coding_agent}/session/{name}"


def describe_session(folder: str, workspace: str) -> None:
    """Write the files by which `ctx agent sessions` lists and removes a session."""
    if not os.path.exists(f"{folder}/state"):
        files.write(f"{folder}/workspace", f"{workspace}\n", durable=False)
        files.write(f"{folder}/state", "idle\n", durable=False)


def record(instance: Instance, coding_agent: str, workspace: str, event: dict[str, Any]) -> None:
    """Append a failed call to its session's events. Only the input's command or path is stored."""
    from cortexfs.host.clock import now

    tool_input = event.get("tool_input")
    tool_input = tool_input if isinstance(tool_input, dict) else {}
    subject = {
        "cmd": _first(tool_input, "command", "cmd"),
        "path": _first(tool_input, "file_path", "filePath", "path"),
    }
    output = mask(failure_in(event)).encode(errors="replace").decode()
    if len(output) > 2 * _MAX_CHARACTERS:
        output = f"{output[:_MAX_CHARACTERS]}\n{output[-_MAX_CHARACTERS:]}"
    run = os.path.basename(folder := session_folder(instance, coding_agent, event))
    with files.locked(folder), open(f"{folder}/events.jsonl", "a+b") as file:
        describe_session(folder, workspace)
        file.seek(0)
        seq = file.read().count(b"\n") + 1
        name = str(event.get("tool_name") or "a tool")[:80]
        common = {"run": run, "time": now(), "id": f"call_{seq}", "name": name}
        arguments = {k: mask(v)[:_MAX_CHARACTERS] for k, v in subject.items() if isinstance(v, str)}
        call = {"type": "tool_call", "seq": seq, "arguments": arguments}
        result = {"type": "tool_result", "seq": seq + 1, "content": output, "is_error": True}
        file.write(frames.line(call | common) + frames.line(result | common))
