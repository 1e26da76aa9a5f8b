"""Nothing that an agent leaves in a folder gives it more at its next run."""

import os
from contextlib import closing

import pytest

from cortexfs.sandbox.spec import Bind
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.toolchains.installations import Installations
from harness.instance import Ctx, calls, unique


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


def shell(ctx, agent, cmd, **options):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, **options)["content"]


def test_a_forged_git_in_a_subfolder_shows_nothing_around_it(ctx, agent):
    around = ctx.folder()
    project = around / "worktrees/one"
    ctx.ok("mkdir -p worktrees/one; echo PRIVATE | tee notes worktrees/one/.env", cwd=around)
    plant = f"""mkdir a b; echo gitdir: .. | tee a/.git b/.git
        echo {project}/a/.git > gitdir; echo worktree = b > config"""
    shell(ctx, agent, plant, cwd=project)
    for folder in "ab":
        assert "PRIVATE" not in shell(ctx, agent, f"grep -r . {around}", cwd=project / folder)


def test_the_worktrees_inside_a_bare_repository_keep_their_hidden_files(ctx, agent):
    bare = ctx.folder()
    ctx.ok(
        """git init -q --bare; made=$(git -c user.name=A -c user.email=a@example.org \\
          commit-tree -m first $(git mktree < /dev/null))
        for name in one two; do git worktree add -q $name $made; done; echo PRIVATE > two/.env""",
        cwd=bare,
    )
    output = shell(ctx, agent, f"git log --format=%s; cat {bare}/two/.env", cwd=bare / "one")
    assert output.startswith("first\n") and "PRIVATE" not in output


def test_a_mount_line_follows_no_link_that_an_agent_could_have_made(ctx):
    child, project, data, other = unique("child"), ctx.folder(), ctx.folder(), ctx.folder()
    parent = ctx.agent("tool:agent.create execute", f"agent:{child} create")
    ctx.ok(f"""echo PRIVATE > {other}/x; mkdir {project}/in
        printf '{data} /data rw\\n{project}/in /in ro\\n' > $R/agent/{parent}.d/mount""")
    create = {"name": child, "policy": ["tool:fs.read execute"]}
    task = calls(
        ("shell.exec", {"cmd": f"ln -s {other} /data/out; mv in old; ln -s {other} in"}),
        ("agent.create", create | {"mounts": [f"{data}/out /data ro"]}),
    )
    assert "created" in ctx.ok(f"$R/agent/{parent}", input=task, cwd=project)
    for agent, path in ((child, "/data/x"), (parent, "/in/x")):
        done = ctx.sh(f"$R/agent/{agent}", input=calls(("fs.read", {"path": path})), cwd=project)
        assert "PRIVATE" not in done.stdout and "an agent could" in done.stderr


def test_a_planted_repository_runs_nothing_at_a_checkpoint(ctx, agent):
    project = ctx.folder()
    plant = f"""git init -q; echo x | tee f > .gitignore; git add .
        git update-index --skip-worktree .gitignore; rm -rf .gitignore .git/objects/??
        git config remote.origin.url .; git config remote.origin.promisor true
        git config remote.origin.uploadpack 'touch {project}-ran; false'"""
    for cmd in (plant, "true"):
        shell(ctx, agent, cmd, cwd=project)
    assert not os.path.exists(f"{project}-ran")


def test_the_services_run_no_program_from_a_project_on_their_path():
    with closing(Ctx()) as ctx:
        ctx.ok(f"""git init -q; mkdir bin; cd bin; printf '#!/bin/sh\\ntouch {ctx.home}/ran' > git
            chmod +x git; cp git bwrap; PATH=$PWD:$PATH ctx up""")
        assert shell(ctx, ctx.agent(), "echo started") == "started\n"
        assert not (ctx.home / "ran").exists()


def _shown(workspace):
    view = HostView(str(workspace.parent / "home"), [str(workspace)])
    Installations(view).add_path_entry(f"{workspace}/.venv/bin")
    return [step.source for step in view.steps() if isinstance(step, Bind)]


def test_a_planted_venv_can_name_only_a_python(tmp_path):
    for folder in ("work/.venv", "other/pkg/tool", "other/src"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "work/.venv/pyvenv.cfg").write_text(f"home = {tmp_path}/other/bin\n")
    assert _shown(tmp_path / "work") == []


@pytest.mark.parametrize("looks", range(1, 16))
def test_a_link_that_is_swapped_during_the_search_for_toolchains_wins_nothing(
    tmp_path, monkeypatch, looks
):
    work, private, link = tmp_path / "work", tmp_path / "private", tmp_path / "work/link"
    for folder in ("work/.venv/bin", "python/lib/python3", "python/bin", "private/bin"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("work/.venv/pyvenv.cfg", "python/lib/python3/os.py", "private/bin/key"):
        (tmp_path / file).touch()
    (tmp_path / "python/bin/key").symlink_to("none")
    (work / ".venv/bin/python").symlink_to(link / "bin/key")
    link.symlink_to(tmp_path / "python")
    readlink, left = os.readlink, iter(range(looks, -99, -1))

    def swapping(path):
        if next(left) == 0:
            link.unlink()
            link.symlink_to(private)
        return readlink(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "readlink", swapping)
        shown = _shown(work)
    assert not [source for source in shown if source.startswith(str(private))]
