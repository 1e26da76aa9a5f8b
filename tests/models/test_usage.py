import datetime
import json
import os
import shutil
import subprocess
import threading
from contextlib import closing

import pytest

from harness.instance import Ctx, wait_for
from harness.provider import Provider, Say
from harness.vendor import Vendor


@pytest.fixture
def server(ctx):
    shutil.rmtree(ctx.own_home / "usage", ignore_errors=True)
    with Vendor("openai-responses") as vendor:
        yield vendor.add_to(ctx)


@pytest.fixture
def provider_without_instance():
    with Provider() as server:
        yield server


def test_usage_sums_by_day_model_and_agent(ctx, server):
    assert "no model calls" in ctx.ok("ctx usage")
    (server.controls / "price").write_text("input=1000\noutput=2000\ncached=100\n")
    agent = ctx.agent(model=server.model)
    ctx.ok(f"{server.file} hi; $R/agent/{agent} hi; $R/model/debug/echo hi")
    paid, free = ctx.json("ctx usage --by model --json")
    assert paid == {
        "model": server.model,
        "calls": 2,
        "input_tokens": 22,
        "cached_tokens": 6,
        "output_tokens": 14,
        "cost": pytest.approx(2 * (8 * 1000 + 3 * 100 + 7 * 2000) / 1e6),
        "calls_without_tokens": 0,
        "calls_without_cost": 0,
        "saved_tokens": 0,
        "calls_with_lower_bound": 0,
        "cache_share": 0.2727,
    }
    assert (free["model"], free["cost"]) == ("debug/echo", None)
    by_agent = {row["agent"]: row["calls"] for row in ctx.json("ctx usage --by agent --json")}
    assert by_agent == {None: 2, agent: 1}
    assert "0.0446+  █" in ctx.ok("ctx usage")


def test_unknown_stays_unknown_and_still_counts_against_a_limit(ctx, server):
    (server.controls / "price").write_text("input=1\noutput=1\n")
    (server.controls / "limits").write_text("tokens=50\n")
    server.script.append(Say("word " * 50, usage=None))
    ctx.ok(f"{server.file} hi")
    (row,) = ctx.json("ctx usage --json")
    assert [row[key] for key in ("input_tokens", "output_tokens", "cost")] == [None] * 3
    assert ctx.ok("ctx usage").splitlines()[1].split()[1:] == ["1", "?", "?", "?", "?"]
    assert "daily limit" in ctx.fails(1, f"{server.file} hi")


def test_an_uncounted_answer_is_estimated_as_any_other_text_is(ctx, server):
    (server.controls / "limits").write_text("tokens=100\n")
    server.script.append(Say("漢字" * 100, usage=None))
    ctx.ok(f"{server.file} hi")
    assert "daily limit" in ctx.fails(1, f"{server.file} hi")


def test_a_limit_holds_for_today_only_and_a_fallback_takes_over(ctx, server):
    old = {"type": "call", "time": "", "model": server.model, "input_tokens": 999}
    old = json.dumps(old | {"output_tokens": 1, "cost": None})
    (ctx.own_home / "usage").mkdir()
    day = datetime.date.today() - datetime.timedelta(2)
    (ctx.own_home / f"usage/{day}.jsonl").write_text(f'{{"type":"new"}}\n{old[:30]}{old}\n\0\n')
    (server.controls / "limits").write_text("tokens=36\n")
    ctx.ok(f"{server.file} hi; {server.file} hi")
    assert "tokens=36; you have used 36" in ctx.fails(1, f"{server.file} hi")
    assert [row["input_tokens"] for row in ctx.json("ctx usage --json")] == [999, 22]
    assert len(ctx.json("ctx usage --days 2 --json")) == 1
    assert ctx.ok("ctx usage").endswith("█·▁\n")
    (server.controls / "fallback").write_text("debug/echo\n")
    assert ctx.ok(f"{server.file} hi") == "hi\n" and len(server.requests) == 2


def test_a_limit_on_cost_needs_a_price(ctx, server):
    (server.controls / "limits").write_text("cost=0.02\n")
    assert "no price" in ctx.fails(2, f"{server.file} hi")
    (server.controls / "price").write_text("input=1000\noutput=1000\n")
    ctx.ok(f"{server.file} hi")
    assert "cost=0.02; you have used 0.018" in ctx.fails(1, f"{server.file} hi")


def test_a_call_waits_for_one_under_way_that_may_use_up_the_limit(ctx, provider):
    file, release = ctx.root / "model" / provider.model, threading.Event()
    ctx.ok(f"echo tokens=18 > {file}.d/limits")
    provider.script.append(Say("first\n", hold=release))
    with ctx.popen(f"{file} hi") as first:
        first.stdout.readline()
        with ctx.popen(f"{file} hi") as second:
            wait_for(lambda: ctx.ok("cat $R/home/*/usage/*").count(provider.model) == 2)
            release.set()
            assert "daily limit" in second.stderr.read()
        assert first.wait() == 0 and len(provider.requests) == 1


@pytest.mark.skipif(os.getuid() != 0, reason="needs root to mount a small disk")
def test_a_daily_limit_holds_on_a_full_disk_and_no_call_is_lost(provider_without_instance):
    ctx, server = Ctx(), provider_without_instance
    ctx.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", ctx.state], check=True)
    with closing(ctx):
        try:
            ctx.ok("ctx up")
            file = f"$R/model/{server.add_to(ctx).model}"
            ctx.ok(f"echo tokens=36 > {file}.d/limits; ! cat /dev/zero > $R/home/0/filler")
            assert "cannot be logged" in ctx.fails(1, f"{file} hi")
            ctx.ok("$R/model/debug/echo hi; rm $R/home/0/filler")
            ctx.ok(f"{file} hi; {file} hi; ! {file} hi")
            calls = {row["model"]: row["calls"] for row in ctx.json("ctx usage --by model --json")}
            assert calls == {server.model: 2, "debug/echo": 1} and len(server.requests) == 2
        finally:
            ctx.sh("ctx down; umount -l $CTX_STATE")
