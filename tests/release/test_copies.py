"""The private copies, jobs and memory that a released version stored open whole in this one.

The checks use only `ctx` and the projects' files, so they hold whatever the stored format is.
"""

import itertools
import os
import signal
import sys
from contextlib import closing, nullcontext

import pytest

from harness.instance import Ctx
from harness.users import unprivileged
from release.copies_archive import unpack_copies


def _numbers(**replaced):
    """Return the file `edited`, with these words in place of the lines with these numbers."""
    words = {number: word for word, number in replaced.items()}
    return "".join(f"{words.get(number, number)}\n" for number in range(1, 10)).encode()


COMMITTED = {
    ".gitignore": b"build/\n",
    "binary": b"\0\1",
    "deleted": b"gone\n",
    "edited": _numbers(),
    "link": "edited",
    "old/inner": b"o\n",
    "script": b"true\n",
    "untouched": b"same\n",
}
REAL = COMMITTED | {"edited": _numbers(user=8), "draft": b"draft\n", "build/out": b"built\n"}
# None stands for a deleted file.
CHANGE = {
    "added": b"new\n",
    "binary": b"\0\2",
    "deleted": None,
    "edited": _numbers(agent=2),
    "link": "untouched",
    "old/fresh": b"n\n",
    "old/inner": None,
    "script": None,
    "script*": b"true\n",
}
MERGED = {"edited": _numbers(agent=2, user=8)}
# It dies just before the step with the given number.
KILLED_MIGRATION = """
import itertools, os, signal, sys
from cortexfs.migrations.private_copies.folders import migrate
from cortexfs.service.lifecycle import instance_from

def count(event, arguments, steps=itertools.count(1)):
    if event in ("os.rename", "os.mkdir", "os.remove", "sqlite3.connect"):
        if next(steps) == int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(count)
migrate(instance_from([]))
"""


def _files(folder):
    """Return each file's content and each link's target. An executable's name ends in `*`."""
    found = {}
    for path in folder.rglob("*"):
        name = str(path.relative_to(folder))
        if path.is_symlink():
            found[name] = os.readlink(path)
        elif path.is_file() and not name.startswith(".git/"):
            if path.stat().st_mode & 0o100:
                name += "*"
            found[name] = path.read_bytes()
    return found


def _changed(before, change):
    return {name: content for name, content in (before | change).items() if content is not None}


def _patched(ctx, project, agent, session):
    """Return the files of the project's commit, after the copy's patch."""
    twin = ctx.folder()
    ctx.ok(f"git clone -q {project} .; ctx agent diff {agent} -s {session} | git apply", cwd=twin)
    return _files(twin)


def _kill_the_migration_ever_later(ctx):
    for steps in itertools.count(1, 5):
        done = ctx.sh(f"exec {sys.executable} -I - {steps}", input=KILLED_MIGRATION)
        if done.returncode != -signal.SIGKILL:
            break
    assert (done.returncode, done.stderr) == (0, "") and steps > 30


@pytest.fixture(scope="module", params=["root", "user", "user, killed"])
def opened(request):
    """An instance that is up on the archive. Each test uses a project of its own."""
    if request.param == "root" and os.getuid() != 0:
        pytest.skip("this part needs root")
    account = nullcontext() if request.param == "root" else unprivileged()
    with account as user, closing(Ctx(user)) as ctx:
        projects = unpack_copies(ctx)
        if request.param == "user, killed":
            _kill_the_migration_ever_later(ctx)
        ctx.ok("ctx up")
        assert not list(ctx.state.glob("user/*/copies-*"))
        yield ctx, projects


def _is_listed(ctx, agent, session):
    return f"ctx agent diff {agent} -s {session}" in ctx.ok("ctx inbox")


def _check_waits_and_applies(ctx, project, agent, session, change):
    assert _is_listed(ctx, agent, session)
    rows = ctx.ok(f"ctx agent sessions {agent}").splitlines()
    assert any(session in row and "waiting" in row for row in rows), rows
    assert _patched(ctx, project, agent, session) == _changed(COMMITTED, change)
    assert _files(project) == REAL
    ctx.ok(f"ctx agent apply {agent} -s {session}", cwd=project)
    assert _files(project) == _changed(REAL, change | MERGED)
    assert ctx.ok(f"ctx agent diff {agent} -s {session}") == ""


