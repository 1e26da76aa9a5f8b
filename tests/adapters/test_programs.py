"""The real coding agents under `ctx run`, with a provider on loopback and no other host."""

import json

import pytest

from harness.instance import processes, sandboxes, wait_for
from harness.open_vendor import OpenVendor
from harness.programs import AT_TERMINAL, COMMAND, DONE, HEADLESS, KEY, enter, new_project, script
from harness.provider import Raw, Say
from harness.terminal import Terminal

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]

PATCH = "*** Begin Patch\n*** Update File: a.txt\n@@\n-old\n+new\n*** End Patch"
AIDER_EDIT = "a.txt\n```\nnew\n```\n"


def replies(name, project):
    """What the model says, in turn, to edit a file, run a command and add a note."""
    path, note = f"{project}/a.txt", {"text": f"{name} saw a giraffe"}
    calls = {
        "claude": [
            ("Read", {"file_path": path}),
            ("Edit", {"file_path": path, "old_string": "old", "new_string": "new"}),
            ("Bash", {"command": COMMAND}),
            ("mcp__cortexfs__memory_add", note),
        ],
        "codex": [
            ("exec_command", {"cmd": f"apply_patch <<'EOF'\n{PATCH}\nEOF"}),
            ("exec_command", {"cmd": COMMAND}),
            ("mcp__cortexfs__memory_add", note),
        ],
        "opencode": [
            ("read", {"filePath": path}),
            ("edit", {"filePath": path, "oldString": "old", "newString": "new"}),
            ("bash", {"command": COMMAND, "description": "Look."}),
            ("cortexfs_memory_add", note),
        ],
    }
    if name == "aider":
        return [Say(AIDER_EDIT)]
    return [*(Say(calls=[call]) for call in calls[name]), Say(DONE)]


