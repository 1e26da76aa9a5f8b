"""List the projects, and mark the one that this directory belongs to."""

import argparse
from collections import Counter

from cortexfs.memory.projects import repo_folder
from cortexfs.memory.search.index import consult
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_table


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args, everywhere=True)
    if view.repo:
        view.folder()  # A clone has records before it has ever been written to.
    counts = Counter(record.project for record in consult(view, lambda index: index.records()))
    rows, current, table = view.projects.rows(), view.project, []
    for name in view.projects.names():
        own = [row for row in rows if row.name == name]
        directories = [row.directory for row in own if row.directory]
        facts = {"name": name, "current": name == current, "records": counts[name]}
        facts["in_repo"] = not args.space and any(map(repo_folder, directories))
        facts["remote"] = next((row.remote for row in own if row.remote), None)
        table.append(facts | {"directories": directories})
    show_table(args, table)
