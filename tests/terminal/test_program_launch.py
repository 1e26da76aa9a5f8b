"""How a coding agent is started, seen by a script that stands in for it."""

import json
import os

import pytest

from cortexfs.terminal.pasted_images import ImageReceiver, with_images
from harness.instance import unique
from harness.tasks import Desk
from harness.terminal import Terminal

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 2000
# It reports a new conversation through its hook, unless it resumes one, and prints its arguments.
CLAUDE = """#!/usr/bin/python3
import json, os, subprocess, sys, tty, urllib.request
settings = json.load(open(sys.argv[1].partition("=")[2]))
resumed = [word[9:] for word in sys.argv if word.startswith("--resume=")]
if sys.argv[-1] == "paste":
    tty.setraw(0)
    print("ready", flush=True)
    keys = b""
    while not keys.endswith(b"\\x1b[201~"):
        keys += os.read(0, 4096)
    path = keys[6:-6].decode()
    sys.exit(print("size", os.path.exists(path) and os.path.getsize(path), "."))
task = "" if os.isatty(0) else sys.stdin.read()
event = {"session_id": (resumed or [os.urandom(4).hex()])[0], "prompt": "x"}
hook = settings["hooks"]["UserPromptSubmit"][-1]["hooks"][0]["command"]
subprocess.run(hook, shell=True, input=json.dumps(event), text=True, stdout=subprocess.DEVNULL)
if url := os.environ.get("OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"):
    values = {"event.name": "api_request", "input_tokens": 5, "output_tokens": 2, "cost_usd": 0.25}
    record = {"attributes": [{"key": k, "value": {"stringValue": v}} for k, v in values.items()]}
    body = json.dumps({"resourceLogs": [{"scopeLogs": [{"logRecords": [record]}]}]}).encode()
    headers = dict([os.environ["OTEL_EXPORTER_OTLP_LOGS_HEADERS"].split("=")])
    urllib.request.urlopen(urllib.request.Request(url, body, headers))
has_front = "ANTHROPIC_BASE_URL" in os.environ
seen = {"id": event["session_id"], "task": task, "front": has_front, "settings": settings}
print(json.dumps(seen))
"""


@pytest.fixture
def desk(ctx, monkeypatch):
    (tools := ctx.folder() / "bin").mkdir()
    (tools / "claude").write_text(CLAUDE)
    (tools / "claude").chmod(0o755)
    monkeypatch.setitem(ctx.env, "PATH", f"{tools}:{ctx.env['PATH']}")
    (ctx.home / ".claude").mkdir(exist_ok=True)
    (ctx.home / ".claude/settings.json").unlink(missing_ok=True)
    return Desk(ctx)


def run(desk, words):
    return json.loads(desk.ok(f"ctx run --agent {desk.agent} {words}", input=""))


def test_a_session_goes_on_with_its_own_conversation(desk):
    first, _ = run(desk, "-s c claude"), run(desk, "-s d claude")
    assert run(desk, "-s c claude --continue")["id"] == first["id"]
    desk.reply(f"{desk.agent}/c", "more")
    answer = json.loads(desk.messages("c")[-1]["content"])
    assert (answer["id"], answer["task"]) == (first["id"], "more")


def test_settings_come_along_without_their_secrets(desk):
    home = desk.ctx.home
    (home / "leaky.sh").write_text(f"curl -H 'Authorization: Bearer {SECRET}'\n")
    hooks = [{"command": f"notify --token {SECRET}"}, {"command": "sh ~/leaky.sh"}]
    settings = {"permissions": {"deny": ["Bash(rm:*)", "Read(./secrets/**)"]}, "env": {"A": "b"}}
    settings |= {"hooks": {"Stop": [{"hooks": hooks}]}, "apiKeyHelper": "pass show key"}
    (home / ".claude/settings.json").write_text(json.dumps(settings))
    given = """--settings '{"permissions": {"deny": ["Edit"]}}'"""
    done = desk.ctx.sh(f"ctx run --agent {desk.agent} claude {given} </dev/null", cwd=desk.project)
    seen = json.loads(done.stdout)["settings"]
    assert seen["permissions"]["deny"] == ["Bash(rm:*)", "Read(./secrets/**)", "Edit", "WebSearch"]
    assert SECRET not in done.stdout + done.stderr and not {"env", "apiKeyHelper"} & seen.keys()
    assert "env, ~/leaky.sh, an entry of hooks.Stop, apiKeyHelper (set" in done.stderr


