"""`show`, the inbox, top, the REPL and the SDK see the same tasks."""

import sys

from harness.instance import calls, unique
from harness.provider import Say, tsh
from harness.tasks import Desk, shell


def test_show_lists_each_step_with_what_it_was_told_its_result_and_its_files(ctx, provider):
    desk = Desk(ctx, model=provider.model)
    desk.ok(f"echo 'input=1000000\noutput=0' > $R/model/{provider.model}.d/price")
    provider.script += [
        Say("Looking.", [tsh("shell.exec", cmd="seq 5; echo x >> a")], usage=(1, 0)),
        Say(calls=[tsh("fs.read", path="missing")], usage=(2, 0)),
        Say("First answer.", usage=(3, 0)),
        Say("Second answer.", usage=(4, 0)),
    ]
    name = desk.new("begin " + "long " * 1000 + "end")
    desk.wait(name)
    desk.reply(name, "again")
    shown = ctx.json(f"ctx task show {name} --json")
    assert (shown["state"], shown["answer"], shown["cost"]) == ("done", "Second answer.", 10)
    steps = shown["steps"]
    assert [(s["number"], s["files"], s["cost"]) for s in steps] == [
        *((1, ["a"], 1), (2, [], 2), (3, [], 3), (4, [], 4))
    ]
    assert steps[0]["told"][0].endswith("end") and steps[3]["told"] == ["again"]
    assert [[call["is_error"] for call in step["calls"]] for step in steps[:2]] == [[0], [1]]
    text = desk.ok(f"ctx task show {name}")
    assert "   1  Looking.\n      shell.exec seq 5; echo x >> a\n      | 1\n" in text
    assert "… 2 more lines\n      changed: a\n" in text and "> again\n   4  Second answer." in text
    assert "| 5\n" in desk.ok(f"ctx task show {name} --full")


def test_a_task_with_no_change_is_listed_until_it_is_shown(ctx):
    desk = Desk(ctx)
    answered = desk.new("hello", "--model debug/echo")
    asks = desk.new(calls(("user.ask", {"question": "Well?\nOr?"})))
    desk.wait(answered)
    desk.wait(asks)
    inbox = [row["text"] for row in ctx.json("ctx inbox --json") if row["from"] == desk.agent]
    assert inbox == [f"{asks} asks: Well? Or?", f"{answered} done: hello"]
    assert asks in ctx.ok("ctx top --once") and "asks (0 min)" in ctx.ok("ctx top --once")
    assert "It asks:\n  Well?\n  Or?\n" in desk.ok(
        f"ctx task show {answered}; ctx task show {asks}"
    )
    assert [row["name"] for row in desk.rows()] == [asks]


def test_the_repl_takes_the_same_words(ctx):
    desk, name = Desk(ctx), unique("repl")
    task = shell("echo x >> a")
    lines = f"/task new {name} --with {desk.agent} '{task}'\n"
    lines += f"/task wait\n/task --help\n/task take {name}\n"
    assert "+1 -0" in desk.ok(f"ctx agent repl {desk.agent}", input=lines)
    assert desk.ok("tail -n 1 a") == "x\n"


def test_a_script_chooses_among_attempts(ctx):
    desk = Desk(ctx)
    task = calls(("user.ask", {"question": "Which?"})) + "\n" + shell("echo x >> a")
    script = f"""if True:
        from cortexfs.sdk import Task
        workers = ["{desk.agent}"] * 2
        first, second = Task.start("{unique("sdk")}", {task!r}, workers=workers, check="true")
        assert first.wait().question == "Which?"
        first.answer("this")
        assert first.wait().check == "passed" and b"+x" in first.diff().patch
        first.reply({shell("echo y >> b")!r})
        first.wait()
        assert [change.path for change in first.diff(since_reply=True).changes] == ["b"]
        first.rewind(next(step.number for step in first.show().steps if step.files == ["a"]))
        assert first.take().is_ok
        second.drop()
        assert not Task.ls()
        assert Task(second.name).wait().state == "stopped"
    """
    desk.ok(f"{sys.executable} -", input=script)
    assert desk.ok("tail -qn 1 a b") == "x\n9\n"
