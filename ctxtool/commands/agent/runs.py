"""Report what recent runs did and cost, across agents.

Given a run's id, or the start of one, it shows that run's calls.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.events import ToolCall, ToolResult
from cortexfs.abi.names import is_name
from cortexfs.abi.text import escape, one_line
from cortexfs.abi.transcript import describe_call
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.run_records import summaries
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.client.objects import names_in
from cortexfs.host import files
from cortexfs.host.console import say
from cortexfs.service.instance import Instance, require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json, show_json, show_table

Row = dict[str, Any]


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="NAME | ID", help="an agent, a run, or both")
    summary = "the last N days (default: 7; 0: all)"
    add("--days", type=number_args.amount, default=7, metavar="N", help=summary)
    add_json(parser)
    parser.set_defaults(trailing="words")


def _runs(instance: Instance, agents: list[str], since: float) -> Iterator[tuple[Session, Row]]:
    first = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(since))
    for agent in agents:
        with files.if_readable():
            sessions = SessionDirectory.of(instance, agent)
            for session in map(sessions.session, sessions.newest_first(since)):
                journal = f"{session.files.folder}/{EVENTS}"
                if os.path.exists(journal) and os.stat(journal).st_mtime >= since:
                    where = {"agent": agent, "session": session.name}
                    where["project"] = session.get("workspace")
                    recent = (run for run in summaries(session) if run.time >= first)
                    yield from ((session, msgspec.to_builtins(run) | where) for run in recent)


def _cells(row: Row) -> dict[str, str]:
    return {
        "id": row["id"],
        "time": row["time"][:16].replace("T", " "),
        "session": f"{row['agent']}/{row['session']}",
        "project": os.path.basename(row["project"]),
        "status": row["status"],
        "steps": str(row["steps"]),
        "tokens": "?" if row["tokens"] is None else f"{row['tokens']:,}",
        "cost": "?" if row["cost"] is None else f"{row['cost']:.4f}",
        "files": str(row["files"]),
        "refused": str(len(row["refused"])),
        "task": one_line(row["task"], 60 if sys.stdout.isatty() else 200),
    }


def _show_run(args: argparse.Namespace, session: Session, row: Row) -> None:
    events = session.events_of(row["id"])
    calls = [event for event in events if isinstance(event, ToolCall)]
    results = {event.id: event for event in events if isinstance(event, ToolResult)}
    if args.json:
        listed = [{"call": call, "result": results.get(call.id)} for call in calls]
        show_json(row | {"calls": msgspec.to_builtins(listed)})
        return
    show_table(args, [_cells(row)])
    for call in calls:
        result = results.get(call.id)
        say(f"\n{call.time[11:19]} {describe_call(call, 400)}")
        mark = "failed: " if result and result.is_error else ""
        say(f"    {mark}{one_line(result.content, 240) if result else '(no result)'}")
    for line in (*(f"refused: {right}" for right in row["refused"]), row["error"]):
        say(escape(line), end="\n" if line else "")


def run(args: argparse.Namespace) -> None:
    instance = require()
    if args.words[2:]:
        raise invalid("expected at most an agent and a run", "see: ctx agent runs --help")
    # A removed agent keeps its sessions.
    known = {*names_in(f"{instance.root}/agent"), *files.visible_names(f"{instance.home()}/agent")}
    agents, words = sorted(filter(is_name, known)), list(args.words)
    if words and words[0] in agents:
        agents = [words.pop(0)]
    since = max(0, time.time() - args.days * 86400) if args.days and not words else 0
    found = sorted(_runs(instance, agents, since), key=lambda pair: pair[1]["time"])
    if not words:
        if args.json:
            show_json([row for _, row in found])
        else:
            show_table(args, [_cells(row) for _, row in found]) if found else say("no runs")
        return
    matching = [pair for pair in found if pair[1]["id"] == words[0]]
    matching = matching or [pair for pair in found if pair[1]["id"].startswith(words[0])]
    if len(matching) != 1 or words[1:]:
        cause = "several runs match" if matching[1:] else "there is no agent or run"
        raise CtxError("ENOENT", f"{cause} {one_line(words[0], 80)}", "list them: ctx agent runs")
    _show_run(args, *matching[0])
