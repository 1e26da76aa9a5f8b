"""Checkpoints inside a private copy, and at each step of a program."""

import json
import shlex

import pytest

from cortexfs.copies.record import open_copy
from cortexfs.copies.store import WorkspaceCopy
from harness.copies import add_packages, agent_in, folder_of, project_in, work


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


def run_ids(ctx, agent, session):
    events = map(json.loads, ctx.ok(f"ctx resume {agent} -s {session} --json").splitlines())
    return [event["run"] for event in events if event["type"] == "start"]


@pytest.mark.parametrize("has_overlay", [False, True])
def test_each_run_in_a_copy_has_its_own_diff_and_can_be_undone(ctx, has_overlay):
    agent, project = agent_in(ctx), project_in(ctx)
    if has_overlay:
        add_packages(ctx, project)
    work(ctx, agent, project, "s", "echo one >> a")
    work(ctx, agent, project, "s", "cat b; echo two >> b; rm -r src")
    first, second = run_ids(ctx, agent, "s")
    diff = f"ctx agent diff {agent} --stat"
    assert ctx.ok(f"{diff} --run {first}", cwd=project).split() == ["changed", "a"]
    assert "deleted src/deep/d" in ctx.ok(f"{diff} -s s --run {second}")
    assert "in its private copy" in ctx.ok(f"ctx agent undo {agent} -s s")
    assert ctx.ok(f"{diff} -s s").split() == ["changed", "a"]
    assert work(ctx, agent, project, "s", "tail -qn1 a b src/deep/d").split() == ["one", "9", "d"]
    assert "The user undid" in ctx.ok(f"ctx agent pack {agent} -s s --full")
    ctx.ok(f"ctx agent undo {agent} --run {first}", cwd=project)
    assert ctx.ok(f"{diff} -s s; git status -suno", cwd=project) == ""


def test_undo_takes_back_the_later_of_a_run_in_a_copy_and_one_in_the_real_tree(ctx, agent):
    project = project_in(ctx)
    work(ctx, agent, project, "plain", "echo > kept", "--no-isolate")
    work(ctx, agent, project, "apart", "echo > new")
    assert "removed  new" in ctx.ok(f"ctx agent undo {agent}; test -e kept", cwd=project)


def test_undo_spares_what_the_user_saved_in_the_copys_folder(ctx, agent):
    project = project_in(ctx)
    work(ctx, agent, project, "saved", "echo agent >> a")
    ctx.ok("echo user >> a", cwd=folder_of(ctx, agent, "saved"))
    assert "again later: a" in ctx.fails(1, f"ctx agent undo {agent} -s saved")


def test_each_model_call_of_a_program_ends_a_step(ctx):
    agent, project = ctx.agent(model="debug/echo"), project_in(ctx)
    add_packages(ctx, project)
    body = shlex.quote(json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}))
    ask = f'curl -sf -H "Authorization: Bearer $OPENAI_API_KEY" -d {body}'
    ask += " $OPENAI_BASE_URL/chat/completions"
    script = f"echo 1 >> a; {ask}; {ask}; echo 2 >> a; echo 2 > new; {ask}; rm b"
    ctx.ok(f"ctx run --agent {agent} --isolate -s s sh -ec {shlex.quote(script)}", cwd=project)
    copy = WorkspaceCopy.at(folder_of(ctx, agent, "s").removesuffix("/tree"))
    with open_copy(copy) as db:
        steps = [[change.name for change in step.changes] for step in db.intervals()]
    assert steps == [["a"], ["a", "new"], ["b"]]
    ctx.ok(f"ctx agent undo {agent} -s s")
    assert ctx.ok(f"ctx agent diff {agent} -s s") == ""
