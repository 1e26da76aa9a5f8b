"""Internal: all that runs in the caller's process when a model or agent file is executed.

It starts under `python -IS` and imports builtin modules alone, since `json` and `socket` would
triple its cost. A warm service parses the arguments and tells it what to read and print; the
other side is `cortexfs.service.relay_server`. A frame is one letter, four bytes of length,
and data.
"""

import _socket
import posix
import select
import sys

# It tells a relay from a JSON client: no JSON text starts with it, in any encoding.
HELLO = b"\xc0"
STDOUT, STDERR, EXIT, DATA, FAILED = b"o", b"e", b"x", b"d", b"!"
READ_STDIN, READ_FILE, ASK, REDIRECT, OPEN_REPL = b"i", b"f", b"a", b"r", b"c"
# Beside the numbers of the streams that are terminals: standard input is /dev/null.
NO_INPUT = b"n"

_NULL_DEVICE = posix.makedev(1, 3)
_FILE_FLAGS = (b"-a", b"--schema")
LIMIT = 16 * 1024 * 1024
# What a service may learn of the caller's environment: where its toolchains are, never a key.
ENVIRONMENT = (
    *("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION"),
    *("CARGO_HOME", "RUSTUP_HOME", "GOROOT", "GOPATH", "HOME", "LANG", "TZ"),
)


def environment() -> dict[str, str]:
    """Those variables, for a client that speaks to a service without the relay."""
    import os

    return {name: os.environ[name] for name in ENVIRONMENT if name in os.environ}


