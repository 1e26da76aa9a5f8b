"""The way to a provider: CA certificates, proxies, and a server that takes no connection."""

import gzip
import os
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import threading
import tracemalloc
from contextlib import ExitStack, aclosing, contextmanager, suppress

import httpcore
import pytest
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.models.transport import HttpRequest, Transport, read_body
from harness.tls import OverTls, certificate_for_loopback
from harness.vendor import Vendor


class SecureVendor(OverTls, Vendor):
    pass


@pytest.mark.parametrize("holder", ["folder", "bundle", "neither"])
def test_the_systems_folder_and_bundle_of_certificates_both_count(tmp_path, monkeypatch, holder):
    certificate = certificate_for_loopback(tmp_path / "ca.pem")
    other = certificate_for_loopback(tmp_path / "other.pem", "another")
    (folder := tmp_path / "certs").mkdir()
    shutil.copy(certificate if holder == "folder" else other, folder)
    subprocess.run(["openssl", "rehash", folder], check=True)
    bundle = certificate if holder == "bundle" else other
    paths = ssl.get_default_verify_paths()._replace(cafile=str(bundle), capath=str(folder))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(os, "environ", {})
    transport, outcomes = Transport(), []

    async def fetch(url):
        try:
            async with transport.open(HttpRequest(url, {"connection": "close"}, None, {})):
                outcomes.append("ok")
        except CtxError as error:
            outcomes.append(error.code)

    async def fetch_at_once(url):
        async with aclosing(transport), trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(fetch, url)

    with SecureVendor(certificate) as secure:
        trio.run(fetch_at_once, f"{secure.url}/models")
    assert outcomes == ["EKEYREJECTED" if holder == "neither" else "ok"] * 3


def test_a_certificate_that_fails_after_the_request_does_not_repeat_it(tmp_path, monkeypatch):
    bundle, sent = certificate_for_loopback(tmp_path / "12345678.0"), []
    paths = ssl.get_default_verify_paths()._replace(cafile=str(bundle), capath=str(tmp_path))
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(os, "environ", {})

    async def renegotiate(pool, request):
        sent.append(request)
        (cause := ssl.SSLCertVerificationError()).verify_message = "unknown issuer"
        raise httpcore.ReadError("") from cause

    async def post():
        async with Transport().open(HttpRequest("https://provider.invalid/", {}, b"{}", {})):
            pass

    monkeypatch.setattr(httpcore.AsyncConnectionPool, "handle_async_request", renegotiate)
    with pytest.raises(CtxError, match="not trusted"):
        trio.run(post)
    assert len(sent) == 1


def test_the_proxy_and_ca_certificate_of_ctx_up_are_used(fresh):
    certificate = certificate_for_loopback(fresh.base / "ca.pem")
    with SecureVendor(certificate) as secure, Vendor() as proxy, Vendor() as behind:
        refusal = fresh.fails(1, f"ctx provider add secure --base-url {secure.url}")
        assert "not trusted" in refusal and "SSL_CERT_FILE" in refusal
        address = proxy.url.removesuffix("/v1").replace("//", "//me:pw@")
        settings = {"REQUESTS_CA_BUNDLE": str(certificate), "http_proxy": address}
        fresh.ok("ctx down; ctx up", env=settings)
        assert fresh.ok(f"{secure.add_to(fresh).file} hi") == "openai-chat answers\n"
        fresh.ok(f"ctx provider add far --base-url {behind.url}")
        ((path, headers),) = proxy.heard
        assert path == f"{behind.url}/models" and headers["proxy-authorization"] == "Basic bWU6cHc="
        assert not behind.heard


