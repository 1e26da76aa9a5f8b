"""The user is called when a task asks, ends, fails or nears its limit."""

import json

import pytest

from harness.instance import Ctx, calls, wait_for
from harness.provider import Provider, Say, tsh
from harness.tasks import Desk, shell


def install_hook(ctx, script):
    ctx.ok(f"cat > {ctx.own_home}/notify; chmod +x {ctx.own_home}/notify", input=script)


@pytest.fixture
def desk(ctx):
    desk = Desk(ctx)
    log = ctx.folder() / "events"
    log.touch()
    install_hook(ctx, f"#!/bin/sh\ncat >> {log}\n")

    def events(name, count):
        def of_task():
            found = [e for e in map(json.loads, log.read_text().splitlines()) if e["name"] == name]
            return len(found) >= count and found

        return wait_for(of_task)

    desk.events = events
    return desk


def test_the_hook_gets_a_question_and_then_the_end(desk):
    name = desk.new(calls(("user.ask", {"question": "$(touch x) which?"})), "--check true")
    (asks,) = desk.events(name, 1)
    assert (asks["event"], asks["text"], asks["agent"]) == ("asks", "$(touch x) which?", desk.agent)
    assert (asks["project"], asks["attended"]) == (str(desk.project), False)
    desk.ok(f"ctx task answer {name} this")
    done = desk.events(name, 2)[1]
    assert (done["event"], done["check"], done["text"]) == ("done", "passed", "this")


def test_a_failure_is_reported_whether_or_not_a_run_began(desk):
    name = desk.new(shell("true", "true"), "--limit steps=1")
    assert [(e["event"], "steps=1" in e["text"]) for e in desk.events(name, 1)] == [("failed", 1)]
    desk.ok(f"ctx policy revoke {desk.agent} model:debug/tool use")
    assert "debug/tool" in desk.events(desk.new("hello"), 1)[0]["text"]


def test_a_run_in_the_foreground_is_marked_as_attended(desk):
    desk.ok(f"$R/agent/{desk.agent} -s watched hello")
    assert [(e["event"], e["attended"]) for e in desk.events("watched", 1)] == [("done", True)]


def test_a_run_that_nears_its_cost_limit_calls_once(desk, provider):
    desk.ok(f"echo 'input=1000000\noutput=0' > $R/model/{provider.model}.d/price")
    step = Say(calls=[tsh("fs.list")], usage=(1, 1))
    provider.script += [*[step] * 8, Say("finished", usage=(1, 1))]
    name = desk.new("go", f"--model {provider.model} --limit cost=9.5")
    desk.wait(name)
    events = sorted(desk.events(name, 2), key=lambda event: event["event"])
    assert [event["event"] for event in events] == ["cost", "done"]
    assert "8 of its limit cost=9.5" in events[0]["text"] and events[1]["cost"] == 9


def test_the_hook_can_answer_at_once(ctx):
    desk = Desk(ctx)
    answer = """name=$(python3 -c 'import json, sys; e = json.load(sys.stdin)
print(e["name"] if e["event"] == "asks" else "")'); [ -z "$name" ] || ctx task answer $name ok"""
    install_hook(ctx, f"#!/bin/sh\n{answer}\n")
    desk.until(desk.new(calls(("user.ask", {"question": "Well?"}))), state="done")


@pytest.mark.parametrize("script", ["#!/bin/sh\necho broken >&2; exit 3\n", "no first line\n"])
def test_a_hook_that_fails_is_logged_and_harms_no_task(ctx, script):
    desk = Desk(ctx)
    install_hook(ctx, script)
    assert desk.wait(desk.new("hello"))["state"] == "done"
    wait_for(lambda: "notify failed" in desk.ok(f"ctx agent log {desk.agent}"))


def test_without_a_hook_the_desktop_shows_what_the_user_has_not_seen():
    ctx = Ctx()
    shown, program = ctx.base / "shown", ctx.base / "notify-send"
    program.write_text(f"#!/bin/sh\nprintf '%s|' \"$@\" >> {shown}; echo >> {shown}\n")
    program.chmod(0o755)
    try:
        ctx.ok(f"PATH={ctx.base}:$PATH ctx up")
        with Provider() as provider:
            provider.respond = lambda body: Say("<b>bold</b> & -u")
            desk = Desk(ctx, model=provider.add_to(ctx).model)
            desk.ok(f"$R/agent/{desk.agent} seen")
            name = desk.new("unseen")
            wait_for(lambda: shown.exists() and shown.read_text().endswith("\n"))
        expected = f"--app-name=CortexFS|--|{name} is done|&lt;b&gt;bold&lt;/b&gt; &amp; -u|\n"
        assert shown.read_text() == expected
    finally:
        ctx.close()
