"""A download through the sandbox's proxy, against one on the host's own network."""

import statistics
from pathlib import Path

from bench import Row
from harness import web
from harness.instance import running

MIB = 2000


def _peak_kib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0])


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
