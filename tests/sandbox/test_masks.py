"""What `hide` masks, and that the masks hold while the host changes the files."""

import errno
import json
import os
import re
import shutil

import pytest

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.guard import guard_rules as guard_rules
from cortexfs.host import procfs
from cortexfs.host.inotify import INotify
from cortexfs.mcp.client.sandbox import no_tools, running, user_policy
from cortexfs.sandbox import launch
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import SandboxPolicy, SessionEnvironment
from cortexfs.sandbox.workspace import credentials, remount
from cortexfs.sandbox.workspace.masks import IndexEntry, Masks
from cortexfs.sandbox.workspace.search import Match
from cortexfs.service.instance import Instance
from cortexfs.tools.protocol import Invocation
from harness import odd_server
from harness.instance import SLEEP, sleeping, unique, wait_for
from tsh.repl import completions


def session(ctx, agent, project):
    """Return a function that runs a command in one lasting sandbox."""
    flags = f"-s {unique('session')}"
    return lambda cmd: ctx.call(agent, "shell.exec", {"cmd": cmd}, flags, cwd=project)["content"]


def without_notes(output):
    return re.sub(r"(?m)^\[(/.* is hidden .*|this call met .*)\]\n?", "", output)


def test_masks_hold_when_the_host_saves_and_the_sandbox_lives_on(either):
    project = either.folder()
    either.ok("git init -q; mkdir a; echo PRIVATE | tee .env a/x.key; touch .npmrc", cwd=project)
    run = session(either, either.agent(), project)
    run("touch /tmp/same")
    either.ok(
        """sed -i s/P/PP/ .env; mv a/x.key old; cp old a/x.key; rm old
        mkdir -p b/c .ssh; echo PRIVATE | tee b/c/prod.env .ssh/k; git init -q b/repo
        printf 'fund=false\\n_authToken=PRIVATE\\n' >> .npmrc
        git remote add origin https://me:PRIVATE@git.example/r""",
        cwd=project,
    )
    cmd = """grep -r PRIVATE . /workspace; ls /tmp/same; cat .npmrc; echo > new; ln new b/c
        for try in 'mv b/c d' 'mv b d' 'touch b/repo/.git/x' 'rm .env' 'chmod 777 .env'; do
          $try 2>/dev/null && echo DID $try; done; true"""
    assert without_notes(run(cmd)) == "/tmp/same\nfund=false\n_authToken=\n"
    either.ok("mv b moved; echo PRIVATE > moved/c/.env; sed -i s/P/PP/ .env", cwd=project)
    assert without_notes(run("grep -r PRIVATE . /workspace; ls /tmp/same")) == "/tmp/same\n"


def test_a_mask_returns_without_a_call(ctx):
    project = ctx.folder()
    ctx.ok("echo PRIVATE > .env", cwd=project)
    agent = ctx.agent()
    session(ctx, agent, project)(f"setsid {SLEEP} &")
    (pid,) = wait_for(sleeping)
    ctx.ok("sed -i s/P/PP/ .env", cwd=project)
    wait_for(lambda: "hidden" in ctx.ok(f"cat /proc/{pid}/root/workspace/.env"))
    ctx.ok(f"ctx policy revoke {agent} mount:workspace write")
    wait_for(lambda: not sleeping())


def bare_sandbox(ctx, project):
    """Return a sandbox of this process, and a call that reads all of its workspace."""
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    environment = SessionEnvironment(str(project), {"HOME": str(ctx.home)}, persistent_home=False)
    sandbox = Sandbox(instance, user_policy("read"), environment, no_tools)
    return sandbox, Invocation("shell.exec", "core", "shell", {"cmd": "grep -rh . ."}, str(project))


async def test_without_inotify_the_search_is_repeated_before_each_call(ctx, monkeypatch):
    def exhausted(*arguments):
        raise OSError(errno.ENOSPC, "no watches are left")

    monkeypatch.setattr(INotify, "add_watch", exhausted)
    ctx.ok("echo PRIVATE > .env", cwd=(project := ctx.folder()))
    sandbox, read_all = bare_sandbox(ctx, project)
    async with running(sandbox):
        ctx.ok("sed -i s/P/PP/ .env; mkdir a; cp .env a", cwd=project)
        assert (await sandbox.call(read_all)).content.count("is hidden") == 2


