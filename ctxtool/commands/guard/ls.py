"""List the guarded files, and say whether they are being watched."""

import argparse
from typing import Any

from cortexfs.abi.paths import within
from cortexfs.guard import actions, client
from cortexfs.guard.database import ABSENT, BLOCKED, GUARDED, REMOVED, GuardDatabase
from cortexfs.host.console import say
from cortexfs.host.files import is_folder
from cortexfs.service.instance import require
from ctxtool.common import guarding
from ctxtool.common.printing import add_json, show_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    guarding.add_scope(parser)
    add_json(parser)


def _rows(db: GuardDatabase, scope: str) -> list[dict[str, Any]]:
    files = db.files(scope)
    rows = [(f.path, f.state, f.version, f.note) for f in files.values() if f.state != REMOVED]
    for rule in db.rules():
        overlaps = within(rule, scope) or within(scope, rule)
        gaps = actions.unguardable_paths(rule) if overlaps else {}
        unseen = [path for path in gaps if within(path, scope) and path not in files]
        rows += [(path, BLOCKED, 0, gaps[path]) for path in unseen]
        if within(rule, scope) and not gaps and not any(within(path, rule) for path in files):
            state = GUARDED if is_folder(rule) else ABSENT
            rows.append((rule, state, 0, "no file yet"))
    return [
        {"path": path, "state": state, "version": version or None, "note": note}
        for path, state, version, note in sorted(rows)
    ]


def run(args: argparse.Namespace) -> None:
    instance = require()
    with guarding.reading(instance) as db:
        rows, has_rules = _rows(db, guarding.selected_path(args, db)), bool(db.rules())
    watching = client.is_watching(instance)
    if args.json:
        show_json({"watching": watching, "files": rows})
    elif rows:
        show_table(args, [row | {"path": guarding.display_path(row["path"])} for row in rows])
        say("watching" if watching else "NOT watching")
    elif has_rules:
        say("nothing is guarded here; for other projects: ctx guard ls --all")
    else:
        say("nothing is guarded; begin with: ctx guard add --auto")
