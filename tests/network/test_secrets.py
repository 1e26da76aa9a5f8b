"""An agent uses a secret through the proxy, and never sees it."""

import gzip
import json
import shlex
import threading
from hashlib import sha256
from urllib.parse import quote

import pytest

from cortexfs.network.forwarding import _Masker
from harness import web
from harness.instance import calls, unique
from harness.private_host import TOKEN, PrivateHost, basic
from harness.provider import Say, tsh
from harness.secret_setting import Setting
from harness.tasks import Desk
from harness.terminal import Terminal


def test_the_header_is_added_and_the_value_is_nowhere_that_an_agent_or_a_log_has(either):
    with PrivateHost(either.folder()) as host:
        setting = Setting(either, host).add("--env API_TOKEN")
        fetch = f'curl -sS -H "Authorization: token $API_TOKEN" -H "X-Key: $API_TOKEN" {host.url}/'
        look = (
            "env; cat /proc/*/environ /proc/*/cmdline; grep -rs t0ken-tha[t] /run /tmp /etc /home"
        )
        seen = setting.shell(f"{fetch} {host.url}/?page=2; {look}")
    assert seen.startswith("hello\nhello\n") and "API_TOKEN=cortexfs-stand-in" in seen
    first, second = host.requests
    assert first.headers["authorization"] == f"Bearer {TOKEN}" and "x-key" not in first.headers
    assert first.client_port == second.client_port and TOKEN not in seen
    holding = either.ok(f"grep -rls {TOKEN} $CTX_STATE $CTX_RUNTIME || :").split()
    assert holding == [f"{either.state}/user/{either.uid}/proxy-secrets/{setting.name}"]
    assert f"used the secret {setting.name}: GET {host.at}/\n" in either.ok(
        f"ctx agent log {setting.agent}"
    )
    listed = next(row for row in either.json("ctx secret ls --json") if row["name"] == setting.name)
    assert (listed["hosts"], listed["agents"]) == ([host.at], [f"{setting.agent}:read"])


@pytest.mark.parametrize(
    ("flags", "header", "sent"),
    [
        ("--basic ann", "authorization", basic("ann")),
        ("--header 'X-Api-Key: {}'", "x-api-key", TOKEN),
        ("--header 'Authorization: token'", "authorization", f"token {TOKEN}"),
        ("--header PRIVATE-TOKEN", "private-token", TOKEN),
        (f"--command 'echo {TOKEN}'", "authorization", f"Bearer {TOKEN}"),
    ],
)
def test_each_form_of_a_secret_is_sent(setting, flags, header, sent):
    setting.host.accepts = lambda headers: headers.get(header) == sent
    assert setting.add(flags).shell(f"curl -sS {setting.host.url}/") == "hello\n"
    assert TOKEN not in setting.ctx.ok("ctx secret ls; ctx secret ls --json")


def test_read_refuses_what_may_change_something_and_write_lets_it_through(setting):
    url, query = setting.add().host.url, json.dumps({"query": "{ viewer { login } }"})
    graphql = f"curl -sS -H 'Content-Type: application/json' {url}/graphql -d"
    assert setting.shell(f"{graphql} '{query}'") == "hello\n"
    refused = setting.shell(
        f"""{graphql} '{{"query": "mutation {{ star }}"}}'; curl -sS -XDELETE {url}/a"""
    )
    assert f"DELETE {setting.host.at}/a was refused" in refused and "POST" in refused
    assert f"secret:{setting.name} write" in refused and len(setting.host.requests) == 1
    upload = f"head -c 3000000 /dev/zero | curl -sS -T - {url}/"
    assert setting.shell(upload, f"--allow 'secret:{setting.name} write'") == "hello\n"
    assert setting.host.requests[-1].body == bytes(3_000_000)


def test_at_a_terminal_a_write_is_asked_about(setting):
    task = calls(("shell.exec", {"cmd": f"curl -sS -d x {setting.add().host.url}/"}))
    run = f"$R/agent/{setting.agent} {shlex.quote(task)}"
    with Terminal(setting.ctx, run, setting.project, setting.env) as terminal:
        terminal.expect(f"with the secret {setting.name}: POST {setting.host.at}/")
        assert not setting.host.requests
        terminal.type("o\n")
        assert terminal.wait() == 0 and "hello" in terminal.text


