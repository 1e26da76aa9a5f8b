"""Taking a copy's commits as a branch, without the user's uncommitted work."""

import pytest

from harness.copies import agent_in
from harness.copy_shell import Copy


@pytest.fixture(scope="module")
def new_copy(ctx):
    agent = agent_in(ctx)
    return lambda before="", project=None: Copy(ctx, agent, before, project)


UNCOMMITTED = "sed -i s/9/secret/ a; echo secret > draft"


def subjects(copy, branch="b"):
    return copy.user(f"git log --format=%s {branch} --").split()


def has_secret(copy):
    return "secret" in copy.user("git log -p --branches")


def test_commits_keep_their_ids_and_authors_and_one_more_holds_the_rest(new_copy):
    copy = new_copy(UNCOMMITTED)
    made = copy.agent("""echo 1 > one; git add one; git commit -qm one --author 'A <a@example.org>'
        echo 2 > two; git add two; git commit -qm two -m body; echo 3 > three
        git log --format='%H %an %B'""")
    status = copy.user("git status -sb")
    copy.user("copy apply --branch b -m rest")
    assert copy.user("git log --format='%H %an %B' b^") == made
    assert copy.user("git show --format=%s --name-only b --").split() == ["rest", "three"]
    assert copy.user("git status -sb; git fsck") == status
    assert not copy.waits()


def test_the_users_work_that_a_commit_swept_up_is_left_out(new_copy):
    copy = new_copy(UNCOMMITTED)
    copy.agent("""git add -A; git commit -qm swept
        sed -i s/1/one/ a; git commit -qam one --author 'A <a@example.org>'; git mv a c
        git commit -qm moved""")
    copy.user("copy apply --branch b")
    assert copy.user("git log --format=%s/%an b --").split() == ["moved/U", "one/A", "first/U"]
    assert copy.user("git show b:c").split() == ["one", *"23456789"]
    assert not has_secret(copy)


@pytest.mark.parametrize("commit", ["", "git add -A; git commit -qm agent"])
@pytest.mark.parametrize(
    "change", ["sed -i s/secret/built/ a", "echo built >> draft", "mv draft c"]
)
def test_a_change_that_builds_on_uncommitted_work_is_refused_until_that_is_committed(
    new_copy, change, commit
):
    copy = new_copy(UNCOMMITTED)
    copy.agent(f"{change}\n{commit}")
    assert "builds on your uncommitted work" in copy.refused("copy apply --branch b")
    copy.user("git add -A; git commit -qm mine; copy apply --branch b -m agent")
    assert subjects(copy) == ["agent", "mine", "first"]
    copy.user(f"{change}; git add -A; git diff --cached --exit-code b --")


def test_squash_gives_one_commit_on_the_users_head(new_copy):
    copy = new_copy(UNCOMMITTED)
    copy.agent("sed -i s/1/one/ a; git commit -qam one; git rm -q b; git commit -qm two; echo > c")
    copy.user(
        "echo > later; git add later; git commit -qm later; copy apply --branch b --squash -m all"
    )
    assert subjects(copy) == ["all", "later", "first"]
    assert copy.user("git show --format= --name-only b --").split() == ["a", "b", "c"]
    assert not has_secret(copy)


@pytest.mark.parametrize(
    "script",
    ["git switch -qc side; git add c; git commit -qm side; git switch -q -", "git stash -qu"],
)
def test_a_side_branch_or_a_stash_waits_and_can_be_taken(new_copy, script):
    copy = new_copy("rm draft")
    copy.agent(f"echo agent > c; {script}")
    assert copy.changed() == [] and copy.waits()
    assert copy.user("copy apply --branch b >&2; git show b:c") == "agent\n"
    assert not copy.waits()


def test_each_line_of_commits_gets_a_branch_of_its_own(new_copy):
    copy = new_copy(UNCOMMITTED)
    copy.agent("""echo stashed >> old/o; git stash -q; git switch -qc side; echo side > c; git add c
        git commit -qm side; git switch -q -; echo > d; git add d; git commit -qm main""")
    copy.user("copy apply --branch b")
    assert copy.user("git show b-side:c b-stash-0:old/o").split() == ["side", "o", "stashed"]
    assert subjects(copy) == ["main", "first"]
    assert not has_secret(copy)


