"""Show an agent's calls, refusals and refused writes.

This is your own view of the agent's `log` file.
"""

import argparse
import json
import os
import re
import select

from cortexfs.agents.definition import AgentDefinition
from cortexfs.host.console import say
from cortexfs.host.inotify import FolderWatch
from cortexfs.service.instance import require
from ctxtool.common import number_args
from ctxtool.common.printing import add_json

_CALL = re.compile(r"call (?P<status>\w+)(?: \((?P<error>\w+)\))?: (?P<tool>\S+) (?P<input>.*)")
_KINDS = ("refused", "connected", "connection failed")


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="NAME", help="the agent's name")
    summary = "show only the last LINES"
    parser.add_argument("-n", type=number_args.count, default=0, metavar="LINES", help=summary)
    parser.add_argument("-f", "--follow", action="store_true", help="keep printing new lines")
    add_json(parser)


def _fields(text: str) -> dict[str, str]:
    if call := _CALL.fullmatch(text):
        return {"kind": "call"} | {key: value for key, value in call.groupdict().items() if value}
    kind, _, detail = text.partition(": ")
    return {"kind": kind, "detail": detail} if kind in _KINDS else {"kind": "note"}


def _show(lines: list[str], as_json: bool) -> None:
    for line in lines:
        time, _, text = line.rstrip("\n").partition(" ")
        say(
            json.dumps({"time": time, "text": text} | _fields(text))
            if as_json
            else f"{time} {text}"
        )


def run(args: argparse.Namespace) -> None:
    agent = AgentDefinition.existing(require(), args.agent)
    watch = FolderWatch() if args.follow else None
    if watch:
        watch.add(agent.folder)
    with open(f"{agent.folder}/log", errors="replace") as file:
        _show(file.readlines()[-args.n :], args.json)
        while watch:
            select.select([watch], [], [])
            watch.drain()
            if os.fstat(file.fileno()).st_size < file.tell():
                file.seek(0)  # The log has dropped its older half.
            _show(file.readlines(), args.json)
