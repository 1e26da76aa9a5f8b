import os
import signal

import pytest

from cortexfs.checkpoints import database
from cortexfs.checkpoints.differences import between
from cortexfs.checkpoints.scan import scan
from cortexfs.service.instance import Instance
from harness.instance import SLEEP, calls, sleeping, wait_for

STATE = """find . -path ./.git -prune -o -printf '%p %y %m %l\\n' | sort
    find . -path ./.git -prune -o -type f -exec sha256sum {} + | sort"""
PROJECT = r"""
    mkdir -p src/deep empty vendor/lib; printf 'a\r\nb\r\n' > crlf.txt; printf '\0\1\2' > blob
    echo one > src/a; echo two > src/deep/b; echo run > tool; chmod 750 tool; chmod 600 src/a
    ln -s src/a link; echo odd > $'odd \n\xff'
    echo '* text=auto eol=lf filter=evil' > .gitattributes
    git -C vendor/lib init -q; echo lib > vendor/lib/code; chmod 555 src/deep"""
DAMAGE = r"""
    chmod 755 src/deep; rm -rf vendor src/deep empty blob odd*; echo changed > crlf.txt
    chmod 644 tool; ln -sfn /etc link; mv src moved; ln -s /tmp src
    mkdir -p blob/x; echo > blob/x/y
    echo new > new; echo '*' > .gitignore; chmod 500 blob"""


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


def work(ctx, agent, project, cmd, flags=""):
    return ctx.sh(
        f"$R/agent/{agent} {flags}", input=calls(("shell.exec", {"cmd": cmd})), cwd=project
    )


@pytest.mark.parametrize("git", [True, False])
def test_any_damage_is_undone_exactly_and_the_undo_can_be_undone(either, git):
    agent, project = either.agent("mount:git write"), either.folder()
    hooks = """git init -q; git config filter.evil.clean 'touch ../RAN'
        git config core.fsmonitor 'touch ../RAN'; find .git -printf '%p %T@\\n' > ../git-state"""
    either.ok(PROJECT + f"\n{hooks}" * git, cwd=project)
    before = either.ok(STATE, cwd=project)
    work(either, agent, project, DAMAGE)
    damaged = either.ok(STATE, cwd=project)
    assert "vendor" not in damaged
    for expected in (before, damaged, before):
        either.ok(f"ctx agent undo {agent}", cwd=project)
        assert either.ok(STATE, cwd=project) == expected
    if git:
        either.ok(
            "test ! -e ../RAN; find .git -printf '%p %T@\\n' | diff - ../git-state", cwd=project
        )


@pytest.mark.skipif(os.getuid() != 0, reason="only root can make another user's file")
def test_a_set_id_bit_comes_back_only_on_ones_own_file(ctx, agent):
    project = ctx.folder()
    ctx.ok("touch mine theirs; chown 4242:4242 theirs; chmod 6755 mine theirs", cwd=project)
    work(ctx, agent, project, "rm -f mine theirs")
    ctx.ok(f"ctx agent undo {agent}", cwd=project)
    assert ctx.ok("stat -c %a mine theirs", cwd=project).split() == ["6755", "755"]


def test_undo_follows_no_link_on_the_way_to_a_sessions_workspace(ctx, agent):
    wide, other = ctx.folder(), ctx.folder()
    ctx.ok(f"mkdir -p a/b {other}/b; echo old > a/b/f", cwd=wide)
    work(ctx, agent, wide / "a/b", "rm f", "-s moved")
    ctx.ok(f"rm -r a; ln -s {other} a", cwd=wide)
    assert "has become a link" in ctx.fails(2, f"ctx agent undo {agent} -s moved", cwd=wide)
    assert not os.listdir(other / "b")


def test_diff_is_a_patch_of_the_last_run_that_changed_something(ctx, agent):
    project = ctx.folder()
    ctx.ok("printf 'a\\nb' > f; echo x > gone; echo > mode; cp -r . ../copy", cwd=project)
    work(ctx, agent, project, "printf 'a\\nc\\n' > f; rm gone; chmod +x mode; echo n > $'n\\tew'")
    work(ctx, agent, project, "cat f")
    ctx.ok(f"ctx agent diff {agent} | (cd ../copy; git apply); diff -r . ../copy", cwd=project)
    assert os.access(ctx.home / "copy/mode", os.X_OK)
    changes = ctx.json(f"ctx agent diff {agent} --json", cwd=project)["changes"]
    assert [(row["path"], row["change"]) for row in changes] == [
        *(("f", "changed"), ("gone", "deleted"), ("mode", "changed"), ("n\tew", "added"))
    ]
    assert "no record" in ctx.fails(1, f"ctx agent undo {agent}", cwd=ctx.folder())


