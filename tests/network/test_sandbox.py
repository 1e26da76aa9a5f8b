"""The network of a real sandbox, as root and without root. Every server is ours, on loopback."""

import hashlib
import signal
import socket

import pytest

from harness import web
from harness.instance import SLEEP, calls, sleeping, unique, wait_for
from harness.terminal import Terminal

# Unlike 127.0.0.1, this address is not in the sandbox's no_proxy, so clients use the proxy.
FAR = "127.0.0.2"


def shell(ctx, agent, cmd, flags="", **options):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, flags, **options)["content"]


def test_a_rule_opens_one_host_and_port_and_all_else_is_explained(either):
    with web.serving(FAR) as allowed, web.serving(FAR) as other:
        agent = either.agent(f"network:{allowed.at} connect")
        cmd = f"""curl -s http://{allowed.at}/; curl -sp http://{allowed.at}/mib/40 | md5sum
            head -c 3000000 /dev/zero | curl -s --data-binary @- http://{allowed.at}/up
            for url in http://{other.at} https://unlisted.test https://unlisted.test; do
              curl -s $url 2>&1 | tail -0
            done"""
        lines = shell(either, agent, cmd).splitlines()
    assert lines[:3] == ["hello", f"{hashlib.md5(web.BLOCK * 40).hexdigest()}  -", "hello"]
    assert len(allowed.requests[2][3]) == 3_000_000 and not other.requests
    assert [line.split("'")[1] for line in lines[3:]] == [
        f"allow {agent}_t network:{host} connect" for host in (other.at, "unlisted.test")
    ]
    log = either.ok(f"ctx agent log {agent}")
    assert log.count(f"connected: {allowed.at} ") == 3 and log.count("refused: the conn") == 3
    assert "network:unlisted.test connect" in either.ok("ctx top --once")


def test_a_port_of_localhost_appears_inside_until_its_rule_is_revoked(either):
    agent = either.agent()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        port = server.getsockname()[1]
        right, connect = f"network:localhost:{port} connect", f"exec 3<>/dev/tcp/localhost/{port}"
        assert right in shell(either, agent, f"{SLEEP} & {connect}", "-s s")
        either.ok(f"ctx policy allow {agent} {right}")
        shell(either, agent, f"{connect}; echo query >&3; cat <&3 >/tmp/got &", "-s s")
        with server.accept()[0] as connection:
            connection.settimeout(60)
            assert connection.recv(100) == b"query\n"
            connection.sendall(b"rows\n")
            assert shell(either, agent, "until test -s /tmp/got; do :; done", "-s s") == ""
            either.ok(f"ctx policy revoke {agent} {right}")
            assert connection.recv(100) == b""
        assert "refused" in shell(either, agent, f"cat /tmp/got; {connect}", "-s s")
    assert sleeping(), "a rule for a host must not restart the sandbox"
    either.ok(f"ctx agent stop {agent}")


@pytest.mark.parametrize("setting", ["pip", "npm", "variable"])
def test_an_index_on_localhost_is_refused_with_its_rule_and_can_be_granted(ctx, setting):
    agent, home = ctx.agent(), ctx.folder()
    with web.serving("127.0.0.1") as index:
        url, port = f"http://{index.at}/", index.at.rpartition(":")[2]
        (home / ".pip").mkdir()
        env = {"HOME": str(home), "UV_DEFAULT_INDEX": url if setting == "variable" else ""}
        if setting == "pip":
            (home / ".pip/pip.conf").write_text(f"[global]\nextra-index-url =\n  {url}\n")
        elif setting == "npm":
            (home / ".npmrc").write_text(f"@ours:registry={url}\n")
        fetch = f"curl -s {url} | tail -1"
        assert f"network:localhost:{port} connect" in shell(ctx, agent, fetch, "-s s", env=env)
        assert not index.requests
        by_address = f"allow {agent} network:{index.at} connect"
        ctx.ok(f"ctx policy {by_address if setting == 'npm' else f'grant {agent} --yes'}")
        assert shell(ctx, agent, fetch, "-s s", env=env) == "hello\n"


def test_a_failed_direct_connection_is_explained_behind_a_pipe_but_a_quoted_one_is_not(ctx):
    agent, quoted = ctx.agent(), "localhost:5432: Connection refused"
    assert shell(ctx, agent, f"echo {quoted}") == f"{quoted}\n"
    told = shell(ctx, agent, "curl -sS http://localhost:5432 2>&1 | tail -1")
    assert "network:localhost:5432 connect" in told


