"""tsh's prompt: on the user's own terminal, on an agent's, or over a script on standard input."""

import glob
import os
import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import INTERRUPTED, CtxError, explain, invalid
from cortexfs.abi.paths import is_plain_path
from cortexfs.abi.text import one_line
from cortexfs.host.console import input_lines, say, warn
from cortexfs.service.instance import user_state
from cortexfs.tools import catalog
from cortexfs.tools.arguments import is_json
from cortexfs.tools.builtins import BUILTINS
from cortexfs.tools.loaded import LoadedToolsState
from cortexfs.tools.protocol import AT_TERMINAL, SHELLS, Result, SandboxToolRequest, in_sandbox
from tsh.direct import ask_runtime

_HISTORY_LINES = 1000
# The timeout of a typed command, which the user can interrupt.
_A_YEAR = 365 * 86400

Runner = Callable[[list[str], LoadedToolsState], int]


def split(line: str) -> list[str]:
    """Split a line into words. JSON needs no quotes, and neither does a shell's command line."""
    name, rest = [*line.split(None, 1), "", ""][:2]
    if is_json(line):
        return [line]
    if rest.startswith("{") and (name not in SHELLS or is_json(rest)):
        return [name, rest]
    if name in SHELLS and rest and not re.fullmatch(r"""'[^']*'|"[^"]*"|--help|-h""", rest):
        return [name, f"cmd={rest}"]
    try:
        return [] if name.startswith("#") else shlex.split(line)
    except ValueError as error:
        raise invalid(f"the line cannot be read: {str(error).lower()}") from None


def completions(before: str, word: str, folders: list[str], shell_cwd: str = "") -> list[str]:
    """Return the completions of `word`, which follows the text `before`."""
    words = before.split()
    paths = glob.glob(f"{glob.escape(word)}*", root_dir=shell_cwd or None)
    found = [
        path + ("/" if os.path.isdir(os.path.join(shell_cwd, path)) else " ") for path in paths
    ]
    found = [re.sub(r"([^\w./+-])(?!$)", r"\\\1", path) for path in found if is_plain_path(path)]
    if shell_cwd:
        folders = os.get_exec_path() if word and not words and "/" not in word else []
        programs = (glob.glob(f"{glob.escape(word)}*", root_dir=folder) for folder in folders)
        return sorted({*found, *(f"{name} " for names in programs for name in names)})
    names = [f"{tool.name} " for tool in catalog.all_tools(folders)]
    if not words:
        names += [f"{name} " for name in (*BUILTINS, "cd", "exit")]
    elif words[0] not in BUILTINS:
        tool = catalog.find(folders, words[0])
        fields = tool.read(ToolFile.schema).get("properties", ()) if tool else ()
        names = [f"{field}=" for field in fields if field.isprintable() and field.startswith(word)]
        return sorted(found + names)
    return sorted(name for name in names if name.startswith(word))


def _is_incomplete(cmd: str) -> bool:
    check = subprocess.run(["bash", "-n"], input=cmd.encode(), capture_output=True)
    return cmd.endswith("\\") or bool(re.search(rb"end.of.file|unexpected EOF", check.stderr))


