"""Report on this project's memory and on the index, and name the files that are skipped."""

import argparse
import os
from collections import Counter
from typing import Any

from cortexfs.memory.scope import scope_folder
from cortexfs.memory.search.index import Index, consult, path_of
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_facts


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_everywhere(parser)
    memory_args.add_space(parser)
    add_json(parser)


def facts(index: Index) -> dict[str, Any]:
    view, records = index.view, index.records()
    kinds = Counter(record.kind for record in records)
    return {
        "project": view.project,
        "folder": view.repo or scope_folder(view.store, view.project),
        "records": len(records),
        **{kind: kinds[kind] for kind in sorted(kinds)},
        "superseded": sum(bool(record.successor) for record in records),
        "archived": sum(record.archived for record in records),
        "sources": [tree.folder for tree in view.trees() if tree.origin == "source"],
        "skipped": [f"{path} ({reason})" for path, reason in index.skipped()],
        "index": path_of(view.instance),
        "index_bytes": os.path.getsize(path_of(view.instance)),
    }


def run(args: argparse.Namespace) -> None:
    show_facts(args, consult(memory_args.view_of(args), facts))
