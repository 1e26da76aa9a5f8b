"""Names and the host's own proxy. The resolver is ours, so no lookup leaves this process."""

import socket
from functools import partial
from types import SimpleNamespace

import pytest
import trio

from cortexfs.abi.hosts import Destination
from cortexfs.abi.requests import Send
from cortexfs.agents.definition import AgentDefinition, SessionGrants
from cortexfs.agents.execution import grants
from cortexfs.agents.execution.network_gate import NetworkGate
from cortexfs.network import http_proxy, tunnel
from cortexfs.service.instance import Instance
from harness import web


class Resolver(trio.abc.HostnameResolver):
    """Gives each of its answers once."""

    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def getaddrinfo(self, host, port, *arguments, **options):
        self.asked.append(host.decode())
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (self.answers.pop(0), 0))]

    async def getnameinfo(self, *arguments):
        raise NotImplementedError


@pytest.fixture
def gate_of(ctx, monkeypatch):
    for scheme in ("http", "https", "all", "no"):
        for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper()):
            monkeypatch.delenv(name, raising=False)

    def make(*hosts):
        name = ctx.agent(*(f"network:{host} connect" for host in hosts))
        instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
        gate = NetworkGate(AgentDefinition.named(instance, name), (notes := []).append)
        gate.notes = notes
        return gate

    return make


async def exchange(gate, request):
    """Return all that the proxy answers to these bytes."""
    listener = await tunnel.listen(trio.socket.socket(), ("127.0.0.1", 0))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(tunnel.serve, listener, partial(http_proxy.serve, gate.connect))
        async with await trio.open_tcp_stream(*listener.getsockname()) as client:
            await client.send_all(request.encode())
            answer = b"".join([piece async for piece in client])
        nursery.cancel_scope.cancel()
    return answer.decode()


def get(url, more=""):
    return f"GET {url} HTTP/1.1\r\nHost: other.test\r\n{more}\r\n"


def tunnelled(authority):
    head = f"CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n\r\n"
    return head + get("/inner", "Connection: close\r\n")


async def test_a_host_with_no_rule_is_not_even_looked_up(gate_of):
    gate, resolver = gate_of("index.test"), Resolver()
    trio.socket.set_custom_hostname_resolver(resolver)
    for request in (get("http://data.index.test/"), tunnelled("index.test:22")):
        assert (await exchange(gate, request)).startswith("HTTP/1.1 403 CortexFS refused")
    assert resolver.asked == []
    assert [note.refused.name for note in gate.notes] == ["data.index.test", "index.test:22"]


async def test_a_private_address_needs_a_rule_and_is_the_one_that_is_dialled(gate_of):
    with web.serving("127.0.0.2") as server:
        name = f"index.test:{server.port}"
        trio.socket.set_custom_hostname_resolver(Resolver("127.0.0.2"))
        gate = gate_of(name)
        assert f"network:{server.at} connect" in await exchange(gate, get(f"http://{name}/"))
        assert "is not public" in gate.notes[0].text and not server.requests

        trio.socket.set_custom_hostname_resolver(resolver := Resolver("127.0.0.2", "127.0.0.3"))
        answer = await exchange(gate_of(name, server.at), get(f"http://{name.upper()}/a?b"))
        assert answer.endswith("Connection: close\r\n\r\nhello\n") and len(resolver.asked) == 1
        [(_, path, headers, _)] = server.requests
        assert (path, headers["Host"]) == ("/a?b", name)


async def test_one_connection_forwards_one_request(gate_of):
    with web.serving("127.0.0.2") as server:
        gate, second = gate_of(server.at), get("http://other.test/second")
        sizes = "Content-Length: 0\r\nTransfer-Encoding: chunked\r\nProxy-Authorization: x\r\n"
        first = get(f"http://{server.at}/first", sizes) + "2\r\nhi\r\n0\r\n\r\n"
        assert (await exchange(gate, first + second)).count("hello") == 1
        [(_, path, headers, body)] = server.requests
        assert (path, body) == ("/first", b"hi")
        assert not {"Content-Length", "Proxy-Authorization"} & headers.keys()


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        (get("/"), 400),
        (get("ftp://index.test/"), 400),
        (get("http://0x7f.1/"), 400),
        (get("http://index.test:80@other.test/"), 403),
        (tunnelled("index.test"), 400),
        (get("http://index.test/", "Max-Forwards: 0\r\n").replace("GET", "TRACE"), 400),
        ("\x16\x03\x01 not http\r\n\r\n", 400),
        ("GET http://index.test/ HTTP/1.1\r\nX: " + "x" * 600_000, 431),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_request_gets_an_error(gate_of, request_, status):
    trio.socket.set_custom_hostname_resolver(Resolver())
    assert (await exchange(gate_of("index.test"), request_)).startswith(f"HTTP/1.1 {status} ")


