"""`ctx task take` writes only what has passed, and `drop` loses nothing for a week."""

import json
import os
import shlex
import sys

import pytest

from cortexfs.operations.take import take
from cortexfs.operations.task_ids import TaskId
from harness.copies import STATE, add_packages
from harness.instance import wait_for
from harness.interruptions import disturbed, kill
from harness.provider import Say, tsh
from harness.tasks import Desk, shell

NOT_BOTH = "--check 'echo looked; ! test -e one -a -e two'"


@pytest.fixture
def desk(ctx):
    return Desk(ctx)


def done(desk, *commands, flags="", attempts=1):
    name = desk.new(shell(*commands), flags, attempts)
    assert desk.wait(name)["state"] == "done"
    return name


def trials(ctx):
    return list(ctx.state.glob("user/*/copies/temp-trial-*"))


def test_two_tasks_that_pass_alone_and_fail_together_do_not_both_land(ctx, desk):
    one, two = (done(desk, f"echo > {file}", flags=NOT_BOTH) for file in ("one", "two"))
    clash, plain = done(desk, "sed -i 1s/1/x/ a; echo > clash"), done(desk, "echo 10 >> a")
    desk.ok("git switch -qc other; sed 1s/1/y/ a > new; mv new a; git commit -qam mine")
    shown = desk.ok(f"ctx task take {one} {two} {clash} {plain} 2>&1 && exit 9 || test $? = 1")
    assert f"looked\n[exit status 1]\n{two} was not taken" in shown
    assert f"{clash} was not taken: these conflict: a" in shown
    assert desk.ok("git status -s").split() == ["M", "a", "??", "draft", "??", "one"]
    assert desk.ok("sed -n '1p;$p' a").split() == ["y", "10"]
    assert {row["name"] for row in desk.rows()} == {two, clash} and not trials(ctx)
    desk.ok(f"ctx agent undo {desk.agent} -s {one}; ctx task take {two}")
    assert {row["name"] for row in desk.rows()} == {one, clash}


def test_a_save_during_the_check_is_kept_and_checked_again(ctx, desk):
    check = "test ! -e slow || until test -e build/go; do echo > build/in; sleep 0.05; done"
    check += "; echo junk > junk; ! grep -q broken b"
    name = done(desk, "echo 10 >> a", flags=f"--check {shlex.quote(check)}")
    desk.ok(f"rm $(ctx task path {name})/junk")

    def take_while(saving):
        desk.ok("echo > slow; rm -f build/go")
        with ctx.popen(f"ctx task take {name} &> ../log{name}", cwd=desk.project) as taking:
            (trial,) = wait_for(lambda: [t for t in trials(ctx) if (t / "tree/build/in").exists()])
            desk.ok(f"{saving}; echo > build/go")
            (trial / "tree/build/go").touch()
            return taking.wait(90)

    assert take_while("echo broken > new; mv new b") == 1
    assert desk.ok("tail -qn1 a b").split() == ["9", "broken"]
    desk.ok("git checkout -q b")
    assert take_while("sed -i 1s/1/mine/ a; git commit -qam mine") == 0
    assert desk.ok("sed -n '1p;$p' a; test ! -e junk").split() == ["mine", "10"]
    assert "merging again" in desk.ok(f"cat ../log{name}")


def test_the_check_has_the_agents_packages_and_none_of_its_other_ignored_files(either):
    desk = Desk(either)
    add_packages(either, desk.project)
    desk.ok(f"echo 'cat node_modules/left/* build/*' > $R/agent/{desk.agent}.d/check")
    name = done(desk, "echo dep > node_modules/left/new; echo own > build/own; echo > one")
    result = json.loads(desk.ok(f"ctx task take {name} --json"))
    assert result["output"].split() == ["left", "dep", "built"]
    assert desk.rows() == []


