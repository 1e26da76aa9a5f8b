"""A later release migrates the state when it starts. The migrations here are fakes."""

import os
import pkgutil
import signal
from contextlib import closing
from pathlib import Path

import pytest

from cortexfs.abi.names import socket_key
from cortexfs.abi.state_format import FORMAT, MIGRATIONS
from harness.instance import Ctx, Talk, processes, wait_for
from harness.next_release import FIRST, SECOND, upgrade
from harness.users import User, as_uid, unprivileged

needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")


@pytest.fixture
def stored(fresh):
    """An instance that is down, with a state of the current format."""
    fresh.ok("echo kept > $R/home/$UID/file; ctx down")
    return fresh


def private(ctx):
    return ctx.state / f"user/{ctx.uid}"


def format_of(ctx):
    return int((ctx.state / "format").read_text())


def called(folder):
    return [line.split()[0] for line in (folder / "calls").read_text().splitlines()]


def held(ctx):
    """Wait until a migration is halfway. Return its pid, and that of the program it runs."""
    wait_for((pids := private(ctx) / "pids").exists)
    found = list(map(int, pids.read_text().split()))
    pids.unlink()
    return found


def wait_until_gone(ctx, pids):
    wait_for(lambda: not set(pids) & set(processes(f"CTX_STATE={ctx.state}\0")))


def test_every_listed_function_exists():
    for migration in MIGRATIONS:
        names = [name for name in (migration.for_instance, migration.for_user) if name]
        assert names and all(callable(pkgutil.resolve_name(name)) for name in names)


def test_migrations_run_once_in_order_before_the_mount_and_outside_its_process(stored):
    upgrade(stored, FIRST, SECOND)
    done = stored.sh("ctx up")
    assert done.returncode == 0 and f"to format {FORMAT + 2} (gadgets)" in done.stderr
    assert "sqlite" not in Path(f"/proc/{stored.pid('mount')}/maps").read_text()
    assert stored.ok("ctx down >&2; ctx up >&2; cat $R/home/$UID/file") == "kept\n"
    assert format_of(stored) == FORMAT + 2
    assert called(stored.state) == ["whole"]
    assert (private(stored) / "calls").read_text().splitlines() == [
        f"{name} {stored.uid} {stored.home} down" for name in ("first", "second")
    ]


def test_a_new_state_needs_no_migration():
    with closing(Ctx()) as ctx:
        upgrade(ctx, FIRST)
        ctx.ok("ctx up; test ! -e $CTX_STATE/calls")
        assert format_of(ctx) == FORMAT + 1


def test_a_failure_is_explained_and_the_next_start_resumes_at_that_migration(stored):
    upgrade(stored, FIRST, SECOND)
    (private(stored) / "fail-second").touch()
    error = stored.fails(2, "ctx up")
    assert f"(gadgets) failed: in {private(stored)}: the widget is damaged" in error
    assert "remove the widget; then run `ctx up`" in error
    assert format_of(stored) == FORMAT + 1
    (private(stored) / "fail-second").unlink()
    assert stored.ok("ctx up >&2; cat $R/home/$UID/file") == "kept\n"
    assert called(private(stored)) == ["first", "second", "second"]


def test_a_bug_in_a_migration_is_logged_and_not_retried(stored):
    upgrade(stored, SECOND)
    (private(stored) / "bug").touch()
    assert "internal error: KeyError" in stored.fails(2, "ctx up")
    assert (format_of(stored), called(private(stored))) == (FORMAT, ["second"])
    stored.ok("grep -q Traceback $CTX_RUNTIME/log; rm $CTX_RUNTIME/log")


@pytest.mark.parametrize("victim", ["migration", "supervisor", "ctx up"])
def test_a_migration_that_is_cut_off_keeps_the_format_and_runs_again(stored, victim):
    upgrade(stored, SECOND)
    (private(stored) / "hold").touch()
    with stored.popen("exec ctx up") as up:
        pids = held(stored)
        if victim == "migration":
            os.kill(pids[0], signal.SIGKILL)
        elif victim == "supervisor":
            os.kill(stored.pid("supervisor"), signal.SIGKILL)
        else:
            up.send_signal(signal.SIGINT)
        error = up.communicate(timeout=60)[1]
    assert up.returncode != 0
    assert ("killed by signal 9" in error) == (victim == "migration")
    wait_until_gone(stored, pids)
    assert format_of(stored) == FORMAT
    (private(stored) / "hold").unlink()
    assert stored.ok("ctx up >&2; cat $R/home/$UID/file") == "kept\n"
    assert (format_of(stored), called(private(stored))) == (FORMAT + 1, ["second", "second"])


