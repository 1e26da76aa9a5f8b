"""A sandbox's /ctx/tool is shared by an agent's sessions, and made again only after a change."""

import errno
import os
import signal
from unittest.mock import Mock

import pytest

from cortexfs.tools import catalog
from harness.instance import unique, wait_for

TOOL = '#!/bin/sh\necho "I am $0"\n'


def _install(ctx, folder=None):
    name = unique("mine")
    place = f"{folder or ctx.own_home / 'tool'}/{name}.d"
    ctx.ok(f"mkdir {place}; cat > {place}/run; chmod +x {place}/run", input=TOOL)
    ctx.ok(f"echo exec run > {place}/entry; echo first > {place}/description")
    return name


def _shell(ctx, agent, command, flags="-s one"):
    return ctx.call(agent, "shell.exec", {"cmd": command}, flags)["content"]


@pytest.mark.parametrize("kept", ["in the mount", "behind a link", "on the path"])
def test_a_running_sandbox_and_a_new_one_show_an_edit_a_grant_and_a_removal(ctx, kept):
    folder = ctx.own_home / "tool" if kept == "in the mount" else ctx.folder()
    name, agent = _install(ctx, folder), ctx.agent()
    if kept == "behind a link":
        ctx.ok(f"ln -s {folder}/{name}.d {ctx.own_home}/tool/")
    elif kept == "on the path":
        ctx.ok(f"echo {folder} >> $R/agent/{agent}.d/path")
    show = f"cat /ctx/tool/{name}.d/description || ls /ctx/tool"
    assert "No such file" in _shell(ctx, agent, show)
    ctx.ok(f"ctx policy allow {agent} tool:{name} execute")
    assert _shell(ctx, agent, show).strip() == "first"
    ctx.ok(f"echo second > {folder}/{name}.d/description")
    assert _shell(ctx, agent, show).strip() == "second"
    assert _shell(ctx, agent, show, "-s two").strip() == "second"
    assert f"{name}(): second" in ctx.ok(f"cat {ctx.session(agent, 'two')}/context/pack.md")
    ctx.ok(f"rm -r {folder}/{name}.d")
    assert "No such file" in _shell(ctx, agent, show)


def test_a_tools_own_policy_takes_it_out_of_the_sandbox(ctx):
    name = _install(ctx)
    agent = ctx.agent(f"tool:{name} execute")
    assert name in _shell(ctx, agent, "ls /ctx/tool").split()
    ctx.ok(f"echo allow other_t tool:{name} execute > {ctx.own_home}/tool/{name}.d/policy")
    assert name not in _shell(ctx, agent, "ls /ctx/tool").split()


def test_a_tool_that_one_run_is_granted_is_not_shown_to_other_sessions(ctx):
    name, agent = _install(ctx), ctx.agent()
    assert "I am" in _shell(ctx, agent, f"tsh {name} -n", f"-s one --allow 'tool:{name} execute'")
    look = "ls -R /ctx/tool /run/cortexfs/live/tools"
    assert name not in _shell(ctx, agent, look, "-s two")
    assert name not in _shell(ctx, agent, look)


def test_no_sandbox_can_write_the_shared_folder(ctx):
    said = _shell(ctx, ctx.agent(), "touch /ctx/tool/new; chmod +w /ctx/tool/fs.read; echo done")
    assert said.count("Read-only file system") == 2


@pytest.mark.parametrize("owner", ["machine", "user"])
def test_a_tool_that_is_linked_after_a_sandbox_ran_is_read_only_in_the_next(fresh, owner):
    tools = (fresh.root if owner == "machine" else fresh.own_home) / "tool"
    name, agent = _install(fresh, work := fresh.folder()), fresh.agent()
    edit, flags = f"echo $$ > {work}/{name}.d/description; echo done", f"--workspace {work} -s"
    assert _shell(fresh, agent, edit, f"{flags} one").strip() == "done"
    fresh.ok(f"ln -s {work}/{name}.d {tools}/")
    assert "Read-only file system" in _shell(fresh, agent, edit, f"{flags} two")


def test_a_tools_own_policy_takes_its_code_out_of_a_running_sandbox(ctx):
    name = _install(ctx)
    agent = ctx.agent(f"tool:{name} execute")
    assert name in _shell(ctx, agent, f"tsh {name} -n >/dev/null; ls /run/cortexfs/live/tools")
    ctx.ok(f"echo allow other_t tool:{name} execute > {ctx.own_home}/tool/{name}.d/policy")
    assert name not in _shell(ctx, agent, "ls /run/cortexfs/live/tools")


def test_a_failure_to_list_a_folder_is_not_remembered_as_having_no_links(tmp_path, monkeypatch):
    (tmp_path / "mine.d").symlink_to("elsewhere")
    instance = Mock(tool_folders=lambda: [str(tmp_path)])
    monkeypatch.setattr(os, "getxattr", lambda path, name: b"unchanged")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="too many"):
        patch.setattr(os, "scandir", Mock(side_effect=OSError(errno.EMFILE, "too many")))
        catalog.links_in(instance, str(tmp_path))
    assert catalog.links_in(instance, str(tmp_path)) == [str(tmp_path / "mine.d")]


def test_a_change_while_the_agent_sleeps_shows_when_it_wakes(ctx):
    def after(change):
        os.kill(pid := ctx.pid(agent), signal.SIGTERM)
        wait_for(lambda: not os.path.exists(f"/proc/{pid}"))
        ctx.ok(change)
        return _shell(ctx, agent, "ls /ctx/tool").split()

    agent = ctx.agent()
    shown = _shell(ctx, agent, "ls /ctx/tool").split()
    assert "fs.read" in shown and after("true") == shown
    assert "fs.read" not in after(f"ctx policy revoke {agent} tool:fs.read execute")
    assert after(f"ctx policy allow {agent} tool:fs.read execute") == shown
    assert after(f"echo damaged > {ctx.runtime}/{ctx.uid}/{agent}.tools") == shown
