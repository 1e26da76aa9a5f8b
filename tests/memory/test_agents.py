"""Memory as agents meet it: the opening pack, tools, lessons, messages and jobs."""

import json
import os
import signal
import sys
import threading

import pytest

from cortexfs.memory import handoffs, lessons, notes
from cortexfs.memory.lesson_list import list_lessons
from cortexfs.memory.repeated_failures import reflect
from cortexfs.service import units
from harness.instance import calls, wait_for
from harness.provider import Say


@pytest.fixture(scope="module")
def demo(ctx):
    ctx.ok("ctx shared new granted; ctx shared new barred")
    extra = ("shared:granted read", "tool:msg.send execute", "tool:job.add execute")
    return ctx.agent(*extra, "agent:reviewer write")


def results(project, agent, *pairs, flags=""):
    lines = project.ok(f"$R/agent/{agent} --json {flags}", input=calls(*pairs)).splitlines()
    return [event["content"] for event in map(json.loads, lines) if event["type"] == "tool_result"]


def test_an_agent_finds_no_file_of_a_source_that_it_or_its_parent_hides(project):
    ctx, outside = project.ctx, project.ctx.folder()
    parent, agent = ctx.agent(), ctx.agent()
    ctx.ok(f"echo {parent} > $R/agent/{agent}.d/parent; echo staff/ >> $R/agent/{parent}.d/hide")
    ctx.ok(f"echo /docs/pay.md >> $R/agent/{agent}.d/hide")
    ctx.ok("mkdir staff; echo walrus hush > staff/a.md; echo walrus open > b.md", cwd=outside)
    (outside / "login.json").write_text('{"walrus": "hush", "refresh_token": "%s"}' % ("a1" * 20))
    project.ok(f"mkdir docs; echo walrus hush > docs/pay.md; ctx memory source add {outside}")
    project.ok("ctx memory source add docs")
    search, read = ("memory.search", {"query": "walrus"}), ("memory.read", {"id": "docs/pay.md"})
    found, text = results(project, agent, search, read)
    assert "walrus open" in found and "hush" not in found and "matches in" not in found
    assert "there is no record" in text
    assert project.found("walrus").count("walrus hush") == 2


def test_a_session_opens_with_a_pack_and_gets_mail_once(project, provider):
    agent = project.ctx.agent(model=provider.model)
    project.ok(f"$R/agent/{agent} hello")
    assert "recalled" not in json.dumps(provider.requests[-1])
    handoffs.write(project.scope, ["parser"], ["write the printer"], [])
    lessons.propose(project.scope, "An unreviewed rule.", [], False)
    project.ok(f"ctx msg send {agent} the build is red; $R/agent/{agent} -s one carry on")
    project.ok(f"$R/agent/{agent} -s one again")
    system, *rest = provider.requests[-1]["messages"]
    assert "Recalled data" in system["content"] and "write the printer" in system["content"]
    assert "unreviewed" not in system["content"]
    assert sum(m["role"] == "user" and "build is red" in m["content"] for m in rest) == 1
    assert project.json("ctx msg ls --json") == []

    project.ok(f"ctx shared new pair; ctx msg send {agent} private word")
    project.ok(f"for p in read write; do ctx policy allow {agent} shared:pair $p; done")
    with project.ctx.talk(agent) as talk:
        talk.run("carry on", scope="shared", space="pair", workspace=str(project.path))
    assert "printer" not in json.dumps(provider.requests[-1])
    assert "private word" not in json.dumps(provider.requests[-1])

    project.ok(f"sed -i '/memory\\./d' $R/agent/{agent}.d/policy; $R/agent/{agent} carry on")
    assert "printer" not in json.dumps(provider.requests[-1])


def test_an_agent_reaches_only_its_project_common_and_its_spaces(project, demo):
    theirs = notes.add(project.another().scope, "stoat theirs")
    notes.add(project.scope, "stoat common", common=True)
    (project.store / "preferences.md").write_text("Be brief.")
    lesson = lessons.teach(project.scope, "Test first.", "", False)
    candidate, _ = lessons.propose(project.scope, "stoat candidate", [], False)
    project.ok("for s in granted barred; do ctx memory add --space $s stoat $s; done")
    added, found, *refused = results(
        project,
        demo,
        ("memory.add", {"text": "stoat ours"}),
        ("memory.search", {"query": "stoat", "history": True}),
        ("memory.read", {"id": theirs}),
        ("memory.read", {"id": candidate}),
        ("memory.search", {"query": "stoat", "space": "barred"}),
        ("memory.add", {"text": "x", "space": "granted"}),
        ("memory.add", {"text": "x", "kind": "lesson"}),
        ("memory.add", {"text": "x", "supersedes": lesson}),
        ("memory.add", {"text": "x", "supersedes": "preferences"}),
    )
    hits = {line for line in found.splitlines() if line.startswith("stoat")}
    assert hits == {"stoat ours", "stoat common", "stoat granted"}
    assert notes.find(project.scope, added).author == f"agent:{demo}"
    reasons = ["no record", "not been accepted", "shared:barred read", "shared:granted write"]
    reasons += ["bad input", "may not replace", "may not replace"]
    assert [reason in text for reason, text in zip(reasons, refused, strict=True)] == [True] * 7


