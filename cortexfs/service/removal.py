"""End an instance whose code has been uninstalled, since no `ctx` is left to do that."""

import subprocess

import trio

from cortexfs.service import installation

POLL_SECONDS = 15.0
# An upgrade removes the code too, for a moment.
_POLLS = 4


async def wait() -> None:
    """Return once the code has been missing for about a minute."""
    missing = 0
    while missing < _POLLS:
        await trio.sleep(POLL_SECONDS)
        missing = missing + 1 if installation.is_removed() else 0


def stop_units(*, is_system: bool, pattern: str) -> None:
    """Stop our units without waiting, since this process may belong to one of them."""
    scope = "--system" if is_system else "--user"
    try:
        subprocess.run(["systemctl", scope, "--no-block", "stop", pattern], capture_output=True)
    except FileNotFoundError:
        return
