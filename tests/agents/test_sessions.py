"""Which session a command means, and what survives a crash."""

import json
import os
import random
import signal
import subprocess
from contextlib import closing, suppress

import pytest

from cortexfs.abi.names import cwd_key
from harness.instance import Ctx, wait_for
from harness.provider import Provider, Say, tsh


def history(ctx, arguments, **options):
    lines = ctx.ok(f"ctx history {arguments} --json", **options).splitlines()
    return [message["content"] for message in map(json.loads, lines) if message["role"] == "user"]


def test_a_command_takes_its_own_projects_session_and_never_anothers(ctx):
    agent, one, two = ctx.agent(model="debug/echo"), ctx.folder(), ctx.folder()
    ctx.ok(f"git init -q; mkdir sub; ctx send {agent} a; cd sub; ctx agent send {agent} b", cwd=one)
    ctx.ok(f"ctx send {agent} c", cwd=two)
    assert history(ctx, agent, cwd=one) == history(ctx, f"{agent} --session default") == ["a", "b"]
    assert history(ctx, agent, cwd=two) == history(ctx, agent, cwd=ctx.folder()) == ["c"]
    index = ctx.session(agent, "index")
    assert (index / "by-cwd" / cwd_key(str(one))).read_text() == "default\n"
    assert (index / "list").read_text().split() == [
        (index / "current").read_text().strip(),
        "default",
    ]
    assert "belongs to" in ctx.fails(2, f"$R/agent/{agent} -s default --workspace . x", cwd=two)


def test_an_unattended_run_can_be_read_and_continued_but_never_becomes_the_default(ctx):
    agent = ctx.agent(model="debug/echo")
    ctx.ok(f"$R/agent/{agent} cron; $R/agent/{agent} -c again")
    assert history(ctx, agent) == ["cron", "again"]
    assert not (ctx.session(agent, "index") / "current").exists()
    ctx.ok(f"ctx send {agent} mine; $R/agent/{agent} cron; ctx send {agent} still")
    assert history(ctx, agent) == ["mine", "still"]


def test_sessions_can_be_forked_listed_removed_and_pruned(ctx, provider):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"ctx send {agent} -s a one; ctx agent fork {agent} b; ctx send {agent} two")
    assert len(provider.requests[-1]["messages"]) == 4
    assert history(ctx, f"{agent} -s a") == ["one"]
    assert "already" in ctx.fails(2, f"ctx agent fork {agent} a")
    assert [row["session"] for row in ctx.json(f"ctx agent sessions {agent} --json")] == ["b", "a"]
    ctx.ok(f"touch -d '40 days ago' {ctx.session(agent, 'a')}/events.jsonl")
    assert ctx.ok(f"ctx agent sessions {agent} prune") == "removed a\n"
    ctx.ok(f"ctx agent sessions rm {agent} b; ctx send {agent} -s b anew")
    assert len(provider.requests[-1]["messages"]) == 2


@pytest.mark.parametrize("damage", [b'{"text":"to', b'{"role":"user","content":"\xc3', b"\0" * 50])
def test_a_torn_record_costs_only_itself(ctx, provider, damage):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"ctx send {agent} one")
    for name in ("messages.jsonl", "events.jsonl"):
        with open(ctx.session(agent, "default") / name, "ab") as file:
            file.write(damage)
    assert "1 damaged record" in ctx.sh(f"ctx send {agent} -v two").stderr
    assert history(ctx, agent) == ["one", "two"]
    assert ctx.ok(f"ctx resume {agent}") == "you said: one\nyou said: two\n"


@pytest.mark.parametrize("lost", [1, 2])
def test_a_lost_call_or_result_leaves_a_history_that_the_provider_accepts(ctx, provider, lost):
    agent = ctx.agent(model=provider.model)
    provider.script += [Say(calls=[tsh("skill.read", name="x")]), Say("ok")]
    ctx.ok(f"ctx send {agent} one")
    ctx.ok(f"sed -i '{lost + 1}s/.*/garbage/' {ctx.session(agent, 'default')}/messages.jsonl")
    assert ctx.ok(f"ctx send {agent} two") == "you said: two\n"


def test_a_kill_at_any_point_loses_nothing_acknowledged_and_repeats_no_call(fresh):
    chance, made = random.Random(5), iter(range(10**6))

    def respond(body):
        steps = [tsh("shell.exec", cmd=f"echo {next(made)} >> ran") for _ in range(2)]
        recent = body["messages"][-6:]
        return Say("done") if all(m["role"] != "user" for m in recent) else Say("next", steps)

    with Provider() as provider:
        provider.add_to(fresh).respond = respond
        agent, seen = fresh.agent(model=provider.model), []
        for number in range(14):
            victim = {4: "_gateway", 9: "mount"}.get(number, agent)
            with fresh.talk(agent) as talk:
                talk.send(op="send", id=number, input=f"task {number}", workspace=str(fresh.work))
                seen += [talk.read() for _ in range(chance.randint(1, 18))]
                killed = fresh.pid(victim)
                os.kill(killed, signal.SIGKILL)
                with suppress(ConnectionResetError):
                    seen += talk.rest()
            if victim == "mount":
                wait_for(lambda: fresh.sh("ctx status").returncode == 0)
        assert fresh.ok(f"ctx send {agent} last") == "done\n"
    stored = list(map(json.loads, fresh.ok(f"ctx resume {agent} --json").splitlines()))
    assert [event["seq"] for event in stored] == list(range(1, len(stored) + 1))
    assert all(event in stored for event in seen if "seq" in event)
    assert [e["run"] for e in stored if e["type"] == "done"][:-1] == list(map(str, range(14)))
    assert history(fresh, agent)[:-1] == [f"task {number}" for number in range(14)]
    assert any("interrupted" in event.get("content", "") for event in stored)
    ran = (fresh.work / "ran").read_text().split()
    assert len(ran) == len(set(ran)) > 0


@pytest.mark.skipif(os.getuid() != 0, reason="needs root to mount a small disk")
def test_a_full_disk_is_an_error_that_loses_nothing_earlier():
    ctx = Ctx()
    ctx.state.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "none", ctx.state], check=True)
    with closing(ctx):
        try:
            ctx.ok("ctx up; ctx send coder one; ! cat /dev/zero > $R/home/0/filler")
            assert "No space left" in ctx.fails(1, "ctx send coder", input="long " * 5000)
            ctx.fails(1, "ctx set agent/coder.d/policy '# emptied'")
            ctx.ok("rm $R/home/0/filler; ctx send coder two; ctx policy check coder model:main use")
            assert history(ctx, "coder") == ["one", "two"]
        finally:
            ctx.sh("ctx down; umount -l $CTX_STATE")


def test_a_session_that_was_stored_at_the_alias_goes_on_at_the_host_path(ctx):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok(f"mkdir src; $R/agent/{agent} -s old hi", cwd=project)
    (ctx.session(agent, "old") / "cwd").write_text("/workspace/src\n")
    result = ctx.call(agent, "shell.exec", {"cmd": "pwd; ls /workspace"}, "-s old")
    assert result["content"] == f"{project}/src\nsrc\n"


def test_a_session_of_another_project_says_where_it_works(ctx):
    agent, first, second = ctx.agent(model="debug/echo"), ctx.folder(), ctx.folder()
    told = [ctx.fails(0, f"$R/agent/{agent} -s s hi", cwd=cwd) for cwd in (first, first, second)]
    assert told == ["", "", f"the session s works in {first}\n"]
    assert f"ctx agent sessions {agent}" in ctx.sh(f"ctx agent history {agent} -s typo").stderr
