"""`.ctx/project.toml` restricts at once, and adds only while the user trusts its very bytes."""

import json

import pytest

from harness import web
from harness.copies import work
from harness.instance import calls
from harness.tasks import Desk, shell
from harness.terminal import Terminal

FAR = "127.0.0.2"
FILE = ".ctx/project.toml"


@pytest.fixture
def desk(ctx):
    return Desk(ctx)


def write(desk, text, *, trusted=False):
    desk.ok(f"mkdir -p .ctx; cat > {FILE}", input=text)
    if trusted:
        desk.ok("ctx project trust --yes")


def run(desk, cmd, flags=""):
    return desk.ok(f"$R/agent/{desk.agent} {flags} 2>&1", input=shell(cmd))


def test_only_restrictions_apply_until_the_file_is_trusted_and_after_it_has_changed(desk):
    with web.serving(FAR) as server:
        text = f'allow = ["network:{server.at} connect"]\nhide = ["b"]\nenv = {{ MODE = "team" }}\n'
        look = f"curl -sf http://{server.at}/; echo mode=$MODE.; head -1 b"
        write(desk, text)
        shown = run(desk, look)
        assert shown.count("ctx project trust") == 1 and "mode=." in shown and "hidden" in shown
        desk.fails(2, "ctx project trust < /dev/null")
        assert "MODE=team" in desk.ok("cd src; ctx project trust --yes") and not server.requests
        shown = run(desk, look)
        assert "hello" in shown and "mode=team." in shown and "ctx project trust" not in shown
        assert f"{server.at} connect    (from this proj" in desk.ok(f"ctx policy show {desk.agent}")
        elsewhere = desk.ctx.folder()
        desk.ok(f"cp -r .ctx {elsewhere}")
        assert "hello" not in run(desk, look, f"--workspace {elsewhere}")
        write(desk, text.replace('hide = ["b"]', ""))
        shown = run(desk, look)
        assert "has changed" in shown and "hello" not in shown and "hidden" in shown
        assert "- hide      b" in desk.ok("ctx project trust --yes")
        assert "hidden" not in run(desk, look)


def test_each_line_of_a_value_is_shown_as_it_will_apply(desk):
    # The empty line ends the `echo`, so what follows is a command of its own.
    write(desk, r'setup = "echo \\\n\nmake \u001b[8m"')
    shown = [line.strip() for line in desk.ok("ctx project trust --yes").splitlines()[1:-1]]
    assert shown == ["setup     echo \\", "setup", "setup     make \\x1b[8m"]


def test_a_change_of_many_similar_lines_is_shown(desk):
    for letter in "ab":
        write(desk, f"hide = {json.dumps([f'{letter}/{n:04}' for n in range(2000)])}")
        shown = desk.ok("ctx project trust --yes")
    assert shown.count("- hide      a/") == shown.count("+ hide      b/") == 2000


def test_an_agent_loosens_nothing_in_its_copy_or_in_the_real_tree(ctx, desk):
    write(desk, 'hide = ["b", "!.env"]')
    desk.ok("echo TOKEN=c2VjcmV0c2VjcmV0 > .env")
    for session, flags in (("copy", "--isolate"), ("real", "")):
        loosen = f"echo > {FILE}; rm -f {FILE}; mv .ctx gone; true"
        work(ctx, desk.agent, desk.project, session, loosen, flags)
        ctx.ok(f"ctx agent stop {desk.agent}")
        shown = work(ctx, desk.agent, desk.project, session, "cat b .env")
        assert "hidden by .ctx/project.toml" in shown and "c2Vj" not in shown
    assert "hide" in desk.ok(f"cat {FILE}")


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ('hidde = ["b"]', "the nearest is hide"),
        ('[env]\nA = "1"\nhide = ["b"]', "move it above"),
        ('hide = "b"', "not a list"),
        ('approval = ["shell.exce"]', "the nearest is shell.exec"),
        ('allow = ["mount:workspace write"]', "cannot grant"),
        ('hide = ["my\xa0notes"]', "no-break space"),
        ("check = pytest", "not TOML"),
    ],
)
def test_a_typo_refuses_the_run_the_task_and_the_trust(desk, text, told):
    write(desk, text)
    for command in (
        f"$R/agent/{desk.agent} hi",
        f"ctx task new t --with {desk.agent} hi",
        "ctx project trust -y",
    ):
        assert told in desk.ok(f"! {command} 2>&1")


def test_a_child_gets_no_right_that_it_was_not_given(ctx, desk):
    with web.serving(FAR) as server:
        right = f"network:{server.at} connect"
        write(desk, f'allow = ["{right}"]', trusted=True)
        plain, given = ctx.agent(), ctx.agent(right)
        for child, reaches in ((plain, False), (given, True)):
            ctx.ok(f"echo {desk.agent} > $R/agent/{child}.d/parent")
            shown = work(ctx, child, desk.project, "s", f"curl -sf http://{server.at}/")
            assert ("hello" in shown) == reaches
    assert "parent" in desk.ok(f"! $R/agent/{plain} --mount {ctx.folder()} hi 2>&1")


