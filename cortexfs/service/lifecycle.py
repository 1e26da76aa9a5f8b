"""Start and stop an instance that systemd does not manage."""

import os
import select
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from cortexfs.abi.errors import CtxError, code_of, invalid
from cortexfs.abi.text import one_line
from cortexfs.host import containers, linux
from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.host.files import closing_fd, remove_if_exists
from cortexfs.service import bare_socket, installation, status_files
from cortexfs.service.instance import FLAGS, Instance, locate, mounted

# The only variables that services inherit. Any other could hold a key.
_INHERITED = {
    *("HOME", "PATH", "LANG", "LC_ALL", "LC_CTYPE", "TZ"),
    *("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_RUNTIME_DIR"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("http_proxy", "https_proxy", "all_proxy", "no_proxy"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
}
TIMEOUT_SECONDS = 30
_MAX_MESSAGE_BYTES = 8192


def instance_from(arguments: list[str]) -> Instance:
    """Return a service's instance, from its environment and the flags in `arguments`."""
    found = locate()
    flags = (f"--{flag}" in arguments for flag in FLAGS)
    return Instance(found.root, found.state, found.runtime, *flags)


def start_command(instance: Instance) -> str:
    """Return the command that starts this instance once it is down."""
    if not instance.shared:
        return "ctx up"
    return "systemctl start cortexfs.service" if instance.managed else "ctx up --shared"


def fusermount() -> str:
    """Return the path of fusermount3."""
    program = shutil.which("fusermount3", path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")
    if not program:
        raise CtxError("ENXIO", "fusermount3 is not installed", "install the fuse3 package")
    return program


def require_fuse() -> None:
    """Raise, with the remedy, unless this user can make a FUSE mount."""
    fusermount()
    if os.access("/dev/fuse", os.R_OK | os.W_OK):
        return
    if os.path.exists("/dev/fuse"):
        raise CtxError("ENXIO", "this user may not open /dev/fuse", "as root: chmod 666 /dev/fuse")
    remedy = containers.REMEDY if containers.is_container() else "as root: modprobe fuse"
    raise CtxError("ENXIO", "there is no /dev/fuse", remedy)


def detach(instance: Instance) -> str:
    """Unmount lazily, even if the mount is in use. Return the reason for a failure, or ""."""
    result = subprocess.run([fusermount(), "-uz", instance.root], capture_output=True, check=False)
    reason = one_line(result.stderr.decode(errors="replace")) or "fusermount3 failed"
    return reason if result.returncode else ""


def supervisor_pid(instance: Instance) -> int | None:
    return status_files.read(instance.runtime, "supervisor").get("pid")


@contextmanager
def lifecycle_lock(instance: Instance) -> Iterator[None]:
    """Hold the lock that keeps `ctx up` and `ctx down` from running at once."""
    instance.check()
    instance.make_runtime()
    with closing_fd(status_files.acquire_lock(f"{instance.runtime}/turn", wait=True)):
        yield


def _refuse_foreign_mount(instance: Instance) -> None:
    holder = mounted().get(instance.root)
    if holder and holder[0] != instance.runtime and instance.health() == "ready":
        raise invalid(
            f"another CortexFS instance is mounted at {instance.root}",
            "use it by unsetting CTX_STATE and CTX_RUNTIME, or choose another CTX_ROOT",
        )


def _wait_until_ready(
    notify: socket.socket, supervisor: subprocess.Popen[bytes], on_status: Callable[[str], None]
) -> bool:
    """Read the mount's messages. Return False if the supervisor ends first.

    A migration keeps sending messages, so only silence raises TimeoutError.
    """
    with closing_fd(linux.pidfd_open(supervisor.pid)) as ended:
        while readable := select.select([notify.fileno(), ended], [], [], TIMEOUT_SECONDS)[0]:
            if readable == [ended]:
                return False
            lines = notify.recv(_MAX_MESSAGE_BYTES).decode(errors="replace").splitlines()
            fields = dict(line.partition("=")[::2] for line in lines)
            if "READY" in fields:
                return True
            if fields.get("STATUS") and "ERRNO" not in fields:  # A failure is read from the log.
                on_status(fields["STATUS"])
    raise TimeoutError


def start(instance: Instance, on_status: Callable[[str], None] = lambda status: None) -> bool:
    """Start the instance and wait until it is ready. Return False if it was already running.

    A stale instance is replaced. The caller must hold `lifecycle_lock`.
    `on_status` is told of each migration as it begins.
    """
    _refuse_foreign_mount(instance)
    is_up = supervisor_pid(instance) and instance.health() == "ready"
    if is_up and not installation.is_stale(instance.runtime):
        return False
    for root, (runtime, _) in mounted().items():
        if runtime == instance.runtime and root != instance.root:
            raise invalid(
                f"this state directory is already mounted at {root}",
                "unset CTX_ROOT to use that instance, or set CTX_STATE for a separate one",
            )
    require_fuse()
    stop(instance)
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify,
        open(instance.log, "ab") as log,
        bare_socket.short_address(f"{instance.runtime}/notify") as address,
    ):
        remove_if_exists(address)
        notify.bind(address)
        environment = {key: value for key, value in os.environ.items() if key in _INHERITED}
        environment |= instance.environment()
        # System folders come first, because PATH may hold a project folder that an agent can write.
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
        is_ready = False
        try:
            is_ready = _wait_until_ready(notify, supervisor, on_status)
        except TimeoutError:  # The log's last lines are then no cause.
            cause = f"the mount did not come up in {TIMEOUT_SECONDS} seconds"
            raise CtxError("ETIMEDOUT", cause, f"try again, or see {instance.log}") from None
        finally:
            # Also after Ctrl-C, or the mount would come up later without the rest of `ctx up`.
            if not is_ready:
                supervisor.terminate()
                status = supervisor.wait()
    if is_ready:
        supervisor.returncode = 0  # It is meant to outlive us, so keep Popen from warning.
        return True
    with open(instance.log, errors="replace") as file:
        file.seek(logged)
        cause, *remedy = file.read().splitlines()[-2:] or ["the mount ended at its start"]
    raise CtxError(code_of(status, "ENXIO"), cause, "".join(remedy))


def _terminate(pid: int) -> None:
    with suppress(ProcessLookupError), closing_fd(linux.pidfd_open(pid)) as pidfd:
        for signum in (signal.SIGTERM, signal.SIGKILL):
            linux.pidfd_send_signal(pidfd, signum)
            if select.select([pidfd], [], [], TIMEOUT_SECONDS)[0]:
                break


def stop(instance: Instance) -> bool:
    """Stop every process and unmount. Return False if nothing was running.

    The caller must hold `lifecycle_lock`.
    """
    _refuse_foreign_mount(instance)
    found = instance.root in mounted()
    if pid := supervisor_pid(instance):
        found = True
        _terminate(pid)
    # If the supervisor was killed, its children may still be exiting. Wait for them.
    for folder in (instance.status_folder(), instance.runtime):
        for state in status_files.read_all(folder).values():
            _terminate(state["pid"])
    while instance.root in mounted():
        if (reason := detach(instance)) and instance.root in mounted():
            remedy = f"as root, run: umount -l {shlex.quote(instance.root)}"
            raise CtxError("EBUSY", f"cannot unmount {instance.root}: {reason}", remedy)
    return found
