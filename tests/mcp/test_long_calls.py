"""Calls that take long or answer with too much."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from cortexfs.abi.limits import MIB
from harness import odd_server

SERVER = """
import json, sys, time
def send(**fields): print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)
for message in map(json.loads, sys.stdin):
    params = message.get("params")
    result = {"tools": [{"name": "work", "inputSchema": {"type": "object"}}]}
    if message["method"] == "initialize":
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
        result["serverInfo"] = {"name": "slow", "version": "1"}
    if message["method"] == "tools/call":
        for step in range(params["arguments"]["steps"]):
            time.sleep(0.1)
            token = params["_meta"]["progressToken"]
            send(method="notifications/progress", params={"progressToken": token, "progress": step})
        result = {"content": [{"type": "text", "text": "finished"}]}
    if "id" in message:
        send(id=message["id"], result=result)
"""


def test_progress_renews_the_timeout_up_to_a_limit(ctx):
    agent, script = ctx.agent(), ctx.base / "slow.py"
    script.write_text(SERVER)
    ctx.ok(f"""ctx mcp add busy --allow {agent} -- python3 {script}
        echo 0.6 > $R/home/$UID/tool/busy.work.d/timeout""")
    assert ctx.call(agent, "busy.work", {"steps": 15})["content"] == "finished"
    endless = ctx.call(agent, "busy.work", {"steps": 1000})["content"]
    assert "reported progress, but did not finish in 6 seconds" in endless


@pytest.mark.parametrize(
    "kind,said", [("application/json", "more than 16 MiB"), ("text/event-stream", "byte limit")]
)
def test_a_remote_answer_that_is_too_large_is_refused(ctx, kind, said):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["content-length"])))
            body = json.dumps(reply := odd_server.answer(message, odd_server.TOOLS)).encode()
            is_call = message["method"] == "tools/call"
            self.send_response(200 if reply else 202)
            self.send_header("content-type", kind if is_call else "application/json")
            self.end_headers()
            self.connection.sendall(b"data: " + b"x" * 17 * MIB if is_call else body)

        def log_message(self, *_):
            pass

    agent, name = ctx.agent(), kind.partition("/")[0]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://localhost:{server.server_port}/"
            ctx.ok(f"ctx mcp add {name} --allow {agent} --timeout 15 --url {url}")
            assert said in ctx.call(agent, f"{name}.cancelled", {})["content"]
        finally:
            server.shutdown()
