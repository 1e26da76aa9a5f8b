import os
import signal
import sys
import threading
from contextlib import closing

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.service import instance
from harness.instance import BIN, SLEEP, Ctx, calls, processes, running, sleeping, wait_for
from harness.provider import Provider, Say
from harness.users import User, as_uid, unprivileged


def test_up_is_harmless_twice_and_down_leaves_nothing(either):
    assert "already" in either.ok("ctx up")
    either.call(either.agent(), "shell.exec", {"cmd": f"{SLEEP} & echo"})
    wait_for(sleeping)
    either.ok('echo kept > $R/home/$(id -u)/note; ctx down; test -z "$(ls $R)"')
    assert not processes(f"CTX_STATE={either.state}\0") + sleeping()
    assert "ctx up" in either.fails(69, "ctx ls")
    assert either.ok("ctx down >&2; ctx up >&2 & ctx up >&2; wait; cat $R/home/*/note") == "kept\n"


def test_a_killed_mount_comes_back_and_its_agent_works_again(fresh):
    agent = fresh.agent("shared:team read")
    fresh.ok("ctx shared new team; echo hello > $R/shared/team/data/f")
    read = ("fs.read", {"path": "/ctx/shared/team/data/f"}, "-s s")
    assert fresh.call(agent, *read)["content"] == "hello\n"
    killed = fresh.pid("mount")
    os.kill(killed, signal.SIGKILL)
    wait_for(lambda: fresh.pid("mount") != killed and fresh.sh("ctx status").returncode == 0)
    assert fresh.call(agent, *read)["content"] == "hello\n"


def test_up_recovers_a_dead_mount(fresh):
    supervisor, mount = fresh.pid("supervisor"), fresh.pid("mount")
    os.kill(supervisor, signal.SIGSTOP)
    os.kill(mount, signal.SIGKILL)
    os.kill(supervisor, signal.SIGKILL)
    wait_for(lambda: "dead" in fresh.sh("ctx status").stdout)
    failing = fresh.home / "fusermount3"
    failing.write_text("#!/bin/sh\necho no mtab >&2; exit 1\n")
    failing.chmod(0o755)
    assert "no mtab" in fresh.fails(1, "PATH=$HOME:$PATH ctx down")
    assert fresh.ok("ctx up >&2; $R/model/main again") == "again\n"


@pytest.mark.parametrize("fault", ["kill -9 {supervisor}", "fusermount3 -uz $R"])
def test_calls_that_lose_their_mount_write_nothing_into_the_mountpoint(fresh, fault):
    with Provider() as server:
        server.add_to(fresh).script += [Say("half", hold=(go := threading.Event()))] * 2
        callers = [fresh.popen(f"$R/{file} hi") for file in ("model/main", "agent/coder")]
        wait_for(lambda: not server.script)
        services = [fresh.pid(name) for name in ("_gateway", "coder")]
        fresh.ok(fault.format(supervisor=fresh.pid("supervisor")))
        wait_for(lambda: not os.path.ismount(fresh.root))
        go.set()
        for caller in callers:
            caller.communicate()
        fresh.ok("ctx down")
    assert not any(os.path.exists(f"/proc/{pid}/cwd") for pid in services)
    assert not list(fresh.root.iterdir())


def test_up_moves_our_leftovers_out_of_the_mountpoint_and_nobody_elses_files(fresh):
    fresh.ok("ctx down; mkdir -p $R/home/alice")
    assert "is not empty" in fresh.fails(2, "ctx up")
    fresh.ok("mv $R/home/alice $R/home/$UID; echo left > $R/home/$UID/f; ctx up")
    assert fresh.ok("cat $CTX_STATE/recovered/*/home/$UID/f") == "left\n"


def test_an_odd_mountpoint_and_the_longest_names_work_under_an_empty_environment():
    with running(root="a dir, with 'odd' ü\\%41") as ctx:
        name = "x+" * 32
        ctx.ok(f"ctx agent new {name} --from coder --model debug/tool; echo text > f")
        assert ctx.ok(f"""env -i "$R/agent/{name}" 'fs.read {{"path": "f"}}'""") == "text\n"
        assert ctx.ok('env -i "$R/bin/ctx" root') == f"{ctx.root}\n"
        assert ctx.ok('env -i "$R/tool/fs.read" f') == "text\n"


