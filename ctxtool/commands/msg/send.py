"""Leave a message, and print its id.

An agent receives the message at its next turn. The message does not wake it.
"""

import argparse

from cortexfs.inbox import mail
from ctxtool.common import memory_args


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("to", metavar="TO", help="an agent, `user`, or a space member's login")
    memory_args.add_text(parser)
    memory_args.add_space(parser)


def run(args: argparse.Namespace) -> None:
    print(mail.send(memory_args.scope_of(args), args.to, memory_args.text_of(args.text)))
