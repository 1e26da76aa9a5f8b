"""Show an agent's calls, refusals and refused writes.

This is your own view of the agent's `log` file.
"""

import argparse
import json

from cortexfs.host.console import say
from cortexfs.operations.agent_log import follow_log, read_log
from ctxtool.common import number_args
from ctxtool.common.printing import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="NAME", help="the agent's name")
    summary = "show only the last LINES"
    parser.add_argument("-n", type=number_args.count, default=0, metavar="LINES", help=summary)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new lines")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    read = follow_log if args.follow else read_log
    for entry in read(args.agent, args.n):
        if args.json:
            fields = {key: value for key, value in entry._asdict().items() if value is not None}
            say(json.dumps(fields))
        else:
            say(f"{entry.time} {entry.text}")
