"""Give another coding agent this project's memory and skills.

It registers `ctx mcp serve`, adds a marked block of instructions, links the skills and sets up
hooks. It only adds to a file, and skips a file that it cannot parse. With no name, it lists the
coding agents that it finds.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.adapters import installing, wanted_edits
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.host.console import say
from cortexfs.service.instance import locate, require
from ctxtool.common.adapting import adapt, project_of, report_edits
from ctxtool.common.printing import add_json, show_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = f"one of: {', '.join(CODING_AGENTS)}"
    add("name", nargs="?", choices=CODING_AGENTS, metavar="CODING_AGENT", help=summary)
    add("--dry-run", action="store_true", help="only show the changes")
    add("--remove", action="store_true", help="remove what was added")
    add_json(parser)


def _list(args: argparse.Namespace) -> None:
    try:
        project = project_of(locate())
    except CtxError:
        project = os.getcwd()
    backups = installing.read_backup_log()
    rows = [
        {
            "harness": name,
            "found": wanted_edits.signs_of(name, project),
            "adapted": backups.has(installing.adapter_key(name, project)),
        }
        for name in CODING_AGENTS
    ]
    show_table(args, rows)


def run(args: argparse.Namespace) -> int:
    if not args.name:
        if args.remove or args.dry_run:
            raise invalid("name the coding agent", f"one of: {', '.join(CODING_AGENTS)}")
        _list(args)
        return 0
    project = project_of(instance := require())
    steps = adapt(instance, args.name, project, remove=args.remove, dry_run=args.dry_run)
    if args.json:
        show_json([{"path": s.path, "outcome": s.outcome, "reason": s.reason} for s in steps])
        return int(any(step.outcome == "skipped" for step in steps))
    status = report_edits(steps, dry_run=args.dry_run)
    if (note := CODING_AGENTS[args.name].note) and not (args.remove or args.dry_run):
        say(note)
    return status
