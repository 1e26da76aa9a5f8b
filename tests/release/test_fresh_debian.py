"""From the manual's installation to a day of tasks, as a plain user of a fresh Debian 13."""

import json
import os
import re
import shutil
import subprocess

import pytest

from harness import npm
from harness.conda import conda_python
from harness.debian import fresh_debian
from harness.machine import CHECKOUT
from harness.open_vendor import OpenVendor
from harness.programs import CPU, KEY
from harness.provider import Say, tsh

pytestmark = [
    pytest.mark.packages,
    pytest.mark.timeout(1200),
    pytest.mark.skipif(os.getuid() != 0, reason="making a root needs root"),
]
PROJECT = """git config --global user.name u; git config --global user.email u@example.org
    git init -q; echo flaky > test.txt; printf 'test:\\n\\tgrep fixed test.txt\\n' > Makefile
    git add .; git commit -qm first"""
EDITOR = "sed -i '/^+fixed/a say why'"


def respond(body):
    """Have Claude Code and coder fix the test, and Codex break it."""
    tools, said = {tool.get("name") for tool in body.get("tools", ())}, json.dumps(body["messages"])
    if "Bash" in tools:
        steps = [("Bash", {"command": "echo fixed by claude >> test.txt"})]
        steps += [("Bash", {"command": "echo it raced >> test.txt"})] * ("say why" in said)
    elif "exec_command" in tools:
        steps = [("exec_command", {"cmd": "echo broken >> test.txt"})]
    elif "tsh" in tools and "document the new flag" in said:
        steps = [tsh("user.ask", question="Deprecate it, or remove it?")]
        steps.append(tsh("fs.write", path="NEWS", content="deprecated\n"))
    else:
        steps = [tsh("shell.exec", cmd="echo fixed by coder >> test.txt")] * ("tsh" in tools)
    done = said.count('"tool_result"')
    return Say(calls=[steps[done]]) if done < len(steps) else Say("Done.")


def block_after(page, words):
    text = (CHECKOUT / page).read_text()
    return re.search(r"^```\w+\n(.*?)^```", text[text.index(words) :], re.MULTILINE | re.DOTALL)[1]


@pytest.fixture
def user():
    """A user who has the release's wheels, Claude Code, Codex and make."""
    with fresh_debian("trixie") as user:
        user.ok("sudo apt-get update; sudo apt-get install make; mkdir bin project")
        build = ["sh", "packaging/wheels.sh", user.disk / "wheels", conda_python("3.13")]
        subprocess.run(build, cwd=CHECKOUT, check=True)
        modules = npm.modules("harnesses")
        shutil.copy(modules / f"@anthropic-ai/claude-code-linux-{CPU}/claude", user.disk / "bin")
        (codex,) = modules.glob(f"@openai/codex-linux-{CPU}/vendor/*/bin/codex")
        shutil.copy(codex, user.disk / "bin")
        yield user


def test_a_user_with_no_compiler_installs_it_and_takes_the_attempt_that_passes(user):
    user.ok(block_after("docs/installing.md", "## Without a compiler"), timeout=600)
    user.ok("! command -v cc gcc clang")
    user.work /= "project"
    user.ok(PROJECT)
    start = block_after("docs/first-day.md", "## Start several tasks")
    with OpenVendor("anthropic", KEY) as vendor:
        vendor.respond = respond
        user.ok(f"K={KEY} ctx provider add anthropic --base-url {vendor.url} --key-from-env K")
        user.ok(f"{start}echo mine > mine; git add mine; git commit -qm mine")
        looked = user.sh(block_after("docs/first-day.md", "## See what needs you"), timeout=600)
        assert "Deprecate it, or remove it?" in looked.stdout
        rows = map(json.loads, user.ok("ctx task ls --json").splitlines())
        assert {row["name"]: (row["state"], row["check"], row["merges"]) for row in rows} == {
            "docs": ("done", None, "clean"),
            "flaky-1": ("done", "passed", "clean"),
            "flaky-2": ("done", "failed", "clean"),
            "flaky-3": ("done", "passed", "clean"),
        }
        user.ok("ctx task reply flaky-1; ctx task wait flaky-1", env={"EDITOR": EDITOR})
    user.ok(block_after("docs/first-day.md", "## Take what passes"))
    assert user.ok("cat test.txt NEWS mine; ctx task ls").splitlines() == [
        *("flaky", "fixed by claude", "it raced"),
        *("deprecated", "mine"),
    ]
    with user.popen("ctx web --json & read; kill $!", stdin=subprocess.PIPE) as web:
        url = json.loads(web.stdout.readline())["url"]
        assert "<title>" in subprocess.check_output(["curl", "-fs", url], text=True)
    user.ok("ctx down; ! grep fuse.cortexfs /proc/mounts")
