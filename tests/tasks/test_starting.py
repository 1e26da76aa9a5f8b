"""Tasks start at once, run in parallel, and outlast their terminal and their runtime."""

import os
import signal
import threading

import pytest

from harness.instance import unique, wait_for
from harness.provider import Provider, Say
from harness.tasks import Desk, shell


@pytest.fixture
def held(ctx, provider):
    """A desk whose model answers only once `release` is set."""
    desk = Desk(ctx, model=provider.model)
    desk.release = threading.Event()
    provider.respond = lambda body: Say("finished", hold=desk.release)
    yield desk
    desk.release.set()


def states(desk, name=""):
    return [row["state"] for row in desk.rows(name)]


def test_attempts_run_at_once_and_are_named_after_their_group(held, provider):
    name = unique("fix")
    printed = held.ok(f"ctx task new {name}{f' --with {held.agent}' * 3} do it")
    assert printed.split() == [f"{name}-{number}" for number in (1, 2, 3)]
    wait_for(lambda: len(provider.requests) == 3)
    assert states(held) == ["working"] * 3
    held.release.set()
    held.ok(f"ctx task wait {name}")
    assert {(r["state"], r["group"], r["last_words"]) for r in held.rows()} == {
        ("done", name, "finished")
    }
    assert "name one of" in held.fails(2, f"ctx task reply {name} more")


def test_no_more_jobs_run_than_the_limit(held, provider):
    held.ok(f"echo jobs=2 >> $R/agent/{held.agent}.d/limits")
    name = held.new("do it", attempts=3)
    wait_for(lambda: len(provider.requests) == 2)
    assert states(held, name) == ["working", "working", "queued"]
    held.ok(f"ctx task stop {name}-1")
    wait_for(lambda: len(provider.requests) == 3)
    assert states(held, name) == ["stopped", "working", "working"]


def test_jobs_on_the_real_tree_take_turns_beside_isolated_ones(held, provider):
    names = [held.new("do it", flags) for flags in ("--no-isolate", "--no-isolate", "")]
    wait_for(lambda: len(provider.requests) == 2)
    assert states(held, " ".join(names)) == ["working", "queued", "working"]


def test_a_reply_waits_for_the_run_and_keeps_the_tasks_options(held, provider):
    name = held.new("first", "--check 'echo checked >> log'")
    held.ok(f"ctx task reply {name} second")
    held.release.set()
    assert held.wait(name)["check"] == "passed"
    assert held.reply(name, "third")["added"] == 3
    said = [m["content"] for m in provider.requests[-1]["messages"] if m["role"] == "user"]
    assert said == ["first", "second", "third"]


def test_stopping_a_queued_task_starts_nothing(held, provider):
    held.ok(f"echo jobs=1 >> $R/agent/{held.agent}.d/limits")
    first, second = held.new("one"), held.new("two")
    assert held.ok(f"ctx task stop {second}") == f"stopped {second}\n"
    held.release.set()
    held.wait(first)
    assert states(held) == ["done", "stopped"] and len(provider.requests) == 1
    assert "was not running" in held.ok(f"ctx task stop {first}")


def test_each_attempt_has_its_own_model(ctx):
    desk, name = Desk(ctx), unique("models")
    desk.ok(f"ctx task new {name} --with {desk.agent}@debug/echo --with {desk.agent} hello")
    desk.wait(name)
    assert [row["model"] for row in desk.rows(name)] == ["debug/echo", "debug/tool"]


def test_a_coding_agent_needs_no_set_up_and_gets_the_replies(ctx):
    desk, name = Desk(ctx), unique("foreign")
    (tools := ctx.folder() / "bin").mkdir()
    (tools / "claude").write_text("#!/bin/sh\ntail -n 1 >> heard; echo >> heard; echo understood\n")
    (tools / "claude").chmod(0o755)
    path = {"PATH": f"{tools}:{ctx.env['PATH']}"}
    desk.ok(f"ctx task new {name} --with claude --agent {desk.agent} first", env=path)
    row = desk.wait(name)
    assert (row["program"], row["state"], row["last_words"]) == ("claude", "done", "understood")
    desk.reply(name, "second")
    desk.ok(f"ctx send {desk.agent} -s {name} third", env=path)
    heard = desk.ok(f"cat $(ctx agent path {desk.agent} -s {name})/heard")
    assert heard.split() == ["first", "second", "third"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--with nobody", "no agent or coding agent nobody"),
        ("--with codex", "codex is not on your PATH"),
        ("--with coder@", "names no model"),
        ("--with coder@no/model", "no/model"),
        ("--with coder --no-isolate", "need private copies"),
        ("--from no-branch", "no-branch"),
    ],
)
def test_if_one_attempt_cannot_start_none_does(ctx, words, message):
    desk = Desk(ctx)
    new = f"ctx task new {unique('bad')} --with {desk.agent} {words} hello"
    assert message in desk.fails(2, new)
    assert not desk.rows("--all")


def test_a_name_is_used_once(ctx):
    desk = Desk(ctx)
    name = desk.new("hello")
    assert "already is a task" in desk.fails(2, f"ctx task new {name} again")


def kill_runtime(desk):
    os.kill(desk.ctx.pid(desk.agent), signal.SIGKILL)


def restart(desk):
    desk.ok("ctx down; ctx up")


@pytest.mark.parametrize("interrupt", [kill_runtime, restart])
def test_tasks_go_on_by_themselves_after(fresh, interrupt):
    with Provider() as provider:
        desk = Desk(fresh, model=provider.add_to(fresh).model)
        desk.ok(f"echo jobs=2 >> $R/agent/{desk.agent}.d/limits")
        provider.script += [Say("cut off", hold=threading.Event())] * 2
        name = desk.new(shell("true"), attempts=3)
        wait_for(lambda: len(provider.requests) == 2)
        interrupt(desk)
        wait_for(lambda: len(provider.requests) == 5)  # No command has woken the agent.
        desk.ok(f"ctx task wait {name}")


def test_a_queued_task_starts_in_a_folder_that_the_user_has_removed_since(ctx):
    desk, name = Desk(ctx), unique("inner")
    desk.ok(f"echo jobs=1 >> $R/agent/{desk.agent}.d/limits")
    first = desk.new(shell("sleep 600"))
    desk.ok(f"cd src/deep; ctx task new {name} --with {desk.agent} -", input=shell("cat d"))
    desk.ok(f"rm -r src; ctx task stop {first}")
    assert desk.wait(name)["last_words"] == "d"
