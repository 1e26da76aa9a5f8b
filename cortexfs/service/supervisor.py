"""Keep the mount running, hold the sockets and start services on demand, in place of systemd.

The supervisor uses systemd's protocols (LISTEN_FDS and NOTIFY_SOCKET), so the services work the
same under either.
"""

import os
import socket
import sys
from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.host.files import remove_if_exists
from cortexfs.host.inotify import FolderWatch
from cortexfs.service import cgroups, installation, removal, sockets, status_files
from cortexfs.service.activation import log, run_service
from cortexfs.service.child import run_child
from cortexfs.service.dispatcher import RESTART_SECONDS
from cortexfs.service.instance import Instance, mounted
from cortexfs.service.lifecycle import detach, instance_from
from cortexfs.service.rejection import reject

_MAX_FAILURES = 3
_QUICK_SECONDS = 2
_MOUNT_POLL_SECONDS = 0.05


def _reject_waiting(listener: socket.socket, instance: Instance) -> None:
    """Send an error to every client that waits for a service that cannot start."""
    error = CtxError("ECONNREFUSED", "the service fails at its start", f"see {instance.log}")
    listener.setblocking(False)
    with suppress(OSError):
        while True:
            reject(listener.accept()[0], error)


async def _activate(instance: Instance, path: str, module: str, arguments: list[str]) -> None:
    """Listen on `path`, and run `module` whenever a connection or unfinished work is waiting."""

    def has_unfinished_work() -> bool:
        # In a shared instance the child is a dispatcher, which restarts each user's runtime.
        is_runtime = bool(arguments) and not instance.shared
        return is_runtime and status_files.take_unfinished(instance.status_folder(), arguments[0])

    with sockets.listen(path, 0o666 if instance.shared else 0o600) as listener:
        try:
            failures = 0
            while True:
                if has_unfinished_work():
                    await trio.sleep(RESTART_SECONDS)
                else:
                    await trio.lowlevel.wait_readable(listener)
                # As with After= in the units, no service starts while the state is being migrated.
                while instance.root not in mounted():
                    await trio.sleep(_MOUNT_POLL_SECONDS)
                log.debug("waking %s for a connection to %s", module, path)
                started = trio.current_time()
                failed = await run_child(module, [*arguments, *instance.flags()], [listener]) > 0
                quickly = trio.current_time() - started < _QUICK_SECONDS
                failures = failures + 1 if failed and quickly else 0
                if failures >= _MAX_FAILURES:
                    _reject_waiting(listener, instance)
        finally:
            remove_if_exists(path)


async def _hold_sockets(instance: Instance) -> None:
    """Keep a listener for the gateway and for each object in the mount's list."""
    held: dict[str, trio.CancelScope] = {}
    # An instance with one user needs no dispatcher.
    agent, gateway = ("dispatcher", "dispatcher") if instance.shared else ("main", "gateway")
    locks: dict[str, trio.Lock] = {}

    async def hold(key: str, path: str, scope: trio.CancelScope) -> None:
        with scope:
            # If an object is created again, wait for its old runtime to exit.
            async with locks.setdefault(key, trio.Lock()):
                await _activate(instance, instance.socket(path), f"cortexfs.agents.{agent}", [key])

    watch = FolderWatch()
    watch.add(instance.runtime)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_activate, instance, instance.gateway, f"cortexfs.models.{gateway}", [])
        while True:
            wanted = sockets.read_wanted(instance)
            for key in held.keys() - wanted.keys():
                held.pop(key).cancel()
            for key in wanted.keys() - held.keys():
                held[key] = trio.CancelScope()
                nursery.start_soon(hold, key, wanted[key], held[key])
            await watch.changed()


async def _keep_mounted(instance: Instance) -> int:
    """Restart the mount after a crash. Return its status once it exits or cannot start."""
    failures = 0
    while True:
        started = trio.current_time()
        status = await run_child("cortexfs.fs.main", instance.flags())
        # `ctx up` waits until a mount is ready, which is a later one if a migration was cut off.
        if instance.root in mounted() or not os.path.exists(os.environ.get("NOTIFY_SOCKET", "")):
            os.environ.pop("NOTIFY_SOCKET", None)
        failures = failures + 1 if trio.current_time() - started < _QUICK_SECONDS else 0
        if status >= 0 and (status != 70 or failures >= _MAX_FAILURES):
            return status
        log.warning("the mount ended with status %d; starting it again", status)


async def _supervise(instance: Instance) -> int:
    status_files.StatusFile(instance.runtime, "supervisor")
    installation.record(instance.runtime)
    cgroups.claim(instance)
    status = 0
    # The runtimes close their sessions through the mount, so it is stopped only after them.
    mount = trio.CancelScope(shield=True)

    async def run_services() -> None:
        try:
            await _hold_sockets(instance)
        finally:
            mount.cancel()

    async def stop_when_removed() -> None:
        await removal.wait()
        log.warning("CortexFS has been uninstalled, so this instance stops")
        if not instance.separate:
            removal.stop_units(is_system=False, pattern="cortexfs*.timer")
        nursery.cancel_scope.cancel()

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run_services)
            nursery.start_soon(stop_when_removed)
            with mount:
                status = await _keep_mounted(instance)
            nursery.cancel_scope.cancel()
    finally:
        if instance.health() == "dead":
            detach(instance)
    return status


if __name__ == "__main__":
    run_service("supervisor", lambda: _supervise(instance_from(sys.argv[1:])))
