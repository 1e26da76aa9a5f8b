"""The small client that runs in the caller's process when a model or agent file is executed.

It starts under `python -IS` and imports only built-in modules, since `json` and `socket` would
triple its start-up time. It sends its command line to a running service, which parses it and tells
the relay what to read and print. The other side is `cortexfs.service.relay_server`. A frame is one
letter, a four-byte length, and the data.
"""

import _socket
import posix
import select
import sys

from cortexfs.build_variables import for_builds

# This byte distinguishes a relay from a JSON client: no JSON text starts with it, in any encoding.
HELLO = b"\xc0"
STDOUT, STDERR, EXIT, DATA, FAILED = b"o", b"e", b"x", b"d", b"!"
READ_STDIN, READ_FILE, ASK, REDIRECT, OPEN_REPL = b"i", b"f", b"a", b"r", b"c"
# This follows the numbers of the streams that are terminals, if standard input is /dev/null.
NO_INPUT = b"n"

_NULL_DEVICE = posix.makedev(1, 3)
_FILE_FLAGS = (b"-a", b"--schema")
LIMIT = 16 * 1024 * 1024


def environment() -> dict[str, str]:
    """Return those of this process's variables that a service may be told."""
    import os

    return for_builds(dict(os.environ))


def _write(fd: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[posix.write(fd, view) :]
        except BlockingIOError:
            select.select([], [fd], [])


def _exit_with(status: int, message: str = "") -> None:
    try:
        if message:
            _write(2, message.encode("utf-8", "surrogateescape") + b"\n")
    finally:
        posix._exit(status)


def _encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def _decoded(data: bytes) -> str:
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def _read_all(fd: int) -> bytes:
    """Read to the end, or to just past the limit so that the service can refuse the input."""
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
    """Read a file for the service, but only one that -a or --schema names.

    The service may run as another user.
    """
    words = [_encoded(word) for word in sys.argv[1:]]
    named = [word for at, word in enumerate(words[1:]) if words[at] in _FILE_FLAGS]
    joined = [flag + separator + path for flag in _FILE_FLAGS for separator in (b"", b"=")]
    if path not in named and not any(word in joined for word in words):
        raise PermissionError(13, "the command line does not name it")
    return _read_all(posix.open(path, posix.O_RDONLY))


def _ask(question: bytes, server: _socket.socket) -> bytes:
    terminal = posix.open("/dev/tty", posix.O_RDWR)
    try:
        import termios

        termios.tcflush(terminal, termios.TCIFLUSH)  # Discard what was typed before the question.
        _write(terminal, question)
        # If the service sends something first, it no longer wants the answer.
        if terminal not in select.select([terminal, server.fileno()], [], [])[0]:
            _write(terminal, b"\n")
            return b""
        return posix.read(terminal, 4096)
    finally:
        posix.close(terminal)


def _connect(address: bytes) -> _socket.socket:
    folder, _, name = address.rpartition(b"/")
    for _ in range(500):  # The socket of a new object may not exist yet.
        server = _socket.socket(_socket.AF_UNIX)
        try:
            # An address holds only 107 bytes, so reach the folder through a descriptor.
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
        return  # The next read reports why the service has gone.


def _hello(path: str) -> bytes:
    try:
        directory = posix.getcwdb()
    except OSError:
        directory = b""
    terminals = b"".join(b"%d" % fd for fd in (0, 1, 2) if posix.isatty(fd))
    terminals += NO_INPUT if posix.fstat(0).st_rdev == _NULL_DEVICE else b""
    chosen = for_builds({_decoded(name): _decoded(text) for name, text in posix.environ.items()})
    variables = _encoded("\n".join(map("=".join, chosen.items())))
    return b"\0".join([path.encode(), directory, terminals, variables, *map(_encoded, sys.argv)])


def _handle_frame(server: _socket.socket, kind: bytes, data: bytes, repl: list[str]) -> None:
    if kind in (STDOUT, STDERR):
        _write(1 if kind == STDOUT else 2, data)
    elif kind == EXIT:
        _exit_with(data[0])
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


def _exit_refused(frame: bytes) -> None:
    """Exit with a dispatcher's refusal. It is JSON, since a dispatcher does not read HELLO."""
    import json

    from cortexfs.abi import errors, text

    error = json.loads(frame)
    _exit_with(errors.exit_status(error["code"]), text.escape(error["message"]))


def _handle_frames(server: _socket.socket, repl: list[str]) -> bytes:
    """Carry out the service's instructions. Return only on a redirect, with the new address."""
    poller = select.poll()
    poller.register(server, select.POLLIN)
    poller.register(1, 0)  # Poll for errors only: a closed stdout cancels the work at once.
    pending = b""
    while True:
        if any(fd == 1 for fd, _ in poller.poll()):
            raise BrokenPipeError
        if not (received := server.recv(1 << 18)):
            raise ConnectionResetError
        pending += received
        if pending.startswith(b"{"):
            _exit_refused(pending)
        while len(pending) >= (end := 5 + int.from_bytes(pending[1:5], "big")):
            kind, data, pending = pending[:1], pending[5:end], pending[end:]
            if kind == REDIRECT:
                return data
            _handle_frame(server, kind, data, repl)


def _interrupt(server: _socket.socket | None) -> None:
    """Give the service a moment to cancel the work, so that it has stopped when we exit."""
    try:
        if server:
            server.shutdown(_socket.SHUT_WR)
            while select.select([server], [], [], 2)[0] and server.recv(1 << 18):
                pass
    finally:
        _exit_with(130)


def main(path: str, address: str, ctx: str) -> None:
    """Run the object at `path` through the service at `address`. `ctx` is the path of ctx."""
    server = None
    try:
        # A closed standard descriptor must not be taken by our socket.
        while posix.open("/dev/null", posix.O_RDWR) < 3:
            pass
        target = _encoded(address)
        while True:
            server = _connect(target)
            _send(server, HELLO, _hello(path))
            target = _handle_frames(server, [ctx, "repl", path, *sys.argv[1:]])
            server.close()
    except (KeyboardInterrupt, BrokenPipeError):
        _interrupt(server)
    except ConnectionError:
        _exit_with(
            69, f"the service behind {path} is not answering\nlook for the cause: ctx doctor"
        )
    except PermissionError:
        _exit_with(13, f"{path} belongs to another user's instance\nstart your own: ctx up")
    except OSError as error:
        _exit_with(1, f"cannot write the answer: {error.strerror}")
