"""Show a file's type or attributes, or check control files."""

import argparse
import os
from typing import Any

import xattr

from cortexfs.host.console import say, warn
from cortexfs.service.instance import require
from ctxtool.common.mount_paths import inside
from ctxtool.common.printing import add_json, show_fields, show_json, show_result
from ctxtool.doctor.file_checks import problems_at

_PREFIX = "user.cortexfs."
_COUNTS = ("bytes", "token_estimate", "cache_bytes", "cache_entries")


def define(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    summary = "show the kind, show the extended attributes, or validate control files"
    add("action", choices=("type", "info", "check"), help=summary)
    add("path", metavar="PATH", help="a path in the mount")
    add_json(parser)


def _attributes(path: str) -> dict[str, Any]:
    if os.path.islink(path):
        target = os.readlink(path)
        if not os.path.isfile(path) and not os.path.isdir(path):
            return {"kind": "socket" if path.endswith(".sock") else "link", "target": target}
    names = (name for name in xattr.listxattr(path) if name.startswith(_PREFIX))
    found = {name.removeprefix(_PREFIX): os.fsdecode(xattr.getxattr(path, name)) for name in names}
    fields = {name: int(value) if name in _COUNTS else value for name, value in found.items()}
    return fields or {"kind": "other"}


def run(args: argparse.Namespace) -> int:
    instance = require()
    full = inside(instance, args.path)
    if args.action == "info":
        show_fields(args, _attributes(full))
    elif args.action == "type":
        kind = _attributes(full)["kind"]
        show_result(args, {"kind": kind}, kind)
    else:
        problems = [str(problem) for problem in problems_at(instance, full)]
        if args.json:
            show_json({"ok": not problems, "problems": problems})
        else:
            if problems:
                warn("\n".join(problems))
            else:
                say("ok")
        return 2 if problems else 0
    return 0
