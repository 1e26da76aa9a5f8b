"""Propose lessons for failures that repeat in your sessions.

It uses no model and no network. The lessons are candidates until you accept them.
"""

import argparse

from cortexfs.memory.repeated_failures import reflect
from ctxtool.common import memory_args

define = memory_args.add_report_flags


def run(args: argparse.Namespace) -> None:
    found = reflect(memory_args.scope_of(args))
    rows = [finding._asdict() for finding in found if finding.outcome in ("staged", "reopened")]
    memory_args.show_rows(args, rows, "id", "outcome", "failures", "lesson")
