"""A sandbox that is cancelled or killed as it starts leaves nothing behind."""

import os
import signal
import subprocess
import threading
from pathlib import Path
from unittest.mock import Mock

import trio

from cortexfs.host import procfs
from cortexfs.host.files import closing_fd
from cortexfs.sandbox import launch
from cortexfs.sandbox.monitor import Monitor
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import SandboxPolicy, SessionEnvironment
from cortexfs.service.instance import Instance
from harness.instance import sandboxes, wait_for


def test_what_a_cancelled_start_takes_later_is_released_once(tmp_path):
    may_go_on, scope, closed = threading.Event(), trio.CancelScope(), []
    released = trio.Event()

    class Hold(Monitor):
        def __init__(self, name):
            self.name = name

        def close(self):
            closed.append(self.name)
            if self.name == "late":
                released.set()

    class Slow(Sandbox):
        def fill_spec(self, spec):
            spec.monitors.append(Hold("early"))
            trio.from_thread.run_sync(scope.cancel)
            may_go_on.wait()
            os.makedirs(f"{spec.folder}/late")
            spec.monitors.append(Hold("late"))

    async def start():
        instance, policy = Mock(private=lambda: str(tmp_path)), Mock(agent="coder", root="")
        with scope:
            await Slow(instance, policy, SessionEnvironment(), Mock()).run({})
        may_go_on.set()
        with trio.fail_after(30):
            await released.wait()

    trio.run(start)
    assert closed == ["early", "late"]
    assert not list(tmp_path.glob("box/*/*"))


def test_a_sandbox_that_forks_as_it_is_killed_leaves_no_process(tmp_path, monkeypatch):
    children = procfs.idle_descendants

    def too_early(pid):
        """A bwrap that is not stopped may fork just after any look at its children."""
        return children(pid) if "(stopped)" in Path(f"/proc/{pid}/status").read_text() else []

    monkeypatch.setattr(procfs, "idle_descendants", too_early)
    # This descriptor holds bwrap between its fork and the release of its child.
    block, writer = os.pipe()
    with closing_fd(block), closing_fd(writer), closing_fd(os.open(tmp_path, os.O_PATH)) as mark:
        options = f"--unshare-all --unshare-user --info-fd 1 --userns-block-fd {block} --bind / /"
        words = ["bwrap", *options.split(), "true"]
        bwrap = subprocess.Popen(words, pass_fds=[block, mark], stdout=subprocess.DEVNULL)
        wait_for(lambda: len(sandboxes(tmp_path)) == 2)
        trio.run(launch.kill, bwrap)
    for pid in (left := sandboxes(tmp_path)):
        os.kill(pid, signal.SIGKILL)
    assert not left


def test_a_killed_sandbox_counts_as_stopping_before_its_monitors_tasks_end(ctx):
    """Otherwise a monitor could start a task in a nursery that has closed."""
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    environment, seen = SessionEnvironment(persistent_home=False), []
    sandbox = Sandbox(instance, SandboxPolicy("coder", frozenset()), environment, Mock())

    class Watcher(Monitor):
        async def start(self, pid, nursery):
            self.pid = pid
            await nursery.start(self.watch)

        async def watch(self, task_status):
            try:
                task_status.started()
                await trio.sleep_forever()
            finally:
                seen.append(sandbox.stopping)

    async def kill():
        sandbox.monitors.append(watcher := Watcher())
        async with trio.open_nursery() as nursery:
            await nursery.start(sandbox.run, {})
            os.kill(watcher.pid, signal.SIGKILL)

    trio.run(kill)
    assert seen == [True]
