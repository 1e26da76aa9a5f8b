"""Report what recent runs did and cost, across agents.

Given a run's id, or the start of one, it shows that run's calls, and why any of its model calls
missed the provider's prompt cache.
"""

import argparse
import os
import sys
from typing import get_args

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.text import escape, one_line
from cortexfs.abi.transcript import describe_call, describe_request
from cortexfs.agents.sessions.run_records import RunState, Spending
from cortexfs.host.console import say
from cortexfs.operations import runs
from cortexfs.operations.live_runs import agent_names
from cortexfs.operations.prompt_cache import CacheReport, cache_report
from cortexfs.operations.runs import ListedRun
from ctxtool.common import number_args
from ctxtool.common.printing import add_json, show_json, show_result, show_table


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("words", nargs="*", metavar="NAME | ID", help="an agent, a run, or both")
    summary = "the last N days (default: 7; 0: all)"
    add("--days", type=number_args.amount, default=7, metavar="N", help=summary)
    add("--project", default="", metavar="DIR", help="only runs in this folder's project, or below")
    add("-s", "--session", default="", help="only runs of this session")
    summary = "only runs with this status; may be repeated"
    add("--status", action="append", default=[], choices=get_args(RunState), help=summary)
    add("--group", default="", metavar="NAME", help="only runs that were started with this --group")
    add("--total", action="store_true", help="print only the sum")
    add_json(parser)
    parser.set_defaults(trailing="words")


def _figures(spent: Spending) -> dict[str, str]:
    return {
        "steps": str(spent.steps),
        "tokens": spent.shown("tokens"),
        "cost": spent.shown("cost"),
    }


def _cells(listed: ListedRun) -> dict[str, str]:
    return {
        "id": listed.id,
        "time": listed.time[:16].replace("T", " "),
        "session": f"{listed.agent}/{listed.session}",
        "project": os.path.basename(listed.project),
        "status": listed.status,
        "check": listed.check or "",
        **_figures(listed),
        "cached": "?" if listed.cache_share is None else f"{listed.cache_share:.0%}",
        "files": f"{listed.files} {listed.outcome or ''}".rstrip(),
        "refused": str(len(listed.refused)),
        "task": one_line(listed.task, 60 if sys.stdout.isatty() else 200),
    }


def _show_cache(cache: CacheReport) -> None:
    if cache.share is not None:
        say(f"\n{cache.share:.0%} of the input was read from the provider's cache")
    for missed in cache.misses:
        cost = "" if missed.miss.cost is None else f", which cost {missed.miss.cost:.4f} more"
        what = f"model call {missed.call} missed {missed.miss.tokens:,} tokens{cost}"
        say(f"{missed.time[11:19]} {what}: {missed.reason}")


def _show_run(args: argparse.Namespace, listed: ListedRun) -> None:
    calls = runs.calls_of(listed)
    cache = cache_report(listed.agent, listed.session, listed.id)
    if args.json:
        pairs = msgspec.to_builtins([call._asdict() for call in calls])
        show_json(
            msgspec.to_builtins(listed)
            | {"calls": pairs, "missed_calls": msgspec.to_builtins(cache.misses)}
        )
        return
    show_table(args, [_cells(listed)])
    for call, result in calls:
        say(f"\n{call.time[11:19]} {describe_call(call, 400)}")
        mark = "failed: " if result and result.is_error else ""
        say(f"    {mark}{one_line(result.content, 240) if result else '(no result)'}")
    _show_cache(cache)
    for right in listed.refused:
        say(f"refused: {escape(right)}")
    if listed.error:
        say(escape(listed.error))
    if listed.question:
        say(f"waiting for an answer: {escape(describe_request(listed.question))}")


def _show_list(args: argparse.Namespace, found: list[ListedRun]) -> None:
    total = runs.total(found)
    count = "1 run" if total.runs == 1 else f"{total.runs} runs"
    summed = "{count}, {steps} steps, {tokens} tokens, cost {cost}".format(
        count=count, **_figures(total)
    )
    if args.total:
        show_result(args, msgspec.to_builtins(total), summed)
    elif args.json:
        show_json(msgspec.to_builtins(found))
    elif not found:
        say("no runs")
    else:
        show_table(args, [_cells(listed) for listed in found])
        if sys.stdout.isatty():  # In a pipe, each line is a run.
            say(f"\n{summed}")


def run(args: argparse.Namespace) -> None:
    if args.words[2:]:
        raise invalid("expected at most an agent and a run", "see: ctx agent runs --help")
    agent, words = "", list(args.words)
    if words and words[0] in agent_names():
        agent = words.pop(0)
    if words[1:]:
        cause = f"there is no agent or run {one_line(words[0], 80)}"
        raise CtxError("ENOENT", cause, "list them: ctx agent runs")
    found = runs.list_runs(
        agent,
        days=0 if words else args.days,
        project=args.project,
        session=args.session,
        status=args.status,
        group=args.group,
    )
    if words:
        _show_run(args, runs.find_run(found, words[0]))
    else:
        _show_list(args, found)
