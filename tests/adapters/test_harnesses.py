"""The adapters, against the real coding agents, which get a temporary home and no network."""

import json
import platform
import shlex
import threading
from socketserver import ThreadingUnixStreamServer

import pytest

from harness import npm
from harness.dialects import DIALECTS
from harness.provider import Raw, Say, _Handler

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(600)]

CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
# Their install scripts, which would link these, are not run.
PROGRAMS = {
    "claude-code": f"@anthropic-ai/claude-code-linux-{CPU}/claude",
    "codex": ".bin/codex",
    "gemini": ".bin/gemini",
    "opencode": f"opencode-linux-{CPU}/bin/opencode",
    "pi": ".bin/pi",
}


def write(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(value if isinstance(value, str) else json.dumps(value))


def adapted(ctx, name):
    """A project that the user has adapted, and has told the coding agent to trust."""
    project = ctx.folder()
    ctx.ok(f"git init -q; ctx init --yes; ctx adapt {name}", cwd=project)
    trusted = {"hasTrustDialogAccepted": True, "enabledMcpjsonServers": ["cortexfs"]}
    write(ctx.home / ".claude.json", {"projects": {str(project): trusted}})
    write(ctx.home / ".gemini/trustedFolders.json", {str(project): "TRUST_FOLDER"})
    write(ctx.home / ".codex/config.toml", f'[projects."{project}"]\ntrust_level = "trusted"\n')
    return project


def offline(ctx, project, name, words, before="", env=None):
    script = f"{before}\n{npm.modules('harnesses') / PROGRAMS[name]} {words} 2>&1"
    cage = "bwrap --dev-bind / / --unshare-net --unshare-pid --proc /proc --die-with-parent"
    env = {"npm_config_offline": "true"} | (env or {})
    return ctx.ok(f"{cage} bash -c {shlex.quote(script)}", cwd=project, env=env, timeout=240)


@pytest.mark.parametrize(
    "name,state",
    [
        ("claude-code", "Connected"),
        ("codex", "enabled"),
        ("gemini", "Connected"),
        ("opencode", "connected"),
    ],
)
def test_the_coding_agent_lists_our_server(ctx, name, state):
    listed = offline(ctx, adapted(ctx, name), name, "mcp list")
    assert any("cortexfs" in line and state in line for line in listed.splitlines()), listed


class Model(_Handler):
    """It runs one failing command, and then ends its turn."""

    disable_nagle_algorithm = False

    def do_POST(self):
        text = self.rfile.read(int(self.headers["content-length"])).decode()
        self.server.requests.append(text)
        calls = self.server.call[0] in text and "no-such-folder" not in text
        say = Say(calls=[self.server.call]) if calls else Say("Done.")
        if self.server.dialect.name == "openai-responses":
            say.usage = None  # Codex wants a total beside the counts.
        self._send(Raw(200, self.server.dialect.stream(say), {"content-type": "text/event-stream"}))

    def do_GET(self):
        self._send(Raw(404, b""))


URL, FAILING = "http://127.0.0.1:8080", "ls no-such-folder"
CODEX_MODEL = f'{{name="m",base_url="{URL}/v1",wire_api="responses"}}'
OPENCODE_MODEL = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{URL}/v1"}}
PI_MODEL = {"baseUrl": f"{URL}/v1", "api": "openai-completions", "apiKey": "none"}
# The API format, the call, the arguments and the variables.
SESSIONS = {
    "claude-code": (
        "anthropic",
        ("Bash", {"command": FAILING}),
        "-p go --allowedTools Bash",
        {"ANTHROPIC_BASE_URL": URL, "ANTHROPIC_API_KEY": "none"},
    ),
    "codex": (
        "openai-responses",
        ("exec_command", {"cmd": FAILING}),
        "exec --dangerously-bypass-hook-trust -m m -c model_provider=m"
        f" -c 'model_providers.m={CODEX_MODEL}' go",
        {},
    ),
    "gemini": (
        "gemini",
        ("run_shell_command", {"command": FAILING}),
        "-m gemini-2.5-flash --allowed-tools run_shell_command -p go",
        {"GOOGLE_GEMINI_BASE_URL": URL, "GEMINI_API_KEY": "none"},
    ),
    "opencode": (
        "openai-chat",
        ("bash", {"command": FAILING, "description": "List."}),
        "run -m m/m go",
        {
            "OPENCODE_CONFIG_CONTENT": json.dumps(
                {"provider": {"m": OPENCODE_MODEL | {"models": {"m": {}}}}}
            )
        },
    ),
    "pi": ("openai-chat", ("bash", {"command": FAILING}), "--model m/m -p go", {}),
}


@pytest.mark.parametrize("name", SESSIONS)
def test_a_session_gets_the_brief_and_the_skills_and_its_failure_is_recorded(ctx, name):
    dialect, call, words, env = SESSIONS[name]
    project = adapted(ctx, name)
    ctx.ok("ctx handoff write --done lexer --next 'fix the zeppelin'", cwd=project)
    models = {"providers": {"m": PI_MODEL | {"models": [{"id": "m"}]}}}
    write(ctx.home / ".pi/agent/models.json", models)
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    write(ctx.home / ".gemini/settings.json", login)
    with ThreadingUnixStreamServer(path := f"{ctx.base}/{name}.sock", Model) as server:
        server.dialect, server.call, server.requests = DIALECTS[dialect], call, []
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        relay = f"socat TCP-LISTEN:8080,bind=127.0.0.1,fork UNIX-CONNECT:{path} >/dev/null 2>&1 &"
        printed = offline(ctx, project, name, words, relay, env)
        server.shutdown()
    sent = "".join(server.requests)
    wanted = ("fix the zeppelin", "## Shared memory", "undo in git without losing")
    assert [text for text in wanted if text not in sent] == [], printed
    assert "No such file" in sent, printed
    events = ctx.ok(f"cat $R/home/$UID/agent/{name}/session/*/events.jsonl")
    assert events.count(FAILING) == 1 and "No such file" in events
