"""What a sleeping agent costs, and what waking it does.

The target for sleeping agents has a margin of 1%, so another build of Python may miss it.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from bench import Row, command, medians
from harness.instance import processes, running, wait_for
from harness.provider import Provider

_FIRST_RELEASE_MB = 66.1  # Version 0.1.0, on the machine that docs/benchmarks.md describes.


def _ticks(pids):
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    return sum(int(fields[11]) + int(fields[12]) for fields in stats)


def _megabytes(pids):
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def _waking(ctx, *services):
    """The seconds from executing the agent to its answer, with these services asleep."""
    for service in services:
        os.kill(pid := ctx.pid(service), signal.SIGTERM)
        wait_for(lambda pid=pid: not os.path.exists(f"/proc/{pid}"))
    began = time.perf_counter()
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    subprocess.run([ctx.root / "agent/coder", "hi"], cwd=ctx.work, env=ctx.env, check=True, **quiet)
    return time.perf_counter() - began


def measure():
    with running() as ctx, Provider() as server:
        server.add_to(ctx)
        _waking(ctx)
        imports = command(sys.executable, "-c", "import trio, httpx, msgspec")
        for what, services in (
            ("an agent", ["coder"]),
            ("it and the gateway", ["coder", "_gateway"]),
        ):
            times = []
            (base, _) = medians(
                imports, lambda s=services, t=times: t.append(_waking(ctx, *s)), rounds=15, warm=0
            )
            wake = sorted(times)[len(times) // 2]
            detail = f"{wake * 1e3:.0f} / {base * 1e3:.0f} ms"
            yield Row(
                f"waking {what}, to the answer",
                wake / base,
                "x importing trio, httpx",
                2.5,
                None,
                detail,
            )
    with running() as ctx:
        ctx.ok("cd $R/agent; mkdir $(seq -f a%g.d 198); ls -lR > /dev/null")
        wait_for(lambda: (ctx.runtime / "agent/a198.sock").exists())
        pids = processes(f"CTX_STATE={ctx.state}\0")
        time.sleep(1)
        before = _ticks(pids)
        time.sleep(5)
        detail = f"{len(pids)} processes"
        yield Row("200 sleeping agents", _megabytes(pids), "MB", _FIRST_RELEASE_MB, None, detail)
        yield Row("their CPU in 5 seconds", _ticks(pids) - before, "clock ticks", at_most=0)
