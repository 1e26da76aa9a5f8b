"""A host on loopback that wants a login, and serves pages and git repositories over TLS."""

import base64
import json
import os
import ssl
import subprocess
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote

from cortexfs.abi.hosts import Destination
from cortexfs.sandbox.authority import SandboxAuthority
from harness.web import BLOCK, read_body

TOKEN = "t0ken-that-no-sandbox-may-see"


class Asked(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes
    client_port: int


def basic(user, password=TOKEN):
    return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def _send(self, status, blocks, headers=()):
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", sum(map(len, blocks)))):
            self.send_header(name, str(value))
        self.end_headers()
        for block in blocks if self.command != "HEAD" else ():
            self.wfile.write(block)

    def _git(self, body):
        path, _, query = self.path.partition("?")
        variables = {"GIT_PROJECT_ROOT": str(self.server.folder), "GIT_HTTP_EXPORT_ALL": "1"}
        variables |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        variables |= {"CONTENT_TYPE": self.headers["Content-Type"] or "", "REMOTE_USER": "u"}
        variables |= {"HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or ""}
        variables |= {"GIT_PROTOCOL": self.headers["Git-Protocol"] or "", "PATH": os.defpath}
        done = subprocess.run(["git", "http-backend"], input=body, env=variables, stdout=-1)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        self._send(200, [content], [line.split(": ") for line in head.decode().split("\r\n")])

    def do_GET(self):
        server, body = self.server, read_body(self)
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        server.requests.append(
            Asked(self.command, self.path, headers, body, self.client_address[1])
        )
        path = unquote(self.path.partition("?")[0])
        if not server.accepts(headers):
            self._send(401, [b"sign in\n"], [("WWW-Authenticate", 'Basic realm="private"')])
        elif ".git/" in path:
            self._git(body)
        elif path in server.pages:
            page = server.pages[path]
            if callable(page):
                return page(self)
            kind = "text/html" if path.endswith("/") else "application/json"
            data = page if isinstance(page, bytes) else json.dumps(page).encode()
            self._send(200, [data], [("Content-Type", kind)])
        elif path.startswith("/mib/"):
            self._send(200, [BLOCK] * int(path[5:]))
        else:
            self._send(200 if path in ("/", "/graphql") else 404, [b"hello\n"])
        return None

    do_HEAD = do_POST = do_PUT = do_DELETE = do_TRACE = do_GET


class PrivateHost(ThreadingHTTPServer):
    """`pages` has bytes, JSON or a function of the handler by path. `folder` has repositories."""

    daemon_threads = True

    def __init__(self, folder, address="127.0.0.2", is_tls=True, port=0):
        super().__init__((address, port), _Handler)
        self.folder, self.requests, self.pages = folder, [], {}
        self.accepts = lambda headers: headers.get("authorization") == f"Bearer {TOKEN}"
        self.at = f"{address}:{self.server_address[1]}"
        self.url = f"{'https' if is_tls else 'http'}://{self.at}"
        self._tls, self.authority = None, folder / "authority.pem"
        if is_tls:
            signer = SandboxAuthority("A company")
            self.authority.write_text(signer.pem)
            (own := folder / "own.pem").write_text(
                "".join(signer.certificate_for(Destination(address)))
            )
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.load_cert_chain(own)
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        self.socket.bind(self.server_address)  # The base class would look its name up.
        self.server_address = self.socket.getsockname()

    def finish_request(self, request, address):
        with suppress(OSError):
            if self._tls:
                request = self._tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, address)

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
