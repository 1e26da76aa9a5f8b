import json
import re

import pytest

from cortexfs.importers import afs, agentic_stack
from cortexfs.importers.importer import Importer
from cortexfs.memory import notes
from cortexfs.memory.pack import pack
from cortexfs.memory.scope import MemoryScope
from cortexfs.memory.search.query import search
from cortexfs.service.instance import Instance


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


def in_process(ctx, module, folder):
    """The report of an import, by item, and the brief of the project beside the folder."""
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    report = Importer(instance, "x", module.locate(str(folder)), False).run(module.import_items)
    return {line.item: line.outcome for line in report}, MemoryScope(instance, str(folder))


def brief(scope, task=""):
    return pack(scope, task, 2000, brief=True).text


def test_of_agentic_stack_only_what_the_user_wrote_arrives_and_only_in_its_project(ctx):
    project, token = ctx.folder(), "abcDEF1234567890abcdef"
    episode = {
        "timestamp": "2026-01-05T10:00:00",
        "action": f"curl -H 'Authorization: Bearer {token}' emu",
    }
    steps = [
        {"action": action, "notes": action} for action in ("rejected", "reopened", "graduated")
    ]
    states = [{"id": "l1", "claim": "Pin it.", "status": s} for s in ("accepted", "retracted")]
    files = {
        "memory/personal/PREFERENCES.md": "# P\n## Style\n- _(edit me)_\n## Work\n- Use tabs\n",
        "memory/working/WORKSPACE.md": "# W\n> Replace this template first.\n## Task\n_none_\n",
        "memory/working/REVIEW_QUEUE.md": "# Review Queue",
        "memory/episodic/snapshots/archive_2026-04-05.jsonl": episode,
        "memory/episodic/snapshots/workspace_2026-01-01.md": "Abandon the emu.",
        "memory/semantic/lessons.jsonl": "\n".join(map(json.dumps, states)),
        "memory/candidates/graduated/a.json": {"claim": "Pin it.", "decisions": steps},
        "protocols/permissions.md": "## Never allowed\n- Touch billing\n",
        "skills/bound/SKILL.md": "Run .agent/tools/recall.py",
    }
    lay_out(project / ".agent", files)
    report, scope = in_process(ctx, agentic_stack, project)
    assert [item for item in report if report[item] == "skipped"] == ["skills/bound/SKILL.md"]
    assert not (ctx.own_home / "skill/bound").exists()
    text = brief(scope, "emu")
    assert all(part in text for part in ("Use tabs", "Never allowed\n- Touch billing", "[secret]"))
    assert not re.search("edit me|template|Review Queue|Abandon|Pin it", text)
    assert not any(token.encode() in data for data in snapshot(ctx.own_home).values())
    assert "tabs" not in brief(MemoryScope(scope.instance, str(ctx.folder())))
    history = notes.find(scope, "l1").read()[0]["history"]
    assert [step["action"] for step in history] == ["reject", "reopen", "accept", "retracted"]


def test_afs_layout_1_comes_over_with_nothing_private_closed_or_generated_in_a_brief(ctx):
    def artifact(name, body, level="internal"):
        head = f'artifact_id = "{name}"\ntitle = "{name}"\nsensitivity = "{level}"'
        return f'+++\n{head}\n[provenance]\nstream_id = "{name}"\n+++\n{body}'

    project, closing = ctx.folder(), {"kind": "closed", "stream_id": "drop", "reason": "cancelled"}
    message = {"from": "al", "payload": {"text": "Backups run at 3."}}
    files = {
        "metadata.json": {},
        "memory/common/handoffs/drop/1.md": artifact("drop", "DROP TABLE orders_old"),
        "memory/common/handoffs/tax/1.md": artifact("tax", "Fix the rounding."),
        "memory/common/handoffs/ui/1.md": artifact("ui", "Restyle the cart."),
        "memory/common/notes/pay.md": artifact("pay", "My salary is high."),
        "memory/common/notes/broken.md": '+++\nsensitivity = "private"\nnot toml\n+++\nsalary',
        "scratchpad/handoffs/tax.json": {"revision_id": "tax", "next_steps": ["Fix the rounding."]},
        "scratchpad/afs_agents/session_pack_generic.md": "A generated pack.",
        "history/events_20260101.jsonl": {"argv": ["--body", "My salary is high."]},
        "hivemind/al/1.json": message,
        "hivemind/al/2.json": {"payload": {"text": "Lunch now."}, "expires_at": "2020-01-01"},
        "items/agent_jobs/queue/1.md": "---\ntitle: Deps\nstatus: queue\n---\nUpgrade Django.",
        "items/missions/a.json": {
            "title": "Cobol",
            "status": "abandoned",
            "log": [{"note": "No."}],
        },
        "items/missions/a.json.lock": "",
        "knowledge/hosts.json": {"db": "pg1.internal"},
        "knowledge/scan.pdf": "%PDF",
    }
    lay_out(project / ".context", files)
    assert "DROP" in brief(in_process(ctx, afs, project)[1])
    later = {"memory/common/notes/pay.md": artifact("pay", "My salary is high.", "private")}
    lay_out(project / ".context", later | {"memory/common/handoffs/_events.jsonl": closing})
    report, scope = in_process(ctx, afs, project)
    lost = {item.rpartition("/")[2] for item in report if report[item] == "skipped"}
    assert lost == {"pay.md", "broken.md", "scan.pdf"}
    text = brief(scope)
    assert all(part in text for part in ("Restyle", "Backups", "Django", "pg1.internal"))
    assert text.count("rounding") == 1 and not re.search("DROP|salary|generated|Cobol|Lunch", text)
    assert notes.find(scope, "drop").read()[0]["reason"] == "cancelled"
    assert search(scope, "salary", 5, history=True).hits == [] != search(scope, "cobol", 5).hits
    assert not (ctx.own_home / "memory/job").exists()
    assert "Restyle" not in brief(MemoryScope(scope.instance, str(ctx.folder())))


@pytest.mark.parametrize("format", ["afs", "agentic-stack"])
def test_a_folder_of_another_kind_is_refused(ctx, format):
    assert "name " in ctx.fails(2, f"ctx import {format} .")


def test_the_afs_folder_of_a_home_is_imported_for_every_project(fresh):
    fresh.ok("""mkdir -p ~/.context/{memory,knowledge,scratchpad,history}
        echo 'The VPN gateway is moat.' > ~/.context/knowledge/vpn.md
        ctx import afs ~/.context""")
    assert "moat" in fresh.ok("ctx memory brief", cwd=fresh.folder())


def test_agentic_stacks_examples_stay_out_and_a_skill_may_mention_its_files(ctx):
    project = ctx.folder()
    bullets = "- Write the failing test before writing the fix.\n- Shear the alpaca in May.\n"
    files = {
        "memory/semantic/LESSONS.md": bullets,
        "skills/mentions/SKILL.md": "Note it in `memory/working/WORKSPACE.md`, below `.agent/`.",
        "skills/requires/SKILL.md": '---\npreconditions: ["memory/episodic/a.jsonl exists"]\n---\n',
    }
    lay_out(project / ".agent", files)
    report, scope = in_process(ctx, agentic_stack, project)
    assert [item for item in report if report[item] == "skipped"] == ["skills/requires/SKILL.md"]
    assert (ctx.own_home / "skill/mentions/SKILL.md").exists()
    assert "alpaca" in brief(scope) and "failing test" not in brief(scope)