class Repl:
    """One session at tsh's prompt, or one script."""

    def __init__(self, runner: Runner, folders: Callable[[], list[str]]) -> None:
        self._runner = runner
        self._folders = folders
        self._state = LoadedToolsState()
        self._at_terminal = in_sandbox() and bool(os.environ.get(AT_TERMINAL))
        self._shell_cwd = ""
        """Set while every line goes to the persistent shell."""
        self._save_history: Callable[[], None] = lambda: None
        self.status = 0
        self.done = False

    def _ask(self, name: str, words: list[str]) -> Result:
        """Send a typed call to the runtime, which shows the result on the terminal itself."""
        if name in SHELLS and len(words) == 1 and not is_json(words[0]):
            words = [f"timeout={_A_YEAR}", *words]
        return ask_runtime(SandboxToolRequest(name, {}, os.getcwd(), words, typed=True))

    def _leave(self) -> None:
        if self._shell_cwd:
            self._shell_cwd = ""
        elif self._at_terminal:
            say("this is the agent's terminal: Ctrl-] detaches, and `ctx agent stop` ends it")
        else:
            self.done = True

    def _perform(self, line: str) -> int:
        if line in ("exit", "quit"):
            self._leave()
            return self.status
        if self._shell_cwd:
            while _is_incomplete(line):
                line += "\n" + input("> ")
            self._shell_cwd = self._ask("bash", [f"cmd={line}"]).cwd or self._shell_cwd
            return 0
        match words := split(line):
            case []:
                return self.status
            case ["cd", *folder] if len(folder) < 2:
                os.chdir(os.path.expanduser(folder[0] if folder else "~"))
            case ["bash"] if self._at_terminal:
                self._shell_cwd = self._ask("bash", ["cmd=:"]).cwd
            case ["help"] if self._at_terminal:
                self._ask("help", [])
                say(f"  {'bash':<22}type into the agent's persistent shell, until `exit`")
            case [name, "--help" | "-h"] if self._at_terminal:
                self._ask("help", [name])
            case [name, *rest] if self._at_terminal and not is_json(name):
                if self._ask(name, rest).error == "ENOENT" and _is_program(name):
                    say(f"to run a program: bash {one_line(line)}")
            case [name, *rest]:
                # What follows on standard input is the next command, and not this one's input.
                bare = not rest and name not in BUILTINS and not is_json(name)
                return self._runner([*words, "-n"] if bare else words, self._state)
        return 0

    def perform(self, line: str) -> None:
        try:
            if line := line.strip():
                self.status = self._perform(line)
        except BrokenPipeError:
            raise
        except (CtxError, OSError) as error:
            warn(str(failure := explain(error)))
            self.status = failure.status

    def _set_up_readline(self) -> None:
        import readline

        found: list[str] = []

        def complete(word: str, index: int) -> str | None:
            if index == 0:
                before = readline.get_line_buffer()[: readline.get_begidx()]
                found[:] = completions(before, word, self._folders(), self._shell_cwd)
            return found[index] if index < len(found) else None

        def save_history() -> None:
            with suppress(OSError):
                os.makedirs(os.path.dirname(history), 0o700, exist_ok=True)
                readline.write_history_file(history)

        history = f"{user_state()}/tsh_history"
        readline.set_completer(complete)
        readline.set_completer_delims(" \t\n='\"")
        libedit = "libedit" in (readline.__doc__ or "")
        readline.parse_and_bind("bind ^I rl_complete" if libedit else "tab: complete")
        readline.set_history_length(_HISTORY_LINES)
        with suppress(OSError):
            readline.read_history_file(history)
        self._save_history = save_history

    def converse(self) -> None:
        with suppress(ImportError):
            self._set_up_readline()
        if self._at_terminal:
            signal.signal(signal.SIGQUIT, signal.SIG_IGN)
            say("tsh: `help` lists the commands, `tools` the tools, and `bash` enters the shell")
        while not self.done:
            try:
                line = input(f"bash:{one_line(self._shell_cwd)}$ " if self._shell_cwd else "tsh> ")
                self._save_history()
                self.perform(line)
            except KeyboardInterrupt:
                say("")
                self.status = INTERRUPTED
            except EOFError:
                say("")
                self._leave()


def _is_program(name: str) -> bool:
    return any(os.path.isfile(f"{folder}/{name}") for folder in os.get_exec_path())


def run(runner: Runner, folders: Callable[[], list[str]]) -> int:
    """Run the prompt, or a script. A script stops at its first failure, with that status."""
    repl = Repl(runner, folders)
    folders()  # Fail now if there is no instance.
    if sys.stdin.isatty():
        repl.converse()
        return 0
    for line in input_lines():
        repl.perform(line)
        if repl.done or repl.status:
            break
    return repl.status