def test_no_other_host_gets_it(setting):
    host = setting.add().host
    with web.serving("127.0.0.3") as other:
        setting.ctx.ok(f"ctx policy allow {setting.agent} network:{other.at} connect")
        host.pages["/moved"] = lambda h: h._send(302, [], [("Location", f"http://{other.at}/")])
        assert setting.shell(f"curl -sSL {host.url}/moved") == "hello\n"
    assert "Authorization" not in other.requests[0][2]
    assert "is not" in setting.shell(f"curl -sS -H 'Host: other.example' {host.url}/")
    assert "not forwarded" in setting.shell(f"curl -sS -X TRACE {host.url}/")
    assert len(host.requests) == 1


def test_a_server_that_cannot_prove_its_name_gets_nothing(setting):
    setting.add().env = {}
    assert "no secret was sent" in setting.shell(f"curl -sS {setting.host.url}/")
    # An authority in the workspace could be the agent's own.
    (planted := setting.project / "ca.crt").write_text(setting.host.authority.read_text())
    setting.env = {"SSL_CERT_FILE": str(planted)}
    setting.ctx.ok(f"ctx agent stop {setting.agent} -s s")
    assert "no secret was sent" in setting.shell(f"curl -sS {setting.host.url}/")
    assert not setting.host.requests


def test_an_answer_that_repeats_the_secret_is_masked(setting):
    def echo(handler):
        said = handler.headers["Authorization"]
        handler.send_response(400, said)
        handler.send_header("Transfer-Encoding", "chunked")
        handler.end_headers()
        for piece in (said, "\n", said[:15], said[15:], ""):
            handler.wfile.write(f"{len(piece):x}\r\n{piece}\r\n".encode())

    setting.add().host.pages["/echo"] = echo
    seen = setting.shell(f"curl -sSi {setting.host.url}/echo")
    assert TOKEN[:8] not in seen and seen.count("*" * len(TOKEN)) == 3


def test_a_secret_is_masked_wherever_an_answer_is_cut_into_pieces():
    data = f"{'a' * 70}{TOKEN}{TOKEN}b\n{'c' * 70}{TOKEN}".encode()
    for size in range(1, len(data) + 1):
        masker = _Masker(TOKEN)
        pieces = [masker.mask(data[at : at + size]) for at in range(0, len(data), size)]
        whole = b"".join(pieces) + masker.mask(b"", is_last=True)
        assert whole == data.replace(TOKEN.encode(), b"*" * len(TOKEN)), size


def test_a_secret_is_masked_where_the_server_would_compress_or_escape_it(setting):
    value = "t0ken/with+signs=="

    def echo(handler):
        said = handler.headers["Authorization"]
        body = "\n".join([said, said.replace("/", "\\/"), quote(said, safe="")]).encode()
        if "gzip" in handler.headers["Accept-Encoding"]:
            return handler._send(200, [gzip.compress(body)], [("Content-Encoding", "gzip")])
        return handler._send(200, [body])

    setting.add(value=value).host.pages["/echo"] = echo
    setting.host.accepts = bool
    seen = setting.shell(f"curl -sS --compressed {setting.host.url}/echo")
    assert seen.count("Bearer") == 3 and "t0ken" not in seen