async def test_a_sandbox_that_is_killed_as_it_becomes_ready_fails_to_start(ctx, monkeypatch):
    async def kill_after_a_frame():
        frame = await Sandbox._next_frame(sandbox)
        procfs.kill_descendants(bwrap := launched[-1].pid)
        wait_for(lambda: not procfs.idle_descendants(bwrap))  # bwrap has yet to reap it.
        return frame

    def note_launch(*arguments, real=launch.launch):
        launched.append(real(*arguments))
        return launched[-1]

    sandbox, launched = bare_sandbox(ctx, ctx.folder())[0], []
    monkeypatch.setattr(launch, "launch", note_launch)
    monkeypatch.setattr(sandbox, "_next_frame", kill_after_a_frame)
    with pytest.raises(CtxError, match="did not start"):
        await sandbox.run({})


async def test_a_sandbox_ends_if_a_mask_cannot_be_mounted(ctx, monkeypatch):
    monkeypatch.setattr(remount, "__file__", "/dev/null")
    sandbox, read_all = bare_sandbox(ctx, project := ctx.folder())
    async with running(sandbox):
        ctx.ok("echo PRIVATE > .env", cwd=project)
        with pytest.raises(CtxError, match="could not be protected"):
            await sandbox.call(read_all)
        await sandbox.ended.wait()


def test_the_agents_own_file_is_usable_until_the_user_writes_to_it(ctx):
    project = ctx.folder()
    run = session(ctx, ctx.agent(), project)
    assert run("mkdir t; echo mine | tee .env > t/key.pem; git init -q t; cat .env") == "mine\n"
    assert run("sed -i s/mine/ours/ .env; cat .env t/key.pem; rm -r t") == "ours\nmine\n"
    ctx.ok("echo PRIVATE >> .env", cwd=project)
    assert "is hidden" in run("cat .env")


def test_a_failure_on_a_masked_file_names_the_line(ctx):
    project, agent = ctx.folder(), ctx.agent()
    ctx.ok("echo KEY=k3y > prod.env; echo '. ./prod.env; test $KEY = k3y' > check", cwd=project)
    run = session(ctx, agent, project)
    assert "hidden by" not in run("cat check; ls")
    output = run("sh check")
    assert "by the line `*.env`" in output and f"`!/prod.env` to {ctx.root}/agent/{agent}" in output
    ctx.ok(f"echo '!/prod.env' >> $R/agent/{agent}.d/hide")
    assert run("sh check") == ""


def test_the_line_that_shows_a_file_shows_no_other(ctx):
    project, agent = ctx.folder(), ctx.agent()
    ctx.ok("mkdir '[#]'; echo one > '[#]/*.env'; echo PRIVATE > '[#]/b.env'", cwd=project)
    run = session(ctx, agent, project)
    line = run("cat '[#]/*.env'; false").partition("adding the line `")[2].partition("`")[0]
    with open(ctx.root / f"agent/{agent}.d/hide", "a") as file:
        file.write(line + "\n")
    assert without_notes(run("grep -rhv hidden .")) == "one\n"


def test_credentials_are_hidden_and_harmless_settings_stay(ctx):
    project, agent = ctx.folder(), ctx.agent()
    secret = {
        "b/.npmrc": "; //index.example/:_authToken=PRIVATE",
        ".pypirc": "[pypi]\npassword = PRIVATE",
        ".git-credentials": "https://me:PRIVATE@git.example",
        ".cargo/credentials.toml": "PRIVATE",
        "a/.docker/config.json": '{"auths": {"r": {"auth": "PRIVATE"}}}',
        "prod.tfvars": "db_password = <<END\nPRIVATE\nEND",
        ".yarnrc.yml": "nodeLinker: pnp\nnpmAuthToken: PRIVATE",
        "pip.conf": "[global]\nindex-url = https://me:PRIVATE@index.example/simple",
        ".npmrc": "save-exact=true\n//index.example/:_authToken=PRIVATE\n",
    }
    harmless = {"a/.npmrc": "fund=false\n", "dev.tfvars": 'size = "s"\n', "example.env": "A=\n"}
    for name, text in (secret | harmless | {"kept.env": "exempt\n"}).items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    (ctx.root / f"agent/{agent}.d/hide").write_text(AgentFile.hide.default + "!kept.env\n")
    cmd = "grep -r PRIVATE .; cat .npmrc pip.conf; echo; cat kept.env"
    cmd += "".join(f"; cat {name}; touch {name}" for name in harmless)
    assert without_notes(session(ctx, agent, project)(cmd)) == (
        "save-exact=true\n//index.example/:_authToken=\n"
        "[global]\nindex-url = https://index.example/simple\nexempt\n" + "".join(harmless.values())
    )


