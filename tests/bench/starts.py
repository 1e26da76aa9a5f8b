"""Starting a sandbox, awake and asleep, against other sandboxes; and the memory of running ones.

srt (sandbox-runtime) and Codex are skipped if they are not installed. The commands have a PATH
without the checkout, as after an installation: a repository on the PATH is searched for files to
hide at each start, and one row shows what that adds. Memory is the rise in PSS over the instance,
the sandboxes and the `ctx run` processes.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from bench import Row, as_installed, command, medians, ratio
from harness.copies import project_in
from harness.instance import BIN, SLEEP, calls, processes, running, sandboxes, sleeping, wait_for

AT_ONCE = 20


def _peer(ctx, project, *words):
    """Return the command of another sandbox, or None if that is not installed."""
    path = f"{os.environ['PATH']}:{BIN.parent}/npm/harnesses/node_modules/.bin"
    if program := shutil.which(words[0], path=path):
        run = partial(subprocess.run, check=True, capture_output=True, stdin=subprocess.DEVNULL)
        return lambda: run([program, *words[1:]], env=ctx.env | {"PATH": path}, cwd=project)
    print(f"({words[0]} is not on PATH, so it is left out)", file=sys.stderr)
    return None


def _asleep(ctx, what, action, services, srt, at_most):
    def put_to_sleep():
        for service in services:
            os.kill(pid := ctx.pid(service), signal.SIGTERM)
            wait_for(lambda pid=pid: not os.path.exists(f"/proc/{pid}"))

    ours, theirs, _ = medians(action, srt, put_to_sleep, rounds=30, warm=2)
    detail = f"{ours * 1e3:.0f} / {theirs * 1e3:.0f} ms"
    return Row(what, ours / theirs, "x srt true", at_most, detail=detail)


def _with_pip_cache(ctx, entries, env, project):
    """Return a start that searches such a cache for logins. pip puts an entry five deep."""
    cache = ctx.folder()
    for _ in range(entries):
        name = os.urandom(28).hex()
        (folder := cache.joinpath("http-v2", *name[:5])).mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"a reply")
    ctx.ok(f"find {cache} -exec touch -d yesterday {{}} +")
    return command(BIN / "ctx", "run", "true", env=env | {"PIP_CACHE_DIR": str(cache)}, cwd=project)


def _starts(ctx):
    project = project_in(ctx)
    env = as_installed(ctx)
    run = command(BIN / "ctx", "run", "true", env=env, cwd=project)
    in_checkout = command(BIN / "ctx", "run", "true", env=ctx.env, cwd=project)
    yield ratio("ctx run true, with a checkout on PATH", in_checkout, "x without", run, 15)
    full, empty = (_with_pip_cache(ctx, entries, env, project) for entries in (3000, 1))
    yield ratio("ctx run true, with 3,000 entries in pip's cache", full, "x with one", empty, 15)
    if codex := _peer(ctx, project, "codex", "sandbox", "true"):
        yield ratio("ctx run true, awake", run, "x codex sandbox true", codex, 30, at_most=1)
    if srt := _peer(ctx, project, "srt", "true"):
        yield ratio("ctx run true, awake", run, "x srt true", srt, 30, at_most=0.3)
        yield _asleep(ctx, "ctx run true, asleep", run, ["coder"], srt, 1)
        agent, task = ctx.agent(), calls(("fs.read", {"path": "a"}))
        ask = command(ctx.root / "agent" / agent, task, env=env, cwd=project)
        yield _asleep(ctx, "a sleeping agent's answer with one tool call", ask, [agent], srt, 1.5)


def _megabytes(ctx):
    """Sum the PSS of the instance's processes, of their callers, and of all in its sandboxes."""
    pending, pids, total = [*processes(f"CTX_STATE={ctx.state}\0"), *sandboxes(ctx.base)], set(), 0
    while pending:
        if (pid := pending.pop()) not in pids:
            pids.add(pid)
            with suppress(OSError):
                usage = Path(f"/proc/{pid}/smaps_rollup").read_text()
                total += sum(map(int, re.findall(r"^Pss: +(\d+)", usage, re.MULTILINE)))
                for children in Path(f"/proc/{pid}/task").glob("*/children"):
                    pending += map(int, children.read_text().split())
    return total * 1024 / 1e6


def _memory(ctx):
    project = project_in(ctx)
    # A large ignored folder is shared through an overlay, whose keeper counts too.
    ctx.ok("mkdir build/many; cd build/many; seq 5000 | xargs touch", cwd=project)
    ctx.ok("ctx run --isolate true", cwd=project)
    before = _megabytes(ctx)
    with ExitStack() as stack:
        for _ in range(AT_ONCE):
            process = stack.enter_context(ctx.popen(f"exec ctx run --isolate {SLEEP}", project))
            stack.callback(process.terminate)
        wait_for(lambda: len(sleeping()) == 2 * AT_ONCE, 120)  # Each caller names it too.
        each = (_megabytes(ctx) - before) / AT_ONCE
    return Row("20 running commands on copies", each, "MB (PSS) each", 25)


def measure():
    with running() as ctx:
        yield from _starts(ctx)
    with running() as ctx:
        yield _memory(ctx)
