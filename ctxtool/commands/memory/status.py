"""Report on this project's memory, the index and skipped files."""

import argparse
import os
from collections import Counter
from typing import Any

from cortexfs.memory import capture
from cortexfs.memory.scope import scope_folder
from cortexfs.memory.search import indexer_client
from cortexfs.memory.search.index import Index, bulk_progress, index_path, with_index
from cortexfs.service.instance import Instance
from ctxtool.common import memory_args
from ctxtool.common.printing import show_fields
from ctxtool.common.progress import describe


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_report_flags(parser, all_projects=True)


def _indexer(instance: Instance) -> str:
    status = indexer_client.status(instance)
    if progress := bulk_progress(instance) or status.get("progress"):
        return describe(*progress)
    return str(
        status.get("failure")
        or ("ready" if status.get("ready") else "loading" if status else "asleep")
    )


def _report(index: Index) -> dict[str, Any]:
    scope, records = index.memory_scope, index.records()
    kinds = Counter(record.kind for record in records)
    return {
        "project": scope.project,
        "folder": scope.writable_repo or scope_folder(scope.store, scope.project),
        "records": len(records),
        **{kind: kinds[kind] for kind in sorted(kinds)},
        "superseded": sum(bool(record.successor) for record in records),
        "archived": sum(record.archived for record in records),
        "sources": [tree.folder for tree in scope.trees() if tree.origin == "source"],
        "skipped": [f"{path} ({reason})" for path, reason in index.skipped()],
        "capture": capture.is_on(scope),
        "semantic": indexer_client.model_folder(scope.instance) or None,
        "indexer": _indexer(scope.instance),
        "index": index_path(scope.instance),
        "index_bytes": os.path.getsize(index_path(scope.instance)),
    }


def run(args: argparse.Namespace) -> None:
    scope = memory_args.scope_of(args)
    show_fields(args, with_index(scope, _report, wait=not bulk_progress(scope.instance)))
