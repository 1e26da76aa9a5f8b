"""Print a session's messages.

With --json, it prints them as they are stored, one on each line.
"""

import argparse

from cortexfs.abi import frames
from cortexfs.host.console import say, warn
from ctxtool.common import session_args
from ctxtool.common.printing import add_json
from ctxtool.common.session_output import as_text


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    messages, damaged = session_args.chosen_session(args).messages()
    for _, message in messages:
        say(frames.dumps(message) if args.json else as_text(message))
    if damaged:
        warn(f"warning: skipped {damaged} damaged record(s)")