def test_allow_holds_for_one_run_and_grant_adds_what_was_refused(ctx):
    agent, project = ctx.agent(), ctx.folder()
    with web.serving(FAR) as server:
        fetch, right = f"curl -sf http://{server.at}/", f"network:{server.at} connect"
        assert shell(ctx, agent, fetch, f"-s s --allow '{right}'", cwd=project) == "hello\n"
        assert right in shell(ctx, agent, fetch, "-s s", cwd=project)

        task = calls(("shell.exec", {"cmd": fetch}))
        job = ctx.ok(f"ctx job add {agent} --allow '{right}' '{task}'", cwd=project).strip()
        assert "hello" in ctx.ok(f"ctx job wait {job}")
        assert "hello" in ctx.ok(f"ctx send {agent} --allow '{right}' '{task}'", cwd=project)
        assert "hello" in ctx.ok(f"ctx agent repl {agent} --allow '{right}'", input=task)
        assert "is not a right" in ctx.fails(2, f"$R/agent/{agent} --allow everything hi")

        ctx.ok(f"$R/agent/{agent}", input=f"{task}\n{calls(('job.add', {}))}", cwd=project)
        asked = ctx.sh(f"ctx policy grant {agent}", cwd=project)
        assert asked.returncode == 2 and right in asked.stdout and "tool:job.add" in asked.stdout
        assert right not in ctx.ok(f"ctx policy show {agent}")
        with Terminal(ctx, f"ctx policy grant {agent}", cwd=project) as terminal:
            for count in (1, 2):
                terminal.expect("[y/N]", count)
                terminal.type("y\r")
            assert terminal.wait() == 0
        assert right in ctx.ok(f"ctx policy show {agent}")
        assert shell(ctx, agent, fetch, cwd=project) == "hello\n"
        assert "no further rule" in ctx.ok(f"ctx policy grant {agent}", cwd=project)


def test_a_child_reaches_only_hosts_that_its_parent_does(ctx):
    with web.serving(FAR) as first, web.serving(FAR) as second:
        child, rights = unique("child"), [f"network:{s.at} connect" for s in (first, second)]
        parent = ctx.agent("tool:agent.create execute", f"agent:{child} create", rights[0])
        create = {"name": child, "policy": ["tool:shell.exec execute", *rights]}
        assert rights[1] in ctx.call(parent, "agent.create", create)["content"]
        create["policy"].pop()
        assert not ctx.call(parent, "agent.create", create)["is_error"]
        assert "parent" in ctx.fails(13, f"$R/agent/{child} --allow '{rights[1]}' hi")
        assert "parent" in ctx.fails(13, f"ctx policy allow {child} {rights[1]}")
        output = shell(ctx, child, f"curl -sf http://{first.at}; curl -sf http://{second.at}")
    assert output.startswith("hello\n") and f"allow {parent}_t {rights[1]}" in output
    assert not second.requests


@pytest.mark.parametrize(
    ("answer", "reaches"),
    [("n", [0, 0, 0]), ("o", [1, 0, 0]), ("s", [1, 1, 0]), ("a", [1, 1, 1])],
)
def test_an_attending_user_is_asked_once_for_a_host(ctx, answer, reaches):
    agent = ctx.agent()
    with web.serving(FAR) as server:
        fetch = f"curl -sf http://{server.at}/ & curl -sf http://{server.at}/; wait"
        task = calls(("shell.exec", {"cmd": fetch}))
        script = (
            f"ctx agent repl {agent} -s s" if answer == "s" else f"$R/agent/{agent} -s s '{task}'"
        )
        with Terminal(ctx, script) as terminal:
            if answer == "s":
                terminal.expect("❯")
                terminal.type(task + "\r")
            terminal.expect(f"wants to connect to {server.at}.\nAllow?")
            assert not server.requests
            terminal.type(answer + "\r")
            terminal.expect("hello" if reaches[0] else "was refused")
            if answer == "s":
                terminal.expect("❯", 2)
                terminal.type("\4")
            assert terminal.wait() == 0 and terminal.text.count("Allow?") == 1
        if answer == "s":  # That answer must outlast the runtime.
            ctx.ok("ctx down; ctx up")
        later = ["hello" in shell(ctx, agent, fetch, flags) for flags in ("-s s", "")]
        assert [len(server.requests) > 0, *later] == list(map(bool, reaches))
        if answer == "s":
            assert "only in the session s" in ctx.ok(f"ctx policy show {agent}")
            ctx.ok(f"ctx policy revoke {agent} network:{server.at} connect")
            assert "hello" not in shell(ctx, agent, fetch, "-s s")


def test_a_question_ends_with_its_call_and_a_socket_is_asked_only_if_it_says_so(ctx):
    with ctx.talk(ctx.agent()) as talk:
        task = calls(("shell.exec", {"cmd": "curl -s https://unlisted.test", "timeout": 2}))
        assert "approval_request" not in [event["type"] for event in talk.run(task)]
        events = talk.run(f"{task}\n{task}", ask_network=True)
    asked = [event for event in events if event["type"] == "approval_request"]
    assert [event["name"] for event in asked] == ["network:unlisted.test"] * 2
    assert events[-1]["status"] == "ok"


