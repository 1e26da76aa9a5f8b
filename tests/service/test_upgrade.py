"""An instance whose code is replaced or removed while it runs."""

import os
import shutil
import sysconfig
import venv

import pytest

from harness.instance import SLEEP, Ctx, sleeping, wait_for
from harness.machine import CHECKOUT
from harness.tasks import Desk, shell


@pytest.fixture
def installed():
    """An instance that runs from a copy of our code, which is in `packages`."""
    ctx = Ctx()
    venv.create(folder := ctx.base / "venv", symlinks=True)
    (ctx.packages,) = folder.glob("lib/*/site-packages")
    for name in ("cortexfs", "ctxtool", "tsh"):
        shutil.copytree(CHECKOUT / name, ctx.packages / name)
    ours = sysconfig.get_path("purelib")
    (ctx.packages / "libraries.pth").write_text(f"{ours}\n")
    (folder / "bin/ctx").write_text(f'#!/bin/sh\nexec {folder}/bin/python -I -m ctxtool "$@"\n')
    (folder / "bin/ctx").chmod(0o755)
    before = ctx.env["PATH"]
    ctx.env["PATH"] = f"{folder}/bin:{before}"
    yield ctx
    ctx.env["PATH"] = before
    ctx.close()


def reinstall(ctx):
    file = ctx.packages / "cortexfs/__init__.py"
    os.replace(shutil.copy(file, file.with_suffix(".new")), file)


def test_every_command_notices_an_upgrade_and_up_replaces_the_instance(installed):
    ctx = installed
    ctx.ok("ctx up; $R/model/main hi")
    os.utime(ctx.packages / "cortexfs/service/lifecycle.py")  # As a developer's edit does.
    assert "already up" in ctx.ok("ctx status; ctx up")
    reinstall(ctx)
    for command in ("$R/model/main hi", "$R/agent/coder hi", "ctx run true", "ctx task ls"):
        assert ctx.fails(69, command).endswith("old code\nrestart it: ctx up\n")
    assert '"stale"' in ctx.ok("! ctx status --json")
    assert "FAIL  mount     CortexFS was upgraded" in ctx.ok("! ctx doctor")
    assert "restarted after an upgrade" in ctx.ok("ctx up")
    assert ctx.ok("ctx status >&2; $R/model/main hi") == "hi\n"


@pytest.mark.parametrize("change", ["rm installation", 'ln -sfn "0.0 ${text#* }" installation'])
def test_an_instance_that_an_older_installation_started_is_replaced(fresh, change):
    fresh.ok(f"cd $CTX_RUNTIME; text=$(readlink installation); {change}")
    assert "ctx up" in fresh.fails(69, "ctx ls")
    assert "restarted" in fresh.ok("ctx up; ctx ls")


def test_a_task_goes_on_after_an_upgrade_and_a_caller_is_told_of_the_restart(installed):
    ctx = installed
    ctx.ok("ctx up")
    desk = Desk(ctx)
    task = desk.new(shell(f"echo begun > begun; {SLEEP}"))
    (ctx.work / "task").write_text(shell(SLEEP))
    with (
        ctx.popen(f"ctx run sh -c '{SLEEP}'") as command,
        ctx.popen(f"$R/agent/{desk.agent} < task") as agent_file,
    ):
        wait_for(lambda: len(sleeping()) >= 3, 90)
        reinstall(ctx)
        ctx.ok("ctx up")
        for caller in (command, agent_file):
            assert "CortexFS was restarted after an upgrade" in caller.communicate()[1]
            assert caller.returncode == 69
    desk.until(task, state="done")
    assert "+begun" in desk.ok(f"ctx task diff {task}")


def test_an_instance_whose_code_is_uninstalled_stops_by_itself(installed):
    ctx = installed
    patch = "from cortexfs.service import removal; removal.POLL_SECONDS = 0.05"
    only = "'cortexfs.service.supervisor' in sys.orig_argv"
    (ctx.packages / "quick.pth").write_text(f"import sys; {only} and exec({patch!r})\n")
    ctx.ok("ctx up; $R/agent/coder hi")
    supervisor = ctx.pid("supervisor")
    (ctx.packages / "cortexfs").rename(ctx.base / "removed")
    wait_for(lambda: not ctx.sh(f"grep -s 'State:.[^Z]' /proc/{supervisor}/status").stdout)
    assert str(ctx.root) not in ctx.ok("cat /proc/self/mountinfo")
    (ctx.runtime / "log").unlink()  # A service that was just starting lost its modules.
