"""How the cost of a job grows when what it does not touch is ten times as large.

A step's own work is the time from a model's reply to the next request, and includes one `fs.read`.
Encoding and sending that request is left out, and does grow with the history. Of a turn's 108 KB,
about 99 KB go to memory's search index. A request preview of up to 64 KiB is rewritten whole, so a
short session writes more than a long one.

The sessions are copies of one with a tool call, and their files are dated an hour apart. `fs.map`
grows less than the tree because it stops at its limit on definitions.
"""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench import Row, command, medians
from cortexfs.abi import frames
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Call, Message, new_call_id
from cortexfs.checkpoints import database
from cortexfs.checkpoints.scan import scan
from cortexfs.models.protocol import Reply
from cortexfs.tools.core import read
from harness.history import io_bytes, lengthen, multiply
from harness.instance import BIN, calls, running
from harness.provider import Provider

FLAT, LINEAR = 1.5, 12
"""The targets at ten times the size. The second allows a fifth for noise and caches."""
STEPS, PRUNED = 5, 10


def _row(what, large, small, at_most, against="x a tenth"):
    detail = f"{large * 1e3:,.1f} / {small * 1e3:,.1f} ms"
    return Row(what, large / small, against, at_most, detail=detail)


@contextmanager
def _in_place_of_the_gateway(ctx):
    """Yield a listener at the gateway's path, to tell the runtime's work from its requests."""
    path = ctx.runtime / "gateway.sock"
    path.rename(aside := path.with_suffix(".aside"))
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(60)
        try:
            yield listener
        finally:
            aside.rename(path)


def _turn(ctx, listener, agent, session):
    """Run a turn. Returns the seconds of a step and of the turn's ends, and the bytes written.

    The runtime connects before it encodes a request. So its own work is the time from each reply
    to its next connection.
    """
    gaps, before = [], io_bytes(ctx.pid(agent))[1]
    with ctx.talk(agent) as talk:
        began = time.perf_counter()
        talk.send(op="send", input="Read the notes.", session=session, id=os.urandom(8).hex())
        for step in range(STEPS + 1):
            with listener.accept()[0] as runtime, runtime.makefile("rb") as request:
                gaps.append(time.perf_counter() - began)
                request.readline()
                wanted = [Call(new_call_id(), "fs.read", {"path": "notes"})] * (step < STEPS)
                reply = Reply(Message("assistant", "Reading.", tool_calls=wanted), Usage(1, 1))
                began = time.perf_counter()
                runtime.sendall(frames.line(reply))
        events = talk.until("done")
        ends = gaps[0] + time.perf_counter() - began
    assert events[-1]["status"] == "ok" and not any(event.get("is_error") for event in events)
    return statistics.median(gaps[1:]), ends, io_bytes(ctx.pid(agent))[1] - before


