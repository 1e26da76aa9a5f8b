import re
import socket
import threading

from harness import web
from harness.instance import calls, wait_for
from harness.provider import Say, tsh
from harness.terminal import Terminal


def test_a_turn_shows_calls_markdown_and_usage_and_input_may_span_lines(ctx, provider):
    agent = ctx.agent(model=provider.model)
    (ctx.work / "notes").write_text("Friday\x1b[2J\n")
    answer = (
        "It is **Friday**, a List<T>.\n\n- one\n- two\n\n1. 2 files\n\n```sh\nls\n\nls -l\n```\n"
    )
    provider.script += [Say(calls=[tsh("fs.read", path="notes")]), Say(answer)]
    with Terminal(ctx, f"ctx agent repl {agent}", env={"NO_COLOR": "1"}) as terminal:
        terminal.expect(f"{agent}/default ❯")
        terminal.type("when\\\rexactly?\x1b[200~\npasted\ntext\x1b[201~\r")
        terminal.expect("[22 tokens in, 14 out]")
        assert 'tsh -> fs.read {"path":"notes"}\n  Friday\\x1b[2J' in terminal.text
        assert "It is Friday, a List<T>." in terminal.text and "• two" in terminal.text
        assert "1. 2 files" in terminal.text
        assert {cell.fg for row in terminal.screen.buffer.values() for cell in row.values()} == {
            "default"
        }
        terminal.expect("❯", 2)
        terminal.type("\x1b[A")
        terminal.expect("exactly?", 2)
        terminal.type("\x03\x03")
        assert terminal.wait() == 0
    assert provider.requests[0]["messages"][-1]["content"] == "when\nexactly?\npasted\ntext"


def test_ctrl_c_cancels_the_run_and_the_session_goes_on(ctx, provider):
    provider.script.append(Say("streaming now", hold=threading.Event()))
    with Terminal(ctx, f"exec $R/agent/{ctx.agent(model=provider.model)}") as terminal:
        terminal.expect("❯")
        terminal.type("go\r")
        terminal.expect("streaming now")
        terminal.type("\x03")
        terminal.expect("[cancelled]")
        terminal.expect("❯", 2)
        terminal.type("more\r")
        terminal.expect("you said: more")


def test_the_user_approves_a_call_with_its_whole_input_in_view(ctx):
    agent = ctx.agent()
    ctx.ok(f"echo fs.write > $R/agent/{agent}.d/approval")
    task = calls(("fs.write", {"path": "made", "content": "x" * 300 + "END\u202e"}))
    for script, answer in ((f"$R/agent/{agent} '{task}'", "n"), (f"ctx agent repl {agent}", "y")):
        with Terminal(ctx, script) as terminal:
            if "repl" in script:
                terminal.expect("❯")
                terminal.type(task + "\r")
            terminal.expect("Allow?")
            assert "END\\u202e\nAllow?" in terminal.text
            terminal.type(answer + "\r")
            terminal.expect("wrote" if answer == "y" else "the person said no")
        assert (ctx.work / "made").exists() == (answer == "y")


def test_piped_lines_are_messages_and_commands(ctx, provider):
    agent = ctx.agent(f"model:{provider.model} use", model="debug/echo")
    lines = ["/pack", "/tools", "one", f"/model {provider.model}", "two", "/history", "/compact"]
    lines += ["/new next", "//help", "/help", "/exit", "never"]
    done = ctx.sh(f"ctx agent repl {agent}", input="\n".join(lines))
    assert done.returncode == 0 and "compacted the context" in done.stderr
    expected = [
        "tokens to debug/echo",
        "fs.search",
        "you said: two",
        "user: one",
        "\n/help\n",
        "/reload",
    ]
    assert all(text in done.stdout for text in expected) and "never" not in done.stdout
    assert ctx.ok(f"ctx agent output {agent} -s next") == "/help\n"
    assert "/help" in ctx.fails(2, f"ctx agent repl {agent}", input="/nope")


def test_a_model_file_with_no_input_on_a_terminal_holds_a_conversation(ctx, provider):
    with Terminal(ctx, f"$R/model/{provider.model} --system Brief.") as terminal:
        for number, word in enumerate(("one", "two"), 1):
            terminal.expect(f"{provider.model} ❯", number)
            terminal.type(word + "\r")
            terminal.expect(f"you said: {word}")
    assert len(provider.requests[-1]["messages"]) == 4


def test_top_shows_a_busy_agents_tool_live_and_restores_the_terminal(ctx):
    agent = ctx.agent()
    with Terminal(ctx, "ctx top --interval 0.1; stty -a") as terminal, ctx.talk(agent) as talk:
        terminal.expect("reviewer")
        talk.send(op="send", id="r", input=calls(("shell.exec", {"cmd": "sleep 600"})))
        row = rf"{agent} +busy +debug/tool +default +shell\.exec .* MB"
        terminal.until(lambda: re.search(row, terminal.text))
        talk.send(op="cancel", id="r")
        terminal.type("q")
        terminal.expect(" icanon")


def test_a_no_takes_a_reason_a_question_an_answer_and_a_paste_stays_as_it_is(ctx, provider):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"echo shell.exec > $R/agent/{agent}.d/approval")
    provider.script += [
        Say(calls=[tsh("plan.update", steps=["test", "fix"]), tsh("shell.exec", cmd="cd a\nmake")]),
        Say(calls=[tsh("user.ask", question="Which tox?")]),
        Say("Done."),
    ]
    with Terminal(ctx, f"ctx agent repl {agent}") as terminal:
        terminal.expect("❯")
        terminal.type("\x1b[200~// TODO \x1b[201~\r")
        terminal.expect("Allow?")
        assert "[>] test\n[ ] fix" in terminal.text and "$ cd a\n$ make\n" in terminal.text
        terminal.type("no, use tox instead\r")
        terminal.expect("Which tox?\nYour answer:")
        terminal.type("yes\r")
        terminal.expect("Done.")
    said = [message["content"] for message in provider.requests[-1]["messages"]]
    assert (said[1], said[-1]) == ("// TODO ", "yes")
    assert said[-3].endswith("said no: no, use tox instead")


