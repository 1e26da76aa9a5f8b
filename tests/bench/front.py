"""The HTTP front against the gateway's socket."""

import http.client
import json
import re
from contextlib import closing
from pathlib import Path

from bench import Row, medians
from cortexfs.abi import frames
from cortexfs.abi.messages import Message, Request
from cortexfs.models.protocol import Generate
from cortexfs.service import sockets
from harness.dialects import Chat
from harness.instance import running
from harness.provider import Provider, Raw, Say

EVENTS = 100_000
PATHS = {"passed through": "/v1/chat/completions", "translated": "/v1/messages"}


def _peak_mib(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def _front(ctx, server, pid, connection, token):
    def post(path):
        body = {"model": "main", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
        connection.request("POST", path, json.dumps(body).encode(), {"x-api-key": token})
        response = connection.getresponse()
        assert response.status == 200
        return response.read()

    def on_socket():
        with sockets.connect(str(ctx.runtime / "gateway.sock")) as link:
            request = Request([Message("user", "hi")])
            link.sendall(frames.line(Generate([f"model/{server.model}"], request)))
            with link.makefile("rb") as lines:
                assert any(b'"type":"reply"' in line for line in lines)

    for name, path in PATHS.items():
        ours, direct = medians(lambda path=path: post(path), on_socket, rounds=300)
        detail = f"{ours * 1e3:.2f} / {direct * 1e3:.2f} ms"
        extra = (ours - direct) * 1e3
        yield Row(f"a call, {name}", extra, "ms over the socket", at_most=3, detail=detail)
    peaks = []
    for events in (EVENTS // 10, EVENTS):
        for path in PATHS.values():
            server.script.append(Raw(200, Chat.stream(Say(" word" * events))))
            assert post(path).count(b'" word"') == events
        peaks.append(_peak_mib(pid))
    detail = f"{peaks[1]:.1f} / {peaks[0]:.1f} MiB"
    what = "the front's peak memory, 100,000 events"
    yield Row(what, peaks[1] / peaks[0], "x that of 10,000", at_most=1.15, detail=detail)


def measure():
    with running() as ctx, Provider() as server:
        server.add_to(ctx)
        with ctx.popen("exec ctx serve --json") as process:
            first = json.loads(process.stdout.readline())
            address = first["url"].removeprefix("http://")
            try:
                with closing(http.client.HTTPConnection(address)) as connection:
                    yield from _front(ctx, server, process.pid, connection, first["token"])
            finally:
                process.terminate()
