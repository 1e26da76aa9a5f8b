"""Benchmarks. Each module here has `measure()`, which yields rows of ratios taken in one run."""

import statistics
import subprocess
import time
from dataclasses import dataclass

from harness.instance import BIN, unique


@dataclass
class Row:
    what: str
    value: float
    against: str = ""
    """What the value is a ratio to, or its unit."""
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""

    @property
    def holds(self):
        above = self.at_least is None or self.value >= self.at_least
        return above and (self.at_most is None or self.value <= self.at_most)


def medians(*actions, rounds=100, warm=5):
    """Each action's median seconds. They take turns, so that the machine's noise falls on all."""
    samples = [[] for _ in actions]
    for _ in range(warm + rounds):
        for action, times in zip(actions, samples, strict=True):
            began = time.perf_counter()
            action()
            times.append(time.perf_counter() - began)
    return [statistics.median(times[warm:]) for times in samples]


def command(*words, env=None, cwd=None):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL}
    return lambda: subprocess.run(words, env=env, cwd=cwd, check=True, **quiet)


def attempts(desk, text, count, env):
    """Return the action that starts so many attempts at a task, and waits for them."""

    def work():
        name, workers = unique("task"), ("--with", desk.agent) * count
        for words in (("new", name, *workers, text), ("wait", name)):
            command(BIN / "ctx", "task", *words, env=env, cwd=desk.project)()

    return work


def as_installed(ctx):
    """Return the instance's variables without the checkout on the PATH, which a start searches."""
    return ctx.env | {"PATH": ctx.env["PATH"].removesuffix(f":{BIN}")}


# The one yardstick for Python's start is the system's, whichever Python runs CortexFS.
PYTHON = command("/usr/bin/python3", "-c", "pass")


def ratio(what, ours, against, theirs, rounds=100, **bounds):
    mine, other = medians(ours, theirs, rounds=rounds)
    return Row(
        what, mine / other, against, detail=f"{mine * 1e3:.3g} / {other * 1e3:.3g} ms", **bounds
    )
