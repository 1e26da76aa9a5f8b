"""Apply writes exactly the change that diff shows, never overwrites anything that the user has
written since the copy began, and can be undone whole.

Two copies and the user take random turns on one project, with kills and a full disk. Every line is
unique and names its author. The model of a copy is its base, and plain `git merge` is the oracle.
"""

import itertools
import os
import re
import shutil
import subprocess
from collections import Counter
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from cortexfs.abi.errors import CtxError
from cortexfs.checkpoints import database
from cortexfs.copies import making, repository, store
from cortexfs.operations.apply import apply, apply_to_branch
from cortexfs.operations.copies import sync
from cortexfs.operations.diff import diff
from cortexfs.operations.sessions import SessionRef
from cortexfs.operations.undo import undo
from cortexfs.service.instance import require
from harness.copies import agent_in, work
from harness.interruptions import disturbed, fill_disk, kill
from harness.trees import GIT_VARIABLES, File, git, git_apply, git_merge, read_files, write_files

EXAMPLES = int(os.environ.get("APPLY_EXAMPLES", 16))
SESSIONS = st.sampled_from("AB")
PLACES = st.sampled_from(["n", "a", "d", "d/n", "e", "e/n", "f", "f/g/n", "a/n"])
KINDS = ["line"] * 6 + ["new", "delete", "rename", "rename", "move folder", "swap kind"]
KINDS += ["mode", "link", "binary"]
# What is done, to which of the files, at which line, and to which place.
EDITS = st.lists(
    st.tuples(st.sampled_from(KINDS), st.integers(0, 7), st.integers(0, 11), PLACES),
    min_size=1,
    max_size=3,
)
POINTS = st.sampled_from(range(24))
FAULTS = st.none() | st.tuples(POINTS, st.sampled_from([kill, fill_disk]))
AGENTS_GIT = {
    "nothing": "",
    "commit all": "git add -A; git commit -m {subject}",
    "commit tracked": "git commit -am {subject}",
    "amend": "git log -1 --format=%s | grep commit- && git commit -a --amend --no-edit",
    "stash": "git stash",
    "stash and pop": "git stash -u && git stash pop",
    "rebase": "git commit -am {subject}; git rebase -f HEAD^ || git rebase --abort",
    "reset": "git reset --hard",
    "uncommit": "git log -1 --format=%s | grep commit- && git reset HEAD^",
}
AGENTS_COMMANDS = st.sampled_from(list(AGENTS_GIT))
USERS_GIT = {
    "nothing": [],
    "stage": ["add -A"],
    "commit": ["add -A", "commit -m mine"],
    "amend and gc": [
        "commit -a --amend -m mine",
        "reflog expire --expire=now --all",
        "gc --prune=now",
    ],
    "stash": ["stash -u"],
    "switch to other": ["switch other"],
    "switch to main": ["switch main"],
    "gc": ["gc --prune=now"],
}
USERS_COMMANDS = st.sampled_from(list(USERS_GIT))
MARKER = re.compile(rb"^(?:<{7,}|={7,}|>{7,}).*\n", re.MULTILINE)


def words_in(data, author=rb"\w+"):
    return set(re.findall(rb"\b%s-\d+-\w+" % author, data))


def words(files, author=rb"\w+"):
    return words_in(b"\n".join(file.data for file in files.values()), author)


def save(path, data, by_rename):
    if not by_rename:
        path.write_bytes(data)
        return
    (swap := path.with_name("swap")).write_bytes(data)
    if path.exists():
        shutil.copymode(path, swap)
    swap.rename(path)


def is_free(top, place):
    path = top / place
    above = [top / folder for folder in Path(place).parents]
    return not os.path.lexists(path) and all(p.is_dir() or not os.path.lexists(p) for p in above)


def remove_empty_folders(top):
    """git knows no empty folders, so the oracle could not be told of one."""
    for folder, _, _ in os.walk(top, topdown=False):
        if ".git" not in Path(folder).parts and not os.listdir(folder):
            os.rmdir(folder)


