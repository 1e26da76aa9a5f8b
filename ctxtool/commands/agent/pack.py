"""Preview a session's next request, with the tokens of each part."""

import argparse

import msgspec

from cortexfs.abi import requests
from cortexfs.agents.prompt.context import RequestPreview, as_markdown
from cortexfs.client.socket import SocketClient
from cortexfs.host.console import say
from cortexfs.service.instance import require
from ctxtool.common import session_args
from ctxtool.common.printing import add_json, show_json
from ctxtool.common.session_output import show_pack


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    summary = "print each part in full, as in pack.md"
    parser.add_argument("--full", action="store_true", help=summary)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    session = session_args.chosen_session(args)
    request = session_args.for_session(requests.PackRequest(), args, session.name)
    with SocketClient(require().socket(f"agent/{args.agent}")) as client:
        pack = client.ask(request)["pack"]
    if args.json:
        show_json(pack)
    elif args.full:
        say(as_markdown(msgspec.convert(pack, RequestPreview)), end="")
    else:
        show_pack(msgspec.convert(pack, RequestPreview))
