"""The summary of a copy, for lists of tasks."""

import json
import shlex
import sys

import pytest

from cortexfs.copies.record import open_copy
from cortexfs.copies.store import WorkspaceCopy
from harness.copies import agent_in, folder_of, project_in, work
from harness.instance import wait_for

SUMMARIZE = """import json, sys
from cortexfs.copies.summary import summarize
from cortexfs.service.instance import require
found = summarize(require(), sys.argv[1])._asdict()
print(json.dumps(found | {"is_light": not {"sqlite3", "msgspec"} & sys.modules.keys()}))"""


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


def copy_id(ctx, agent, session):
    return json.loads((ctx.session(agent, session) / "context/session.json").read_text())["copy"]


def summary(ctx, agent, session, *fields):
    found = ctx.json(f"{sys.executable} -c {shlex.quote(SUMMARIZE)} {copy_id(ctx, agent, session)}")
    return [found[field] for field in fields]


def test_the_summary_follows_the_copy_and_the_real_tree(ctx, agent):
    project = project_in(ctx)
    work(ctx, agent, project, "s", "sed -i 1s/1/one/ a; echo n > $'new\\xff'")
    size = summary(ctx, agent, "s", "paths", "files", "added", "removed", "merges", "is_waiting")
    assert size == [["a", "new\\xff"], 2, 2, 1, "clean", True]
    wait_for(lambda: summary(ctx, agent, "s", "is_light") == [True])
    (version,) = summary(ctx, agent, "s", "version")
    ctx.ok("sed -i 1s/1/uno/ a", cwd=project)
    assert summary(ctx, agent, "s", "merges") == ["conflict"]
    ctx.ok("git checkout -q a; sed -i 9s/9/nine/ a", cwd=project)
    work(ctx, agent, project, "s", "touch a; echo > build/more")
    assert summary(ctx, agent, "s", "merges", "version") == ["clean", version]
    ctx.ok(f"ctx agent apply {agent} -s s")
    assert summary(ctx, agent, "s", "files", "merges", "version") == [0, None, version]
    ctx.ok(f"ctx agent sync {agent} -s s")
    assert summary(ctx, agent, "s", "version") != [version]
    ctx.ok(f"ctx agent discard {agent} -s s")
    assert summary(ctx, agent, "s", "version", "is_waiting") == ["", False]


def test_an_edit_in_the_folder_shows_even_while_the_database_is_locked(ctx, agent):
    work(ctx, agent, project_in(ctx), "edited", "echo > new")
    folder = folder_of(ctx, agent, "edited")
    assert summary(ctx, agent, "edited", "paths") == [["new"]]
    ctx.ok("echo 10 >> b", cwd=folder)
    with open_copy(WorkspaceCopy.at(folder.removesuffix("/tree"))):
        assert summary(ctx, agent, "edited", "paths") == [["b", "new"]]


def test_a_background_process_is_seen_to_write_after_its_run(ctx, agent):
    script = "echo > new; (until test -e go; do sleep 0.05; done; echo > late) &>/dev/null &"
    work(ctx, agent, project_in(ctx), "late", script)
    assert summary(ctx, agent, "late", "paths") == [["new"]]
    (ctx.state / f"user/{ctx.uid}/copies/{copy_id(ctx, agent, 'late')}/tree/go").touch()
    wait_for(lambda: summary(ctx, agent, "late", "paths") == [["go", "late", "new"]])


def test_the_list_of_sessions_follows_each_change_of_a_copy(ctx):
    agent, project = agent_in(ctx), project_in(ctx)

    def listed_twice():
        first, second = (ctx.json(f"ctx agent sessions {agent} --json")[0]["copy"] for _ in "12")
        assert first.partition(",")[0] == second.partition(",")[0]
        return second

    work(ctx, agent, project, "s", "echo 10 >> a")
    assert listed_twice().startswith("waiting: 1 file, +1 -0")
    work(ctx, agent, project, "s", "echo 10 >> b; git commit -qm b b")
    assert listed_twice().startswith("waiting: 2 files, +2 -0; commits on HEAD")
    ctx.ok(f"ctx agent apply {agent} -s s --branch work", cwd=project)
    assert listed_twice() == "nothing waits"
