"""Show what the agent's last run changed in this workspace.

The patch covers changes made through any tool or command. For a session with a private copy, it
shows all of the copy's changes that have not been applied, or with --run those of one run.
"""

import argparse

from cortexfs.operations.diff import diff
from cortexfs.operations.sessions import SessionRef
from ctxtool.common import patches, session_args
from ctxtool.common.diff_output import patch_kind, print_diff
from ctxtool.common.printing import add_json


def add_options(parser: argparse.ArgumentParser) -> None:
    patches.add_run(parser)
    add_json(parser)
    patches.add_paths(parser, "show")
    parser.add_argument("--stat", action="store_true", help="list only the changed files")


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_options(parser)


def show(ref: SessionRef, args: argparse.Namespace) -> None:
    print_diff(diff(ref, run=args.id, paths=args.paths, kind=patch_kind(args)), ref.agent, args)


def run(args: argparse.Namespace) -> None:
    show(session_args.ref_of(args), args)