@contextmanager
def listening(handle):
    """Yields the address of a server that calls `handle` with each connection."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), lambda one, *_: handle(one)) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def greet_http(client):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += client.recv(4096)
    method, target, _ = head.split(maxsplit=2)
    assert method == b"CONNECT" and b"Basic bWU6cHc=" in head
    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
    return int(target.rpartition(b":")[2])


def greet_socks(client):
    assert client.recv(64) == b"\5\1\2"
    client.sendall(b"\5\2")
    assert client.recv(64) == b"\1\2me\2pw"
    client.sendall(b"\1\0")
    port = int.from_bytes(client.recv(64)[-2:])
    client.sendall(b"\5\0\0\1" + bytes(6))
    return port


@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_tunnel_carries_the_call_and_cannot_read_it(fresh, scheme):
    certificate, carried = certificate_for_loopback(fresh.base / "ca.pem"), bytearray()

    def tunnel(client):
        if scheme == "https":
            client = secure.tls.wrap_socket(client, server_side=True)
        port = greet_socks(client) if scheme == "socks5" else greet_http(client)
        with client, socket.create_connection(("127.0.0.1", port)) as far, suppress(OSError):
            other = {client: far, far: client}
            while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                carried.extend(data)
                other[ready].sendall(data)

    with SecureVendor(certificate) as secure, listening(tunnel) as proxy:
        settings = {"SSL_CERT_FILE": str(certificate), "https_proxy": f"{scheme}://me:pw@{proxy}"}
        fresh.ok("ctx down; ctx up", env=settings)
        assert fresh.ok(f"{secure.add_to(fresh).file} 'private words'") == "openai-chat answers\n"
        assert carried and b"private words" not in carried
        assert not any("proxy-authorization" in headers for _, headers in secure.heard)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_or_is_silent_is_named_without_its_password(fresh, scheme):
    answer = b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"

    def refuse(client):
        while client.recv(4096):
            client.sendall(answer)

    with listening(refuse) as proxy:
        fresh.ok("ctx down; ctx up", env={"https_proxy": f"{scheme}://me:hunter2@{proxy}"})
        fresh.ok(f"""ctx provider add far --base-url https://{proxy}/v1 --model m
            printf 'retries=0\\nconnect_timeout=0.2\\nsilence_timeout=0.2\\n' \\
                > $R/model/far/.d/options""")
        for _ in range(2):
            error = fresh.fails(69, "$R/model/far/m hi", timeout=30)
            assert f"through the proxy {proxy}" in error and "hunter2" not in error
            answer = b""


def test_a_server_that_takes_no_connection_times_out(ctx):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf, ExitStack() as waiting:
        # Once its queue is full, the kernel leaves further connections unanswered.
        waiting.enter_context(socket.create_connection(deaf.getsockname()))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        ctx.ok(f"""ctx provider add deaf --base-url {url} --model m
            printf 'retries=0\\nconnect_timeout=0.2\\n' > $R/model/deaf/.d/options""")
        assert "no connection within 0.2 seconds" in ctx.fails(69, "$R/model/deaf/m hi")


def _exchange(path, answer, headers=None):
    """Send one request to a bare socket. Return the request's head, and the body as we read it."""
    received = []

    def serve():
        with listener.accept()[0] as client:
            received.append(client.recv(65536).decode())
            client.sendall(answer)
            if b"connection: close" not in answer:
                client.recv(1)  # Keep it alive, as a provider does.

    async def fetch():
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{path}"
        request = HttpRequest(url, headers or {}, None, {})
        async with aclosing(Transport()) as transport, transport.open(request) as chunks:
            return await read_body(chunks, 1000)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        body = trio.run(fetch)
    return received[0], body


def test_a_path_is_encoded_once_and_a_header_of_the_users_replaces_ours():
    answer = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n"
    head, _ = _exchange("/é a/b%2Fc:run?x=1&y=é#part", answer, {"Host": "models.example"})
    assert head.startswith("GET /%C3%A9%20a/b%2Fc:run?x=1&y=%C3%A9 HTTP/1.1\r\n")
    assert head.lower().count("host: ") == 1 and "models.example" in head


def test_an_answer_that_was_compressed_unasked_is_read():
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nconnection: close\r\n\r\n"
    assert _exchange("/", head + gzip.compress(b"hello"))[1] == b"hello"
    with pytest.raises(CtxError):
        _exchange("/", head + b"this is not gzip")


def test_a_small_answer_that_inflates_beyond_the_limit_is_refused_unread():
    head = b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nconnection: close\r\n\r\n"
    answer = head + gzip.compress(bytes(50 << 20))
    tracemalloc.start()
    try:
        with pytest.raises(CtxError, match="the provider's answer is larger"):
            _exchange("/", answer)
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
