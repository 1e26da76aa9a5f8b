"""A mock llama-server program, which answers with its pid and its arguments."""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingUnixStreamServer


class Handler(BaseHTTPRequestHandler):
    looks = 0

    def _send(self, status, body=b""):
        self.wfile.write(b"HTTP/1.0 %d X\r\n\r\n%s" % (status, body))

    def do_GET(self):
        Handler.looks += 1
        self._send(200 if Handler.looks > 2 else 503)

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        assert Handler.looks > 2, "called while the model loads"
        facts = json.dumps({"pid": os.getpid(), "folder": os.getcwd(), "arguments": sys.argv[1:]})
        choice = {"message": {"content": facts}, "finish_reason": "stop"}
        self._send(200, json.dumps({"choices": [choice]}).encode())


if __name__ == "__main__":
    if "--fail" in sys.argv:
        sys.exit("error loading model: unknown architecture\nexiting")
    ThreadingUnixStreamServer(sys.argv[-1], Handler).serve_forever()
