"""Allow the call that a blocked job waits for, and let the job go on."""

import argparse

from cortexfs.inbox import jobs
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="the job's id; ctx job show prints its call")


def run(args: argparse.Namespace) -> None:
    jobs.answer(require(), args.id, "allow_once")
