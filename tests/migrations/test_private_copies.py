"""Copies of format 1 in unusual states, each made from the archive, go through the migration.

release/test_copies.py checks the archive as it is, and kills the migration.
"""

import hashlib
import json
import os
import shutil
import sqlite3
import stat
import time
from contextlib import closing, contextmanager

import msgspec
import pytest

from harness.instance import Ctx
from harness.users import unprivileged
from release.copies_archive import unpack_copies

AGENTS = {"overlay": "scribe", "partial": "scribe", "full": "cloner", "commits": "committer"}
UNKNOWN = ["unreadable", 0, b"unknown"]


class Case:
    """One of the archive's copies, with its project."""

    def __init__(self, ctx, session):
        self.ctx, self.project = ctx, ctx.home / session
        self.name = f"{AGENTS[session]} -s {session}"
        (self.folder,) = (
            path.parent
            for path in ctx.state.glob("user/*/copies/*/copy.json")
            if json.loads(path.read_text())["session"] == session
        )
        self.layer = self.folder / ("tree" if session == "full" else "upper")
        self.kept = self.folder.parent.with_name("copies-0.1") / self.folder.name

    @contextmanager
    def record(self):
        with closing(sqlite3.connect(self.folder / "changes.db")) as db, db:
            record = msgspec.msgpack.decode(db.execute("select data from record").fetchone()[0])
            yield record
            db.execute("update record set data = ?", (msgspec.msgpack.encode(record),))

    def start_now(self):
        """Unpacking has changed every ctime, so let the copy begin after that."""
        with self.record() as record:
            record["started"] = time.time()
        while time.time() < record["started"] + 0.02:  # Files are stamped by a coarser clock.
            time.sleep(0.005)

    def user(self, script):
        return self.ctx.ok(script, cwd=self.project)

    def agent(self, script):
        return self.ctx.ok(script, cwd=self.layer)

    def inside(self, script):
        return self.user(f"ctx run --agent {self.name} -- sh -c '{script}'")

    def ctl(self, verb, flags=""):
        return self.ctx.ok(f"ctx agent {verb} {self.name} {flags}")

    def refusal(self, flags=""):
        done = self.ctx.sh(f"ctx agent apply {self.name} {flags}")
        assert done.returncode
        return done.stderr

    def is_listed(self):
        return f"ctx agent diff {self.name}" in self.ctx.ok("ctx inbox")


@pytest.fixture
def old():
    """A plain user's instance of format 1, which is down."""
    with unprivileged() as user, closing(Ctx(user)) as ctx:
        unpack_copies(ctx)
        yield ctx


@pytest.mark.parametrize("base", ["unknown", "never captured"])
def test_a_base_that_is_in_doubt_never_reverts_the_users_edit(old, base):
    case = Case(old, "overlay")
    case.user("echo user > deleted; git commit -qam 'The index has them too'; rm script")
    with case.record() as record:
        for path in (b"edited", b"deleted", b"script"):
            record["bases"][path] = UNKNOWN
            if base == "never captured":
                del record["bases"][path]
                record["covered"].remove(path)
    old.ok("ctx up")
    assert "+agent" in case.ctl("diff", "edited")
    refusal = case.refusal()
    assert all(name in refusal for name in ("edited", "deleted", "script")), refusal
    old.sh(f"ctx agent apply {case.name} --markers")
    assert case.user("grep -c '^user' edited deleted; test ! -e script") == "edited:1\ndeleted:1\n"


def test_an_entry_without_a_base_applies_if_the_user_left_that_file_alone(old):
    case = Case(old, "overlay")
    case.start_now()
    case.agent("echo agent >> untouched")
    old.ok("ctx up")
    case.ctl("apply")
    assert case.user("cat untouched") == "agent\n"