@pytest.mark.parametrize(("agent", "session"), [("scribe", "overlay"), ("cloner", "full")])
def test_a_waiting_copy_applies_and_keeps_the_users_later_edit(opened, agent, session):
    ctx, projects = opened
    project = projects[session]
    _check_waits_and_applies(ctx, project, agent, session, CHANGE)
    assert _is_listed(ctx, agent, session)
    ctx.ok(f"ctx agent apply {agent} -s {session} --ignored", cwd=project)
    assert _files(project) == _changed(REAL, CHANGE | MERGED | {"build/new": b"ignored\n"})
    assert not _is_listed(ctx, agent, session)


def test_a_copy_keeps_the_agents_commits_and_its_uncommitted_edit(opened):
    ctx, projects = opened
    project = projects["commits"]
    log = ctx.ok("ctx run --agent committer -s commits -- git log --format=%s", cwd=project)
    assert log.splitlines() == ["Add a file", "Edit a line", "first"]
    change = {"edited": _numbers(agent=2), "added": b"new\nuncommitted\n"}
    _check_waits_and_applies(ctx, project, "committer", "commits", change)
    ctx.ok("ctx agent apply committer -s commits --branch taken -m Rest", cwd=project)
    log = ctx.ok("git log --format=%s taken", cwd=project)
    assert log.splitlines() == ["Rest", "Add a file", "Edit a line", "first"]
    assert not _is_listed(ctx, "committer", "commits")


def test_an_apply_of_some_paths_is_undone_and_then_the_whole_copy_waits(opened):
    ctx, projects = opened
    project = projects["partial"]
    assert _files(project) == REAL | MERGED | {"added": b"new\n"}
    assert _is_listed(ctx, "scribe", "partial")
    rest = {name: content for name, content in CHANGE.items() if name not in ("edited", "added")}
    assert _patched(ctx, project, "scribe", "partial") == _changed(COMMITTED, rest)
    ctx.ok("ctx agent undo scribe -s partial", cwd=project)
    _check_waits_and_applies(ctx, project, "scribe", "partial", CHANGE)


def test_a_discarded_copy_stays_empty_and_its_session_goes_on(opened):
    ctx, projects = opened
    project = projects["discarded"]
    assert not _is_listed(ctx, "scribe", "discarded")
    given = {"cmd": "ls added; echo again > later"}
    assert (
        "No such" in ctx.call("scribe", "shell.exec", given, "-s discarded", cwd=project)["content"]
    )
    assert _patched(ctx, project, "scribe", "discarded") == COMMITTED | {"later": b"again\n"}
    assert _files(project) == REAL


def test_jobs_keep_their_results_their_copies_and_their_questions(opened):
    ctx, projects = opened
    finished, isolated, blocked = jobs = ctx.json("ctx job ls --json")
    assert [job["state"] for job in jobs] == ["done", "done", "blocked"]
    assert finished["result"].strip() == "a job ran"
    change = {"edited": _numbers(agent=2)}
    _check_waits_and_applies(ctx, projects["jobs"], "scribe", isolated["session"], change)
    assert not _is_listed(ctx, "scribe", isolated["session"])
    answered = ctx.ok(f"ctx job approve {blocked['id']} >&2; ctx job wait {blocked['id']}")
    assert answered.strip() == "it was approved"


def test_runs_keep_their_effects(opened):
    ctx, _ = opened
    runs = {run["session"]: run for run in ctx.json("ctx agent runs --days 0 --json")}
    assert (runs["direct"]["files"], runs["direct"]["refused"]) == (1, ["tool:job.add execute"])
    assert [runs[name]["files"] for name in ("overlay", "full", "commits")] == [8, 8, 2]
    assert runs["overlay"]["copy"] and runs["overlay"]["task"] and not runs["direct"]["copy"]
    assert (
        "tool:job.add execute"
        in ctx.sh(f"ctx policy grant {runs['direct']['agent']} -s direct").stdout
    )
    assert not list(ctx.own_home.glob("agent/*/session/*/context/effects.jsonl"))


def test_captured_memory_is_found_in_its_project(opened):
    ctx, projects = opened
    assert "Thursdays" in ctx.ok("ctx memory search zeppelin", cwd=projects["direct"])
