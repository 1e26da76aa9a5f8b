"""The real coding agents' model calls, on providers of their own and of other API formats."""

import json
import re
import threading

import pytest
from PIL import Image

from harness.instance import unique
from harness.open_vendor import OpenVendor
from harness.program_calls import last_sent
from harness.programs import AT_TERMINAL, DONE, HEADLESS, KEY, enter, new_project, script
from harness.provider import Raw, Say, error
from harness.terminal import Terminal
from harness.vendor import pdf_with

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900), pytest.mark.usefixtures("vendors")]

DRIVERS = ["anthropic", "openai-responses", "openai-chat", "gemini"]
CLAUDES = ["claude-sonnet-5", "claude-opus-5-5"]


def run(ctx, vendor, name, said, flags="", own="", project=None):
    """Run a program to its end. Returns its process and its task's steps."""
    script(vendor, name, said)
    session, project = unique("s"), project or new_project(ctx)
    command = f"ctx run -s {session} --model {vendor.model} {flags} {name} {own} {HEADLESS[name]}"
    done = ctx.sh(command, cwd=project, timeout=400)
    assert (done.returncode, said) == (0, []), done.stdout + done.stderr
    return done, ctx.json(f"ctx task show {session} --json", cwd=project)["steps"]


def results(steps):
    return {call["name"]: call["result"] for step in steps for call in step["calls"]}


@pytest.mark.parametrize("asked", [CLAUDES[1], "opus"])
def test_opus_answers_if_it_is_allowed_and_else_the_user_is_told(ctx, asked):
    with OpenVendor("anthropic", KEY, CLAUDES).add_to(ctx) as vendor:
        own = f"--model {asked}"
        right = f"model:{vendor.name}/{CLAUDES[1]} use"
        done, _ = run(ctx, vendor, "claude", [Say(DONE)], own=own)
        assert vendor.requests[-1]["model"] == CLAUDES[0]
        assert done.stderr.count(f"in place of {CLAUDES[1]}") == 1 and right in done.stderr
        done, _ = run(ctx, vendor, "claude", [Say(DONE)], f"--allow '{right}'", own)
        assert vendor.requests[-1]["model"] == CLAUDES[1] and "in place of" not in done.stderr


@pytest.mark.parametrize(
    ("driver", "listed", "asked"),
    [
        ("anthropic", CLAUDES, "opus"),
        ("anthropic", CLAUDES, CLAUDES[1]),
        ("gemini", ["m"], "fable"),
    ],
)
def test_a_stand_in_is_announced_once_before_the_program_has_the_terminal(
    ctx, driver, listed, asked
):
    with OpenVendor(driver, KEY, listed).add_to(ctx) as vendor:
        script(vendor, "claude", [Say(DONE)])
        command = f"ctx run --model {vendor.model} claude --model {asked}"
        with Terminal(ctx, command, new_project(ctx)) as terminal:
            terminal.until(lambda: "❯" in terminal.text, 200)
            assert b"answers in place of claude-" in terminal.raw.partition(b"Claude")[0]
            terminal.settle()
            enter(terminal, "hello there")
            terminal.until(lambda: DONE in terminal.text, 200)
            terminal.settle()
            enter(terminal, "/exit")
            assert terminal.wait() == 0 and terminal.raw.count(b"answers in place of") == 1


@pytest.mark.parametrize("is_allowed", [True, False])
@pytest.mark.parametrize("how", ["name", "menu"])
def test_claude_codes_model_command_switches_within_policy(ctx, how, is_allowed):
    with OpenVendor("anthropic", KEY, CLAUDES).add_to(ctx) as vendor:
        script(vendor, "claude", [Say(DONE)])
        allow = f"--allow 'model:{vendor.name}/{CLAUDES[1]} use'" if is_allowed else ""
        command = f"ctx run --agent {ctx.agent()} --model {vendor.model} {allow} claude"
        with Terminal(ctx, command, new_project(ctx)) as terminal:
            terminal.until(lambda: "❯" in terminal.text, 200)
            terminal.settle()
            enter(terminal, "/model opus" if how == "name" else "/model")
            if how == "menu":
                terminal.until(lambda: re.search(r"\d\. Opus", terminal.text), 60)
                terminal.settle()
                terminal.type(re.search(r"(\d)\. Opus", terminal.text)[1])
            terminal.until(lambda: "Set model to" in terminal.text, 60)
            terminal.settle()
            enter(terminal, "hello there")
            terminal.until(lambda: DONE in terminal.text, 200)
            terminal.settle()
            enter(terminal, "/exit")
            assert terminal.wait() == 0
    assert json.loads(last_sent(vendor))["model"] == CLAUDES[is_allowed]
    assert terminal.raw.count(b"answers in place of") == (0 if is_allowed else 1)


