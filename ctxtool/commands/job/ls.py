"""List jobs, oldest first."""

import argparse

from cortexfs.abi.names import check_name
from cortexfs.inbox import jobs
from cortexfs.inbox.job_folders import STATES
from cortexfs.service.instance import require
from ctxtool.common import memory_args
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", nargs="?", default="", metavar="AGENT", help="list only its jobs")
    parser.add_argument("--state", choices=STATES, help="list only jobs in this state")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    agent = args.agent and check_name(args.agent, "agent")
    found = jobs.list_jobs(require(), agent, (args.state,) if args.state else STATES)
    rows = [job.as_json() for job in found]
    memory_args.show_rows(args, rows, "id", "agent", "state", "time", "task")
