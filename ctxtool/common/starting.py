"""Start the instance, and resume users' guards and jobs afterwards.

Run as a program, this module resumes the work of the current user.
"""

import os
import subprocess
import sys
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.host.console import warn
from cortexfs.host.identity import Identity
from cortexfs.service import installation, lifecycle, units
from cortexfs.service.instance import Instance, require, user_state

_RESUME_TIMEOUT = 30


def resume_own_work(instance: Instance) -> None:
    """Restart this user's guard, wake the agents that have waiting jobs, and repair adapters."""
    from cortexfs.guard import client
    from cortexfs.inbox import jobs

    try:
        client.wake(instance)
    except (CtxError, OSError) as error:  # The rest of the instance works without it.
        warn(f"the guard is not watching: {error}")
    jobs.wake_all(instance)
    units.start_enabled_timers()
    if os.path.exists(f"{user_state()}/adapters.json"):
        from ctxtool.common.adapting import repair_all

        with suppress(CtxError, OSError):
            repair_all(instance)


def resume_work_of_all_users(instance: Instance) -> None:
    """Resume the guard and the jobs of every user of the instance.

    Each user's part runs as that user, because it reads files that the user controls.
    """
    resume_own_work(instance)
    homes = os.listdir(f"{instance.root}/home") if instance.shared else []
    for uid in {int(name) for name in homes} - {os.getuid()}:
        user = Identity.of_user(uid)
        with suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                [sys.executable, "-I", "-m", __name__],
                env=instance.environment() | {"HOME": user.home},
                cwd="/",
                user=uid,
                group=user.gid,
                extra_groups=user.groups,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                timeout=_RESUME_TIMEOUT,
            )


def bring_up(instance: Instance) -> bool:
    """Start the instance, or replace a stale one. Return False if it was already up."""
    is_ours = not instance.managed and not (instance.shared and os.getuid() != 0)
    if not is_ours and instance.health() == "ready":
        if instance.shared and os.getuid() != 0:
            installation.require_current(instance.runtime)
        if not installation.is_stale(instance.runtime):
            return False
    if instance.managed or units.runs_for_user(instance):
        units.restart_mount(instance._replace(managed=True))
        return True
    with lifecycle.lifecycle_lock(instance):
        if not lifecycle.start(instance, warn):
            return False
        from cortexfs.bootstrap import bootstrap

        bootstrap(instance, restore=False)
    resume_work_of_all_users(instance)
    return True


def keep_up(instance: Instance) -> None:
    """Start the instance if it is down, or fail if only root can start it."""
    if instance.health() == "ready":
        return
    if instance.shared and os.getuid() != 0:
        remedy = "have root start it: systemctl start cortexfs.service"
        raise CtxError("ENOTCONN", f"CortexFS is not running at {instance.root}", remedy)
    bring_up(instance)


if __name__ == "__main__":
    resume_own_work(require())
