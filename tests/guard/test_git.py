"""What real git does to a guarded file is accepted, and damage in a repository is repaired."""

import pytest

BRANCHES = """git init -qb main; git commit -qm none --allow-empty; git branch without
git add .; git commit -qm rules
git checkout -qb stub; echo TODO > $F; git commit -qam stub; git checkout -q main"""


@pytest.fixture
def scene(scene):
    scene.sh(BRANCHES)
    scene.add()
    return scene


@pytest.mark.parametrize(
    "there,text,back",
    [
        ("git checkout -q without", None, "git checkout -q main"),
        ("git checkout -q stub", "TODO\n", "git checkout -q main"),
        ("git merge -q stub", "TODO\n", "git reset -q --hard HEAD^"),
        ("git reset -q --hard without", None, "git reset -q --hard ORIG_HEAD"),
        ("git rm -q $F", None, "git checkout -q HEAD $F"),
        ("git mv $F moved.md", None, "git reset -q --hard"),
        ("git sparse-checkout set other", None, "git sparse-checkout disable"),
        ("git rm -q --cached $F; git commit -qm x; git stash -qu", None, "git stash pop -q"),
        (
            "git -c sequence.editor='sed -i 1ibreak' rebase -qi without",
            None,
            "git rebase --continue",
        ),
    ],
)
@pytest.mark.parametrize("is_running", [True, False])
def test_git_is_followed_there_and_back(scene, there, text, back, is_running):
    scene.sh(there)
    if not is_running:
        scene.ahead = 3600
        scene.restart()
    scene.check()
    assert scene.text == text
    scene.check(back)
    assert (scene.state, "repaired" in scene.actions) == ("guarded", False)
    scene.check("rm $F" if "stash" not in back else ": > $F")
    assert scene.text == scene.RULES


def test_a_stash_of_a_much_shorter_version_is_popped_without_a_repair(scene):
    scene.check("truncate -s 200 $F")
    scene.check("truncate -s 60 $F")
    scene.check("git stash -q")
    scene.check("git stash pop -q")
    assert (scene.text, "repaired" in scene.actions) == (scene.RULES[:60], False)


def test_conflict_markers_stay_in_json_until_the_merge_ends(scene):
    settings = scene.root / "a.json"
    scene.sh("""commit() { echo "[$1]" > a.json; git add .; git commit -qm $1; }
        commit 1; git checkout -qb theirs; commit 2; git checkout -q main; commit 3""")
    scene.add(settings)
    scene.check("! git rebase theirs")
    assert "<<<<<<<" in settings.read_text()
    scene.check("echo [4] > a.json; git add .; GIT_EDITOR=true git rebase --continue")
    scene.check("echo [ > a.json")
    assert settings.read_text() == "[4]\n"


@pytest.mark.parametrize(
    "script", ["rm $F", "rm $F; git status", "echo TODO > $F; git status", ": > $F; git status"]
)
def test_damage_just_after_a_checkout_is_still_repaired(scene, script):
    scene.check(f"git checkout -q without; git checkout -q main; {script}")
    assert scene.text == scene.RULES


def test_an_ignored_file_that_git_clean_takes_comes_back_once(scene):
    scene.sh("cp $F local.md; echo local.md > .git/info/exclude")
    scene.add(local := scene.root / "local.md")
    scene.check("git clean -qfdx")
    assert local.read_text() == scene.RULES
    scene.check("git clean -qfdx")
    assert not local.exists()


def test_the_index_lock_is_waited_for_unless_a_crash_left_it(scene):
    scene.check("touch .git/index.lock; rm $F")
    assert scene.text is None
    scene.ahead = 10
    scene.check()
    assert scene.text == scene.RULES


def test_a_linked_worktree_is_followed_too(scene):
    scene.sh("git worktree add -qb side side")
    scene.add(file := scene.root / "side/.agent/RULES.md")
    scene.check("git -C side checkout -q without")
    assert not file.exists()


def test_asking_git_runs_nothing_of_the_repositorys(scene):
    scene.sh("""echo '* filter=x' > .gitattributes
        for key in core.fsmonitor filter.x.clean filter.x.smudge; do
            git config $key 'touch ran; cat'
        done""")
    scene.check("rm $F")
    scene.check(": > $F; touch .git/index")
    assert (scene.text, (scene.root / "ran").exists()) == (scene.RULES, False)


def test_a_partial_clone_is_never_made_to_fetch(scene):
    scene.sh("""git config remote.origin.url .; git config remote.origin.promisor true
        git config remote.origin.uploadpack 'touch ran; false'
        git config protocol.file.allow always
        rm -f .git/objects/$(git rev-parse :$F | sed 's|..|&/|')""")
    scene.check(": > $F; touch .git/index")
    assert (scene.text, (scene.root / "ran").exists()) == (scene.RULES, False)


def test_a_stash_that_is_slow_to_clean_up_is_followed(scene):
    scene.sh("cp $F local.md")
    scene.add(local := scene.root / "local.md")
    scene.sh("git stash -qu")
    scene.ahead = 20
    scene.check()
    assert not local.exists()
