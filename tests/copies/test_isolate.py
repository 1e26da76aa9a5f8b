"""Sessions in private copies: who gets one, and how long it lasts."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from cortexfs.service import sockets
from harness.copies import STATE, add_packages, agent_in, project_in, work
from harness.instance import SLEEP, calls, sleeping, wait_for


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


@pytest.mark.parametrize("kind", ["on", "full"])
def test_a_copy_outlasts_a_kill_and_a_restart_and_is_what_instructions_and_masks_see(fresh, kind):
    agent, project = agent_in(fresh, kind=kind), project_in(fresh)
    add_packages(fresh, project)
    fresh.ok("echo KEY=hush > .env; git remote add o https://u:hush@example.org/r", cwd=project)
    cmd = f"sed -i s/1/agent/ a; echo 'Use tabs.' > AGENTS.md; echo hush > own.pem; {SLEEP}"
    task = shlex.quote(calls(("shell.exec", {"cmd": cmd})))
    with fresh.popen(f"ctx send {agent} -s s {task}", cwd=project) as sender:
        wait_for(sleeping)
        assert "is running" in fresh.fails(1, f"ctx agent apply {agent} -s s", cwd=project)
        os.kill(fresh.pid(agent), signal.SIGKILL)
        sender.communicate()
    fresh.ok("ctx down; sed -i s/9/user/ a; ctx up", cwd=project)
    fresh.ok("rm .env; git remote remove o", cwd=project)
    seen = work(
        fresh, agent, project, "s", "cat a .env own.pem .git/config", "--check 'ls own.pem'"
    )
    assert seen.startswith("agent\n")
    assert "hush" not in seen
    with fresh.talk(agent) as talk:
        talk.send(op="reload", session="s")
        assert "Use tabs." in json.dumps(talk.read())
    fresh.ok(f"ctx agent apply {agent} -s s a", cwd=project)
    assert (project / "a").read_text().split() == ["agent", *"2345678", "user"]


def test_a_called_agent_shares_the_copy_and_a_fork_gets_its_own(ctx):
    helper, project = ctx.agent(), project_in(ctx)
    agent = agent_in(ctx, f"agent:{helper} start", "tool:agent.call execute")
    add_packages(ctx, project)
    commit = "git commit -qam own; rm -r node_modules/left"
    work(ctx, agent, project, "s", f"echo caller > f; rm b; {commit}")
    task = calls(("shell.exec", {"cmd": "echo callee >> f"}))
    ctx.call(agent, "agent.call", {"agent": helper, "task": task}, "-s s", cwd=project)
    ctx.ok(f"ctx agent fork {agent} -s s twin", cwd=project)
    look = "test -e b || cat f; rm f; git log -1 --format=%s; ls node_modules"
    assert work(ctx, agent, project, "twin", look).split() == ["caller", "callee", "own", "many"]
    assert not (project / "f").exists()
    ctx.ok(f"ctx agent apply {agent} -s s; ctx agent discard {agent} -s s", cwd=project)
    assert (project / "f").read_text() == "caller\ncallee\n"


def test_unapplied_work_is_removed_only_when_asked_and_a_temp_copy_leaves_nothing(fresh):
    agent, project = agent_in(fresh), project_in(fresh)
    work(fresh, agent, project, "kept", "echo > f")
    work(fresh, agent, project, "idle", "true")
    work(fresh, agent, project, "built", "echo > build/report")
    assert "removed idle" in fresh.ok(f"ctx agent sessions {agent} prune --days 0")
    assert "not applied" in fresh.fails(1, f"ctx agent sessions {agent} rm kept")
    assert "works in a private copy" in fresh.fails(2, f"ctx send {agent} -s kept --no-isolate x")
    fresh.ok(f"ctx agent sessions {agent} rm kept built --discard")
    fresh.call(agent, "shell.exec", {"cmd": "echo > f"}, "--temp", cwd=project)
    wait_for(lambda: not list(Path(fresh.state).glob("user/*/copies/*")))
    assert not (project / "f").exists()
    wait_for(lambda: not list(Path(fresh.state).glob("user/*/snapshots/*")))


def test_a_job_the_sdk_and_the_repl_isolate_too(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    job, sdk, repl = (calls(("shell.exec", {"cmd": f"echo > {n}"})) for n in ("j", "k", "r"))
    code = f"import cortexfs.sdk as s; s.Agent('{agent}', workspace='.', isolate=True).ask({sdk!r})"
    ctx.ok(f"ctx job wait $(ctx job add {agent} --isolate {shlex.quote(job)})", cwd=project)
    ctx.ok(f"$(dirname $(command -v ctx))/python -c {shlex.quote(code)}", cwd=project)
    ctx.ok(f"ctx agent repl {agent} --isolate", input=f"{repl}\n/apply\n", cwd=project)
    assert [(project / name).exists() for name in "jkr"] == [False, False, True]
    assert ctx.ok(f"ctx agent sessions {agent}").count("waiting: 1 file,") == 2


def test_a_copy_explains_a_mask_once_and_keeps_a_folder_that_is_moved_back(ctx):
    agent, project = agent_in(ctx), project_in(ctx)
    ctx.ok("echo KEY=hush > .env", cwd=project)
    assert work(ctx, agent, project, "s", "rm .env").count(f"{project}/.env is hidden") == 1
    before = ctx.ok(STATE, cwd=project)
    for cmd in ("mv src lib", "mv lib src"):
        work(ctx, agent, project, "s", cmd)
        ctx.ok(f"ctx agent apply {agent} -s s", cwd=project)
    assert ctx.ok(STATE, cwd=project) == before


def test_a_keeper_whose_client_was_killed_ends_quietly(tmp_path):
    for name in ("tree", "lower"):
        (tmp_path / name).mkdir()
    with sockets.listen(str(tmp_path / "socket")) as listener:
        sockets.connect(str(tmp_path / "socket")).close()
        code = "from cortexfs.sandbox.copy_keeper import main; main()"
        command = [
            sys.executable,
            "-c",
            code,
            *(tmp_path / name for name in ("tree", "work", "lock", "lower")),
        ]
        done = subprocess.run(command, stdin=listener, capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_sdk_reviews_syncs_applies_undoes_and_discards(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    task = calls(("shell.exec", {"cmd": "sed -i s/1/agent/ a"}))
    code = f"""if True:
        import os
        from cortexfs.sdk import Agent
        agent = Agent({agent!r}, workspace={str(project)!r}, isolate=True)
        agent.ask({task!r}, session="s")
        os.system("sed -i s/9/user/ {project}/a")
        print([change.path for change in agent.sync().changes], b"+agent" in agent.diff().patch)
        print(agent.apply().changes[0].change, agent.undo("s").changes[0].path)
        print(agent.branch("b").branches[0].new_commits)
        agent.discard("s")
        print(agent.diff("s").changes)"""
    printed = ctx.ok(f"{sys.executable} -c {shlex.quote(code)}")
    assert printed.splitlines() == ["['a'] True", "changed a", "1", "[]"]


@pytest.mark.parametrize(
    "command", ["ctx run --agent {} -s m11 true", "$R/agent/{} -s m11 fs.list"]
)
def test_a_mistyped_name_of_a_copy_is_said_to_be_a_new_session(ctx, command):
    agent, project = ctx.agent(), project_in(ctx)
    work(ctx, agent, project, "m1", "echo > a", "--isolate")
    told = ctx.sh(command.format(agent), cwd=project).stderr
    assert "m11 is a new session with no private copy" in told and "have one: m1" in told
    assert "new session" not in ctx.sh(command.format(agent), cwd=project).stderr


def test_the_prompt_says_that_the_copys_git_is_the_agents_own(ctx, agent):
    work(ctx, agent, project_in(ctx), "prompt", "true")
    prompt = ctx.ok(f"ctx agent pack {agent} -s prompt --full")
    assert "you may commit, branch, stash and rebase" in prompt
    assert ".git is read-only" not in prompt
