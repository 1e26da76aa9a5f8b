"""`ctx task ls` says what needs the user, whatever has started a task."""

from harness.instance import SLEEP, calls, unique
from harness.tasks import Desk, shell

ASK = calls(("user.ask", {"question": "Deprecate it, or remove it?"}))


def test_attempts_differ_by_their_check_and_their_change(either):
    desk = Desk(either)
    passes = desk.new(shell("echo 10 >> a; sed -i 1d b"), "--check 'grep -q 10 a'")
    fails = desk.new(shell("echo x > new"), "--check 'grep -q 10 a'")
    unchecked = desk.new("nothing to do")
    rows = [desk.wait(name) for name in (passes, fails, unchecked)]
    keys = ("state", "check", "files", "added", "removed", "merges")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("done", "passed", 2, 1, 1, "clean"),
        ("done", "failed", 1, 1, 0, "clean"),
        ("done", None, 0, 0, 0, None),
    ]
    desk.ok(f"ctx task wait {passes}; ! ctx task wait {passes} {fails}")
    table = desk.ok(f"ctx task ls {passes} {fails}").splitlines()
    assert " ".join(table[0].split()) == "TASK WITH STATE CHECK CHANGE MERGES COST LAST WORDS"
    assert table[1].split()[2:7] == ["done", "passed", "+1", "-1", "clean"]
    assert table[2].split()[3] == "FAILED"


def test_those_that_need_the_user_come_first(ctx):
    desk = Desk(ctx)
    working, done, asks = desk.new(shell(SLEEP)), desk.new("hello"), desk.new(ASK)
    desk.wait(done)
    desk.wait(asks)
    desk.until(working, last_words=f"running {SLEEP}")
    assert [row["name"] for row in desk.rows()] == [asks, done, working]
    assert "asks (0 min)" in desk.ok("ctx task ls")
    desk.fails(1, "ctx task wait")  # It returns, though one is still working.
    assert "not ended" in desk.fails(69, f"ctx task wait {working} --timeout 0.1")
    desk.ok(f"ctx task stop {working}")


def test_a_listing_follows_the_users_work(ctx):
    desk = Desk(ctx)
    name = desk.new(shell("sed -i 1s/1/agent/ a"), "--check true")
    assert desk.wait(name)["merges"] == "clean"
    desk.ok("sed -i 1s/1/user/ a; git commit -qam mine; git switch -qc other")
    assert (desk.row(name)["merges"], desk.row(name)["check"]) == ("conflict", "passed")
    desk.ok("git checkout -q HEAD~ a")
    assert desk.row(name)["merges"] == "clean"
    desk.ok(f"echo more >> $(ctx agent path {desk.agent} -s {name})/b")
    assert (desk.row(name)["check"], desk.row(name)["files"]) == ("stale", 2)
    desk.ok(f"ctx agent apply {desk.agent} -s {name}")
    assert not desk.rows()
    assert [row["outcome"] for row in desk.rows("--all")] == ["applied"]


def test_tasks_that_change_the_same_file_are_pointed_out_but_attempts_are_not(ctx):
    desk = Desk(ctx)
    group = desk.new(shell("echo x >> a"), attempts=2)
    desk.wait(group)
    assert not ctx.sh("ctx task ls", cwd=desk.project).stderr
    other = desk.new(shell("sed -i 1d a b"))
    desk.wait(other)
    warning = ctx.sh("ctx task ls", cwd=desk.project).stderr
    assert all(word in warning for word in (other, f"{group}-1", f"{group}-2", "files: a\n"))


def test_a_session_that_a_command_or_the_agents_file_started_is_a_task(ctx):
    desk, (command, sent) = Desk(ctx), (unique("command"), unique("sent"))
    desk.ok(f"ctx run --agent {desk.agent} --isolate -s {command} sh -c 'echo x >> a'")
    desk.ok(f"$R/agent/{desk.agent} -s {sent} --check true", input=shell("echo y >> b"))
    assert [(row["name"], row["added"]) for row in desk.rows()] == [(command, 1)]
    row = desk.row(sent)
    assert (row["state"], row["check"], row["files"]) == ("done", "passed", 1)
    desk.ok(f"ctx run --agent {desk.agent} -s {sent} sh -c 'echo z >> b'")
    assert desk.row(sent)["check"] == "stale"


def test_only_this_projects_tasks_are_listed_and_its_names_win(ctx):
    here, there, name = Desk(ctx), Desk(ctx), unique("same")
    for desk in (here, there):
        desk.ok(f"$R/agent/{desk.agent} --isolate -s {name}", input=shell("echo x >> a"))
    assert [row["agent"] for row in here.rows()] == [here.agent] == [here.row(name)["agent"]]
    everywhere = [row["name"] for row in here.rows("--all-projects") if row["session"] == name]
    assert set(everywhere) == {f"{here.agent}/{name}", f"{there.agent}/{name}"}
    assert f"{there.agent}/{name}" in ctx.fails(2, f"ctx task ls {name}", cwd="/usr")
    assert "there is no task" in here.fails(2, "ctx task ls missing")


def test_a_job_that_is_refused_before_its_run_shows_why(ctx):
    desk = Desk(ctx)
    desk.ok(f"ctx policy revoke {desk.agent} model:debug/tool use")
    row = desk.wait(desk.new("hello"))
    assert row["state"] == "failed" and "debug/tool" in row["last_words"]


def test_a_models_words_stay_text_and_a_damaged_cache_is_made_again(ctx):
    desk = Desk(ctx, model="debug/echo")
    name = desk.new("one\ntwo \x1b[2J")
    assert "\x1b" not in desk.wait(name)["last_words"]
    before = desk.ok("ctx task ls")
    assert len(before.splitlines()) == 2
    (ctx.state / f"user/{ctx.uid}/tasks.json").write_text("[1")
    assert desk.ok("ctx task ls") == before


def test_what_the_user_does_in_a_tasks_shell_is_part_of_its_change(ctx):
    desk = Desk(ctx)
    name = desk.new(shell("echo x >> a"), "--check true")
    assert desk.wait(name)["files"] == 1
    desk.ok(f"ctx task shell {name} sh -c 'echo y >> b'")
    assert (desk.row(name)["files"], desk.row(name)["check"]) == (2, "stale")
