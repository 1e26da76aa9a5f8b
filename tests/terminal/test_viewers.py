import os
import signal
import termios
import time

import pytest

from harness.instance import calls, processes, running, unique, wait_for
from harness.terminal import Terminal
from harness.users import unprivileged


@pytest.fixture(scope="module")
def agent(ctx):
    name = ctx.agent()
    (ctx.work / "README.md").write_text("first line\n\x1b]52;c;aGk=\x07\n")
    ctx.ok(f"ctx agent start {name} -s s")
    return name


def call(ctx, agent, tool, session="s", **given):
    with ctx.talk(agent) as talk:
        events = talk.run(calls((tool, given)), session=session)
    return next(event["content"] for event in events if event["type"] == "tool_result")


@pytest.fixture
def attached(ctx, agent):
    call(ctx, agent, "bash", cmd="clear")
    with Terminal(ctx, f"exec ctx agent attach {agent}", rows=24, columns=80) as terminal:
        terminal.modes = termios.tcgetattr(terminal.slave)
        enter(terminal, f"shell.exec echo {(mark := unique('mark'))}", f"\n{mark}\ntsh>")
        yield terminal


def enter(terminal, line, expected):
    terminal.type(f"{line}\r")
    terminal.expect(expected)


def test_viewers_see_scrollback_and_then_each_call_live(ctx, agent, attached):
    call(ctx, agent, "fs.read", path="README.md")
    attached.type("half typ")
    with Terminal(ctx, f"ctx agent watch {agent}") as watcher, ctx.talk(agent) as talk:
        watcher.expect("▸ fs.read README.md\nfirst line")
        cmd = r"printf '\e]52;c;aGk=\a\e[1mso far\e[m\n'; until [ -e go ]; do sleep .05; done"
        talk.send(op="send", input=calls(("shell.exec", {"cmd": cmd}), ("nope", {})), session="s")
        for terminal in (watcher, attached):
            terminal.expect("\nso far")
        (ctx.work / "go").touch()
        talk.until("done")
        for terminal in (watcher, attached):
            terminal.expect("there is no tool 'nope'")
            terminal.until(lambda t=terminal: t.text.endswith("\ntsh> half typ"))
            assert b"\x1b]" not in terminal.raw and b"\x1b[1mso far" in terminal.raw
        watcher.type("q")
        assert watcher.wait() == 0
    attached.type("\x15")
    attached.until(lambda: attached.text.endswith("\ntsh>"))


def test_the_server_refuses_a_watchers_keys_and_size(ctx, agent, attached):
    with ctx.talk(agent) as talk:
        talk.send(op="watch", session="s")
        for frame in ({"op": "input", "text": "x"}, {"op": "resize", "rows": 5, "columns": 5}):
            talk.send(**frame)
            assert talk.until("error")[-1]["code"] == "EACCES"
    assert call(ctx, agent, "bash", cmd="stty size") == "24 80\n"


def test_a_person_answers_the_agents_prompt(ctx, agent, attached):
    with ctx.talk(agent) as talk:
        cmd = "read -p 'Name'': ' name; echo hello $name"
        talk.send(op="send", input=calls(("bash", {"cmd": cmd})), session="s")
        attached.expect("Name:")
        attached.type("Zoë\r")
        assert talk.until("tool_result")[-1]["content"] == "Name: Zoë\nhello Zoë\n"


@pytest.mark.parametrize(
    ("tool", "ending"), [("bash", "status 130"), ("shell.exec", "by a person")]
)
def test_ctrl_c_interrupts_the_agents_command(ctx, agent, attached, tool, ending):
    with ctx.talk(agent) as talk:
        cmd = "sh -c 'echo asle$0; exec sleep 600' ep; echo after"
        talk.send(op="send", input=calls((tool, {"cmd": cmd})), session="s")
        attached.expect("asleep")
        attached.type("\x03")
        content = talk.until("tool_result")[-1]["content"]
    assert content.startswith("asleep") and ending in content and "after" not in content


def test_a_person_shares_the_shell_and_resizes_it(ctx, agent, attached):
    enter(attached, "bash", f"bash:{ctx.work}$")
    enter(attached, "for x in 1; do\rSHARED=ours; cd /tmp; done", "bash:/tmp$")
    assert call(ctx, agent, "bash", cmd="echo $SHARED; cd /workspace") == "ours\n"
    script = "trap 'stty size; exit' WINCH; echo wait\\$0; while sleep .05; do :; done"
    enter(attached, f'sh -c "{script}" ing', "waiting")
    attached.resize(40, 120)
    attached.expect("40 120\nbash:/workspace$")
    enter(attached, "exit", "exit\ntsh>")


@pytest.mark.parametrize("leave", ["detach", signal.SIGTERM, signal.SIGHUP])
def test_a_full_screen_program_runs_and_the_terminal_is_restored(ctx, agent, attached, leave):
    name = unique("note")
    enter(attached, f"bash vim -u NONE -n {name}", "~\n~")
    attached.type("ifrom vim")
    attached.expect("from vim")
    attached.type("\x1d") if leave == "detach" else attached.process.send_signal(leave)
    assert attached.wait() == (0 if leave == "detach" else 128 + leave)
    assert termios.tcgetattr(attached.slave) == attached.modes
    assert attached.raw.rfind(b"\x1b[?1049l") > attached.raw.rfind(b"\x1b[?1049h") > 0
    with Terminal(ctx, f"ctx agent attach {agent}", rows=24, columns=80) as again:
        again.expect("from vim")
        again.type("\x1b:wq\r")
        again.until((ctx.work / name).exists)  # A viewer whose output is not read takes no keys.
    call(ctx, agent, "bash", cmd="true")
    assert (ctx.work / name).read_text() == "from vim\n"