def test_fix_sends_a_conflict_and_a_failure_back_a_bounded_number_of_times(ctx, provider):
    desk, commands = Desk(ctx, model=provider.model), {}

    def respond(body):
        last = body["messages"][-1]
        cmd = next((cmd for word, cmd in commands.items() if word in last["content"]), "")
        if last["role"] == "user" and cmd:
            return Say(calls=[tsh("shell.exec", cmd=cmd)])
        return Say("done")

    provider.respond = respond
    commands |= {"begin": "echo > two; sed -i 1s/1/x/ a", "Resolve": "seq 3 > a; rm one"}
    name = desk.new("begin", NOT_BOTH)
    desk.wait(name)
    desk.ok("echo > one; sed -i 1s/1/y/ a")
    assert json.loads(desk.ok(f"ctx task take {name} --fix --json"))["fixes"] == 1
    assert desk.ok("cat a; ls one two 2>/dev/null || true").split() == ["1", "2", "3", "two"]
    commands |= {"begin": "echo > three; echo > build/own", "looked": "echo >> three"}
    name = desk.new("begin", "--check 'echo looked; test -e build/own'")
    desk.wait(name)
    result = json.loads(desk.ok(f"ctx task take {name} --fix --json && exit 9 || test $? = 1"))
    assert (result["result"], result["fixes"]) == ("failed", 3)
    assert desk.ok(f"test ! -e three; wc -l < $(ctx task path {name})/three").strip() == "4"


def test_a_branch_gets_the_commits_of_each_task_that_passes_on_it(ctx, desk, provider):
    commit = "git add one; git commit -qm 'Add one'"
    one = done(desk, f"echo > one; {commit}; echo 10 >> a", flags=NOT_BOTH)
    two, three = done(desk, "echo > two", flags=NOT_BOTH), done(desk, "echo 10 >> b")
    before, helper = desk.ok(STATE), desk.ok("readlink $R/model/helper").strip()
    provider.script.append(Say("```\nCount to ten\n\nIt was short.\n```"))
    provider.respond = lambda body: Say("", finish="length")
    desk.ok(f"ln -sfn {provider.model} $R/model/helper")
    desk.ok(f"ctx policy allow {desk.agent} model:helper use")
    try:
        desk.ok(f"ctx task take {one} {two} {three} --branch all && exit 9 || test $? = 1")
    finally:
        desk.ok(f"ln -sfn {helper} $R/model/helper")
    assert "+10" in provider.requests[0]["messages"][-1]["content"]
    subjects = desk.ok("git log --format=%s HEAD..all").splitlines()
    assert {"Add one", "Count to ten", f"Merge the task {three}"} < set(subjects)
    assert len(subjects) == 4 and any(line.startswith("shell.exec") for line in subjects)
    assert desk.ok("git diff --name-only HEAD all").split() == ["a", "b", "one"]
    assert desk.ok(STATE) == before and [row["name"] for row in desk.rows()] == [two]
    desk.ok("git branch mine")
    assert "already is a branch" in desk.fails(1, f"ctx task take {two} --branch mine")


@pytest.mark.parametrize(
    ("work", "mend", "files"),
    [
        ("sed -i 1s/1/second/ a", "sed -i '1,5cboth' a; git commit -qam both", ["a", "one"]),
        ("echo > two", "git rm -q one; git commit -qm 'Drop one'", ["a", "two"]),
    ],
    ids=["conflict", "failure"],
)
@pytest.mark.parametrize("staged", ["-u", "-A"])
def test_fix_has_the_agent_merge_the_branch_that_holds_an_earlier_task(
    ctx, provider, work, mend, files, staged
):
    desk = Desk(ctx, model=provider.model)
    merge = f"git add {staged}; git add two; git commit -qm own; git merge -q --no-edit all; {mend}"
    commands = {
        "git merge all": merge,
        "earlier": "sed -i 1s/1/first/ a; echo > one",
        "later": work,
    }

    def respond(body):
        last = body["messages"][-1]
        if last["role"] != "user":
            return Say("done")
        cmd = next(cmd for word, cmd in commands.items() if word in last["content"])
        return Say(calls=[tsh("shell.exec", cmd=cmd)])

    provider.respond = respond
    earlier, later = (desk.new(text, NOT_BOTH) for text in ("earlier", "later"))
    desk.ok(f"ctx task wait {earlier} {later}; ctx task take {earlier} --branch all")
    desk.ok("echo mine > c; git add c; git commit -qm mine c; echo unsaved > d")
    before, tip = desk.ok(STATE), desk.ok("git rev-parse all").strip()
    assert json.loads(desk.ok(f"ctx task take {later} --branch all --fix --json"))["fixes"] == 1
    assert desk.ok("git diff --name-only HEAD all").split() == files
    assert desk.ok("git show all:a").split()[:2] == ["both" if "one" in files else "first", "2"]
    desk.ok(f"git merge-base --is-ancestor {tip} all")
    assert desk.ok(STATE) == before and desk.rows() == []


