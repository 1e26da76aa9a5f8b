"""The commands that only read, against Python's start, and with ten times the history.

There is one session and one waiting task. The old runs and finished jobs are an hour apart.
`job ls` lists the last 50, as it does on a terminal.
"""

import datetime

from bench import PYTHON, command, ratio
from harness.history import multiply
from harness.instance import BIN, running
from harness.tasks import Desk, shell

OLD_RUNS = 10_000
CALLS_A_DAY = 240


def _worked(ctx):
    """Return a desk with a finished task, and a session `old` that has changed a file."""
    desk = Desk(ctx)
    desk.wait(desk.new(shell("echo x > from-task")))
    desk.ok(f"$R/agent/{desk.agent} -s old", input=shell("echo x > from-session"))
    return desk


def _ctx(desk, words):
    words = words.replace("NAME", desk.agent).split()
    return command(BIN / "ctx", *words, env=desk.ctx.env, cwd=desk.project)


def _with_history(ctx, runs):
    """Add that many runs and finished jobs, at 24 a day, and the model calls of those days."""
    desk, home = _worked(ctx), ctx.state / f"tree/home/{ctx.uid}"
    desk.ok("ctx down")
    multiply(home / f"agent/{desk.agent}/session", "old", runs)
    (job,) = home.glob("memory/job/*/done/*.md")
    for number in range(runs):
        job.with_stem(f"{number:017x}").write_bytes(job.read_bytes())
    log = max(home.glob("usage/*.jsonl"))
    call = log.read_text().splitlines(keepends=True)[-1]
    for days in range(1, runs // 24):
        day = datetime.date.fromisoformat(log.stem) - datetime.timedelta(days)
        log.with_stem(str(day)).write_text(call * CALLS_A_DAY)
    desk.ok("ctx up")
    return desk


def measure():
    with running() as ctx:
        desk = _worked(ctx)
        of_session = [f"agent {verb} NAME -s old" for verb in ("history", "pack", "diff")]
        for words in ("inbox", "top --once", "agent sessions NAME", *of_session):
            yield ratio(f"ctx {words}", _ctx(desk, words), "x python", PYTHON, 30, at_most=6)
    with running() as large, running() as small:
        many, few = _with_history(large, OLD_RUNS), _with_history(small, OLD_RUNS // 10)
        # On a terminal, `job ls` shows that many by default.
        for words in ("agent runs", "job ls --last 50", "usage", "inbox"):
            what = f"ctx {words}, with 10,000 old runs"
            yield ratio(what, _ctx(many, words), "x 1,000", _ctx(few, words), 9, at_most=1.5)