@pytest.mark.parametrize("inputs", ["", "text", "text image"])
@pytest.mark.parametrize("name", ["claude", "codex", "opencode", "aider"])
def test_an_image_reaches_only_a_model_that_may_take_it(ctx, name, inputs):
    Image.new("RGB", (8, 8), "red").save(image := (project := new_project(ctx)) / "a.png")
    said = [Say(calls=[("Read", {"file_path": str(image)})])] if name == "claude" else []
    words = {
        "claude": "-p look",
        "codex": "exec look -i a.png",
        "opencode": "run look -f a.png",
        "aider": "--yes-always -m look --read a.png",
    }
    with OpenVendor("openai-chat", KEY).add_to(ctx) as vendor:
        (vendor.controls / "input").write_text(inputs)
        script(vendor, name, [*said, Say(DONE)])
        done = ctx.sh(
            f"ctx run --model {vendor.model} {name} {words[name]}", cwd=project, timeout=400
        )
    assert done.returncode == 0 and DONE in done.stdout, done.stderr
    sent = json.dumps(vendor.requests)
    assert ("data:image/png" in sent) == (inputs != "text")
    # The front leaves it out for those that cannot be told.
    assert ("An image is left out" in sent) == (inputs == "text" and name in ("claude", "codex"))
    assert ('"view_image"' in sent) == (name == "codex" and inputs != "text")


@pytest.mark.parametrize(
    ("name", "listed", "asked"),
    [
        ("claude", 8192, 8192),
        ("claude", 100_000, 100_000),
        ("opencode", 8192, 8192),
        ("opencode", 100_000, 32_000),
    ],
)
def test_it_is_told_the_output_limit_that_the_provider_lists(ctx, name, listed, asked):
    """opencode asks no model for more than 32,000 tokens, unless the user has set that."""
    with OpenVendor("openai-chat", KEY, ["m"]) as vendor:
        limit = {"max_completion_tokens": listed}
        vendor.facts = {"m": {"context_length": 400_000, "top_provider": limit}}
        run(ctx, vendor.add_to(ctx), name, [Say(DONE)])
    assert json.loads(last_sent(vendor))["max_tokens"] == asked


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_mistyped_local_model_is_sent_nowhere(ctx, vendors, name):
    main, typo = vendors["anthropic"], f"{vendors['openai-chat'].name}/llama3.1"
    script(main, name, [])
    command = f"ctx run --model {main.model} {name} {HEADLESS[name]} --model {typo}"
    done = ctx.sh(command, cwd=new_project(ctx), timeout=400)
    assert done.returncode and "llama3.1" in done.stdout + done.stderr
    assert "zeppelin" not in json.dumps(main.requests)


@pytest.mark.parametrize("driver", DRIVERS)
def test_claude_code_reads_a_pdf(ctx, driver):
    (pdf := (project := new_project(ctx)) / "a.pdf").write_bytes(pdf_with("forty airships"))
    with OpenVendor(driver, KEY).add_to(ctx) as vendor:
        said = [Say(calls=[("Read", {"file_path": str(pdf)})]), Say(DONE)]
        _, steps = run(ctx, vendor, "claude", said, project=project)
    wanted = "forty airships" if driver == "openai-chat" else "JVBERi0"
    assert wanted in json.dumps(vendor.requests[-1]) and len(steps[-1]["told"]) == 0
    if driver != "anthropic":
        vendor.dialect.check(vendor.requests[-1])


