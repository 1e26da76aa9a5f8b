"""Tasks start from the tree as it was when they were queued."""

import shlex
import sys

import pytest

from harness.copies import STATE, add_packages, agent_in, project_in, work

PREPARE = """import sys
from cortexfs.abi.requests import RunOptions
from cortexfs.operations.task_copies import prepare
prepare([name.split("/") for name in sys.argv[2:]], ".", RunOptions(from_ref=sys.argv[1]))"""


def prepare(*tasks, start=""):
    return shlex.join([sys.executable, "-c", PREPARE, start, *tasks])


def test_attempts_have_the_tree_of_their_start_and_nothing_of_each_other(ctx):
    first, second, project = agent_in(ctx, kind="off"), agent_in(ctx, kind="full"), project_in(ctx)
    add_packages(ctx, project)
    ctx.ok("truncate -s 33M src/large; git branch other", cwd=project)
    look = f"{STATE}; git status -s; git log --all --oneline; git branch; git stash list"
    before = ctx.ok(look, cwd=project)
    ctx.ok(prepare(f"{first}/t-1", f"{second}/t-2"), cwd=project)
    later = """git switch -q other; echo x > new; mv new a; git rm -rq old; git commit -qam later
        echo more >> src/large; echo again > build/out; rm -r draft node_modules/left; git gc -q"""
    ctx.ok(later, cwd=project)
    work(ctx, first, project, "unrelated", "true", "--isolate")
    ctx.ok(f"ctx agent discard {first} -s unrelated")
    own = "echo 1 >> a; git stash -q; git branch mine; echo 1 > build/out; echo 1 > made"
    for agent, session in ((first, "t-1"), (second, "t-2")):
        shown = work(ctx, agent, project, session, f"({look}) > /tmp/seen; {own}; cat /tmp/seen")
        assert shown.splitlines()[-40:] == before.splitlines()[-40:]
        stat = ctx.ok(f"ctx agent diff {agent} -s {session} --stat")
        assert stat.split() == ["added", "made"]
        found = work(ctx, agent, project, session, "cat node_modules/left/* old/o; wc -c src/large")
        assert found.split() == ["left", "o", str(33 << 20), "src/large"]


def test_attempts_can_start_at_a_branch(ctx):
    agent, project = agent_in(ctx), project_in(ctx)
    ctx.ok("git branch other; echo later > a; git commit -qam later", cwd=project)
    ctx.ok(prepare(f"{agent}/t-1", f"{agent}/t-2", start="other"), cwd=project)
    ctx.ok("git branch -f other", cwd=project)
    shown = work(ctx, agent, project, "t-2", "tail -n1 a; git branch --show-current; cat build/*")
    assert shown.split() == ["9", "other", "built"]


@pytest.mark.parametrize("start", ["", "missing"])
def test_a_failure_leaves_nothing(ctx, start):
    agent, project = agent_in(ctx), project_in(ctx)
    if not start:
        blocked = ctx.session(agent, "t-2")
        ctx.ok(f"mkdir -p {blocked}; ln -s nowhere {blocked}/context")
    copies = set(ctx.state.glob("user/*/copies/*"))
    script = prepare(f"{agent}/t-1", f"{agent}/t-2", start=start)
    assert (start or "context/session.json") in ctx.ok(f"! {script} 2>&1", cwd=project)
    assert set(ctx.state.glob("user/*/copies/*")) == copies
    assert not ctx.session(agent, "t-1").exists()
