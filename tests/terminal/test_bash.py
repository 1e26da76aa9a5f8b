import json
import time

import pytest

from harness.instance import calls, processes, unique, wait_for


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


@pytest.fixture
def run(ctx, agent):
    with ctx.talk(agent) as talk:

        def call(cmd, tool="bash", **more):
            task = calls((tool, {"cmd": cmd, "timeout": 20} | more))
            events = talk.run(task, session="s", workspace=str(ctx.work))
            return next(event["content"] for event in events if event["type"] == "tool_result")

        yield call


def sleeper():
    return f"600.{time.time_ns()}"


def test_directory_variables_and_functions_last(run):
    assert run("cd /tmp; X='a b'; f() { echo f$1; }; PS1='> '; PROMPT_COMMAND='echo no'") == ""
    assert run('pwd; echo "$X"; f 1; false') == "/tmp\na b\nf1\n[exit status 1]"
    assert run("echo $?") == "1\n"


def test_a_command_is_taken_as_written(run):
    assert run("cat <<'END'\n\ta\\n 'é' !! $x\nEND") == "\ta\\n 'é' !! $x\n"
    assert "unexpected EOF" in run('echo "unclosed')
    assert run("exec >/dev/null; stty raw -echo") == ""
    assert run(r"printf '\e[31mred\e[m\n10%%\r100%%\n'; test -t 0") == "red\n100%\n"
    assert run("#" + "x" * 10_000 + "\necho long") == "long\n"
    assert "NUL" in run("a\0b")


@pytest.mark.parametrize(
    "hang",
    ["sleep 600", "while :; do :; done", "read x", "cat", "sh -c 'trap \"\" INT; sleep 600'"],
)
def test_a_hung_command_times_out_and_the_shell_lives(run, hang):
    run("KEPT=yes")
    ending = run(f"echo before; {hang}; echo after", timeout=0.3)
    assert ending.split("\n")[0] == "before" and ending.endswith("[timed out after 0.3 seconds]")
    assert "after\n" not in ending
    assert run("echo $KEPT") == "yes\n"


@pytest.mark.parametrize("cmd", ["exit 4", "set -e; false", "exec sleep 600"])
def test_a_shell_that_ends_is_replaced_in_its_directory(run, cmd):
    run("cd /usr")
    assert "the shell has ended" in run(cmd, timeout=0.5)
    assert run("pwd") == "/usr\n"


@pytest.mark.parametrize("tool", ["bash", "shell.exec"])
def test_a_flood_is_cut_and_kept_in_a_file(run, tool):
    text = run("head -c 40M /dev/zero | tr '\\0' x; echo end", tool, timeout=100)
    assert len(text) <= 65536 and text.endswith("xend\n") and "of 41943044 bytes cut" in text
    kept = text.partition(" are in ")[2].partition("]")[0]
    assert run(f"wc -c < {kept}", tool) == f"{16 << 20}\n"


@pytest.mark.parametrize("tool", ["bash", "shell.exec"])
def test_a_timeout_ends_its_own_tree_and_spares_earlier_jobs(run, tool):
    earlier, own = sleeper(), sleeper()
    run(f"sleep {earlier} & (setsid sleep {earlier} &)", tool)
    wait_for(lambda: len(processes(f"sleep\0{earlier}")) == 2)
    assert "timed out" in run(f"(setsid sleep {own} &); sleep {own}", tool, timeout=0.3)
    assert not processes(own) and len(processes(f"sleep\0{earlier}")) == 2


def test_a_cancel_ends_the_tree_and_keeps_the_shell(ctx, agent, run):
    run("KEPT=still")
    mark = sleeper()
    with ctx.talk(agent) as talk:
        task = calls(("bash", {"cmd": f"(setsid sleep {mark} &); sleep {mark}"}))
        talk.send(op="send", id=(run_id := unique("r")), input=task, session="s")
        wait_for(lambda: len(processes(f"sleep\0{mark}")) == 2)
        talk.send(op="cancel", id=run_id)
        assert talk.until("done")[-1]["status"] == "cancelled"
    assert not processes(mark)
    assert run("echo $KEPT") == "still\n"


def test_a_program_in_the_shell_calls_tools_under_policy(ctx, run):
    (ctx.work / "a.txt").write_text("text\n")
    assert run("cd /workspace; tsh fs.read a.txt; /ctx/tool/shell.exec echo -n hi") == "text\nhi\n"
    assert run("tsh agent.call x y").endswith("[exit status 13]")
    assert "use shell.exec" in run("tsh bash true")
    assert "bash" in [tool["name"] for tool in json.loads(run("tsh tools --json"))]


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "bad input for bash: Object missing required field `cmd`"),
        ({"cmd": "true", "timeout": 0}, "timeout"),
        ({"cmd": "true", "shell": "zsh"}, "it takes: cmd, timeout"),
        ({"cmd": "a\0b"}, "holds a NUL"),
        ({"cmd": "echo 0$((5 + 2))", "timeout": "20"}, "07"),
        ({"cmd": "echo 0$((5 + 2))", "timeout": None}, "07"),
    ],
)
def test_its_input_is_checked_as_any_tools_is(ctx, agent, given, expected):
    result = ctx.call(agent, "bash", given, "-s input")
    assert expected in result["content"] and result["is_error"] == (expected != "07")
