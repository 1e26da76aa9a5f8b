"""Print the words that may follow on a ctx command line.

The completion scripts for bash, zsh and fish call this.
"""

import argparse
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cortexfs.abi.errors import CtxError
from cortexfs.client.object_folders import names_in
from cortexfs.service.instance import Instance, require
from ctxtool.common.mount_paths import inside
from ctxtool.parser import actions, build_parser, subcommands

if TYPE_CHECKING:
    from cortexfs.agents.sessions.session import Session

_RECENT_SESSIONS = 20


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="WORD", help="the last word may be partial")


def _sessions(instance: Instance, agents: list[str]) -> Iterator["Session"]:
    from cortexfs.agents.sessions.directory import SessionDirectory

    for agent in agents:
        directory = SessionDirectory.of(instance, agent)
        yield from map(directory.session, directory.newest_first())


def _recent_runs(instance: Instance, agents: list[str]) -> Iterator[str]:
    from cortexfs.agents.sessions.run_records import newest_first

    for agent in agents:
        for session in itertools.islice(_sessions(instance, [agent]), _RECENT_SESSIONS):
            yield from (run.id for run in newest_first(session))


def _tasks() -> list[str]:
    from cortexfs.operations.task_list import list_tasks

    return [task.name for task in list_tasks(project=os.getcwd())]


def _paths(instance: Instance, word: str) -> list[str]:
    folder = word[: word.rfind("/") + 1]
    paths = (folder + name for name in os.listdir(inside(instance, folder)))
    found = [path for path in paths if path.startswith(word)]
    if len(found) == 1 and os.path.isdir(only := inside(instance, found[0])):
        # A shell puts a space after a single match, so offer the folder with what it holds.
        return [f"{found[0]}/{name}" for name in ("", *os.listdir(only))]
    return found


def _flags(parser: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    known = actions(parser)
    if parser.prog in ("ctx send", "ctx agent send", "ctx agent repl"):
        from cortexfs.agents.server.agent_file import PARSER

        known = [*(a for a in actions(PARSER) if a.help != argparse.SUPPRESS), *known]
    return {flag: action for action in known for flag in action.option_strings}


def _values(
    action: argparse.Action, parser: argparse.ArgumentParser, done: list[str], word: str
) -> Iterable[str]:
    """Return what an argument may be. `done` has the words before it, after the command's name."""
    if action.choices:
        return map(str, action.choices)
    if (parser.prog, action.dest) == ("ctx provider add", "name"):
        return next(a.choices or () for a in actions(parser) if a.dest == "preset")
    with suppress(CtxError, OSError):
        root = (instance := require()).root
        agents = names_in(f"{root}/agent")
        named = [agent for agent in agents if agent in done]
        if action.dest in ("task", "tasks") and " task " in parser.prog:
            return _tasks()
        if action.dest == "workers":
            from cortexfs.operations.new_tasks import installed_workers

            return installed_workers(instance)
        if action.dest == "session":
            return [session.name for session in _sessions(instance, named or agents)]
        if "--run" in action.option_strings or parser.prog == "ctx agent runs":
            return [*_recent_runs(instance, named or agents), *([] if named else agents)]
        if action.dest == "agent" or (action.dest == "name" and " agent " in parser.prog):
            return agents
        if action.dest == "model" and not parser.prog.startswith(("ctx provider", "ctx memory")):
            from cortexfs.client.model_catalog import all_refs

            return all_refs(instance)
        if action.option_strings:
            return []
        if parser.prog == "ctx tool":
            return names_in(f"{root}/tool")
        if action.dest == "object" or parser.prog.split()[1] in ("ls", "cat", "set", "file"):
            return _paths(instance, word)
    return []


def _candidates(done: list[str], word: str) -> Iterable[str]:
    done = done[1:] if done[:1] == ["help"] else done
    try:
        parser: argparse.ArgumentParser = build_parser(done)
    except CtxError:  # A mistyped command has nothing to offer.
        return ()
    while done and done[0] in subcommands(parser):
        parser = subcommands(parser)[done.pop(0)]
    flags = _flags(parser)
    if word.startswith("-"):
        return flags
    takes_value = {flag for flag, action in flags.items() if action.nargs != 0}
    if done and done[-1] in takes_value:
        return _values(flags[done[-1]], parser, done, word)
    pairs = zip(["", *done], done, strict=False)
    given = [arg for before, arg in pairs if arg not in flags and before not in takes_value]
    positional = [action for action in actions(parser) if not action.option_strings]
    wanted = positional[len(given) :] or [a for a in positional[-1:] if a.nargs in ("*", "+")]
    return _values(wanted[0], parser, done, word) if wanted else ()


def _apart(words: list[str]) -> Iterator[str]:
    """Split each `--flag=value` in two. Bash has split it already, into three words."""
    for word in words:
        if word != "=":
            yield from word.split("=", 1) if word.startswith("--") else [word]


def run(args: argparse.Namespace) -> int:
    *before, last = args.words or [""]
    last = "" if last == "=" else last
    *done, word = _apart([*before, last])
    flag = last.removesuffix(word)
    # The shell inserts these unquoted, and other users choose some of the names.
    plain = (name for name in _candidates(done, word) if re.fullmatch(r"[\w./+=-]+", name))
    found = sorted({name for name in plain if name.startswith(word)})
    for name in found:
        print(flag + name)
    return 0 if found else 1
