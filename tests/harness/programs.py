"""The real coding agents on a user's PATH, and scripted providers for them on loopback."""

import platform
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import npm
from harness.open_vendor import OpenVendor
from harness.provider import Say

CPU = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
KEY = "sk-the-real-key-of-the-provider"
COMMAND = "env > ran.txt; curl -s http://elsewhere.example; true"
DONE = "All is finished."
HEADLESS = {
    "claude": "-p 'fix the zeppelin'",
    "codex": "exec 'fix the zeppelin'",
    "opencode": "run 'fix the zeppelin'",
    "aider": f"--yes-always -m 'fix the zeppelin' --auto-test --test-cmd '{COMMAND}' a.txt",
}
USER_FILES = {
    ".claude/CLAUDE.md": "The user likes tabs.",
    ".codex/AGENTS.md": "The user likes tabs.",
    **dict.fromkeys(
        (".claude/skills/brew-tea/SKILL.md", ".agents/skills/brew-tea/SKILL.md"),
        "---\nname: brew-tea\ndescription: Brew some tea.\n---\nBoil water.",
    ),
}


# What each shows when it is ready, and the command that ends it.
AT_TERMINAL = [
    ("claude", "❯", "/exit"),
    ("codex", "›", "/quit"),
    ("opencode", "Ask anything", "/exit"),
    ("aider", "\n>", "/exit"),
]


@pytest.fixture(scope="module")
def vendors(ctx):
    """A provider for each driver, and the four programs on the user's PATH."""
    modules, script = (
        npm.modules("harnesses"),
        Path(__file__).parents[2] / "packaging/pip-program.sh",
    )
    programs = {
        "claude": modules / f"@anthropic-ai/claude-code-linux-{CPU}/claude",
        "codex": modules / ".bin/codex",
        "opencode": modules / f"opencode-linux-{CPU}/bin/opencode",
        "aider": subprocess.check_output(["sh", script, "aider"], text=True).strip(),
    }
    (folder := ctx.home / ".local/bin").mkdir(parents=True)
    for name, path in programs.items():
        (folder / name).symlink_to(path)
    ctx.env["PATH"] = f"{folder}:{ctx.env['PATH']}"
    for name, text in USER_FILES.items():
        (ctx.home / name).parent.mkdir(parents=True, exist_ok=True)
        (ctx.home / name).write_text(text)
    with ExitStack() as stack:
        drivers = ("anthropic", "openai-responses", "openai-chat")
        found = {name: stack.enter_context(OpenVendor(name, KEY)).add_to(ctx) for name in drivers}
        for vendor in found.values():
            (vendor.controls / "price").write_text("input=1000\noutput=1000\n")
        ctx.ok("ctx set model/helper debug/echo")
        yield found


def new_project(ctx):
    project = ctx.folder()
    commit = "git -c user.name=u -c user.email=u@localhost commit -qm first"
    ctx.ok(f"git init -q; echo old > a.txt; git add .; {commit}", cwd=project)
    ctx.ok("ctx handoff write --done lexer --next 'patch the airship'", cwd=project)
    return project


def script(vendor, name, said):
    """Give these replies to the main conversation, and a word to any other, such as a title's."""
    vendor.requests.clear()
    is_main = lambda body: name == "aider" or body.get("tools")  # noqa: E731
    vendor.respond = lambda body: said.pop(0) if said and is_main(body) else Say("Title")


def enter(terminal, text):
    terminal.type(text)
    terminal.expect(text)
    terminal.settle()  # A key that follows at once would count as part of a paste.
    terminal.type("\r")
