"""The REPL's slash commands. Each function's docstring is its line in /help."""

import importlib
import itertools
import os
import re
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE, STDOUT, Popen

import msgspec
from rich.console import Console

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Message
from cortexfs.abi.names import check_name
from cortexfs.abi.requests import Compact, Reload
from cortexfs.abi.text import one_line
from cortexfs.agents.prompt.instructions import WorkspaceInstructions
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.agents.sessions.run_records import Spending, newest_first
from cortexfs.host.console import say
from cortexfs.operations.sessions import SessionRef
from cortexfs.tools.output import BoundedOutput
from ctxtool.common.session_output import as_text, show_pack
from ctxtool.parser import CommandParser, parse
from ctxtool.repl.chat import Chat

_LISTED = 20
_COMMAND = re.compile(r"/[^\W\d_][\w-]*")
KEYS = """
Enter sends. Alt-Enter, or a \\ at the line's end, starts a new line; a paste stays whole.
During a run, a line that you enter reaches the model before its next step, and Esc cancels.
Ctrl-C cancels a run, clears the line, or leaves if it is empty. // sends a leading /.
@PATH attaches a file. !COMMAND runs in your own shell, and the model sees its output."""


def _help(chat: Chat, argument: str) -> None:
    """show this list"""
    for name, command in COMMANDS.items():
        say(f"{name:<10}{command.__doc__}")
    if names := skills(chat):
        say(f"\nTo start a skill: {', '.join(f'/{name}' for name in names)}")
    say(KEYS)


def _history(chat: Chat, argument: str) -> None:
    """show this session's messages"""
    if chat.send.scope == "temp":
        parts = (part for part in chat.ask().parts if part.kind == "message")
        messages = [msgspec.convert(part.content, Message) for part in parts]
    else:
        messages = [
            message for _, message in _sessions(chat).session(chat.send.session).messages()[0]
        ]
    say("\n".join(map(as_text, messages)) or "nothing has been said yet")


def _pack(chat: Chat, argument: str) -> None:
    """show the request preview: what the next request holds, part by part"""
    show_pack(chat.ask())


def _tools(chat: Chat, argument: str) -> None:
    """list the tools that policy allows"""
    tools = chat.target.agent.tools() if chat.target.agent else []
    lines = (f"{tool.name:<16}{one_line(tool.read(ToolFile.description), 80)}" for tool in tools)
    say("\n".join(lines) or "there are no tools")


def _model(chat: Chat, argument: str) -> None:
    """show the model; /model NAME changes it for this session, and /model - resets it"""
    change = Reload(model="" if argument == "-" else argument.removeprefix("model/"))
    if argument:
        chat.change(model="")
    say(chat.send.model or chat.ask(change if argument else None).model)


def _compact(chat: Chat, argument: str) -> None:
    """summarise the conversation so far, to make room"""
    chat.ask()
    chat.run(Compact())


def _reload(chat: Chat, argument: str) -> None:
    """read the agent's prompt, instructions, skills and pins again"""
    say(f"reloaded; the next request is about {chat.ask(Reload()).tokens} tokens")


def _new(chat: Chat, argument: str) -> None:
    """start a new session; /new NAME names it"""
    name = check_name(argument or fresh_name(), "session")
    sessions = _sessions(chat)
    if sessions.session(name).exists():
        raise invalid(f"there already is a session {name}", f"continue it with --session {name}")
    if chat.send.scope == "private" and not chat.send.workspace:
        chat.change(workspace=sessions.session(chat.send.session).get("workspace"))
    if chat.send.isolate is None and sessions.session(chat.send.session).settings().copy:
        chat.change(isolate=True)
    chat.change(session=name)


def _sessions(chat: Chat) -> SessionDirectory:
    return SessionDirectory.of(chat.target.instance, chat.target.name, chat.send.space)


def _plan(chat: Chat, argument: str) -> None:
    """switch plan mode, in which the sandbox is read-only, on or off; /plan TASK starts it"""
    chat.change(read_only=bool(argument) or not chat.send.read_only)
    say(f"plan mode is {'on; /plan ends it' if chat.send.read_only else 'off'}")
    if argument:
        chat.say(argument)


def _clear(chat: Chat, argument: str) -> None:
    """clear the screen, and start a new session"""
    _new(chat, "")
    Console().clear()


def _resume(chat: Chat, argument: str) -> None:
    """list this workspace's sessions; /resume NUMBER or NAME continues one"""
    if chat.send.scope != "private":
        raise invalid("only a private session can change to another", "start the REPL with -s")
    sessions = _sessions(chat)
    workspace = chat.send.workspace or sessions.session(chat.send.session).get("workspace")
    here = (n for n in sessions.newest_first() if sessions.session(n).get("workspace") == workspace)
    names = list(itertools.islice(here, _LISTED))
    numbered = {str(number): name for number, name in enumerate(names, 1)}
    if not argument:
        tasks = {name: one_line(sessions.session(name).first_task(), 70) for name in names}
        lines = (f"{number:>3}  {name}  {tasks[name]}" for number, name in numbered.items())
        say("\n".join(lines) or "there is no session here yet")
        return
    session = sessions.existing(argument if argument in names else numbered.get(argument, argument))
    chat.change(session=session.name, isolate=None, from_ref="")
    if session.get("workspace") != workspace:
        chat.change(workspace="", cwd="")
    for run in reversed(list(itertools.islice(newest_first(session), 3))):
        say(f"you: {one_line(run.task, 200)}")
    say(f"{chat.target.name or 'model'}: {one_line(session.get('latest.md'), 600)}")


