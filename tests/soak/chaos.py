"""chaos.py [FAULTS]: mixed work, while processes are killed and the disk fills.

It fails if anything acknowledged is lost, if a command hangs or shows a bug, or if anything has
leaked. A run of 1,000 faults must also kill every kind of process during every kind of work. It
needs root, to mount a small disk. SIGTERM ends the faults early, and the checks still run.
"""

import os
import queue
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from cortexfs.host import procfs
from harness.instance import Ctx, processes, sandboxes, wait_for
from harness.provider import Provider
from soak.faults import Faults
from soak.workload import RECOVERY_SECONDS, Workload

_AT_ONCE = 5
_MAX_BURST = 5
_CALM_EVERY = 50
_HUNT_SECONDS = 10
_FULL_RUN = 1000
_MAX_FAILURES = 30


def _footprint(workload):
    """Measure an instance that has just done each kind of work."""
    ctx = workload.ctx
    wait_for(lambda: not ctx.sh("ctx status").returncode, RECOVERY_SECONDS)
    for work in workload.kinds:
        wait_for(work.run, RECOVERY_SECONDS)
    below = procfs.descendants(supervisor := ctx.pid("supervisor"))
    return {
        "orphans": {*processes(str(ctx.base)), *sandboxes(ctx.base)} - {supervisor, *below},
        "runtime files": sum(len(names) for _, _, names in os.walk(ctx.runtime)),
        "sandbox folders": len(os.listdir(ctx.state / "user/0/box")),
    }


@contextmanager
def _noting(failures):
    """Print a failure and go on, so that one long run can find several."""
    try:
        yield
    except (AssertionError, OSError, subprocess.TimeoutExpired) as failure:
        failures.append(failure)
        print(time.strftime("%T"), traceback.format_exc(-2), flush=True)


def _calm(workload, faults, stopping):
    """Let each kind of work succeed, and then try for the faults that have not happened yet.

    A process that starts slowly, such as an MCP server, would otherwise never be there to kill.
    """
    done = {work: len(work.acknowledged) for work in workload.kinds}

    def has_recovered():
        return stopping.is_set() or all(len(w.acknowledged) > n for w, n in done.items())

    try:
        wait_for(has_recovered, RECOVERY_SECONDS)
    except AssertionError:
        stuck = [type(work).__name__ for work, n in done.items() if len(work.acknowledged) == n]
        raise AssertionError(f"these did not recover: {stuck}") from None
    deadline = time.monotonic() + _HUNT_SECONDS
    while faults.missed() and time.monotonic() < deadline and not faults.inject(only_new=True):
        time.sleep(0.02)


def _work_under_faults(workload, faults, count, failures):
    waiting, progress, stopping = queue.SimpleQueue(), threading.Event(), threading.Event()
    for work in workload.kinds:
        waiting.put(work)

    def keep_working():
        try:
            while not stopping.wait(0.05) and len(failures) < _MAX_FAILURES:
                with _noting(failures):
                    if (work := waiting.get()).run():
                        progress.set()
                waiting.put(work)
        finally:
            stopping.set()
            progress.set()

    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        threads = [pool.submit(keep_working) for _ in range(_AT_ONCE)]
        next_calm = _CALM_EVERY
        try:
            while faults.counts.total() < count and not stopping.is_set():
                if faults.counts.total() >= next_calm:
                    _calm(workload, faults, stopping)
                    next_calm += _CALM_EVERY
                # Work must succeed between two bursts, or there would be nothing to lose.
                assert progress.wait(RECOVERY_SECONDS), "the instance did not recover"
                time.sleep(random.uniform(0, 0.2))
                while not (stopping.is_set() or faults.inject()):
                    time.sleep(0.05)
                for _ in range(random.randrange(_MAX_BURST)):  # These also hit the recovery.
                    faults.inject()
                progress.clear()
                print(f"{faults.counts.total()} faults", end="\r", file=sys.stderr, flush=True)
        finally:
            stopping.set()
    for thread in threads:
        thread.result()


def soak(workload, count):
    before, faults, started = _footprint(workload), Faults(workload), time.monotonic()
    try:
        _work_under_faults(workload, faults, count, failures := [])
    finally:
        print(f"{faults.counts.total()} faults in {time.monotonic() - started:.0f} s")
        print(faults.table())
        print("acknowledged:", {type(w).__name__: len(w.acknowledged) for w in workload.kinds})
    after = _footprint(workload)
    print(f"before: {before}\nafter:  {after}")
    for work in workload.kinds:
        with _noting(failures):
            work.check()
    assert not failures, f"{len(failures)} checks failed"
    assert not after.pop("orphans"), "a process has outlived its owner"
    assert all(after[name] <= before[name] * 2 for name in after), "files have leaked"
    print("nothing acknowledged was lost")
    assert count < _FULL_RUN or not faults.missed(), faults.missed()


if __name__ == "__main__":
    with closing(Ctx()) as ctx, Provider() as server:
        ctx.state.mkdir()
        # The work of 1,000 faults stores about 150 MB.
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=384m", "none", ctx.state], check=True)
        try:
            ctx.ok("ctx up")
            soak(Workload(ctx, server), int(sys.argv[1]) if sys.argv[1:] else 200)
        except BaseException:
            kept = tempfile.mkdtemp(prefix="cortexfs-soak-")
            ctx.sh(f"cp -a $CTX_STATE $CTX_RUNTIME ~ {kept}")
            print(f"the instance's files and log are kept in {kept}", file=sys.stderr)
            raise
        finally:
            ctx.sh("ctx down; umount -l $CTX_STATE")
