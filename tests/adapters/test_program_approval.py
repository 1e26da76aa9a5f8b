"""The commands that a project's `approval` names are asked about under the real coding agents."""

import pytest

from harness.instance import unique, wait_for
from harness.open_vendor import OpenVendor
from harness.program_calls import START, last_sent, shell_call
from harness.programs import AT_TERMINAL, DONE, KEY, enter, new_project, script
from harness.provider import Say
from harness.terminal import Terminal

pytestmark = [pytest.mark.harnesses, pytest.mark.timeout(900)]
each_program = pytest.mark.parametrize("name", ["claude", "codex", "opencode"])

GUARDED = "true && sh -c 'touch -c -m a.txt; touch pushed'"


@pytest.fixture
def project(ctx):
    (folder := new_project(ctx) / ".ctx").mkdir()
    (folder / "project.toml").write_text('approval = ["touch pushed"]\n')
    return folder.parent


def question_of(ctx, project, session):
    def asked():
        row = ctx.json(f"ctx task ls {session} --json", cwd=project)
        return row["state"] == "asks" and row["question"]

    return wait_for(asked, 200)


@each_program
def test_it_is_refused_if_nobody_can_answer(ctx, vendors, project, name):
    ctx.ok(
        """mkdir .claude; echo '{"disableAllHooks": true}' > .claude/settings.json""", cwd=project
    )
    calls = [shell_call(name, GUARDED), shell_call(name, "touch other")]
    script(vendor := vendors["openai-chat"], name, [*calls, Say(DONE)])
    done = ctx.sh(
        f"ctx run --model {vendor.model} {name} {START[name]} go", cwd=project, timeout=400
    )
    assert done.returncode == 0 and "not asked" not in done.stderr
    assert (project / "other").exists() and not (project / "pushed").exists()
    assert "needs a person's approval" in last_sent(vendor)


def test_codex_is_refused_it_in_a_script_of_its_own(ctx, vendors, project):
    code = 'text((await tools.exec_command({cmd: "touch pushed"})).output)'
    with OpenVendor("openai-chat", KEY, ["gpt-5.6-sol"]).add_to(ctx) as vendor:
        vendor.script += [Say(calls=[("exec", {"input": code})]), Say(DONE)]
        ctx.ok(f"ctx run --model {vendor.model} codex exec go", cwd=project, timeout=400)
    assert not (project / "pushed").exists() and "needs a person's approval" in last_sent(vendor)


@each_program
@pytest.mark.parametrize("answer", ["yes", "leave that to me"])
def test_a_task_asks(ctx, vendors, project, name, answer):
    script(vendor := vendors["openai-chat"], name, [shell_call(name, GUARDED), Say(DONE)])
    task = unique("t")
    ctx.ok(f"ctx task new {task} --with {name}@{vendor.model} go", cwd=project)
    assert GUARDED in question_of(ctx, project, task)
    ctx.ok(f"ctx task answer {task} '{answer}'; ctx task wait {task}", cwd=project, timeout=400)
    assert ("pushed" in ctx.ok(f"ctx task diff {task} --stat", cwd=project)) == (answer == "yes")
    assert ("leave that to me" in last_sent(vendor)) == (answer != "yes")


@pytest.mark.parametrize(("name", "prompt", "leave"), AT_TERMINAL[:3])
def test_at_a_terminal_it_waits_for_the_user(ctx, vendors, project, name, prompt, leave):
    script(vendor := vendors["openai-chat"], name, [shell_call(name, GUARDED), Say(DONE)])
    session = unique("s")
    with Terminal(ctx, f"ctx run -s {session} --model {vendor.model} {name}", project) as term:
        term.until(lambda: prompt in term.text, 200)
        assert (b"will wait for `ctx task answer`" in term.raw) == (name != "claude")
        term.settle()
        enter(term, "go ahead")
        if name == "claude":
            term.until(lambda: "wants your approval" in term.text, 200)
            term.settle()
            assert not (project / "pushed").exists()
            term.type("\r")
        else:
            assert GUARDED in question_of(ctx, project, session)
            assert not (project / "pushed").exists()
            ctx.ok(f"ctx task answer {session} yes", cwd=project)
        term.until(lambda: DONE in term.text, 200)
        term.settle()
        enter(term, leave)
        assert term.wait() == 0 and (project / "pushed").exists()
