"""What is concluded in a private copy enters memory only with the copy's work."""

import pytest

from cortexfs.memory import handoffs
from harness.provider import Say, tsh

INIT = "git init -q; git config user.name a; git config user.email a@b"


@pytest.fixture
def agent(project, provider):
    """An agent whose session `a` has worked in a copy."""
    agent = project.ctx.agent(model=provider.model)
    project.ok(f"{INIT}; git commit -q --allow-empty -m x")
    provider.script += [
        Say(calls=[tsh("fs.write", path="parser.py", content="x = 1\n")]),
        Say(calls=[tsh("memory.add", text="The ocelot cache is gone.")]),
        Say(calls=[tsh("handoff.write", done="ocelot", next="release")]),
        Say("All 46 ocelot tests pass."),
    ]
    project.ok(f"$R/agent/{agent} --isolate -s a Port the quokka parser.")
    return agent


def test_what_the_user_said_enters_at_once_and_nothing_else_does(project, agent):
    project.ok("ctx memory consolidate")
    assert project.found("quokka") == ["Asked: Port the quokka parser."]
    assert project.found("ocelot") == handoffs.all_open(project.scope) == []


@pytest.mark.parametrize("flags", ["", "--branch taken"])
def test_taking_the_work_stores_the_answer_the_note_and_the_handoff(project, agent, flags):
    project.ok(f"ctx agent apply {agent} -s a {flags}")
    found = project.found("ocelot")
    assert len(found) == 3 and "The ocelot cache is gone." in found
    assert "Asked: Port the quokka parser.\n\nAnswered: All 46 ocelot tests pass." in found


def test_undoing_the_apply_withdraws_them_until_the_next(project, agent):
    project.ok(f"ctx agent apply {agent} -s a; ctx agent undo {agent} -s a")
    assert project.found("ocelot") == [] != project.found("quokka")
    project.ok(f"ctx agent apply {agent} -s a")
    assert len(project.found("ocelot")) == 3


def test_a_discarded_attempt_stays_out_when_a_later_one_is_taken(project, provider, agent):
    provider.script += [Say(calls=[tsh("fs.write", path="b", content="b")]), Say("Tapir done.")]
    project.ok(f"""ctx agent discard {agent} -s a; $R/agent/{agent} -s a Again.
        ctx agent apply {agent} -s a; ctx memory consolidate""")
    assert project.found("ocelot") == [] != project.found("tapir")


def test_removing_the_session_removes_what_waits(project, agent):
    assert project.ok("grep -rl ocelot $CTX_STATE/user/$UID/conclusions")
    before = set(project.ctx.state.glob("user/*/conclusions/*"))
    project.ok(f"ctx agent sessions {agent} rm a --discard")
    assert len(before - set(project.ctx.state.glob("user/*/conclusions/*"))) == 1