def test_a_line_of_a_stream_arrives_before_the_next_is_written(setting):
    has_arrived = threading.Event()

    def stream(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\nfirst\n")
        handler.wfile.write(b"last" if has_arrived.wait(60) else b"too late")
        handler.close_connection = True

    def confirm(handler):
        has_arrived.set()
        handler._send(200, [])

    url = setting.add().host.url
    setting.host.pages |= {"/stream": stream, "/confirm": confirm}
    assert setting.shell(f"curl -sN {url}/stream | (read a; curl -s {url}/confirm; cat)") == "last"


def test_a_download_arrives_whole_and_a_cut_one_fails(setting):
    def cut(handler):
        handler.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhal")
        handler.close_connection = True

    url = setting.add().host.url
    setting.host.pages["/cut"] = cut
    seen = setting.shell(
        f"curl -sS {url}/mib/5 | sha256sum; curl -sI {url}/mib/5 {url}/; curl -s {url}/cut"
    )
    assert seen.startswith(sha256(web.BLOCK * 5).hexdigest()) and seen.count("200 OK") == 2
    assert "exit status" in seen


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.2"])
def test_on_loopback_it_also_goes_over_plain_http(ctx, address):
    with PrivateHost(ctx.folder(), address, is_tls=False) as host:
        setting = Setting(ctx, host).add()
        assert setting.shell(f"curl -sS {host.url}/ {host.url}/") == "hello\nhello\n"


def test_to_another_machine_it_goes_only_over_tls_and_through_the_hosts_proxy(ctx):
    with web.serving("127.0.0.2") as proxy, PrivateHost(ctx.folder()) as host:
        host.at = "private.example:8443"
        setting = Setting(ctx, host).add()
        setting.env |= dict.fromkeys(("http_proxy", "https_proxy"), f"http://{proxy.at}")
        assert "was refused" in setting.shell("curl -s http://private.example:8443/")
        assert "only over TLS" in setting.shell("curl -sp http://private.example:8443/")
        assert not proxy.requests
        assert "no secret was sent" in setting.shell("curl -s https://private.example:8443/")
        assert proxy.requests[0][:2] == ("CONNECT", "private.example:8443")


def test_without_the_rule_nothing_is_added_and_each_failure_names_the_remedy(setting):
    ctx, host = setting.ctx, setting.host
    fetch = f"curl -fsS {host.url}/"
    with_host = f"--allow 'network:{host.at} connect'"
    assert f"ctx secret add NAME --host {host.at} --adopt" in setting.shell(fetch, with_host)
    setting.add(permission="")
    assert f"secret:{setting.name} read" in setting.shell(fetch)
    assert f"secret:{setting.name} read" in setting.shell(fetch, with_host)
    assert not any("authorization" in request.headers for request in host.requests)
    setting.add(value="an-expired-token")
    assert f"answered 401 to the secret {setting.name}" in setting.shell(fetch)
    ctx.ok(f"ctx secret add {setting.name}", input=TOKEN)
    assert setting.shell(fetch) == "hello\n"
    ctx.ok(f"ctx secret rm {setting.name}")
    assert "refused" in setting.shell(fetch)


def test_a_child_stays_within_its_parent(setting):
    ctx, parent = setting.add(permission="write").ctx, setting.ctx.agent()
    ctx.ok(f"echo {parent} > $R/agent/{setting.agent}.d/parent")
    assert "refused" in setting.shell(f"curl -sS {setting.host.url}/")
    ctx.ok(f"ctx policy allow {parent} secret:{setting.name} read")
    seen = setting.shell(f"curl -sS {setting.host.url}/; curl -sS -d x {setting.host.url}/")
    assert seen.startswith("hello\n") and f"allow {parent}_t secret:" in seen


def test_an_agent_with_the_whole_network_gets_its_secret_too(setting):
    setting.add().ctx.ok(f"ctx policy allow {setting.agent} network:default connect")
    with web.serving("127.0.0.3") as other:
        assert setting.shell(f"curl -sS {setting.host.url}/ {other.at}/") == "hello\nhello\n"


def test_git_fetches_an_ssh_remote_and_pushes_only_with_write(setting):
    ctx, host = setting.ctx, setting.host
    setting.name, host.accepts = (
        "github",
        lambda h: h.get("authorization") == basic("x-access-token"),
    )
    ctx.ok(f"git clone -q --bare {setting.project} {host.folder}/app.git")
    remote = "git@127.0.0.2:app.git"
    assert setting.add().shell(f"git clone -q {remote} /tmp/app && cat /tmp/app/old/o") == "o\n"
    push = "cd /tmp/app; git push origin HEAD:refs/heads/fix"
    assert "remote: CortexFS refused GET" in setting.shell(push)
    setting.shell(push, "--allow 'secret:github write'")
    assert "fix" in ctx.ok(f"git -C {host.folder}/app.git branch")


def test_a_tasks_write_stays_as_a_question_and_one_answer_sends_it_on(setting, provider):
    def respond(body):
        if body["messages"][-1]["role"] == "tool":
            return Say("tried")
        return Say(calls=[tsh("shell.exec", cmd=f"curl -sS -d x {setting.host.url}/")])

    provider.respond, desk, name = respond, Desk(setting.ctx), unique("push")
    desk.agent, desk.project = setting.add().agent, setting.project
    new = f"ctx task new {name} --with {desk.agent}@{provider.model} push it"
    desk.ok(new, env=setting.env)
    question = f"May it change something with the secret {setting.name}?"
    assert desk.wait(name)["question"] == question and not setting.host.requests
    desk.ok(f"ctx task answer {name} yes")
    assert desk.wait(name)["state"] == "done"
    assert [request.method for request in setting.host.requests] == ["POST"]
