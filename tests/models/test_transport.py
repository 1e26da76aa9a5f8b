"""The way to a provider: CA certificates, proxies, and a server that takes no connection."""

import datetime
import ipaddress
import select
import socket
import socketserver
import ssl
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.vendor import Vendor


def certificate_for_loopback(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=test"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    signed = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(signed.public_bytes(pem) + private)
    return path


class SecureVendor(Vendor):
    def __init__(self, certificate):
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(certificate)
        super().__init__()
        self.url = self.url.replace("http:", "https:")

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, address)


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
