"""A download through the sandbox's proxy, against one on the host's own network."""

import statistics
from pathlib import Path

from bench import Row
from harness import web
from harness.instance import processes, running
from harness.private_host import TOKEN, PrivateHost

MIB = 2000


def _peak_kib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0])


def _with_secret(ctx):
    with PrivateHost(ctx.folder()) as host:
        host.accepts, trust = lambda headers: True, {"SSL_CERT_FILE": str(host.authority)}
        ctx.ok(f"ctx secret add bench --host {host.at}", input=TOKEN)
        agents = ctx.agent("network:default connect"), ctx.agent("secret:bench read")

        def curl(agent, figure, path, times=1):
            cmd = f"curl -sf -o /dev/null -w '%{{{figure}}} ' {host.url}{path};" * times
            printed = ctx.call(agent, "shell.exec", {"cmd": cmd}, "-s s", env=trust)["content"]
            return statistics.median(map(float, printed.split()))

        def both(*arguments):
            rounds = [[curl(agent, *arguments) for agent in agents] for _ in range(5)]
            return map(statistics.median, zip(*rounds, strict=True))

        peer, ours = both("time_total", "/", 9)
        detail = f"{ours * 1e3:.1f} / {peer * 1e3:.1f} ms"
        yield Row(
            "a new connection with a secret", (ours - peer) * 1e3, "ms more", 10, None, detail
        )
        (proxy,) = processes(f"{ctx.state}/user/{ctx.uid}/proxy-secrets")
        curl(agents[1], "speed_download", "/mib/20", 3)  # These fill its buffers.
        before = _peak_kib(proxy)
        peer, ours = both("speed_download", f"/mib/{MIB // 2}")
        detail = f"{ours / 1e6:.0f} / {peer / 1e6:.0f} MB/s"
        yield Row("download with a secret", ours / peer, "x direct TLS", None, 0.5, detail)
        yield Row(
            "secret proxy's peak memory after 5 GB", _peak_kib(proxy) / before, "x after 60 MB", 1.1
        )


def measure():
    with running() as ctx, web.serving("127.0.0.2") as server:
        direct = ctx.agent("network:default connect")
        proxied = ctx.agent(f"network:{server.at} connect")

        def speed(agent, flags="", size=MIB):
            cmd = f"curl -sf {flags} -o /dev/null -w %{{speed_download}} {server.at}/mib/{size}"
            return float(ctx.call(agent, "shell.exec", {"cmd": cmd}, "-s s")["content"])

        speed(proxied, size=1)
        before = _peak_kib(ctx.pid(proxied))
        rounds = [(speed(direct), speed(proxied), speed(proxied, "-p")) for _ in range(5)]
        peer, *ours = map(statistics.median, zip(*rounds, strict=True))
        for what, value in zip(("plain HTTP", "CONNECT"), ours, strict=True):
            detail = f"{value / 1e6:.0f} / {peer / 1e6:.0f} MB/s"
            yield Row(f"download by proxy, {what}", value / peer, "x direct", None, 0.5, detail)
        grown = _peak_kib(ctx.pid(proxied)) / before
        yield Row("runtime's peak memory after 20 GB", grown, "x after 1 MB", at_most=1.1)
        yield from _with_secret(ctx)
