"""An interactive program of `ctx run`: the echo of a key, big output, and a redrawing."""

import os
import re
import time
from contextlib import ExitStack

from bench import Row, medians
from harness.instance import running
from harness.terminal import Terminal

ECHO = "sh -c 'stty raw -echo; echo ready; exec cat'"
LINE = r"\033[32mok\033[m a line of a build log, which is about as long as most of them are"


def _read_until(terminal, end):
    last = b""
    while end not in last:
        last = last[-100:] + os.read(terminal.master, 1 << 16)


def _echo(ctx):
    def press(terminal):
        return lambda: (terminal.type("x"), _read_until(terminal, b"x"))

    ctx.ok(f"ctx run --detach -s echo {ECHO}")
    with ExitStack() as stack:
        scripts = (ECHO, "ctx task attach echo", f"ctx run {ECHO}")
        terminals = [stack.enter_context(Terminal(ctx, script)) for script in scripts]
        for terminal in terminals:
            terminal.expect("ready")
        plain, *ours = medians(*map(press, terminals), rounds=500)
    ctx.ok("ctx agent stop coder")
    for how, seconds in zip(("attach", "ctx run"), ours, strict=True):
        detail = f"{seconds * 1e3:.2f} / {plain * 1e3:.2f} ms"
        more = (seconds - plain) * 1e3
        yield Row(f"a key's echo through {how}", more, "ms over a plain PTY", 5, detail=detail)


def _flood(megabytes):
    return f'sh -c \'yes "$(printf "{LINE}")" | head -c {megabytes}000000; echo END; read x\''


def _resident(ctx):
    with open(f"/proc/{ctx.pid('coder')}/status") as file:
        return int(re.search(r"VmRSS:\s*(\d+)", file.read())[1]) / 1024


def _big_output(ctx):
    def shown(script):
        def act():
            with Terminal(ctx, script) as terminal:
                _read_until(terminal, b"END")
                terminal.type("\r")
                terminal.wait()

        return act

    ours, plain = medians(shown(f"ctx run {_flood(30)}"), shown(_flood(30)), rounds=3, warm=0)
    detail = f"{ours:.2f} / {plain:.2f} s"
    yield Row("30 MB through ctx run", ours / plain, "x a plain PTY", 3, detail=detail)
    sizes = []
    for megabytes in (10, 100):
        flood = _flood(megabytes).replace("read x", f"touch done{megabytes}; read x")
        task = ctx.ok(f"ctx run --detach {flood}").strip()
        ctx.ok(f"until [ -e done{megabytes} ]; do sleep 0.05; done")
        began = time.perf_counter()
        with Terminal(ctx, f"ctx task attach {task}") as terminal:
            _read_until(terminal, b"END")
            seconds = time.perf_counter() - began
            sizes.append(_resident(ctx))
            terminal.type("\r")
            terminal.wait()
    detail = f"{sizes[1]:.0f} / {sizes[0]:.0f} MiB"
    what = "the runtime's memory after 100 MB, detached"
    yield Row(what, sizes[1] / sizes[0], "x after 10 MB", 1.15, detail=detail)
    yield Row("attaching after that, until the screen is drawn", seconds, "s")


def measure():
    with running() as ctx:
        yield from _echo(ctx)
        yield from _big_output(ctx)
