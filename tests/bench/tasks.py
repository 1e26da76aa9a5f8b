"""Listing tasks, being notified, and running many at once."""

import json
import os
import statistics
import time

from bench import PYTHON, Row, as_installed, attempts, command, medians
from harness.history import multiply
from harness.instance import BIN, running
from harness.provider import Provider, Say, tsh
from harness.tasks import Desk, shell

WAITING, OLD_RUNS, AT_ONCE = 50, 10_000, 20


def _listing(ctx, old_runs):
    """Return the command that lists 50 waiting tasks, beside that many old runs."""
    desk = Desk(ctx)
    desk.ok(f"$R/agent/{desk.agent} -s old hello")
    for number in range(WAITING):
        desk.new(shell(f"echo x > file{number}"), "--check true")
    desk.ok("ctx task wait; ctx down")
    multiply(ctx.state / f"tree/home/{ctx.uid}/agent/{desk.agent}/session", "old", old_runs)
    desk.ok("ctx up")
    assert len(desk.rows()) == WAITING
    return command(BIN / "ctx", "task", "ls", env=ctx.env, cwd=desk.project)


def _ls():
    with running() as large, running() as small:
        many, few, python = medians(
            _listing(large, OLD_RUNS),
            _listing(small, OLD_RUNS // 10),
            PYTHON,
            rounds=40,
        )
    detail = f"{many * 1e3:.3g} / {python * 1e3:.3g} ms"
    yield Row("task ls: 50 waiting, 10,000 old runs", many / python, "x python", 8, detail=detail)
    yield Row("task ls: ten times the old runs", many / few, "x a tenth", 1.5)


def _notification(ctx, provider):
    """From the provider's last reply until the hook has read the event."""
    desk, answered, delays = Desk(ctx, model=provider.model), [], []
    os.mkfifo(pipe := ctx.base / "events")
    hook = ctx.own_home / "notify"
    ctx.ok(f"printf '#!/bin/sh\\ncat > {pipe}\\n' > {hook}; chmod +x {hook}")

    def respond(body):
        time.sleep(0.5)  # The command that has started the task is gone by then.
        answered.append(time.perf_counter())
        return Say("finished")

    provider.respond = respond
    for _ in range(9):
        desk.new("hello")
        assert json.loads(pipe.read_text())["event"] == "done"
        delays.append(time.perf_counter() - answered[-1])
    hook.unlink()
    return Row("a notification, after the model's answer", statistics.median(delays), "s", 0.2)


def _at_once(ctx, provider):
    """Each task writes a file and then answers, so it calls the provider twice."""

    def respond(body):
        time.sleep(1)
        if body["messages"][-1]["role"] == "tool":
            return Say("finished")
        return Say(calls=[tsh("fs.write", path="new", content="x\n")])

    provider.respond, desk = respond, Desk(ctx, model=provider.model)
    desk.ok(f"echo jobs={AT_ONCE} >> $R/agent/{desk.agent}.d/limits")
    sides = (attempts(desk, "write it", count, as_installed(ctx)) for count in (AT_ONCE, 1))
    many, one = medians(*sides, rounds=3, warm=1)
    return Row("20 tasks at once", many / one, "x one", 2, detail=f"{many:.3g} / {one:.3g} s")


def measure():
    yield from _ls()
    with running() as ctx, Provider() as provider:
        provider.add_to(ctx)
        yield _notification(ctx, provider)
        yield _at_once(ctx, provider)
