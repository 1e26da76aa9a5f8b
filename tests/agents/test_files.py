"""Executing model and agent files from a shell."""

import json
import signal
import subprocess
import threading

import pytest

from harness.instance import SLEEP, calls, sleeping, wait_for
from harness.provider import Say, tsh
from harness.terminal import Terminal

ECHO = "$R/model/debug/echo"


@pytest.mark.parametrize(
    "script,answer",
    [
        ("@ two words", "two words\n"),
        ("echo piped | @ prompt", "prompt\n\npiped\n"),
        ("echo piped | @ -n prompt", "prompt\n"),
        ("@ prompt <&-", "prompt\n"),
        ("@ -- --help", "--help\n"),
        ("""echo '{"task": "t"}' | @""", "t\n"),
        ("""echo '{"messages": [{"role": "user", "content": "m"}]}' | @""", "m\n"),
        ("""echo '{"other": 1}' | @""", '{"other": 1}\n'),
        ("""echo '{"task": "t"}' | @ explain""", 'explain\n\n{"task": "t"}\n'),
        (r"printf 'café \033[1m' | @", "café \x1b[1m\n"),
        (": | @ --skip-empty summarise", ""),
    ],
)
@pytest.mark.parametrize("file", [ECHO, "$R/agent/coder"])
def test_stdout_is_the_answer_alone_and_stderr_is_silent(ctx, file, script, answer):
    done = ctx.sh(script.replace("@", file))
    assert (done.returncode, done.stdout, done.stderr) == (0, answer, "")


@pytest.mark.parametrize(
    "script,cause",
    [
        ("@", "no prompt"),
        ("@ --nope x", "unknown option --nope"),
        ("@ --timeout soon x", "--timeout"),
        ("@ -s 'a b' x", "not a valid session name"),
        ("@ -s index x", "reserved"),
        ("""echo '{"task": 3}' | @""", "task"),
        (r"printf 'a\0b' | @", "not text"),
        ("@ < <(yes)", "16 MiB"),
    ],
)
@pytest.mark.parametrize("file", [ECHO, "$R/agent/coder"])
def test_bad_input_is_one_or_two_lines_and_status_2(ctx, file, script, cause):
    error = ctx.fails(2, script.replace("@", file))
    assert cause in error and error.count("\n") <= 2


def test_a_broken_request_is_sent_as_text_and_the_reason_is_given(ctx):
    done = ctx.sh(ECHO, input='{"task": "t",}')
    assert (done.returncode, done.stdout) == (0, '{"task": "t",}\n')
    assert "sent as text" in done.stderr and "trailing comma" in done.stderr


def test_json_prints_the_events_of_one_run(ctx):
    (ctx.work / "notes").write_text("Friday\n")
    script = f"$R/agent/{ctx.agent()} --json"
    lines = ctx.ok(script, input=calls(("fs.read", {"path": "notes"}))).splitlines()
    events = list(map(json.loads, lines))
    assert [event["type"] for event in events] == [
        *("start", "usage", "tool_call", "tool_result", "delta", "message", "usage", "done")
    ]
    assert [event["seq"] for event in events] == list(range(1, 9))
    assert len({event["run"] for event in events}) == 1
    assert (events[2]["name"], events[2]["arguments"]) == ("fs.read", {"path": "notes"})
    assert (events[3]["content"], events[3]["is_error"]) == ("Friday\n", False)


def test_a_remark_before_a_call_is_not_part_of_the_answer(ctx, provider):
    provider.script += [Say("Let me look.", [tsh("fs.list")]), Say("Done.")]
    done = ctx.sh(f"$R/agent/{ctx.agent(model=provider.model)} -v look")
    assert done.stdout == "Done.\n"
    assert "Let me look.\ntsh -> fs.list {}" in done.stderr


def test_a_terminal_gets_escapes_as_text_and_the_sessions_name(ctx):
    with Terminal(ctx, r"$R/agent/coder $'a\e]52;c;x\ab'") as terminal:
        assert terminal.wait() == 0
        assert b"\x1b" not in terminal.raw
        assert terminal.text.startswith("session 2") and r"a\x1b]52;c;x\x07b" in terminal.text


