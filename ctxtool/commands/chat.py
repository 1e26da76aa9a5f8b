"""List, search and remove your conversations with models.

`ctx chat keep on` also keeps every one-shot call of a model as a conversation. Continue one with
the -s flag of any model's file.
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import trio

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.host.console import say, warn
from cortexfs.models.command_line import keep_switch
from cortexfs.service.instance import require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json, show_result, show_table
from ctxtool.common.session_output import as_text

_USAGE = "ls | search WORD... | show [SESSION] | rm SESSION... | keep [on|off]"


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    actions = ("ls", "search", "show", "rm", "keep")
    add("action", nargs="?", default="ls", choices=actions, help="what to do (default: ls)")
    add("words", nargs="*", metavar="WORD", help="what to search for, sessions, or on or off")
    summary = "list only the N newest"
    add("-n", dest="count", type=number_args.count, default=0, metavar="N", help=summary)
    add_json(parser)


def _rows(sessions: SessionDirectory, words: list[str]) -> Iterator[dict[str, Any]]:
    """Yield a row for each conversation that has all these words, in any case."""
    wanted = [word.casefold() for word in words]
    for name in sessions.newest_first():
        messages = [message for _, message in sessions.session(name).messages()[0]]
        text = "\n".join(message.content for message in messages).casefold() if wanted else ""
        if messages and all(word in text for word in wanted):
            first, last = messages[0].content, messages[-1]
            answer = last.content if last.role == "assistant" else ""
            yield {"session": name, "used": f"{last.time[:19]}Z", "prompt": first, "answer": answer}


def _list(args: argparse.Namespace, sessions: SessionDirectory) -> int:
    rows = []
    for row in _rows(sessions, args.words):
        short = {key: one_line(row[key], 40) for key in ("prompt", "answer")}
        rows.append(row if args.json else row | short)
        if len(rows) == args.count:
            break
    show_table(args, rows)
    if not (rows or args.words or args.json or os.path.exists(keep_switch(require()))):
        warn("there is no conversation; to keep one-shot calls too: ctx chat keep on")
    return int(bool(args.words) and not rows)


def _existing(sessions: SessionDirectory, name: str) -> str:
    if not sessions.session(name).exists():
        raise CtxError("ENOENT", f"there is no conversation {name}", "list them: ctx chat")
    return name


async def _remove(sessions: SessionDirectory, name: str) -> None:
    with trio.move_on_after(2):
        return await sessions.remove(name)
    raise CtxError("EBUSY", f"a model is answering in {name}", "try again when it has finished")


def _keep(args: argparse.Namespace) -> None:
    switch = Path(keep_switch(require()))
    if args.words == ["on"]:
        switch.parent.mkdir(0o700, exist_ok=True)
        switch.touch()
    elif args.words == ["off"]:
        switch.unlink(missing_ok=True)
    is_on = switch.exists()
    show_result(args, {"keep": is_on}, f"one-shot calls are {'' if is_on else 'not '}kept")


def run(args: argparse.Namespace) -> int:
    sessions = SessionDirectory.of(require(), "")
    match [args.action, *args.words]:
        case ["ls"] | ["search", _, *_]:
            return _list(args, sessions)
        case ["show"] | ["show", _]:
            if not (names := args.words or sessions.names()):
                raise CtxError("ENOENT", "there is no conversation", "start one with a model's -s")
            for _, message in sessions.session(_existing(sessions, names[0])).messages()[0]:
                say(frames.dumps(message) if args.json else as_text(message))
        case ["rm", _, *_]:
            for name in [_existing(sessions, name) for name in dict.fromkeys(args.words)]:
                trio.run(_remove, sessions, name)
            trio.run(sessions.tidy_index)
        case ["keep"] | ["keep", "on" | "off"]:
            _keep(args)
        case _:
            raise invalid(f"those are not the arguments of {args.action}", f"ctx chat {_USAGE}")
    return 0