async def test_it_chains_to_the_hosts_proxy_with_the_password_that_we_hold(gate_of, monkeypatch):
    trio.socket.set_custom_hostname_resolver(Resolver())
    with web.serving() as upstream:
        gate, url = gate_of("index.test"), f"http://{upstream.at}"
        monkeypatch.setenv("https_proxy", f"http://me:p%40ss@{upstream.at}")
        gate.variables = {"http_proxy": url, "HTTPS_PROXY": url}
        assert (await exchange(gate, get("http://index.test/a"))).endswith("hello\n")
        assert (await exchange(gate, tunnelled("index.test:443"))).endswith("hello\n")
        assert " 403 " in await exchange(gate, tunnelled("other.test:443"))
        seen = [(r[0], r[1], r[2].get("Proxy-Authorization")) for r in upstream.requests]
    assert seen == [
        ("GET", "http://index.test/a", "Basic bWU6cEBzcw=="),
        ("CONNECT", "index.test:443", "Basic bWU6cEBzcw=="),
        ("GET", "/inner", None),
    ]


@pytest.mark.parametrize("password", ["hunter2/x", "hunter2#", "[hunter2]", "4242?x"])
async def test_an_unusable_proxy_url_is_not_quoted(gate_of, monkeypatch, password):
    trio.socket.set_custom_hostname_resolver(Resolver())
    gate = gate_of("index.test")
    monkeypatch.setenv("http_proxy", f"http://me:{password}@proxy.test:3128")
    cause = (
        "cannot reach index.test:80: the host's proxy must be an http:// or socks5:// URL,"
        " with any password percent-encoded"
    )
    assert (await exchange(gate, get("http://index.test/"))).endswith(f"\r\n{cause}\n")
    assert [note.text for note in gate.notes] == [f"the host {cause}"]


async def test_it_chains_to_a_socks_proxy(gate_of, nursery):
    async def socks(stream):
        assert await stream.receive_some() == b"\5\1\0"
        await stream.send_all(b"\5\0")
        assert await stream.receive_some() == b"\5\1\0\3\12index.test\0\26"
        await stream.send_all(b"\5\0\0\1\0\0\0\0\0\0" + b"a banner")

    [listener] = await nursery.start(partial(trio.serve_tcp, socks, 0, host="127.0.0.1"))
    gate = gate_of("index.test:22")
    gate.variables = {"all_proxy": f"socks5h://127.0.0.1:{listener.socket.getsockname()[1]}"}
    async with gate.connect(Destination("index.test", 22)) as route:
        assert await route.socket.recv(100) == b"a banner"


def session_with(stored):
    def load(name, kind):
        return stored if name == "grants" else None

    return SimpleNamespace(load=load, exists=lambda: True, get=lambda name: "")


def test_a_revoked_answer_of_session_ends_within_the_run(tmp_path):
    stored = ["network:a.test connect", "network:b.test connect"]
    agent = SimpleNamespace(folder=tmp_path, grants=SessionGrants())
    with grants.for_run(agent, session_with(stored), Send(input="")):
        del stored[0]
        agent.grants.refresh()
        assert list(map(str, agent.grants.for_session)) == stored


def test_a_stored_session_grants_only_single_hosts(tmp_path):
    stored = ["network:index.test connect", "network:default connect", "mount:git write"]
    agent = SimpleNamespace(folder=tmp_path, grants=SessionGrants())
    with grants.for_run(agent, session_with(stored), Send(input="")):
        assert list(map(str, agent.grants.for_session)) == stored[:1]
