"""Refuse the call that a blocked job waits for, and let the job go on without it."""

import argparse

from cortexfs.inbox import jobs
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id")
    parser.add_argument("reason", nargs="*", metavar="REASON", help="what to tell the model")


def run(args: argparse.Namespace) -> None:
    jobs.answer(require(), args.id, "deny", " ".join(args.reason))