@pytest.mark.parametrize("driver", DRIVERS)
def test_codex_searches_for_a_tool_and_calls_it_in_its_namespace(ctx, driver):
    search, add = (
        ("tool_search", {"query": "memory_add"}),
        ("mcp__cortexfs__memory_add", {"text": "a giraffe"}),
    )
    if driver == "openai-responses":
        search = {"type": "tool_search_call", "execution": "client", "arguments": search[1]}, None
        item = {"type": "function_call", "namespace": "mcp__cortexfs", "name": "memory_add"}
        add = item | {"arguments": json.dumps(add[1])}, None
    with OpenVendor(driver, KEY, ["gpt-5.5"]).add_to(ctx) as vendor:
        project = new_project(ctx)
        said = [Say(calls=[search]), Say(calls=[add]), Say(DONE)]
        _, steps = run(ctx, vendor, "codex", said, project=project)
    assert "memory_add" in results(steps)["tool_search"]
    assert results(steps)["mcp__cortexfs__memory_add"]
    assert "a giraffe" in ctx.ok("ctx memory search giraffe", cwd=project)
    if driver != "openai-responses":
        vendor.dialect.check(vendor.requests[-1])


@pytest.mark.parametrize("driver", DRIVERS)
def test_codexs_custom_tool_is_recorded(ctx, driver):
    code = 'text((await tools.exec_command({cmd: "echo $((6 * 7))"})).output)'
    call = "exec", {"input": code}
    if driver == "openai-responses":
        call = {"type": "custom_tool_call", "name": "exec", "input": code}, None
    with OpenVendor(driver, KEY, ["gpt-5.6-sol"]).add_to(ctx) as vendor:
        vendor.script += [Say(calls=[call]), Say(DONE)]
        _, steps = run(ctx, vendor, "codex", [])
    assert "42" in results(steps)["exec"] and [step["text"] for step in steps] == ["", DONE]


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_a_subagents_words_are_not_taken_for_the_users(ctx, name):
    task = {"description": "Count.", "prompt": "count the kites"}
    calls = {
        "claude": [("Agent", task | {"run_in_background": False})],
        "opencode": [("task", task | {"subagent_type": "general"})],
        "codex": [
            ("collaboration__spawn_agent", {"task_name": "kites", "message": task["prompt"]}),
            ("collaboration__wait_agent", {}),
        ],
    }[name]

    def respond(body):
        told = json.dumps([m for m in body["messages"] if m["role"] == "user"])
        if not body.get("tools") or ("count the kites" in told and "Seven kites." not in told):
            return Say("Seven kites.")
        return Say("Delegating.", [calls.pop(0)]) if calls else Say(DONE)

    session, project = unique("s"), new_project(ctx)
    with OpenVendor("openai-chat", KEY, ["gpt-5.6-sol" if name == "codex" else "m"]).add_to(
        ctx
    ) as vendor:
        vendor.respond = respond
        ctx.ok(f"ctx run -s {session} --model {vendor.model} {name} {HEADLESS[name]}", cwd=project)
    assert "Seven kites." in json.dumps(vendor.requests[-1])
    steps = ctx.json(f"ctx task show {session} --json", cwd=project)["steps"]
    assert {step["text"] for step in steps} == {"Delegating.", DONE}
    assert len([text for step in steps for text in step["told"]]) == 1


