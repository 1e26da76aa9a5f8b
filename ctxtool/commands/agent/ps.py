"""List the agents, and show which are awake."""

import argparse
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.controls import AgentFile
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_table

define = add_json


def run(args: argparse.Namespace) -> None:
    folder, rows = f"{require().root}/agent", []
    for name in names_in(folder):
        agent = Object("agent", f"{folder}/{name}")
        with suppress(PermissionError, FileNotFoundError):
            status = Path(agent.folder, "status").read_text().strip()
            pid = Path(agent.folder, "pid").read_text().strip()
            row = {"name": name, "status": status, "pid": int(pid) if pid else None}
            rows.append(row | {"model": agent.read(AgentFile.model)})
    show_table(args, rows)
