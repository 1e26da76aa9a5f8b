"""Mount CortexFS, and return when it is ready.

It does nothing if the mount is already up, and recovers a mount that has died. It first migrates a
state directory of an older format.
"""

import argparse
import os
from contextlib import suppress

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.state_format import FORMAT
from cortexfs.fs.state import read_format
from cortexfs.host.console import say
from cortexfs.service.instance import locate
from cortexfs.service.lifecycle import start_command, supervisor_pid
from ctxtool.common.starting import bring_up


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shared", action="store_true", help="serve every user (needs root)")


def run(args: argparse.Namespace) -> None:
    instance = locate()
    if args.shared and not instance.shared:
        if os.getuid() != 0:
            raise CtxError("EPERM", "only root can serve other users", "leave out --shared")
        # A mount outlives a killed supervisor for a moment.
        if instance.health() == "ready" and (instance.managed or supervisor_pid(instance)):
            raise CtxError("EEXIST", "CortexFS is already up, for root only", "first run: ctx down")
        instance = instance._replace(shared=True, separate=False)
    if bring_up(instance):
        say(f"CortexFS is up at {instance.root}")
        return
    with suppress(PermissionError):  # Root's state directory may lie in root's home.
        if read_format(instance.state) < FORMAT:
            cause = f"an older version of CortexFS is up at {instance.root}"
            who = "have root run" if instance.shared and os.getuid() != 0 else "run"
            remedy = f"to migrate its state, {who}: ctx down && {start_command(instance)}"
            raise invalid(cause, remedy)
    say(f"CortexFS is already up at {instance.root}")
