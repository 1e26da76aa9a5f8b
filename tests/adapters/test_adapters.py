"""ctx adapt, alone and through ctx init."""

import json
import os
import tomllib
from contextlib import nullcontext
from dataclasses import replace

import pytest
import yaml

from cortexfs.adapters import installing, wanted_edits
from cortexfs.adapters.coding_agents import CODING_AGENTS
from cortexfs.adapters.settings_formats import Json
from cortexfs.service.instance import Instance

THEIRS = {
    ".md": b"\xef\xbb\xbf# Mine\r\n\r\nCaf\xe9, and no last newline",
    ".mdc": b"mine\n",
    ".js": b"// mine\n",
    ".json": b'{\n\t// mine\n\t"hooks": {"Stop": []}, "mcpServers": {"a": {}}, // b\n}',
    ".toml": b'model = "x" # mine\n[mcp_servers.a]\ncommand = "a"',
    ".yaml": b"# mine\nhooks: {}\nmcp_servers:\n    a:\n        command: a\nsince: 2020-01-01",
}


def snapshot(top):
    found = (path for path in top.rglob("*") if "state" not in path.parts)
    return {
        str(path): (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in found
    }


class UserHome:
    """A home with a project and one skill. It needs no instance."""

    def __init__(self, top):
        self.home, self.project = top / "home", top / "home/project"
        self.instance = Instance(str(top / "ctx"), "", "")
        self.project.mkdir(parents=True)
        (skill := top / f"ctx/home/{os.getuid()}/skill/deploy").mkdir(parents=True)
        (skill / "SKILL.md").write_text("Run make.")

    def plan(self, name, remove=False):
        return wanted_edits.plan(self.instance, name, str(self.project), remove=remove)

    def file(self, path):
        file = self.project / wanted_edits.full_path(path, str(self.project))
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    def fill(self, name):
        files = list(map(self.file, self.plan(name).edits))
        for file in files:
            file.write_bytes(THEIRS[file.suffix])
            file.chmod(0o640)
        return files

    def adapt(self, name, remove=False, dry_run=False):
        work = installing.Adaptation(name, str(self.project), dry_run, lambda path: nullcontext())
        return {step.path: step for step in work.run(self.plan(name, remove), remove=remove)}


@pytest.fixture
def user(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return UserHome(tmp_path)


@pytest.mark.parametrize("has_files", [False, True])
@pytest.mark.parametrize("name", CODING_AGENTS)
def test_an_adapter_merges_is_harmless_twice_and_is_undone_byte_for_byte(user, name, has_files):
    if has_files:
        user.fill(name)
    before = snapshot(user.home)
    planned = user.adapt(name, dry_run=True)
    assert snapshot(user.home) == before
    assert user.adapt(name) == planned
    outcomes = {step.outcome for step in planned.values()}
    assert outcomes == {"merged" if has_files else "created", "linked"}
    coding_agent, after = CODING_AGENTS[name], snapshot(user.home)
    file = user.file(coding_agent.servers.file)
    parse = {".toml": tomllib.loads, ".yaml": yaml.safe_load}.get(file.suffix)
    entry = (parse or (Json().load if has_files else json.loads))(file.read_text())
    for key in (*coding_agent.servers.keys, "cortexfs"):
        entry = entry[key]
    assert entry.get("args", entry["command"])[-4:] == ["mcp", "serve", "--name", name]
    assert user.file(f"{coding_agent.skills}/deploy/SKILL.md").read_text() == "Run make."
    assert all(b"mine" in after[path][1].lower() for path, (_, data) in before.items() if data)
    assert {step.outcome for step in user.adapt(name).values()} == {"unchanged"}
    assert snapshot(user.home) == after
    for _ in range(2):
        user.adapt(name, remove=True)
        assert snapshot(user.home) == before


@pytest.mark.parametrize("name", CODING_AGENTS)
@pytest.mark.parametrize("again", [False, True])
def test_removal_after_an_edit_keeps_the_edit(user, name, again):
    files = user.fill(name)
    user.adapt(name)
    for file in files:
        file.write_bytes(file.read_bytes().replace(b"ine", b"ine, edited", 1))
    if again:
        user.adapt(name)
    assert "skipped" not in {step.outcome for step in user.adapt(name, remove=True).values()}
    for file in files:
        assert b"ine, edited" in file.read_bytes() and b"ctx" not in file.read_bytes()
        assert b"cortexfs" not in file.read_bytes()


def test_a_shared_file_keeps_its_block_until_the_last_coding_agent_goes(user):
    (agents := user.file("AGENTS.md")).write_text("Mine.\n")
    user.file("CLAUDE.md").symlink_to("AGENTS.md")
    for name in (names := ("codex", "opencode", "claude-code")):
        user.adapt(name)
    for name in names:
        assert agents.read_text().count("cortexfs:begin") == 1
        user.adapt(name, remove=True)
    assert agents.read_text() == "Mine.\n" and user.file("CLAUDE.md").is_symlink()


@pytest.mark.parametrize(
    "name,path,content,reason",
    [
        ("claude-code", ".mcp.json", b'{\n"a": 1\n"b": 2}', "expected a comma or } on line 3"),
        ("claude-code", ".mcp.json", b"[]", "expected an object"),
        ("claude-code", ".mcp.json", b'{"mcpServers": []}', '"mcpServers" is not an object'),
        ("claude-code", ".mcp.json", b'{"mcpServers": null}', "cannot be edited safely"),
        ("claude-code", ".mcp.json", b'{"mcpServers": {"cortexfs": {}}}', "has another"),
        ("claude-code", ".claude/settings.json", b'{"hooks": {"SessionStart": 1}}', "not a list"),
        ("claude-code", "CLAUDE.md", b"<!-- cortexfs:begin -->\nMine.", "not one pair"),
        ("claude-code", "CLAUDE.md", b"\0\1\2", "not text"),
        ("codex", ".codex/config.toml", b"model = ", "not valid TOML"),
        ("codex", ".codex/config.toml", b"mcp_servers = {}", "cannot be edited safely"),
        ("hermes", "~/.hermes/config.yaml", b"a: [", "not valid YAML"),
        ("hermes", "~/.hermes/config.yaml", b"mcp_servers: {a: b}", "cannot be edited safely"),
    ],
)
def test_a_file_that_cannot_be_merged_is_left_alone(user, name, path, content, reason):
    user.file(path).write_bytes(content)
    steps = user.adapt(name)
    assert reason in steps.pop(path).reason and user.file(path).read_bytes() == content
    assert "skipped" not in {step.outcome for step in steps.values()}


def rules_read_by(user, name):
    names = CODING_AGENTS[name].reads
    return next((p.read_text() for n in names if (p := user.project / n).exists()), "")


@pytest.mark.parametrize(
    "own", ["AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md", "AGENTS.override.md"]
)
@pytest.mark.parametrize("name", [name for name, agent in CODING_AGENTS.items() if agent.reads])
def test_whoever_read_the_projects_rules_before_still_does(user, name, own):
    user.file(own).write_text("Use tabs.\n")
    before = snapshot(user.home)
    readers = [reader for reader in CODING_AGENTS if "tabs" in rules_read_by(user, reader)]
    for _ in range(2):
        user.adapt(name)
        assert readers and all("tabs" in rules_read_by(user, reader) for reader in readers)
        assert rules_read_by(user, name).count("## Shared memory") == 1
    user.adapt(name, remove=True)
    assert snapshot(user.home) == before


@pytest.mark.parametrize("name,own", [("claude-code", "AGENTS.md"), ("opencode", "CLAUDE.md")])
def test_rules_that_our_file_hides_are_passed_on_and_then_uncovered(ctx, name, own):
    project = ctx.folder()
    ctx.ok(f"ctx adapt {name}; echo Use tabs. > {own}", cwd=project)
    assert "Use tabs." in ctx.ok(f"ctx hook {name} start", cwd=project)
    pack = ctx.ok(f"$R/agent/coder -s {name} hi; ctx agent pack coder -s {name}", cwd=project)
    assert own in pack and CODING_AGENTS[name].instructions not in pack
    assert f"it was hiding {own}" in ctx.fails(0, "ctx down; ctx up")
    assert [path.name for path in project.glob("*.md")] == [own]
    assert (project / own).read_text().startswith("Use tabs.\n\n<!-- cortexfs:begin")


def test_an_instruction_file_of_an_earlier_release_is_retired(user, monkeypatch):
    with monkeypatch.context() as patch:
        old = replace(CODING_AGENTS["antigravity"], instructions="ANTIGRAVITY.md", front_matter="")
        patch.setitem(CODING_AGENTS, "antigravity", old)
        user.adapt("antigravity")
    user.adapt("antigravity")
    assert os.listdir(user.project) == [".agents"]


def test_removal_finds_the_file_that_the_coding_agent_read_at_the_time(user):
    user.adapt("opencode")
    user.file("opencode.jsonc").write_text("{}")
    user.adapt("opencode", remove=True)
    assert os.listdir(user.project) == ["opencode.jsonc"]


def test_the_reason_for_leaving_a_file_quotes_none_of_it(user):
    user.file("~/.hermes/config.yaml").write_text("a: b\nkey: letmein: x\n")
    reason = user.adapt("hermes")["~/.hermes/config.yaml"].reason
    assert reason.endswith("on line 2") and "letmein" not in reason


def test_a_link_into_git_is_left_alone(user):
    (hook := user.file(".git/hooks/pre-commit")).write_text("true\n")
    user.file("CLAUDE.md").symlink_to(".git/hooks/pre-commit")
    assert "into .git" in user.adapt("claude-code")["CLAUDE.md"].reason
    assert hook.read_text() == "true\n"


def test_a_projects_links_lead_no_write_out_of_it(user):
    (user.home / ".bashrc").write_text("mine")
    user.file("CLAUDE.md").symlink_to("../.bashrc")
    user.file(".claude").symlink_to("..")
    before = set(user.home.iterdir())
    assert "out of the project" in user.adapt("claude-code")["CLAUDE.md"].reason
    assert (user.home / ".bashrc").read_text() == "mine" and set(user.home.iterdir()) == before


def test_init_asks_and_a_no_or_the_end_of_input_changes_nothing(ctx):
    (project := ctx.folder()).joinpath(".cursor").mkdir()
    ctx.ok("ctx init", cwd=project, input="Rust\n\n\npush\nwhat\nn\n")
    preferences = (ctx.own_home / "memory/preferences.md").read_text()
    assert preferences == "- Languages and tools: Rust\n- Ask first: push\n"
    assert [path.name for path in project.rglob("*")] == [".cursor"]
    assert not list((ctx.own_home / "skill").iterdir())
    assert "not a project" in ctx.fails(2, "ctx init --yes", cwd=ctx.home)


def test_init_yes_sets_all_up_and_the_guard_lets_an_adapter_go(ctx):
    project = ctx.folder()
    ctx.ok(
        """git init -q; mkdir -p .codex .agent/memory/semantic; echo Be brief. > AGENTS.md
        echo 'We chose Postgres.' > .agent/memory/semantic/DECISIONS.md; ctx init --yes""",
        cwd=project,
    )
    adapted = [
        row["harness"] for row in ctx.json("ctx adapt --json", cwd=project) if row["adapted"]
    ]
    assert "codex" in adapted and "Postgres" in ctx.ok("ctx memory search postgres", cwd=project)
    assert len(list(project.glob(".agents/skills/*/SKILL.md"))) == 5
    skill = ctx.call(ctx.agent(), "skill.read", {"name": "debugging"}, cwd=project)
    assert skill["content"].startswith("1. Search memory")
    before = snapshot(project)
    ctx.ok("ctx init --yes", cwd=project)
    assert snapshot(project) == before
    ctx.ok("\n".join(f"ctx adapt {name} --remove" for name in adapted), cwd=project)
    rows = ctx.json("ctx guard ls --json", cwd=project)["files"]
    guarded = [row["path"] for row in rows if row["state"] == "guarded"]
    assert guarded == [f"{project}/AGENTS.md"]
    assert (project / "AGENTS.md").read_text() == "Be brief.\n"
    assert not list((project / ".codex").iterdir()) and not (project / ".agents").exists()
