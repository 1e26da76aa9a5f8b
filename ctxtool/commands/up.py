"""Mount CortexFS, and return when it is ready.

It is harmless while the mount is up, and recovers one that has died.
"""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.service import lifecycle, units
from cortexfs.service.instance import Instance, locate


def define(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--shared", action="store_true", help="as root: serve every user")


def bring_up(instance: Instance) -> bool:
    """False if it was up already."""
    is_ours = not instance.managed and not (instance.shared and os.getuid() != 0)
    if not is_ours and instance.health() == "ready":
        return False
    if instance.managed or units.runs_for_user(instance):
        units.systemctl(instance._replace(managed=True), "restart", units.MOUNT)
        return True
    with lifecycle.exclusively(instance):
        if not lifecycle.start(instance):
            return False
        from cortexfs.bootstrap import bootstrap
        from ctxtool.common.instance import wake_everyones

        bootstrap(instance, restore=False)
    wake_everyones(instance)
    return True


def keep_up(instance: Instance) -> None:
    if instance.health() == "ready":
        return
    if instance.shared and os.getuid() != 0:
        remedy = "have root start it: systemctl start cortexfs.service"
        raise CtxError("ENOTCONN", f"CortexFS is not running at {instance.root}", remedy)
    bring_up(instance)


def run(args: argparse.Namespace) -> None:
    instance = locate()
    if args.shared and not instance.shared:
        if os.getuid() != 0:
            raise CtxError("EPERM", "only root can serve other users", "leave out --shared")
        if instance.health() == "ready":
            raise CtxError("EEXIST", "it is up for root alone", "first run: ctx down")
        instance = instance._replace(shared=True, separate=False)
    say(f"CortexFS is {'' if bring_up(instance) else 'already '}up at {instance.root}")
