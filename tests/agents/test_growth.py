"""A long history and many sessions do not add to what a turn or a report reads and writes."""

import itertools
import json
import os
import random
from functools import partial

import pytest
import trio

from cortexfs.abi import frames
from cortexfs.abi.messages import Call, Message
from cortexfs.agents.prompt.context import Context, Prefix, Summary, as_markdown
from cortexfs.agents.prompt.preview_files import PreviewFiles
from cortexfs.agents.sessions.directory import SessionDirectory
from cortexfs.agents.sessions.session import Session
from cortexfs.agents.sessions.storage import DiskFiles
from harness.history import io_bytes, lengthen, multiply
from harness.terminal import Terminal


def test_a_runtime_forgets_old_one_off_commands_but_no_named_session(ctx):
    agent, project = ctx.agent(), ctx.folder()
    run = f"ctx run --agent {agent}"
    ctx.ok(f"{run} -s named echo kept; {run} echo oldest", cwd=project)
    oldest = ctx.ok(f"head -1 $R/home/$UID/agent/{agent}/session/index/list").strip()

    def screen(session):
        ctx.ok(f"{run} -s {session} echo last", cwd=project)
        with ctx.popen(f"exec ctx agent watch {agent} -s {session}") as watch:
            lines = list(itertools.takewhile(lambda line: "last" not in line, watch.stdout))
            watch.terminate()
        return "".join(lines)

    ctx.ok(f"seq 33 | xargs -P3 -n1 {run} true", cwd=project)
    assert "kept" in screen("named") and "oldest" not in screen(oldest)


def test_a_turn_reads_and_writes_only_what_is_new(ctx, provider):
    agent = ctx.agent(model=provider.model)
    (ctx.root / f"agent/{agent}.d/policy").write_text(  # No sandbox starts beside the turn.
        f"allow {agent}_t model:{provider.model} use\n"
    )
    ctx.ok(f"""echo 10000000 > $R/model/{provider.model}.d/window
        echo off > $R/agent/{agent}.d/capture; ctx send {agent} -s long hello""")
    lengthen(session := ctx.session(agent, "long"), 8000)
    with ctx.talk(agent) as talk:
        talk.run("one", session="long", id="first")
        before = io_bytes(ctx.pid(agent))
        assert talk.run("two", session="long", id="second")[-1]["status"] == "ok"
        after = io_bytes(ctx.pid(agent))
    assert after[0] - before[0] < (session / "events.jsonl").stat().st_size / 4
    assert after[1] - before[1] < 8192
    assert len(provider.requests[-1]["messages"]) > 8000
    stored = [(session / "context" / name).read_text() for name in ("pack.json", "pack.md")]
    assert json.loads(stored[0]) == ctx.json(f"ctx agent pack {agent} -s long --json")
    assert stored[1] == ctx.ok(f"ctx agent pack {agent} -s long --full")


@pytest.mark.parametrize("run_id", [0, 'a "quoted" \\ é'])
def test_an_id_is_replayed_however_many_runs_follow_it(ctx, provider, run_id):
    agent = ctx.agent(model=provider.model)
    with ctx.talk(agent) as talk:
        for given in (run_id, "other", "", run_id, "other"):
            assert talk.run("hello", id=given)[-1]["status"] == "ok"
    assert len(provider.requests) == 3


@pytest.mark.parametrize("seed", range(5))
def test_the_preview_files_equal_those_of_a_fresh_reading(tmp_path, seed):
    session, chance = Session("s", DiskFiles(str(tmp_path))), random.Random(seed)
    context, model = Context(session), "a/b"
    files = PreviewFiles(context)
    for _ in range(150):
        text, call = "é words" * chance.choice((0, 1, 4000)), f"call{chance.randrange(3)}"
        match chance.randrange(20):
            case 0:
                context.freeze(Prefix({"system": text}))
            case 1 if context.entries:
                context.replace_with_summary(
                    Summary(chance.choice(context.entries).offset, text, "")
                )
            case 2:
                model = chance.choice(("a/b", "c/d", "a/longer"))
            case 3:
                session.add_message(Message("user", "from another process"))
                context.refresh()
            case 4:
                session.files.put("context/pack.md", b"damaged")
            case number if number < 10:
                context.add(Message("assistant", text, tool_calls=[Call(call, "fs.read", {})]))
            case number if number < 16:
                context.add(Message("tool", text, tool_call_id=call))
            case _:
                context.add(Message("user", text))
        files.save(model, None)
        (fresh := Context(session)).refresh()
        expected = fresh.preview(model)
        assert expected.tokens == sum(part.tokens for part in expected.parts)
        assert session.files.read("context/pack.json") == frames.line(expected)
        assert session.files.read("context/pack.md") == as_markdown(expected).encode()
    session.files._close("messages.jsonl")


@pytest.fixture
def many(fresh):
    """The folder of coder's 60 sessions, which were used a day apart. `first` is the newest."""
    fresh.ok("ctx send coder -s first hello; ctx down")
    multiply(fresh.state / f"tree/home/{fresh.uid}/agent/coder/session", "first", 59, 24)
    fresh.ok("ctx up")
    return fresh.session("coder", "first").parent


def test_a_terminal_lists_only_the_newest_sessions_and_says_so(fresh, many):
    assert len(fresh.ok("ctx agent sessions coder").splitlines()) == 61
    with Terminal(fresh, "ctx agent sessions coder", rows=80, columns=200) as terminal:
        terminal.expect("these are the 50 newest")
        assert terminal.raw.count(b"hello") == 50


def test_a_report_stops_at_old_sessions_but_not_at_one_that_was_only_opened(fresh, many):
    directory, oldest = SessionDirectory(str(many)), f"20000101-000000-{58:06x}"
    since = os.stat(many / "first").st_mtime - 2.5 * 86400
    recent = list(directory.newest_first(since))
    assert recent == directory.names()[:3]
    trio.run(partial(directory.note, oldest, "", default=False))
    assert list(directory.newest_first(since)) == [oldest, *recent]
    assert len(fresh.json("ctx agent runs coder --days 2.5 --json")) == 3


def test_a_report_finds_a_recent_session_that_the_index_lacks(fresh, many):
    others = (many / "index/list").read_text().split()[1:]
    (many / "index/list").write_text("".join(f"{name}\n" for name in others))
    for command in ("true", f"ctx agent sessions coder rm {others[-1]}"):
        fresh.ok(command)
        runs = fresh.json("ctx agent runs coder --days 0.5 --json")
        assert [run["session"] for run in runs] == ["first"]
