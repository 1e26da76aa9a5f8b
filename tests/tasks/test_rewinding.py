"""Going back to a step of a task, branching from one, and what is new since a reply."""

import json
import os
import shlex
import sys

import pytest

from cortexfs.operations.rewind import rewind
from harness.interruptions import disturbed, kill
from harness.programs import new_project, script
from harness.provider import Say
from harness.tasks import Desk, shell

THREE = shell("echo one >> a", "mkdir new; echo two > new/n; rm -r src", "echo three >> a")
STEPS = """import msgspec, sys
from cortexfs.operations.task_steps import steps
print(msgspec.json.encode(steps(tuple(sys.argv[1:]))).decode())"""


@pytest.fixture
def desk(ctx):
    return Desk(ctx)


def started(desk, text, flags=""):
    name = desk.new(text, flags)
    assert desk.wait(name)["state"] == "done"
    return name


def steps(desk, name, field):
    found = desk.ok(shlex.join([sys.executable, "-c", STEPS, desk.agent, name]))
    return [step[field] for step in json.loads(found)]


def changed(desk, name, flags=""):
    return desk.ok(f"ctx task diff {name} --stat {flags}").split()[1::2]


def lines(desk, name, flags=""):
    patch = desk.ok(f"ctx task diff {name} {flags}").splitlines()
    return [line for line in patch if line[0] in "+-" and line[:3] not in ("+++", "---")]


def request(desk, name):
    return desk.ok(f"ctx agent pack {desk.agent} -s {name} --full")


@pytest.mark.parametrize("flags", ["", "--no-isolate"])
def test_a_rewind_takes_back_files_and_conversation_and_can_be_undone(desk, flags):
    name = started(desk, THREE, flags)
    assert steps(desk, name, "files") == [["a"], ["new/n", "src/deep/d"], ["a"], []]
    assert steps(desk, name, "summary")[0] == "shell.exec echo one >> a"
    whole, history = lines(desk, name), desk.messages(name)
    desk.ok(f"ctx task rewind {name} 1")
    assert lines(desk, name) == ["+one"] and request(desk, name).count("## message: tool") == 1
    desk.ok(f"ctx agent undo {desk.agent} -s {name}")
    assert lines(desk, name) == whole and request(desk, name).count("## message: tool") == 3
    desk.ok(f"ctx task rewind {name} 1")
    desk.reply(name, shell("true", "echo other >> a"))
    assert steps(desk, name, "is_rewound") == [False, True, True, True, False, False, False]
    assert lines(desk, name) == ["+one", "+other"]
    desk.ok(f"ctx task rewind {name} 2")
    assert lines(desk, name) == ["+one", "+two", "-d"] and "other >>" not in request(desk, name)
    desk.ok(f"ctx task rewind {name} --undo")
    assert lines(desk, name) == ["+one", "+other"] and "other >>" in request(desk, name)
    desk.ok(f"ctx task rewind {name} 0; ctx task rewind {name} 5")
    assert lines(desk, name) == ["+one"] and request(desk, name).count("## message: tool") == 2
    assert desk.messages(name)[: len(history)] == history
    assert "0 to 7" in desk.fails(2, f"ctx task rewind {name} 8")


@pytest.mark.parametrize("flags", ["", "--no-isolate"])
def test_a_rewind_that_is_killed_is_finished_by_the_next(ctx, desk, flags):
    name = started(desk, THREE, flags)

    def operation():
        os.environ.update(ctx.env)
        return rewind((desk.agent, name), 1)

    assert disturbed(operation, ctx.base, [(12, kill)]).result is None
    desk.ok(f"ctx task rewind {name} 1")
    assert lines(desk, name) == ["+one"] and request(desk, name).count("## message: tool") == 1


def test_in_the_real_tree_a_rewind_spares_what_the_user_has_saved(desk):
    name = started(desk, THREE, "--no-isolate")
    desk.ok("echo mine >> a")
    assert "again later: a" in desk.fails(1, f"ctx task rewind {name} 1")
    assert request(desk, name).count("## message: tool") == 3
    desk.ok(f"test -e new/n; ctx task rewind {name} 1 --keep-mine; test ! -e new")
    assert desk.ok("tail -n1 a; cat src/deep/d").split() == ["mine", "d"]


