"""List jobs, oldest first."""

import argparse
import sys

from cortexfs.abi.names import check_name
from cortexfs.host.console import warn
from cortexfs.inbox import jobs
from cortexfs.inbox.job_folders import FINAL, STATES
from cortexfs.service.instance import require
from ctxtool.common import memory_args, number_args
from ctxtool.common.printing import add_json

_SHOWN = 50


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", nargs="?", default="", metavar="AGENT", help="list only its jobs")
    parser.add_argument("--state", choices=STATES, help="list only jobs in this state")
    summary = f"of the finished jobs, list only the N newest (on a terminal: {_SHOWN})"
    parser.add_argument("--last", type=number_args.count, metavar="N", help=summary)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent = args.agent and check_name(args.agent, "agent")
    is_capped = args.last is None and not args.json and sys.stdout.isatty()
    last = _SHOWN if is_capped else args.last
    found = jobs.list_jobs(require(), agent, (args.state,) if args.state else STATES, last)
    rows = [job.as_json() for job in found]
    memory_args.show_rows(args, rows, "id", "agent", "state", "time", "task")
    if is_capped and sum(job.state in FINAL for job in found) == _SHOWN:
        warn(f"only the {_SHOWN} newest finished jobs are shown; for more, add --last N")
