"""List unread messages, oldest first, without marking them as read."""

import argparse

from cortexfs.inbox import mail
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("to", nargs="?", metavar="TO", help="list only this recipient's messages")
    parser.add_argument("-a", "--all", action="store_true", help="include messages that were read")
    memory_args.add_report_flags(parser)


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    boxes = [mail.mailbox(scope, args.to)] if args.to else None
    found = mail.list_messages(scope.store, boxes, read_too=args.all)
    rows = [message.as_json() for message in found]
    memory_args.show_rows(args, rows, "id", "to", "from", "time", "unread", "text")