def test_a_rewind_takes_back_commits_and_what_a_later_rule_ignores(desk):
    ignore = "echo dist >> .gitignore; mkdir dist; echo > dist/out"
    name = started(desk, shell("echo one >> a", "git commit -qam one", ignore, "git commit -qam 2"))
    look = f"ctx run --agent {desk.agent} -s {name} sh -c 'git log -1 --format=%s; git status -s'"
    desk.ok(f"ctx task rewind {name} 2")
    assert desk.ok(look).split() == ["one", "??", "draft"]
    desk.ok(f"ctx task rewind {name} 1")
    assert desk.ok(look).split() == ["first", "M", "a", "??", "draft"]


def test_neither_a_rewind_nor_since_reply_counts_what_a_sync_has_brought(desk):
    name = started(desk, shell("echo one >> a", "echo two >> b"))
    assert lines(desk, name, "--since-reply") == ["+one", "+two"]
    desk.reply(name, shell("echo three >> a"))
    desk.ok("sed 1s/1/mine/ a > new; mv new a; git rm -qr old; echo m > m; git commit -qam mine")
    desk.ok(f"ctx task sync {name}")
    assert lines(desk, name, "--since-reply") == ["+three"]
    desk.ok(f"ctx task rewind {name} 1")
    assert lines(desk, name) == ["+one"]
    desk.ok(f"ctx task take {name}")
    assert desk.ok("sed -n '1p;$p' a; cat m; test ! -e old").split() == ["mine", "one", "m"]


@pytest.mark.parametrize("flags", ["", "--no-isolate"])
def test_a_new_task_can_start_at_a_step_of_another(desk, flags):
    source = started(desk, THREE, flags)
    before = lines(desk, source)
    group = desk.new(shell("tail -n1 a; cat new/n; echo > own"), f"--from {source}@2", attempts=2)
    assert desk.wait(group)["last_words"].split() == ["one", "two"]
    roles = [message["role"] for message in desk.messages(f"{group}-2") if not message.get("name")]
    assert roles == ["user", "assistant", "assistant", "user", "assistant", "assistant"]
    assert steps(desk, f"{group}-2", "files") == [["own"], []] and lines(desk, source) == before
    later = started(desk, shell("tail -n1 a"), f"--from {source}")
    assert desk.row(later)["last_words"] == "three"
    assert "no task, commit or branch" in desk.fails(2, "ctx task new x --from missing go")


def test_another_program_is_rewound_and_told(ctx):
    desk = Desk(ctx, model="debug/echo")
    body = shlex.quote(json.dumps({"model": "m", "messages": [{"role": "user", "content": "hi"}]}))
    ask = f'curl -sf -H "Authorization: Bearer $OPENAI_API_KEY" -d {body}'
    ask += " $OPENAI_BASE_URL/chat/completions"
    program = shlex.quote(f"{ask}; echo 1 >> a; {ask}; echo 2 > new; {ask}; rm b")
    desk.ok(f"ctx run --agent {desk.agent} --isolate -s program sh -ec {program}")
    assert steps(desk, "program", "files") == [["a"], ["new"], ["b"]]
    desk.ok("ctx task rewind program 1")
    assert changed(desk, "program") == ["a"]
    told = (ctx.session(desk.agent, "program") / "context/asides.json").read_text()
    assert "has changed these files: b, new" in told


@pytest.mark.harnesses
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("name", "tool", "key"), [("claude", "Bash", "command"), ("codex", "exec_command", "cmd")]
)
def test_a_coding_agent_is_rewound_to_a_step_and_told(ctx, vendors, name, tool, key):
    vendor, desk = vendors["anthropic"], Desk(ctx)
    desk.project, desk.agent = new_project(ctx), "coder"
    commands = ("echo 1 >> a.txt", "cat a.txt", "echo 2 > second; echo 2 >> a.txt")
    said = [Say(calls=[(tool, {key: command})]) for command in commands]
    script(vendor, name, [*said, Say("Done.")])
    desk.ok(f"ctx task new by-{name} --with {name} --model {vendor.model} count")
    task = desk.wait(f"by-{name}")["name"]
    assert steps(desk, task, "files") == [["a.txt"], [], ["a.txt", "second"], []]
    desk.ok(f"ctx task rewind {task} 2")
    assert lines(desk, task) == ["+1"]
    script(vendor, name, [Say(calls=[(tool, {key: "echo 3 >> a.txt"})]), Say("Again.")])
    desk.reply(task, "go on")
    assert f"taken back these steps: {tool} echo 2 > second" in json.dumps(vendor.requests)
    assert lines(desk, task, "--since-reply") == ["+3"]