def test_codex_waits_out_a_long_tool_call(ctx, vendors):
    vendor, hold = vendors["openai-chat"], threading.Event()
    said = [Say("Writing.", [("exec_command", {"cmd": "true"})], hold=hold), Say(DONE)]
    (timer := threading.Timer(45, hold.set)).start()
    try:
        run(ctx, vendor, "codex", said, own="-c model_providers.ctx.stream_idle_timeout_ms=25000")
    finally:
        timer.cancel()
    assert len(vendor.requests) == 2 and not vendor.hung_up.is_set()


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_it_waits_as_the_provider_asks(ctx, vendors, name):
    body = {"type": "error", "error": {"type": "rate_limit_error", "message": "slow down"}}
    said = [Raw(429, json.dumps(body).encode(), {"retry-after": "2"}), Say(DONE)]
    own = "--output-format stream-json --verbose" if name == "claude" else ""
    done, steps = run(ctx, vendors["anthropic"], name, said, own=own)
    assert "retry 1 of" not in done.stderr and steps[-1]["text"] == DONE
    if name == "claude":
        (retry,) = (json.loads(line) for line in done.stdout.splitlines() if "api_retry" in line)
        assert (retry["error_status"], retry["retry_delay_ms"] >= 2000) == (429, True)


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3])
def test_a_task_shows_what_was_said_while_its_program_runs(ctx, vendors, name, prompt, leave):
    vendor, project, session = vendors["openai-chat"], new_project(ctx), unique("s")
    script(vendor, name, [Say("Reply number one."), Say("Reply number two.")])
    with Terminal(ctx, f"ctx run -s {session} --model {vendor.model} {name}", project) as terminal:
        terminal.until(lambda: prompt in terminal.text, 200)
        for text, word in (("write a poem", "one"), ("and another", "two")):
            terminal.settle()
            enter(terminal, text)
            terminal.until(lambda: f"Reply number {word}" in terminal.text, 200)  # noqa: B023
        shown = ctx.ok(f"ctx task show {session} | tail -n +3", cwd=project)
        said = ["> write a poem", "Reply number one.", "> and another", "Reply number two."]
        places = [shown.find(text) for text in said]
        assert min(places) >= 0 and places == sorted(places), shown
        terminal.settle()
        enter(terminal, leave)
        assert terminal.wait() == 0


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_only_the_call_that_the_provider_did_not_cache_is_a_miss(ctx, vendors, name):
    call = {
        "claude": ("Bash", {"command": "true"}),
        "codex": ("exec_command", {"cmd": "true"}),
        "opencode": ("bash", {"command": "true", "description": "Look."}),
    }[name]
    # This provider says that it has cached three tokens, whatever the input.
    said = [Say(calls=[call], usage=(size, 1)) for size in (500, 9003)]
    _, steps = run(ctx, vendors["anthropic"], name, [*said, Say(DONE, usage=(9500, 1))])
    (missed,) = ctx.json(f"ctx agent runs {steps[0]['run']} --json")["missed_calls"]
    assert (missed["miss"]["cause"], missed["miss"]["tokens"]) == ("provider", 9000)


@pytest.mark.parametrize("driver", ["anthropic", "openai-chat"])
def test_claude_code_compacts_after_a_switch_to_a_model_with_a_smaller_window(ctx, driver):
    """It has one setting for the window, which still holds that of its first model."""
    window, turns = 40_000, 4

    def respond(body):
        text = json.dumps(body)
        size = len(text) // 4
        if body["model"] == "small" and size > window:
            if driver == "anthropic":
                return error(400, f"prompt is too long: {size} tokens > {window} maximum")
            return error(400, "Your input exceeds the context window of this model.")
        if "Respond with TEXT ONLY" in text:
            return Say("<summary>Many kites.</summary>")
        if body["model"] == "small" or not body.get("tools"):
            return Say("The small one answers." if "hello there" in text else "Title")
        return said.pop(0)

    said = [
        Say("A red kite flies. " * 2000, [("Bash", {"command": f"echo {n}"})]) for n in range(turns)
    ]
    said.append(Say(DONE))
    with OpenVendor(driver, KEY, ["large", "small"]).add_to(ctx) as vendor:
        vendor.respond = respond
        (vendor.controls / "window").write_text("1000000")
        (vendor.controls.parent / "small.d/window").write_text(str(window))
        agent, project = ctx.agent(f"model:{vendor.name}/small use"), new_project(ctx)
        command = f"ctx run --agent {agent} --model {vendor.model} claude"
        with Terminal(ctx, f"{command} go", project) as terminal:
            terminal.until(lambda: DONE in terminal.text, 200)
            terminal.settle()
            enter(terminal, "/model small")
            terminal.until(lambda: re.search("Set model to|Switch model", terminal.text), 60)
            terminal.settle()
            terminal.type("\r")
            terminal.until(lambda: "Set model to" in terminal.text, 60)
            terminal.settle()
            enter(terminal, "hello there")
            terminal.until(lambda: "The small one answers." in terminal.text, 200)
            terminal.settle()
            enter(terminal, "/exit")
            assert terminal.wait() == 0
    assert "Many kites." in last_sent(vendor)
