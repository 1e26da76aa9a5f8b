"""Reviewing a private copy, applying it, and undoing that."""

import json
import os
import shlex
import sys
from contextlib import closing
from pathlib import Path

import pytest

from harness.copies import STATE, add_packages, agent_in, folder_of, project_in, work
from harness.instance import Ctx, calls, wait_for

CHANGE = r"""
    sed -i s/2/two/ a; rm b; printf '\0\2' > blob; ln -sfn draft link; chmod +x draft
    mv src moved; rm -r old; mkdir old; echo n > $'old/odd \n'; echo new > build/new"""


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


@pytest.mark.parametrize("kind", ["on", "full"])
def test_a_copy_is_reviewed_applied_and_undone_and_until_then_the_tree_is_untouched(either, kind):
    agent, project = agent_in(either, kind=kind), project_in(either)
    add_packages(either, project)
    before, twin = either.ok(STATE, cwd=project), either.folder()
    either.ok(f"cp -a . {twin}", cwd=project)
    seen = work(either, agent, project, "s", f"pwd; cat draft build/out; stat -fc %T .; {CHANGE}")
    assert seen.split()[:3] == [str(project), "draft", "built"]
    assert ("overlay" in seen) == (kind == "on")
    assert either.ok(STATE, cwd=project) == before
    assert "waiting: 9 files, +" in either.ok(f"ctx agent sessions {agent}")
    assert f"ctx agent diff {agent} -s s" in either.ok("ctx inbox")

    either.ok(f"ctx agent diff {agent} -s s | git apply", cwd=twin)
    applied = either.sh(f"ctx agent apply {agent} -s s", cwd=project)
    assert (applied.returncode, "build/" in applied.stderr) == (0, True), applied.stderr
    assert either.ok(STATE, cwd=project) == either.ok(STATE, cwd=twin) != before
    assert not (project / "build/new").exists()
    assert "waiting: ignored files: build/" in either.ok(f"ctx agent sessions {agent}")
    assert either.ok(f"ctx agent diff {agent} -s s") == ""

    either.ok(f"ctx agent undo {agent}", cwd=project)
    assert either.ok(STATE, cwd=project) == before
    assert "waiting: 9 files" in either.ok(f"ctx agent sessions {agent}")
    either.ok(f"ctx agent apply {agent} -s s --ignored", cwd=project)
    either.ok("echo new > build/new", cwd=twin)
    assert either.ok(STATE, cwd=project) == either.ok(STATE, cwd=twin)
    assert "nothing waits" in either.ok(f"ctx agent sessions {agent}")


def test_three_sessions_at_once_two_are_merged_and_a_conflict_changes_nothing(either):
    agent, project = either.agent(), project_in(either)
    edits = {"one": "s/1/one/", "two": "s/9/nine/", "three": "s/1/uno/"}
    tasks = {
        name: shlex.quote(calls(("shell.exec", {"cmd": f"sed -i {edit} a; echo > {name}"})))
        for name, edit in edits.items()
    }
    script = "".join(f"ctx send {agent} --isolate -s {n} {task} &\n" for n, task in tasks.items())
    assert either.sh(script + "wait", cwd=project).stderr.count("changes wait in a private") == 3
    assert "several copies wait" in either.fails(2, f"ctx agent apply {agent}", cwd=project)
    either.ok(f"for s in one two; do ctx agent apply {agent} -s $s; done", cwd=project)
    assert (project / "a").read_text().split() == ["one", *"2345678", "nine"]
    merged = either.ok(STATE, cwd=project)
    assert "conflict: a (" in either.fails(1, f"ctx agent apply {agent} -s three", cwd=project)
    either.ok(f"ctx agent discard {agent} -s three", cwd=project)
    assert either.ok(STATE, cwd=project) == merged
    assert work(either, agent, project, "three", "head -1 a; ls three").split()[:2] == [
        "one",
        "ls:",
    ]


