"""Running one tool from a command line: directly for the user, or through an agent's runtime."""

import os
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cortexfs.abi import frames
from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import CtxError, exit_status
from cortexfs.abi.events import Done, Error, Start, ToolResult
from cortexfs.abi.limits import FRAME_BYTES, read_within
from cortexfs.host.console import decode_input, say, warn
from cortexfs.service.instance import require
from cortexfs.tools.arguments import describe, parse_input
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.protocol import CHANNEL, SHELLS, Result, SandboxToolRequest

_FLAGS = ("--help", "-h", "--json", "-n", "-v")


def _read_stdin() -> str:
    if sys.stdin.isatty():
        return ""
    if sys.stderr.isatty() and not select.select([0], [], [], 2)[0]:
        warn("waiting for the end of standard input (-n skips it)")
    return decode_input(
        read_within(sys.stdin.buffer.read, FRAME_BYTES, "the input"), "standard input"
    )


def _split(name: str, arguments: list[str]) -> tuple[set[str], list[str]]:
    """Separate our flags from the input. Flags inside a shell command belong to that command."""
    flags: set[str] = set()
    words: list[str] = []
    for index, word in enumerate(arguments):
        if word == "--" and not (words and name in SHELLS):
            return flags, words + arguments[index + 1 :]
        if word in _FLAGS and not (words and name in SHELLS):
            flags.add(word)
        else:
            words.append(word)
    return flags, words


def _words_or_stdin(flags: set[str], words: list[str]) -> list[str]:
    piped = "" if words or "-n" in flags else _read_stdin()
    return [frames.dumps(frames.parse_object(piped, "the input"))] if piped.strip() else words


def ask_runtime(request: SandboxToolRequest) -> Result:
    """Send a call from the sandbox to the runtime. Exiting, as on Ctrl-C, cancels it."""
    from cortexfs.client.socket import SocketClient

    with SocketClient(CHANNEL) as client:
        client.send(request)
        if (answer := client.frame()) is None:
            raise CtxError("ECONNRESET", "the sandbox is ending")
        return frames.convert(answer, Result, "the runtime's answer")


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Send what a tool prints to standard error, so that standard output is only the result."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _call(tool: ToolObject, words: list[str]) -> Result:
    invocation = tool.invocation(parse_input(tool, words), os.getcwd())
    if tool.kind == "runtime":
        import trio

        from cortexfs.tools.hosted_context import ToolContext, invoke_hosted

        return trio.run(invoke_hosted, ToolContext(require(), os.getcwd()), invocation)
    if tool.kind == "mcp":
        import trio

        from cortexfs.mcp.client.sandbox import call_as_user

        return trio.run(call_as_user, require(), invocation)
    from cortexfs.tools.invoke import invoke, load

    load.cache_clear()  # In the REPL, the tool may have been edited since its last call.
    sys.dont_write_bytecode |= not tool.shipped
    with _stdout_to_stderr():
        return invoke(invocation)


def report(name: str, result: Result, *, as_json: bool = False) -> int:
    """Print a result, and return the exit status."""
    if as_json:
        run, failed = os.urandom(8).hex(), bool(result.error)
        events = [Start(run=run), ToolResult(run, name, result.content, failed, run=run)]
        if failed:
            events.append(Error(result.error, result.content, run=run))
        for event in (*events, Done("error" if failed else "ok", run=run)):
            say(frames.dumps(event))
    if result.error:
        warn(result.content)
        return exit_status(result.error)
    if not as_json and result.content:
        say(result.content.removesuffix("\n"))
    return 0


def execute(tool: ToolObject, arguments: list[str]) -> int:
    """Run a tool outside an agent: with the caller's rights, in the caller's directory."""
    flags, words = _split(tool.name, arguments)
    if flags & {"--help", "-h"}:
        say(describe(tool))
        return 0
    if not tool.has("direct"):
        raise CtxError(
            "EACCES",
            f"{tool.name} runs only in an agent's sandbox: it lacks the `direct` cap",
            f"to run it with your own rights: echo direct >> {tool.quoted_path(ToolFile.cap)}",
        )
    result = _call(tool, _words_or_stdin(flags, words))
    return report(tool.name, result, as_json="--json" in flags)


def execute_inside(name: str, arguments: list[str]) -> int:
    """Run a tool from inside a sandbox, as the agent's own call."""
    flags, words = _split(name, arguments)
    if flags & {"--help", "-h"}:
        return report(name, ask_runtime(SandboxToolRequest("help", {"name": name})))
    request = SandboxToolRequest(name, {}, os.getcwd(), _words_or_stdin(flags, words))
    return report(name, ask_runtime(request), as_json="--json" in flags)