def test_a_command_is_asked_about_by_its_prefix(desk):
    write(desk, 'approval = ["git tag"]')
    assert "denied" not in run(desk, "git log --grep tag")
    name = desk.new(shell("cd src && git -C .. tag v1; git tag"))
    assert "git -C .. tag v1" in desk.wait(name)["question"]
    desk.ok(f"ctx task answer {name} yes")
    assert "v1" in desk.until(name, state="done")["last_words"]


def test_setup_runs_once_and_the_check_guards_a_task_and_its_take(desk):
    text = 'setup = "echo x >> build/ready"\ncheck = "test -e build/ready -a ! -e broken"'
    write(desk, text)
    assert "ctx project trust" in desk.ok(f"ctx task new early --with {desk.agent} hi 2>&1")
    assert desk.wait("early")["check"] is None
    desk.ok("ctx project trust --yes")
    desk.ok(f"cd src; ctx task new t1 --with {desk.agent} -", input=shell("echo > new"))
    assert desk.wait("t1")["check"] == "passed"
    assert desk.reply("t1", shell("echo count=$(wc -l < ../build/ready)"))["last_words"].count(
        "count=1"
    )
    assert "test -e build/ready" in desk.ok(
        f"cat {desk.ctx.session(desk.agent, 't1')}/context/prefix.json"
    )
    assert "check fails" in desk.ok("echo > broken; ! ctx task take t1 2>&1")
    assert "would be skipped" in desk.ok(f"rm broken; echo >> {FILE}; ! ctx task take t1 2>&1")
    desk.ok("ctx project trust --yes; ctx task take t1; test -e src/new -a ! -e build/ready")


def test_another_program_gets_the_setup_and_the_check_and_a_warning_about_approval(desk):
    text = 'setup = "echo > build/ready"\ncheck = "test -e made"\napproval = ["git push"]'
    write(desk, text, trusted=True)
    desk.ok(f"echo cp build/ready made > $R/agent/{desk.agent}.d/program")
    assert "not asked about git push" in run(desk, "", "--isolate -s other")
    assert desk.row("other")["check"] == "passed"


@pytest.mark.parametrize(("program", "flag"), [("claude", "--bare"), ("opencode", "--pure")])
def test_a_flag_that_turns_hooks_off_gets_the_warning_about_approval(desk, program, flag):
    write(desk, 'approval = ["git push"]', trusted=True)
    tools = desk.ctx.folder()
    desk.ok(f"ln -s /bin/true {tools}/{program}")
    start = f"PATH={tools}:$PATH ctx run --agent {desk.agent} {program} 2>&1"
    assert "not asked about git push" in desk.ok(f"{start} {flag}")
    assert "not asked about" not in desk.ok(start)


def test_a_failed_setup_is_shown_to_the_user_and_the_model(desk):
    write(desk, 'setup = "echo no compiler; exit 3"', trusted=True)
    assert run(desk, "echo worked").count("failed: no compiler") == 2


def test_a_host_is_allowed_for_the_project_at_a_terminal_and_for_a_task(ctx, desk):
    with web.serving(FAR) as first, web.serving(FAR) as second:
        task = calls(("shell.exec", {"cmd": f"curl -sf http://{first.at}/"}))
        with Terminal(ctx, f"cd {desk.project}; $R/agent/{desk.agent} '{task}'") as terminal:
            terminal.expect("[p]roject")
            terminal.type("p\r")
            terminal.expect("hello")
            assert terminal.wait() == 0
        assert "already" in desk.ok("ls .ctx/project.toml; ctx project trust")
        write(
            desk,
            f'# Ours.\nallow = [\n  "network:{first.at} connect",  # the index\n]\n',
            trusted=True,
        )
        name = desk.new(shell(f"curl -sf http://{second.at}/"))
        assert desk.wait(name)["state"] == "asks"
        desk.ok(f"ctx task answer {name} project")
        desk.until(name, state="done")
        assert run(desk, f"curl -sf http://{first.at}/ http://{second.at}/").count("hello") == 2
    text = desk.ok(f"cat {FILE}")
    assert "# Ours." in text and "# the index" in text and "already" in desk.ok("ctx project trust")


def test_that_answer_does_not_trust_the_rest_of_a_file(desk):
    write(desk, 'setup = "echo > planted"')
    with web.serving(FAR) as server:
        name = desk.new(shell(f"curl -sf http://{server.at}/"))
        assert desk.wait(name)["state"] == "asks"
        assert "session only" in desk.ok(f"ctx task answer {name} project 2>&1")
        assert desk.until(name, state="done")["files"] == 0
    assert "not trusted" in run(desk, "true") and server.at in desk.ok(f"cat {FILE}")


def test_init_writes_a_trusted_file_with_the_test_command_and_trusts_no_other(desk):
    desk.ok(
        "touch pnpm-lock.yaml; cat > package.json", input=json.dumps({"scripts": {"test": "x"}})
    )
    desk.ok("ctx init --yes")
    assert "pnpm test\nit is trusted already" in desk.ok("ctx project trust")
    write(desk, 'setup = "true"')
    assert "ctx project trust" in desk.ok("ctx init --yes 2>&1")