def test_an_agent_cannot_forge_its_way_into_another_project(project, demo):
    other = project.another()
    other.ok("git init -q; git remote add origin git@example.org:a/secret.git")
    notes.add(other.scope, "tapir")
    forge = "git init -q; git remote add origin git@example.org:a/secret.git"
    _, found = results(
        project, demo, ("shell.exec", {"cmd": forge}), ("memory.search", {"query": "tapir"})
    )
    assert "secret.git" in project.ok("git remote -v") and found == "nothing matches"


@pytest.mark.parametrize(
    "steps",
    [
        ["git init -q; git remote add origin {outer}"],
        ["git init -q; git remote add origin a:b", "git remote set-url origin {outer}"],
        ["mkdir x; echo gitdir: x > .git; echo ../.git > x/gitdir; echo ../.. > x/commondir"],
    ],
)
def test_nor_into_a_project_that_has_no_remote(project, demo, steps):
    notes.add(project.scope, "tapir")
    outer, project.path = project.path, project.path / "inner"
    project.path.mkdir()
    work = [("shell.exec", {"cmd": step.format(outer=outer)}) for step in steps]
    work.insert(1, ("memory.add", {"text": "a note"}))
    found = results(project, demo, *work, ("memory.search", {"query": "tapir"}))
    assert found[-1] == "nothing matches"


def test_tools_work_from_a_shell(project):
    identity = project.ok("""$R/tool/memory.add '{"text": "urchin\\nspines"}'""")
    assert project.ok(f"$R/tool/memory.read {identity}").endswith("urchin\nspines")
    project.ok("""$R/tool/handoff.write '{"done": "a", "next": ["b"]}'""")
    assert "## Next\n- b" in project.ok("$R/tool/handoff.read")


def test_a_lesson_comes_with_the_file_that_it_names(project, demo):
    lessons.teach(project.scope, "Run make after editing schema.sql.", "", False)
    lessons.propose(project.scope, "Delete schema.sql.", [], False)
    edits = [("fs.write", {"path": name, "content": "x"}) for name in ("a.sql", "schema.sql") * 2]
    shown = results(project, demo, *edits)
    assert ["Run make" in text for text in shown] == [False, True, False, False]
    assert "Delete" not in shown[1]


def test_repeated_failures_become_a_candidate_that_returns_only_with_new_evidence(project, demo):
    def ours():
        return [finding for finding in reflect(project.scope) if "vole" in finding.lesson]

    failing = ("memory.read", {"id": "vole"})
    results(project, demo, failing)
    assert ours() == []
    results(project, demo, failing)
    assert "keeps failing" in project.ok("ctx lesson reflect")
    [lesson] = project.json("ctx lesson ls --json")
    assert lesson["status"] == "candidate" and len(lesson["evidence"]) == 2
    assert lesson["id"] in project.ok("ctx inbox")
    assert "give a reason" in project.fails(2, f"ctx lesson reject {lesson['id']}")
    project.ok(f"ctx lesson reject {lesson['id']} --reason 'a typo'")
    assert [finding.outcome for finding in ours()] == ["rejected"]
    results(project, demo, failing)
    assert [finding.outcome for finding in ours()] == ["reopened"]
    project.ok(f"ctx lesson accept {lesson['id']} it does recur")
    history = project.json("ctx lesson ls --json")[0]["history"]
    assert [step["action"] for step in history] == ["stage", "reject", "reopen", "accept"]
    assert history[1]["reason"] == "a typo"


def test_a_rejected_proposal_stays_rejected(project):
    identity, _ = lessons.propose(project.scope, "Use tabs.", ["once"], False)
    lessons.decide(project.scope, identity, "rejected", "no")
    assert lessons.propose(project.scope, "use  tabs", ["once"], False) == (identity, "rejected")
    assert lessons.propose(project.scope, "Use tabs.", ["twice"], False) == (identity, "reopened")


def test_sessions_are_searched_as_history_and_rolled_into_notes_once(project, provider):
    agent = project.ctx.agent(model=provider.model)
    project.ok(f"$R/agent/{agent} -s talk the wombat is called Fred")
    assert project.another().found("wombat", history=True) == []
    assert "past session" in project.ok("ctx memory search --history wombat")
    project.ok("ctx memory consolidate")
    assert project.json("ctx memory consolidate --json") == []
    [note] = project.found("wombat")
    assert note.startswith("# Session") and "Asked: the wombat is called Fred" in note
    project.ok(f"$R/agent/{agent} -s talk no, Ted")
    provider.script.append(Say("The wombat is Ted."))
    project.ok(f"ctx memory consolidate --model {provider.model}")
    [note] = project.found("wombat")
    assert note.endswith("The wombat is Ted.")


