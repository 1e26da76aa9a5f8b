"""`ctx task shell` sees what a task sees, and is no part of its runs."""

from harness.instance import SLEEP, sleeping, unique, wait_for
from harness.terminal import Terminal


def test_it_shares_the_copy_of_a_run_that_works_and_leaves_that_run_alone(ctx):
    project, name = ctx.folder(), unique("task")
    ctx.ok("git init -q; mkdir sub; touch sub/a; echo TOKEN=hunter2 > .env", cwd=project)
    script = "echo by-run > made; echo up; read x; cat by-shell"
    command = f"ctx run --isolate -s {name} sh -c '{script}'"
    with ctx.popen(command, project, stdin=-1) as run:
        assert run.stdout.readline() == "up\n"
        journal = (ctx.session("coder", name) / "events.jsonl").read_text()
        with Terminal(ctx, f"ctx task shell {name}", project / "sub") as shell:
            shell.type("cat ../made ../.env; echo from $(basename $PWD) > ../by-shell; exit 3\r")
            assert shell.wait() == 3 and "by-run\n" in shell.text and "hunter2" not in shell.text
        assert (ctx.session("coder", name) / "events.jsonl").read_text() == journal
        assert run.communicate("\n")[0] == "from sub\n"
    assert ctx.ok(f"ctx task shell {name} cat made") == "by-run\n"
    assert len(ctx.json(f"ctx agent runs coder -s {name} --json", cwd=project)) == 1
    assert not (project / "by-shell").exists()
    assert "+from sub" in ctx.ok(f"ctx agent diff coder -s {name}", cwd=project)


def test_it_outlasts_a_run_and_ends_with_its_terminal(ctx):
    project, name = ctx.folder(), unique("task")
    ctx.ok(f"ctx run --isolate -s {name} touch first", cwd=project)
    with Terminal(ctx, f"exec ctx task shell {name}", project) as shell:
        shell.type("ls\r")
        shell.expect("\nfirst")
        ctx.ok(f"ctx run -s {name} touch second", cwd=project)
        shell.type(f"ls; {SLEEP}\r")
        shell.expect("second")
        wait_for(sleeping)
        shell.hang_up()
        wait_for(lambda: not sleeping())


def test_it_has_the_agents_rules_and_ends_when_stopped_or_when_a_right_is_revoked(ctx):
    project, name, agent = ctx.folder(), unique("task"), ctx.agent()
    ctx.ok(f"ctx run --agent {agent} -s {name} true", cwd=project)
    told = ctx.sh(f"ctx task shell {name} curl -s http://refused.example").stderr
    assert "network:refused.example connect" in told
    for ending in (f"ctx agent stop {agent}", f"ctx policy revoke {agent} mount:workspace write"):
        with ctx.popen(f"ctx task shell {name} sh -c 'echo up; read x'", stdin=-1) as shell:
            assert shell.stdout.readline() == "up\n"
            ctx.ok(ending)
            assert shell.wait() == 69


def test_a_task_that_is_missing_or_has_ended_is_explained(ctx):
    assert "no task nothing" in ctx.fails(2, "ctx task shell nothing")
    ctx.ok("ctx run -s ended true", cwd=ctx.folder())
    with Terminal(ctx, "ctx task attach ended") as terminal:
        assert terminal.wait() == 69 and "ctx task shell ended" in terminal.text
