"""Private copies: of a tree with many ignored files, and of one in which git tracks everything."""

import itertools
import os
import statistics
import subprocess
import time

from bench import Row, command, medians, ratio
from harness.instance import calls, running, wait_for

SUITE = "python3 -m unittest -q"
TEST = """import glob, unittest
class Test(unittest.TestCase):
    def test(self):
        for name in glob.glob("package{number}/*/*.py") + glob.glob("node_modules/p{number}/*/*"):
            exec(open(name).read())
"""
ROUNDS = 5


def make_project(top, tracked, ignored):
    sources = (f"package{n // 500}/module{n // 25}/file{n}.py" for n in range(tracked))
    packages = (f"node_modules/p{n // 100}/lib{n // 10}/file{n}.js" for n in range(ignored))
    for number, name in enumerate(itertools.chain(sources, packages)):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(f"value = {number}\n" * 200)
    for number in range(10):
        (top / f"test_{number}.py").write_text(TEST.format(number=number))
    (top / ".gitignore").write_text("__pycache__/\nnode_modules/\n")
    time.sleep(1)  # git distrusts a file as young as its own record of it.
    commit = "git -c user.name=a -c user.email=a@b -c gc.auto=0 commit -qm a"
    subprocess.run(f"git init -q; git add .; {commit}", shell=True, cwd=top, check=True)


class Scene:
    def __init__(self, ctx, tracked, ignored):
        self.ctx, self.top, self.agent = ctx, ctx.folder(), ctx.agent()
        self.name = f"{tracked:,} tracked and {ignored:,} ignored files"
        self.numbers = itertools.count()
        make_project(self.top, tracked, ignored)

    def shell(self, script):
        return command("sh", "-c", script, cwd=self.top, env=self.ctx.env)

    def work(self, session, cmd="true", isolate=True):
        with self.ctx.talk(self.agent) as talk:
            task = calls(("shell.exec", {"cmd": cmd}))
            events = talk.run(task, session=session, workspace=str(self.top), isolate=isolate)
        assert events[-1]["status"] == "ok" and not any(e.get("is_error") for e in events), events

    def timed(self, action):
        """Time one action, once the disk and the last copy's background work have come to rest."""
        wait_for(lambda: not list(self.ctx.state.glob("user/*/snapshots/*/*/*/linked")), 120)
        os.sync()
        began = time.perf_counter()
        action()
        return time.perf_counter() - began

    def new_session(self, isolate=True):
        return self.timed(lambda: self.work(f"new{next(self.numbers)}", isolate=isolate))

    def drop_snapshots(self):
        """Make the next copy a first one. Nothing is deleted, since that would slow ext4 down."""
        self.ctx.ok(f"ctx agent stop {self.agent}")
        for folder in self.ctx.state.glob("user/*/snapshots"):
            folder.rename(self.ctx.home / f"snapshots{next(self.numbers)}-{self.agent}")

    def starts(self):
        """Return the median seconds of a copy's own share of a start, and of its two peers."""
        self.new_session(isolate=False)
        rounds = []
        for _ in range(ROUNDS):
            self.drop_snapshots()
            plain, first, further = self.new_session(False), self.new_session(), self.new_session()
            whole = self.timed(self.shell("cp -a . $(mktemp -d ../copy.XXXX)"))
            worktree = self.timed(
                self.shell("git worktree add -q --detach $(mktemp -d ../tree.XXX)")
            )
            rounds.append((first - plain, further - plain, whole, worktree))
        return map(statistics.median, zip(*rounds, strict=True))

    def row(self, what, ours, theirs, against, at_most):
        detail = f"{ours * 1e3:.0f} / {theirs * 1e3:.0f} ms"
        return Row(f"{what}, {self.name}", ours / theirs, against, at_most, detail=detail)

    def reviews(self, at_most):
        def edit():
            ten = "package0/module0/file?.py"
            self.work("edit", f"for file in {ten}; do echo 'more = 1' >> $file; done")

        _, diff, apply, status = medians(
            edit,
            self.shell(f"ctx agent diff {self.agent} -s edit"),
            self.shell(f"ctx agent apply {self.agent} -s edit"),
            self.shell("git status"),
            rounds=9,
            warm=2,
        )
        yield self.row("diff of ten files", diff, status, "x git status", at_most)
        yield self.row("apply of ten files", apply, status, "x git status", at_most)

    def disk(self):
        used = subprocess.check_output(["du", "-sk", self.ctx.state / "user"])
        return int(used.split()[0])


def measure():
    with running() as ctx:
        scene = Scene(ctx, 5_000, 45_000)
        first, further, whole, worktree = scene.starts()
        yield scene.row("the first copy", first, whole, "x cp -a", 0.5)
        yield scene.row("a further copy", further, worktree, "x git worktree add", 1.5)
        before = scene.disk()
        scene.new_session()
        project = int(subprocess.check_output(["du", "-sk", scene.top]).split()[0])
        yield Row(
            "disk for a further copy", (scene.disk() - before) / project, "x the project", 0.15
        )
        yield from scene.reviews(None)
        yield ratio(
            "a test suite that reads 5,000 source files and 1,000 shared ones",
            lambda: scene.work("inside", SUITE),
            "x in a plain session",
            lambda: scene.work("plain", SUITE, isolate=False),
            rounds=7,
            at_most=1.2,
        )
    with running() as ctx:
        scene = Scene(ctx, 50_000, 0)
        first, further, _, worktree = scene.starts()
        yield scene.row("the first copy", first, worktree, "x git worktree add", 1.5)
        yield scene.row("a further copy", further, worktree, "x git worktree add", 1.5)
        yield from scene.reviews(2)
