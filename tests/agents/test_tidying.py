"""After a week, a session loses what is derived, and a copy in which nothing waits."""

import os
import time

import pytest

from cortexfs.agents.server.tidying import tidy
from cortexfs.copies.store import by_session
from cortexfs.service.instance import Instance
from harness.tasks import Desk, shell


@pytest.fixture
def desk(ctx):
    return Desk(ctx)


def tidied(desk, days):
    """Tidy as if that many days had passed, and return the sessions whose copies have files."""
    ctx = desk.ctx
    desk.ok(f"ctx agent stop {desk.agent}")
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    copies, then = by_session(instance, desk.agent), (time.time() - days * 86400,) * 2
    for name, copy in copies.items():
        desk.ok(f"ctx agent stop {desk.agent} -s {name} || true")
        os.utime(f"{copy.folder}/copy.json", then)
        os.utime(ctx.session(desk.agent, name), then)
    ctx.ok("rm -rf $CTX_STATE/user/*/tidied")
    tidy(instance, desk.agent)
    return {name for name, copy in copies.items() if copy.is_made}


def finished(desk, command):
    desk.wait(name := desk.new(shell(command)))
    return name


def test_only_an_old_copy_whose_work_is_taken_is_removed(desk):
    taken = finished(desk, "echo 1 > taken")
    kept = {finished(desk, "echo 1 > waits"), finished(desk, "echo 1 > build/ignored")}
    kept.add(edited := finished(desk, "echo 1 > edited"))
    desk.ok(f"ctx task take {taken} {edited}; echo mine > $(ctx task path {edited})/by-hand")
    preview = desk.ctx.session(desk.agent, taken) / "context/pack.md"
    assert tidied(desk, 6) == {taken, *kept} and preview.exists()
    assert tidied(desk, 8) == kept and not preview.exists()
    assert "echo 1 > taken" in desk.ok(f"ctx agent pack {desk.agent} -s {taken} --full")
    assert desk.ctx.json("ctx status --json")["size"].startswith(tuple("123456789"))
    assert taken not in [row["name"] for row in desk.rows()]


def test_a_task_whose_copy_is_removed_can_be_undone_and_takes_a_reply(desk):
    name = finished(desk, "echo 1 > new")
    desk.ok(f"ctx task take {name}")
    assert not tidied(desk, 8)
    desk.ok(f"ctx agent undo {desk.agent} -s {name}; ! test -e new")
    desk.ok(f"ctx agent undo {desk.agent} -s {name}; test -e new")
    assert desk.reply(name, shell("cp new newer"))["files"] == 1
    assert desk.ok(f"ctx task take {name} > /dev/null; cat newer") == "1\n"
