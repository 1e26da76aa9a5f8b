"""What follows the mount's start, whether `ctx up` or systemd started it."""

import os
import subprocess
import sys
from contextlib import suppress

from cortexfs.abi.errors import CtxError
from cortexfs.guard import client
from cortexfs.host.console import warn
from cortexfs.host.identity import Identity
from cortexfs.inbox import jobs
from cortexfs.service.instance import Instance, require

_PATIENCE_SECONDS = 30


def wake_own(instance: Instance) -> None:
    """Take up this user's work that a stop cut off."""
    try:
        client.wake(instance)
    except (CtxError, OSError) as error:  # The rest of the instance works without it.
        warn(f"the guard is not watching: {error}")
    jobs.wake_all(instance)


def wake_everyones(instance: Instance) -> None:
    """Each user's part runs as that user, since it reads files that are theirs to shape."""
    wake_own(instance)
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
                timeout=_PATIENCE_SECONDS,
            )


if __name__ == "__main__":
    wake_own(require())
