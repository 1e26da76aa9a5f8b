"""Many sessions at once, and waking a long one."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from bench import Row, medians
from harness.instance import running, wait_for
from harness.provider import Provider, Say, tsh

STEPS, LATENCY = 5, 0.2


def _slow_model(body):
    time.sleep(LATENCY)
    steps = sum(message["role"] == "tool" for message in body["messages"])
    return (
        Say(calls=[tsh("fs.read", path="notes")])
        if steps % STEPS or body["messages"][-1]["role"] == "user"
        else Say("ok")
    )


def _side_by_side(ctx, server):
    (ctx.work / "notes").write_text("text\n")
    agent, server.respond = ctx.agent(model=server.model), _slow_model

    def run(name):
        with ctx.talk(agent) as talk:
            events = talk.run("go", session=f"s{name}", workspace=str(ctx.work))
        assert events[-1]["status"] == "ok"
        first_call = next(event for event in events if event["type"] == "tool_call")
        return first_call["time"], events[-1]["time"]

    run("warm")
    fresh = iter(range(10**6))
    with ThreadPoolExecutor(20) as pool:
        spans = []

        def twenty():
            spans[:] = pool.map(run, [next(fresh) for _ in range(20)])

        many, single = medians(twenty, lambda: run(next(fresh)), rounds=3, warm=0)
    begun = sum(first_call < min(end for _, end in spans) for first_call, _ in spans)
    detail = f"{many:.2f} / {single:.2f} s, each with a new sandbox"
    yield Row("20 sessions at once", many / single, "x one session", at_most=10, detail=detail)
    yield Row("sessions under way before the first ends", begun, "of 20", at_least=20)


def _waker(ctx, server, count):
    """A session with that many messages, compacted as it would have been while it grew."""
    agent = ctx.agent(model=server.model)
    session, text = ctx.session(agent, "default"), "some words of an ordinary message " * 8

    def wake():
        with ctx.talk(agent) as talk:
            assert talk.run("hello", id=os.urandom(8).hex())[-1]["status"] == "ok"
        os.kill(pid := ctx.pid(agent), signal.SIGTERM)
        wait_for(lambda: not os.path.exists(f"/proc/{pid}"))

    wake()
    with (
        open(session / "messages.jsonl", "a") as messages,
        open(session / "events.jsonl", "a") as events,
    ):
        for n in range(count):
            print(
                json.dumps({"role": ("user", "assistant")[n % 2], "content": text}), file=messages
            )
            said = {"type": "message", "role": "assistant", "content": text}
            last = {"type": "done", "status": "ok"} if n % 2 else said
            print(json.dumps(last | {"run": f"r{n // 2}", "seq": n + 100}), file=events)
    return wake


def measure():
    with running() as ctx, Provider() as server:
        yield from _side_by_side(ctx, server.add_to(ctx))
        server.respond = lambda body: Say("ok")
        ctx.ok(f"echo 128000 > $R/model/{server.model}.d/window")
        long, short = medians(
            _waker(ctx, server, 10_000), _waker(ctx, server, 1000), rounds=7, warm=1
        )
        detail = f"{long * 1e3:.0f} / {short * 1e3:.0f} ms"
        yield Row(
            "waking a session of 10,000 messages", long / short, "x one of 1,000", 2, None, detail
        )
