"""tsh: find, inspect and run tools."""

import os
import sys

from cortexfs import __version__
from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.host.console import run_command, say, warn
from cortexfs.service import status_reader
from cortexfs.service.instance import require
from cortexfs.tools import builtins, catalog
from cortexfs.tools.arguments import is_json
from cortexfs.tools.catalog import ToolObject
from cortexfs.tools.loaded import LoadedTools, LoadedToolsState, default_config
from cortexfs.tools.protocol import Result, SandboxToolRequest, in_sandbox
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


def _own_builtin(name: str, words: list[str], state: LoadedToolsState) -> Result:
    """Run a built-in outside an agent. The resident workers are those of all the user's agents."""
    instance = require()
    statuses = status_reader.read_all(instance.status_folder()).values()
    own = builtins.Builtins(
        tools=lambda: catalog.all_tools(folders()),
        find=find,
        path_of=lambda tool: tool.path,
        loaded=LoadedTools(state, (), default_config(instance)),
        workers=[worker for status in statuses for worker in status.resident],
        evict=lambda tool: None,
    )
    return Result(own.run(name, builtins.parse_words(name, words)))


def _unwrapped(text: str) -> list[str]:
    """Turn a call in the form that a model uses into a command line."""
    call = frames.parse_object(text, "the call")
    if not isinstance(call.get("tool"), str):
        raise invalid('tsh takes {"tool": NAME, "input": {...}}')
    return [call["tool"], frames.dumps(call.get("input") or {})]


def run(words: list[str], state: LoadedToolsState | None = None) -> int:
    """Run one command. Outside an agent, only the REPL has a `state` that outlasts the command."""
    match words:
        case []:
            from tsh import repl

            return repl.run(run, folders)
        case ["--help" | "-h" | "help"]:
            say(USAGE)
        case ["--version"]:
            say(f"tsh {__version__}")
        case [text] if is_json(text):
            return run(_unwrapped(text), state)
        case ["tsh", *rest]:
            return run(rest or ["help"], state)
        case [name, "--help" | "-h"] if name in builtins.BUILTINS:
            say(USAGE)
        case [name, *rest] if name in builtins.BUILTINS and in_sandbox():
            return direct.report(name, direct.ask_runtime(SandboxToolRequest(name, {}, words=rest)))
        case [name, *rest] if name in builtins.BUILTINS:
            result = _own_builtin(name, rest, state or LoadedToolsState())
            if state is None and name in ("pin", "unpin", "unload"):
                where = "an agent's own pins are in NAME.d/pin"
                warn(f"outside an agent, {name} does not last; {where}")
            return direct.report(name, result)
        case [name, *rest]:
            if in_sandbox():
                return direct.execute_inside(name, rest)
            return direct.execute(find(name), rest)
    return 0


def main() -> None:
    run_command(lambda: run(sys.argv[1:]))


def tool_main(path: str) -> None:
    """Run an executed tool file. `path` is the tool's path below the root."""
    tool = ToolObject("tool", f"{os.environ['CTX_ROOT']}/{path}")
    if tool.name == catalog.TSH.name:
        main()
    run_command(lambda: direct.execute(tool, sys.argv[1:]))