def test_the_prompt_completes_remembers_and_obeys_policy(attached):
    enter(attached, "fs.rea\tREA\t", "fs.read README.md\nfirst line")
    attached.until(lambda: attached.text.endswith("tsh>"))
    attached.type("\x1b[A")
    attached.until(lambda: attached.text.endswith("tsh> fs.read README.md"))
    enter(attached, "\x15agent.call a b", "may not")
    enter(attached, "exit", "Ctrl-] detaches, and")


def test_a_viewer_that_never_reads_holds_up_nobody(ctx, agent):
    with ctx.talk(agent) as stuck:
        stuck.send(op="attach", session="s")
        assert call(ctx, agent, "shell.exec", cmd="seq 1000000").endswith("\n1000000\n")
        assert call(ctx, agent, "bash", cmd="seq 100000").endswith("\n100000\n")


def test_watch_waits_follows_the_newest_run_and_keeps_nobody_awake(ctx):
    agent, here, elsewhere = ctx.agent(), ctx.folder(), ctx.folder()
    ctx.ok(f"echo idle=0.3 > $R/agent/{agent}.d/limits")
    status = ctx.root / f"agent/{agent}.d/status"
    with Terminal(ctx, f"ctx agent watch {agent}", cwd=here) as watcher:
        watcher.expect("waiting for")
        assert status.read_text() == "sleeping\n"
        for word, folder in (("one", here), ("other", elsewhere), ("two", here)):
            ctx.call(agent, "shell.exec", {"cmd": f"echo {word}"}, cwd=folder)
        watcher.expect("echo two\ntwo")
        assert "echo one\none" in watcher.text and "other" not in watcher.text
        watcher.until(lambda: status.read_text() == "sleeping\n")
        assert watcher.process.poll() is None


def test_stop_ends_every_process_and_sends_viewers_away(ctx):
    agent, mark = ctx.agent(), f"600.{time.time_ns()}"
    assert "ctx agent start" in ctx.fails(69, f"ctx agent attach {agent}")
    assert ctx.ok(f"ctx agent stop {agent}") == "nothing is running\n"
    assert ctx.json(f"ctx agent start {agent} --json")["session"] == "default"
    with Terminal(ctx, f"ctx agent attach {agent}") as terminal:
        terminal.type(f"bash (setsid sleep {mark} &); sleep {mark}\r")
        terminal.until(lambda: len(processes(f"sleep\0{mark}")) == 2)
        assert ctx.json(f"ctx agent stop {agent} --json")["stopped"] == ["default"]
        assert not processes(mark)
        assert terminal.wait() == 0 and "the terminal was stopped" in terminal.text


def test_a_started_terminal_outlasts_idle_and_dies_with_its_runtime(ctx):
    agent, mark = ctx.agent(), f"600.{time.time_ns()}"
    ctx.ok(f"echo idle=0.2 > $R/agent/{agent}.d/limits; ctx agent start {agent} -s s")
    call(ctx, agent, "bash", cmd=f"KEPT=yes; (setsid sleep {mark} &)")
    # bwrap dies with the thread that spawned it, and trio's threads last for ten idle seconds.
    time.sleep(10.5)
    assert call(ctx, agent, "bash", cmd="echo $KEPT") == "yes\n"
    with Terminal(ctx, f"ctx agent attach {agent}") as terminal:
        terminal.expect("tsh>")
        os.kill(ctx.pid(agent), signal.SIGKILL)
        assert terminal.wait() == 69
        assert termios.tcgetattr(terminal.slave)[3] & termios.ECHO
    wait_for(lambda: not processes(mark))


def test_mount_only_selects_or_narrows(ctx):
    agent, data, other = ctx.agent(), ctx.folder(), ctx.folder()
    ctx.ok(f"mkdir {data}/part; ln -s {other} {data}/link")
    ctx.ok(f"printf '{data} /data rw\\n{other} /other ro\\n' > $R/agent/{agent}.d/mount")
    start = f"ctx agent start {agent} -s s --mount"
    for wider in (f"{other} /other rw", f"{ctx.home} /data ro", f"{data}/link /data rw"):
        assert "neither selects nor narrows" in ctx.fails(13, f"{start} {wider}")
    ctx.ok(f"{start} {data}/part /data ro")
    seen = call(ctx, agent, "bash", cmd="ls /data /other; touch /data/x")
    assert "link" not in seen and "'/other': No such" in seen and "Read-only" in seen
    ctx.ok(f"ctx agent stop {agent}")


def test_a_started_terminal_comes_back_after_an_edit_and_a_mount_restart(fresh):
    agent = fresh.agent()
    fresh.ok(f"ctx agent start {agent}")
    with Terminal(fresh, f"ctx agent attach {agent}") as terminal:
        terminal.expect("tsh>")
        fresh.ok(f"ctx policy revoke {agent} mount:workspace write")
        terminal.expect("lists the commands", 2)
        enter(terminal, "bash touch x", "Read-only")
        os.kill(fresh.pid("mount"), signal.SIGKILL)
        terminal.expect("lists the commands", 3)
        enter(terminal, "bash echo $((6 * 7))", "\n42")


def test_a_user_without_root_attaches_from_outside_the_workspace():
    with unprivileged() as user, running(user) as ctx:
        folder = ctx.folder()
        ctx.ok(f"ctx agent start coder --workspace {folder}")
        with Terminal(ctx, "ctx agent attach coder") as terminal:
            terminal.expect(f"on {folder}")
            enter(terminal, "bash touch made; stty size", "40 120")
        assert (folder / "made").stat().st_uid == ctx.uid
