"""Print your unread messages, or one message, or a recipient's, and mark them as read."""

import argparse

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.inbox import messages
from cortexfs.memory.scope import MemoryScope
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_json


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("which", nargs="?", metavar="ID | TO")
    memory_args.add_space(parser)
    add_json(parser)


def _named(view: MemoryScope, which: str) -> list[messages.InboxMessage]:
    for message in messages.letters(view.store, read_too=True):
        if message.id == which:
            if message.unread:
                messages.claim(message)
            return [message]
    try:
        box = messages.mailbox(view, which)
    except CtxError:
        cause = f"there is no message or agent {which[:80]}"
        raise CtxError("ENOENT", cause, "list the messages: ctx msg ls --all") from None
    return list(messages.receive(view.store, [box]))


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args)
    found = (
        _named(view, args.which)
        if args.which
        else messages.receive(view.store, messages.own_boxes(view))
    )
    if args.json:
        show_json([message.facts() for message in found])
        return
    for number, message in enumerate(found):
        say("\n" * bool(number) + message.as_text())