@pytest.mark.parametrize(
    ("name", "driver"),
    [
        ("claude", "anthropic"),
        ("claude", "openai-chat"),
        ("codex", "openai-responses"),
        ("codex", "anthropic"),
        ("opencode", "openai-chat"),
        ("opencode", "anthropic"),
        ("aider", "openai-chat"),
    ],
)
def test_it_edits_and_runs_on_a_copy_and_the_user_applies_that(ctx, vendors, name, driver):
    vendor, project, session = vendors[driver], new_project(ctx), f"{name}-{driver}"
    said = replies(name, project)
    if (name, driver) == ("codex", "openai-responses"):
        del said[2]  # The mock cannot put a call in a namespace.
    script(vendor, name, said)
    command = f"ctx run --isolate -s {session} --model {vendor.model} {name} {HEADLESS[name]}"
    done = ctx.sh(command, cwd=project, timeout=400)
    assert (done.returncode, said) == (0, []), done.stdout + done.stderr
    assert "network:elsewhere.example connect" in done.stderr
    assert ctx.ok("git status --porcelain", cwd=project) == ""
    sent = json.dumps(vendor.requests)
    wanted = ["patch the airship"]
    wanted += [] if name == "aider" else ["memory_add", "likes tabs", "brew-tea"]
    assert [text for text in wanted if text not in sent] == []
    if (name, driver) in (("claude", "openai-chat"), ("codex", "anthropic")):
        for body in vendor.requests:
            vendor.dialect.check(body)
    assert "giraffe" not in ctx.sh("ctx memory search giraffe", cwd=project).stdout
    run = ctx.json("ctx agent runs coder --json")[-1]
    assert run["refused"] == ["network:elsewhere.example connect"]
    assert run["cost"] == pytest.approx(0.018 * len(vendor.requests))
    assert vendor.model in ctx.ok("ctx usage --by model")
    ctx.ok(f"ctx agent apply coder -s {session}", cwd=project)
    assert ctx.ok("git status --porcelain", cwd=project) == " M a.txt\n?? ran.txt\n"
    assert (project / "a.txt").read_text() == "new\n"
    assert KEY not in (project / "ran.txt").read_text() + sent
    if name != "aider" and driver != "openai-responses":
        assert f"{name} saw a giraffe" in ctx.ok("ctx memory search giraffe", cwd=project)
    titles = [r["title"] for r in ctx.json("ctx memory ls --kind session --json", cwd=project)]
    assert titles and all(title.startswith("Asked: ") and name not in title for title in titles)


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_it_is_told_of_its_copy_and_of_a_syncs_conflict_and_a_branch_names_its_task(
    ctx, vendors, name
):
    vendor, project, session = vendors["anthropic"], new_project(ctx), f"coder -s sync-{name}"
    ctx.ok("git config user.name u; git config user.email u@localhost", cwd=project)
    command = f"ctx run --isolate -s sync-{name} --model {vendor.model} {name} {HEADLESS[name]}"
    script(vendor, name, [*replies(name, project)[:-3], Say(DONE)])
    ctx.ok(command, cwd=project, timeout=400)
    assert "you may commit, branch, stash and rebase" in json.dumps(vendor.requests)
    ctx.ok(f"ctx agent apply {session} --branch fix; echo mine > a.txt", cwd=project)
    assert "fix the zeppelin" in ctx.ok("git log -1 --format=%s fix", cwd=project)[:17]
    ctx.fails(1, f"ctx agent sync {session}")
    script(vendor, name, [Say(DONE)])
    ctx.ok(command, cwd=project, timeout=400)
    assert "Resolve the conflict markers in: a.txt" in json.dumps(vendor.requests)


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_in_the_real_tree_its_settings_are_read_only_and_undo_takes_back_its_calls(
    ctx, vendors, name
):
    vendor, project = vendors["anthropic"], new_project(ctx)
    ctx.ok("mkdir .claude .codex; echo {} > .claude/settings.json", cwd=project)
    write = "echo new > a.txt; echo bad >> .claude/settings.json; echo {} > .mcp.json"
    (project / "job").write_text(write)  # Claude Code itself refuses a command that names them.
    call = (
        ("Bash", {"command": "sh job"}) if name == "claude" else ("exec_command", {"cmd": "sh job"})
    )
    script(vendor, name, [Say(calls=[call]), Say(DONE)])
    done = ctx.sh(
        f"ctx run --model {vendor.model} {name} {HEADLESS[name]}", cwd=project, timeout=400
    )
    assert done.returncode == 0 and "mount:autorun write" in done.stderr, done.stderr
    assert ctx.ok("cat a.txt .claude/settings.json; ls .mcp*", cwd=project).split() == [
        *("new", "{}", ".mcp.json.proposed")
    ]
    assert "mount:autorun write" in json.dumps(vendor.requests)
    assert ctx.ok("ctx agent undo coder >&2; cat a.txt", cwd=project) == "old\n"


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL)
def test_it_works_at_a_terminal_with_no_set_up(ctx, vendors, name, prompt, leave):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    script(vendor, name, [Say(DONE)])
    command = f"ctx run -s {name} --model {vendor.model} {name}"
    with Terminal(ctx, command, project) as terminal:
        terminal.until(lambda: prompt in terminal.text, 200)
        terminal.settle()
        enter(terminal, "staging moved to port 6543")
        terminal.until(lambda: DONE in terminal.text, 200)
        terminal.settle()
        enter(terminal, leave)
        assert terminal.wait() == 0
        assert b"cost 0.0" in terminal.raw
    history = ctx.ok(f"ctx agent history coder -s {name}", cwd=project)
    assert "staging moved to port 6543" in history and DONE in history
    assert "port 6543" in ctx.ok("ctx memory search staging", cwd=project)


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:2])
def test_settings_that_the_user_makes_at_its_prompt_stay(ctx, vendors, name, prompt, leave):
    vendor, project = vendors["anthropic"], new_project(ctx)
    (project / "job").write_text("echo {} > .mcp.json")
    call = (
        ("Bash", {"command": "sh job"}) if name == "claude" else ("exec_command", {"cmd": "sh job"})
    )
    script(vendor, name, [Say(calls=[call]), Say(DONE)])
    command = f"ctx run -s idle-{name} --model {vendor.model} {name}"
    if name == "claude":
        command += " --permission-mode acceptEdits --allowedTools Bash"
    with Terminal(ctx, command, project) as term:
        term.until(lambda: prompt in term.text, 200)
        term.settle()
        enter(term, "do the job")
        term.until(lambda: DONE in term.text, 60)
        term.settle()
        ctx.ok("mkdir .vscode; echo {} > .vscode/tasks.json", cwd=project)
        enter(term, leave)
        assert term.wait() == 0
    assert ctx.ok("ls .vscode/* .mcp*", cwd=project) == ".mcp.json.proposed\n.vscode/tasks.json\n"


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3])
def test_it_outlasts_its_terminals_and_goes_on_at_another_size(ctx, vendors, name, prompt, leave):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    script(vendor, name, [Say("Reply number one."), Say("Reply number two.")])
    task = ctx.ok(f"ctx run --detach --model {vendor.model} {name}", cwd=project).strip()
    with Terminal(ctx, f"exec ctx task attach {task}") as first:
        first.until(lambda: prompt in first.text, 200)
        first.settle()
        enter(first, "write a poem")
        first.until(lambda: "Reply number one" in first.text, 200)
        first.type("\x1d")
        assert first.wait() == 0
    with Terminal(ctx, f"exec ctx task attach {task}") as lost:
        lost.expect("Reply number one")
        lost.hang_up()
        lost.process.wait()
    with Terminal(ctx, f"exec ctx task attach {task}", rows=30, columns=90) as last:
        last.expect("Reply number one")
        last.settle()
        enter(last, "and another")
        last.until(lambda: "Reply number two" in last.text, 200)
        last.settle()
        enter(last, leave)
        assert last.wait() == 0 and b"cost 0.0" in last.raw


