"""What the guard's commands share."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager

from cortexfs.abi.errors import CtxError
from cortexfs.abi.mounts import within
from cortexfs.guard import client, database, operations, rules
from cortexfs.host.console import say, warn
from cortexfs.host.files import is_folder
from cortexfs.service.instance import Instance
from ctxtool.common.memory_args import directory


@contextmanager
def changing(instance: Instance) -> Iterator[database.GuardDatabase]:
    """The store. Once this is left, the watcher knows of the changes."""
    with database.opened(instance) as kept:
        yield kept
    client.catch_up(instance)


@contextmanager
def reading(instance: Instance) -> Iterator[database.GuardDatabase]:
    """The store, up to date. A watcher that fails does not keep the user from it."""
    try:
        client.catch_up(instance)
    except CtxError as error:
        warn(str(error))
    with database.opened(instance) as kept:
        yield kept


def add_scope(parser: argparse.ArgumentParser) -> None:
    scope = parser.add_mutually_exclusive_group()
    scope.add_argument("path", nargs="?", metavar="PATH", help="a file or folder; else the project")
    scope.add_argument("--all", action="store_true", help="in every project")


def project(kept: database.GuardDatabase) -> str:
    """The root of the project that the user stands in."""
    here = directory()
    if os.path.lexists(f"{(root := rules.project_at(here))}/.git"):
        return root
    return max((one for one in kept.rules().values() if within(here, one)), key=len, default=here)


def scope(args: argparse.Namespace, kept: database.GuardDatabase) -> str:
    return "/" if args.all else project(kept) if args.path is None else known(kept, args.path)


def shown(path: str) -> str:
    """As the user would type it."""
    return os.path.relpath(path) if within(path, directory()) else path


def announce(added: list[str]) -> None:
    for rule in dict.fromkeys(added):
        ending = "/" if is_folder(rule) else "" if os.path.lexists(rule) else " once it exists"
        say(f"guarding {shown(rule)}{ending}")
        for cause in operations.gaps(rule).values():
            warn(f"left out: {cause}")


def known(kept: database.GuardDatabase, word: str) -> str:
    """The guarded path that `word` means, even if a link has since taken a folder's place."""
    plain = os.path.abspath(word)
    return plain if word and kept.files(plain) else rules.absolute(word)
