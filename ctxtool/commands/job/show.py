"""Show a job's task, state, session and result.

Showing a finished job removes it from the inbox.
"""

import argparse

from cortexfs.host.console import say, warn
from cortexfs.inbox import jobs
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_fields


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    job = jobs.find(require(), args.id)
    fields = job.as_json()
    result = None if args.json else fields.pop("result")
    show_fields(args, fields)
    if result:
        say(f"\n{result}")
    if job.state == "blocked" and not args.json:
        warn(job.how_to_answer())
    if job.unseen:
        job.mark_seen()
