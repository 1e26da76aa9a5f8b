"""List the projects, and mark the current one."""

import argparse
from collections import Counter

from cortexfs.memory.search.index import with_index
from ctxtool.common import memory_args
from ctxtool.common.printing import show_table

define = memory_args.add_report_flags


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args, everywhere=True)
    if scope.repo or (scope.location and scope.projects.knows(scope.location)):
        scope.folder()  # Register a renamed folder, or a fresh clone with records in it.
    counts = Counter(record.project for record in with_index(scope, lambda index: index.records()))
    rows, current, table = scope.projects.rows(), scope.project, []
    for name in scope.projects.names():
        own = [row for row in rows if row.name == name]
        directories = [row.directory for row in own if row.is_present]
        fields = {"name": name, "current": name == current, "records": counts[name]}
        fields["in_repo"] = any(row.writes_repo for row in own)
        fields["remote"] = next((row.remote for row in own[::-1] if row.remote), None)
        table.append(fields | {"directories": directories})
    show_table(args, table)
