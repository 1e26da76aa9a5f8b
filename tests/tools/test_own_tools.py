import json
import os
import re
import sys
import time
from pathlib import Path

import pytest

from harness.instance import calls, processes, unique, wait_for

TOOLS = '''\
import asyncio, os, subprocess, time
from cortexfs.sdk import ToolError, tool

calls = 0

@tool(direct=True)
def count(how: str = "", step: int = 1) -> int:
    """Count calls.\\x1b]0;x\\x07"""
    global calls
    calls += step
    print("noise")
    if how == "crash":
        os._exit(3)
    if how == "exit":
        raise SystemExit(2)
    if how == "raise":
        raise ToolError("no good")
    if how:
        subprocess.run(["setsid", "sleep", how])
    return calls

@tool
async def other() -> int:
    """Give the pid."""
    await asyncio.sleep(0)
    return os.getpid()

@tool
def third() -> int:
    """Give the pid."""
    return os.getpid()
'''
NAMES = ("count", "other", "third", "shout", "handmade")


@pytest.fixture(scope="module")
def agent(ctx):
    (ctx.work / "tools.py").write_text(TOOLS)
    ctx.ok("ctx install tools.py")
    name = ctx.agent()
    rules = "".join(f"allow {name}_t tool:{tool} execute\n" for tool in NAMES)
    ctx.ok(f"cat >> $R/agent/{name}.d/policy", input=rules)
    return name


@pytest.fixture
def run(ctx, agent):
    session = unique("s")
    with ctx.talk(agent) as talk:

        def call(tool, **given):
            events = talk.run(calls((tool, given)), session=session, workspace=str(ctx.work))
            return next(event["content"] for event in events if event["type"] == "tool_result")

        call.talk, call.session = talk, session
        yield call
        talk.send(op="stop")
        talk.until("stopped")


def attribute(ctx, path, name):
    return int(os.getxattr(path, f"user.cortexfs.cache_{name}"))


def resident(run):
    return {row["name"] for row in json.loads(run("loads", json=True)) if row["workers"]}


def test_state_lasts_until_a_crash_or_an_edit(ctx, run):
    assert [run("count"), run("count", how="raise"), run("count")] == ["1", "no good", "3"]
    assert "step: Input should be a valid integer" in run("count", step="x")
    assert run("count", how="crash") == "noise\n[count crashed (status 3)]"
    assert run("count") == "1"
    assert [run("count", how="exit"), run("count")] == ["count called exit(2)", "1"]
    code = ctx.own_home / "tool/count.d/tool.py"
    code.write_text(TOOLS + "1/0\n")
    assert "ZeroDivisionError" in run("count")
    code.write_text(TOOLS.replace("calls = 0", "calls = 7"))
    assert run("count") == "8"
    code.write_text(TOOLS)


def test_a_timeout_and_a_cancel_end_the_tools_tree(ctx, run):
    mark, timeout = f"600.{time.time_ns()}", ctx.own_home / "tool/count.d/timeout"
    other = run("other")
    run("count")
    timeout.write_text("0.3\n")
    assert "timed out after 0.3 seconds" in run("count", how=mark)
    timeout.unlink()
    assert not processes(mark)
    run.talk.send(op="send", id="r", input=calls(("count", {"how": mark})), session=run.session)
    wait_for(lambda: processes(f"sleep\0{mark}"))
    run.talk.send(op="cancel", id="r")
    run.talk.until("done")
    assert not processes(mark)
    assert (run("count"), run("other")) == ("1", other)


def test_eviction_ends_the_worker_and_spares_pins(ctx, run):
    total = ctx.root / "tool/tsh"
    assert "cache_capacity=1" in run("tsh.config", cache_capacity=1)
    assert "cache_capacity=32" in (ctx.root / "tool/tsh.d/config").read_text()
    assert json.loads(run("pin", name="count"))["schema"]["properties"]["step"]
    assert resident(run) == set()
    run("count"), (pid := run("other")), run("third")
    assert resident(run) == {"count", "third"}
    assert "No such" in run("shell.exec", cmd=f"ls /proc/{pid}")
    assert attribute(ctx, total, "entries") == 2
    assert (
        5e6 < attribute(ctx, ctx.own_home / "tool/count", "bytes") < attribute(ctx, total, "bytes")
    )
    assert re.search(r"third +cached +resident", ctx.ok("tsh loads"))
    assert run("count") == "2" and "is pinned" in run("unload", name="count")
    run("unpin", name="count")
    assert attribute(ctx, total, "entries") == 1
    run("unload", name="count"), run("unload", name="third")
    assert attribute(ctx, total, "entries") == attribute(ctx, total, "bytes") == 0


