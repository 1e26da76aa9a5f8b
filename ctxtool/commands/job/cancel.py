"""Cancel a waiting, running or blocked job."""

import argparse

from cortexfs.host.console import say
from cortexfs.inbox import jobs
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")


def run(args: argparse.Namespace) -> None:
    job = jobs.cancel(require(), args.id)
    say(f"cancelled {job.id}" if job.state == "cancelled" else f"{job.id} had ended: {job.state}")
