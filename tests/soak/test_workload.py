"""The soak's work succeeds without faults, and each of its checks notices a loss."""

import pytest

from harness.instance import running
from harness.provider import Provider
from soak.workload import Workload

# For each kind of work, a script that loses what was acknowledged. $N is that work's number.
LOSSES = {
    "AgentRuns": "sed -i 2d $R/home/*/agent/*/session/agentruns/events.jsonl",
    "FilesInTheMount": "truncate -s 100 $R/home/*/f$N",
    "PolicyRules": "sed -i /tool:t$N/d $R/agent/*.d/policy",
    "ProxiedDownloads": "truncate -s -1 $N",
    "SandboxedCommands": ": > $N",
    "Jobs": "find $R/home -path '*/job/*/done/*' -delete",
    "Tasks": "rm task$N",
    "Notes": "rm $(grep -rl n${N}x $R/home/*/memory)",
    "GuardedFiles": "echo other > $N.md",
    "Undos": "rm $N/f1",
    "Applies": "echo mine > $N/f1",
    "ParallelEdits": "sed -i /agent$N/d notes*",
}


def acknowledge(work):
    # A merge refuses while the user is saving the same file, which is likelier on a busy machine.
    assert any(work.run() for _ in range(30))


@pytest.fixture(scope="module")
def kinds():
    with running() as ctx, Provider() as server:
        yield {type(work).__name__: work for work in Workload(ctx, server).kinds}


@pytest.mark.parametrize("name", ["ModelCalls", "McpCalls"])
def test_work_that_stores_nothing_is_acknowledged(kinds, name):
    assert kinds[name].run()


@pytest.mark.parametrize("name", LOSSES)
def test_a_check_passes_until_acknowledged_work_is_lost(kinds, name):
    work = kinds[name]
    acknowledge(work)
    work.check()
    work.ctx.ok(f"N={work.acknowledged[0]}; {LOSSES[name]}", cwd=work.folder)
    with pytest.raises(AssertionError):
        work.check()


def test_the_check_of_parallel_edits_notices_a_lost_line_of_the_users(kinds):
    work = kinds["ParallelEdits"]
    work.lines.clear()
    acknowledge(work)
    work.check()
    work.ctx.ok("sed -i /user/d notes*", cwd=work.folder)
    with pytest.raises(AssertionError):
        work.check()
