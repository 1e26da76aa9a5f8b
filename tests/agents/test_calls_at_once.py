"""The calls of one reply: those that only read overlap, and the results keep their order."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cortexfs.host.procfs import descendants
from harness.instance import calls, processes, wait_for
from harness.provider import Say, tsh


def test_reads_run_at_the_same_time_and_never_pass_a_write(ctx, provider):
    together = threading.Barrier(3, timeout=40)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            together.wait()  # No page comes until all three have been asked for.
            self.send_response(200)
            self.send_header("content-type", "text/plain")
            self.end_headers()
            self.wfile.write(self.path.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        host = f"localhost:{server.server_port}"
        fetches = [tsh("web.fetch", url=f"http://{host}/{name}") for name in "abc"]
        read, write = tsh("fs.read", path="n"), tsh("fs.write", path="n", content="new")
        provider.script += [Say(calls=[*fetches, read, write, read, read]), Say("ok")]
        with ctx.talk(ctx.agent(f"network:{host} connect", model=provider.model)) as talk:
            events = talk.run("go", workspace=str(ctx.folder()))
        server.shutdown()
    shown = [event for event in events if event["type"].startswith("tool_")]
    assert [event["type"] for event in shown] == ["tool_call", "tool_result"] * 7
    a, b, c, before, _, *after = shown[1::2]
    assert [page["content"][-2:] for page in (a, b, c)] == ["/a", "/b", "/c"]
    assert before["is_error"] and [event["content"] for event in after] == ["new", "new"]


def test_a_run_that_is_stopped_among_reads_ends_with_the_reason(ctx, provider):
    provider.script += [Say(calls=[tsh("fs.read", path="missing")] * 6)]
    stderr = ctx.fails(1, f"$R/agent/{ctx.agent(model=provider.model)} go")
    assert "the same call of fs.read failed 4 times" in stderr


def test_an_approved_prefix_covers_only_commands_that_start_with_it(ctx):
    agent = ctx.agent()
    ctx.ok(f"echo shell.exec > $R/agent/{agent}.d/approval")
    commands = ("ls -a", "ls -d / 2>&1", "ls; touch made")
    with ctx.talk(agent) as talk:
        task = calls(*(("shell.exec", {"cmd": cmd}) for cmd in commands))
        talk.send(op="send", input=task, workspace=str(project := ctx.folder()))
        for decision, cmd in (("allow_prefix", commands[0]), ("deny", commands[2])):
            request = talk.until("approval_request")[-1]
            assert request["arguments"] == {"cmd": cmd}
            talk.send(op="approve", run=request["run"], id=request["id"], decision=decision)
        talk.until("done")
    assert not (project / "made").exists()


def test_the_sandbox_starts_while_the_model_works_on_its_first_reply(ctx, provider):
    provider.script += [Say("no tool", hold=(go := threading.Event()))]
    with ctx.talk(agent := ctx.agent(model=provider.model)) as talk:
        talk.send(op="send", input="go", workspace=str(ctx.folder()))
        talk.until("delta")
        wait_for(lambda: set(descendants(ctx.pid(agent))) & set(processes("terminal.main")))
        go.set()
        assert talk.until("done")[-1]["status"] == "ok"