def test_resume_lists_sessions_by_task_and_recaps_one_and_cost_sums_it(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    lines = ["first task", "/new other", "second task", "/resume", "/resume 2", "more", "/cost"]
    shown = ctx.ok(f"ctx agent repl {agent} -s one", input="\n".join(lines), cwd=project)
    assert "  1  other  second task\n  2  one  first task\nyou: first task\n" in shown
    assert "2 model calls, 36 tokens" in shown


def test_a_line_steers_a_run_esc_cancels_it_and_files_and_commands_reach_the_model(ctx, provider):
    agent, project, hold = ctx.agent(model=provider.model), ctx.folder(), threading.Event()
    (project / "notes.txt").write_text("Friday")
    provider.script += [Say("first", hold=hold), Say("second", hold=threading.Event())]
    with Terminal(ctx, f"cd {project}; ctx agent repl {agent}") as terminal:
        terminal.expect("❯")
        terminal.type("!echo $((6 * 7))\r")
        terminal.expect("42")
        terminal.expect("❯", 2)
        terminal.type("see @no\t")
        terminal.expect("@notes.txt")
        terminal.type("\r")
        terminal.expect("first")
        terminal.type("use tabz\x7fs\rlater")
        terminal.expect("❯ later")
        hold.set()
        terminal.expect("second")
        terminal.type("\x1b")
        terminal.expect("cancelled")
        terminal.expect(f"{agent}/default ❯ later")
    task, _, steering = (message["content"] for message in provider.requests[1]["messages"][1:])
    assert "\n42\n" in task and "Friday" in task and steering == "use tabs"


def test_the_sandbox_enforces_plan_mode(ctx):
    project, touch = ctx.folder(), (calls(("shell.exec", {"cmd": f"touch {n}"})) for n in "ab")
    ctx.ok(
        f"ctx agent repl {ctx.agent()}", input="/plan {}\n/plan\n{}\n".format(*touch), cwd=project
    )
    assert [path.name for path in project.iterdir()] == ["b"]


def test_json_on_a_terminal_holds_no_control_character(ctx):
    with Terminal(ctx, "$R/model/debug/echo --json $'a\\u009b2Jb'") as terminal:
        assert terminal.wait() == 0 and "a\\u009b2Jb" in terminal.text


def test_esc_at_a_question_cancels_the_run_and_an_arrow_key_does_not(ctx, provider):
    agent = ctx.agent(model=provider.model)
    ctx.ok(f"echo shell.exec > $R/agent/{agent}.d/approval")
    provider.script += [Say(calls=[tsh("shell.exec", cmd=word)]) for word in ("one", "two")]
    with Terminal(ctx, f"ctx agent repl {agent}") as terminal:
        terminal.expect("❯")
        terminal.type("go\r")
        terminal.expect("Allow?")
        terminal.type("\x1b[A\x1b[200~use\rtox\x1b[201~z\x7f\r")
        terminal.expect("Allow?", 2)
        terminal.type("\x1b")
        terminal.expect("cancelled")
        assert "before this call began" in terminal.text
    assert provider.requests[1]["messages"][-1]["content"].endswith("said no: use\ntox")


def test_a_typed_mention_attaches_beside_a_paste_and_skills_complete(ctx, provider):
    agent, project = ctx.agent(model=provider.model), ctx.folder()
    files = """echo Friday > 'my notes'; echo hush > other; mkdir -p .agents/skills/tidy-up
        echo Sweep. > .agents/skills/tidy-up/SKILL.md"""
    ctx.ok(files, cwd=project)
    lines = [("\x1b[200~@other \x1b[201~see @m\t", "@my\\ notes"), ("/tidy-ip", "/tidy-ip")]
    lines += [("!echo ran", "!echo ran"), ("/tid\t", "❯ /tidy-up")]
    with Terminal(ctx, f"ctx agent repl {agent}", cwd=project) as terminal:
        for number, (keys, shown) in enumerate(lines, 1):
            terminal.expect("default ❯", number)
            terminal.type(keys)
            terminal.expect(shown)
            terminal.type("\r")
        terminal.expect("default ❯", 5)
        assert "attached my notes" in terminal.text and "no command /tidy-ip" in terminal.text
    first, (*_, skill, last) = (request["messages"] for request in provider.requests)
    assert "Friday" in first[-1]["content"] and "hush" not in first[-1]["content"]
    assert "Sweep." in skill["content"] and "\nran" in last["content"]


def test_a_question_outlasts_the_result_of_a_call_that_ran_beside_it(ctx, provider):
    with socket.create_server(("127.0.0.2", 0)) as slow, web.serving("127.0.0.2") as asked:
        slow.settimeout(30)
        allowed = f"127.0.0.2:{slow.getsockname()[1]}"
        agent = ctx.agent(f"network:{allowed} connect", model=provider.model)
        fetches = [tsh("web.fetch", url=f"http://{host}/") for host in (allowed, asked.at)]
        provider.script += [Say(calls=fetches), Say("It came.")]
        with Terminal(ctx, f"ctx agent repl {agent}") as terminal:
            terminal.expect("❯")
            terminal.type("go\r")
            terminal.expect("Allow?")
            slow.accept()[0].close()
            wait_for(lambda: "call failed" in ctx.ok(f"ctx agent log {agent}"))
            terminal.type("o\r")
            terminal.expect("It came.")
        assert asked.requests
