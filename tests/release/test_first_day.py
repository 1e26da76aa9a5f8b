"""The commands of the guide, run in order as they are printed, with a scripted model."""

import re
import signal
import urllib.request
from pathlib import Path

from harness.instance import BIN, wait_for
from harness.provider import Provider, Say
from harness.terminal import Terminal

CHECKOUT = Path(__file__).parents[2]
COMMANDS = {
    "say hello": "echo hello > greeting",
    "add the dependency": "curl -s http://index.test/",
    "start the dev server": "python3 -m http.server 3000 >/dev/null 2>&1 & until curl -s "
    "localhost:3000 >/dev/null; do sleep .1; done",
    "commit the changes": "git add -A && git commit -qm 'By the agent'",
    "fix the flaky test": "echo fixed > test.txt",
}
# The real Claude Code does this under `./run test --harnesses`.
CLAUDE = """#!/bin/sh
curl -fs "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY$ANTHROPIC_AUTH_TOKEN" \
  -d '{"model": "main", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}' > CHANGES
"""


def respond(body):
    last = body["messages"][-1]
    found = (cmd for task, cmd in COMMANDS.items() if task in str(last["content"])[:80])
    if last["role"] == "user" and "tools" in body and (cmd := next(found, None)):
        return Say(calls=[("shell_exec", {"cmd": cmd})])
    return Say("Done.")


def test_the_guide_works(fresh):
    guide = (CHECKOUT / "docs/first-day.md").read_text().replace("/ctx/", "$R/")
    blocks = re.findall(r"^```bash\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)
    provider, repl, dependency, web, commit, attempts, other, report = blocks
    (claude := fresh.home / ".local/bin/claude").parent.mkdir(parents=True)
    claude.write_text(CLAUDE)
    claude.chmod(0o755)
    fresh.env["PATH"] = f"{claude.parent}:{fresh.env['PATH']}"
    fresh.ok("git config --global user.name u; git config --global user.email u@example.org")
    fresh.ok("git init -q; echo flaky > test.txt; git add .; git commit -qm first")
    with Provider() as server:
        server.respond = respond
        own = f"add lab --base-url {server.url} --model m"
        adding, asking = provider.splitlines()
        assert adding == "ctx provider add openai"
        assert fresh.ok(f"ctx provider {own} >&2; {asking}") == "Done.\n"

        fresh.ok(repl, input="say hello\n")
        assert (fresh.work / "greeting").read_text() == "hello\n"

        with Terminal(fresh, f"set -e\n{dependency}") as terminal:
            terminal.expect("[y/N]")
            terminal.type("y\n")
            assert terminal.wait() == 0
        fresh.ok("ctx policy check coder network:index.test connect")

        start, forward = web.splitlines()
        fresh.ok(start)
        with fresh.popen(f"exec {forward}") as process:
            url = process.stdout.readline().strip()
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{url}greeting") as page:
                assert page.read() == b"hello\n"
            process.send_signal(signal.SIGINT)

        assert fresh.ok(f"{commit}git log -1 --format=%s").endswith("By the agent\n")
        assert "+fixed" in fresh.ok(attempts)
        fresh.ok(other)
        assert fresh.ok("git status -s") == " M test.txt\n?? CHANGES\n"
        assert "update the changelog" in fresh.ok(report)
        wait_for(lambda: ": fix the flaky test in" in fresh.ok("ctx inbox"))


def test_the_tour_applies_a_copy_and_shows_a_refused_host(fresh):
    script = f'set -eu; setup() {{ :; }}; BIN="{BIN}"; . packaging/tasks/tour.sh'
    printed = fresh.ok(script, cwd=CHECKOUT)
    assert "network:example.org connect" in printed
    assert re.search(r"Friday\.\n\$ ctx agent diff.*applied.*Monday\.", printed, re.DOTALL)
    assert not list(fresh.state.glob("user/*/copies/*"))
