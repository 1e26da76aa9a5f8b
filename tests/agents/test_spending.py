"""A run's bill agrees with the usage log, and its limits hold."""

import json
import os
import shlex
import signal
import threading

import pytest

from harness.instance import wait_for
from harness.provider import Provider, Raw, Say
from harness.vendor import Drip, Vendor

PRICE = "input=2\noutput=10\ncached=0.1\n"
CALL = (
    'curl -s -H "authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/chat/completions -d '
    + shlex.quote(
        json.dumps(
            {"model": "any", "stream": True, "messages": [{"role": "user", "content": "hi"}]}
        )
    )
)
STATUS = f"{CALL} -o /dev/null -w '%{{http_code}}\\n'"


def priced_agent(ctx, server):
    (ctx.root / f"model/{server.model}.d/price").write_text(PRICE)
    return ctx.agent(model=server.model)


def in_sandbox(agent, script, flags=""):
    return f"ctx run --agent {agent} {flags} bash -c {shlex.quote(script)}"


def bills(ctx, agent):
    (run,) = ctx.json(f"ctx agent runs {agent} --json")
    return run, next(
        row for row in ctx.json("ctx usage --by run --json") if row["run"] == run["id"]
    )


def events(*pairs):
    return b"".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind} | fields)}\n\n".encode()
        for kind, fields in pairs
    )


def opening(**usage):
    text = {"index": 0, "content_block": {"type": "text", "text": "Hello\n"}}
    return events(("message_start", {"message": {"usage": usage}}), ("content_block_start", text))


def test_calls_at_once_pass_a_cost_limit_by_no_more_than_one_call(ctx, provider):
    agent = priced_agent(ctx, provider)
    provider.respond = lambda body: Say("ok", usage=(10, 100_000))
    script = f"for n in $(seq 40); do {STATUS} & done; wait"
    statuses = ctx.ok(in_sandbox(agent, script, "--limit cost=2.5"), cwd=ctx.folder()).split()
    assert sorted(statuses) == ["200"] * 3 + ["429"] * 37
    run, logged = bills(ctx, agent)
    assert run["cost"] == pytest.approx(logged["cost"]) == pytest.approx(3, abs=0.01)


def test_calls_run_at_once_while_the_limits_have_room(ctx, provider):
    agent, together = priced_agent(ctx, provider), threading.Barrier(8, timeout=30)
    provider.respond = lambda body: Say(str(together.wait()))
    script = f"for n in $(seq 8); do {STATUS} & done; wait"
    assert ctx.ok(in_sandbox(agent, script), cwd=ctx.folder()).split() == ["200"] * 8


def test_a_cheap_session_with_a_large_cache_goes_on(ctx):
    ending = events(("message_delta", {"delta": {"stop_reason": "end_turn"}}), ("message_stop", {}))
    reply = opening(input_tokens=5, cache_read_input_tokens=300_000, output_tokens=9) + ending
    with Vendor("anthropic") as vendor:
        agent = priced_agent(ctx, vendor.add_to(ctx))
        vendor.respond = lambda body: Raw(200, reply)
        script = f"for n in $(seq 40); do {STATUS}; done"
        assert ctx.ok(in_sandbox(agent, script), cwd=ctx.folder()).split() == ["200"] * 40
    assert bills(ctx, agent)[0]["tokens"] == 40 * 300_014


@pytest.mark.parametrize("caller", ["loop", "program"])
def test_a_stream_that_is_left_costs_the_same_in_the_run_and_in_the_log(ctx, caller):
    start = opening(input_tokens=0, cache_read_input_tokens=400_000, output_tokens=1)
    with Vendor("anthropic") as vendor:
        agent = priced_agent(ctx, vendor.add_to(ctx))
        vendor.script.append(Drip(start))
        script = in_sandbox(agent, f"{CALL} -N | grep -m1 Hello")
        if caller == "loop":
            script = f"$R/agent/{agent} --json hi | grep -m1 Hello"
        ctx.sh(script, cwd=ctx.folder())
        wait_for(lambda: ctx.json(f"ctx agent runs {agent} --json")[0]["end"])
        wait_for(lambda: vendor.model in ctx.ok("ctx usage --by model"))
    run, logged = bills(ctx, agent)
    assert run["cost"] == logged["cost"] == pytest.approx(0.04)
    assert "cost" in run["lower_bounds"] and logged["calls_with_lower_bound"] == 1
    assert "0.0400+" in ctx.ok(f"ctx agent runs {agent}")


def test_a_second_try_for_a_schema_is_in_the_runs_bill(ctx, provider):
    agent, project = priced_agent(ctx, provider), ctx.folder()
    provider.script += [Say("no JSON"), Say("[]")]
    ctx.ok(f"""echo '{{"type": "array"}}' > s; $R/agent/{agent} --schema s hi""", cwd=project)
    run, logged = bills(ctx, agent)
    assert (run["steps"], run["tokens"], logged["calls"]) == (2, 36, 2)
    assert run["cost"] == pytest.approx(logged["cost"])


def test_a_vendors_model_without_a_price_is_announced_once_and_bounded_by_tokens(ctx):
    with Vendor("openai-chat") as vendor:
        agent = ctx.agent(model=vendor.add_to(ctx).model)
        vendor.respond = lambda body: Say("ok", usage=(1_000_000, 0))
        command = in_sandbox(agent, f"for n in 1 2 3 4; do {STATUS}; done")
        local = ctx.sh(command, cwd=ctx.folder())
        vendor.options.write_text("preset=groq\n")
        remote = ctx.sh(command, cwd=ctx.folder())
    assert local.stdout.split() == ["200"] * 4 and "no price" not in local.stderr
    assert remote.stdout.split() == ["200"] * 3 + ["429"]
    assert remote.stderr.count("has no price, so this run is limited to 3,000,000 tokens") == 1


@pytest.mark.parametrize("caller", ["loop", "program"])
def test_an_answer_arrives_though_the_mount_was_restarted_meanwhile(fresh, caller):
    with Provider() as server:
        agent, release = priced_agent(fresh, server.add_to(fresh)), threading.Event()
        server.respond = lambda body: Say("paid" if release.wait(60) else "")
        script = in_sandbox(agent, CALL) if caller == "program" else f"$R/agent/{agent} hi"
        with fresh.popen(script, cwd=fresh.folder()) as process:
            wait_for(lambda: server.requests)
            os.kill(old := fresh.pid("mount"), signal.SIGKILL)
            wait_for(lambda: fresh.pid("mount") != old and not fresh.sh("ctx status").returncode)
            release.set()
            output, errors = process.communicate()
        assert "paid" in output and process.returncode == 0, errors
        run, logged = bills(fresh, agent)
        assert (run["status"], run["steps"], logged["calls"]) == ("ok", 1, 1)
