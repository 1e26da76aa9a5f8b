"""Show exactly what a session's next request holds, part by part, with tokens."""

import argparse

import msgspec

from cortexfs.abi import requests
from cortexfs.abi.text import one_line
from cortexfs.agents.prompt.context import RequestPreview, as_markdown, body_of
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import say
from ctxtool.common import session_args
from ctxtool.common.output import add_json, show_json, table_lines


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    parser.add_argument("--full", action="store_true", help="print each part whole, as pack.md")
    add_json(parser)


def show_pack(pack: RequestPreview) -> None:
    rows = [
        {"tokens": p.tokens, "kind": p.kind, "name": p.name, "starts": one_line(body_of(p), 60)}
        for p in pack.parts
    ]
    say("\n".join(table_lines(rows)))
    window = f" of {pack.window} ({pack.tokens / pack.window:.0%})" if pack.window else ""
    say(f"about {pack.tokens}{window} tokens to {pack.model}")


def run(args: argparse.Namespace) -> None:
    agent, session = session_args.to_read(args)
    with SocketClient(agent.socket) as client:
        pack = client.ask(session_args.addressed(requests.PackRequest(), args, session.name))[
            "pack"
        ]
    if args.json:
        show_json(pack)
    elif args.full:
        say(as_markdown(msgspec.convert(pack, RequestPreview)), end="")
    else:
        show_pack(msgspec.convert(pack, RequestPreview))