class Project(RuleBasedStateMachine):
    def __init__(self, agent, top, counts):
        super().__init__()
        self.agent, self.top, self.counts = agent, top, counts
        self.scratch, self.numbers = top.with_name("oracle"), itertools.count()
        counts["examples"] += 1
        self.copies = store.by_session(require(), agent)
        for copy in self.copies.values():
            making.discard(copy)
        checkpoints = Path(database.path_of(require(), str(top)))
        for path in checkpoints.parent.glob(f"{checkpoints.name}*"):
            path.unlink()
        self.make_project()
        for session, copy in self.copies.items():
            self.copies[session] = making.make(copy, (), lambda path, text: text)
        self.bases = dict.fromkeys(self.copies, read_files(top))
        self.files = dict(self.bases)
        """What each copy must hold."""
        self.adopted = set()
        """The user's lines that an agent has made its own: by `stash pop`, or in a conflict."""
        self.applied = set()

    def make_project(self):
        shutil.rmtree(self.top)
        texts = {name: self.text("first") for name in ("a", "b", "d/x", "d/y", "e/z")}
        write_files(self.top, texts | {"blob": File(b"\0"), "link": File(b"nowhere", "link")})
        for command in ("init -b main --template=", "add -A", "commit -m first", "switch -c other"):
            git(self.top, *command.split())
        self.edit(self.top, "user", [("line", 0, 5, "n"), ("new", 0, 0, "e/other")])
        for command in ("add -A", "commit -m other", "switch main"):
            git(self.top, *command.split())
        self.edit(self.top, "user", [("line", 1, 11, "n"), ("new", 0, 0, "draft")])

    def word(self, author):
        number = next(self.numbers)
        return f"{author}-{number}-{number * 2654435761 % 2**32:x}".encode()

    def text(self, author):
        return File(b"".join(self.word(author) + b"\n" for _ in range(12)))

    def edit(self, top, author, edits, by_rename=False):
        for kind, which, line, place in edits:
            files = read_files(top)
            if kind == "new" or not files:
                if is_free(top, place):
                    write_files(top, {place: self.text(author)})
                continue
            name = sorted(files)[which % len(files)]
            path, file = top / name, files[name]
            if kind in ("rename", "move folder"):
                source = top / Path(name).parts[0] if kind == "move folder" else path
                if is_free(top, place) and not (top / place).is_relative_to(source):
                    (top / place).parent.mkdir(parents=True, exist_ok=True)
                    source.rename(top / place)
            elif kind == "delete":
                path.unlink()
            elif kind == "swap kind" and "/" in name:
                shutil.rmtree(path.parent)
                path.parent.write_bytes(self.text(author).data)
            elif kind == "swap kind":
                path.unlink()
                write_files(path, {"inner": self.text(author)})
            elif kind == "link" or file.kind == "link":
                path.unlink()
                path.symlink_to(self.word(author).decode())
            elif kind == "mode":
                path.chmod(path.stat().st_mode ^ 0o111)
            elif kind == "binary" or b"\0" in file.data:
                save(path, b"\0\n" + self.word(author), by_rename)
            else:
                lines = file.data.splitlines(keepends=True)
                lines[line % len(lines)] = self.word(author) + b"\n"
                save(path, b"".join(lines), by_rename)
            remove_empty_folders(top)

    def ref(self, session):
        return SessionRef(self.agent, session, directory=str(self.top))

    def tree(self, session):
        return Path(self.copies[session].tree)

    def in_copy(self, session, script):
        """Run a script on a copy's files and repository, as its agent would."""
        copy = store.WorkspaceCopy.at(self.copies[session].folder)
        sandbox = repository._sandbox(copy, True, "")
        sandbox = sandbox[: sandbox.index("--remount-ro")]
        at = sandbox.index(copy.git) - 1
        sandbox[at:at] = ["--bind", copy.tree, "/workspace", "--tmpfs", "/tmp"]
        command = [*sandbox, "--chdir", "/workspace", "sh", "-c", script]
        return subprocess.run(command, env=GIT_VARIABLES, capture_output=True).stdout

    def note_files(self, session):
        self.files[session] = read_files(self.tree(session))
        self.adopted |= words(self.files[session], b"user") - words(self.bases[session])

    @rule(session=SESSIONS, edits=EDITS, command=AGENTS_COMMANDS)
    def an_agent_works(self, session, edits, command):
        self.edit(self.tree(session), session, edits)
        if script := AGENTS_GIT[command]:
            self.in_copy(session, script.format(subject=f"commit-{next(self.numbers)}"))
        self.note_files(session)

    @rule(edits=EDITS, by_rename=st.booleans(), command=USERS_COMMANDS)
    def the_user_works(self, edits, by_rename, command):
        self.edit(self.top, "user", edits, by_rename)
        for line in USERS_GIT[command]:
            git(self.top, *line.split(), check=False)

    @invariant()
    def nothing_but_its_agent_and_a_sync_changes_a_copy(self):
        self.counts["steps"] += 1
        for session, files in self.files.items():
            assert read_files(self.tree(session)) == files

    def check_diff(self, session):
        shown = diff(self.ref(session))
        assert git_apply(self.scratch, self.bases[session], shown.patch) == self.files[session]
        return shown

    def is_cut_off(self, operation, top, fault):
        """Try an operation with a fault. Return whether it must be run again."""
        outcome = disturbed(operation, top, [fault] if fault else [])
        assert outcome.result or fault, outcome.error
        if not outcome.result:
            self.counts[f"{operation.func.__name__}: {fault[1].__name__}"] += 1
        return not outcome.result

    def undo_apply(self, session, before, fault):
        undoing = partial(undo, self.ref(session))
        if self.is_cut_off(undoing, self.top, fault):
            undoing()
            if read_files(self.top) != before:  # It had ended, so that was an undo of the undo.
                undoing()
        assert read_files(self.top) == before
        self.counts["undos"] += 1

    def prepare_apply(self, session):
        """Return the real files and their merge with the copy, or None for a checked refusal."""
        self.check_diff(session)
        before = read_files(self.top)
        merged = git_merge(self.scratch, self.bases[session], before, self.files[session])
        if merged is not None:
            self.applied |= words(self.files[session])
            return before, merged
        with pytest.raises(CtxError, match="nothing was applied, as these conflict"):
            apply(self.ref(session))
        assert read_files(self.top) == before
        self.counts["refusals"] += 1
        if next(self.numbers) % 3:  # A conflict that stayed would refuse every later apply.
            self.sync_copy(session, None)
        return None

    @rule(
        session=SESSIONS,
        edits=EDITS,
        fault=FAULTS,
        then=st.sampled_from(["keep", "undo", "undo at once", "redo", "sync and undo"]),
        undo_fault=FAULTS,
    )
    def the_user_applies(self, session, edits, fault, then, undo_fault):
        self.an_agent_works(session, edits, "nothing")
        if not (prepared := self.prepare_apply(session)):
            return
        (before, merged), base = prepared, self.bases[session]
        applying = partial(apply, self.ref(session))
        if self.is_cut_off(applying, self.top, fault):
            if then == "undo at once" and read_files(self.top) != before:
                self.undo_apply(session, before, undo_fault)
                self.check_diff(session)
                return
            applying()
        assert read_files(self.top) == merged
        self.counts["applies"] += 1
        self.bases[session] = self.files[session]
        if then == "sync and undo" and merged != before:
            self.sync_copy(session, None)
            self.undo_apply(session, before, undo_fault)
            self.bases[session] = before
        elif then != "keep" and merged != before:
            self.undo_apply(session, before, undo_fault)
            self.bases[session] = base
            if then == "redo":
                undo(self.ref(session))
                assert read_files(self.top) == merged
                self.bases[session] = self.files[session]
        self.check_diff(session)

    @rule(
        session=SESSIONS,
        edits=EDITS,
        point=st.sampled_from(range(10)),
        by_rename=st.booleans(),
        killed_after=st.none() | st.integers(0, 3),
    )
    def the_user_saves_during_an_apply(self, session, edits, point, by_rename, killed_after):
        self.an_agent_works(session, edits, "nothing")
        if not (prepared := self.prepare_apply(session)):
            return
        before, merged = prepared
        changed = [name for name in sorted(before | merged) if before.get(name) != merged.get(name)]
        lines = {name: self.word("user") for name in changed}
        (saved := self.top.with_name("saved")).write_bytes(b"")

        def save_all():
            for name, line in lines.items():
                path = self.top / name
                if path.parent.is_dir() and not path.is_dir() and not path.is_symlink():
                    old = path.read_bytes() if path.exists() else b""
                    save(path, old + b"\n" + line + b"\n", by_rename)
                    saved.write_bytes(saved.read_bytes() + line + b"\n")

        def save_in_another_process():  # Its own renames are no points.
            if not (child := os.fork()):
                try:
                    save_all()
                finally:
                    os._exit(0)
            os.waitpid(child, 0)

        events = [(point, save_in_another_process)]
        if killed_after is not None:
            events.append((point + killed_after, kill))
        outcome = disturbed(partial(apply, self.ref(session)), self.top, events)
        assert not outcome.error
        if not outcome.result:
            outcome = disturbed(partial(apply, self.ref(session)), self.top, [])
            assert outcome.result or "these conflict" in outcome.error
        written = words_in(saved.read_bytes()) | words(before) - words(self.bases[session])
        assert written <= words(read_files(self.top))
        self.counts["saves during an apply"] += bool(saved.read_bytes())
        if outcome.result and not outcome.result.conflicts:
            self.bases[session] = self.files[session]
        else:  # The model does not know how far the base has moved, and a sync settles that.
            self.resolve(session, sync(self.ref(session)))
        self.check_diff(session)

    def resolve(self, session, synced):
        """Keep both sides of each conflict."""
        for name in synced.conflicts:
            if (path := self.tree(session) / name).is_file() and not path.is_symlink():
                path.write_bytes(MARKER.sub(b"", path.read_bytes()))
                self.adopted |= words_in(path.read_bytes(), b"user")
            if os.path.lexists(path):
                os.utime(path, (0, next(self.numbers)), follow_symlinks=False)
        self.bases[session] = read_files(self.top)
        self.note_files(session)

    def sync_copy(self, session, fault):
        real, own, base = read_files(self.top), self.files[session], self.bases[session]
        merged = git_merge(self.scratch, base, own, real)
        syncing = partial(sync, self.ref(session))
        outcome = disturbed(syncing, self.tree(session), [fault] if fault else [])
        assert outcome.result or fault, outcome.error
        if not (synced := outcome.result):
            self.counts[f"sync: {fault[1].__name__}"] += 1
            synced = syncing()
        assert read_files(self.top) == real
        synced.conflicts = dict.fromkeys(diff(self.ref(session)).unresolved)
        self.resolve(session, synced)
        if merged is None:
            texts = {n: f for n, f in own.items() if f.kind != "link"}
            assert words(texts) - words(base) <= words(self.files[session])
        else:
            assert (self.files[session], synced.conflicts) == (merged, {})
        assert not self.check_diff(session).unresolved
        state = self.in_copy(session, "git rev-parse --symbolic-full-name HEAD; git status -s")
        assert state.startswith(b"refs/heads/")
        self.counts["syncs" if merged is not None else "syncs with conflicts"] += 1

    @rule(
        session=SESSIONS, edits=EDITS, command=USERS_COMMANDS, fault=FAULTS, applies=st.booleans()
    )
    def the_user_syncs(self, session, edits, command, fault, applies):
        self.the_user_works(edits, True, command)
        self.sync_copy(session, fault)
        if applies:
            self.applied |= words(self.files[session])
            apply(self.ref(session))
            assert read_files(self.top) == self.files[session]
            self.bases[session] = self.files[session]

    @rule(session=SESSIONS, edits=EDITS, command=AGENTS_COMMANDS, squash=st.booleans())
    def the_user_takes_a_branch(self, session, edits, command, squash):
        self.an_agent_works(session, edits, command)
        self.check_diff(session)
        before, log = read_files(self.top), ("log", "-p", "--text", "--format=%x01%s")
        committed = words_in(git(self.top, *log, "main", "other").stdout)
        committed |= words_in(self.in_copy(session, "git log --all -p --text -F --grep=mine"))
        try:
            made = apply_to_branch(self.ref(session), "taken", message="rest", squash=squash)
        except CtxError as error:
            assert re.search("builds on your uncommitted work|no change to commit", error.cause)
            self.counts["branches refused"] += 1
            return
        names = [branch.name for branch in made.branches]
        taken = git(self.top, *log, *names).stdout
        git(self.top, "branch", "-D", *names)
        assert read_files(self.top) == before
        assert not words_in(taken, b"user") - committed - self.adopted
        own = words(self.files[session], session.encode()) - self.applied
        assert own <= words_in(taken)
        if not squash:
            for commit in self.in_copy(session, f"git {' '.join(log)}").split(b"\1"):
                added = b"\n".join(re.findall(rb"^\+.*", commit, re.MULTILINE))
                if commit.startswith(b"commit-") and words_in(added) & own:
                    assert commit.partition(b"\n")[0] + b"\n" in taken
        self.counts["branches"] += 1