def _cost(chat: Chat, argument: str) -> None:
    """show this session's tokens and cost"""
    if chat.send.scope == "temp":
        raise invalid("a temp session keeps no record", "see today's total: ctx usage --days 1")
    total = Spending()
    for event in _sessions(chat).session(chat.send.session).events():
        if isinstance(event, Usage):
            total.add_call(event)
    tokens = total.shown("tokens")
    cost = "unknown, as a model has no price" if total.cost is None else total.shown("cost")
    say(f"{total.steps} model calls, {tokens} tokens, cost {cost}")


def _words(name: str, argument: str) -> list[str]:
    try:
        return shlex.split(argument)
    except ValueError as error:
        raise invalid(f"the arguments of /{name} cannot be read: {error}") from None


def _task(chat: Chat, argument: str) -> None:
    """list this project's tasks; /task WORDS does what ctx task WORDS does"""
    with suppress(SystemExit):  # --help ends that way.
        args = parse(["task", *(_words("task", argument) or ["ls"])])
        args.run(args)


def _on_changes(chat: Chat, name: str, argument: str) -> None:
    """Do for this session what `ctx agent NAME` does, with the same options."""
    if not chat.target.agent or chat.send.scope == "temp":
        raise invalid("only an agent's stored sessions have checkpoints")
    words = _words(name, argument)
    command = importlib.import_module(f"ctxtool.commands.agent.{name}")
    parser = CommandParser(prog=f"ctx agent {name}", add_help=False, allow_abbrev=False)
    if hasattr(command, "add_options"):
        command.add_options(parser)
    ref = SessionRef(chat.target.name, chat.send.session, chat.send.space)
    command.show(ref, parser.parse_args(words))


def _diff(chat: Chat, argument: str) -> None:
    """show what the last run changed, or all that a private copy holds"""
    _on_changes(chat, "diff", argument)


def _undo(chat: Chat, argument: str) -> None:
    """undo what the last run changed; a second /undo restores it"""
    _on_changes(chat, "undo", argument)


def _apply(chat: Chat, argument: str) -> None:
    """merge this session's private copy into the real tree"""
    _on_changes(chat, "apply", argument)


def _sync(chat: Chat, argument: str) -> None:
    """merge your newer work into this session's private copy"""
    _on_changes(chat, "sync", argument)


def _discard(chat: Chat, argument: str) -> None:
    """drop the changes in this session's private copy"""
    _on_changes(chat, "discard", argument)


def _exit(chat: Chat, argument: str) -> None:
    """leave the REPL"""
    raise EOFError


COMMANDS: dict[str, Callable[[Chat, str], None]] = {
    "/help": _help,
    "/history": _history,
    "/pack": _pack,
    "/tools": _tools,
    "/model": _model,
    "/compact": _compact,
    "/reload": _reload,
    "/diff": _diff,
    "/undo": _undo,
    "/apply": _apply,
    "/sync": _sync,
    "/discard": _discard,
    "/task": _task,
    "/plan": _plan,
    "/cost": _cost,
    "/new": _new,
    "/clear": _clear,
    "/resume": _resume,
    "/exit": _exit,
}


def skills(chat: Chat) -> list[str]:
    """Return the names of the skills, each of which `/name` starts."""
    if not (agent := chat.target.agent):
        return []
    session = _sessions(chat).session(chat.send.session)
    where = chat.send.workspace or session.get("workspace"), session.settings().copy
    policy = agent.in_project(where[0]).sandbox_policy()
    return list(WorkspaceInstructions(agent.instance, policy, *where).skills())


def _run_command(chat: Chat, command: str) -> None:
    """Run the user's own command, outside the sandbox. The next message brings its output."""
    output, shell = BoundedOutput(spill=False), os.environ.get("SHELL", "/bin/sh")
    with Popen([shell, "-c", command], stdin=DEVNULL, stdout=PIPE, stderr=STDOUT) as process:
        assert process.stdout
        while data := os.read(process.stdout.fileno(), 65536):
            sys.stdout.buffer.write(data)
            sys.stdout.flush()
            output.add(data)
    ran = f"[I ran `{command}` outside the sandbox, and it exited with {process.returncode}]"
    chat.command_output += f"\n\n{ran}\n{output.finish()}"


def handle_line(chat: Chat, line: str, *, is_typed: bool) -> None:
    """Run a command, or send the line. A piped line may be anyone's text, so ! and @ are plain."""
    word, *rest = line.split(None, 1)
    if word in COMMANDS:
        COMMANDS[word](chat, "".join(rest).strip())
    elif is_typed and line[0] == "!" and line[1:].strip():
        _run_command(chat, line[1:].strip())
    elif _COMMAND.fullmatch(word) and word[1:] not in ("workspace", *skills(chat)):
        raise invalid(f"there is no command {word}", "see /help, or start with // to send it")
    else:
        chat.say(line.removeprefix("/") if line.startswith("//") else line)
