"""Bringing the user's newer files and commits into a private copy."""

import pytest

from harness.copies import agent_in
from harness.copy_shell import Copy


@pytest.fixture(scope="module")
def new_copy(ctx):
    agent = agent_in(ctx)
    return lambda before="", project=None: Copy(ctx, agent, before, project)


LOG = "git log --format=%s; git branch --show-current"


def test_a_sync_brings_files_and_commits_and_the_diff_keeps_only_the_agents_change(new_copy):
    copy = new_copy("git branch -m main")
    copy.agent("sed -i s/1/one/ a")
    copy.user("sed -i s/9/nine/ a; git commit -qam nine; git tag v1; rm b; echo > new")
    assert copy.agent("tail -1 a; git tag") == "9\n"
    copy.user("copy sync")
    assert copy.agent("cat a").split() == ["one", *"2345678", "nine"]
    assert copy.agent(f"{LOG}; git tag").split() == ["nine", "first", "main", "v1"]
    assert copy.agent("git status -s") == " M a\n D b\n?? draft\n?? new\n"
    assert copy.changed() == ["a"]


def test_the_agents_commits_go_on_top_of_the_users_at_each_sync(new_copy):
    copy = new_copy("git branch -m main; sed -i s/5/secret/ a")
    for number in (1, 2):
        copy.agent(f"sed -i s/^{number}/agent/ a; git commit -qam agent{number}")
        copy.user(f"echo {number} >> old/o; git commit -qm user{number} old; copy sync")
    state = copy.agent(f"{LOG}; git status -s; git rev-parse HEAD")
    assert " ".join(state.split()[:-1]) == "agent2 agent1 user2 user1 first main M a ?? draft"
    copy.user("copy sync")
    assert copy.agent(f"{LOG}; git status -s; git rev-parse HEAD") == state
    assert copy.user("copy apply --branch b >&2; git rev-parse b") == state.split()[-1] + "\n"
    assert "secret" not in copy.user("git log -p b --")


def test_a_sync_after_an_apply_drops_the_commits_that_the_user_has_by_now(new_copy):
    copy = new_copy("git branch -m main")
    copy.agent("sed -i s/1/one/ a; git commit -qam agent")
    copy.user("copy apply; git commit -qam taken; copy sync")
    assert copy.agent(f"{LOG}; git status -suno").split() == ["taken", "first", "main"]
    assert not copy.waits()


def test_an_apply_that_is_undone_after_a_sync_waits_again(new_copy):
    copy = new_copy()
    copy.agent("sed -i s/1/one/ a")
    copy.user("sed -i s/9/nine/ a; copy apply; copy sync; copy undo")
    assert copy.changed() == ["a"]
    assert copy.user("copy apply >&2; cat a").split() == ["one", *"2345678", "nine"]


def test_a_copy_follows_the_user_to_another_branch(new_copy):
    copy = new_copy("""git branch -m main; git branch other; echo > m; git add m
        git commit -qm main""")
    copy.agent("echo > c; git add c; git commit -qm agent")
    copy.user("git switch -q other; echo > o; git add o; git commit -qm other; copy sync")
    assert copy.agent(f"{LOG}; git status -suno").split() == ["agent", "other", "first", "other"]
    assert copy.agent("git log --format=%s main").split() == ["main", "first"]
    assert copy.changed() == ["c"]