def test_only_the_version_that_was_shown_is_taken(ctx, desk):
    name = done(desk, "echo > one")
    script = f"""from cortexfs.operations.take import take, TaskId
print(take(TaskId({desk.agent!r}, {name!r}), version="0123").reason)"""
    assert "since they were shown" in desk.ok(shlex.join([sys.executable, "-c", script]))
    desk.ok("test ! -e one")


def test_the_other_attempts_are_dropped_and_can_be_had_back_for_a_week(ctx, desk):
    group = done(desk, "echo $RANDOM > one", attempts=3)
    assert f"ctx task drop {group}-1 {group}-3" in desk.ok(f"ctx task take {group}-2")
    folder = desk.ok(f"ctx task path {group}-3").strip()
    desk.ok(f"ctx task drop {group}")
    assert desk.rows() == [] and group not in desk.ok("ctx inbox")
    assert "ctx task restore" in desk.fails(1, f"ctx task take {group}-1")
    desk.ok(f"touch -d '8 days ago' {folder}/../dropped; ctx task ls")
    desk.ok(f"test ! -e {folder}; ctx task restore {group}-1")
    assert [(row["name"], row["files"]) for row in desk.rows()] == [(f"{group}-1", 1)]
    assert "kept for a week" in desk.fails(1, f"ctx task restore {group}-3")


def test_drop_stops_a_task_that_works(desk):
    name = desk.new(shell("echo > one", "sleep 600"))
    desk.until(name, files=1)
    assert "still working" in desk.fails(1, f"ctx task take {name}")
    assert "stopped and dropped" in desk.ok(f"ctx task drop {name}")
    assert desk.rows() == []
    desk.ok(f"ctx task restore {name}; ctx task take {name}; test -e one")


def test_a_task_that_is_dropped_in_the_queue_leaves_nothing(ctx, desk):
    desk.ok(f"echo jobs=1 >> $R/agent/{desk.agent}.d/limits")
    first = desk.new(shell("sleep 600"))
    desk.until(first, state="working")
    copies = set(ctx.state.glob("user/*/copies/*"))
    queued = desk.new(shell("echo > one"))
    assert "had not started" in desk.ok(f"ctx task drop {queued} {first}")
    assert set(ctx.state.glob("user/*/copies/*")) == copies
    desk.ok(f"ctx task new {queued} --with {desk.agent} -", input=shell("echo > two"))
    assert desk.wait(queued)["files"] == 1


@pytest.mark.parametrize("event", ["save", "kill"])
def test_a_take_is_whole_or_nothing_if_it_is_disturbed_while_it_writes(ctx, desk, event):
    name = done(desk, "echo 10 | tee -a a b")

    def operation():
        os.environ.update(ctx.env)
        return take(TaskId(desk.agent, name)).result

    def save():
        (desk.project / "new").write_text("mine\n")
        (desk.project / "new").rename(desk.project / "b")

    outcome = disturbed(operation, desk.project, [(8, save if event == "save" else kill)])
    if event == "save":
        assert outcome.result == "conflict" and desk.row(name)["files"] == 2
        assert desk.ok("tail -qn1 a b").split() == ["9", "mine"]
    else:
        assert outcome.result is None
        assert desk.ok(f"ctx task take {name} >/dev/null; tail -qn1 a b").split() == ["10", "10"]
        assert desk.rows() == []