def test_a_mount_that_is_killed_halfway_is_replaced_while_up_waits(stored):
    upgrade(stored, SECOND)
    (private(stored) / "hold").touch()
    with stored.popen("exec ctx up") as up:
        pids = held(stored)
        os.kill(stored.pid("mount"), signal.SIGKILL)
        held(stored)
        wait_until_gone(stored, pids)
        (private(stored) / "hold").unlink()
        assert "is up" in up.communicate(timeout=60)[0]
    assert format_of(stored) == FORMAT + 1


def test_the_state_is_locked_during_a_migration(stored):
    upgrade(stored, SECOND)
    (private(stored) / "hold").touch()
    with stored.popen("exec ctx up") as up:
        held(stored)
        other = stored.sh("CTX_ROOT=$HOME/root CTX_RUNTIME=$HOME/run ctx up")
        (private(stored) / "hold").unlink()
        up.communicate(timeout=60)
    assert "another mount is using" in other.stderr
    assert (up.returncode, called(private(stored))) == (0, ["second"])


def test_a_migration_may_take_longer_than_a_start_and_callers_wait_for_it(stored):
    upgrade(stored, SECOND, timeout=8)
    (private(stored) / "slow").write_text("10")
    with stored.popen("exec ctx up") as up:
        wait_for((private(stored) / "calls").exists)
        with Talk(stored.runtime / f"agent/{socket_key('agent/coder')}.sock") as talk:
            assert talk.run("hi")[-1]["status"] == "ok"
            assert format_of(stored) == FORMAT + 1
        assert "is up" in up.communicate(timeout=60)[0]


def test_a_running_instance_is_never_migrated_under_its_agents(stored):
    upgrade(stored)
    stored.ok("ctx up")
    upgrade(stored, SECOND)
    supervisor = stored.pid("supervisor")
    os.kill(stored.pid("mount"), signal.SIGKILL)
    wait_until_gone(stored, [supervisor])
    assert format_of(stored) == FORMAT
    stored.ok("grep -q 'upgraded while it was running' $CTX_RUNTIME/log; ctx up")
    assert format_of(stored) == FORMAT + 1


def test_exec_never_migrates_and_refuses_only_a_format_that_it_cannot_read(stored):
    upgrade(stored, SECOND)
    assert stored.ok("ctx exec model/debug/echo hi") == "hi\n"
    upgrade(stored, SECOND, FIRST)
    assert "migrate it with `ctx up`" in stored.fails(2, "ctx exec model/debug/echo hi")
    assert format_of(stored) == FORMAT


def test_the_earlier_release_refuses_a_migrated_state_and_changes_nothing(stored):
    earlier = stored.env["PATH"]
    upgrade(stored, SECOND)
    stored.ok("ctx up; ctx down")
    listing = "find $CTX_STATE -printf '%p %C@\\n'"
    before = stored.ok(listing)
    for command in ("ctx up", "ctx exec model/debug/echo hi"):
        assert "upgrade CortexFS" in stored.fails(2, command, env={"PATH": earlier})
    assert stored.ok(listing) == before


@needs_root
@pytest.mark.parametrize("flags", ["--shared", ""])
def test_each_users_files_are_migrated_as_that_user(flags):
    with unprivileged() as other, closing(Ctx(User(0, other.prefix[:3]))) as ctx:
        ctx.ok(f"""ctx up --shared
            {" ".join(as_uid(other.uid))} sh -c "ls $R/home/{other.uid}
                touch $CTX_STATE/user/{other.uid}/own"
            ctx down; ctx up {flags}; ctx down""")
        mode = ctx.state.stat().st_mode
        upgrade(ctx, FIRST)
        ctx.ok(f"ctx up {flags}")
        calls = ctx.state / f"user/{other.uid}/calls"
        assert calls.read_text() == f"first {other.uid} /none down\n"
        assert (private(ctx) / "calls").read_text() == f"first 0 {ctx.home} down\n"
        assert ctx.state.stat().st_mode == mode


def test_without_root_another_users_folder_is_refused_before_any_change():
    with unprivileged() as user, closing(Ctx(user)) as ctx:
        ctx.ok("ctx up; ctx down; mkdir $CTX_STATE/user/99")
        upgrade(ctx, FIRST)
        assert "user/99 is another user's" in ctx.fails(2, "ctx up")
        ctx.ok("test ! -e $CTX_STATE/calls; rmdir $CTX_STATE/user/99; ctx up")
        assert called(private(ctx)) == ["first"]