def test_a_silent_pipe_is_awaited_aloud_and_nothing_of_it_is_dropped(ctx):
    ctx.ok("mkfifo slow")
    with Terminal(ctx, f"{ECHO} first < slow") as terminal, open(ctx.work / "slow", "w") as pipe:
        terminal.expect("waiting for the end of standard input (-n skips it)")
        pipe.write("late")
        pipe.close()
        terminal.expect("first\n\nlate")


def test_ctrl_c_cancels_the_run_and_every_process_of_its_tool(ctx):
    agent, task = ctx.agent(), calls(("shell.exec", {"cmd": f"setsid {SLEEP} & {SLEEP}"}))
    with ctx.popen(f"exec $R/agent/{agent} -s s '{task}'") as process:
        wait_for(lambda: len(sleeping()) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    assert not sleeping()
    assert (ctx.session(agent, "s") / "state").read_text() == "cancelled\n"


def test_a_closed_pipe_cancels_the_request_upstream(ctx, provider):
    provider.script.append(Say("one\n", hold=threading.Event()))
    done = ctx.sh(f"$R/model/{provider.model} hi | head -1")
    assert (done.returncode, done.stdout, done.stderr) == (130, "one\n", "")
    assert provider.hung_up.wait(30)


def test_an_answer_cut_by_a_token_limit_says_so_and_its_calls_are_not_run(ctx, provider):
    provider.script.append(Say("half", [tsh("shell.exec", cmd="touch cut")], finish="length"))
    error = ctx.fails(1, f"$R/agent/{ctx.agent(model=provider.model)} go")
    assert "cut short" in error and not (ctx.work / "cut").exists()


@pytest.mark.parametrize("folder", ["/", "$HOME"])
def test_the_root_and_the_home_are_workspaces_only_by_name(ctx, folder):
    assert "--workspace" in ctx.fails(13, f"cd {folder}; $R/agent/coder hi")
    assert ctx.ok(f"cd {folder}; $R/agent/coder --workspace . hi") == "hi\n"


def test_a_conversation_with_a_model_goes_on_when_main_is_changed(ctx, provider):
    ctx.ok("ln -sfn debug/echo $R/model/main; $R/model/main -s talk --system Brief. one")
    ctx.ok(f"ln -sfn {provider.model} $R/model/main; $R/model/main -s talk -o max_tokens=9 two")
    ctx.ok("ln -sfn debug/echo $R/model/main")
    request = provider.requests[-1]
    assert [message["content"] for message in request["messages"]] == [
        "Brief.",
        "one",
        "one",
        "two",
    ]
    assert request["max_tokens"] == 9 and "tools" not in request
    with ctx.talk(f"model/{provider.model}") as talk:
        assert talk.run("three", session="talk")[-1]["status"] == "ok"
    assert len(provider.requests[-1]["messages"]) == 6


def test_a_tool_file_runs_only_with_the_direct_cap(ctx):
    (ctx.work / "readme").write_text("text\n")
    given = """'{"path": "readme"}'"""
    assert ctx.ok(f"$R/tool/fs.read {given}; echo {given} | ctx tool fs.read") == "text\n" * 2
    assert "No such file" in ctx.fails(1, "$R/tool/fs.read missing")
    assert "not valid JSON" in ctx.fails(2, "$R/tool/fs.read '{oops'")
    assert "path" in ctx.fails(2, "$R/tool/fs.read '{}'")
    for script in (
        "$R/tool/fs.write a b",
        "ctx tool shell.exec 'touch a'",
        "ctx exec tool/fs.replace",
    ):
        assert "direct" in ctx.fails(13, script)
    assert not (ctx.work / "a").exists()


def test_a_gone_reader_of_ctx_itself_gets_no_traceback(ctx):
    with ctx.popen("ctx cat agent/coder", stdout=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == ""


def test_a_call_in_the_foreground_shows_that_it_waits_and_leaves_no_trace(ctx, provider):
    provider.script += [Say("first\n", hold=(go := threading.Event()))]
    with Terminal(ctx, f"$R/model/{provider.model} hi") as terminal:
        terminal.expect("first\nwaiting, 2 s")
        go.set()
        assert terminal.wait() == 0 and "waiting" not in terminal.text
