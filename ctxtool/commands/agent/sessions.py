"""List an agent's sessions, newest first, or remove some.

`ctx agent sessions NAME rm SESSION...` removes the named sessions, and `ctx agent sessions NAME
prune` removes those that have not been used recently. What memory captured from them goes too.
"""

import argparse
import sys

from cortexfs.abi.errors import invalid
from cortexfs.abi.text import one_line
from cortexfs.host.console import say, warn
from cortexfs.operations import session_list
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


def _list(args: argparse.Namespace) -> None:
    is_capped = args.last is None and not args.json and sys.stdout.isatty()
    last = _SHOWN + 1 if is_capped else args.last
    found = session_list.list_sessions(args.agent, space=args.space, last=last)
    has_more = is_capped and len(found) > _SHOWN
    if has_more:
        found.pop()
    rows = [listed._asdict() | {"task": one_line(listed.task, 60)} for listed in found]
    if not any(listed.copy for listed in found):
        for row in rows:
            del row["copy"]
    show_table(args, rows)
    if has_more:
        warn(f"these are the {_SHOWN} newest; for more, add --last N or use a pipe")


def _remove(args: argparse.Namespace, names: list[str], *, is_pruning: bool) -> int:
    from cortexfs.operations import stored_sessions  # It loads trio.

    status = 0
    for name, result, error in stored_sessions.remove_sessions(
        args.agent, names, space=args.space, discard=args.discard, dry_run=args.dry_run
    ):
        if not error:
            say(f"{'would remove' if args.dry_run else 'removed'} {name}")
            continue
        warn(str(error))
        if not (is_pruning and result == "kept"):
            status = error.status
    return status


def run(args: argparse.Namespace) -> int:
    if args.agent in _ACTIONS and args.words and args.words[0] not in _ACTIONS:
        args.agent, args.words[0] = args.words[0], args.agent
    match args.words:
        case []:
            _list(args)
            return 0
        case ["rm", *named] if named or args.session:
            names = named or [args.session]
            sessions = session_args.agent_sessions(args)[1]
            return _remove(args, [sessions.existing(name).name for name in names], is_pruning=False)
        case ["prune"]:
            names = session_list.unused_sessions(
                args.agent, days=args.days, keep=args.keep, space=args.space
            )
            return _remove(args, names, is_pruning=True)
    raise invalid("expected `rm SESSION...` or `prune`", "see: ctx agent sessions --help")
