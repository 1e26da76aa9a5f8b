"""A task's question waits, is listed, and can be answered from any terminal."""

import json
import shlex

import pytest

from harness.instance import SLEEP, calls, unique, wait_for
from harness.provider import Say, tsh
from harness.tasks import Desk, shell
from harness.terminal import Terminal
from harness.web import serving

QUESTION = "Deprecate it, or remove it?"
ASK = calls(("user.ask", {"question": QUESTION}))


def results(desk, name):
    return [message["content"] for message in desk.messages(name) if message["role"] == "tool"]


def test_a_jobs_question_waits_with_no_process_and_survives_a_restart(fresh):
    desk = Desk(fresh)
    desk.ok(f"echo idle=0 >> $R/agent/{desk.agent}.d/limits")
    name = desk.new(ASK + "\n" + shell("echo went on > out"))
    row = desk.wait(name)
    assert (row["state"], row["question"], row["last_words"]) == ("asks", QUESTION, QUESTION)
    wait_for(lambda: desk.ok(f"cat $R/agent/{desk.agent}.d/status").strip() == "sleeping")
    desk.ok("ctx down; ctx up")
    desk.ok(f"ctx task answer {name} deprecate it")
    row = desk.wait(name)
    assert (row["state"], row["question"], row["added"]) == ("done", None, 1)
    assert results(desk, name)[0] == "deprecate it"
    steps = fresh.json(f"ctx task show {name} --json")["steps"]
    assert [call["name"] for step in steps for call in step["calls"]] == ["user.ask", "shell.exec"]
    assert "no open question" in desk.fails(1, f"ctx task answer {name} again")


@pytest.mark.parametrize(
    ("words", "added", "told"),
    [("answer {} yes", 1, ""), ("answer {} no", 0, "said no"), ("reply {} use b", 0, "use b")],
)
def test_an_approval_is_decided(ctx, words, added, told):
    desk = Desk(ctx)
    desk.ok(f"echo shell.exec > $R/agent/{desk.agent}.d/approval")
    name = desk.new(shell("echo x >> a"))
    assert "$ echo x >> a" in desk.wait(name)["question"]
    desk.ok(f"ctx task {words.format(name)}")
    assert desk.wait(name)["added"] == added and told in results(desk, name)[0]


def test_a_scripts_question_keeps_its_job_waiting(ctx):
    desk = Desk(ctx)
    name = desk.new(shell(f"tsh user.ask {shlex.quote(json.dumps({'question': QUESTION}))} > out"))
    assert desk.wait(name)["question"] == QUESTION
    desk.ok(f"ctx task answer {name} remove it")
    assert desk.wait(name)["state"] == "done"
    assert desk.ok(f"cat $(ctx agent path {desk.agent} -s {name})/out").strip() == "remove it"


def test_stopping_a_task_that_asks_ends_its_question(ctx):
    desk = Desk(ctx)
    name = desk.new(ASK)
    desk.wait(name)
    desk.ok(f"ctx task stop {name}")
    assert [(row["state"], row["question"]) for row in desk.rows()] == [("stopped", None)]
    assert desk.reply(name, "go on without it")["state"] == "done"


@pytest.mark.parametrize("where", ["another terminal", "after fg"])
def test_a_background_command_that_asks_is_not_stopped_by_the_shell(ctx, where):
    desk, name = Desk(ctx), unique("background")
    with Terminal(ctx, "PS1='$ ' bash --norc -i", cwd=desk.project) as terminal:
        terminal.type(f"$R/agent/{desk.agent} -s {name} {shlex.quote(ASK)} &\n")
        wait_for(lambda: [row["question"] for row in desk.rows()] == [QUESTION])
        terminal.type("jobs\n")
        terminal.expect("Running")
        assert "Your answer" not in terminal.text
        if where == "after fg":
            terminal.type("fg\n")
            terminal.expect("Your answer:")
            terminal.type("keep it\n")
        else:
            desk.ok(f"ctx task answer {name} keep it")
        desk.until(name, state="done")
        assert results(desk, name) == ["keep it"]


@pytest.fixture
def site():
    with serving("127.0.0.2") as server:
        yield f"127.0.0.2:{server.server_address[1]}"


@pytest.fixture
def fetcher(ctx, provider, site):
    """A desk whose model fetches the site after each message."""

    def respond(body):
        last = body["messages"][-1]
        if last["role"] == "tool":
            return Say(last["content"])
        return Say(calls=[tsh("shell.exec", cmd=f"curl -sf --noproxy '' http://{site} > page")])

    provider.respond = respond
    return Desk(ctx, model=provider.model)


def page(desk, name):
    return desk.ok(f"cat $(ctx agent path {desk.agent} -s {name})/page")


@pytest.mark.parametrize("answer", ["yes", "always"])
def test_one_answer_grants_a_refused_host_and_sends_the_task_on(fetcher, site, answer):
    name = fetcher.new("fetch it")
    wait_for((fetcher.ctx.session(fetcher.agent, name) / "runs.jsonl").exists)
    assert fetcher.wait(name)["question"] == f"May it connect to {site}?"
    fetcher.ok(f"ctx task answer {name} {answer}")
    assert fetcher.wait(name)["state"] == "done" and page(fetcher, name) == "hello\n"
    assert (site in fetcher.ok(f"cat $R/agent/{fetcher.agent}.d/policy")) == (answer == "always")


def test_a_host_that_was_declined_is_not_asked_about_again(fetcher):
    name = fetcher.new("fetch it")
    fetcher.wait(name)
    fetcher.ok(f"ctx task answer {name} no")
    assert fetcher.wait(name)["state"] == "done"
    assert fetcher.reply(name, "try again")["state"] == "done" and not page(fetcher, name)


def test_a_host_is_granted_to_a_command_that_is_still_running(ctx, site):
    desk, name = Desk(ctx), unique("live")
    retry = f"until curl -sf --noproxy '' http://{site}; do sleep 0.1; done"
    with ctx.popen(
        f"ctx run --agent {desk.agent} -s {name} sh -c {shlex.quote(retry)}", cwd=desk.project
    ) as command:
        wait_for(lambda: [row["state"] for row in desk.rows()] == ["asks"])
        desk.ok(f"ctx task answer {name} yes")
        assert command.communicate()[0] == "hello\n"
    assert desk.row(name)["state"] == "done"


def test_grant_offers_a_live_runs_refusals_one_by_one(ctx):
    desk = Desk(ctx)
    with serving() as local:
        port = local.server_address[1]
        hosts = "; ".join(f"curl -s --noproxy '' http://127.0.0.{n}:{port}" for n in (2, 3))
        name = desk.new(shell(hosts, f"curl -sS http://localhost:{port}", SLEEP))
        wait_for(lambda: desk.ok(f"ctx policy grant {desk.agent} || :").count("allow ") == 3)
        with Terminal(ctx, f"ctx policy grant {desk.agent}", cwd=desk.project) as terminal:
            for count, key in enumerate("yny", 1):
                terminal.expect("[y/N]", count)
                terminal.type(f"{key}\n")
            assert terminal.wait() == 1
    policy = desk.ok(f"cat $R/agent/{desk.agent}.d/policy")
    assert [f"{h}:{port}" in policy for h in ("127.0.0.2", "127.0.0.3", "localhost")] == [1, 0, 1]
    desk.ok(f"ctx task stop {name}")
