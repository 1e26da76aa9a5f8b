"""Open the guard's database and resolve guarded paths, for `ctx guard` and `ctx init`."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain

from cortexfs.abi.errors import CtxError
from cortexfs.abi.paths import within
from cortexfs.guard import actions, client, database, guard_rules
from cortexfs.host.console import say, warn
from cortexfs.host.files import is_folder
from cortexfs.service.instance import Instance, require


@contextmanager
def changing(instance: Instance) -> Iterator[database.GuardDatabase]:
    """Open the database for changes. On exit, wait until the watcher has seen them."""
    with database.open_database(instance) as db:
        yield db
    client.catch_up(instance)


@contextmanager
def reading(instance: Instance) -> Iterator[database.GuardDatabase]:
    """Open the database once the watcher has caught up. A failing watcher only causes a warning."""
    try:
        client.catch_up(instance)
    except CtxError as error:
        warn(str(error))
    with database.open_database(instance) as db:
        yield db


def add_scope(parser: argparse.ArgumentParser) -> None:
    scope = parser.add_mutually_exclusive_group()
    summary = "a file or folder (default: project)"
    scope.add_argument("path", nargs="?", metavar="PATH", help=summary)
    scope.add_argument("--all", action="store_true", help="cover every project")


def project_root(db: database.GuardDatabase) -> str:
    """Return the root of the project around the current directory."""
    here = os.getcwd()
    if os.path.lexists(f"{(root := guard_rules.project_at(here))}/.git"):
        return root
    return max((root for root in db.rules().values() if within(here, root)), key=len, default=here)


def selected_path(args: argparse.Namespace, db: database.GuardDatabase) -> str:
    """Return the path that the arguments of `add_scope` select."""
    if args.all:
        return "/"
    return project_root(db) if args.path is None else guarded_path(db, args.path)


def display_path(path: str) -> str:
    """Return the path as the user would type it: relative if it is below the current directory."""
    return os.path.relpath(path) if within(path, os.getcwd()) else path


def report_added(added: list[str]) -> None:
    """Print the rules that were added, and warn about files that they cannot cover."""
    for rule in dict.fromkeys(added):
        ending = "/" if is_folder(rule) else "" if os.path.lexists(rule) else " once it exists"
        say(f"guarding {display_path(rule)}{ending}")
        for cause in actions.unguardable_paths(rule).values():
            warn(f"left out: {cause}")


def guarded_path(db: database.GuardDatabase, word: str) -> str:
    """Return the guarded path that `word` names, even if a link has since replaced a folder."""
    plain = os.path.abspath(word)
    return plain if word and db.files(plain) else guard_rules.absolute(word)


def guard_paths(words: list[str], *, auto: bool) -> None:
    """Guard the named paths, and with `auto` the project's usual agent files, and report them."""
    instance, here, added = require(), os.getcwd(), []
    paths = [guard_rules.absolute(word) for word in words]
    for word, path in zip(words, paths, strict=True):
        if not os.path.lexists(path):
            remedy = "check the name, or restore a file that was guarded with: ctx guard restore"
            raise CtxError("ENOENT", f"there is no file {word}", remedy)
    if auto:
        root = guard_rules.project_at(here)
        for path in chain.from_iterable(
            map(guard_rules.well_known_paths, dict.fromkeys([root, here]))
        ):
            if cause := actions.unguardable_paths(path).get(path):
                warn(f"left out: {cause}")
            else:
                paths.append(path)
        if not paths:
            cause = f"{root} has no AGENTS.md, CLAUDE.md or similar file"
            raise CtxError("ENOENT", cause, "name the files: ctx guard add PATH")
    with changing(instance) as db:
        for path in paths:
            added += actions.add(instance, db, path, guard_rules.root_of(path, here))
    report_added(added)
