"""List the agents, and show which are awake."""

import argparse
from contextlib import suppress
from pathlib import Path

from cortexfs.abi.controls import AgentFile
from cortexfs.client.objects import Object, names_in
from cortexfs.service.instance import require
from ctxtool.common.output import add_json, show_table

define = add_json


def run(args: argparse.Namespace) -> None:
    folder, rows = f"{require().root}/agent", []
    for name in names_in(folder):
        agent = Object("agent", f"{folder}/{name}")
        with suppress(PermissionError, FileNotFoundError):
            status, pid = (
                Path(agent.folder, file).read_text().strip() for file in ("status", "pid")
            )
            model = agent.read(AgentFile.model)
            rows.append(
                {"name": name, "status": status, "pid": int(pid) if pid else None, "model": model}
            )
    show_table(args, rows)
