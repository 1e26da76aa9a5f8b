"""Write a note for each finished session, in that session's project.

The note supersedes what was captured from the session's runs, and every agent of the project can
read it. It is safe to run again.
"""

import argparse
from collections.abc import Callable

from cortexfs.memory.consolidation import INSTRUCTION, consolidate
from cortexfs.service.instance import Instance
from ctxtool.common import memory_args
from ctxtool.common.printing import show_table


def define(parser: argparse.ArgumentParser) -> None:
    summary = "summarise each session with this model (helper if you name none)"
    parser.add_argument("--model", nargs="?", const="helper", help=summary)
    memory_args.add_report_flags(parser)


def _summariser(instance: Instance, ref: str) -> Callable[[str], str]:
    import trio

    from cortexfs.abi.messages import Message, Request
    from cortexfs.agents.prompt.compaction import clip, window_of
    from cortexfs.client import model_catalog
    from cortexfs.models import client
    from cortexfs.models.protocol import Generate

    model = model_catalog.resolve(instance, ref)

    def summarise(text: str) -> str:
        request = Request([Message("user", clip(text, window_of(model) // 2))], INSTRUCTION)
        reply = trio.run(client.generate, instance, Generate([model.below_root], request))
        if shortfall := reply.incomplete_error():
            raise shortfall
        return reply.message.content

    return summarise


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args, everywhere=True)
    summarise = _summariser(scope.instance, args.model) if args.model else None
    show_table(args, list(consolidate(scope, summarise)))
