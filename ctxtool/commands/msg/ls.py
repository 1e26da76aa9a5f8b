"""List the unread messages, oldest first. This marks none as read."""

import argparse

from cortexfs.inbox import messages
from ctxtool.common import memory_args
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("to", nargs="?", metavar="TO", help="only those for this recipient")
    parser.add_argument("-a", "--all", action="store_true", help="also those that were read")
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    boxes = [messages.mailbox(view, args.to)] if args.to else None
    rows = [message.facts() for message in messages.letters(view.store, boxes, read_too=args.all)]
    memory_args.show_rows(args, rows, "id", "to", "from", "time", "unread", "text")