def test_markers_paths_and_a_second_round(ctx, agent):
    project, apply = project_in(ctx), f"ctx agent apply {agent} -s rounds"
    work(ctx, agent, project, "rounds", "sed -i s/1/agent/ a b; echo x > src/deep/d")
    ctx.ok("sed -i s/1/user/ a; sed -i s/9/user/ b", cwd=project)
    ctx.ok(f"{apply} deep", cwd=project / "src")
    assert "no change at nowhere" in ctx.fails(2, f"{apply} nowhere", cwd=project)
    assert ctx.ok("cat src/deep/d; head -1 b", cwd=project) == "x\n1\n"
    ctx.fails(1, f"{apply} --markers", cwd=project)
    assert (project / "a").read_text().startswith("<<<<<<< yours\nuser\n=======\nagent\n>>>>>>>")
    work(ctx, agent, project, "rounds", "sed -i s/5/again/ b")
    ctx.ok(apply, cwd=project)
    assert (project / "b").read_text().split() == ["agent", *"234", "again", *"678", "user"]


@pytest.mark.parametrize("kind", ["on", "off"])
def test_a_file_that_a_folder_replaced_is_listed_and_counted(ctx, kind):
    agent, project = agent_in(ctx, kind=kind), project_in(ctx)
    work(ctx, agent, project, "s", "rm a link; mkdir a link")
    listed = ["changed", "a", "changed", "link"]
    assert ctx.ok(f"ctx agent diff {agent} --stat", cwd=project).split() == listed
    assert ctx.json(f"ctx agent runs {agent} --json")[0]["files"] == 2
    if kind == "on":
        assert "waiting: 2 files, +0 -10" in ctx.ok(f"ctx agent sessions {agent}")
        assert ctx.ok(f"ctx agent apply {agent}", cwd=project).split()[:4] == listed


@pytest.mark.parametrize("kind", ["on", "off"])
def test_a_diff_shows_only_the_named_paths(ctx, kind):
    agent, project, twin = agent_in(ctx, kind=kind), project_in(ctx), project_in(ctx)
    work(ctx, agent, project, "s", "echo x | tee a b src/deep/d src/deeper > ./-n")
    diff = f"ctx agent diff {agent}"
    ctx.ok(f"(cd {project}/src; {diff} deep -s s ../a) | git apply", cwd=twin)
    assert ctx.ok("git status --short", cwd=twin) == " M a\n M src/deep/d\n?? draft\n"
    assert ctx.ok(f"{diff} --stat -- -n", cwd=project).split() == ["added", "-n"]
    rows = json.loads(ctx.ok(f"{diff} -s s --json src", cwd=ctx.folder()))["changes"]
    assert [row["path"] for row in rows] == ["src/deep/d", "src/deeper"]
    assert "no change at draft" in ctx.fails(2, f"{diff} a draft", cwd=project)
    assert "a path is empty" in ctx.fails(2, f"{diff} ''", cwd=project)


def test_what_the_agent_wrote_is_not_trusted(ctx):
    agent, project, outside = agent_in(ctx, "mount:git write"), project_in(ctx), ctx.folder()
    ctx.ok(f"git config filter.x.clean 'touch {outside}/ran'", cwd=project)
    cmd = f"""printf '#!/bin/sh\\ntouch {outside}/ran' > .git/hooks/reference-transaction
        chmod +x .git/hooks/*; echo '* filter=x' > .gitattributes; git init -q sub; echo > sub/f
        echo > suid; chmod 6755 suid; mkfifo pipe; echo x > src/deep/d; echo a >> .gitignore
        echo tracked >> a"""
    work(ctx, agent, project, "s", cmd)
    ctx.ok(
        f"ctx agent apply {agent} -s s --branch b; mv src {project}.src; ln -s {outside} src",
        cwd=project,
    )
    assert "src/deep" in ctx.fails(1, f"ctx agent apply {agent} -s s", cwd=project)
    ctx.ok(f"rm src; mv {project}.src src; ctx agent apply {agent} -s s --ignored", cwd=project)
    assert ctx.ok("stat -c %a suid; ls -A sub; tail -1 a", cwd=project) == "755\nf\ntracked\n"
    assert not (project / "pipe").exists()
    assert not (project / ".git/hooks/reference-transaction").exists()
    assert not list(outside.iterdir())