@pytest.fixture(scope="module")
def new_project(ctx):
    agent, top = agent_in(ctx), ctx.folder()
    for session in "AB":
        work(ctx, agent, top, session, "true")
    ctx.ok(f"ctx agent stop {agent}")
    with mock.patch.dict(os.environ, ctx.env | GIT_VARIABLES):
        yield partial(Project, agent, top)


@pytest.mark.timeout(180 + 10 * EXAMPLES)
def test_an_apply_writes_what_the_diff_shows_loses_no_edit_and_can_be_undone(new_project):
    counts = Counter()
    # Shrinking would take hours, and a failure prints its steps anyway.
    chosen = settings(max_examples=EXAMPLES, stateful_step_count=12, phases=[Phase.generate])
    try:
        run_state_machine_as_test(lambda: new_project(counts), settings=chosen)
    finally:
        print(dict(counts))


@pytest.mark.parametrize("kind", ["line", "delete"])
@pytest.mark.parametrize("killed_after", [None, 1])
def test_a_save_at_any_point_of_one_files_swap_is_kept(new_project, kind, killed_after):
    project = new_project(Counter())
    for point in range(4, 12):
        write_files(project.top, {"0": project.text("user")})
        project.resolve("A", sync(project.ref("A")))
        edits = [(kind, 0, 0, "n")]
        project.the_user_saves_during_an_apply("A", edits, point, bool(point % 2), killed_after)
    assert not list(project.top.glob(".ctx-*"))


