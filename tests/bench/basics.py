"""A model call, a stat and a small command, each against its plainest peer."""

import json
import os

from bench import PYTHON, command, ratio
from harness.instance import BIN, running
from harness.provider import Provider


def _stats(path):
    path = str(path)
    return lambda: [os.stat(path) for _ in range(1000)]


def measure():
    with running() as ctx, Provider() as server:
        server.add_to(ctx)
        call = command(ctx.root / "model/main", "hello", env=ctx.env)
        call()
        body = json.dumps(server.requests[-1])
        curl = command("curl", "-sSf", f"{server.url}/chat/completions", "-d", body, env=ctx.env)
        yield ratio("model call, instant server", call, "x curl", curl, 300, at_most=2)
        # A stat's cost grows with the path's length, so the two are equally deep.
        disk = ctx.base / "disk/agent/coder.d/policy"
        disk.parent.mkdir(parents=True)
        disk.touch()
        ours = _stats(ctx.root / "agent/coder.d/policy")
        yield ratio("1000 cached stats", ours, "x a disk file", _stats(disk), at_most=1.5)
        status = command(BIN / "ctx", "status", env=ctx.env)
        yield ratio("ctx status", status, "x python -c pass", PYTHON, at_most=5)
        usage = command(BIN / "ctx", "--help", env=ctx.env)
        yield ratio("ctx --help", usage, "x python -c pass", PYTHON, at_most=4)
