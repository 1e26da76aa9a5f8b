"""Undo of `ctx run` spares what the user has changed while the program was in no tool call."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import trio

from cortexfs.abi.messages import Message, Request
from cortexfs.agents.programs import program_steps
from cortexfs.models.protocol import NativeEvent
from harness.instance import wait_for

# It makes one tool call, and then waits at its prompt until the user has edited a file.
CODING_AGENT = r"""#!/usr/bin/python3
import json, os, time, urllib.request
tool = {"name": "edit", "parameters": {"type": "object"}}
messages = []
def ask(**message):
    messages.append(message)
    body = {"model": "debug/tool", "messages": messages}
    body["tools"] = [{"type": "function", "function": tool}]
    headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    answer = urllib.request.urlopen(urllib.request.Request(url, json.dumps(body).encode(), headers))
    messages.append(json.load(answer)["choices"][0]["message"])
ask(role="user", content="edit {}")
open("its", "w").write("agent\n")
ask(role="tool", tool_call_id=messages[-1]["tool_calls"][0]["id"], content="done")
open("waiting", "w").close()
while open("mine").read() != "user\n":
    time.sleep(0.02)
"""


def test_an_edit_while_a_coding_agent_waits_at_its_prompt_stays(ctx):
    agent, project = ctx.agent(), ctx.folder()
    (project / "claude").write_text(CODING_AGENT)
    ctx.ok("chmod +x claude; echo old | tee its mine", cwd=project)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(ctx.ok, f"ctx run --agent {agent} ./claude", cwd=project)
        wait_for(lambda: run.done() or (project / "waiting").exists())
        (project / "mine").write_text("user\n")
        run.result()
    assert ctx.ok(f"ctx agent diff {agent} --stat", cwd=project).split() == ["changed", "its"]
    done = ctx.sh(f"ctx agent undo {agent} >&2 && cat its mine", cwd=project)
    assert done.stdout == "old\nuser\n" and "in no tool call: mine" in done.stderr


@pytest.mark.parametrize(
    "typed,kind", [("<system-reminder>a</system-reminder>", "call"), ("no, stop", "unseen")]
)
def test_a_long_tool_call_that_the_user_interrupted_is_in_doubt(monkeypatch, typed, kind):
    monkeypatch.setattr(program_steps, "SHORT_SECONDS", 0)
    kinds = []

    async def note(kind, becomes_idle):
        kinds.append(kind)

    async def converse():
        steps, first = program_steps.ProgramSteps(note), Request([Message("user", "go")])
        reply = Message("assistant", "", tool_calls=[SimpleNamespace(id="a")])
        steps.begin(writes_in_tools=True)
        await steps.before_call(first)
        await steps.before_reply(first, reply)
        answer = Message("tool", "", tool_call_id="a")
        await steps.before_call(Request([*first.messages, reply, answer, Message("user", typed)]))

    trio.run(converse)
    assert kinds == ["idle", "idle", kind]


def test_settings_that_the_user_makes_at_the_prompt_stay_and_the_agents_do_not(ctx):
    agent, project = ctx.agent(), ctx.folder()
    (project / "claude").write_text(CODING_AGENT.replace('"its"', '".mcp.json"'))
    ctx.ok("chmod +x claude; echo old > mine", cwd=project)
    with ThreadPoolExecutor() as pool:
        run = pool.submit(ctx.ok, f"ctx run --agent {agent} ./claude", cwd=project)
        wait_for(lambda: run.done() or (project / "waiting").exists())
        ctx.ok("mkdir .vscode; echo {} > .vscode/tasks.json; echo user > mine", cwd=project)
        run.result()
    assert (project / ".vscode/tasks.json").exists()
    assert [path.name for path in project.glob(".mcp*")] == [".mcp.json.proposed"]


def test_settings_that_the_user_makes_before_the_first_prompt_stay(ctx):
    agent, project = ctx.agent(), ctx.folder()
    (project / "claude").write_text("#!/bin/sh\n: > waiting; until test -e go; do sleep .05; done")
    with ThreadPoolExecutor() as pool:
        run = pool.submit(ctx.ok, f"chmod +x claude; ctx run --agent {agent} ./claude", cwd=project)
        wait_for(lambda: run.done() or (project / "waiting").exists())
        ctx.ok("touch .envrc go", cwd=project)
        run.result()
    assert (project / ".envrc").exists()


def test_a_process_that_a_tool_call_left_running_writes_no_settings_at_the_prompt(ctx):
    agent, project = ctx.agent(), ctx.folder()
    later = "until test -e waiting; do sleep .05; done; touch .envrc; echo user > mine; sleep 99"
    start = f"os.spawnlp(os.P_NOWAIT, 'sh', 'sh', '-c', '{later}')"
    (project / "claude").write_text(CODING_AGENT.replace('open("its"', f'{start}\nopen("its"'))
    ctx.ok(f"chmod +x claude; echo old > mine; ctx run --agent {agent} ./claude", cwd=project)
    assert [path.name for path in project.glob(".envrc*")] == [".envrc.proposed"]


@pytest.mark.parametrize(
    "tools,last,kinds",
    [
        (2, "next task", ["unseen", "idle"]),
        (1, "a subagent's task", ["call", "unseen"]),
        (2, "<system-reminder>a</system-reminder>", ["call", "unseen"]),
    ],
)
def test_a_call_that_is_never_answered_ends_at_the_next_prompt(monkeypatch, tools, last, kinds):
    monkeypatch.setattr(program_steps, "SHORT_SECONDS", 0)
    seen = []

    async def note(kind, becomes_idle):
        seen.append(kind)

    async def converse():
        steps = program_steps.ProgramSteps(note)
        first = Request([Message("user", "go")], tools=[None] * 2)
        steps.begin(writes_in_tools=True)
        await steps.before_call(first)
        reply = Message("assistant", "", tool_calls=[SimpleNamespace(id="a")])
        await steps.before_reply(first, reply)
        await steps.before_call(Request([Message("user", last)], tools=[None] * tools))
        await steps.end_step(was_interrupted=True)

    trio.run(converse)
    assert seen[2:] == kinds


def test_a_short_command_is_undone_and_a_long_one_only_by_force(ctx):
    agent, project = ctx.agent(), ctx.folder()
    run, undo = f"ctx run --agent {agent}", f"ctx agent undo {agent}"
    script = f"echo old > f; {run} sed -i s/old/new/ f; {undo} >&2; cat f"
    assert ctx.ok(script, cwd=project) == "old\n"
    ctx.ok(f"{run} sh -c 'echo new > f; sleep {program_steps.SHORT_SECONDS}'", cwd=project)
    assert "long command ran, by it or by you: f" in ctx.fails(1, undo, cwd=project)
    assert ctx.ok(f"cat f; {undo} --force >&2; cat f", cwd=project) == "new\nold\n"


@pytest.mark.parametrize(
    "data,kind",
    [
        ('{"content_block":{"type":"tool_use","id":"a"}}', "call"),
        ('{"item":{"type":"function_call"}}', "call"),
        ('{"delta":{"tool_calls":[{"index":0}]}}', "call"),
        ('{"delta":{"type":"text_delta","text":"\\"type\\":\\"tool_use\\""}}', "idle"),
    ],
)
def test_a_tool_call_counts_from_its_first_streamed_event(data, kind):
    kinds = []

    async def note(kind, becomes_idle):
        kinds.append(kind)

    async def stream():
        steps, request = program_steps.ProgramSteps(note), Request([Message("user", "go")])
        steps.begin(writes_in_tools=True)
        await steps.before_call(request)
        await steps.before_events(request, [NativeEvent("event", data)])
        await steps.end_step()

    trio.run(stream)
    assert kinds[-1] == kind