def test_messages_follow_policy_and_one_reader_gets_each(project, demo):
    sends = [
        ("msg.send", {"to": to, "text": f"hello {to}"}) for to in ("user", "reviewer", "coder")
    ]
    assert "agent:coder write" in results(project, demo, *sends)[2]
    assert [row["text"] for row in project.json("ctx inbox --json")] == ["hello user"]
    assert project.ok("for n in 1 2 3 4; do ctx msg read & done; wait").count("hello user") == 1
    assert [row["to"] for row in project.json("ctx msg ls --json")] == ["reviewer"]
    error = project.fails(2, "ctx msg send nobody hi")
    assert "no agent nobody" in error and "`user` for the user" in error


def test_a_job_wakes_its_agent_and_leaves_its_result_and_session(project, demo):
    task = calls(
        ("fs.write", {"path": "made", "content": "x"}), ("job.add", {"agent": "coder", "task": "x"})
    )
    job = project.ok(f"ctx job add {demo} -", input=task)
    wait_for(lambda: (project.store / "job" / demo / "done" / f"{job}.md").exists())
    assert [row["id"] for row in project.json("ctx inbox --json")] == [job]
    assert "agent:coder start" in project.ok(f"ctx job wait {job}")
    assert (project.path / "made").exists() and project.json("ctx inbox --json") == []
    session = project.json(f"ctx job show --json {job}")["session"]
    assert (project.ctx.session(demo, session) / "state").read_text() == "done\n"
    assert "too wide" in project.fails(13, f"cd; ctx job add {demo} x")


def test_a_job_that_an_agent_adds_gets_that_agents_toolchains(project, demo):
    venv, worker = project.ctx.folder() / "venv", project.ctx.agent()
    project.ok(f"""{sys.executable} -m venv --without-pip {venv}
        ctx policy allow {demo} agent:{worker} start""")
    task = calls(("shell.exec", {"cmd": "command -v python"}))
    adding = calls(("job.add", {"agent": worker, "task": task}))
    job = project.ok(f". {venv}/bin/activate; $R/agent/{demo}", input=adding)
    assert project.ok(f"ctx job wait {job}") == f"{venv}/bin/python"


def test_a_job_can_be_cancelled_while_it_waits_or_runs(project, provider):
    agent = project.ctx.agent(model=provider.model)
    provider.script.append(Say("…", hold=threading.Event()))
    first, second, third = project.ok(f"for t in a b c; do ctx job add {agent} $t; done").split()
    wait_for(lambda: provider.requests)
    assert "still running" in project.fails(69, f"ctx job wait --timeout 0 {first}")
    project.ok(f"ctx job cancel {second}; ctx job cancel {first}")
    assert project.ok(f"ctx job wait {third}") == "you said: c"
    assert "cancelled" in project.fails(1, f"ctx job wait {first}")
    assert len(provider.requests) == 2


@pytest.mark.parametrize("crash", [False, True])
def test_jobs_survive_a_restart_and_their_tasks_are_sent_once(project, provider, crash):
    agent = project.ctx.agent(model=provider.model)
    provider.script.append(Say("…", hold=threading.Event()))
    project.ok(f"ctx job add {agent} first; ctx job add {agent} second")
    wait_for(lambda: provider.requests)
    if crash:
        os.kill(project.ctx.pid(agent), signal.SIGKILL)
    project.ctx.ok("ctx down; ctx up")
    wait_for(lambda: len(list((project.store / "job" / agent).glob("done/*.md"))) == 2)
    asked = [
        [m["content"] for m in r["messages"] if m["role"] == "user"] for r in provider.requests
    ]
    assert [texts[0] for texts in asked] == ["first", "first", "second"]
    assert "A restart interrupted you" in asked[1][1]


def test_the_timers_units_are_valid_and_their_commands_do_the_work(project, demo):
    texts = units.render_units(project.instance)
    for name in ("cortexfs-memory.service", "cortexfs-memory.timer"):
        (project.path / name).write_text(texts[name])
    project.ok(
        "XDG_RUNTIME_DIR=$PWD systemd-analyze --user verify --recursive-errors=no ./cortexfs-*"
    )
    results(project, demo, *[("memory.read", {"id": "yak"})] * 3)
    lines = texts["cortexfs-memory.service"].splitlines()
    project.ctx.ok("\n".join(line.partition("=")[2] for line in lines if line.startswith("Exec")))
    assert "Asked" in project.found("yak")[0]
    assert [lesson.status for lesson in list_lessons(project.scope)] == ["candidate"]
