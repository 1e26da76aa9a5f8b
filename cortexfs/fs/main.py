"""The entry point of the mount's process."""

import os
import resource
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

import pyfuse3

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.state_format import FORMAT
from cortexfs.fs import state
from cortexfs.fs.handlers import Operations
from cortexfs.service import status_files
from cortexfs.service.activation import log, run_service
from cortexfs.service.instance import Instance, mounted
from cortexfs.service.lifecycle import detach, instance_from, require_fuse
from cortexfs.service.systemd_protocols import notify


def _move_leftovers(instance: Instance) -> None:
    """Clear away what a program wrote below the bare mountpoint after the mount had gone."""
    root = Path(instance.root)
    if instance.root in mounted() or not os.path.exists(f"{instance.state}/format"):
        return
    tops = list(root.iterdir())
    is_ours = all(top.name in ("home", "shared") and top.is_dir() for top in tops) and all(
        os.path.isdir(f"{instance.state}/tree/{top.name}/{inner.name}")
        for top in tops
        for inner in top.iterdir()
    )
    if tops and is_ours:
        os.makedirs(aside := f"{instance.state}/recovered/{time.time_ns()}", 0o700)
        for top in tops:
            shutil.move(top, aside)
        log.warning("moved what was written to the bare mountpoint to %s", aside)


def _prepare_mountpoint(instance: Instance) -> None:
    if instance.health() == "dead":
        detach(instance)
    require_fuse()
    try:
        os.makedirs(instance.root, exist_ok=True)
        _move_leftovers(instance)
        occupied = os.listdir(instance.root)
    except OSError as error:
        raise CtxError(
            "EACCES" if isinstance(error, PermissionError) else "EINVAL",
            f"cannot use {instance.root} as the mountpoint: {error.strerror}",
            "set CTX_ROOT to an empty directory of yours",
        ) from None
    if occupied:
        cause = f"{instance.root} is not empty, and a mount would hide its files"
        raise invalid(cause, "set CTX_ROOT to an empty directory")


async def _serve(instance: Instance) -> None:
    instance.check()
    instance.make_runtime()
    _prepare_mountpoint(instance)
    stored_format = state.lock_state(instance)
    status_files.StatusFile(instance.runtime, "mount")
    if stored_format < FORMAT:
        from cortexfs.fs.migrate import migrate

        await migrate(instance, stored_format)
    tree = state.open_tree(instance)
    instance.publish()
    # Each file that a client has open takes one of our descriptors too.
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    os.umask(0o022)
    options = {"default_permissions", "subtype=cortexfs", f"fsname={instance.source}"}
    if os.getuid() == 0:
        options.add("allow_other")
    try:
        pyfuse3.init(Operations(instance, tree), instance.root, options)
    except RuntimeError:
        raise CtxError(
            "ENXIO",
            f"the kernel refused a FUSE mount at {instance.root}",
            f"`ctx doctor` looks further; for libfuse's reason see {instance.log}",
        ) from None
    try:
        with suppress(OSError):  # The command that was waiting may have been interrupted.
            notify("READY=1")
        await pyfuse3.main()
    finally:
        pyfuse3.close(unmount=True)


if __name__ == "__main__":
    run_service("mount", lambda: _serve(instance_from(sys.argv[1:])))
