"""The stored record of each run, and the list that is made from the records."""

import shlex

from cortexfs.abi.events import Done, Start
from cortexfs.agents.sessions import run_records
from cortexfs.agents.sessions.session import EVENTS, Session
from cortexfs.agents.sessions.storage import MemoryFiles
from harness.instance import SLEEP, calls, sleeping, wait_for
from harness.provider import Say, tsh

REPOSITORY = "git init -q; git config user.name A; git config user.email a@example.org"


def runs(ctx, flags, **options):
    return ctx.json(f"ctx agent runs {flags} --json", **options)


def has(row, **expected):
    assert {key: row[key] for key in expected} == expected


def test_a_commands_record_has_its_exit_status_and_check(ctx):
    agent, project = ctx.agent(), ctx.folder()
    run = f"ctx run --agent {agent}"
    ctx.fails(3, f"{run} --check true sh -c 'exit 3'", cwd=project)
    ctx.fails(137, f"{run} sh -c 'kill -9 $$'; exit $?", cwd=project)
    ctx.ok(f"{run} --check 'test -e a' touch a", cwd=project)
    assert "the check `echo no; false` failed: no" in ctx.fails(
        1, f"{run} --check 'echo no; false' true", cwd=project
    )
    ctx.ok(f"echo false > $R/agent/{agent}.d/check; {run} true", cwd=project)
    found = runs(ctx, agent)
    assert [(row["status"], row["exit_status"], row["check"]) for row in found] == [
        ("error", 3, None),
        ("error", 137, None),
        ("ok", 0, "passed"),
        ("error", 0, "failed"),
        ("ok", 0, None),
    ]
    has(found[2], kind="command", task="touch a", files=1, parent=None, copy=None, question=None)
    assert all(row["time"] <= row["end"] for row in found)


def test_a_programs_record_has_the_check_that_passed_at_the_second_try(ctx):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok(f"echo \"sh -c 'echo x >> tries'\" > $R/agent/{agent}.d/program")
    ctx.ok(f"$R/agent/{agent} --check 'test $(wc -l < tries) = 2' go", cwd=project)
    has(*runs(ctx, agent), kind="program", status="ok", exit_status=0, check="passed")


def test_a_called_agent_has_its_parent_and_group_and_counts_once(ctx, provider):
    callee = ctx.agent(model=provider.model)
    rights = "tool:agent.call execute", f"agent:{callee} start"
    caller, project = ctx.agent(*rights, model=provider.model), ctx.folder()
    provider.script += [Say(calls=[tsh("agent.call", agent=callee, task="y")]), Say("1"), Say("2")]
    ctx.ok(f"$R/agent/{caller} --group {caller} go", cwd=project)
    outer, inner = runs(ctx, f"--group {caller}")
    has(outer, agent=caller, kind="loop", model=provider.model, parent=None, steps=3)
    has(inner, agent=callee, parent=outer["id"], group=caller, steps=1)
    has(runs(ctx, f"--group {caller} --total"), runs=2, steps=3, tokens=outer["tokens"])
    has(runs(ctx, f"{callee} --total"), runs=1, steps=1)


def test_the_list_is_filtered_by_project_session_and_status(ctx):
    agent, first, second = ctx.agent(), ctx.folder(), ctx.folder()
    ctx.ok(
        f"mkdir d; ctx run --agent {agent} -s a true; ! ctx run --agent {agent} -s a false",
        cwd=first,
    )
    ctx.ok(f"ctx run --agent {agent} -s b echo", cwd=second)

    def tasks(flags):
        return [row["task"] for row in runs(ctx, f"{agent} {flags}", cwd=first / "d")]

    assert tasks("--project .") == tasks("-s a") == ["true", "false"]
    assert tasks(f"--project {ctx.home}") == ["true", "false", "echo"]
    assert tasks("--status ok") == ["true", "echo"]
    assert tasks("--status error --status cancelled --project ..") == ["false"]
    assert tasks("-s none") == []


def test_a_run_is_running_only_while_its_runtime_lives(fresh):
    task = shlex.quote(calls(("shell.exec", {"cmd": SLEEP})))
    agent = fresh.agent()
    with fresh.popen(f"ctx send {agent} -s s {task}") as sender:
        wait_for(sleeping)
        has(*runs(fresh, agent), status="running", end=None, steps=1)
        fresh.ok(f"kill -9 {fresh.pid(agent)}")
        sender.communicate()
    has(*runs(fresh, agent), status="unfinished")
    fresh.ok(f"ctx send {agent} -s s again")
    assert [row["status"] for row in runs(fresh, agent)] == ["error", "ok"]
    assert len((fresh.session(agent, "s") / "runs.jsonl").read_text().splitlines()) == 2


def test_a_runs_outcome_follows_its_copy(ctx):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok(f"{REPOSITORY}; git commit -q --allow-empty -m first", cwd=project)
    run, on_copy = f"ctx run --agent {agent} --isolate -s s touch", f"{agent} -s s"
    for script, expected in (
        (f"{run} a b; ctx agent apply {on_copy} a", [None]),
        (f"ctx agent apply {on_copy}", ["applied"]),
        (f"ctx agent undo {on_copy}", [None]),
        (f"ctx agent apply {on_copy}; ctx agent discard {on_copy}", ["applied"]),
        (f"{run} c; ctx agent discard {on_copy}", ["applied", "discarded"]),
        (f"{run} d; ctx agent apply {on_copy} --branch b", ["applied", "discarded", "branched"]),
    ):
        ctx.ok(script, cwd=project)
        assert [row["outcome"] for row in runs(ctx, agent)] == expected


def test_a_fork_does_not_repeat_the_runs_of_its_source(ctx):
    agent = ctx.agent(model="debug/echo")
    ctx.ok(f"ctx send {agent} -s a one; ctx agent fork {agent} -s a b; ctx send {agent} -s b two")
    assert [(row["session"], row["task"]) for row in runs(ctx, agent)] == [
        ("a", "one"),
        ("b", "two"),
    ]


class CountedFiles(MemoryFiles):
    bytes_read = 0

    def read(self, *arguments):
        self.bytes_read += len(data := super().read(*arguments))
        return data


def session_of(count):
    session = Session("s", CountedFiles())
    for number in range(count):
        session.add_events(str(number), [Start(task="é" * (number * 7 % 2000)), Done("ok")])
        run_records.store_ended(session)
    return session


def test_the_newest_record_is_read_without_the_older_ones():
    session = session_of(500)
    session.files.bytes_read = 0
    assert next(run_records.newest_first(session)).id == "499"
    assert session.files.bytes_read < session.files.size(run_records.RUNS) / 5
    assert [int(run.id) for run in run_records.newest_first(session)] == [*range(499, -1, -1)]


def test_a_record_that_was_torn_is_made_again_from_the_events():
    session = session_of(3)
    session.files.put(run_records.RUNS, session.files.read(run_records.RUNS)[:-9])
    assert [run.id for run in run_records.newest_first(session)] == ["2", "1", "0"]


def test_runs_are_recorded_after_the_journal_was_emptied():
    session = session_of(3)
    session.files.put(EVENTS, b"")
    session.unfinished_run()
    session.add_events("new", [Start(), Done("ok")])
    run_records.store_ended(session)
    assert [run.id for run in run_records.newest_first(session)] == ["new", "2", "1", "0"]
