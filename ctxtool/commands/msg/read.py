"""Print messages, and mark them as read."""

import argparse

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.inbox import mail
from cortexfs.memory.scope import MemoryScope
from ctxtool.common import memory_args
from ctxtool.common.printing import show_json


def define(parser: argparse.ArgumentParser) -> None:
    summary = "a message or a recipient (default: your own unread messages)"
    parser.add_argument("which", nargs="?", metavar="ID | TO", help=summary)
    memory_args.add_report_flags(parser)


def _named(scope: MemoryScope, which: str) -> list[mail.InboxMessage]:
    for message in mail.list_messages(scope.store, read_too=True):
        if message.id == which:
            if message.unread:
                mail.claim(message)
            return [message]
    try:
        box = mail.mailbox(scope, which)
    except CtxError:
        cause = f"there is no message or agent {which[:80]}"
        raise CtxError("ENOENT", cause, "list the messages: ctx msg ls --all") from None
    return list(mail.receive(scope.store, [box]))


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    boxes = mail.own_mailboxes(scope)
    found = _named(scope, args.which) if args.which else mail.receive(scope.store, boxes)
    if args.json:
        show_json([message.as_json() for message in found])
        return
    for number, message in enumerate(found):
        say(f"\n{message.as_text()}" if number else message.as_text())
