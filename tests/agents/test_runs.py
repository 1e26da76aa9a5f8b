"""The flags of one run, its check, and the report of what it did."""

import json
import shlex

from harness.instance import SLEEP, calls, sleeping, wait_for
from harness.provider import Say, tsh


def test_a_check_that_cannot_start_or_never_changes_stops_the_run(ctx, provider):
    agent = ctx.agent(model=provider.model)
    for check, status, cause, steps in (
        ("pytets -q", 2, "pytets: command not found", 1),
        ("echo 'open", 2, "cannot start", 1),
        ("", 1, "`false` still fails, after 3 tries", 3),
    ):
        provider.requests.clear()
        script = f"echo false > $R/agent/{agent}.d/check; $R/agent/{agent} go --check"
        assert cause in ctx.fails(status, f"{script} {shlex.quote(check)}")
        assert len(provider.requests) == steps
    busy = Say(calls=[tsh("shell.exec", cmd="true")])
    provider.respond = lambda body: Say("ok") if body["messages"][-1]["role"] == "tool" else busy
    assert "after 8 tries" in ctx.fails(1, f"$R/agent/{agent} go")


def test_a_run_takes_a_model_options_a_file_and_a_schema_for_itself_alone(ctx, provider):
    agent, project = ctx.agent(model="debug/echo"), ctx.folder()
    provider.script.append(Say("[1]"))
    flags = f"--model {provider.model} -o temperature=0 -a notes --schema schema"
    files = """echo Friday > notes; echo '{"type": "array"}' > schema"""
    assert ctx.ok(f"{files}; $R/agent/{agent} -s s {flags} when", cwd=project) == "[1]\n"
    (request,) = provider.requests
    assert request["temperature"] == 0 and "Friday" in request["messages"][-1]["content"]
    assert ctx.ok(f"$R/agent/{agent} -s s again", cwd=project) == "again\n"
    ctx.fails(13, f"ctx policy check {agent} model:{provider.model} use")


def test_the_report_and_the_usage_log_say_what_a_run_did_and_cost(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    ctx.ok(f"printf 'input=1000\\noutput=1000\\n' > $R/model/{provider.model}.d/price")
    work = [tsh("shell.exec", cmd="mkdir d; touch a d/b"), tsh("agent.call", agent="x", task="y")]
    provider.script += [Say(calls=work), Say("Done.")]
    ctx.ok(f"$R/agent/{agent} -s night 'tidy up'", cwd=project)
    (row,) = ctx.json(f"ctx agent runs {agent} --json")
    expected = {"session": "night", "project": str(project), "task": "tidy up", "status": "ok"}
    expected |= {"steps": 2, "tokens": 36, "files": 2, "refused": ["tool:agent.call execute"]}
    assert row | expected == row and round(row["cost"], 6) == 0.036
    assert "touch a d/b" in ctx.ok(f"ctx agent runs {row['id'][:8]}")
    for by, key in (("run", row["id"]), ("session", f"{agent}/night"), ("project", str(project))):
        assert {r[by]: r["calls"] for r in ctx.json(f"ctx usage --by {by} --json")}[key] == 2
    assert "tidy up" in ctx.ok(f"ctx agent runs | grep {agent}; ctx agent sessions {agent}")


def test_a_cancelled_call_is_in_the_log(ctx):
    agent, task = ctx.agent(), shlex.quote(calls(("shell.exec", {"cmd": SLEEP})))
    with ctx.popen(f"ctx send {agent} -s s {task}") as sender:
        wait_for(sleeping)
        ctx.ok(f"ctx agent cancel {agent} -s s")
        sender.communicate()
    entry = json.loads(ctx.ok(f"ctx agent log {agent} --json -n 1"))
    assert (entry["kind"], entry["status"], entry["tool"]) == ("call", "cancelled", "shell.exec")


def test_a_job_waits_for_each_approval_across_a_restart_and_repeats_no_call(fresh):
    agent, project = fresh.agent(), fresh.folder()
    writes = (("fs.write", {"path": name, "content": "new text"}) for name in "ab")
    task = shlex.quote(calls(("shell.exec", {"cmd": "echo ran >> log"}), *writes))
    fresh.ok(f"echo fs.write > $R/agent/{agent}.d/approval")
    job = fresh.ok(f"ctx job add {agent} {task}", cwd=project).strip()
    assert 'path="a"\n@@\n+new text' in fresh.fails(1, f"ctx job wait {job}")
    assert "asks" in fresh.ok("ctx down; ctx up; ctx inbox")
    assert [run["status"] for run in fresh.json("ctx agent runs --json")] == ["blocked"]
    assert f"ctx job approve {job}" in fresh.ok(f"ctx job show {job} 2>&1")
    assert 'path="b"' in fresh.fails(1, f"ctx job approve {job}; ctx job wait {job}")
    assert "said no: not b" in fresh.ok(f"ctx job deny {job} not b; ctx job wait {job}")
    assert fresh.ok("ls; cat log", cwd=project).split() == ["a", "log", "ran"]
    assert "it is done" in fresh.fails(1, f"ctx job approve {job}")


def test_the_reason_for_a_no_reaches_a_called_agent(ctx):
    callee = ctx.agent()
    caller = ctx.agent(f"agent:{callee} start", "tool:agent.call execute")
    ctx.ok(f"echo shell.exec > $R/agent/{callee}.d/approval")
    task = calls(("shell.exec", {"cmd": "make"}))
    with ctx.talk(caller) as talk:
        talk.send(op="send", input=calls(("agent.call", {"agent": callee, "task": task})))
        asked = talk.until("approval_request")[-1]
        talk.send(op="approve", run=asked["run"], id=asked["id"], decision="deny", text="use tox")
        assert "said no: use tox" in talk.until("tool_result")[-1]["content"]