def _history():
    with running() as ctx, Provider() as server:
        agent, sizes = ctx.agent(model=server.add_to(ctx).model), (200, 2000, 20_000)
        ctx.ok(f"echo 10000000 > $R/model/{server.model}.d/window; echo text > notes")
        for size in sizes:
            ctx.ok(f"ctx send {agent} -s s{size} hello")
            lengthen(ctx.session(agent, f"s{size}"), size)
        with _in_place_of_the_gateway(ctx) as listener:
            rounds = [[_turn(ctx, listener, agent, f"s{n}") for n in sizes] for _ in range(17)]
    step, ends, written = (
        {
            n: statistics.median(turns[at][kind] for turns in rounds[2:])
            for at, n in enumerate(sizes)
        }
        for kind in range(3)
    )
    for size in sizes[1:]:
        yield _row(f"a step's own work, {size:,} messages", step[size], step[size // 10], FLAT)
        yield _row(f"starting and ending a turn, {size:,}", ends[size], ends[size // 10], FLAT)
        large, small = written[size], written[size // 10]
        what, detail = f"bytes written by a turn, {size:,}", f"{large:,.0f} / {small:,.0f}"
        yield Row(what, large / small, "x a tenth", 1.1, detail=detail)


def _sessions():
    with ExitStack() as stack:
        instances = {count: stack.enter_context(running()) for count in (10_000, 1000)}
        for count, ctx in instances.items():
            ctx.ok("ctx set model/main debug/tool; echo text > notes")
            ctx.ok("ctx send coder -s first", input=calls(("fs.read", {"path": "notes"})))
            ctx.ok("ctx down")
            multiply(ctx.state / f"tree/home/{ctx.uid}/agent/coder/session", "first", count - 1)
            ctx.ok("ctx up")

        def on_both(*words):
            return [
                command(BIN / "ctx", *words, env=ctx.env, cwd=ctx.work)
                for ctx in instances.values()
            ]

        listing = ("agent", "sessions", "coder")
        for what, words in (
            ("listing the 20 newest", (*listing, "--last", "20")),
            ("reporting a week's runs", ("agent", "runs")),
            ("a message to the default one", ("send", "coder", "hello")),
        ):
            times = medians(*on_both(*words), rounds=7, warm=1)
            yield _row(f"{what} of 10,000 sessions", *times, FLAT)
        new = (
            command(ctx.root / "agent/coder", "hello", env=ctx.env, cwd=ctx.work)
            for ctx in instances.values()
        )
        yield _row("a new session beside 10,000", *medians(*new, rounds=15, warm=1), FLAT)
        times = medians(*on_both(*listing), rounds=1, warm=0)
        yield _row("listing all of 10,000 sessions", *times, LINEAR)
        pruning = (
            on_both(*listing, "prune", "--days", str(count * (1 - 1 / PRUNED) / 24))[at]
            for at, count in enumerate(instances)
        )
        times = medians(*pruning, rounds=1, warm=0)
        for count, ctx in instances.items():
            assert not ctx.session(
                "coder", f"20000101-000000-{count - count // PRUNED:06x}"
            ).exists()
        yield _row("pruning a tenth of 10,000 sessions", *times, LINEAR)


_MODULE = '''"""Handle the orders of kind {n}."""

import logging

from package{p}.module{m}.orders{other} import Order{other}, load_{other}

LIMIT_{n} = {n}


class Order{n}:
    """One order, with its items."""

    def __init__(self, items):
        self.items = list(items)

    def total(self):
        return sum(item.price for item in self.items[:LIMIT_{n}])

    def save(self, store):
        logging.info("saving %d items", len(self.items))
        store.save(Order{other}(self.items).total())


def load_{n}(store):
    return Order{n}(load_{other}(store).items)


def main():
    print(load_{n}(None).total())
'''
_MAP = """
import json, re, sys, time
from cortexfs.tools.core.code import map_tree
began = time.process_time()
assert "Order" in map_tree(sys.argv[1])
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([time.process_time() - began, int(peak) * 1024 / 1e6]))
"""


def _source_tree(top, count):
    for n in range(count):
        file, other = top / f"package{n // 500}/module{n // 25}/orders{n}.py", n // 7
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_MODULE.format(n=n, other=other, p=other // 500, m=other // 25))
    return top


def _first_checkpoint(tree, path):
    began = time.process_time()
    with database.open_file(str(path), str(tree)) as kept:
        scan(kept, None, ())
    return time.process_time() - began


def _files(base):
    trees = [_source_tree(base / f"tree{count}", count) for count in (50_000, 5000)]
    rounds = [[_first_checkpoint(t, base / f"{t.name}-{n}.db") for t in trees] for n in range(3)]
    times = map(statistics.median, zip(*rounds, strict=True))
    yield _row("the first checkpoint of 50,000 files", *times, LINEAR, "x a tenth, in CPU")
    (large, peak), (small, _) = (
        json.loads(subprocess.check_output([sys.executable, "-c", _MAP, tree])) for tree in trees
    )
    yield _row("fs.map of 50,000 files", large, small, LINEAR, "x a tenth, in CPU")
    yield Row("its peak memory", peak, "MB", 150)


def _last_lines(base):
    (file := base / "log").write_text(("x" * 99 + "\n") * 2_000_000)
    times = medians(
        lambda: read.read(str(file), lines="1999990-"),
        command("sed", "-n", "1999990,$p", file),
        rounds=5,
        warm=1,
    )
    return _row("fs.read of the last lines of 200 MB", *times, 3, "x sed")


def measure():
    yield from _history()
    yield from _sessions()
    with tempfile.TemporaryDirectory() as base:
        yield from _files(Path(base))
        yield _last_lines(Path(base))
