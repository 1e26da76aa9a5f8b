"""An interactive program of `ctx run` outlasts its terminal, and can be attached to again."""

import json
import os
import signal
import sys

import pytest

from harness.instance import SLEEP, sleeping, unique, wait_for
from harness.terminal import Terminal

# It draws once and never again, so what a later viewer sees comes from the screen model.
PROGRAM = r"""
import os, re, signal, sys, tty
def say(text):
    os.write(1, f"{text}\r\n".encode())
def read_until(end):
    data = b""
    while not data.endswith(end):
        data += os.read(0, 1)
    return data[:-1].decode()
tty.setraw(0)
say("\x1b[?1049h\x1b[?2004h\x1b[?1002h\x1b[>1u\x1b[?25l\x1b[H\x1b[38;2;1;2;3m漢字\x1b[m ready")
while (line := read_until(b"\r")) != "quit":
    if line == "size":
        say("size %d %d" % tuple(os.get_terminal_size()))
    elif line == "flood":
        for _ in range(80):
            os.write(1, b"0123456789012345678901234567890\r\n" * 3000)
        say("flood over")
        open("flooded", "w").close()
    elif line == "where":
        os.write(1, b"\x1b[5;7H\x1b[6n")
        say("at " + read_until(b"R").partition("[")[2])
    elif line == "stop":
        os.kill(0, signal.SIGTSTP)
        say("went on")
    elif line == "fetch":
        os.system("curl -s http://refused.example > /dev/null")
        say("fetched\a\x1b]9;come back\a")
    elif line == "complain":
        os.write(2, b"a complaint\n")
    else:
        say(f"got {line}")
sys.exit(7)
"""
SCREEN = """
import sys
from cortexfs.operations.screens import session_screen
screen = session_screen("coder", sys.argv[1])
print(screen and f"{screen.rows} {screen.columns} {screen.lines[0][:1]}\\n{screen.text}")
"""


class Task:
    def __init__(self, ctx):
        self.ctx, self.name, self.project = ctx, unique("task"), ctx.folder()
        (self.project / "program.py").write_text(PROGRAM)

    def command(self, flags=""):
        return f"ctx run -s {self.name} {flags} python3 program.py"

    def start(self, after=""):
        terminal = Terminal(self.ctx, f"exec {self.command()} {after}", self.project)
        terminal.expect("ready")
        return terminal

    def attach(self, **size):
        return Terminal(self.ctx, f"exec ctx task attach {self.name}", **size)

    def screen(self):
        return self.ctx.ok(f"{sys.executable} - {self.name}", input=SCREEN)


@pytest.fixture
def task(ctx):
    task = Task(ctx)
    yield task
    ctx.ok(f"ctx agent stop coder -s {task.name}")


def enter(terminal, line, expected):
    terminal.type(line + "\r")
    terminal.expect(expected)


def assert_modes_are_undone(terminal):
    pairs = {b"?1049h": b"?1049l", b"?2004h": b"?2004l", b"?1002h": b"?1002l", b"?25l": b"?25h"}
    for on, off in (pairs | {b"[>1u": b"[<99u"}).items():
        assert 0 <= terminal.raw.rfind(on) < terminal.raw.rfind(off)


@pytest.mark.parametrize("how", ["key", "closed terminal", "SIGHUP", "SIGKILL"])
def test_the_program_outlasts_its_caller_and_is_redrawn_at_another_size(task, how):
    with task.start() as first:
        enter(first, "one", "got one")
        if how == "key":
            first.type("\x1b[93;5u")
            assert first.wait() == 0 and f"ctx task attach {task.name}" in first.text
            assert_modes_are_undone(first)
        elif how == "closed terminal":
            first.hang_up()
        else:
            first.process.send_signal(getattr(signal, how))
        first.process.wait()
    with task.attach(rows=20, columns=70) as second:
        second.expect("漢字 ready\ngot one")
        assert second.screen.buffer[0][0].fg == "010203"
        enter(second, "size", "size 70 20")
        assert second.screen.cursor.hidden
        second.type("quit\r")
        assert second.wait() == 7 and b"tsh" not in second.raw
        assert_modes_are_undone(second)


def test_it_starts_with_no_terminal_and_detaching_leaves_the_terminal_as_it_was(ctx, task):
    assert task.screen() == "None\n"
    assert ctx.ok(task.command("--detach"), cwd=task.project) == f"{task.name}\n"
    wait_for(lambda: "ready" in task.screen())
    assert task.screen().startswith(
        "24 80 [StyledText(text='漢字', style=TextStyle(foreground='#01"
    )
    attach = f"ctx agent attach coder -s {task.name}"
    with Terminal(ctx, f'was=$(stty -g); {attach} && [ $was = "$(stty -g)" ]') as terminal:
        terminal.expect("ready")
        terminal.type("last words\r\x1d")
        assert terminal.wait() == 0 and "ctx task attach" in terminal.text
        assert_modes_are_undone(terminal)
    wait_for(lambda: "got last words" in task.screen())


def test_a_detached_start_reports_a_missing_command(ctx):
    done = ctx.sh("ctx run --detach no-such-program")
    assert (done.returncode, done.stdout) == (127, "") and "not found" in done.stderr


