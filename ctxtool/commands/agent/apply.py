"""Merge a session's private copy into the real tree, or put it on a branch.

A conflict changes nothing, unless you ask for markers. `ctx agent undo` takes an apply back.
"""

import argparse
import shlex

from cortexfs.abi.errors import invalid
from cortexfs.host.console import say, warn
from cortexfs.operations.apply import apply, apply_to_branch
from cortexfs.operations.results import with_reasons
from cortexfs.operations.sessions import SessionRef
from ctxtool.common import patches, session_args
from ctxtool.common.printing import add_json, show_json


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    patches.add_paths(parser, "apply")
    add("--ignored", action="store_true", help="also apply the files that git ignores")
    how = parser.add_mutually_exclusive_group().add_argument
    how("--markers", action="store_true", help="write conflict markers, and apply the rest")
    how("--branch", metavar="B", help="put its commits on a new branch, and leave your files alone")
    add("--squash", action="store_true", help="with --branch, make one commit of everything")
    add("-m", "--message", default="", help="a new commit's message (default: the task)")
    add("--dry-run", action="store_true", help="only show what would be applied")
    add_json(parser)


def define(parser: argparse.ArgumentParser) -> None:
    session_args.add_session(parser)
    add_options(parser)


def _to_branch(ref: SessionRef, args: argparse.Namespace) -> int:
    if args.dry_run:
        raise invalid("--dry-run is for the working tree", f"see: ctx agent diff {ref.agent}")
    result = apply_to_branch(
        ref,
        args.branch,
        paths=args.paths,
        ignored=args.ignored,
        message=args.message,
        squash=args.squash,
    )
    patches.warn_left_out(result.left)
    patches.warn_autorun(result.autorun)
    rows = [
        {"branch": branch.name, "commit": branch.commit, "commits": branch.new_commits}
        | ({"repository": branch.repository} if branch.repository else {})
        for branch in result.branches
    ]
    if args.json:
        show_json({**rows[0], "others": rows[1:]})
        return 0
    for branch in result.branches:
        count = "" if branch.new_commits == 1 else f", with {branch.new_commits} commits"
        where = f" of {branch.repository}" if branch.repository else ""
        say(f"committed {branch.commit[:12]} on the new branch {branch.name}{where}{count}")
    return 0


def _to_tree(ref: SessionRef, args: argparse.Namespace) -> int:
    if args.message or args.squash:
        flag = "-m" if args.message else "--squash"
        raise invalid(f"{flag} is for a commit", f"add --branch B, or leave {flag} out")
    result = apply(
        ref, paths=args.paths, ignored=args.ignored, markers=args.markers, dry_run=args.dry_run
    )
    if result.was_cut_off:
        warn("this finishes the apply that was cut off")
    patches.warn_left_out(result.left)
    patches.warn_reverted(result.left)
    patches.warn_autorun(result.autorun)
    with_files = [change for change in result.changes if change.has_file]
    if args.json:
        show_json({"changes": list(map(patches.row_of, with_files)), "conflicts": result.conflicts})
        return int(bool(result.conflicts))
    patches.print_list(with_files, result.marked)
    if left := {path: why for path, why in result.conflicts.items() if path not in result.marked}:
        warn(f"left as they are, and still in the copy: {with_reasons(left)}")
    if result.changes and not args.dry_run:
        what = "applied the rest" if left else "applied"
        say(f"{what}; to take it back: ctx agent undo {ref.agent} -s {shlex.quote(result.session)}")
    elif not result.changes and not left:
        say("there is nothing to apply")
    return int(bool(result.conflicts))


def show(ref: SessionRef, args: argparse.Namespace) -> int:
    return _to_tree(ref, args) if args.branch is None else _to_branch(ref, args)


def run(args: argparse.Namespace) -> int:
    return show(session_args.ref_of(args), args)