@pytest.mark.parametrize("session", ["overlay", "full"])
def test_ignored_files_are_applied_unless_the_user_has_changed_them_too(old, session):
    case = Case(old, session)
    case.user("echo built > build/both")
    case.start_now()
    case.agent("echo agent | tee build/out build/both")
    case.user("echo user | tee build/both build/later")
    old.ok("ctx up")
    assert "build/both" in case.refusal("--ignored")
    case.ctl("apply", "--ignored build/out build/new")
    assert case.user("cd build; cat out new both later") == "agent\nignored\nuser\nuser\n"


def test_deletions_in_a_large_ignored_folder_hide_the_snapshots_files(old):
    case = Case(old, "overlay")
    case.user("cd build; mkdir many remade; touch remade/old; cd many; touch $(seq 1001)")
    case.start_now()
    os.mknod(case.layer / "build/out", stat.S_IFCHR, 0)
    (case.layer / "build/remade").mkdir()
    os.setxattr(case.layer / "build/remade", "user.overlay.opaque", b"y")
    old.give(case.layer)
    old.ok("ctx up")
    listing = "cd build; ls . remade; ls many | wc -l"
    wanted = ".:\nmany\nnew\nremade\n\nremade:\n1001\n"
    assert case.inside(listing) == wanted
    case.ctl("apply", "--ignored")
    assert case.user(listing) == wanted


@pytest.mark.parametrize("session", ["overlay", "full"])
def test_what_the_user_has_added_since_is_never_deleted(old, session):
    case = Case(old, session)
    case.user("echo user | tee later old/later")
    old.ok("ctx up")
    assert ("later" in case.inside("ls")) == (session == "overlay")
    case.ctl("apply")
    assert case.user("cat later old/later") == "user\nuser\n"


def test_a_full_copy_keeps_its_commits_and_can_be_synced(old):
    case = Case(old, "full")
    case.agent("git commit -qm 'Edit a line' edited; git remote add o https://u:token@example.org")
    case.user("echo user > later; git add later; git commit -qm Later")
    old.ok("ctx up")
    assert "token" not in (case.folder / "git/config").read_text()
    assert case.inside("git log --format=%s") == "Edit a line\nfirst\n"
    case.ctl("sync")
    case.ctl("apply", "--branch taken -m Rest")
    assert case.user("git log --format=%s taken") == "Rest\nEdit a line\nLater\nfirst\n"


def test_a_branch_gets_none_of_the_users_later_work(old):
    case = Case(old, "commits")
    case.user("git commit -qam Later; echo user > untouched")
    old.ok("ctx up")
    case.ctl("apply", "--branch taken -m Rest")
    assert case.user("git log --format=%s taken") == "Rest\nAdd a file\nEdit a line\nfirst\n"
    assert case.user("git diff --name-only main~ taken") == "added\nedited\n"
    assert "user" not in case.user("git show taken:edited")


def test_an_apply_that_was_cut_off_is_finished_and_can_be_undone(old):
    case = Case(old, "partial")
    with case.record() as record:
        (record["unfinished"],) = record["applied"]
    case.user("rm added")
    old.ok("ctx up")
    case.ctl("apply")
    assert case.user("cat added; grep '[a-z]' edited") == "new\nagent\nuser\n"
    assert "+agent" not in case.ctl("diff")
    case.ctl("undo")
    assert case.user("test ! -e added; grep '[a-z]' edited") == "user\n"
    assert "+agent" in case.ctl("diff")


def test_an_apply_that_was_cut_off_waits_again_if_its_steps_are_gone(old):
    case = Case(old, "partial")
    with case.record() as record:
        (record["unfinished"],) = record["applied"]
    case.user("rm added $CTX_STATE/user/*/checkpoints/*; ctx up")
    case.ctl("apply")
    assert case.user("cat added; grep '[a-z]' edited") == "new\nagent\nuser\n"


