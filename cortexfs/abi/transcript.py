"""Format a run's events for a command's output: the answer on stdout, the rest on stderr."""

from collections.abc import Iterator
from typing import Any

import msgspec

from cortexfs.abi import frames
from cortexfs.abi.errors import INTERRUPTED, exit_status
from cortexfs.abi.events import (
    ApprovalRequest,
    Delta,
    Done,
    Error,
    Event,
    Notice,
    Said,
    ToolCall,
    ToolResult,
    Usage,
)
from cortexfs.abi.requests import Approve, Decision
from cortexfs.abi.text import escape, escape_json, one_line

Piece = tuple[int, str]
# The name of an approval request that is a question to the user.
QUESTION = "user.ask"
# The argument that marks a question which a program asks on its own terminal.
ON_SCREEN = "on_screen"


def describe_call(call: ToolCall, width: int = 200) -> str:
    arguments = call.arguments if isinstance(call.arguments, str) else frames.dumps(call.arguments)
    return one_line(f"tsh -> {call.name} {arguments}", width)


def describe_usage(usage: Usage) -> str:
    inputs, outputs = (
        "?" if n is None else f"{n:,}" for n in (usage.input_tokens, usage.output_tokens)
    )
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = "" if usage.cost is None else f", cost {usage.cost:.4f}"
    if cost and usage.is_lower_bound:
        cost += "+"
    return f"{inputs} tokens in{cached}, {outputs} out{cost}"


def is_about_network(request: ApprovalRequest) -> bool:
    """Whether it asks for a host, or for a secret's use there. No tool's name has a colon."""
    return request.name.startswith(("network:", "secret:"))


def wanted_right(request: ApprovalRequest) -> str:
    kind, _, name = request.name.partition(":")
    if kind == "network":
        return f"connect to {name}"
    act = "change something" if request.arguments.get("permission") == "write" else "read"
    example = request.arguments.get("request")
    return f"{act} with the secret {name}" + (f": {example}" if example else "")


def is_in_words(request: ApprovalRequest) -> bool:
    """Whether a request is a question that takes any answer, and not a yes or a no."""
    return request.name.rpartition("/")[2] == QUESTION


def describe_activity(call: ToolCall) -> str:
    """Say in a few words what a call does, whichever program's tool it is."""
    given = call.arguments if isinstance(call.arguments, dict) else {}
    if command := given.get("cmd") or given.get("command"):
        words = " ".join(map(str, command)) if isinstance(command, list) else str(command)
        return one_line(f"running {words}")
    subjects = (given.get(key) for key in ("path", "file_path", "filePath", "pattern", "url"))
    return one_line(f"{call.name} {next(filter(None, subjects), '')}")


def edit_lines(name: str, arguments: dict[str, Any] | str) -> list[str]:
    """Return the call of an editing tool as the lines of a diff, or nothing for another call."""
    import difflib

    if isinstance(arguments, str) or name not in ("fs.write", "fs.replace"):
        return []
    edits = arguments.get("edits")
    edits = edits if isinstance(edits, list) else []
    lines: list[str] = []
    for edit in (edit for edit in (arguments, *edits) if isinstance(edit, dict)):
        old, new = edit.get("old") or "", edit.get("new") or edit.get("content") or ""
        before, after = (str(side).split("\n") if side else [] for side in (old, new))
        if not any(before[-1:] + after[-1:]):  # A newline that ends both sides starts no line.
            before, after = before[:-1], after[:-1]
        if hunk := list(difflib.unified_diff(before, after, n=10**9, lineterm=""))[3:]:
            lines += ["@@ every match" if edit.get("all") else "@@", *hunk]
    return lines


def command_of(request: ApprovalRequest) -> str:
    """Return the shell command that a request is about, or "" if it is about something else."""
    is_shell = request.name.rpartition("/")[2] in ("shell.exec", "bash")
    return cmd if is_shell and isinstance(cmd := request.arguments.get("cmd"), str) else ""


def _prefixes(request: ApprovalRequest) -> str:
    from cortexfs.abi.command_prefixes import prefixes_of  # A plain call should not pay for it.

    return ", ".join(f"`{' '.join(prefix)}`" for prefix in prefixes_of(command_of(request)))


def describe_request(request: ApprovalRequest) -> str:
    """Show a command or an edit as it reads. Every line is marked, so none can pose as ours."""
    tool, given = request.name.rpartition("/")[2], request.arguments
    lines, shown = edit_lines(tool, given), {"old", "new", "all", "content", "edits"}
    if command := command_of(request):
        lines, shown = [f"$ {line}" for line in command.split("\n")], {"cmd"}
    if not lines:
        return f"Run {request.name} {msgspec.json.format(frames.dumps(given), indent=2)}"
    others = (f" {key}={frames.dumps(given[key])}" for key in given if key not in shown)
    return "\n".join([one_line(f"Run {request.name}{''.join(others)}", 8192), *lines])