@pytest.mark.parametrize(
    "script,expected",
    [
        ("git commit -q --amend -m amended", "amended one first"),
        ("git rebase -q --autostash --onto HEAD~2 HEAD~1", "two first"),
        ("git reset -q --hard HEAD^", "one first"),
        (
            "git switch -qc side HEAD^; echo > s; git add s; git commit -qm side; git switch -q -;"
            " git merge -q side -m merged",
            "merged side two one first",
        ),
    ],
)
def test_history_that_the_agent_has_rewritten_or_merged_is_kept(new_copy, script, expected):
    copy = new_copy(UNCOMMITTED)
    copy.agent(f"""sed -i s/1/one/ a; git commit -qam one; echo > two; git add two
        git commit -qm two; {script}""")
    copy.user("copy apply --branch b")
    assert copy.user("git log --topo-order --format=%s b --").split() == expected.split()
    assert not has_secret(copy)


def test_a_branch_survives_the_users_switch_rewrite_and_gc(new_copy):
    copy = new_copy("git switch -qc feature; echo > f; git add f; git commit -qm feature")
    copy.agent("echo > c; git add c; git commit -qm agent")
    copy.user("""git switch -q -; git branch -qD feature; git reflog expire --expire=now --all
        git gc -q --prune=now""")
    assert copy.agent("git fsck 2> /dev/null; git branch --show-current") == "feature\n"
    copy.user("copy apply --branch b; git fsck")
    assert subjects(copy) == ["agent", "feature", "first"]


def test_a_linked_worktree_has_a_git_of_its_own_in_the_copy(ctx, new_copy):
    main, linked = new_copy(), ctx.folder()
    main.user(f"git worktree add -q -b linked {linked}")
    copy = new_copy(UNCOMMITTED, linked)
    copy.agent("sed -i s/1/one/ a; git commit -qam one")
    assert subjects(main, "linked") == ["first"]
    copy.user("echo > u; git add u; git commit -qm user; copy sync; copy apply --branch b")
    assert subjects(main) == ["one", "user", "first"]
    assert not has_secret(main)


@pytest.mark.parametrize("commit", ["", "git add -A; git commit -qm agent"])
def test_a_repository_without_a_commit_gets_its_first(ctx, new_copy, commit):
    start = "git init -q; git config user.name U; git config user.email u@example.org"
    copy = new_copy(f"{start}; echo secret > draft", ctx.folder())
    copy.agent(f"echo > c\n{commit}")
    copy.user("copy apply --branch b -m agent")
    assert copy.user("git log --format=%s --name-only b").split() == ["agent", "c"]


def test_a_copy_from_a_commit_has_the_ignored_files_and_branches_from_there(new_copy):
    copy = new_copy(f"git tag v1; echo > later; git add later; git commit -qm later; {UNCOMMITTED}")
    seen = copy.agent("git status -s; cat build/out; test ! -e later -a ! -e draft", "--from v1")
    assert seen == "built\n"
    copy.agent("sed -i s/1/one/ a; git commit -qam one")
    copy.user("copy apply --branch b")
    assert subjects(copy) == ["one", "first"]
    assert copy.user("copy apply >&2; cat a").split() == ["one", *"2345678", "secret"]


@pytest.mark.parametrize("flags", ["", "--squash"])
def test_an_amend_after_a_sync_takes_none_of_the_work_that_the_sync_brought(new_copy, flags):
    copy = new_copy()
    copy.agent("echo > c; git add c; git commit -qm one")
    copy.user(f"echo > u; git add u; git commit -qm user; {UNCOMMITTED}; copy sync")
    copy.agent("echo agent >> c; git commit -qa --amend -m amended")
    copy.user(f"copy apply --branch b -m amended {flags}")
    assert subjects(copy) == ["amended", "user", "first"]
    assert not has_secret(copy)


@pytest.mark.parametrize(
    "script", ["git switch -qc side; git commit -qam side; git switch -q -", "git stash -q"]
)
def test_a_commit_from_before_a_sync_holds_no_work_that_the_user_has_dropped(new_copy, script):
    copy = new_copy(UNCOMMITTED)
    copy.agent(f"sed -i s/1/one/ a; {script}")
    copy.user("git checkout -q a; copy sync; copy apply --branch b")
    assert copy.user("git show b:a").split() == ["one", *"23456789"]


def test_a_file_of_the_users_under_a_name_that_the_agent_has_freed_is_left_out(new_copy):
    copy = new_copy()
    copy.agent("git mv a c; git commit -qm moved")
    copy.user("copy apply; echo secret > a; copy sync")
    copy.user("copy apply --branch b")
    assert subjects(copy) == ["moved", "first"]
    assert not has_secret(copy)
