"""The commands of the README and the guide, run in order as they are printed."""

import re
from pathlib import Path

import pytest

from harness.instance import BIN
from harness.provider import Provider, Say, tsh

CHECKOUT = Path(__file__).parents[2]
# The real programs do this under `./run test --harnesses`.
PROGRAM = """#!/bin/sh
curl -fs "$ANTHROPIC_BASE_URL/v1/messages" -H "x-api-key: $ANTHROPIC_API_KEY$ANTHROPIC_AUTH_TOKEN" \
  -d '{"model": "main", "max_tokens": 9, "messages": [{"role": "user", "content": "hi"}]}' >&2
echo "fixed by $(basename "$0")" >> test.txt
"""


def respond(body):
    first = next(str(m["content"]) for m in body["messages"] if m["role"] == "user")
    results = [m["content"] for m in body["messages"] if m["role"] == "tool"]
    if "document the new flag" in first:
        steps = [tsh("user.ask", question="Deprecate it, or remove it?")]
        steps.append(tsh("fs.write", path="NEWS", content="".join(results)))
    elif "fix the flaky test" in first:
        steps = [tsh("shell.exec", cmd="echo fixed by coder >> test.txt")]
    else:
        steps = [tsh("shell.exec", cmd="echo hello > greeting")]
    if "tools" in body and len(results) < len(steps):
        return Say(calls=[steps[len(results)]])
    return Say("Done.")


def blocks_of(page):
    text = (CHECKOUT / page).read_text().replace("/ctx/", "$R/")
    return re.findall(r"^```bash\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


@pytest.fixture
def user(fresh):
    """A user with a project, a provider, and stand-ins for two coding agents."""
    (programs := fresh.home / ".local/bin").mkdir(parents=True)
    for name in ("claude", "codex"):
        (programs / name).write_text(PROGRAM)
        (programs / name).chmod(0o755)
    fresh.env["PATH"] = f"{programs}:{fresh.env['PATH']}"
    fresh.ok("""git config --global user.name u; git config --global user.email u@example.org
        git init -q; echo flaky > test.txt; printf 'test:\\n\\tgrep fixed test.txt\\n' > Makefile
        git add .; git commit -qm first""")
    with Provider() as server:
        server.respond = respond
        fresh.ok(f"ctx provider add lab --base-url {server.url} --model m")
        yield fresh


def test_the_day_of_the_readme_works(user):
    (day,) = blocks_of("README.md")
    assert len(re.findall(r"flaky-\d +\w+ +done +passed", user.ok(day))) == 6
    assert (user.work / "test.txt").read_text() == "flaky\nfixed by claude\n"


def test_the_guide_works(user):
    provider, start, look, review, take, repl = blocks_of("docs/first-day.md")
    adding, asking = provider.splitlines()
    assert (adding, user.ok(asking)) == ("ctx provider add openai", "Done.\n")
    assert user.ok(start) == "flaky-1\nflaky-2\nflaky-3\ndocs\n"
    assert "Deprecate it, or remove it?" in user.ok(look)
    assert "+fixed by claude" in user.ok(review)
    user.ok(take)
    assert (user.work / "test.txt").read_text() == "flaky\n" + "fixed by claude\n" * 2
    assert "deprecate it" in (user.work / "NEWS").read_text()
    assert not user.ok("ctx task ls --json")
    user.ok(repl, input="say hello\n")
    assert (user.work / "greeting").read_text() == "hello\n"


def test_the_tour_applies_a_copy_and_shows_a_refused_host(fresh):
    script = f'set -eu; setup() {{ :; }}; BIN="{BIN}"; . packaging/tasks/tour.sh'
    printed = fresh.ok(script, cwd=CHECKOUT)
    assert "network:example.org connect" in printed
    assert re.search(r"Friday\.\n\$ ctx agent diff.*applied.*Monday\.", printed, re.DOTALL)
    assert not list(fresh.state.glob("user/*/copies/*"))