@pytest.mark.parametrize("commit", ["", "git add -A; git commit -qm agent"])
@pytest.mark.parametrize(
    "agents,users,resolution",
    [
        ("sed -i s/1/agent/ a", "sed -i s/1/user/ a", "grep -q '^<<<<<<< agent' a; seq 3 > a"),
        (r"printf '\0a' > blob", r"printf '\0u' > blob", "grep -q a blob; touch blob"),
        ("echo agent >> a", "rm a", "touch a"),
        ("rm a", "echo user >> a", "grep -q user a; rm a"),
        ("mv old/o agents", "mv old/o users", "rm users; touch agents"),
        ("echo agent > n", "mkdir n; echo user > n/n", "mv n~agent m"),
    ],
    ids=["text", "binary", "user deletes", "agent deletes", "rename", "file and folder"],
)
def test_an_apply_succeeds_once_the_conflict_of_a_sync_is_resolved(
    new_copy, agents, users, resolution, commit
):
    copy = new_copy("git branch -m main; rm draft")
    copy.agent(f"{agents}\n{commit}")
    copy.user(f"{users}; git add -A; git commit -qm user")
    assert "conflict" in copy.refused("copy apply")
    copy.refused("copy sync")
    if copy.changed():
        assert "a sync has left conflicts" in copy.refused("copy apply")
    log = copy.agent(f"{resolution}; {LOG}").split()
    assert log == [*(["agent"] if commit else []), "user", "first", "main"]
    assert "conflict" not in copy.user("copy diff --stat 2>&1")
    tree = "git add -A; git write-tree"
    assert copy.user(f"copy apply >&2; {tree}") == copy.agent(tree)
    assert copy.changed() == []


def test_a_file_that_is_moved_out_of_a_folders_way_replaces_no_other(new_copy):
    copy = new_copy()
    copy.agent("echo earlier > n~agent; echo agent > n")
    copy.user("mkdir n; echo user > n/n")
    copy.refused("copy sync")
    assert copy.agent("cat n~agent n~agent_ n/n").split() == ["earlier", "agent", "user"]


def test_a_sync_in_the_middle_of_a_rebase_is_refused(new_copy):
    copy = new_copy()
    copy.agent("echo 1 > a; git commit -qam one; git rebase -q -x false HEAD^ 2> /dev/null || :")
    assert "middle of a rebase" in copy.refused("copy sync")


def test_the_lock_of_a_killed_git_does_not_stop_a_sync(new_copy):
    copy = new_copy("git branch -m main")
    copy.agent("touch .git/index.lock .git/refs/heads/main.lock")
    copy.user("echo > a; git commit -qam user; copy sync")
    assert copy.agent(LOG).split() == ["user", "first", "main"]


def test_ignored_files_are_brought_again_unless_the_agent_has_changed_them(new_copy):
    copy = new_copy("printf '*.db\\n' >> .gitignore; echo old | tee own.db gone.db")
    copy.agent("echo agent > own.db")
    copy.user("echo user | tee own.db new.db build/out; rm gone.db; copy sync")
    assert copy.agent("ls *.db; cat *.db build/out").split() == [
        *("new.db", "own.db", "user", "agent", "user")
    ]
    assert "conflict: own.db" in copy.refused("copy apply --ignored")


@pytest.mark.parametrize("kind", ["on", "full"])
def test_a_large_ignored_folder_holds_still_until_a_sync(ctx, kind):
    copy = Copy(ctx, agent_in(ctx, kind=kind), "cd build; seq 1100 | xargs touch")
    copy.agent("echo > c")
    copy.user("echo new > build/out; rm build/1*")
    assert copy.agent("cat build/out; ls build | wc -l").split() == ["built", "1101"]
    copy.user("cd build; seq 2000 3000 | xargs touch; copy sync")
    look = "cat build/out; ls build | wc -l"
    assert copy.agent(look) == copy.user(look)
    assert copy.user("copy apply --ignored").split()[:2] == ["added", "c"]
    assert not copy.waits()


@pytest.mark.parametrize("script", [": > .gitignore", "git add -f build/out"])
def test_a_file_that_the_user_stops_ignoring_is_not_taken_for_deleted(new_copy, script):
    copy = new_copy()
    copy.agent("true")
    copy.user(f"{script}; copy sync")
    assert copy.changed() == []
    copy.agent("echo agent >> build/out")
    assert copy.user("copy apply >&2; cat build/out") == "built\nagent\n"


def test_a_file_that_the_user_starts_ignoring_stays_in_the_copy(new_copy):
    copy = new_copy()
    copy.agent("true")
    copy.user("printf 'draft\\nold/\\n' >> .gitignore; git rm -qr --cached old; copy sync")
    assert copy.agent("cat draft old/o") == "draft\no\n"
    assert not copy.waits()
