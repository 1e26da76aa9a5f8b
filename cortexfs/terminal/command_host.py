"""The first process of a sandbox that is started for one command, as by `ctx run`.

Each command waits for this module's imports, and `socket`, `signal`, `typing` and `contextlib`
would take twice as long as Python's own start. So it uses the built-in modules below them. It loads
the rest of ctxterm only when a tool is called or someone attaches.

The runtime asks for a Unix socket, as it asks for TCP ones, and sends a `CommandSpec` on it. A
monitor process then makes the command's pipes and terminal, passes their outer ends back, and
reports each stop and the exit. Nothing of the user's is passed in: through /proc, a descriptor
for reading a file or a pipe can be opened again for writing.
"""

import _signal as signal
import _socket as socket
import fcntl
import gc
import marshal
import os
import select
import termios

from cortexfs.host import own_process
from cortexfs.host.runtime_sockets import send_descriptors, supply_socket, take_connections

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from cortexfs.terminal.command_spec import CommandSpec

# A report is one of these, and then a byte with the status or the signal.
EXITED, KILLED, STOPPED = b"x", b"k", b"s"
# The streams come with one of these.
STARTED, NOT_STARTED = b".", b"!"
_IUTF8 = 0o40000
# Any other byte from the runtime is a signal's number.
TO_FOREGROUND, TO_BACKGROUND = 0, 255
# A terminal or a shell sends these to a whole job. The others go to one process.
_JOB_SIGNALS = (signal.SIGINT, signal.SIGQUIT, signal.SIGTSTP, signal.SIGHUP, signal.SIGCONT)


def _add_missing(settings: "dict[str, Any]", defaults: "dict[str, Any]") -> None:
    for key, value in defaults.items():
        if isinstance(value, dict) and isinstance(settings.get(key), dict):
            _add_missing(settings[key], value)
        elif not settings.get(key):
            settings[key] = value


def _add_defaults(path: str, defaults: "dict[str, Any]") -> None:
    import json
    from contextlib import suppress

    old = "{}"
    with suppress(FileNotFoundError), open(path) as file:
        old = file.read()
    _add_missing(settings := json.loads(old), defaults)
    if settings != json.loads(old):
        # Other sandboxes of the agent share this home, and their process ids repeat.
        with open(f"{path}.{os.urandom(4).hex()}", "x") as file:
            json.dump(settings, file, indent=2)
        os.replace(file.name, path)


def _write_files(spec: "CommandSpec") -> None:
    """Write the program's files from inside, where a link that the agent left leads nowhere."""
    from contextlib import suppress

    for path, text in spec["files"].items():
        with suppress(OSError):  # The workspace may be read-only.
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(path, "w", encoding="utf-8", errors="replace") as file:
                file.write(text)
    for path, defaults in spec["json_defaults"].items():
        with suppress(OSError, ValueError, AttributeError):  # The program reports a damaged file.
            _add_defaults(path, defaults)


def _execute(
    spec: "CommandSpec", inner: list[int], terminal: int | None, failed: int
) -> "NoReturn":
    name, status = spec["words"][0], 126
    try:
        os.setpgid(0, 0)
        if terminal is not None and spec["is_foreground"]:
            os.tcsetpgrp(terminal, os.getpid())
        for number, fd in enumerate(inner):
            os.dup2(fd, number)
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        own_process.offer_to_oom_killer()
        if spec["files"] or spec["json_defaults"]:
            _write_files(spec)
        os.umask(spec["umask"])
        os.chdir(spec["cwd"])
        if module := spec.get("last_step"):
            spec["words"] = __import__(module, fromlist=["*"]).last_step(spec["words"])
        changed = {**os.environ, "PWD": spec["cwd"], **spec["variables"]}
        variables = {key: value for key, value in changed.items() if value is not None}
        try:
            os.execvpe(name, spec["words"], variables)
        except FileNotFoundError:
            status = 127
            raise OSError(0, "command not found in the sandbox") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "") or str(error)
        os.write(2, b"ctx run: %s: %s\n" % (name, reason.encode()))
        os.write(failed, NOT_STARTED)
    finally:
        os._exit(status)


