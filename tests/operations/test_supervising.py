"""A program that imports only the operations can supervise runs."""

import shlex

from harness.instance import BIN, calls, wait_for

WRITE = calls(("fs.write", {"path": "new.txt", "content": "made\n"}))
SUPERVISE = """
import sys, time
from cortexfs.operations import apply, diff, questions, runs
from cortexfs.operations.live_runs import live_runs
from cortexfs.operations.sessions import SessionRef

def when(find):
    while not (found := find()):
        time.sleep(0.02)
    return found[0]

agent = sys.argv[1]
question = when(lambda: [q for q in questions.open_questions() if q.agent == agent])
[waiting] = runs.list_runs(agent)
print(waiting.status, waiting.question == question.request, question.request.name)
questions.answer(question, "allow_once")
ended = when(lambda: runs.list_runs(agent, status=["ok"]))
ref = SessionRef(agent, ended.session)
print(*(change.path for change in diff.diff(ref).changes))
while live_runs(runs.require(), agent):
    time.sleep(0.02)
apply.apply(ref)
print({(run.outcome, run.question) for run in runs.list_runs(agent)})
"""


def careful_agent(ctx):
    agent = ctx.agent()
    ctx.ok(f"echo fs.write > $R/agent/{agent}.d/approval")
    return agent


def supervise(ctx, agent, project):
    return ctx.ok(f"{BIN}/python -c {shlex.quote(SUPERVISE)} {agent}", cwd=project).splitlines()


def test_a_script_answers_a_blocked_job_and_applies_its_change(ctx):
    agent, project = careful_agent(ctx), ctx.folder()
    ctx.ok(f"ctx job add {agent} --isolate -", input=WRITE, cwd=project)
    shown = supervise(ctx, agent, project)
    assert shown == ["blocked True fs.write", "new.txt", "{('applied', None)}"]
    assert (project / "new.txt").read_text() == "made\n"


def test_a_script_answers_a_live_run_and_applies_its_change(ctx):
    agent, project = careful_agent(ctx), ctx.folder()
    with ctx.talk(agent) as talk:
        talk.send(op="send", input=WRITE, workspace=str(project), isolate=True)
        wait_for(lambda: [r for r in ctx.json("ctx inbox --json") if r["from"] == agent])
        assert "ctx task show default" in ctx.ok("ctx inbox")
        shown = supervise(ctx, agent, project)
    assert shown == ["running True fs.write", "new.txt", "{('applied', None)}"]
    assert (project / "new.txt").read_text() == "made\n"


def test_a_cancelled_jobs_question_is_no_longer_open(ctx):
    agent = careful_agent(ctx)
    job = ctx.ok(f"ctx job add {agent} -", input=WRITE, cwd=ctx.folder()).strip()
    ctx.fails(1, f"ctx job wait {job}")
    assert ctx.json(f"ctx agent runs {agent} --json")[0]["question"]["name"] == "fs.write"
    assert (
        ctx.json(f"ctx job cancel {job} >&2; ctx agent runs {agent} --json")[0]["question"] is None
    )


def test_a_job_is_blocked_though_a_client_watches_it(ctx):
    agent, project = careful_agent(ctx), ctx.folder()
    wait = ("shell.exec", {"cmd": "touch began; until test -e go; do sleep .02; done"})
    task = calls(wait, ("fs.write", {"path": "a", "content": ""}))
    job = ctx.ok(f"ctx job add {agent} -", input=task, cwd=project).strip()
    wait_for((project / "began").exists)
    with ctx.talk(agent) as talk:
        talk.send(op="resume", session=f"job-{job}", answers=False)
        talk.until("tool_call")
        (project / "go").touch()
        assert talk.until("done")[-1]["question"]["name"] == "fs.write"
    assert "waits for your approval" in ctx.fails(1, f"ctx job wait {job}")