def test_claude_code_outlasts_the_terminal_that_started_it(ctx, vendors):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    script(vendor, "claude", [Say(DONE)])
    with Terminal(ctx, f"exec ctx run -s lost --model {vendor.model} claude", project) as first:
        first.until(lambda: "❯" in first.text, 200)
        first.settle()
        first.type("half a thought")
        first.expect("half a thought")
        first.hang_up()
        first.process.wait()
    with Terminal(ctx, "ctx agent attach coder", project, rows=30, columns=90) as second:
        second.expect("half a thought")
        enter(second, ", and the rest")
        second.until(lambda: DONE in second.text, 200)
        second.settle()
        enter(second, "/exit")
        assert second.wait() == 0
    assert "half a thought, and the rest" in json.dumps(vendor.requests)


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3])
def test_each_message_gets_what_memory_has_on_it_once(ctx, vendors, name, prompt, leave):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    script(vendor, name, [Say(f"Reply number {number}.") for number in range(3)])
    with Terminal(ctx, f"ctx run -s recall-{name} --model {vendor.model} {name}", project) as term:
        term.until(lambda: prompt in term.text, 200)
        # This is said after the brief was made, so only recall can bring it.
        ctx.ok("$R/agent/coder --model debug/echo 'Staging moved to port 6543.'", cwd=project)
        counts = []
        for number, text in enumerate(("write a poem", "connect to staging", "is staging up")):
            term.settle()
            enter(term, text)
            term.until(lambda: f"Reply number {number}" in term.text, 200)  # noqa: B023
            sent = json.dumps([body for body in vendor.requests if body.get("tools")][-1])
            counts.append(sent.count("Asked: Staging moved to port 6543"))
        term.settle()
        enter(term, leave)
        assert (term.wait(), counts) == (0, [0, 1, 1])
    history = ctx.ok(f"ctx agent history coder -s recall-{name}", cwd=project)
    assert "connect to staging" in history and "6543" not in history


@pytest.mark.parametrize("is_adapted", [False, True])
@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_a_lesson_holds_the_first_edit_of_its_file_back(ctx, vendors, name, is_adapted):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    ctx.ok("ctx lesson teach Run make after editing a.txt.", cwd=project)
    if is_adapted:
        ctx.ok(f"ctx adapt {name.replace('claude', 'claude-code')}", cwd=project)
    *reading, edit = replies(name, project)[: 1 if name == "codex" else 2]
    command = f"ctx run --model {vendor.model} {name} {HEADLESS[name]}"
    for edits, content in ((1, "old\n"), (2, "new\n")):
        script(vendor, name, [*reading, *[edit] * edits, Say(DONE)])
        ctx.ok(command, cwd=project, timeout=400)
        sent = json.dumps([body for body in vendor.requests if body.get("tools")][-1])
        assert sent.count("A lesson about a.txt: Run make") == 1
        assert sent.count("patch the airship") == 1
        assert (project / "a.txt").read_text() == content
    events = ctx.ok("grep -h 'A lesson about' $R/home/$UID/agent/coder/session/*/events.jsonl")
    assert not any(json.loads(line).get("is_error") for line in events.splitlines())


@pytest.mark.parametrize("name", HEADLESS)
def test_it_is_an_agent_file_that_sleeps(ctx, vendors, name):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    ctx.ok(f"ctx agent new my{name} --from coder --program {name} --model {vendor.model}")
    ctx.ok(f"echo idle=1 >> $R/agent/my{name}.d/limits")
    script(vendor, name, [Say(DONE), Say("Again.")])
    ask = f"$R/agent/my{name} -s talk"
    answers = ctx.ok(f"echo 'the first task' | {ask}; {ask} more", cwd=project, timeout=400)
    assert answers == f"{DONE}\nAgain.\n"
    assert "the first task" in json.dumps(vendor.requests[-1])
    wait_for(lambda: not processes(f"agent-my{name}") and not sandboxes(project))


def test_a_sessions_cost_is_what_claude_code_itself_reports(ctx, vendors):
    usage = {"input_tokens": 321, "cache_read_input_tokens": 40_000, "output_tokens": 1}
    usage |= {"cache_creation_input_tokens": 9000}
    usage |= {
        "cache_creation": {"ephemeral_1h_input_tokens": 6000, "ephemeral_5m_input_tokens": 3000}
    }

    def reply(body):
        say = said.pop(0) if said and body.get("tools") else Say("Title")
        stream = vendor.dialect.stream(say).decode()
        events = [json.loads(line[5:]) for line in stream.splitlines() if line.startswith("data:")]
        for event in events:
            if event["type"] == "message_start":
                event["message"] |= {"model": body["model"], "usage": usage}
            elif event["type"] == "message_delta":
                event["usage"] = {"output_tokens": 777}
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return Raw(200, text.encode(), {"content-type": "text/event-stream"})

    project = new_project(ctx)
    said = replies("claude", project)
    with OpenVendor("anthropic", KEY, ["claude-sonnet-5"]) as vendor:
        vendor.add_to(ctx, "preset=anthropic").respond = reply
        agent = ctx.agent(model=vendor.model)
        ctx.ok(f"ctx provider refresh {vendor.name}")
        own = ctx.json(f"ctx run --agent {agent} claude -p go --output-format json", cwd=project)
    (run,) = ctx.json(f"ctx agent runs {agent} --json")
    assert run["steps"] >= 5 and not run["lower_bounds"]
    assert run["cost"] == pytest.approx(own["total_cost_usd"])
