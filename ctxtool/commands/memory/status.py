"""Report on this project's memory, the index and skipped files."""

import argparse
import os
from collections import Counter
from typing import Any

from cortexfs.memory.scope import scope_folder
from cortexfs.memory.search.index import Index, index_path, with_index
from ctxtool.common import memory_args
from ctxtool.common.output import show_fields


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_report_flags(parser, all_projects=True)


def _report(index: Index) -> dict[str, Any]:
    scope, records = index.memory_scope, index.records()
    kinds = Counter(record.kind for record in records)
    return {
        "project": scope.project,
        "folder": scope.repo or scope_folder(scope.store, scope.project),
        "records": len(records),
        **{kind: kinds[kind] for kind in sorted(kinds)},
        "superseded": sum(bool(record.successor) for record in records),
        "archived": sum(record.archived for record in records),
        "sources": [tree.folder for tree in scope.trees() if tree.origin == "source"],
        "skipped": [f"{path} ({reason})" for path, reason in index.skipped()],
        "index": index_path(scope.instance),
        "index_bytes": os.path.getsize(index_path(scope.instance)),
    }


def run(args: argparse.Namespace) -> None:
    show_fields(args, with_index(memory_args.scope_of(args), _report))
