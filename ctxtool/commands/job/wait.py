"""Wait for a job, and print its result.

It exits with status 1 if the job failed, was cancelled, or waits for an answer.
"""

import argparse

from cortexfs.host.console import say, warn
from cortexfs.inbox import jobs
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    parser.add_argument("--timeout", type=float, metavar="SECONDS", help="give up with status 69")
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    job = jobs.wait(require(), args.id, args.timeout)
    if args.json:
        show_json(job.as_json())
    elif job.state == "done":
        say(job.result())
    if job.state == "blocked":
        warn(f"the job waits for your approval or answer:\n{job.result()}")
        warn(job.how_to_answer())
    elif job.state != "done":
        failed = job.state == "failed"
        warn(f"the job failed: {job.result()}" if failed else "the job was cancelled")
    job.mark_seen()
    return int(job.state != "done")
