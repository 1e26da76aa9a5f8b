import os
import signal
import subprocess
import sys

import pytest
import trio

from cortexfs.service import child
from harness.instance import SLEEP, sleeping, wait_for

# A supervisor that is killed between the fork and the exec of a service.
SUPERVISOR = """
import os, select, signal, sys
from cortexfs.host import linux, own_process
from cortexfs.service import child

def kill_parent():
    parent = os.pidfd_open(os.getppid())
    signal.pidfd_send_signal(parent, signal.SIGKILL)
    select.select([parent], [], [])

def die_with_parent(signum, ask=own_process.die_with_parent):
    for step in sys.argv[1].split():
        ask(signum) if step == "ask" else kill_parent()

signal.signal(signal.SIGTERM, lambda *_: None)
own_process.die_with_parent = die_with_parent
os.waitpid(child._spawn(["/bin/echo", "started"], [], None), 0)
"""


@pytest.mark.parametrize(
    ("steps", "output"), [("ask", "started\n"), ("kill ask", ""), ("ask kill", "")]
)
def test_a_service_does_not_start_once_its_supervisor_is_dead(steps, output):
    done = subprocess.run([sys.executable, "-c", SUPERVISOR, steps], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (output, "")


def test_what_a_killed_service_leaves_in_its_group_is_killed(monkeypatch, tmp_path):
    script = f"""
        {SLEEP} & setsid {SLEEP} & echo $! > {tmp_path}/pid
        until [ "$(cut -d' ' -f5 /proc/$!/stat)" = $! ]; do :; done
        kill -9 $$
    """
    spawn = child._spawn
    monkeypatch.setattr(child, "_spawn", lambda _, *rest: spawn(["/bin/sh", "-c", script], *rest))
    assert trio.run(child.run_child, "", []) == -signal.SIGKILL
    apart = int((tmp_path / "pid").read_text())
    try:
        wait_for(lambda: sleeping() == [apart])
    finally:
        for pid in sleeping():
            os.kill(pid, signal.SIGKILL)
