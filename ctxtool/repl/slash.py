"""The REPL's slash commands. Each function's docstring is its line in /help."""

import shlex
from collections.abc import Callable

import msgspec

from cortexfs.abi.controls import ToolFile
from cortexfs.abi.errors import invalid
from cortexfs.abi.messages import Message
from cortexfs.abi.names import check_name
from cortexfs.abi.requests import Compact, Reload
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions.directory import SessionDirectory, fresh_name
from cortexfs.host.console import say
from ctxtool.common.session_output import as_text, show_pack
from ctxtool.parser import parse
from ctxtool.repl.chat import Chat

KEYS = """
Enter sends. Alt-Enter, or a \\ at the line's end, starts a new line; a paste stays whole.
Ctrl-C cancels a run, clears the line, or leaves if it is empty. // sends a leading /."""


def _help(chat: Chat, argument: str) -> None:
    """show this list"""
    for name, command in COMMANDS.items():
        say(f"{name:<10}{command.__doc__}")
    say(KEYS)


def _history(chat: Chat, argument: str) -> None:
    """show this session's messages"""
    if chat.send.scope == "temp":
        parts = (part for part in chat.ask().parts if part.kind == "message")
        messages = [msgspec.convert(part.content, Message) for part in parts]
    else:
        sessions = SessionDirectory.of(chat.target.instance, chat.target.name, chat.send.space)
        messages = [message for _, message in sessions.session(chat.send.session).messages()[0]]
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
    say(chat.ask(change if argument else None).model)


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
    sessions = SessionDirectory.of(chat.target.instance, chat.target.name, chat.send.space)
    if sessions.session(name).exists():
        raise invalid(f"there already is a session {name}", f"continue it with --session {name}")
    if chat.send.scope == "private" and not chat.send.workspace:
        chat.send.workspace = sessions.session(chat.send.session).get("workspace")
    if chat.send.isolate is None and sessions.session(chat.send.session).settings().copy:
        chat.send.isolate = True
    chat.send.session = name


def _on_changes(chat: Chat, command: str, argument: str) -> None:
    if not chat.target.agent or chat.send.scope == "temp":
        raise invalid("only an agent's stored sessions have checkpoints")
    words = ["agent", command, chat.target.name, f"--session={chat.send.session}"]
    try:
        given = shlex.split(argument)
    except ValueError as error:
        raise invalid(f"the arguments of /{command} cannot be read: {error}") from None
    args = parse([*words, f"--space={chat.send.space}", *given])
    args.run(args)


def _diff(chat: Chat, argument: str) -> None:
    """show what the last run changed, or all that a private copy holds"""
    _on_changes(chat, "diff", argument)


def _undo(chat: Chat, argument: str) -> None:
    """undo what the last run changed; a second /undo restores it"""
    _on_changes(chat, "undo", argument)


def _apply(chat: Chat, argument: str) -> None:
    """merge this session's private copy into the real tree"""
    _on_changes(chat, "apply", argument)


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
    "/discard": _discard,
    "/new": _new,
    "/exit": _exit,
}


def handle_line(chat: Chat, line: str) -> None:
    """Run a slash command, or send the line as a message."""
    word, *rest = line.split(None, 1)
    if word in COMMANDS:
        COMMANDS[word](chat, "".join(rest).strip())
    elif word.startswith("/") and word[1:].isalpha() and word != "/workspace":
        raise invalid(f"there is no command {word}", "see /help, or start with // to send it")
    else:
        chat.say(line.removeprefix("/") if line.startswith("//") else line)