@pytest.mark.parametrize("has_changed_since", [False, True])
def test_a_copy_that_is_on_a_branch_waits_only_if_it_has_changed_since(old, has_changed_since):
    case = Case(old, "commits")
    with case.record() as record:
        changes = []
        for name in ("added", "edited"):
            new = "file", 0o644, hashlib.sha256((case.layer / name).read_bytes()).digest()
            changes.append((name.encode(), record["bases"][name.encode()], new))
        record["branch"] = hashlib.sha256(msgspec.msgpack.encode(changes)).digest()
    if has_changed_since:
        case.agent("echo more >> added")
    old.ok("ctx up")
    assert case.is_listed() == has_changed_since


@pytest.mark.parametrize("session", ["overlay", "full"])
def test_a_copy_whose_project_is_away_diffs_and_applies_once_it_is_back(old, session):
    case = Case(old, session)
    old.ok(f"mv {case.project} ~/away; ctx up")
    patch = case.ctl("diff")
    assert "+agent" in patch and "-gone" in patch and "build/" not in patch
    assert ("ctx agent sync" in old.ok("ctx msg read")) == (session == "overlay")
    old.ok(f"mv ~/away {case.project}")
    case.ctl("sync")
    assert case.inside("cat untouched") == "same\n"
    case.ctl("apply", "--ignored")
    assert case.user("grep -h . build/*; grep '[a-z]' edited") == "ignored\nbuilt\nagent\nuser\n"


def test_commits_whose_history_is_away_are_kept_and_the_user_is_told_where(old):
    case = Case(old, "commits")
    old.ok(f"mv {case.project} ~/away; ctx up")
    assert "+uncommitted" in case.ctl("diff")
    assert str(case.kept) in old.ok("ctx msg read")
    assert (case.kept / "upper/.git/refs/heads/main").exists()


def test_a_copy_whose_project_does_not_fit_keeps_the_agents_changes(old):
    case = Case(old, "overlay")
    case.user("head -c 5M /dev/urandom > large; (ulimit -f 2000; ctx up); ctx down; ctx up")
    assert "without the rest of the project" in old.ok("ctx msg read")
    case.ctl("apply")
    assert case.user("cat added; test -s large") == "new\n"


@pytest.mark.parametrize("damaged", ["changes.db", "copy.json"])
def test_a_damaged_copy_is_kept_and_the_others_are_converted(old, damaged):
    case, other = Case(old, "overlay"), Case(old, "full")
    (case.folder / damaged).write_text("nonsense" * 100)
    old.ok("ctx up")
    message = old.ok("ctx msg read")
    assert f"{damaged} is damaged" in message and str(case.kept) in message
    assert (case.kept / "upper/added").read_text() == "new\n"
    assert other.is_listed() and not case.is_listed()


def test_a_file_that_cannot_be_read_is_kept_and_is_not_taken_for_deleted(old):
    case = Case(old, "full")
    case.agent("chmod 0 untouched")
    old.ok("ctx up")
    assert "could not be read: untouched" in old.ok("ctx msg read")
    assert (case.kept / "tree/untouched").exists()
    case.ctl("apply")
    assert case.user("cat untouched added") == "same\nnew\n"


def test_no_link_is_followed_in_the_layer_or_in_the_project(old):
    case, outside = Case(old, "commits"), old.folder()
    old.ok("echo https://u:token@example.org > config", cwd=outside)
    case.user(f"ln -s {outside} folder")
    case.agent(f"""mkdir folder; echo agent > folder/file; ln -s {outside} out
        rm -r .git/logs; ln -s {outside} .git/logs; ln -s {outside}/config .git/config.worktree""")
    old.ok("ctx up")
    assert old.ok("grep -r .", cwd=outside) == "config:https://u:token@example.org\n"
    assert (case.folder / "tree/out").readlink() == outside
    assert (case.folder / "git/config.worktree").is_symlink()
    assert not (case.folder / "tree/folder").is_symlink()


def test_temp_copies_go(old):
    case = Case(old, "full")
    shutil.copytree(case.folder, case.folder.with_name("temp-0-1"), ignore=lambda *_: ["socket"])
    old.give(old.state)
    old.ok("ctx up")
    assert not list(old.state.glob("user/*/copies*/temp-*"))
