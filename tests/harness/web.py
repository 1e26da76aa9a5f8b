"""A web server on loopback that records what it is asked."""

import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

BLOCK = bytes(range(256)) * 4096


def read_body(handler):
    if handler.headers["Transfer-Encoding"] != "chunked":
        return handler.rfile.read(int(handler.headers["Content-Length"] or 0))
    pieces = []
    while size := int(handler.rfile.readline(), 16):
        pieces.append(handler.rfile.read(size + 2)[:-2])
    handler.rfile.readline()
    return b"".join(pieces)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        """/mib/N gives N MiB, /hang nothing until the client leaves, and any other path `hello`."""
        body = read_body(self)
        self.server.requests.append((self.command, self.path, dict(self.headers), body))
        if self.path == "/hang":
            self.rfile.read(1)
            return
        count = int(self.path[5:]) if self.path.startswith("/mib/") else 0
        blocks = [BLOCK] * count or [b"hello\n"]
        self.send_response(200)
        self.send_header("Content-Length", str(sum(map(len, blocks))))
        self.end_headers()
        with suppress(ConnectionError):
            for block in blocks:
                self.wfile.write(block)

    do_POST = do_GET

    def do_CONNECT(self):
        """Act as a proxy whose every tunnel leads back to this server."""
        self.server.requests.append((self.command, self.path, dict(self.headers), b""))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = socket.SOMAXCONN

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look its name up.
        self.server_address = self.socket.getsockname()


@contextmanager
def serving(address="127.0.0.1"):
    """Yield a server that has `requests`, `port`, and `at`, which is its HOST:PORT."""
    with _Server((address, 0), _Handler) as server:
        server.requests, server.port = [], server.server_address[1]
        server.at = f"{address}:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
