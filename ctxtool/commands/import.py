"""Import another program's memory.

The source is only read, and a second import adds only what is new.
"""

import argparse
import importlib
import os
from collections import Counter

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.importers.importer import Importer
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_json
from ctxtool.common.progress import ProgressLine


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("format", choices=("agentic-stack", "afs"), help="the source program")
    parser.add_argument("directory", metavar="DIR", help="a project's .agent, or AFS's .context")
    parser.add_argument("--dry-run", action="store_true", help="only show what would be imported")
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="also list what held no memory"
    )
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    if not os.path.isdir(args.directory):
        raise CtxError(
            "ENOTDIR", f"{args.directory} is not a directory", "name the folder to import"
        )
    module = importlib.import_module(f"cortexfs.importers.{args.format.replace('-', '_')}")
    importer = Importer(
        require(), args.format, module.locate(args.directory), args.dry_run, ProgressLine()
    )
    report = importer.run(module.import_items)
    if args.json:
        show_json([line._asdict() for line in report])
        return
    for line in report:
        if line.outcome not in ("present", "skipped") and (
            args.verbose or line.outcome != "ignored"
        ):
            say(f"{line.outcome} {line.item}: {line.detail}")
    # Losses come last, where they are seen.
    for line in report:
        if line.outcome == "skipped":
            say(f"skipped {line.item}: {line.detail}")
    counts = Counter(line.outcome for line in report)
    outcome, label = ("would import", "to import") if args.dry_run else ("imported", "imported")
    added = f"{counts[outcome]} {label}"
    ignored = f"; {counts['ignored']} held no memory" if counts["ignored"] else ""
    say(f"{added}, {counts['present']} already there, {counts['skipped']} skipped{ignored}")
