"""Find failures that repeat in your sessions, and stage them as candidates.

It uses no model and no network, and accepts nothing.
"""

import argparse

from cortexfs.memory.reflection import reflect
from ctxtool.common import memory_args
from ctxtool.common.output import add_json


def define(parser: argparse.ArgumentParser) -> None:
    memory_args.add_space(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    found = reflect(memory_args.view_of(args))
    rows = [one._asdict() for one in found if one.outcome in ("staged", "reopened")]
    memory_args.show_rows(args, rows, "id", "outcome", "failures", "lesson")
