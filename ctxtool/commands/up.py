"""Mount CortexFS, and return when it is ready.

It does nothing if the mount is already up, and recovers a mount that has died. After an upgrade, it
replaces the running instance, and first migrates a state directory of an older format.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.service import installation
from cortexfs.service.instance import locate
from cortexfs.service.lifecycle import supervisor_pid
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
    is_stale = instance.health() == "ready" and installation.is_stale(instance.runtime)
    if not bring_up(instance):
        say(f"CortexFS is already up at {instance.root}")
    elif is_stale:
        say(f"CortexFS was restarted after an upgrade, and is up at {instance.root}")
    else:
        say(f"CortexFS is up at {instance.root}")
