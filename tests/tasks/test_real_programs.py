"""Tasks that the real coding agents do, with a provider on loopback."""

import json
import threading

import pytest

from harness.instance import wait_for
from harness.programs import AT_TERMINAL, new_project, script
from harness.provider import Say, tsh
from harness.tasks import Desk
from harness.terminal import Terminal

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]


def desk_in(ctx):
    desk = Desk(ctx)
    desk.project, desk.agent = new_project(ctx), "coder"
    return desk


def test_three_attempts_outlast_the_terminal_and_four_commands_choose_one(ctx, vendors):
    vendor, desk, gate = vendors["anthropic"], desk_in(ctx), threading.Event()
    said = {
        "Bash": [Say(calls=[("Bash", {"command": "echo new > a.txt"})]), Say("It raced.")],
        "exec_command": [Say(calls=[("exec_command", {"cmd": "echo bad > a.txt"})])],
        "tsh": [Say(calls=[tsh("shell.exec", cmd="echo new > a.txt; seq 9 > more")])],
    }

    def respond(body):
        gate.wait()
        tool = next(
            (tool["name"] for tool in body.get("tools", ()) if tool.get("name") in said), ""
        )
        return said[tool].pop(0) if said.get(tool) else Say("It should work now.")

    vendor.respond = respond
    new = f"ctx task new fix --with claude --with codex --with coder --model {vendor.model}"
    with Terminal(ctx, f"{new} --check 'grep new a.txt' fix it; cat", desk.project) as terminal:
        terminal.expect("fix-3")
        terminal.hang_up()
    desk.ok("git switch -qc release; echo mine > b.txt")
    gate.set()
    rows = map(json.loads, desk.ok("ctx task wait fix --json || :", timeout=600).splitlines())
    assert [(row["program"], row["state"], row["check"], row["added"]) for row in rows] == [
        ("claude", "done", "passed", 1),
        ("codex", "done", "failed", 1),
        (None, "done", "passed", 10),
    ]
    desk.ok("ctx task take fix-1; ctx task drop fix")
    assert desk.ok("cat a.txt b.txt") == "new\nmine\n" and not desk.rows()


@pytest.mark.parametrize("name", [name for name, _, _ in AT_TERMINAL[:3]])
def test_a_detached_program_is_idle_at_its_prompt_and_gets_a_reply_typed(ctx, vendors, name):
    vendor, desk, hold = vendors["openai-chat"], desk_in(ctx), threading.Event()
    script(vendor, name, [Say("Reply number one.", hold=hold)])
    task = desk.ok(f"ctx run --detach --model {vendor.model} {name}").strip()
    desk.until(task, state="idle", program=name)
    desk.ok(f"ctx task reply {task} $'write a poem\\n\\e[201~ of two lines'")
    wait_for(lambda: "of two lines" in json.dumps([b for b in vendor.requests if b.get("tools")]))
    assert desk.row(task)["state"] == "working"
    hold.set()
    desk.until(task, state="idle", last_words="Reply number one.")
    desk.ok(f"ctx task stop {task}")


def test_a_question_on_claude_codes_screen_is_listed_and_answered(ctx, vendors):
    vendor, desk = vendors["openai-chat"], desk_in(ctx)
    options = [{"label": label, "description": label} for label in ("Deprecate", "Remove")]
    asked = {"question": "Which way?", "header": "Way", "options": options, "multiSelect": False}
    script(vendor, "claude", [Say(calls=[("AskUserQuestion", {"questions": [asked]})]), Say("Ok.")])
    task = desk.ok(f"ctx run --detach --model {vendor.model} claude 'tidy the flags'").strip()
    desk.until(task, state="asks", question="Which way?")
    desk.ok(f"ctx task answer {task} keep both")
    desk.until(task, state="idle", last_words="Ok.")
    assert "keep both" in json.dumps(vendor.requests)
    desk.ok(f"ctx task stop {task}")