def test_ctx_finds_a_running_instance_with_no_variable_set():
    with closing(Ctx()) as ctx:
        del ctx.env["CTX_STATE"], ctx.env["CTX_RUNTIME"]
        ctx.ok("ctx up", env={"XDG_RUNTIME_DIR": str(ctx.base)})
        found = ctx.json(f"env -i HOME=$HOME {BIN}/ctx status --json")
        assert found["root"] == str(ctx.root)
        assert found["state"] == f"{ctx.home}/.local/share/cortexfs"
        ctx.env["XDG_RUNTIME_DIR"] = str(ctx.base)
        assert (
            ctx.json(f"env -i HOME={ctx.work}/other {BIN}/ctx root --json")["root"] != found["root"]
        )


@pytest.mark.parametrize(
    "before,cause",
    [
        ("mkdir $CTX_STATE; echo 99 > $CTX_STATE/format", "has format '99'"),
        ("mkdir $R; touch $R/mine", "is not empty"),
        ("export CTX_STATE=$R/state", "one inside the other"),
        ("export CTX_STATE=$(dirname $R)", "one inside the other"),
    ],
)
def test_up_refuses_with_the_cause_and_touches_no_state(before, cause):
    with closing(Ctx()) as ctx:
        assert cause in ctx.fails(2, f"{before}; ctx up")
        assert not (ctx.state / "tree").exists()


def test_bootstrap_adds_what_is_missing_and_overwrites_no_edit(fresh):
    fresh.ok("""cd $R/agent; echo Mine. > coder.d/system.md; rm coder.d/pin; cd /
        ctx agent rm reviewer; ctx down; ctx up; test ! -e $R/agent/reviewer""")
    assert fresh.json("ctx bootstrap --json") == ["agent/reviewer"]
    assert "fs.read" in (fresh.root / "agent/coder.d/pin").read_text()
    assert (fresh.root / "agent/coder.d/system.md").read_text() == "Mine.\n"


def test_an_agent_sleeps_when_idle_and_no_wake_is_lost(fresh):
    agent = fresh.agent(model="debug/echo")
    folder = fresh.root / f"agent/{agent}.d"
    assert ((folder / "status").read_text(), (folder / "pid").read_text()) == ("sleeping\n", "")
    with fresh.talk(agent) as talk:
        talk.run("hello")
        assert (folder / "status").read_text() == "idle\n"
        pid = int((folder / "pid").read_text())
        (folder / "limits").write_text("idle=0\n")
    wait_for(lambda: not os.path.exists(f"/proc/{pid}"))
    assert (folder / "status").read_text() == "sleeping\n"
    assert fresh.ok(f"for i in 1 2 3 4 5; do $R/agent/{agent} $i; done").split() == list("12345")


@pytest.mark.skipif(os.getuid() != 0, reason="needs root to serve another user")
def test_root_can_share_an_instance_without_systemd():
    with unprivileged() as other, closing(Ctx(User(0, other.prefix[:3]))) as ctx:
        ctx.ok("ctx up --shared; chmod 777 .")
        task = calls(("shell.exec", {"cmd": "touch made"}))
        ctx.ok(f"{' '.join(as_uid(other.uid))} $R/agent/{ctx.agent()}", input=task)
        assert (ctx.work / "made").stat().st_uid == other.uid


@pytest.mark.skipif(os.getuid() != 0, reason="only root can share an instance")
def test_sharing_replaces_a_mount_that_lost_its_supervisor_but_no_live_instance(fresh):
    assert "already up, for root only" in fresh.sh("ctx up --shared").stderr
    fresh.ok("ctx down")
    with fresh.popen(f"exec {sys.executable} -m cortexfs.fs.main --separate") as mount:
        try:
            wait_for((fresh.root / "status").exists)
            assert fresh.ok("ctx up --shared").startswith("CortexFS is up")
            assert mount.wait(30) == 0
        finally:
            mount.terminate()


def test_a_link_in_place_of_the_default_runtime_directory_is_refused(tmp_path, monkeypatch):
    """Its name can be foreseen, and with no XDG_RUNTIME_DIR anyone can make it first."""
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), "XDG_RUNTIME_DIR": str(tmp_path)})
    (tmp_path / "elsewhere").mkdir()
    os.symlink(tmp_path / "elsewhere", instance.own_instance().runtime)
    with pytest.raises(CtxError, match="not a directory of yours"):
        instance.own_instance().make_runtime()


def test_nothing_is_read_from_where_another_users_mount_points(tmp_path, monkeypatch):
    """It could be a pipe, and every command would hang."""
    monkeypatch.setattr(instance, "mounted", lambda: {"/x": (str(tmp_path), os.getuid() + 1)})
    monkeypatch.setattr(instance, "open", pytest.fail, raising=False)
    assert instance.running() == []