def test_what_the_user_changed_since_is_left_and_a_clash_stops_everything(ctx, agent):
    project, show = ctx.folder(), "cat both its mine made/*"
    ctx.ok("echo 0 | tee both its mine", cwd=project)
    work(ctx, agent, project, "echo agent | tee both its; mkdir made; echo agent > made/a")
    ctx.ok("echo user | tee both mine made/u", cwd=project)
    assert "again later: both" in ctx.fails(1, f"ctx agent undo {agent}", cwd=project)
    assert ctx.ok(show, cwd=project).split() == ["user", "agent", "user", "agent", "user"]
    run = ctx.json(f"ctx agent undo {agent} --keep-mine --json", cwd=project)["run"]
    assert ctx.ok(show, cwd=project).split() == ["user", "0", "user", "user"]
    forced = f"ctx agent undo {agent} --run {run} --force >&2; cat both; ctx agent undo {agent} >&2"
    assert ctx.ok(f"{forced}; cat both", cwd=project) == "0\nuser\n"


def test_undo_never_writes_through_a_link_that_appeared_since(ctx, agent):
    project, outside = ctx.folder(), ctx.folder()
    ctx.ok("mkdir d; echo old > d/f", cwd=project)
    work(ctx, agent, project, "rm d/f")
    ctx.ok(f"rmdir d; ln -s {outside} d", cwd=project)
    assert "d/f" in ctx.fails(1, f"ctx agent undo {agent} --force", cwd=project)
    assert not list(outside.iterdir())


def test_a_run_cannot_change_what_is_covered_and_a_new_ignored_folder_is_named(ctx, agent):
    project = ctx.folder()
    ctx.ok(
        """git init -q; printf '*.db\\nbuild/\\n' > .gitignore; echo data | tee a.db kept.db
        git add -f kept.db; truncate -s 40M huge""",
        cwd=project,
    )
    done = work(
        ctx, agent, project, ": > .gitignore; rm *.db huge; mkdir build; echo > build/o", "-v"
    )
    assert "undo cannot restore" not in done.stderr
    done = ctx.sh(f"ctx agent undo {agent}", cwd=project)
    assert (done.returncode, done.stderr) == (0, "left, as checkpoints do not store them: build\n")
    listed = ctx.ok("ls; cat kept.db", cwd=project).split()
    assert listed == ["a.db", "build", "huge", "kept.db", "data"]


def test_a_tracked_file_stays_covered_when_a_new_rule_comes_to_match_it(ctx, agent):
    project = ctx.folder()
    ctx.ok("git init -q; mkdir d; echo data > d/kept.db; git add .", cwd=project)
    work(ctx, agent, project, "touch other")
    ctx.ok("echo '*.db' > d/.gitignore", cwd=project)
    work(ctx, agent, project, "rm d/kept.db")
    assert ctx.ok(f"ctx agent undo {agent} >&2; cat d/kept.db", cwd=project) == "data\n"


def test_a_run_that_a_crash_cut_off_can_be_undone_but_not_a_live_one(ctx):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok("echo old > f", cwd=project)
    with ctx.talk(agent) as talk:
        task = calls(("shell.exec", {"cmd": f"rm f; {SLEEP}"}))
        talk.send(op="send", input=task, workspace=str(project))
        wait_for(sleeping)
        assert "still going on" in ctx.fails(1, f"ctx agent undo {agent}", cwd=project)
        os.kill(ctx.pid(agent), signal.SIGKILL)
        wait_for(lambda: not sleeping())
    assert "+++ /dev/null" in ctx.ok(f"ctx agent repl {agent}", input="/diff\n/undo\n", cwd=project)
    assert (project / "f").read_text() == "old\n"


def test_old_runs_are_pruned_with_their_contents_and_a_same_size_edit_is_seen(tmp_path):
    instance, project = Instance(*(str(tmp_path / name) for name in "abc")), tmp_path / "work"
    project.mkdir()
    with database.open_database(instance, str(project)) as db:
        for number in range(database.MAX_RUNS + 10):
            before, rules = scan(db, None, ())
            span = db.begin((str(number), "agent", "session"), rules, before)
            (project / "f").write_text(f"{number:04}")
            changes = list(between(db, before, scan(db, rules, ())[0]))
            db.add_interval(database.Interval(span, "call", number, number, changes))
            db.finish(span, before)
            db.prune()
        spans = db.spans()
        assert len(spans) == database.MAX_RUNS
        assert db.get(db.tree(spans[-1].before)[b"f"].hash) == b"0009"
        assert db.db.execute("select count(*) from objects").fetchone() == (
            50 + 51 + 1,
        )  # Trees, texts, rules.


