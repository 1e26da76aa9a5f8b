"""One scripted conversation of each coding agent, with and without `ctx run`, request by request.

The brief and the path of the home are taken out first. Any other difference must have a reason
below. docs/run.md lists them all.
"""

import json
import re
import socket

import pytest

from harness.open_vendor import OpenVendor
from harness.program_calls import CONTINUE, START, shell_call
from harness.programs import DONE, KEY, new_project, script
from harness.provider import Say

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]

MODELS = {
    "claude": ("anthropic", "claude-sonnet-5"),
    "codex": ("openai-responses", "gpt-5"),
    "opencode": ("anthropic", "claude-sonnet-5"),
}
# These differ between any two runs.
RANDOM = re.compile(
    r"[0-9a-f]{8}-[0-9a-f-]{27}|[0-9a-f]{32,}|\b(call|toolu|msg|fco?|rs|ses)_[\w-]+"
    r"|(Chunk ID|Wall time): [\w.]+|\d{10,}(\.\d+)?"
)
REASONS = {
    "the memory tools": r"^\+.*(mcp__cortexfs|\.tools\[cortexfs_)",
    "Codex's tools for any MCP server": r"^\+\.tools\[(list|read)_mcp_resource",
    "no web search without the network": r"^-.*(: WebSearch$|\.tools\[\]\.(type: web_search|ext))",
    "Codex's analytics are off": r"\.analytics_enabled: ",
    "the file of the brief": r"^\+.*Instructions from: /tmp/cortexfs/memory.md$",
    "the notice of read-only hooks": r"^\+.*: Git hooks and the settings of editors",
    "Claude Code's first line when text is appended": r"^.\.system.*: You are .*Claude Agent SDK",
    "opencode's name for our provider": r"The exact model ID is (ctx|anthropic)/",
    "opencode takes either copy of a skill": r"<location>.*/skills/brew-tea/",
}
BRIEF = re.compile(r"<recalled-memory>.*?</recalled-memory>", re.DOTALL)


def at_home(name, vendor, model, proxy):
    """Return the variables and flags with which a user would reach that provider directly."""
    # Whatever else the program tries to reach meets a closed port on loopback.
    env = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY", "https_proxy", "http_proxy"), proxy)
    env |= dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1")
    if name == "claude":
        env |= {"ANTHROPIC_BASE_URL": vendor.url.removesuffix("/v1"), "ANTHROPIC_API_KEY": KEY}
        env |= {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "ANTHROPIC_MODEL": model}
        return env, "--allowedTools=Bash"
    if name == "codex":
        provider = f'{{name="p",base_url="{vendor.url}",env_key="K"}}'
        flags = f"-m {model} -s danger-full-access -c approval_policy=never -c model_provider=p"
        return env | {"K": KEY}, f"{flags} -c 'model_providers.p={provider}'"
    options = {"baseURL": vendor.url, "apiKey": KEY}
    config = {"provider": {"anthropic": {"options": options}}, "model": f"anthropic/{model}"}
    config["small_model"] = config["model"]
    return env | {"OPENCODE_CONFIG_CONTENT": json.dumps(config)}, ""


def facts(value, path=""):
    """Yield each line of text and each other value of a request, after the place where it is."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from facts(item, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            label = isinstance(item, dict) and (item.get("name") or item.get("role"))
            yield from facts(item, f"{path}[{label or ''}]")
    elif path.endswith("-metadata"):
        yield from facts(json.loads(value), path)
    else:
        for line in filter(str.strip, BRIEF.sub("", str(value)).splitlines()):
            yield f"{path}: {RANDOM.sub('#', line)}"


@pytest.mark.parametrize("name", MODELS)
def test_every_difference_from_a_run_at_home_has_a_reason(ctx, vendors, name):
    (driver, model), project = MODELS[name], new_project(ctx)
    with OpenVendor(driver, KEY, [model]) as vendor, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        vendor.add_to(ctx, f"preset={driver.partition('-')[0]}")
        ctx.ok(f"ctx provider refresh {vendor.name}")

        def talk(command, env):
            script(vendor, name, [shell_call(name, "cat a.txt"), Say(DONE), Say("Again.")])
            for words in (f"{START[name]} go", f"{CONTINUE[name]} more"):
                ctx.ok(f"{command} {words}", cwd=project, env=env, timeout=400)
            sent = json.dumps([body for body in vendor.requests if body.get("tools")])
            homes = f"{re.escape(str(ctx.home))}(?=/\\.)|/home/agent"
            return [set(facts(body)) for body in json.loads(re.sub(homes, "~", sent))]

        inside = talk(f"ctx run -s same-{name} --model {vendor.model} {name}", {})
        env, flags = at_home(name, vendor, model, f"http://127.0.0.1:{closed.getsockname()[1]}")
        outside = talk(f"{name} {flags}", env)
    assert len(inside) == len(outside) == 3
    differences = set()
    for ours, theirs in zip(inside, outside, strict=True):
        differences |= {f"+{fact}" for fact in ours - theirs}
        differences |= {f"-{fact}" for fact in theirs - ours}
    known = re.compile("|".join(REASONS.values()))
    assert sorted(fact[:300] for fact in differences if not known.search(fact)) == []
