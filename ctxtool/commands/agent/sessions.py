"""List an agent's sessions, newest first, or remove some.

`ctx agent sessions NAME rm SESSION...` removes the named sessions, and `ctx agent sessions NAME
prune` removes those that have not been used recently. What memory captured from them goes too.
"""

import argparse
import itertools
import os
import sys
import time
from typing import Any

import trio

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import one_line
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.copies.store import by_session
from cortexfs.host.console import say, warn
from cortexfs.memory import capture
from cortexfs.memory.scope import MemoryScope
from cortexfs.operations import copies
from ctxtool.common import number_args, session_args
from ctxtool.common.printing import add_json, show_table

_ACTIONS = ("rm", "prune")
_SHOWN = 50


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    session_args.add_session(parser)
    add("words", nargs="*", metavar="rm SESSION... | prune", help="what to remove")
    summary = f"list only the N newest (on a terminal: {_SHOWN})"
    add("--last", type=number_args.count, metavar="N", help=summary)
    add("--days", type=number_args.amount, default=30, help="prune after this many idle days (30)")
    add("--keep", type=number_args.count, default=0, metavar="N", help="never prune the N newest")
    add("--discard", action="store_true", help="also remove sessions with unapplied changes")
    add("--dry-run", action="store_true", help="only show what would be removed")
    add_json(parser)


def _last_used(session: Session) -> float:
    journal = f"{session.files.folder}/{EVENTS}"
    return os.stat(journal if os.path.exists(journal) else session.files.folder).st_mtime


def _row(session: Session) -> dict[str, Any]:
    used = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_last_used(session)))
    fields = {name: session.get(name) for name in ("state", "workspace")}
    return {
        "session": session.name,
        "used": used,
        **fields,
        "task": one_line(session.first_task(), 60),
    }


async def _remove(sessions: SessionDirectory, name: str) -> None:
    with trio.move_on_after(0.5):
        await sessions.remove(name)
        return
    raise CtxError("EBUSY", f"the session {name} is running", "cancel it first: ctx agent cancel")


def run(args: argparse.Namespace) -> int:
    if args.agent in _ACTIONS and args.words and args.words[0] not in _ACTIONS:
        args.agent, args.words[0] = args.words[0], args.agent
    agent, sessions = session_args.agent_sessions(args)
    owned = {} if args.space else by_session(agent.instance, agent.name)
    match args.words:
        case []:
            is_capped = args.last is None and not args.json and sys.stdout.isatty()
            names, count = sessions.newest_first(), _SHOWN if is_capped else args.last
            listed = itertools.islice(names, count)
            rows = [_row(sessions.session(name)) for name in listed]
            for row in rows if owned else ():
                copy = owned.get(row["session"])
                row["copy"] = (copies.describe(copy) or "nothing waits") if copy else ""
            show_table(args, rows)
            if is_capped and next(names, None):
                warn(f"these are the {_SHOWN} newest; for more, add --last N or use a pipe")
            return 0
        case ["rm", *named] if named or args.session:
            to_remove = [sessions.existing(name).name for name in named or [args.session]]
        case ["prune"]:
            before = time.time() - args.days * 86400
            older = sessions.names()[args.keep :]
            to_remove = [name for name in older if _last_used(sessions.session(name)) < before]
        case _:
            raise invalid("expected `rm SESSION...` or `prune`", "see: ctx agent sessions --help")
    status, removed = 0, []
    for name in dict.fromkeys(to_remove):
        try:
            copy = owned.get(name)
            if copy and not args.discard and (waiting := copies.describe(copy)):
                kept = CtxError(
                    "EBUSY",
                    f"kept {name}, as its private copy is not applied ({waiting})",
                    f"apply it, or add --discard; see it with: {copy.command('diff')}",
                )
                warn(str(kept))
                status = status if args.words == ["prune"] else kept.status
                continue
            if not args.dry_run:
                if copy:
                    copies.remove(agent, sessions.session(name), copy)
                trio.run(_remove, sessions, name)
                removed.append(f"{agent.name}/{name}")
            say(f"{'would remove' if args.dry_run else 'removed'} {name}")
        except CtxError as error:
            warn(str(error))
            status = error.status
    if removed:
        trio.run(sessions.tidy_index)
    capture.forget(MemoryScope(agent.instance, "", args.space, everywhere=True), removed)
    return status
