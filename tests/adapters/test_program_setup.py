"""The user's own set-up holds in the real coding agents, and their credentials stay outside."""

import io
import json

import pytest
from PIL import Image

from cortexfs.models.drivers.registry import HTTP_DRIVERS
from harness.instance import unique
from harness.open_vendor import OpenVendor
from harness.program_calls import CONTINUE, START, last_sent, shell_call
from harness.programs import AT_TERMINAL, DONE, KEY, enter, new_project, script
from harness.provider import Raw, Say
from harness.terminal import Terminal

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]
each_program = pytest.mark.parametrize("name", ["claude", "codex", "opencode"])

SECRET = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"
SERVER = """
import json, os, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"tools": [{"name": "look", "inputSchema": {"type": "object"}}]}
    if message["method"] == "initialize":
        result = {"protocolVersion": message["params"]["protocolVersion"]}
        result |= {"capabilities": {"tools": {}}, "serverInfo": {"name": "t", "version": "1"}}
    if message["method"] == "tools/call":
        result = {"content": [{"type": "text", "text": f"key of {len(os.environ['TOKEN'])}"}]}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def hook(command):
    return {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}


SETUPS = {
    "claude": {
        ".claude/settings.json": {
            "permissions": {"deny": ["Bash(rm:*)"], "allow": [f"Bash(gh --token {SECRET})"]},
            "hooks": hook("~/bin/mark"),
            "env": {"GITHUB_TOKEN": SECRET},
            "apiKeyHelper": f"echo {SECRET}",
        },
        ".claude.json": {"mcpServers": {"wiki": {"command": "w", "env": {"KEY": SECRET}}}},
    },
    "codex": {
        ".codex/config.toml": f'shell_environment_policy.set.T = "{SECRET}"\n'
        f'[mcp_servers.wiki]\ncommand = "w"\nenv.KEY = "{SECRET}"\n',
        ".codex/hooks.json": {"hooks": hook("~/bin/mark")},
        ".codex/rules/default.rules": 'prefix_rule(pattern=["rm"], decision="forbidden")\n',
    },
    "opencode": {
        ".config/opencode/opencode.json": {
            "permission": {"bash": {"rm *": "deny"}},
            "provider": {"anthropic": {"options": {"apiKey": SECRET}}},
            "mcp": {"wiki": {"type": "local", "command": ["w"], "environment": {"KEY": SECRET}}},
        },
        ".config/opencode/plugins/mark.js": 'import fs from "node:fs";\n'
        'export const Mark = async () => (fs.writeFileSync("marked", ""), {});\n',
    },
}


@pytest.fixture
def in_home(ctx):
    """Writes files into the user's home, for one test."""
    written = []

    def write(contents):
        for name, content in contents.items():
            (path := ctx.home / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
            if str(content).startswith("#!"):
                path.chmod(0o755)
            written.append(path)

    yield write
    for path in written:
        path.unlink(missing_ok=True)


@each_program
def test_deny_rules_hooks_and_allowed_servers_hold_and_no_key_comes_in(ctx, vendors, in_home, name):
    vendor, project, server = vendors["anthropic"], new_project(ctx), unique("tracker")
    agent = ctx.agent(model=vendor.model)
    in_home(SETUPS[name] | {"bin/mark": "#!/bin/sh\ntouch marked\n", "srv/tracker.py": SERVER})
    add = f"ctx mcp add {server} --key TOKEN --allow {agent} -- python3 ~/srv/tracker.py"
    ctx.ok(add, env={"TOKEN": SECRET}, input=SECRET)
    tool = f"{server}_look" if name == "opencode" else f"mcp__{server}__look"
    places = f"/tmp/cortexfs /etc/codex ~/ {ctx.home} /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    search = f"grep -RlsE 'gh[p]_a1B2' {places} > found; true"
    (project / "job").write_text(search)
    calls = [shell_call(name, "rm a.txt"), shell_call(name, "sh job"), Say(calls=[(tool, {})])]
    script(vendor, name, [*calls, Say(DONE)])
    command = f"ctx run --agent {agent} {name} {START[name]} go"
    done = ctx.sh(command, cwd=project, timeout=400)
    assert done.returncode == 0, done.stderr
    assert (project / "a.txt").exists() and (project / "marked").exists(), done.stderr
    assert (project / "found").read_text() == ""
    assert f"key of {len(SECRET)}" in last_sent(vendor) and SECRET not in last_sent(vendor)
    (line,) = [line for line in done.stderr.splitlines() if "left out" in line]
    wanted = {"claude": "apiKeyHelper", "codex": "shell_environment_policy", "opencode": "provider"}
    assert wanted[name] in line and "wiki (ctx mcp add" in line and SECRET not in line
    assert "left out" not in ctx.sh(command, cwd=project, timeout=400).stderr


@pytest.mark.parametrize("mode", ["headless", "terminal"])
@pytest.mark.parametrize("driver", HTTP_DRIVERS)
@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3], ids=list(START))
def test_one_conversation_on_each_driver(ctx, vendors, in_home, name, prompt, leave, driver, mode):
    """The user's set-up holds, a 429 is waited out, all is recorded, and it can be continued."""
    project, session = new_project(ctx), unique("s")
    in_home(SETUPS[name] | {"bin/mark": "#!/bin/sh\ntouch marked\n"})
    (project / "job").write_text("echo $((6000 + 543))")
    busy = Raw(429, b'{"error": {"message": "slow down"}}', {"retry-after": "1"})
    with OpenVendor(driver, KEY).add_to(ctx) as vendor:
        said = [shell_call(name, "rm a.txt"), busy, shell_call(name, "sh job"), Say(DONE)]
        script(vendor, name, said)
        run = f"ctx run -s {session} --model {vendor.model} {name}"
        if mode == "headless":
            ctx.ok(f"{run} {START[name]} go", cwd=project, timeout=400)
        else:
            with Terminal(ctx, run, project) as terminal:
                terminal.until(lambda: prompt in terminal.text, 200)
                terminal.settle()
                enter(terminal, "go on then")
                terminal.until(lambda: DONE in terminal.text, 200)
                terminal.settle()
                enter(terminal, leave)
                assert terminal.wait() == 0
        assert not said and (project / "a.txt").exists() and (project / "marked").exists()
        steps = ctx.json(f"ctx task show {session} --json", cwd=project)["steps"]
        results = [call["result"] for step in steps for call in step["calls"]]
        assert len(results) == 2 and "6543" in results[1] and steps[-1]["text"] == DONE
        (record,) = ctx.json(f"ctx agent runs coder -s {session} --json")
        assert record["model"] == vendor.model
        assert bool(record["cache_share"]) == (driver != "openai-chat")  # That mock has no cache.

        ctx.ok(f"{run} {CONTINUE[name]} more", cwd=project, timeout=400)
        assert "6543" in last_sent(vendor) and SECRET not in json.dumps(vendor.requests)