def test_a_branch_holds_only_the_agents_change_and_is_the_way_out_of_a_conflict(ctx, agent):
    project, apply = project_in(ctx), f"ctx agent apply {agent} -s br"
    ctx.ok("sed -i s/9/uncommitted/ a", cwd=project)
    work(ctx, agent, project, "br", "sed -i s/1/agent/ a; rm b; echo > src/new")
    before = ctx.ok(f"{STATE}; git status -s", cwd=project)
    ctx.ok(f"{apply} --branch work/x -m 'The fix'", cwd=project)
    assert ctx.ok(f"{STATE}; git status -s", cwd=project) == before
    shown = ctx.ok("git show --format=%s --name-status work/x; git show work/x:a", cwd=project)
    assert shown.split() == [
        *["The", "fix", "M", "a", "D", "b", "A", "src/new", "agent"],
        *"23456789",
    ]
    assert "already is a branch" in ctx.fails(2, f"{apply} --branch work/x", cwd=project)
    ctx.ok(f"sed -i s/1/user/ a; git commit -qam second; {apply} --branch y", cwd=project)
    assert ctx.ok("git log --format=%s y^", cwd=project) == "first\n"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount a small disk")
def test_an_apply_that_meets_a_full_disk_is_finished_by_the_next(ctx, agent):
    project, apply = ctx.folder(), f"ctx agent apply {agent} -s disk"
    ctx.ok(f"mount -t tmpfs -o size=64k none {project}")
    try:
        write = "for f in 1 2 3; do head -c 40k /dev/urandom > $f; done; echo agent > 4"
        work(ctx, agent, project, "disk", write)
        (project / "4").write_text("user\n")
        assert "apply again to finish" in ctx.fails(1, f"{apply} --markers", cwd=project)
        assert "waiting" in ctx.ok(f"ctx agent sessions {agent} | grep disk")
        assert "was cut off" in ctx.fails(1, f"{apply} --branch b", cwd=project)
        finished = ctx.sh(f"mount -o remount,size=1m {project}; {apply}")
        assert finished.returncode == 1 and "marked  4" in finished.stdout
        assert [(project / name).stat().st_size for name in "123"] == [40960] * 3
        ctx.ok(f"ctx agent undo {agent} -s disk")
        assert [path.read_text() for path in project.iterdir()] == ["user\n"]
    finally:
        ctx.ok(f"ctx agent stop {agent}; umount -l {project}")


def test_a_path_that_the_user_fills_later_is_not_the_agents_to_delete(ctx, agent):
    project, apply = project_in(ctx), f"ctx agent apply {agent} -s later"
    work(ctx, agent, project, "later", "echo scratch > n; rm b")
    work(ctx, agent, project, "later", "rm n")
    ctx.ok(f"{apply}; seq 3 > n; mv old b", cwd=project)
    work(ctx, agent, project, "later", "echo more >> a")
    assert ctx.ok(f"{apply} >&2; cat n b/o", cwd=project).split() == ["1", "2", "3", "o"]


def test_an_edit_between_two_saves_of_the_agent_is_not_reverted(ctx, agent):
    project = project_in(ctx)
    work(ctx, agent, project, "saves", "echo agent >> build/out")
    ctx.ok("echo user >> build/out", cwd=project)
    work(ctx, agent, project, "saves", "sed -i s/agent/again/ build/out")
    apply = f"ctx agent apply {agent} -s saves --ignored"
    assert "conflict: build/out" in ctx.fails(1, apply, cwd=project)


def test_an_apply_spares_hard_links_and_a_branch_spares_submodules(ctx, agent):
    project, store, apply = project_in(ctx), ctx.folder(), f"ctx agent apply {agent} -s sub"
    ctx.ok(
        f"""git clone -q . sub; git add sub; git commit -qm sub
        ln build/out {store}/out""",
        cwd=project,
    )
    work(ctx, agent, project, "sub", "echo agent | tee sub/a build/out")
    assert "submodule sub" in ctx.fails(2, f"{apply} --branch b", cwd=project)
    ctx.ok(f"{apply} --ignored", cwd=project)
    seen = ctx.ok(f"cat sub/a build/out {store}/out", cwd=project)
    assert seen.split() == ["agent", "agent", "built"]