def _write(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[posix.write(fd, view) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _leave(status: int, message: str = "") -> None:
    try:
        if message:
            _write(2, message.encode("utf-8", "surrogateescape") + b"\n")
    finally:
        posix._exit(status)


def _encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def _read_all(fd: int) -> bytes:
    """To the end, or just past the limit so that the service can refuse it."""
    pieces, size = [], 0
    while size <= LIMIT:
        select.select([fd], [], [])
        if not (piece := posix.read(fd, 1 << 20)):
            break
        pieces.append(piece)
        size += len(piece)
    return b"".join(pieces)


def _read_stdin() -> bytes:
    try:
        if posix.isatty(2) and not select.select([0], [], [], 2)[0]:
            _write(2, b"waiting for the end of standard input (-n skips it)\n")
        return _read_all(0)
    except OSError as error:
        if error.errno == 9:  # EBADF: a closed stdin is an empty one.
            return b""
        raise


def _read_file(path: bytes) -> bytes:
    """A service may run as another user, so it gets only what -a or --schema names."""
    words = [_encoded(word) for word in sys.argv[1:]]
    named = [word for at, word in enumerate(words[1:]) if words[at] in _FILE_FLAGS]
    joined = [flag + glue + path for flag in _FILE_FLAGS for glue in (b"", b"=")]
    if path not in named and not any(word in joined for word in words):
        raise PermissionError(13, "the command line does not name it")
    return _read_all(posix.open(path, posix.O_RDONLY))


def _ask(question: bytes, server: _socket.socket) -> bytes:
    terminal = posix.open("/dev/tty", posix.O_RDWR)
    try:
        import termios

        termios.tcflush(terminal, termios.TCIFLUSH)  # What was typed ahead is no answer.
        _write(terminal, question)
        # If the service speaks first, the question has lapsed.
        if terminal not in select.select([terminal, server.fileno()], [], [])[0]:
            _write(terminal, b"\n")
            return b""
        return posix.read(terminal, 4096)
    finally:
        posix.close(terminal)


def _connect(address: bytes) -> _socket.socket:
    folder, _, name = address.rpartition(b"/")
    for _ in range(500):  # The socket of an object that was only just made may need a moment.
        server = _socket.socket(_socket.AF_UNIX)
        try:
            # An address holds only 107 bytes, so go by the folder's descriptor.
            server.connect(b"/proc/self/fd/%d/%s" % (posix.open(folder, posix.O_PATH), name))
            return server
        except (FileNotFoundError, ConnectionRefusedError):
            server.close()
            select.select([], [], [], 0.01)
    raise ConnectionRefusedError


def _send(server: _socket.socket, kind: bytes, data: bytes) -> None:
    try:
        server.sendall(kind + len(data).to_bytes(4, "big") + data)
    except BrokenPipeError:
        return  # The next read tells why the service has gone.


def _hello(path: str) -> bytes:
    try:
        directory = posix.getcwdb()
    except OSError:
        directory = b""
    terminals = b"".join(b"%d" % fd for fd in (0, 1, 2) if posix.isatty(fd))
    terminals += NO_INPUT if posix.fstat(0).st_rdev == _NULL_DEVICE else b""
    variables = [posix.environ.get(name.encode(), b"") for name in ENVIRONMENT]
    return b"\0".join([path.encode(), directory, terminals, *variables, *map(_encoded, sys.argv)])


def _obey(server: _socket.socket, kind: bytes, data: bytes, repl: list[str]) -> None:
    if kind in (STDOUT, STDERR):
        _write(1 if kind == STDOUT else 2, data)
    elif kind == EXIT:
        _leave(data[0])
    elif kind == OPEN_REPL:
        posix.execv(repl[0], repl)
    else:
        try:
            if kind == READ_STDIN:
                answer = _read_stdin()
            else:
                answer = _read_file(data) if kind == READ_FILE else _ask(data, server)
        except OSError as error:
            _send(server, FAILED, b"%d" % (error.errno or 5))
        else:
            _send(server, DATA, answer)


def _turned_away(frame: bytes) -> None:
    """A door reads nothing, so it refuses with an error event whoever knocked."""
    import json

    from cortexfs.abi import errors, text

    error = json.loads(frame)
    _leave(errors.exit_status(error["code"]), text.escape(error["message"]))


def _converse(server: _socket.socket, repl: list[str]) -> bytes:
    """Do as the service says. Returns only with the address of another service to ask."""
    watch = select.poll()
    watch.register(server, select.POLLIN)
    watch.register(1, 0)  # Errors alone: a reader that has left cancels the work at once.
    pending = b""
    while True:
        if any(fd == 1 for fd, _ in watch.poll()):
            raise BrokenPipeError
        if not (received := server.recv(1 << 18)):
            raise ConnectionResetError
        pending += received
        if pending.startswith(b"{"):
            _turned_away(pending)
        while len(pending) >= (end := 5 + int.from_bytes(pending[1:5], "big")):
            kind, data, pending = pending[:1], pending[5:end], pending[end:]
            if kind == REDIRECT:
                return data
            _obey(server, kind, data, repl)


def _interrupt(server: _socket.socket | None) -> None:
    """Give the service a moment to end the work, so that it has ended when we have."""
    try:
        if server:
            server.shutdown(_socket.SHUT_WR)
            while select.select([server], [], [], 2)[0] and server.recv(1 << 18):
                pass
    finally:
        _leave(130)


def main(path: str, address: str, ctx: str) -> None:
    server = None
    try:
        # A closed standard descriptor must not be taken by our socket.
        while posix.open("/dev/null", posix.O_RDWR) < 3:
            pass
        place = _encoded(address)
        while True:
            server = _connect(place)
            _send(server, HELLO, _hello(path))
            place = _converse(server, [ctx, "repl", path, *sys.argv[1:]])
            server.close()
    except (KeyboardInterrupt, BrokenPipeError):
        _interrupt(server)
    except ConnectionError:
        _leave(69, f"the service behind {path} is not answering\nlook for the cause: ctx doctor")
    except PermissionError:
        _leave(13, f"{path} belongs to another user's instance\nstart your own: ctx up")
    except OSError as error:
        _leave(1, f"cannot write the answer: {error.strerror}")