def test_an_apply_that_is_killed_at_any_point_can_be_undone_at_once(new_project):
    project = new_project(Counter())
    project.an_agent_works("A", [("swap kind", 0, 0, "n"), ("line", 1, 0, "n")], "nothing")
    before = read_files(project.top)
    for point in range(4, 22):
        disturbed(partial(apply, project.ref("A")), project.top, [(point, kill)])
        undo(project.ref("A"))
        assert read_files(project.top) == before


def test_an_undo_does_not_pass_over_a_file_that_was_edited_after_a_cut(new_project):
    project = new_project(Counter())
    project.an_agent_works("A", [("line", 0, 0, "n")], "nothing")
    before = read_files(project.top)["a"]

    def kill_once_written():
        if read_files(project.top)["a"] != before:
            kill()

    applying = partial(apply, project.ref("A"))
    disturbed(applying, project.top, [(point, kill_once_written) for point in range(20)])
    (project.top / "a").write_bytes((project.top / "a").read_bytes() + b"user\n")
    assert not applying().conflicts
    with pytest.raises(CtxError, match="changed by the run and again later: a"):
        undo(project.ref("A"))


def test_an_edited_file_stays_if_its_new_name_is_taken_during_the_apply(new_project):
    project = new_project(Counter())
    project.an_agent_works("A", [("rename", 0, 0, "n")], "nothing")
    project.the_user_works([("line", 0, 0, "n")], False, "nothing")
    before, taken = read_files(project.top), {"n": File(b"the user's")}
    events = [(0, partial(write_files, project.top, taken))]
    assert disturbed(partial(apply, project.ref("A")), project.top, events).result.conflicts
    assert read_files(project.top) == before | taken
