"""Stop the instance and unmount it, keeping its state."""

import argparse
import os

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import say
from cortexfs.service import lifecycle, units
from cortexfs.service.instance import locate


def run(args: argparse.Namespace) -> None:
    instance = locate()
    if instance.shared and os.getuid() != 0:
        cause = f"the instance at {instance.root} is the whole machine's"
        raise CtxError("EPERM", cause, "only root can take it down")
    if instance.managed:
        was_up = True
        units.systemctl(instance, "stop", units.MOUNT)
    else:
        with lifecycle.lifecycle_lock(instance):
            was_up = lifecycle.stop(instance)
    say(f"CortexFS {'is now' if was_up else 'was already'} down at {instance.root}")
