"""Starting and stopping a user's instance."""

import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from cortexfs.abi.errors import CtxError, code_of, invalid
from cortexfs.abi.text import one_line
from cortexfs.service import sockets, status_files
from cortexfs.service.instance import FLAGS, Instance, locate, mounted

# All that the services inherit. Anything else could be somebody's key.
_INHERITED = {
    *("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
}
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PATIENCE_SECONDS = 30


def instance_from(arguments: list[str]) -> Instance:
    """The instance of a service: the environment's directories, and what `flags` gave."""
    found = locate()
    flags = (f"--{flag}" in arguments for flag in FLAGS)
    return Instance(found.root, found.state, found.runtime, *flags)


def fusermount() -> str:
    program = shutil.which("fusermount3", path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")
    if not program:
        raise CtxError("ENXIO", "fusermount3 is not installed", "install the fuse3 package")
    return program


def detach(instance: Instance) -> str:
    """Take our mount off, even while a shell stands in it. Returns why not, if it failed."""
    done = subprocess.run([fusermount(), "-uz", instance.root], capture_output=True, check=False)
    reason = one_line(done.stderr.decode(errors="replace")) or "fusermount3 failed"
    return reason if done.returncode else ""


def supervisor_pid(instance: Instance) -> int | None:
    return status_files.read(instance.runtime, "supervisor").get("pid")


@contextmanager
def exclusively(instance: Instance) -> Iterator[None]:
    """Make `ctx up` and `ctx down` take turns."""
    instance.check()
    instance.make_runtime()
    fd = status_files.hold(f"{instance.runtime}/turn", wait=True)
    try:
        yield
    finally:
        os.close(fd)


def _refuse_foreign_mount(instance: Instance) -> None:
    holder = mounted().get(instance.root)
    if holder and holder[0] != instance.runtime and instance.health() == "ready":
        raise invalid(
            f"another CortexFS instance is mounted at {instance.root}",
            "use it by unsetting CTX_STATE and CTX_RUNTIME, or choose another CTX_ROOT",
        )


def start(instance: Instance) -> bool:
    """Return once the mount is ready; False if it already was. Call under `exclusively`."""
    _refuse_foreign_mount(instance)
    if supervisor_pid(instance) and instance.health() == "ready":
        return False
    for root, (runtime, _) in mounted().items():
        if runtime == instance.runtime and root != instance.root:
            raise invalid(
                f"this state directory is already mounted at {root}",
                "unset CTX_ROOT to use that instance, or set CTX_STATE for a separate one",
            )
    stop(instance)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify,
        open(instance.log, "ab") as log,
        sockets.short(f"{instance.runtime}/notify") as address,
    ):
        with suppress(FileNotFoundError):
            os.unlink(address)
        notify.bind(address)
        environment = {key: value for key, value in os.environ.items() if key in _INHERITED}
        environment |= instance.environment()
        # The system's first: a project's bin folder may be on PATH, and an agent can write there.
        environment["PATH"] = f"{SYSTEM_PATH}:{environment.get('PATH', '')}".rstrip(":")
        environment["NOTIFY_SOCKET"] = address.replace("self", str(os.getpid()))
        module = "cortexfs.service.supervisor"
        logged = log.tell()
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-m", module, *instance.flags()],
            env=environment,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            umask=0o022,
        )
        ended = os.pidfd_open(supervisor.pid)
        ready = set(select.select([notify.fileno(), ended], [], [], _PATIENCE_SECONDS)[0]) - {ended}
        os.close(ended)
    if ready:
        supervisor.returncode = 0  # It outlives us by design; keep Popen from warning of that.
        return True
    supervisor.terminate()
    status = supervisor.wait()
    with open(instance.log, errors="replace") as file:
        file.seek(logged)
        cause, *remedy = file.read().splitlines()[-2:] or ["the mount did not come up in time"]
    raise CtxError(code_of(status, "ENXIO"), cause, "".join(remedy))


def _end(pid: int) -> None:
    with suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            for how in (signal.SIGTERM, signal.SIGKILL):
                signal.pidfd_send_signal(handle, how)
                if select.select([handle], [], [], _PATIENCE_SECONDS)[0]:
                    break
        finally:
            os.close(handle)


def stop(instance: Instance) -> bool:
    """Leave no process and no mount; False if there was none. Call under `exclusively`."""
    _refuse_foreign_mount(instance)
    found = instance.root in mounted()
    if pid := supervisor_pid(instance):
        found = True
        _end(pid)
    # The children of a killed supervisor are leaving on their own; see them out.
    for folder in (instance.live(), instance.runtime):
        for state in status_files.read_all(folder).values():
            _end(state["pid"])
    while instance.root in mounted():
        if (reason := detach(instance)) and instance.root in mounted():
            remedy = f"as root, run: umount -l {shlex.quote(instance.root)}"
            raise CtxError("EBUSY", f"cannot unmount {instance.root}: {reason}", remedy)
    return found