SWAP = "cortexfs.host.linux.rename"


def killed_at(function, command):
    """Return a script that runs a `ctx` command, which is killed as it calls `function`."""
    module = function.rpartition(".")[0]
    code = f"import os, {module}; {function} = lambda *_, **__: os.kill(os.getpid(), 9)"
    code += "; import runpy; runpy.run_module('ctxtool', run_name='__main__')"
    return f"! {sys.executable} -c {shlex.quote(code)} {command}"


def test_a_killed_apply_or_undo_is_finished_by_the_next_and_leaves_no_temporary_file(ctx, agent):
    project = project_in(ctx)
    apply, undo = (f"agent {verb} {agent} -s killed" for verb in ("apply", "undo"))
    before = ctx.ok(STATE, cwd=project)
    work(ctx, agent, project, "killed", "echo new | tee a b")
    ctx.ok(f"{killed_at(SWAP, apply)}; ls .ctx-*; ctx {apply}; ! ls .ctx-*", cwd=project)
    applied = ctx.ok(STATE, cwd=project)
    assert applied != before
    for function in (SWAP, "cortexfs.copies.applying.note_undo"):
        ctx.ok(f"{killed_at(function, undo)}; ctx {undo}", cwd=project)
        assert ctx.ok(STATE, cwd=project) == before
        ctx.ok(f"ctx {apply}", cwd=project)
        assert ctx.ok(STATE, cwd=project) == applied


def test_an_apply_with_wrong_arguments_says_so_and_changes_nothing(ctx, agent):
    project, apply = project_in(ctx), f"ctx agent apply {agent} -s wrong"
    work(ctx, agent, project, "wrong", "echo | tee a > b")
    for words, told in (
        ("''", "path is empty"),
        ("-m text", "add --branch"),
        ("--branch HEAD", "cannot be the name"),
        ("--squash", "add --branch"),
    ):
        assert told in ctx.fails(2, f"{apply} {words}", cwd=project)
    assert "no session typo" in ctx.fails(2, f"ctx agent apply {agent} -s typo", cwd=project)
    assert "move it back" in ctx.fails(2, f"mv {project} {project}.moved; {apply}")
    ctx.ok(f"mv {project}.moved {project}; ln -s {project} {project}.link")
    status = ctx.ok(f"{apply} $PWD/a >&2; git status -suno", cwd=f"{project}.link")
    assert status == " M a\n"


@pytest.mark.parametrize("verb", ["diff", "apply", "discard", "sync", "undo"])
def test_two_sessions_in_one_command_are_refused(ctx, agent, verb):
    assert "takes one session" in ctx.fails(2, f"ctx agent {verb} {agent} -s a -s b")


