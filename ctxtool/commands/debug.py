"""Switch the services' debug logging on or off.

While it is on, running services log a line for each wake, provider attempt, sandbox start and tool
call. The command prints the current state and where the log is.
"""

import argparse
from pathlib import Path

from cortexfs.abi.errors import CtxError
from cortexfs.service.instance import require
from ctxtool.common.printing import add_json, show_fields


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("state", nargs="?", choices=("on", "off"), help="default: change nothing")
    add_json(parser)


def run(args: argparse.Namespace) -> None:
    instance = require()
    flag = Path(instance.debug_flag)
    try:
        if args.state == "on":
            flag.touch()
        elif args.state == "off":
            flag.unlink(missing_ok=True)
    except PermissionError:
        cause = f"you may not switch debug logging, because you cannot write to {instance.runtime}"
        remedy = f"run it as the instance's owner, such as with: sudo ctx debug {args.state}"
        raise CtxError("EACCES", cause, remedy) from None
    show_fields(args, {"debug": "on" if flag.exists() else "off", "log": instance.log})
