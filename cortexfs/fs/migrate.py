"""Run the migrations that the state directory needs, before the mount serves it.

The mount does this itself, since it holds the state's lock, and since unit files that an older
version installed start nothing else. Each function runs in a child process, so the mount imports
none of them, and root can become the user whose files are converted.
"""

import errno
import os
import socket
from contextlib import suppress

import trio

from cortexfs.abi import state_format
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.text import one_line
from cortexfs.fs import state
from cortexfs.host.identity import Identity
from cortexfs.service import lifecycle
from cortexfs.service.activation import log
from cortexfs.service.child import run_child
from cortexfs.service.instance import Instance
from cortexfs.service.systemd_protocols import notify

_MAX_ERROR_BYTES = 8192
_MAX_WIDTH = 500


def _tell(message: str) -> None:
    """Send a message to systemd or to `ctx up`, which may have stopped waiting."""
    with suppress(OSError):
        notify(message)


async def _extend_timeout() -> None:
    while True:
        _tell(f"EXTEND_TIMEOUT_USEC={lifecycle.TIMEOUT_SECONDS * 1_000_000}")
        await trio.sleep(lifecycle.TIMEOUT_SECONDS / 10)


def _users(instance: Instance) -> list[int]:
    """Return the users who have files. Anyone who has looked at their home has an empty folder."""
    found = []
    with suppress(FileNotFoundError), os.scandir(f"{instance.state}/user") as entries:
        for entry in entries:
            if not (entry.name.isdecimal() and entry.is_dir()):
                continue
            if os.getuid() not in (0, int(entry.name)):
                remedy = f"move it out of {instance.state}"
                raise invalid(f"{entry.path} is another user's", remedy)
            if os.listdir(entry.path):
                found.append(int(entry.name))
    return sorted(found)


async def _run_function(instance: Instance, function: str, folder: str, uid: int) -> None:
    identity = None
    if uid != os.getuid():
        identity = Identity.of_user(uid)
        # The last start may have been without --shared. `open_tree` sets the modes again.
        for above in (instance.state, f"{instance.state}/user"):
            os.chmod(above, 0o711)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        arguments = [folder, function, *instance.flags()]
        status = await run_child("cortexfs.migrations.main", arguments, [theirs], identity)
        if status == 0:
            return
        try:
            written = ours.recv(_MAX_ERROR_BYTES, socket.MSG_DONTWAIT).decode(errors="replace")
        except BlockingIOError:
            written = ""
    # Another user's process may have written this, and root's terminal will show it.
    cause, _, remedy = written.partition("\n")
    cause, remedy = one_line(cause, _MAX_WIDTH), one_line(remedy, _MAX_WIDTH)
    if not cause:
        cause = f"it ended with status {status}"
        if status < 0:
            cause = f"it was killed by signal {-status}"
        remedy = f"see {instance.log}"
    raise invalid(f"in {folder}: {cause}", remedy)


async def _run_migration(instance: Instance, migration: state_format.Migration) -> None:
    users = _users(instance) if migration.for_user else []
    if migration.for_instance:
        await _run_function(instance, migration.for_instance, instance.state, os.getuid())
    for uid in users:
        log.info("migrating %s", instance.private(uid))
        await _run_function(instance, migration.for_user, instance.private(uid), uid)


async def _run_pending(instance: Instance, stored_format: int) -> None:
    pending = state_format.pending(stored_format)
    last_of_format = {migration.to_format: migration for migration in pending}
    for migration in pending:
        target = migration.to_format
        progress = f"migrating the state to format {target} ({migration.name})"
        log.info(progress)
        _tell(f"STATUS={progress}")
        try:
            await _run_migration(instance, migration)
            if migration is last_of_format[target]:
                state.write_format(instance.state, target)
        except (CtxError, OSError) as error:
            failure = explain(error)
            cause = f"{progress} failed: {failure.cause}"
            again = lifecycle.start_command(instance)
            remedy = f"{failure.remedy or 'fix that'}; then run `{again}`, which resumes it"
            _tell(f"STATUS={cause}; {remedy}\nERRNO={errno.EINVAL}")
            # After this exit status, neither systemd nor the supervisor starts the mount again.
            raise invalid(cause, remedy) from None
    _tell("STATUS=")


async def migrate(instance: Instance, stored_format: int) -> None:
    """Bring the state directory to the current format. The caller must hold its lock."""
    if lifecycle.supervisor_pid(instance) and "NOTIFY_SOCKET" not in os.environ:
        # The supervisor is replacing a mount that crashed, and the old version's agents still run.
        remedy = f"start it again: {lifecycle.start_command(instance)}"
        raise invalid("CortexFS was upgraded while it was running", remedy)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_extend_timeout)
        await _run_pending(instance, stored_format)
        nursery.cancel_scope.cancel()