def test_the_model_is_told_of_an_undo_once(ctx, agent):
    project = ctx.folder()
    work(ctx, agent, project, "touch made", "-s told")
    again = f"$R/agent/{agent} -s told fs.list"
    ctx.ok(f"ctx agent undo {agent}; {again}; {again}", cwd=project)
    pack = ctx.ok(f"ctx agent pack {agent} -s told --full")
    assert pack.count("[The user undid the changes of one of your runs, in: made]") == 1


def test_a_fork_is_told_of_an_undo_that_came_before_it(ctx, agent):
    project = ctx.folder()
    work(ctx, agent, project, "touch made", "-s forked")
    ctx.ok(f"ctx agent undo {agent}; ctx agent fork {agent} -s forked copy", cwd=project)
    ctx.ok(f"$R/agent/{agent} -s copy fs.list", cwd=project)
    assert "The user undid" in ctx.ok(f"ctx agent pack {agent} -s copy --full")


def test_overlapping_runs_keep_each_others_files_and_the_second_is_warned(ctx, agent):
    project, other = ctx.folder(), ctx.agent()
    slow = "echo a > a; until test -e stop; do sleep .05; done"
    with ctx.talk(agent) as talk:
        talk.send(op="send", input=calls(("shell.exec", {"cmd": slow})), workspace=str(project))
        wait_for((project / "a").exists)
        task = calls(("fs.write", {"path": "d/b", "content": "b"}))
        assert "is also writing" in ctx.sh(f"$R/agent/{other}", input=task, cwd=project).stderr
        work(ctx, other, project, "touch stop")
        talk.until("done")
    assert ctx.ok(f"ctx agent diff {agent} --stat", cwd=project).split() == ["added", "a"]
    assert "another run was writing too: stop" in ctx.fails(
        1, f"ctx agent undo {agent}", cwd=project
    )
    ctx.ok(f"ctx agent undo {agent} --keep-mine", cwd=project)
    assert ctx.ok("find . -type f | sort", cwd=project).split() == ["./d/b", "./stop"]


def test_what_an_agent_has_another_do_is_undone_with_its_run(ctx, agent):
    project, boss = ctx.folder(), ctx.agent("tool:agent.call execute", f"agent:{agent} start")
    task = calls(("shell.exec", {"cmd": "touch made"}))
    assert not ctx.call(boss, "agent.call", {"agent": agent, "task": task}, cwd=project)["is_error"]
    assert ctx.ok(f"ls; ctx agent undo {boss} >&2; ls", cwd=project) == "made\n"


def test_a_run_without_a_checkpoint_says_so_and_undo_takes_back_no_other(ctx, agent):
    project = ctx.folder()
    work(ctx, agent, project, "touch good")
    path = database.path_of(Instance(str(ctx.root), str(ctx.state), ""), str(project))
    ctx.ok(f"rm {path}.lock; mkdir {path}.lock")
    assert "warning: undo will not cover" in work(ctx, agent, project, "touch bad").stderr
    ctx.ok(f"rmdir {path}.lock")
    assert "has no checkpoint" in ctx.fails(1, f"ctx agent undo {agent}", cwd=project)
    assert "warning: undo does not cover" in work(ctx, agent, project, "true", "--temp").stderr
    assert ctx.ok("ls", cwd=project) == "bad\ngood\n"


@pytest.mark.skipif(os.getuid() != 0, reason="only root can mount a small disk")
def test_an_undo_that_fills_the_disk_is_finished_by_the_next(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"mount -t tmpfs -o size=1m none {project}")
    try:
        ctx.ok("echo a > a; head -c 600k /dev/zero > big; echo z > z", cwd=project)
        work(ctx, agent, project, "rm a big z")
        ctx.ok("head -c 600k /dev/zero > filler", cwd=project)
        assert "undo again to finish" in ctx.fails(1, f"ctx agent undo {agent}", cwd=project)
        again = f"ctx agent undo {agent} >&2; ls -A | xargs"
        assert ctx.ok(f"rm filler; {again}; {again}", cwd=project) == "a big z\n\n"
    finally:
        ctx.ok(f"ctx agent stop {agent}; umount -l {project}")


