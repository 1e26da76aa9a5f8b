"""Claude Code, Codex and opencode on a subscription, with a stand-in for the vendor on loopback.

The vendors' real hosts are never granted here.
"""

import base64
import json
import time
from urllib.parse import urlsplit

import pytest

from harness.instance import unique, wait_for
from harness.open_vendor import OpenVendor, as_json
from harness.program_calls import START, last_sent, shell_call
from harness.programs import AT_TERMINAL, DONE, enter, new_project, script
from harness.provider import Say
from harness.terminal import Terminal

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]

TOKEN = "the-token-of-a-subscription"
DRIVERS = {"claude": "anthropic", "codex": "openai-responses", "opencode": "openai-chat"}


def jwt(claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


def login_files(name, url):
    """What the program would have stored at its sign-in, and the settings that lead to `url`."""
    if name == "claude":
        login = {"accessToken": TOKEN, "refreshToken": "r", "subscriptionType": "max"}
        login |= {"expiresAt": (time.time() + 86400) * 1000, "scopes": ["user:inference"]}
        return {
            ".claude/.credentials.json": json.dumps({"claudeAiOauth": login}),
            ".claude/settings.json": json.dumps({"env": {"ANTHROPIC_BASE_URL": url}}),
        }
    if name == "opencode":
        # The address for its ChatGPT login is fixed. This one too leaves the model with no price.
        plan = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": f"{url}/v1"}}
        plan["models"] = {"gpt-5": {}}
        settings = {"provider": {"plan": plan}, "enabled_providers": ["plan"]}
        return {
            ".local/share/opencode/auth.json": json.dumps({"plan": {"type": "api", "key": TOKEN}}),
            ".config/opencode/opencode.json": json.dumps(settings | {"model": "plan/gpt-5"}),
        }
    account = {"chatgpt_plan_type": "plus", "chatgpt_account_id": "a"}
    tokens = {"id_token": jwt({"https://api.openai.com/auth": account}), "account_id": "a"}
    tokens |= {"access_token": TOKEN, "refresh_token": "r"}
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return {
        ".codex/auth.json": json.dumps({"tokens": tokens, "last_refresh": now}),
        ".codex/config.toml": f'model = "gpt-5"\nchatgpt_base_url = "{url}"\nmodel_provider = "s"\n'
        "features.apps = false\nfeatures.enable_request_compression = false\n"
        f'[model_providers.s]\nname = "s"\nbase_url = "{url}/v1"\nrequires_openai_auth = true\n',
    }


class Subscriber:
    """An agent in whose home a program has signed in."""

    def __init__(self, ctx, name, vendor):
        self.ctx, self.name, self.vendor, self.project = ctx, name, vendor, new_project(ctx)
        port = urlsplit(vendor.url).port
        self.agent = ctx.agent(f"network:localhost:{port} connect")
        ctx.ok(f"echo OPENCODE_DISABLE_MODELS_FETCH=1 >> $R/agent/{self.agent}.d/env")
        # At a terminal, Codex does not start until it knows where its account is served.
        account = {"id": "a", "account_routing_override": "NO_CONSTRAINT"}
        account["workspace_backend_origin"] = f"https://localhost:{port}"
        vendor.pages["/api/codex/accounts/check"] = as_json({"accounts": [account]})
        for path, text in login_files(name, f"http://localhost:{port}").items():
            write = f"mkdir -p $(dirname ~/{path}); cat > ~/{path}"
            ctx.ok(f"ctx run --agent {self.agent} sh -c '{write}'", input=text, cwd=self.project)
        ctx.ok(f"ctx run --agent {self.agent} --own-login {name} --version", cwd=self.project)

    def run_tasks(self, flags):
        """Start tasks, decline the vendor's real hosts, and return their rows at the end."""
        group = unique("t")
        names = self.ctx.ok(
            f"ctx task new {group} --agent {self.agent} {flags} go", cwd=self.project
        )
        for name in names.split():
            self.ctx.sh(f"ctx task wait {name}", cwd=self.project)
            self.ctx.ok(f"ctx task answer {name} no", cwd=self.project)
        self.ctx.sh(f"ctx task wait {group}", cwd=self.project, timeout=400)
        listed = self.ctx.ok(f"ctx task ls {group} --json", cwd=self.project)
        return [json.loads(line) for line in listed.splitlines()]


@pytest.fixture(params=list(DRIVERS))
def user(ctx, vendors, request):
    with OpenVendor(DRIVERS[request.param], TOKEN) as vendor:
        vendor.key_header = "authorization"
        yield Subscriber(ctx, request.param, vendor)


def test_attempts_share_one_login_and_are_counted_from_the_programs_reports(ctx, user):
    def respond(body):
        has_run = "6543" in json.dumps(body)
        return Say(DONE) if has_run else shell_call(user.name, "echo $((6000 + 543))")

    user.vendor.respond = respond
    rows = user.run_tasks(f"--with {user.name} --with {user.name}")
    assert [(row["state"], row["last_words"]) for row in rows] == [("done", DONE)] * 2
    runs = ctx.json(f"ctx agent runs {user.agent} --json", cwd=user.project)[-2:]
    assert [(run["steps"], run["tokens"]) for run in runs] == [(2, 36)] * 2
    assert all(0 < run["cost"] < 0.01 and run["is_reported"] for run in runs)
    assert "~0.00" in ctx.ok("ctx task ls --all", cwd=user.project)
    task = rows[0]["name"]
    assert "6000 + 543" in ctx.ok(f"ctx task show {task}", cwd=user.project)
    events = (ctx.session(user.agent, task) / "events.jsonl").read_text()
    assert events.count('"is_reported":true') == 2
    ctx.ok(f"ctx task reply {task} more; ctx task wait {task}", cwd=user.project, timeout=400)
    assert "6543" in last_sent(user.vendor)
    assert ctx.sh(f"grep -rl {TOKEN} $R/home $R/agent").stdout == ""


def test_a_limit_ends_it(ctx, user):
    user.vendor.respond = lambda body: shell_call(user.name, f"sleep 0.3; echo {unique('x')}")
    (row,) = user.run_tasks(f"--with {user.name} --limit steps=3")
    assert row["state"] == "failed" and "steps=3" in row["last_words"]


def test_the_prompt_and_the_answer_come_from_its_hooks(ctx, user):
    script(user.vendor, user.name, [shell_call(user.name, "echo $((6000 + 543))"), Say(DONE)])
    session = unique("s")
    command = f"ctx run --agent {user.agent} -s {session} {user.name} {START[user.name]}"
    ctx.ok(command, input="count the kites", cwd=user.project, timeout=400)
    steps = ctx.json(f"ctx task show {session} --json", cwd=user.project)["steps"]
    assert [text for step in steps for text in step["told"]].count("count the kites") == 1
    assert "count the kites" in steps[0]["told"]
    # A model that answers at once can overtake the report of its call.
    assert DONE in [step["text"] for step in steps], steps


@pytest.mark.parametrize("user", ["opencode"], indirect=True)
def test_a_fork_does_not_count_the_calls_that_it_copies(ctx, user):
    script(user.vendor, user.name, [shell_call(user.name, "true"), Say(DONE), Say(DONE)])
    for flags in ("", "--continue --fork"):
        command = f"ctx run --agent {user.agent} opencode run {flags}"
        ctx.ok(command, input="go", cwd=user.project, timeout=400)
    runs = ctx.json(f"ctx agent runs {user.agent} --json", cwd=user.project)[-2:]
    assert [run["steps"] for run in runs] == [2, 1]


def test_each_prompt_at_a_terminal_is_stored_and_counted(ctx, user):
    script(user.vendor, user.name, [Say("Reply number one."), Say("Reply number two.")])
    session = unique("s")
    prompt, leave = next(row[1:] for row in AT_TERMINAL if row[0] == user.name)
    write = f"ctx run --agent {user.agent} sh -c 'cat > ~/.claude.json'"
    ctx.ok(write, input=json.dumps({"hasCompletedOnboarding": True}), cwd=user.project)
    with Terminal(
        ctx, f"ctx run --agent {user.agent} -s {session} {user.name}", user.project
    ) as term:
        term.until(lambda: prompt in term.text, 200)
        for text, word in (("write a poem", "one"), ("and another", "two")):
            term.settle()
            enter(term, text)
            term.until(lambda: f"Reply number {word}" in term.text, 200)  # noqa: B023
        show = f"ctx task show {session} | tail -n +3"
        wait_for(lambda: "Reply number two." in ctx.ok(show, cwd=user.project))
        term.settle()
        enter(term, leave)
        assert term.wait() == 0
    said = ["> write a poem", "Reply number one.", "> and another", "Reply number two."]
    shown = ctx.ok(show, cwd=user.project)
    places = [shown.find(text) for text in said]
    assert min(places) >= 0 and places == sorted(places), shown
    run = ctx.json(f"ctx agent runs {user.agent} --json", cwd=user.project)[-1]
    assert run["is_reported"] and run["steps"] >= 2 and run["cost"] > 0