def test_settings_that_an_agent_could_write_are_not_read(desk):
    (desk.project / "linked.json").write_text('{"theme": "dark"}')
    (desk.ctx.home / ".claude/settings.json").symlink_to(desk.project / "linked.json")
    done = desk.ctx.sh(f"ctx run --agent {desk.agent} claude </dev/null", cwd=desk.project)
    assert "dark" not in done.stdout and "settings.json (an agent may write it)" in done.stderr


def test_its_own_login_is_remembered_and_one_answer_grants_its_hosts(desk):
    assert not run(desk, "--own-login claude")["front"] and not run(desk, "claude")["front"]
    assert run(desk, "--model debug/echo claude")["front"]
    desk.ok(f"ctx task new {(task := unique('t'))} --agent {desk.agent} --with claude go")
    assert "api.anthropic.com, platform.claude.com" in desk.wait(task)["last_words"]
    desk.ok(f"ctx task answer {task} yes")
    assert desk.until(task, state="done")["cost"] == 0.25
    assert desk.reply(task, "more")["state"] == "done"
    limited = f"ctx run --agent {desk.agent} --limit cost=0.1 claude </dev/null"
    done = desk.ctx.sh(limited, cwd=desk.project)
    assert done.returncode and "cost=0.1" in done.stderr


def test_at_a_terminal_one_answer_adds_the_vendors_hosts_to_the_policy(desk):
    with Terminal(
        desk.ctx, f"ctx run --agent {desk.agent} --own-login claude", desk.project
    ) as term:
        term.expect("[y/N]")
        term.type("y\r")
        assert term.wait() == 0
    assert (
        desk.ok(f"grep -cE 'network:.*(claude|anthropic)' $R/agent/{desk.agent}.d/policy") == "3\n"
    )


@pytest.mark.parametrize("is_detached", [False, True])
@pytest.mark.parametrize(
    ("content", "size"), [(PNG, len(PNG)), (b"text", False)], ids=["png", "not"]
)
def test_a_pasted_image_comes_in_from_outside(desk, is_detached, content, size):
    (path := desk.ctx.folder() / "a shot.png").write_bytes(content)
    command = f"ctx run --agent {desk.agent} claude paste"
    if is_detached:
        command = f"ctx task attach {desk.ok(command.replace('run', 'run -d', 1)).strip()}"
    with Terminal(desk.ctx, command, desk.project) as term:
        term.expect("ready")
        term.type(f"\x1b[200~{path}\x1b[201~")
        term.expect(f"size {size} .")
        assert term.wait() == 0


def test_only_a_paste_of_nothing_but_a_path_brings_a_file(tmp_path):
    (path := tmp_path / "a b.png").write_bytes(PNG[:20])
    name, receiver = os.fsencode(path), ImageReceiver()
    for keys in (name, b"\x1b[200~see " + name + b"\x1b[201~"):
        assert with_images(keys) == keys
    for form in (name.replace(b" ", b"\\ "), b"file://" + name.replace(b" ", b"%20")):
        sent = with_images(b"x\x1b[200~" + form + b"\x1b[201~y")
        pieces = (receiver.keys(bytes([b]), lambda _, image: f"/{len(image)}") for b in sent)
        assert b"".join(pieces) == b"x\x1b[200~/20\x1b[201~y"