def test_the_loaded_set_is_bounded_and_grants_nothing(ctx, agent, run):
    assert "may not" in run("load", name="agent.call")
    assert "cache_capacity: '0' is not" in run("tsh.config", cache_capacity=0)
    run("tsh.config", max_loaded_tools=7)
    run("load", name="count"), run("load", name="other")
    assert json.loads(run("load", name="third"))["unloaded"] == ["count"]
    run("pin", name="count"), run("pin", name="other")
    assert "max_loaded_tools is 7" in run("pin", name="third")
    run.talk.send(op="reload", session=run.session)
    assert "Give the pid." in json.dumps(run.talk.until("pack")[-1])
    assert "=64" in ctx.call(agent, "tsh.config", {})["content"]


def test_a_program_gets_checked_json(ctx, run):
    (ctx.work / "shout.sh").write_text("#!/bin/sh\ntr a-z A-Z; echo sorry >&2; [ ! -e fail ]\n")
    schema = {"properties": {"text": {"type": "string"}}, "required": ["text"]}
    ctx.ok(f"ctx install shout.sh --system --description Shout. --schema '{json.dumps(schema)}'")
    assert run("shout", text="hi") == '{"TEXT":"HI"}\n'
    assert "text: 1 is not of type 'string'" in run("shout", text=1)
    assert "'text' is a required property" in run("shout")
    ctx.fails(13, "$R/tool/shout hi")
    (ctx.work / "fail").touch()
    assert run("shout", text="").endswith("sorry\n[exit status 1]")
    assert "--system" in ctx.fails(2, "ctx uninstall shout")
    ctx.ok("ctx uninstall --system shout")
    assert "there is no tool" in run("shout", text="")


def test_a_folder_made_by_hand_works(ctx, run):
    folder = ctx.own_home / "tool/handmade.d"
    ctx.ok(f"mkdir {folder}; echo direct > {folder}/cap")
    assert "has no code" in run("handmade")
    assert "has no code" in ctx.fails(1, "tsh handmade")
    (folder / "words.py").write_text("WORD = 'sibling'\n")
    code = "import words\nfrom cortexfs.sdk import tool\n@tool\ndef handmade(): return words.WORD\n"
    (folder / "main.py").write_text(code)
    (folder / "entry").write_text("python main.py\n")
    assert run("handmade") == ctx.ok("tsh handmade").strip() == "sibling"


def test_a_direct_tools_stdout_is_its_result_alone(ctx, agent):
    done = ctx.sh(f"{ctx.own_home}/tool/count step=5")
    assert (done.stdout, done.stderr) == ("5\n", "noise\n")


@pytest.mark.parametrize(
    ("code", "flags", "reason"),
    [
        ("import cortexfs.sdk\n", "", "no @tool function"),
        ("import cortexfs.sdk\nimport absent\n", "", "line 2"),
        (TOOLS.replace("count", "fine").replace("third", "load"), "", "CortexFS's own"),
        ("#!/bin/sh\n", "", "--description"),
        ("#!/bin/sh\r\n", "--description x", "line endings"),
        ("#!/bin/sh\n", "--description x --schema '{\"required\": 1}'", "Schema: $.required"),
        ("#!/bin/sh\n", """--description x --schema '{"$schema": []}'""", "is no JSON Schema"),
        ("#!/bin/sh\n", "--description x --name fs.read --system", "CortexFS's own"),
        ("#!/bin/sh\n", "--description x --schema /dev/null", "is empty"),
    ],
    ids=range(9),
)
def test_a_refused_install_changes_nothing(ctx, agent, code, flags, reason):
    before = sorted(os.listdir(ctx.own_home / "tool"))
    (ctx.work / "bad.py").write_text(code)
    assert reason in ctx.fails(2, f"ctx install bad.py {flags}")
    assert sorted(os.listdir(ctx.own_home / "tool")) == before


def test_the_manuals_examples_run(ctx, agent):
    page = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    for name, code in re.findall(r"^`([\w.]+)`:\n\n```\w+\n(.*?)```", page, re.M | re.S):
        (ctx.work / name).write_text(code)
    sessions = re.findall(r"```console\n(.*?)```", page, re.S)
    assert len(sessions) == 3
    steps = (re.findall(r"^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)", item, re.M) for item in sessions)
    for script, expected in (step for session in steps for step in session):
        printed = ctx.ok(re.sub("^python", sys.executable, script.replace("/ctx/", "$R/")))
        assert not expected or printed == expected, script
