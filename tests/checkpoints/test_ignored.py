"""Undo brings back ignored and large files, and says so when it cannot."""

import stat
from functools import partial

import pytest

from cortexfs.checkpoints import database, stored_choice
from cortexfs.checkpoints.history import History
from cortexfs.checkpoints.recorder import Recorder
from cortexfs.service.instance import Instance
from harness.instance import calls

PROJECT = """git init -q; printf '%s\\n' '*.db*' data/ .env node_modules/ __pycache__/ > .gitignore
    echo code > main; git add .; mkdir -p data/deep __pycache__; echo rows > local.db
    echo dev > data/dev.sqlite; echo more > data/deep/x; echo cached > __pycache__/a.pyc"""
SUMS = "find . -name .git -prune -o -name __pycache__ -prune -o -type f -exec md5sum {} + | sort"


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


def work(ctx, agent, project, cmd, flags=""):
    task = calls(("shell.exec", {"cmd": cmd}))
    return ctx.sh(f"$R/agent/{agent} {flags}", input=task, cwd=project)


@pytest.mark.parametrize(
    "damage",
    [
        "git clean -fdxq",
        "echo junk | tee data/dev.sqlite big data/big; echo journal > local.db-wal",
        "mv data/big moved; mv big other; echo more >> other; rm -r data; echo file > data",
    ],
)
def test_ignored_and_large_files_come_back_and_go_again(ctx, agent, damage):
    project = ctx.folder()
    ctx.ok(f"{PROJECT}; head -c 34M /dev/urandom > big; (cat big; echo) > data/big", cwd=project)
    before = ctx.ok(SUMS, cwd=project)
    work(ctx, agent, project, damage)
    damaged = ctx.ok(SUMS, cwd=project)
    assert damaged != before
    for expected in (before, damaged):
        ctx.ok(f"ctx agent undo {agent}", cwd=project)
        assert ctx.ok(SUMS, cwd=project) == expected


def test_ignored_and_large_files_that_an_apply_replaced_come_back(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"{PROJECT}; head -c 34M /dev/urandom > big; git add big", cwd=project)
    before = ctx.ok(SUMS, cwd=project)
    work(ctx, agent, project, "git clean -fdxq; echo junk > big", "--isolate -s clean")
    ctx.ok(f"ctx agent apply {agent} -s clean --ignored; test ! -e local.db", cwd=project)
    ctx.ok(f"ctx agent undo {agent} -s clean", cwd=project)
    assert ctx.ok(SUMS, cwd=project) == before


def test_ignored_files_stay_out_of_the_diff_and_take_one_line_of_the_undo(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"{PROJECT}; touch data/{{1..50}}", cwd=project)
    cache = "mkdir -p .ruff_cache/1; echo '*' > .ruff_cache/.gitignore; echo x > .ruff_cache/1/a"
    work(ctx, agent, project, f"rm -r data; echo new > main; {cache}")
    done = ctx.sh(f"ctx agent diff {agent} --stat", cwd=project)
    assert done.stdout.split() == ["changed", "main"]
    assert "git ignores them: .ruff_cache, data\n" in done.stderr
    assert "data/ (52 ignored files)" in ctx.ok(f"ctx agent undo {agent}", cwd=project)
    assert not (project / ".ruff_cache").exists()


def test_a_deleted_package_folder_is_named_and_the_status_is_1(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"{PROJECT}; mkdir node_modules; touch node_modules/a", cwd=project)
    work(ctx, agent, project, "git clean -fdxq")
    assert "node_modules was deleted" in ctx.fails(1, f"ctx agent undo {agent}", cwd=project)
    assert (project / "local.db").read_text() == "rows\n"


class Tree:
    """A workspace with one run, and no instance."""

    def __init__(self, base):
        self.top = base / "work"
        (self.top / "data").mkdir(parents=True)
        (self.top / ".gitignore").write_text("data/\n*.db\n")
        instance = Instance(*(str(base / name) for name in "abc"))
        self.open = partial(database.open_database, instance, str(self.top))

    def run(self, *steps):
        """Each step is a call, but for every second one, which the user takes between calls."""
        recorder = Recorder(self.open, (), ("run", "agent", "session"))
        for number, step in enumerate(steps):
            if number % 2:
                step()
            else:
                recorder.begin_call(lambda: False)
                step()
                recorder.end_call()
        recorder.close(lambda: False)
        return recorder

    def undo(self):
        with self.open() as db:
            history, span = History(db, ()), db.spans()[0]
            plan = history.plan(span, force=False)
            db.finish(history.carry_out(span, plan).number, span.before)
        return plan


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path.resolve())


def test_the_smallest_files_fit_the_budget_and_a_change_of_another_is_a_loss(tree, monkeypatch):
    monkeypatch.setattr(stored_choice, "MAX_BYTES", 100)
    files = {tree.top / "data/a-set": "x" * 99, tree.top / "data/z.sqlite": "rows"}
    for path, text in files.items():
        path.write_text(text)
    recorder = tree.run(lambda: [path.write_text("junk!") for path in files])
    assert (recorder.lost, recorder.files) == (["data/a-set"], 0)
    assert [change.name for change in tree.undo().lost] == ["data/a-set"]
    assert (tree.top / "data/z.sqlite").read_text() == "rows"


def test_a_folder_with_too_many_files_does_not_push_out_the_file_beside_it(tree, monkeypatch):
    monkeypatch.setattr(stored_choice, "MAX_ENTRIES", 5)
    (tree.top / "data/images").mkdir()
    for name in ("dev.sqlite", *(f"images/{number}" for number in range(6))):
        (tree.top / "data" / name).write_text(name)
    tree.run((tree.top / "data/dev.sqlite").unlink)
    assert tree.undo().unlisted == [b"data/images"]
    assert (tree.top / "data/dev.sqlite").read_text() == "dev.sqlite"


def test_an_ignored_file_that_the_user_makes_during_a_run_is_stored_before_the_next_call(tree):
    mine = tree.top / "mine.db"
    tree.run(lambda: None, lambda: mine.write_text("rows"), mine.unlink)
    tree.undo()
    assert mine.read_text() == "rows"


def test_a_large_file_is_kept_private_and_only_in_the_versions_that_undo_needs(tree):
    with open(large := tree.top / "large.db", "wb") as file:
        for size in (33, 34, 35):
            file.truncate(size << 20)
            tree.run(lambda: None)
    with tree.open() as db:
        (kept,) = map(type(large), db.kept_files())
    assert kept.stat().st_size == 35 << 20
    assert [stat.S_IMODE(path.stat().st_mode) for path in (kept, kept.parent)] == [0o600, 0o700]


def test_the_older_runs_go_when_the_store_is_full(tree, monkeypatch):
    for number in range(3):
        tree.run(partial((tree.top / "file").write_text, str(number)))
    monkeypatch.setattr(database, "MAX_STORED_BYTES", 1)
    tree.run((tree.top / "file").unlink)
    with tree.open() as db:
        assert len(db.spans()) == 2
    tree.undo()
    assert (tree.top / "file").read_text() == "2"