def _open_streams(spec: "CommandSpec") -> tuple[list[int], list[int], int | None]:
    """Return the command's three streams, their outer ends, and its terminal if it has one.

    The outer ends are the terminal's master, if there is one, and then one for each pipe.
    """
    inner: list[int] = []
    outer, terminal = [], None
    if "terminal" in spec["streams"]:
        master, terminal = os.openpty()
        outer.append(master)
        fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
        if spec["modes"]:
            fcntl.ioctl(terminal, termios.TCSETS, spec["modes"].ljust(64, b"\0"))
        else:
            flags, *others = termios.tcgetattr(terminal)
            termios.tcsetattr(terminal, termios.TCSANOW, [flags | _IUTF8, *others])
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, spec["size"].ljust(8, b"\0"))
    for number, kind in enumerate(spec["streams"]):
        if kind == "pipe":
            reading, writing = os.pipe()
            inner.append(writing if number else reading)
            outer.append(reading if number else writing)
        else:
            inner.append(terminal if terminal is not None and kind == "terminal" else inner[-1])
    return inner, outer, terminal


def _deliver(request: int, pid: int, terminal: int | None) -> None:
    try:
        if request in (TO_FOREGROUND, TO_BACKGROUND):
            if terminal is not None:
                os.tcsetpgrp(terminal, pid if request == TO_FOREGROUND else os.getpid())
        elif request in _JOB_SIGNALS:
            os.killpg(pid, request)
        else:
            os.kill(pid, request)
    except OSError:
        pass  # The command has ended.


def _monitor(control: socket.socket) -> None:
    """Lead the command's session. Without a parent in it, the kernel would ignore Ctrl-Z."""
    # marshal takes a short read for the end. The buffer swallows nothing: signals follow our reply.
    with open(control.fileno(), "rb", closefd=False) as file:
        spec: CommandSpec = marshal.load(file)
    os.setsid()
    signal.signal(signal.SIGTTOU, signal.SIG_IGN)
    inner, outer, terminal = _open_streams(spec)
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda number, frame: None)
    failure, failed = os.pipe()
    if not (pid := os.fork()):
        _execute(spec, inner, terminal, failed)
    os.close(failed)
    try:  # noqa: SIM105
        os.setpgid(pid, pid)
    except OSError:
        pass  # The child does the same, and either may be first.
    outcome = os.read(failure, 1) if spec.get("confirms_start") else b""
    send_descriptors(control, outcome or STARTED, outer)
    for fd in {*inner, *outer} - {terminal or -1}:
        os.close(fd)
    while True:
        if control.fileno() in select.select([control.fileno(), woken], [], [])[0]:
            if not (request := control.recv(1)):
                return
            _deliver(request[0], pid, terminal)
        elif os.read(woken, 64) and (found := os.waitpid(pid, os.WNOHANG | os.WUNTRACED))[0]:
            if os.WIFSTOPPED(found[1]):
                control.sendall(STOPPED + bytes([os.WSTOPSIG(found[1])]))
            else:
                code = os.waitstatus_to_exitcode(found[1])
                control.sendall((KILLED if code < 0 else EXITED) + bytes([abs(code)]))


def _start_monitor(requests: socket.socket, private: socket.socket) -> None:
    ours, theirs = socket.socketpair()
    if not os.fork():
        try:
            for unused in (requests, private, theirs):
                unused.close()
            _monitor(ours)
        finally:
            os._exit(0)
    send_descriptors(requests, b".", [theirs.fileno()])
    ours.close()
    theirs.close()


def main() -> None:
    gc.disable()  # A collection would copy each page that a fork shares. ctxterm turns it on.
    connection, requests = (socket.socket(fileno=fd) for fd in take_connections())
    connection.sendall(b'{"op":"ready"}\n')
    watched = [requests]
    # Frames wait until the command has started, since forking is safe only before any thread.
    while requests in select.select(watched, [], [])[0]:
        if not (family := requests.recv(1)):
            return
        if family[0] == socket.AF_UNIX:
            _start_monitor(requests, connection)
            watched = [requests, connection]
        else:
            supply_socket(requests, family)
            import warnings  # noqa: F401 (`execvpe` loads it, and now nobody waits.)
    from cortexfs.terminal.main import serve_terminal

    serve_terminal([connection.detach(), requests.detach()])