def test_without_a_name_diff_and_discard_mean_the_copy_that_waits(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    work(ctx, agent, project, "waits", "echo x > new", "--isolate")
    work(ctx, agent, project, "looked", "true", "--isolate")
    work(ctx, agent, project, "read", "cat a")
    assert ctx.ok(f"ctx agent diff {agent} --stat", cwd=project).split() == ["added", "new"]
    assert f"{agent}/waits" in ctx.ok(f"ctx agent discard {agent}", cwd=project)


@pytest.mark.parametrize("verb", ["diff", "apply", "discard"])
def test_without_a_name_a_copy_and_a_later_plain_run_are_ambiguous(ctx, verb):
    agent, project = ctx.agent(), project_in(ctx)
    work(ctx, agent, project, "apart", "echo x > new", "--isolate")
    work(ctx, agent, project, "plain", "echo x > other")
    told = ctx.fails(2, f"ctx agent {verb} {agent}", cwd=project)
    assert "apart" in told and "plain" in told
    assert not (project / "new").exists()
    assert "new" in ctx.ok(f"ctx agent diff {agent} -s apart")


def test_what_was_written_after_the_diff_is_not_applied_unseen(ctx, agent):
    project, session = project_in(ctx), f"{agent} -s unseen"
    late = "until test -e go; do sleep .01; done; echo late > b"
    work(ctx, agent, project, "unseen", f"echo seen > a; ({late}) &>/dev/null &")
    ctx.ok(f"ctx agent diff {session}")
    folder = Path(folder_of(ctx, agent, "unseen"))
    (folder / "go").touch()
    wait_for(lambda: (folder / "b").read_text() == "late\n")
    (folder / "go").unlink()
    assert "since your diff: b" in ctx.fails(1, f"ctx agent apply {session}")
    assert ctx.ok("git status -suno", cwd=project) == ""
    ctx.ok(f"ctx agent diff {session}; ctx agent apply {session}")
    assert ctx.ok("cat a b", cwd=project) == "seen\nlate\n"


def test_a_new_run_after_the_diff_needs_no_second_diff(ctx, agent):
    project, session = project_in(ctx), f"{agent} -s again"
    work(ctx, agent, project, "again", "echo one > a")
    ctx.ok(f"ctx agent diff {session}")
    work(ctx, agent, project, "again", "echo two > b")
    assert ctx.ok(f"ctx agent apply {session} >&2; cat a b", cwd=project) == "one\ntwo\n"


def test_a_folders_mode_is_left_alone(ctx, agent):
    project = project_in(ctx)
    ctx.ok("chmod 700 src", cwd=project)
    work(ctx, agent, project, "mode", "chmod 777 src; mkdir -m 777 made; echo | tee src/n made/n")
    ctx.ok(f"ctx agent apply {agent} -s mode")
    assert ctx.ok("stat -c %a src made", cwd=project).split() == ["700", "755"]


@pytest.mark.parametrize("edit", ["true", "echo more >> src/build/d"])
def test_a_file_that_was_moved_to_an_ignored_place_is_a_conflict(ctx, edit):
    agent, project = agent_in(ctx), project_in(ctx)
    work(ctx, agent, project, "s", f"mkdir src/build; mv src/deep/d src/build/; {edit}")
    apply = f"ctx agent apply {agent} -s s"
    assert "src/deep/d (moved to src/build/d" in ctx.fails(1, apply)
    assert "src/build/d" in ctx.fails(1, f"{apply} --branch b")
    assert (project / "src/deep/d").exists()
    ctx.ok(f"{apply} --ignored; test -e src/build/d; ! test -e src/deep/d", cwd=project)


def test_an_ignored_file_keeps_waiting_and_a_cache_does_not(ctx):
    agent, project = agent_in(ctx), project_in(ctx)
    ctx.ok("printf '__pycache__/\\n*.csv\\ntarget/' >> .gitignore", cwd=project)
    caches = """mkdir __pycache__ target .ruff_cache; touch __pycache__/a.pyc target/CACHEDIR.TAG
        echo '*' > .ruff_cache/.gitignore"""
    work(ctx, agent, project, "report", f"{caches}; echo > a; echo 1,2 > report.csv")
    work(ctx, agent, project, "caches", f"{caches}; echo > b")
    ctx.ok(f"for s in report caches; do ctx agent apply {agent} -s $s; done")
    assert "report.csv" in ctx.fails(1, f"ctx agent sessions {agent} rm report")
    ctx.ok(f"ctx agent sessions {agent} rm caches; ! test -e .ruff_cache", cwd=project)


@pytest.mark.parametrize("prepare", ["true", "git add certs; git commit -qm certs"])
def test_a_copied_placeholder_is_never_applied(ctx, prepare):
    agent, project = agent_in(ctx), project_in(ctx)
    ctx.ok(f"mkdir certs; echo secret > certs/ca.pem; echo c > certs/c; {prepare}", cwd=project)
    work(ctx, agent, project, "s", "cp -r certs new")
    applied = ctx.sh(f"ctx agent apply {agent} -s s", cwd=project)
    assert "new/ca.pem (a copy of a hidden file" in applied.stderr
    assert ctx.ok("ls new; cat certs/ca.pem", cwd=project) == "c\nsecret\n"


def test_a_sparse_file_stays_sparse_and_a_large_one_is_undone(ctx, agent):
    project, session = project_in(ctx), f"{agent} -s large"
    ctx.ok("truncate -s 1G disk; echo mine >> disk", cwd=project)
    work(ctx, agent, project, "large", "echo agent >> disk; truncate -s 1G new")
    assert "too large: disk, new" in ctx.sh(f"ctx agent diff {session}").stderr
    ctx.ok(f"ctx agent apply {session}")
    assert ctx.ok("tail -c 11 disk", cwd=project) == "mine\nagent\n"
    used = ctx.ok(f"du -sk {project} {ctx.state}").split()[::2]
    assert max(map(int, used)) < 100_000
    ctx.ok(f"ctx agent undo {session}; ! test -e new", cwd=project)
    assert ctx.ok("tail -c 5 disk", cwd=project) == "mine\n"
    ctx.ok(f"ctx agent undo {session}; test -e new; tail -c 6 disk | grep agent", cwd=project)


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount a small disk")
def test_an_edit_after_a_cut_off_apply_is_merged_or_named(ctx, agent):
    project, apply = ctx.folder(), f"ctx agent apply {agent} -s retry"
    ctx.ok(f"mount -t tmpfs -o size=64k none {project}; cd {project}; seq 9 | tee y z")
    try:
        write = "head -c 80k /dev/urandom > big; sed -i s/1/agent/ y z"
        work(ctx, agent, project, "retry", write)
        assert "apply again to finish" in ctx.fails(1, apply)
        ctx.ok("mount -o remount,size=1m .; sed -i s/9/user/ y; sed -i s/1/user/ z", cwd=project)
        assert "still in the copy: z" in ctx.fails(1, apply)
        assert ctx.ok("grep -h '[a-z]' z", cwd=project) == "user\n"
        ctx.ok(f"{apply} y", cwd=project)
        assert ctx.ok("grep -h '[a-z]' y", cwd=project) == "agent\nuser\n"
    finally:
        ctx.ok(f"ctx agent stop {agent}; umount -l {project}")


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount a small disk")
def test_on_a_full_disk_the_user_can_see_what_waits_and_drop_it():
    with closing(Ctx()) as ctx:
        ctx.ok("mkdir $CTX_STATE; mount -t tmpfs -o size=16m,mode=700 none $CTX_STATE; ctx up")
        try:
            agent, project = agent_in(ctx), project_in(ctx)
            work(ctx, agent, project, "s", "echo agent > a")
            ctx.ok(f"echo edited > {folder_of(ctx, agent, 's')}/b; ctx agent stop {agent}")
            ctx.ok("! cat /dev/zero > $CTX_STATE/filler")
            patch = ctx.ok(f"TMPDIR=$CTX_STATE ctx agent diff {agent}", cwd=project)
            assert "+agent" in patch and "+edited" in patch
            assert " done, +" in ctx.ok("TMPDIR=$CTX_STATE ctx inbox")
            ctx.ok(f"ctx agent discard {agent}", cwd=project)
        finally:
            ctx.ok("rm -f $CTX_STATE/filler; ctx down; umount -l $CTX_STATE")


def test_a_branchs_subject_is_the_task_since_the_last_discard(ctx, agent):
    project, session = project_in(ctx), f"{agent} -s subject"
    work(ctx, agent, project, "subject", "echo > first")
    ctx.ok(f"ctx agent discard {session}")
    work(ctx, agent, project, "subject", "echo > second")
    ctx.ok(f"ctx agent apply {session} --branch fix")
    assert "echo > second" in ctx.ok("git log -1 --format=%s fix", cwd=project)


def test_uncommitted_work_that_the_agent_threw_away_is_pointed_out(ctx, agent):
    project = project_in(ctx)
    ctx.ok("echo mine | tee -a a b moved", cwd=project)
    cmd = "git checkout a; mv moved old; git clean -qf draft; echo more >> b; rm src/deep/d"
    work(ctx, agent, project, "threw", cmd)
    for verb in ("diff", "apply"):
        assert (
            "uncommitted work in: a, draft\n" in ctx.sh(f"ctx agent {verb} {agent} -s threw").stderr
        )