ECHO = """import socket, sys
family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
server = socket.create_server((sys.argv[1], 8000), family=family)
open("/tmp/up", "w").close()
while connection := server.accept()[0]:
    while data := connection.recv(100):
        connection.sendall(data.upper())
    connection.sendall(b"end")
    connection.close()"""


def test_forward_reaches_a_server_inside_and_keeps_the_sandbox_awake(either):
    address = "::1" if either.user else "127.0.0.1"
    agent, project = either.agent(), either.folder()
    start = f"python3 -c '{ECHO}' {address} & until test -e /tmp/up; do :; done"
    shell(either, agent, start, cwd=project)
    with either.popen(f"exec ctx agent forward {agent} 8000", cwd=project) as forward:
        url = forward.stdout.readline()
        assert url.startswith("http://127.0.0.1:")
        # Another agent's falling asleep shows that more than this one's `idle` has passed.
        clock = either.agent()
        either.ok(f"echo idle=0.3 | tee $R/agent/{{{agent},{clock}}}.d/limits; $R/agent/{clock} hi")
        either.ok(f"$R/agent/{agent} -c hi", cwd=project)
        wait_for(lambda: either.ok(f"cat $R/agent/{clock}.d/status") == "sleeping\n")
        with socket.create_connection(("127.0.0.1", int(url[17:-2])), 60) as client:
            for word in (b"one", b"two"):
                client.sendall(word)
                assert client.recv(100) == word.upper()
            client.shutdown(socket.SHUT_WR)
            assert client.recv(100) == b"end"
        forward.send_signal(signal.SIGINT)
        assert forward.wait() == 130
    wait_for(lambda: either.ok(f"cat $R/agent/{agent}.d/status") == "sleeping\n")
    either.ok(f"$R/agent/{agent} -c again", cwd=project)
    told = either.ok(f"ctx agent history {agent}", cwd=project)
    assert "stopped what was running in the background: python3 -c import socket" in told


def test_forward_says_when_nothing_listens(ctx):
    with ctx.popen(f"exec ctx agent forward {ctx.agent()} 8000 -s s") as forward:
        try:
            port = int(forward.stdout.readline()[17:-2])
            for _ in range(2):
                with socket.create_connection(("127.0.0.1", port), 60) as client:
                    assert client.recv(100) == b""
        finally:
            forward.send_signal(signal.SIGINT)
        assert forward.stderr.read().count("8000 of the session s: nothing listens there") == 1


def test_grant_passes_over_a_session_that_never_started(ctx):
    agent = ctx.agent()
    ctx.ok(f"ctx policy revoke {agent} model:debug/tool use")
    ctx.fails(13, f"ctx agent forward {agent} 8000")
    assert "has had no run yet" in ctx.sh(f"ctx policy grant {agent}").stderr


def test_a_restart_that_stops_a_server_names_its_cause(ctx):
    agent, project = ctx.agent(), ctx.folder()
    start = f"{SLEEP} & until grep -q sleep /proc/$!/comm; do :; done"
    shell(ctx, agent, start, "-s s", cwd=project)
    told = shell(ctx, agent, "true", "-s s --allow 'mount:git write'", cwd=project)
    assert "the agent's rights or settings changed" in told


def test_concurrent_revokes_all_hold_and_a_typo_gets_a_warning(ctx):
    agent, hosts = ctx.agent(), " ".join(f"h{number}.test" for number in range(10))
    for action in ("allow", "revoke"):
        ctx.ok(f"for h in {hosts}; do ctx policy {action} {agent} network:$h connect & done; wait")
        assert ctx.ok(f"ctx policy show {agent}").count("network:") == 10 * (action == "allow")
    assert "there is no tool typo" in ctx.sh(f"ctx policy allow {agent} tool:typo execute").stderr
    assert "tool:typo execute    (there is no tool typo)" in ctx.ok(f"ctx policy show {agent}")


def test_a_rule_for_localhost_without_a_port_opens_the_web_ports_inside(either):
    agent = either.agent("network:localhost connect")
    listening = shell(either, agent, "cat /proc/net/tcp")
    assert all(f"0100007F:{port:04X} 00000000:0000 0A" in listening for port in (80, 443))


def test_a_low_local_port_is_named_in_place_of_the_whole_network(ctx):
    output = shell(ctx, ctx.agent(), "curl -sS http://localhost/")
    assert "network:localhost:80 connect" in output and "network:default" not in output
