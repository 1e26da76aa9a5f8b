import json

import pytest


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def imported(ctx, format, folder):
    """The skipped items, after a dry run, an import and a second one that adds nothing."""
    before, home = snapshot(folder), snapshot(ctx.own_home)
    planned = ctx.json(f"ctx import {format} {folder} --dry-run --json")
    assert snapshot(ctx.own_home).keys() - home.keys() <= {ctx.own_home / "memory/state.md"}
    report = ctx.json(f"ctx import {format} {folder} --json")
    assert [line["item"] for line in planned] == [line["item"] for line in report]
    home = snapshot(ctx.own_home)
    assert "\n0 imported" in ctx.ok(f"ctx import {format} {folder}")
    assert snapshot(ctx.own_home) == home and snapshot(folder) == before
    return sorted(line["item"] for line in report if line["outcome"] == "skipped")


def test_agentic_stack(ctx):
    project = ctx.folder()
    old = {"id": "lesson_aaa", "claim": "Use local time.", "status": "accepted"}
    new = {
        "id": "lesson_bbb",
        "claim": "Use UTC.",
        "status": "accepted",
        "supersedes": "lesson_aaa",
    }
    new |= {"accepted_at": "2026-01-02T03:04:05", "reviewer": "host", "rationale": "zones"}
    trial = {"id": "lesson_ccc", "claim": "Try caching.", "status": "provisional"}
    decision = {"ts": "2026-01-01T00:00:00Z", "action": "rejected", "notes": "too rash"}
    episode = {"timestamp": "2026-01-05T10:00:00", "action": "deploy", "detail": "yak timeout"}
    files = {
        "memory/personal/PREFERENCES.md": "# Preferences\r\n- Short answers\r\n",
        "memory/working/WORKSPACE.md": "Port the parser.",
        "memory/semantic/lessons.jsonl": "\n".join([*map(json.dumps, (old, new, trial)), '{"id']),
        "memory/semantic/LESSONS.md": "- ~~Use local time.~~  <!-- id=lesson_aaa -->\n"
        "- Use UTC.  <!-- status=accepted id=lesson_bbb -->\n- Typed by\n  the user.\n",
        "memory/semantic/DECISIONS.md": "The queue is Redis.",
        "memory/candidates/rejected/x.json": {"claim": "Skip tests.", "decisions": [decision]},
        "memory/episodic/AGENT_LEARNINGS.jsonl": episode,
        "memory/dream.py": "raise SystemExit",
        "skills/deploy/SKILL.md": "---\nname: deploy\n---\nShip it.",
    }
    lay_out(project / ".agent", files)
    (project / ".agent/memory/semantic/LINK.md").symlink_to("DECISIONS.md")
    assert imported(ctx, "agentic-stack", project) == [
        "memory/dream.py",
        "memory/semantic/LINK.md",
        "memory/semantic/lessons.jsonl:4",
    ]
    found = {row["text"]: row for row in ctx.json("ctx lesson ls --json", cwd=project)}
    assert {text: row["status"] for text, row in found.items()} == {
        "Use local time.": "superseded",
        "Use UTC.": "accepted",
        "Try caching.": "candidate",
        "Typed by the user.": "accepted",
        "Skip tests.": "rejected",
    }
    assert found["Skip tests."]["history"][0]["reason"] == "too rash"
    brief = ctx.ok("ctx memory brief yak", cwd=project)
    assert all(text in brief for text in ("Short answers", "Port the parser.", "yak timeout"))
    assert (ctx.own_home / "skill/deploy/SKILL.md").exists()

    lay_out(project / ".agent", {"memory/semantic/DECISIONS.md": "The queue is NATS."})
    ctx.ok("ctx import agentic-stack .agent", cwd=project)
    hits = ctx.json("ctx memory search --json queue", cwd=project)
    assert [hit["text"] for hit in hits] == ["The queue is NATS."]


def test_afs(ctx):
    context, project, scope = ctx.folder(), ctx.folder(), "projects/prj_" + "a" * 32

    def handoff(revision, supersedes):
        head = f'[provenance]\nrevision_id = "{revision}"\nsupersedes = {supersedes}'
        return (
            f"+++\n{head}\n+++\n## Next steps\n- step {revision}\n<!-- afs-handoff-payload:QUJD -->"
        )

    files = {
        ".afs/layout.toml": "layout_version = 2",
        f".afs/{scope}.toml": f'project_id = "prj_{"a" * 32}"\nname = "x"\npath = "{project}"',
        f"memory/{scope}/notes/a.md": '+++\nartifact_id = "a1"\ntitle = "Zebra"\n'
        "created_at = 2026-02-03T04:05:06+01:00\n+++\nIt has stripes.",
        f"memory/{scope}/notes/broken.md": "+++\nnot toml\n+++\nzebra crossing",
        f"memory/{scope}/notes/hush.md": '+++\nsensitivity = "restricted"\n+++\nzebra secret',
        f"memory/{scope}/handoffs/s/1.md": handoff("r1", []),
        f"memory/{scope}/handoffs/s/2.md": handoff("r2", ["r1"]),
        "knowledge/common/k.md": "zebra lore",
        "tools/common/run.sh": "exit 1",
    }
    lay_out(context, files)
    assert imported(ctx, "afs", context) == [f"memory/{scope}/notes/hush.md", "tools/common/run.sh"]
    hits = {hit["id"]: hit for hit in ctx.json("ctx memory search --json zebra", cwd=project)}
    assert len(hits) == 3 and hits["a1"]["time"].startswith("2026-02-03T03:05:06")
    assert ctx.json("ctx handoff show --json", cwd=project)["text"] == "## Next steps\n- step r2"
    assert ctx.json("ctx memory search --history --json QUJD", cwd=project) == []


@pytest.mark.parametrize("format", ["afs", "agentic-stack"])
def test_a_folder_of_another_kind_is_refused(ctx, format):
    assert "name " in ctx.fails(2, f"ctx import {format} .")
