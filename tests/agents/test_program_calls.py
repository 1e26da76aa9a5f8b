"""What the front of `ctx run` does with a program's calls: which model answers, and the record."""

import json

import pytest

from harness.instance import unique, wait_for
from harness.open_vendor import OpenVendor
from harness.provider import Say

# It stands in for a coding agent, and sends the requests that it reads.
CLIENT = """#!/usr/bin/env python3
import http.client, json, os, sys
front = http.client.HTTPConnection(os.environ["ANTHROPIC_BASE_URL"].removeprefix("http://"))
for line in sys.stdin:
    path = "responses" if "input" in json.loads(line) else "messages"
    front.request("POST", f"/v1/{path}", line, {"x-api-key": os.environ["OPENAI_API_KEY"]})
    print(json.dumps(json.load(front.getresponse())), flush=True)
"""
TOOLS = [{"name": name, "input_schema": {}} for name in ("Bash", "Agent")]


@pytest.fixture(scope="module")
def lab(ctx):
    with OpenVendor("openai-chat", "", ("sonnet", "opus", "haiku-20251001")).add_to(ctx) as server:
        ctx.ok(f"ctx set model/main {server.model}; ctx set model/helper debug/echo")
        for name in ("client", "claude"):
            (ctx.home / name).write_text(CLIENT)
            (ctx.home / name).chmod(0o755)
        yield server


@pytest.fixture(scope="module")
def nearby(ctx, lab):
    with OpenVendor("openai-responses", "", ("llama3.2",)).add_to(ctx) as server:
        ctx.ok("ctx set model/helper debug/echo")
        yield server


def project_with_clients(ctx):
    ctx.ok(f"cp {ctx.home}/client {ctx.home}/claude .", cwd=(project := ctx.folder()))
    return project


def user(text):
    return {"role": "user", "content": text}


def line(model, *messages, **fields):
    return json.dumps({"model": model, "messages": messages or [user("hi")]} | fields) + "\n"


def ask(ctx, models, flags=""):
    lines = "".join(map(line, models))
    done = ctx.sh(f"ctx run {flags} ./client", cwd=project_with_clients(ctx), input=lines)
    return list(map(json.loads, done.stdout.splitlines())), done.stderr


def test_the_model_with_the_id_answers_if_policy_allows_it(ctx, lab, nearby):
    wanted = (f"{lab.name}/opus", f"{lab.name}/haiku-20251001", nearby.model)
    agent = ctx.agent(*(f"model:{name} use" for name in wanted), model="main")
    answers, told = ask(ctx, ["opus", "haiku", "llama3.2"], f"--agent {agent}")
    assert [answer["model"] for answer in answers] == ["opus", "haiku-20251001", "llama3.2"]
    assert [body["model"] for body in lab.requests[-2:]] == ["opus", "haiku-20251001"]
    assert "in place of" not in told


def test_a_stand_in_is_announced_once_with_the_way_to_the_real_one(ctx, lab):
    answers, told = ask(ctx, ["opus", "gpt-4o"] * 3)
    assert {answer["model"] for answer in answers} == {"sonnet"}
    assert told.count("in place of opus") == told.count("in place of gpt-4o") == 1
    assert f"allow coder_t model:{lab.name}/opus use" in told
    assert ask(ctx, ["opus"], f"--model {lab.name}/opus")[0][0]["model"] == "opus"


def test_a_name_of_another_provider_is_never_sent_elsewhere(ctx, lab, nearby):
    before = len(lab.requests), len(nearby.requests)
    answers, _ = ask(ctx, [f"{nearby.name}/llama3.1", "nerby/llama3.2", "llama3.2"])
    kinds = [answer["error"]["type"] for answer in answers]
    assert kinds == ["not_found_error", "not_found_error", "permission_error"]
    assert (len(lab.requests), len(nearby.requests)) == before


def events_of(ctx, session):
    file = ctx.session("coder", session) / "events.jsonl"
    return list(map(json.loads, file.read_text().splitlines()))


