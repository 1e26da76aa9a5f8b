"""Create a space that users and agents can share."""

import argparse
import grp
import os
import shutil

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name
from cortexfs.service.instance import require


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("new",), help="create the space")
    parser.add_argument("space", metavar="SPACE", help="the space's name")
    parser.add_argument("--group", help="let this group read and write the space, under any umask")


def _gid(group: str) -> int:
    try:
        return int(group) if group.isascii() and group.isdigit() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise invalid(f"there is no group {group}", "list yours with: id -Gn") from None


def run(args: argparse.Namespace) -> None:
    path = f"{require().root}/shared/{check_name(args.space, 'space')}"
    gid = _gid(args.group) if args.group else None
    if gid is not None and os.getuid() != 0 and gid not in (os.getgid(), *os.getgroups()):
        raise CtxError("EPERM", f"you are not in the group {args.group}", "list yours: id -Gn")
    os.mkdir(path, 0o700)
    try:
        if gid is not None:
            os.chown(path, -1, gid)
            os.chmod(path, 0o2770)
        for name in ("data", "agent", "memory"):
            os.mkdir(f"{path}/{name}", 0o700)
    except OSError:
        shutil.rmtree(path)
        raise
    print(path)