def question_text(request: ApprovalRequest) -> str:
    """Return what a request asks, whole, and without the keys that answer it."""
    if is_in_words(request):
        return str(request.arguments.get("question"))
    if is_about_network(request):
        return f"May it {wanted_right(request)}?"
    return describe_request(request)


def approval_question(request: ApprovalRequest) -> str:
    """Return the prompt for an approval. It shows the whole input, as any part may matter."""
    if is_about_network(request):
        name = request.arguments.get("resolved_from")
        why = f" It is the address of {name}, and is not public." if name else ""
        return escape(
            f"The command wants to {wanted_right(request)}.{why}\n"
            "Allow? [o]nce, for this [s]ession, for this [p]roject, [a]lways, [N]o: "
        )
    if is_in_words(request):
        return escape(f"{request.arguments.get('question')}\nYour answer: ")
    prefix = f" the [p]refix {prefixes}," if (prefixes := _prefixes(request)) else ""
    choices = f"[y]es,{prefix} [a]lways in this session, [N]o, or what to do instead"
    return escape(f"{describe_request(request)}\nAllow? {choices}: ")


def approval_from(request: ApprovalRequest, answer: str) -> Approve:
    """Interpret the user's answer to `approval_question`. Anything unclear denies the request."""
    word, text = answer.strip().lower(), ""
    decision: Decision = "deny"
    if is_in_words(request):
        text = answer.strip()
    elif word in ("a", "always"):
        decision = "allow_always" if is_about_network(request) else "allow_session"
    elif word in ("p", "project", "for this project") and is_about_network(request):
        decision = "allow_project"
    elif word in ("p", "prefix") and _prefixes(request):
        decision = "allow_prefix"
    elif word in ("s", "session"):
        decision = "allow_session"
    elif word in ("y", "yes", "o", "once"):
        decision = "allow_once"
    elif word not in ("n", "no"):
        text = answer.strip()
    return Approve(request.run, request.id, decision, text)


class Transcript:
    """Turns the events of a run into output text and an exit status.

    A command creates one, passes each event to `feed` and writes the pieces itself.
    """

    def __init__(self, stdout_is_terminal: bool, stderr_is_terminal: bool) -> None:
        self.as_json = False
        self.verbose = stderr_is_terminal
        self.answer_only = False
        """Whether to hold text back until it proves to be the answer, not a remark before a call.
        """
        self.status = 0
        self._terminal = stdout_is_terminal
        self._held: list[str] = []
        self.line_is_open = False
        self._answered = False
        self._carriage_return = ""

    def feed(self, event: Event) -> Iterator[Piece]:
        """Yield the output for an event, as pairs of a file descriptor and text."""
        if isinstance(event, Error):
            self.status = exit_status(event.code)
        elif isinstance(event, Done):
            failed = self.status or 1
            self.status = {"ok": 0, "cancelled": INTERRUPTED, "error": failed}[event.status]
        if self.as_json:
            line = frames.dumps(event)
            yield 1, (escape_json(line) if self._terminal else line) + "\n"
            if isinstance(event, Error):
                yield 2, escape(event.message) + "\n"
            return
        match event:
            case Delta() if self.answer_only:
                self._held.append(event.text)
            case Delta():
                yield from self._text(event.text)
            case Said(role="user") | ToolCall():
                yield from self._end_line()
                remark, self._held = "".join(self._held), []
                yield from self._detail(escape(remark.strip()))
                if isinstance(event, ToolCall):
                    yield from self._detail(describe_call(event))
            case ToolResult():
                mark = "failed: " if event.is_error else ""
                yield from self._detail(f"    {mark}{one_line(event.content, 240)}")
            case Usage():
                yield from self._detail(f"[{describe_usage(event)}]")
            case Notice() if event.is_warning and not self.verbose:
                yield 2, one_line(event.text, 500) + "\n"
            case Notice():
                yield from self._detail(one_line(event.text, 500))
            case Error():
                yield from self._finish()
                yield 2, escape(event.message) + "\n"
            case Done():
                yield from self._finish()
                if event.status == "ok" and not self._answered:
                    yield 1, "\n"

    def _text(self, text: str) -> Iterator[Piece]:
        if self._terminal:
            # A CRLF may be split between two deltas.
            text = self._carriage_return + text
            self._carriage_return = "\r" if text.endswith("\r") else ""
            text = escape(text.removesuffix("\r"))
        if text:
            self._answered, self.line_is_open = True, not text.endswith("\n")
            yield 1, text

    def _end_line(self) -> Iterator[Piece]:
        if self.line_is_open:
            yield from self._text("\n")

    def _finish(self) -> Iterator[Piece]:
        held, self._held = "".join(self._held), []
        yield from self._text(held)
        yield from self._end_line()

    def _detail(self, line: str) -> Iterator[Piece]:
        if self.verbose and line:
            if self._terminal:
                yield from self._end_line()
            yield 2, line + "\n"