def story(ctx, session):
    kinds = {"message": "content", "tool_call": "name", "tool_result": "content"}
    return [
        event[kinds[event["type"]]] for event in events_of(ctx, session) if event["type"] in kinds
    ]


def test_prompts_calls_and_answers_are_recorded_in_order_while_it_runs(ctx, lab):
    session, history = unique("s"), [user("<system-reminder>x</system-reminder>fix it")]
    lab.script += [Say("A title"), Say("Looking.", [("Agent", {})]), Say("Found."), Say("Fixed.")]
    command = f"exec ctx run -s {session} ./claude"
    with ctx.popen(command, cwd=project_with_clients(ctx), stdin=-1) as process:

        def send(*messages, **fields):
            process.stdin.write(line("sonnet", *messages, **fields))
            process.stdin.flush()
            return json.loads(process.stdout.readline())["content"]

        send(user("name this"))
        _, call = send(*history, system="main", tools=TOOLS)
        send(user("search"), system="subagent", tools=TOOLS[:1])
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": "in a.py"}
        history += [{"role": "assistant", "content": [call]}, user([result])]
        history.append({"role": "assistant", "content": send(*history, system="main", tools=TOOLS)})
        lab.script.append(Say("Tested."))
        send(*history, user("test it"), system="another mode", tools=TOOLS)
        wanted = ["fix it", "Looking.", "Agent", "in a.py", "Fixed.", "test it", "Tested."]
        assert story(ctx, session) == wanted
        steps = ctx.json(f"ctx task show coder/{session} --json")["steps"]
        shown = [(step["text"], len(step["calls"])) for step in steps]
        assert shown == [("Looking.", 1), ("Fixed.", 0), ("Tested.", 0)]
        process.communicate()
    assert story(ctx, session) == wanted


def test_each_kind_of_call_of_the_responses_api_is_recorded(ctx, nearby):
    items = [
        {"type": "web_search_call", "action": {"query": "tea"}},
        {"type": "custom_tool_call", "namespace": "functions", "name": "exec", "input": "1"},
        {"type": "function_call", "namespace": "mcp__git", "name": "log", "arguments": "{}"},
        {"type": "tool_search_call", "execution": "client", "arguments": {"query": "a"}},
        {"type": "local_shell_call", "action": {"command": ["ls"]}},
    ]
    nearby.script.append(Say(calls=[(item, None) for item in items]))
    session, request = unique("s"), json.dumps({"model": "llama3.2", "input": "go"})
    command = f"ctx run -s {session} --model {nearby.model} ./client"
    ctx.ok(command, cwd=project_with_clients(ctx), input=request)
    called = [event["name"] for event in events_of(ctx, session) if event["type"] == "tool_call"]
    assert called == ["web_search", "exec", "mcp__git__log", "tool_search", "local_shell"]


def resident_megabytes(pid):
    with open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * 4096 / 1e6


@pytest.mark.parametrize("calls", [150, pytest.param(2000, marks=pytest.mark.harnesses)])
def test_memory_stays_flat_and_a_warning_comes_once(ctx, lab, calls):
    agent = ctx.agent(model="main")
    ctx.ok(f"printf 'steps=9999\\ntokens=9999999999\\n' >> $R/agent/{agent}.d/limits")
    command = f"exec ctx run --agent {agent} ./client"
    with ctx.popen(command, cwd=project_with_clients(ctx), stdin=-1) as process:
        for number in range(calls):
            process.stdin.write(line("sonnet", user("word " * (80_000 + 9 * number))))
            process.stdin.flush()
            assert "content" in json.loads(process.stdout.readline())
            lab.requests.clear()
            if number == 20:
                before = resident_megabytes(pid := wait_for(lambda: ctx.pid(agent)))
        growth = resident_megabytes(pid) - before
        told = process.communicate()[1]
    print(f"the runtime grew by {growth:.1f} MB")
    assert growth < 25 and told.count("so it may have dropped") == 1
