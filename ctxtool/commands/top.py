"""Show a live view of tasks, agents, their memory and refusals."""

import argparse
import os
import select
import sys
import termios
import tty
from contextlib import suppress
from typing import Any

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.limits import MIB
from cortexfs.abi.names import socket_key
from cortexfs.abi.runtime_status import RuntimeStatus
from cortexfs.abi.text import one_line
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.host import procfs
from cortexfs.host.console import say
from cortexfs.operations.agent_log import latest_refusals
from cortexfs.operations.task_list import ListedTask, list_tasks
from cortexfs.service import status_reader
from cortexfs.service.instance import Instance, require
from ctxtool.common.number_args import seconds
from ctxtool.common.printing import add_json, show_json, table_lines
from ctxtool.common.task_output import task_lines

_REFUSALS = 5
_ORDER = ("busy", "idle", "sleeping")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--once", action="store_true", help="print once, as when piped")
    add("--interval", type=seconds, default=1.0, metavar="SECONDS", help="the update interval (1)")
    add_json(parser)


def _agent(instance: Instance, agent: Object) -> dict[str, Any]:
    folder = instance.status_folder(agent.read(AgentFile.uid))
    awake = status_reader.read(folder, socket_key(f"agent/{agent.name}"))
    status = awake or RuntimeStatus(status="sleeping")
    return {
        "name": agent.name,
        "status": status.status,
        "model": next((run.model for run in status.runs if run.model), agent.read(AgentFile.model)),
        "sessions": [run.session for run in status.runs],
        "tool": [run.tool for run in status.runs if run.tool],
        "tokens": status.tokens + sum(run.tokens for run in status.runs) if awake else None,
        "memory": procfs.tree_bytes(status.pid) if awake else None,
        "resident": sorted({worker.tool for worker in status.resident}),
    }


def _snapshot(instance: Instance) -> dict[str, list[dict[str, Any]]]:
    agents = []
    for name in names_in(f"{instance.root}/agent"):
        agent = Object("agent", f"{instance.root}/agent/{name}")
        with suppress(PermissionError, FileNotFoundError, CtxError):
            agents.append(_agent(instance, agent))
    agents.sort(key=lambda agent: _ORDER.index(agent["status"]))
    refusals = [refusal._asdict() for refusal in latest_refusals(_REFUSALS, instance)]
    tasks = [task._asdict() for task in list_tasks()]
    return {"agents": agents, "tasks": tasks, "refusals": refusals}


def _lines(snapshot: dict[str, list[dict[str, Any]]], height: int) -> list[str]:
    agents = snapshot["agents"]
    rows = [row | {"memory": row["memory"] and f"{row['memory'] // MIB} MB"} for row in agents]
    counts = ", ".join(f"{sum(r['status'] == word for r in agents)} {word}" for word in _ORDER)
    refused = [one_line("{time} {agent}: {text}".format(**r), 400) for r in snapshot["refusals"]]
    refused = ["", "LATEST REFUSALS", *refused] if refused else []
    room = height - len(refused) - 2
    # The tasks that need the user are first, and get at least half of the room.
    tasks = task_lines([ListedTask(**task) for task in snapshot["tasks"]])
    tasks = tasks[: max(2, room // 2, room - len(rows) - 2)]
    if tasks:
        tasks.append("")
    return [counts, "", *tasks, *table_lines(rows)[: max(2, room - len(tasks))], *refused]


def _watch(instance: Instance, interval: float) -> None:
    settings = termios.tcgetattr(0)
    print("\x1b[?1049h\x1b[?25l", end="")
    try:
        tty.setcbreak(0)
        while True:
            width, height = os.get_terminal_size()
            lines = _lines(_snapshot(instance), height)
            lines[0] += "; q leaves"
            text = "\x1b[K\n".join(line[: width - 1] for line in lines[:height])
            print(f"\x1b[H{text}\x1b[J", end="", flush=True)
            if select.select([0], [], [], interval)[0] and os.read(0, 1) in (b"q", b"\x04", b""):
                return
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, settings)
        print("\x1b[?25h\x1b[?1049l", end="", flush=True)


def run(args: argparse.Namespace) -> None:
    instance = require()
    if args.json:
        show_json(_snapshot(instance))
    elif args.once or not (sys.stdin.isatty() and sys.stdout.isatty()):
        say("\n".join(_lines(_snapshot(instance), sys.maxsize)))
    else:
        _watch(instance, args.interval)
