"""Each session goes on with its own conversation in the real coding agents."""

import json
import os
import signal
import threading

import pytest

from harness.instance import unique, wait_for
from harness.program_calls import CONTINUE, START, last_sent, shell_call
from harness.programs import new_project, script
from harness.provider import Say

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]
each_program = pytest.mark.parametrize("name", ["claude", "codex", "opencode"])


@pytest.fixture
def vendor(vendors):
    return vendors["openai-chat"]


@each_program
def test_continue_finds_the_sessions_conversation_or_the_latest_on_the_real_tree(ctx, vendor, name):
    project, prefix = new_project(ctx), unique("s")
    script(vendor, name, [])
    agent = ctx.agent(model=vendor.model)
    ctx.ok(f"echo off > $R/agent/{agent}.d/capture")  # Memory would tell of the other sessions.
    run = f"ctx run --agent {agent}"
    flags = {"alpha": "", "bravo": "", "coral": "--isolate", "dingo": "--isolate"}
    for word, flag in flags.items():
        ctx.ok(f"{run} {flag} -s {prefix}{word} {name} {START[name]} say-{word}", cwd=project)

    def continued(session):
        ctx.ok(f"{run} {session} {name} {CONTINUE[name]} more", cwd=project)
        return [word for word in flags if f"say-{word}" in last_sent(vendor)]

    assert continued("") == ["bravo"]
    assert continued(f"-s {prefix}alpha") == ["alpha"]
    assert continued(f"-s {prefix}coral") == ["coral"]


@each_program
def test_replies_and_failed_checks_go_on_with_what_ctx_run_began(ctx, vendor, name):
    project, task = new_project(ctx), unique("t")
    script(vendor, name, [shell_call(name, "echo $((6000 + 543)) | tee made"), Say("First.")])
    ctx.ok(
        f"ctx run --isolate -s {task} --model {vendor.model} {name} {START[name]} go", cwd=project
    )
    ctx.ok(f"ctx task rewind {task} 0", cwd=project)
    script(vendor, name, [Say("Second."), shell_call(name, "touch ok"), Say("Third.")])
    ctx.ok(
        f"ctx task reply {task} --check 'test -e ok' 'use teal'; ctx task wait {task}", cwd=project
    )
    sent = last_sent(vendor)
    wanted = ["6543", "use teal", "The user has taken back", "The check `test -e ok` failed"]
    assert [sent.count(text) for text in wanted] == [1] * 4
    assert "earlier-conversation" not in sent


@each_program
def test_ctx_send_goes_on_with_the_program_that_did_the_work(ctx, vendor, name):
    project, session, agent = new_project(ctx), unique("s"), ctx.agent(model=vendor.model)
    script(vendor, name, [shell_call(name, "echo $((6000 + 543))"), Say("First."), Say("Second.")])
    ctx.ok(f"ctx run --agent {agent} -s {session} {name} {START[name]} go", cwd=project)
    tools = json.loads(last_sent(vendor))["tools"]
    assert ctx.ok(f"ctx send {agent} -s {session} 'use teal'", cwd=project).strip() == "Second."
    sent = last_sent(vendor)
    assert "6543" in sent and "use teal" in sent and json.loads(sent)["tools"] == tools


@each_program
def test_a_conversation_that_is_gone_is_told_from_the_session(ctx, vendor, name):
    project, task = new_project(ctx), unique("t")
    script(vendor, name, [Say("The answer is mauve."), Say("Second.")])
    ctx.ok(
        f"ctx task new {task} --with {name}@{vendor.model} go; ctx task wait {task}", cwd=project
    )
    ctx.ok(f"ctx agent discard coder -s {task}", cwd=project)
    ctx.ok(f"ctx task reply {task} more; ctx task wait {task}", cwd=project)
    assert "assistant: The answer is mauve." in last_sent(vendor)


@each_program
def test_attempts_see_nothing_of_each_other_and_go_on_after_a_crash(ctx, vendor, name):
    project, group, release = new_project(ctx), unique("t"), threading.Event()
    words = ["walrus", "heron"]
    unused, waiting = list(words), []
    # Search with `env grep`: Claude Code's shell has a `grep` function that behaves differently.
    where = "'secret-(walru[s]|hero[n])' ~/.claude ~/.codex ~/.local/share/opencode"

    def respond(body):
        sent = json.dumps(body)
        if not body.get("tools"):
            return Say("Title")
        if "secret-" not in sent:
            return shell_call(name, f"printf secret-%s {unused.pop()}")
        if "A restart interrupted you" not in sent:
            if "rqsaE" not in sent:  # Claude Code stores a result a moment after it sends it.
                return shell_call(name, f"until env grep -rqsaE {where}; do sleep 0.05; done")
            waiting.append(body)
            return Say("wait", hold=release)
        if "rahoE" not in sent:
            return shell_call(name, f"env grep -rahoE {where} | sort -u")
        return Say(" ".join(word for word in words if f"secret-{word}" in sent))

    vendor.respond = respond
    who = f"--with {name}@{vendor.model}"
    ctx.ok(f"ctx task new {group} {who} {who} go", cwd=project)
    wait_for(lambda: len(waiting) == 2, 200)
    os.kill(ctx.pid("coder"), signal.SIGKILL)
    release.set()
    ctx.ok(f"ctx task wait {group}", cwd=project, timeout=400)
    rows = map(json.loads, ctx.ok(f"ctx task ls {group} --json", cwd=project).splitlines())
    assert sorted(row["last_words"] for row in rows) == sorted(words)


@each_program
def test_in_a_job_it_asks_waits_and_gets_the_answer(ctx, vendors, name):
    vendor, project, task = vendors["anthropic"], new_project(ctx), unique("t")
    tool = "cortexfs_user_ask" if name == "opencode" else "mcp__cortexfs__user_ask"
    script(vendor, name, [Say(calls=[(tool, {"question": "Which colour?"})]), Say("Done.")])
    ctx.ok(f"ctx task new {task} --with {name}@{vendor.model} paint", cwd=project)
    ctx.sh(f"ctx task wait {task}", cwd=project, timeout=400)
    row = json.loads(ctx.ok(f"ctx task ls {task} --json", cwd=project))
    assert (row["state"], row["last_words"]) == ("asks", "Which colour?")
    ctx.ok(f"ctx task answer {task} vermilion; ctx task wait {task}", cwd=project, timeout=400)
    assert "vermilion" in last_sent(vendor)