def test_with_nobody_attached_output_is_consumed_and_queries_are_answered(task):
    with task.start() as first:
        first.type("flood\r\x1d")
        assert first.wait() == 0
    wait_for((task.project / "flooded").exists)
    with task.attach() as second:
        second.expect("flood over")
        assert len(second.raw) < 100_000
    script = r"stty raw -echo; printf '\033[3;9H\033[6n'; read -d R at; echo ${at#??} > at"
    (task.project / "ask.sh").write_text(script)
    task.ctx.ok("ctx run --detach bash ask.sh", cwd=task.project)
    wait_for(lambda: task.ctx.sh("cat at", cwd=task.project).stdout == "3;9\n")


def test_a_connection_that_hangs_does_not_block_the_program(task):
    with task.start() as hanging:
        hanging.type("flood\r")
        wait_for((task.project / "flooded").exists)
        hanging.expect("flood over")
        enter(hanging, "again", "got again")


def test_all_viewers_see_it_and_the_last_to_type_has_its_size_and_queries(ctx, task):
    watch = f"ctx agent watch coder -s {task.name}"
    with task.start() as first, task.attach(rows=20, columns=70) as second:
        second.expect("ready")
        with Terminal(ctx, watch) as watcher:
            watcher.expect("ready")
            enter(second, "size", "size 70 20")
            enter(first, "size", "size 120 40")
            enter(second, "where", "at 5;7")
            enter(second, "stop", "went on")
            first.expect("went on")
            watcher.expect("went on")
            assert b"[6n" in second.raw and b"[6n" not in first.raw + watcher.raw
            assert b"?1002h" not in watcher.raw
        first.type("quit\r")
        assert (first.wait(), second.wait()) == (7, 7)


def test_a_program_that_was_stopped_goes_on_when_its_caller_is_lost(task):
    with Terminal(task.ctx, "PS1='$ ' exec bash --norc -i", task.project) as first:
        enter(first, task.command(), "ready")
        enter(first, "stop", "Stopped")
        first.hang_up()
        wait_for(lambda: "went on" in task.screen())


def test_notices_come_after_the_program_and_its_notifications_at_once(task):
    with task.start() as first, task.attach() as second:
        second.expect("ready")
        enter(second, "fetch", "fetched")
        for terminal in (first, second):
            terminal.until(lambda: b"\a\x1b]9;come back\a" in terminal.raw)  # noqa: B023
        second.type("quit\r")
        for terminal in (first, second):
            terminal.wait()
            assert terminal.raw.index(b"network:refused.example") > terminal.raw.rindex(b"?1049l")


def test_redirected_errors_go_to_the_screen_once_the_caller_has_left(task):
    with task.start("2> errors") as first:
        first.type("complain\r")
        wait_for(lambda: "a complaint" in (task.project / "errors").read_text())
        first.type("\x1d")
        assert first.wait() == 0
    with task.attach() as second:
        second.expect("ready")
        enter(second, "complain", "a complaint")


def test_stopping_the_session_ends_the_program_and_its_viewers(ctx, task):
    with task.start() as first, task.attach() as second:
        second.expect("ready")
        ctx.ok(f"ctx agent stop coder -s {task.name}")
        for terminal in (first, second):
            assert terminal.wait() == 130 and "cancelled" in terminal.text
            assert_modes_are_undone(terminal)


def test_a_viewer_at_the_prompt_gets_a_program_that_starts_later(ctx, task):
    ctx.ok(f"ctx agent start coder -s {task.name}", cwd=task.project)
    with task.attach() as viewer:
        viewer.expect("attached to")
        ctx.ok(task.command("--detach"), cwd=task.project)
        viewer.expect("ready")
        enter(viewer, "one", "got one")


def test_the_users_hook_is_told_whether_anyone_saw_the_end(ctx, task):
    hook, events = ctx.own_home / "notify", task.project / "events"
    hook.write_text(f"#!/bin/sh\ngrep {task.name} >> {events}\n")
    hook.chmod(0o755)
    events.touch()
    try:
        with task.start() as first:
            first.type("quit\r")
            first.wait()
        wait_for(lambda: events.read_text().count("\n") == 1)
        with task.start() as second:
            second.type("\x1d")
            second.wait()
        ctx.ok(f"ctx task stop {task.name}")
        wait_for(lambda: events.read_text().count("\n") == 2)
    finally:
        hook.unlink()
    told = map(json.loads, events.read_text().splitlines())
    assert [event["attended"] for event in told] == [True, False]


def test_a_piped_command_ends_with_its_terminal(ctx):
    with Terminal(ctx, f"ctx run sh -c '{SLEEP}; true' | cat") as terminal:
        wait_for(sleeping)
        terminal.hang_up()
        wait_for(lambda: not sleeping())


def test_the_caller_gets_every_byte_of_a_big_output(ctx):
    with Terminal(ctx, "ctx run seq 300000") as terminal:
        received = b""
        while not received.endswith(b"300000\r\n"):
            received += os.read(terminal.master, 1 << 16)
        assert received.split() == [b"%d" % number for number in range(1, 300001)]