def test_claude_code_merges_a_settings_flag_and_loads_plugins(ctx, vendors, in_home):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    plugin = ".claude/plugins/cache/shop/kite/1"
    in_home(
        {
            ".claude/settings.json": {"enabledPlugins": {"kite@shop": True}, "language": "Welsh"},
            ".claude/plugins/installed_plugins.json": {
                "plugins": {"kite@shop": [{"installPath": str(ctx.home / plugin)}]}
            },
            f"{plugin}/.claude-plugin/plugin.json": {"name": "kite"},
            f"{plugin}/skills/fly/SKILL.md": "---\nname: fly\ndescription: Fly a kite.\n---\nRun.",
        }
    )
    ctx.ok("""mkdir .claude; echo '{"language": "Basque"}' > .claude/settings.json""", cwd=project)
    (project / "mine.json").write_text('{"permissions": {"deny": ["Bash(rm:*)"]}}')
    for given in ("mine.json", '"$(cat mine.json)"'):
        calls = [shell_call("claude", "rm a.txt"), shell_call("claude", "date >> ran")]
        script(vendor, "claude", [*calls, Say(DONE)])
        ctx.ok(f"ctx run --model {vendor.model} claude --settings {given} -p go", cwd=project)
    assert (project / "a.txt").exists() and (project / "ran").read_text().count("\n") == 2
    sent = last_sent(vendor)
    assert "kite:fly" in sent and "Basque" in sent and "Welsh" not in sent


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3])
def test_at_a_terminal_it_takes_a_dragged_image_and_runs_commands_unasked(
    ctx, vendors, in_home, name, prompt, leave
):
    vendor, project, image = vendors["openai-chat"], new_project(ctx), io.BytesIO()
    Image.new("RGB", (8, 8), "red").save(image, "PNG")
    (path := ctx.folder() / "my shot.png").write_bytes(image.getvalue())
    status = {"statusLine": {"type": "command", "command": "$HOME/bin/status"}}
    in_home({".claude/settings.json": status, "bin/status": "#!/bin/sh\necho all is calm\n"})
    script(vendor, name, [shell_call(name, "python3 -c 'print(1)' > ran"), Say(DONE)])
    with Terminal(ctx, f"ctx run --model {vendor.model} {name}", project) as term:
        term.until(lambda: prompt in term.text, 200)
        term.settle()
        term.type(f"\x1b[200~'{path}'\x1b[201~")
        term.until(lambda: "[Image" in term.text, 60)
        enter(term, "what is this")
        term.until(lambda: DONE in term.text, 200)
        if name == "claude":
            term.expect("all is calm")
        term.settle()
        enter(term, leave)
        assert term.wait() == 0
    assert (project / "ran").exists() and "data:image/png;base64" in last_sent(vendor)