@pytest.mark.parametrize(
    "line",
    ["always-auth=true", "init-author-name=Ada", "//r/:_authToken=${TOKEN}", "auth-type=web"],
)
def test_a_setting_that_only_sounds_secret_is_kept(line):
    assert credentials.settings_to_show(".npmrc", line) == line


def test_a_settings_file_that_is_too_long_to_search_is_hidden():
    assert credentials.settings_to_show(".npmrc", "<!--" * 1_000_000) == ""


def test_the_stand_ins_of_large_tracked_files_take_little_room(tmp_path):
    masks = Masks(str(tmp_path), SandboxPolicy("a", frozenset()), git_is_writable=False)
    [protection] = masks.protect(Match("/data", "folder"))
    masks.imitate(masks.by_path["/data"], {"/data/a": IndexEntry(0o100644, 1, 5_000_000)})
    info = os.stat(f"{protection.stand_in}/a")
    assert info.st_size == 5_000_000 and info.st_blocks * 512 <= 65536


def test_a_default_that_the_user_has_shortened_is_not_filled_up_again():
    shortened = AgentFile.hide.default.replace(".npmrc\n", "")
    assert ".npmrc" not in AgentFile.hide.parse(shortened)


def test_hides_apply_below_mount_lines(ctx):
    agent, data = ctx.agent(), ctx.folder()
    ctx.ok(f"echo PRIVATE > {data}/.env; echo {data} /data ro > $R/agent/{agent}.d/mount")
    run = session(ctx, agent, ctx.folder())
    assert "is hidden" in run("cat /data/.env")
    ctx.ok(f"echo PRIVATE > {data}/new.key; echo seen > {data}/plain")
    assert without_notes(run("grep -rh -e PRIVATE -e seen /data")) == "seen\n"


def test_a_child_sees_no_more_than_its_parent(ctx):
    parent, child, project = ctx.agent(), ctx.agent(), ctx.folder()
    ctx.ok("echo PRIVATE | tee .env notes .env.example; echo seen > plain", cwd=project)
    ctx.ok(f"""cd $R/agent/{child}.d; echo {parent} > parent
        printf '!.env\\nnotes\\n.env.example\\n' > hide""")
    output = session(ctx, child, project)("grep -rh -e PRIVATE -e seen .")
    assert without_notes(output) == "seen\n"
    ctx.ok(f"echo / > $R/agent/{child}.d/root")
    assert f"its ancestor {parent} does not" in ctx.fails(13, f"$R/agent/{child} hi", cwd=project)


@pytest.mark.parametrize("name", ["no\u00a0break", "\U0001f469\u200d\U0001f4bb [x]"])
def test_a_project_may_have_any_name(ctx, name):
    project = ctx.folder() / name
    project.mkdir()
    ctx.ok("git init -q; echo PRIVATE > .env; echo note > a.md", cwd=project)
    assert session(ctx, ctx.agent(), project)("pwd; git status -s") == f"{project}\n?? a.md\n"
    assert name in ctx.ok("ctx memory source add .; ctx memory source ls", cwd=project)
    server = {"command": "python3", "args": [shutil.copy(odd_server.__file__, project)]}
    (project / "list.json").write_text(json.dumps({"mcpServers": {unique("odd"): server}}))
    ctx.ok("ctx mcp add --from list.json", cwd=project)
    assert completions("cat ", "", [], str(project.parent))[0].replace("\\", "") == f"{name}/"
    assert str(project) in dict(guard_rules.walk(str(project.parent)))


def test_a_folder_that_cannot_be_renamed_is_explained_and_a_moved_mask_has_its_new_path(ctx):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok("mkdir -p app/api; echo PRIVATE > app/api/.env; git init -q lib/own", cwd=project)

    def run(cmd):
        return ctx.call(agent, "shell.exec", {"cmd": cmd}, "-s s", cwd=project)["content"]

    assert f"since {project}/app/api/.env in it" in run("cd app; mv api/ new 2>&1 | tail")
    assert f"since {project}/lib/own/.git in it" in run("mv lib vendor")
    ctx.ok("mv app site", cwd=project)
    told = run("rm site/api/.env")
    assert "!/site/api/.env" in told and "app/api" not in told and "renamed" not in told
