"""Serve your models in OpenAI's and Anthropic's HTTP APIs.

It listens on loopback until it is stopped. The first line of output gives the URL and the token,
which programs use as their API key. OpenAI's clients need /v1 after the URL, and Anthropic's do
not. A request names its model by an alias, such as main, or as PROVIDER/NAME.
"""

import argparse
import json
import os
import secrets
import signal
from functools import partial

import trio

from cortexfs.abi import text
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.http_api.access import ModelAccess
from cortexfs.http_api.routes import Routes
from cortexfs.http_api.server import serve_connection
from cortexfs.network import tunnel
from cortexfs.service.instance import Instance, require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json

_MIN_TOKEN_LENGTH = 16


def define(parser: argparse.ArgumentParser) -> None:
    summary = "default: any free port"
    parser.add_argument(
        "--port", type=number_args.port_or_any, default=0, metavar="N", help=summary
    )
    parser.add_argument(
        "--token-file",
        metavar="FILE",
        help="keep the token in this file, which is made if it is missing (default: a new token)",
    )
    add_json(parser)


def _check_private(path: str, status: os.stat_result) -> None:
    if status.st_uid not in (os.getuid(), 0):
        raise CtxError("EACCES", f"{path} belongs to another user", "name a file of your own")
    if status.st_mode & 0o077:
        cause = f"other users can open {path}, whose mode is {status.st_mode & 0o777:03o}"
        remedy = "remove it to get a new token, or keep this one with: chmod 600 FILE"
        raise CtxError("EACCES", cause, remedy)


def _token(path: str | None) -> str:
    token = f"ctx-{secrets.token_urlsafe(24)}"
    if path is None:
        return token
    try:
        with open(path, "x", opener=partial(os.open, mode=0o600)) as new:
            new.write(f"{token}\n")
    except FileExistsError:
        with open(path, "rb") as old:
            _check_private(path, os.fstat(old.fileno()))
            token = text.decode(old.read(1024)).strip()
    if len(token) < _MIN_TOKEN_LENGTH or not all("!" <= letter <= "~" for letter in token):
        cause = f"{path} must hold one word of at least {_MIN_TOKEN_LENGTH} ASCII characters"
        raise invalid(cause, "remove the file, and a new token is written to it")
    return token


async def _serve(instance: Instance, port: int, token: str, as_json: bool) -> None:
    try:
        listener = await tunnel.listen(trio.socket.socket(), ("127.0.0.1", port))
    except OSError as error:
        cause = f"cannot listen on port {port}: {error.strerror}"
        raise CtxError(explain(error).code, cause, "choose another --port, or none") from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    handle = partial(serve_connection, token, Routes(ModelAccess(instance)).answer)
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        line = json.dumps({"url": url, "token": token}) if as_json else f"url={url} token={token}"
        print(line, flush=True)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tunnel.serve, listener, handle)
            await anext(signals)
            nursery.cancel_scope.cancel()


def run(args: argparse.Namespace) -> None:
    instance = require()
    # A client that disconnects must give an error in its own task, and not end the server.
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)
    trio.run(_serve, instance, args.port, _token(args.token_file), args.json)