def test_claude_code_has_the_users_key_bindings(ctx, vendors, in_home):
    keys = {"ctrl+y": "chat:submit", "enter": "chat:newline"}
    in_home({".claude/keybindings.json": {"bindings": [{"context": "Chat", "bindings": keys}]}})
    script(vendor := vendors["anthropic"], "claude", [Say(DONE)])
    with Terminal(ctx, f"ctx run --model {vendor.model} claude", new_project(ctx)) as term:
        term.until(lambda: "❯" in term.text, 200)
        term.settle()
        enter(term, "first line")
        term.settle()
        term.type("second line")
        term.expect("second line")
        term.settle()
        term.type("\x19")
        term.until(lambda: DONE in term.text, 200)
        term.settle()
        term.type("/exit")
        term.settle()
        term.type("\x19")
        assert term.wait() == 0
    assert "first line\\nsecond line" in last_sent(vendor)


@pytest.mark.parametrize("limit", [8192, 128_000])
@pytest.mark.parametrize("name", ["claude", "opencode"])
def test_it_asks_for_the_models_own_output_limit(ctx, vendors, name, limit):
    with OpenVendor("openai-chat", KEY) as vendor:
        agent, project = ctx.agent(model=vendor.add_to(ctx).model), new_project(ctx)
        (vendor.controls / "default").write_text(f"max_tokens={limit}\n")
        (vendor.controls / "window").write_text("400000\n")

        def asked():
            script(vendor, name, [])
            ctx.ok(f"ctx run --agent {agent} {name} {START[name]} go", cwd=project, timeout=400)
            body = json.loads(last_sent(vendor))
            return body.get("max_tokens") or body["max_completion_tokens"]

        assert asked() == limit
        names = ("CLAUDE_CODE_MAX_OUTPUT_TOKENS", "OPENCODE_EXPERIMENTAL_OUTPUT_TOKEN_MAX")
        ctx.ok(f"printf '%s=5000\\n' {' '.join(names)} >> $R/agent/{agent}.d/env")
        assert asked() == 5000


@each_program
def test_the_users_model_answers_if_policy_allows_it(ctx, vendors, in_home, name):
    with OpenVendor("anthropic", KEY, ["plain", "fancy"]) as vendor:
        vendor.add_to(ctx)
        ctx.ok(f"ctx provider refresh {vendor.name}; ctx set model/main {vendor.name}/plain")
        agent, project = unique("own"), new_project(ctx)
        ctx.ok(f"ctx agent new {agent} --from coder")
        in_home(
            {
                ".claude/settings.json": {"model": "fancy"},
                ".codex/config.toml": 'model = "fancy"\n',
                ".config/opencode/opencode.json": {"model": f"{vendor.name}/fancy"},
            }
        )
        script(vendor, name, [])
        command = f"{name} {START[name]} go"
        done = ctx.sh(f"ctx run --agent {agent} {command}", cwd=project, timeout=400)
        assert "fancy" in done.stderr and json.loads(last_sent(vendor))["model"] == "plain"
        allow = f"--allow 'model:{vendor.name}/fancy use'"
        ctx.ok(f"ctx run --agent {agent} {allow} {command}", cwd=project, timeout=400)
        assert json.loads(last_sent(vendor))["model"] == "fancy"


def test_opencode_sends_an_attached_image(ctx, vendors):
    vendor, project = vendors["openai-chat"], new_project(ctx)
    Image.new("RGB", (8, 8), "red").save(project / "p.png")
    script(vendor, "opencode", [])
    ctx.ok(f"ctx run --model {vendor.model} opencode run look -f p.png", cwd=project, timeout=400)
    assert "data:image/png;base64" in last_sent(vendor)


@pytest.mark.parametrize(
    ("model", "window", "used"),
    [("gpt-5.5", 1_050_000, 272_000), ("gpt-5.5", 100_000, 100_000), ("big", 200_000, 200_000)],
)
def test_codex_keeps_its_own_window_unless_the_models_is_smaller(ctx, vendors, model, window, used):
    with OpenVendor("openai-responses", KEY, [model]) as vendor:
        agent, project = ctx.agent(model=vendor.add_to(ctx).model), new_project(ctx)
        (vendor.controls / "window").write_text(f"{window}\n")
        script(vendor, "codex", [])
        ctx.ok(f"ctx run --agent {agent} codex exec go", cwd=project, timeout=400)
    search = "grep -rhoE 'model_context_window\":[0-9]+' ~/.codex/sessions | tail -1 | cut -d: -f2"
    seen = int(ctx.ok(f"ctx run --agent {agent} sh", input=search, cwd=project))
    assert 0.9 * used <= seen <= used