def test_undo_keeps_an_ignored_file_that_was_moved_and_a_files_links_and_owner(ctx, agent):
    project, owner = ctx.folder(), "0:4242" if os.getuid() == 0 else f"{os.getuid()}:{os.getgid()}"
    ctx.ok(
        f"""mkdir -p server/data; echo /server/data/ > .gitignore; echo rows > server/data/db
        touch server/data/CACHEDIR.TAG
        echo code > server/main; echo old | tee linked owned moved; ln linked ../{project.name}.link
        chown {owner} owned""",
        cwd=project,
    )
    edit = "mv server backend; echo new | tee linked owned; mv moved edited; echo more >> edited"
    work(ctx, agent, project, edit)
    done = ctx.sh(f"ctx agent undo {agent} --force", cwd=project)
    assert "from an ignored place: backend/data/CACHEDIR.TAG, backend/data/db" in done.stderr
    show = f"cat backend/data/db server/main ../{project.name}.link moved; stat -c %u:%g owned"
    assert ctx.ok(show, cwd=project).split() == ["rows", "code", "old", "old", owner]


def test_submodules_and_worktrees_are_ignored_as_git_sees_them(ctx, agent):
    main = ctx.folder()
    ctx.ok(
        """git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a
        echo '*.local' > .git/info/exclude; git worktree add -q $PWD-tree; cd $PWD-tree
        git init -q lib; cd lib; echo '*.gen' > .gitignore; echo x > t.gen; git add -f t.gen""",
        cwd=main,
    )
    tree, caches = f"{main}-tree", "mkdir -p {a,b,c}.local"
    work(ctx, agent, tree, f"rm lib/t.gen; {caches}")
    done = ctx.sh(f"ctx agent undo {agent}; cat lib/t.gen", cwd=tree)
    assert done.stdout.endswith("\nx\n") and done.stderr.count("do not store") == 1
    assert "a.local, b.local, c.local" in done.stderr


def test_long_and_binary_files_get_a_patch_that_applies(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"seq 25000 > long; printf '\\0a' > old; cp -r . ../{project.name}.copy", cwd=project)
    work(ctx, agent, project, r"sed -i 9s/9/x/ long; printf '\0b' | tee old 'n w'; touch empty")
    copy = f"../{project.name}.copy"
    ctx.ok(f"ctx agent diff {agent} | (cd {copy}; git apply); diff -r . {copy}", cwd=project)


def test_a_write_does_not_replace_a_change_that_the_model_has_not_seen(ctx, agent):
    project = ctx.folder()
    (project / "notes").write_text("one one two\n")

    def call(tool, path="notes", **given):
        return ctx.call(agent, tool, {"path": path} | given, f"-s {project.name}", cwd=project)

    call("fs.read", "/workspace/notes")
    (project / "notes").write_text("one one two\nthe user's\n")
    assert "read it again" in call("fs.replace", old="one", new="1", all=True)["content"]
    assert not call("fs.replace", old="two", new="2")["is_error"]
    assert "read it again" in call("fs.write", content="lost")["content"]
    assert call("fs.read")["content"] == "one one 2\nthe user's\n"
    assert not any(call("fs.write", content=text)["is_error"] for text in ("a", "b"))


def test_a_folder_that_the_run_made_unreadable_is_named_and_force_restores_its_mode(either):
    if not either.user:
        pytest.skip("root reads every folder")
    agent, project = either.agent(), either.folder()
    either.ok("mkdir -m 750 docs; echo text > docs/a", cwd=project)
    work(either, agent, project, "chmod 644 docs")
    assert "made unreadable" in either.fails(1, f"ctx agent undo {agent}", cwd=project)
    script = f"ctx agent undo {agent} --force >&2; stat -c %a docs; cat docs/a"
    assert either.ok(script, cwd=project) == "750\ntext\n"


@pytest.mark.parametrize("removed", ["", "*"])
def test_checkpoints_start_again_once_their_file_is_removed_under_a_runtime(ctx, agent, removed):
    project = ctx.folder()
    work(ctx, agent, project, "touch first")
    path = database.path_of(Instance(str(ctx.root), str(ctx.state), ""), str(project))
    ctx.ok(f"rm {path}{removed}")
    assert "warning" not in work(ctx, agent, project, "touch second").stderr
    assert ctx.ok(f"ctx agent undo {agent} >&2; ls", cwd=project) == "first\n"


def test_a_run_can_be_undone_after_its_runtime_is_killed_with_the_log_unmerged(ctx, agent):
    project = ctx.folder()
    work(ctx, agent, project, "touch first")
    work(ctx, agent, project, "touch second")
    os.kill(ctx.pid(agent), signal.SIGKILL)
    assert ctx.ok(f"ctx agent undo {agent} >&2; ls", cwd=project) == "first\n"
