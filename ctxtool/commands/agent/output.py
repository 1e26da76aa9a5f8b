"""Print a session's last answer."""

import argparse

from ctxtool.common import session_args
from ctxtool.common.printing import add_json, show_result


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    session = session_args.session_to_read(args)[1]
    answer = session.get("latest.md")
    fields = {"session": session.name, "state": session.get("state"), "output": answer}
    show_result(args, fields, answer)
