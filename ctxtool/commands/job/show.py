"""Show a job: its task, state, session and result. A finished one leaves the inbox."""

import argparse

from cortexfs.host.console import say
from cortexfs.inbox import jobs
from cortexfs.service.instance import require
from ctxtool.common.output import add_json, show_facts


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    job = jobs.find(require(), args.id)
    facts = job.facts()
    result = None if args.json else facts.pop("result")
    show_facts(args, facts)
    if result:
        say(f"\n{result}")
    if job.unseen:
        job.mark_seen()
