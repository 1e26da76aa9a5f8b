"""tsh: find, inspect and run tools."""

import sys

import msgspec

from cortexfs import __version__
from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host.console import run_command, say, warn
from cortexfs.service import status_files
from cortexfs.service.instance import require
from cortexfs.tools import builtins, catalog
from cortexfs.tools.arguments import is_json
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.loaded import LoadedTools, LoadedToolsState, default_config
from cortexfs.tools.protocol import Result, SandboxToolRequest, WorkerInfo, in_sandbox
from tsh import direct

USAGE = f"""\
usage: tsh [COMMAND]

{builtins.HELP}

With no command it reads commands, from a prompt or from standard input.
Tools are found on CTX_PATH, never on PATH. Outside an agent, only `direct` tools run."""


def folders() -> list[str]:
    return ["/ctx/tool"] if in_sandbox() else catalog.search_path(require())


def find(name: str) -> ToolObject:
    if tool := catalog.find(folders(), name):
        return tool
    raise CtxError("ENOENT", f"there is no tool {name!r} on CTX_PATH", "list them with: tsh tools")


def _own_builtin(name: str, words: list[str], choices: LoadedToolsState) -> Result:
    """Outside an agent, the resident workers are those of all this user's agents."""
    instance = require()
    states = status_files.read_all(instance.live()).values()
    workers = [worker for state in states for worker in state.get("resident", ())]
    own = builtins.Builtins(
        lambda: catalog.all_tools(folders()),
        find,
        lambda tool: tool.path,
        LoadedTools(choices, (), default_config(instance)),
        msgspec.convert(workers, list[WorkerInfo]),
        lambda tool: None,
    )
    return Result(own.run(name, builtins.parse_words(name, words)))


def _unwrapped(text: str) -> list[str]:
    """A call in the form in which a model makes it."""
    call = frames.parse_object(text, "the call")
    if not isinstance(call.get("tool"), str):
        raise invalid('tsh takes {"tool": NAME, "input": {...}}')
    return [call["tool"], frames.dumps(call.get("input") or {})]


def run(words: list[str], choices: LoadedToolsState | None = None) -> int:
    """`choices` are a REPL's, which outside an agent is the only place where they last."""
    match words:
        case []:
            from tsh import repl

            return repl.run(run, folders)
        case ["--help" | "-h" | "help"]:
            say(USAGE)
        case ["--version"]:
            say(f"tsh {__version__}")
        case [text] if is_json(text):
            return run(_unwrapped(text), choices)
        case ["tsh", *rest]:
            return run(rest or ["help"], choices)
        case [name, "--help" | "-h"] if name in builtins.BUILTINS:
            say(USAGE)
        case [name, *rest] if name in builtins.BUILTINS and in_sandbox():
            return direct.report(name, direct.ask_runtime(SandboxToolRequest(name, {}, words=rest)))
        case [name, *rest] if name in builtins.BUILTINS:
            result = _own_builtin(name, rest, choices or LoadedToolsState())
            if choices is None and name in ("pin", "unpin", "unload"):
                warn(
                    f"outside an agent, {name} does not last; an agent's own pins are in NAME.d/pin"
                )
            return direct.report(name, result)
        case [name, *rest]:
            if in_sandbox():
                return direct.execute_inside(name, rest)
            return direct.execute(find(name), rest)
    return 0


def main() -> None:
    run_command(lambda: run(sys.argv[1:]))
