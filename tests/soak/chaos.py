"""chaos.py [SECONDS]: mixed work, while each process is killed in turn and the disk fills.

It fails if anything acknowledged is lost, if a command hangs or shows a bug, or if descriptors,
processes or memory have grown. It needs root, to mount a small disk.
"""

import itertools
import json
import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from cortexfs.host import linux
from cortexfs.service import status_files
from harness.instance import Ctx, calls, wait_for
from harness.provider import Provider, Say, tsh


class Soak:
    def __init__(self, ctx, server):
        self.ctx, self.stopping = ctx, threading.Event()
        self.events, self.files, self.rules, self.answers = [], [], [], 0
        self.numbers = itertools.count()
        server.add_to(ctx).respond = self.respond
        self.agent, self.edited = ctx.agent(model=server.model), ctx.agent()
        self.isolated, self.project, self.applied = ctx.agent(), ctx.folder(), []

    def respond(self, body):
        last = body["messages"][-1]
        if last["role"] == "tool" or "tools" not in body:
            return Say(f"answer to {last['content']}")
        return Say(calls=[tsh("shell.exec", cmd=f"echo {next(self.numbers)} >> ran; sleep .05")])

    def sh(self, script):
        done = self.ctx.sh(script, timeout=60)
        assert done.returncode != 70, done.stderr
        return done

    def call_model(self, number):
        if not (done := self.sh(f"$R/model/main {number}")).returncode:
            assert done.stdout == f"answer to {number}\n"
            self.answers += 1

    def run_agent(self, number):
        session = f"s{number % 3}"
        lines = self.sh(f"$R/agent/{self.agent} --json -s {session} task").stdout.splitlines()
        self.events += [(session, event) for event in map(json.loads, lines) if "seq" in event]

    def write_files(self, number):
        if not self.sh(f"seq {number} {number + 2000} > $R/home/0/f{number}").returncode:
            self.files.append(number)
        if not self.sh(f"ctx policy allow {self.edited} tool:t{number} execute").returncode:
            self.rules.append(number)

    def isolate_and_apply(self, number):
        """An apply that is cut off only finishes that, so it takes two to be sure of this run."""
        task = calls(("shell.exec", {"cmd": f"echo {number} > n{number} && echo written"}))
        run = f"cd {self.project}; $R/agent/{self.isolated} --isolate -s s {shlex.quote(task)}"
        apply = f"ctx agent apply {self.isolated} -s s"
        if "written" in self.sh(run).stdout and not self.sh(f"{apply} && {apply}").returncode:
            self.applied.append(number)

    def repeat(self, work):
        while not self.stopping.wait(0.02):
            work(next(self.numbers))

    def faults(self):
        def kill(pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

        def kill_service(name):
            state = self.ctx.runtime if name == "mount" else self.ctx.runtime / "0"
            if pid := status_files.read(str(state), name).get("pid"):
                kill(pid)

        def kill_sandbox():
            if pid := status_files.read(str(self.ctx.runtime / "0"), self.agent).get("pid"):
                for victim in linux.descendants(pid)[:1]:
                    kill(victim)

        def fill_disk():
            self.sh("cat /dev/zero > $CTX_STATE/filler; sleep 2; rm $CTX_STATE/filler")

        names = ("mount", "_gateway", self.agent, self.isolated)
        services = (lambda name=name: kill_service(name) for name in names)
        return itertools.cycle([*services, kill_sandbox, fill_disk])

    def footprint(self):
        """After the same work on a settled instance: its processes, descriptors and megabytes."""
        wait_for(lambda: not self.sh("ctx status").returncode)
        for number in range(3):
            self.run_agent(number)
        self.isolate_and_apply(next(self.numbers))
        pids = [supervisor := self.ctx.pid("supervisor"), *linux.descendants(supervisor)]
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in pids)
        return len(pids), sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids), pages // 256

    def check_nothing_is_lost(self):
        for session in {name for name, _ in self.events}:
            lines = self.ctx.ok(f"ctx resume {self.agent} -s {session} --json").splitlines()
            stored = {event["seq"]: event for event in map(json.loads, lines)}
            assert all(stored[e["seq"]] == e for name, e in self.events if name == session)
            ends = [e["type"] for e in stored.values() if e["type"] in ("start", "done")]
            assert ends == ["start", "done"] * (len(ends) // 2)
        for number in self.files:
            assert len((self.ctx.own_home / f"f{number}").read_text().split()) == 2001
        policy = (self.ctx.root / f"agent/{self.edited}.d/policy").read_text()
        assert all(f"tool:t{number} " in policy for number in self.rules)
        ran = (self.ctx.work / "ran").read_text().split()
        assert len(ran) == len(set(ran))
        assert all((self.project / f"n{n}").read_text() == f"{n}\n" for n in self.applied)


def soak(run, seconds):
    before, faults, count = run.footprint(), run.faults(), 0
    with ThreadPoolExecutor(5) as pool:
        kinds = (
            run.call_model,
            run.run_agent,
            run.run_agent,
            run.write_files,
            run.isolate_and_apply,
        )
        workers = [pool.submit(run.repeat, work) for work in kinds]
        try:
            end = time.monotonic() + seconds
            while time.monotonic() < end and not any(worker.done() for worker in workers):
                next(faults)()
                count += 1
                time.sleep(3)
        finally:
            run.stopping.set()
    for worker in workers:
        worker.result()
    after = run.footprint()
    run.check_nothing_is_lost()
    print(f"{count} faults; kept {len(run.events)} events, {len(run.files)} files", end=", ")
    print(f"{len(run.rules)} rules, {len(run.applied)} applies; {run.answers} right answers")
    print(f"processes, descriptors, MiB: {before} before, {after} after")
    assert run.answers and run.files and run.rules and run.applied
    assert all(late <= early * 1.25 for early, late in zip(before, after, strict=True))


if __name__ == "__main__":
    with closing(Ctx()) as ctx, Provider() as server:
        ctx.state.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "none", ctx.state], check=True)
        try:
            ctx.ok("ctx up")
            soak(Soak(ctx, server), float(sys.argv[1]) if sys.argv[1:] else 300)
        finally:
            ctx.sh("ctx down; umount -l $CTX_STATE")
