"""Build the index anew. It keeps itself fresh, so this is rarely needed."""

import argparse

from cortexfs.memory.search.index import consult
from ctxtool.common import memory_args
from ctxtool.common.output import add_json, show_facts


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    view = memory_args.view_of(args, everywhere=True)
    show_facts(args, {"records": consult(view, lambda index: len(index.records()), anew=True)})
