"""An apply merges as git does, and spares what the user writes meanwhile."""

import threading

import pytest

from harness.copies import agent_in
from harness.copy_shell import Copy


@pytest.fixture(scope="module")
def new_copy(ctx):
    agent = agent_in(ctx)
    return lambda before="", project=None: Copy(ctx, agent, before, project)


BOTH = ["one", *"2345678", "nine"]
CRLF = r"seq 9 | sed 's/$/\r/' > w; git add w; git commit -qm w"


@pytest.mark.parametrize("side", ["agent", "user"])
def test_an_edit_follows_the_other_sides_rename(new_copy, side):
    copy = new_copy("git rm -q b; git commit -qm b")
    move, edit = "mv a src/c; sed -i s/1/one/ src/c", "sed -i s/9/nine/ a"
    copy.agent(move if side == "agent" else edit)
    copy.user(edit if side == "agent" else move)
    assert copy.user("copy apply >&2; test ! -e a; cat src/c").split() == BOTH
    assert copy.changed() == []


def test_a_rename_of_a_file_that_the_user_has_deleted_is_a_conflict(new_copy):
    copy = new_copy()
    copy.agent("mv old/o c")
    copy.user("rm old/o")
    assert "conflict: c (" in copy.refused("copy apply")


def test_a_new_file_in_a_folder_that_the_user_has_renamed_is_a_conflict(new_copy):
    copy = new_copy()
    copy.agent("echo > old/new")
    copy.user("git mv old newer")
    assert "newer/new" in copy.refused("copy apply")


def test_a_folder_that_keeps_an_untracked_file_does_not_count_as_renamed(new_copy):
    copy = new_copy("echo kept > old/untracked")
    copy.agent("echo new > old/new; echo agent >> old/o")
    copy.user("mkdir newer; mv old/o newer")
    assert copy.user("copy apply >&2; cat old/new newer/o").split() == ["new", "o", "agent"]


def test_markers_keep_an_edited_file_whose_new_name_cannot_be_written(new_copy):
    copy = new_copy("git rm -q b; git commit -qm b")
    copy.agent("mkdir n; mv a n/a")
    copy.user("sed -i s/9/nine/ a; echo file > n")
    copy.refused("copy apply --markers")


def test_markers_keep_a_new_file_of_the_users_in_a_folder_that_the_agent_has_renamed(new_copy):
    copy = new_copy()
    copy.agent("mv old newer")
    copy.user("echo user > old/new; ! copy apply --markers")
    assert copy.user("cat old/new") == "user\n"


def test_a_union_merge_keeps_both_sides_lines(new_copy):
    copy = new_copy("echo 'a merge=union' > .gitattributes")
    copy.agent("echo agent >> a")
    assert copy.user("echo user >> a; copy apply >&2; tail -2 a") == "user\nagent\n"


def test_a_file_that_must_not_be_merged_is_a_conflict(new_copy):
    copy = new_copy("echo 'a -merge' > .gitattributes")
    copy.agent("sed -i s/1/one/ a")
    copy.user("sed -i s/9/nine/ a")
    assert "not text that git merges" in copy.refused("copy apply")
    copy.refused("copy apply --markers")


@pytest.mark.parametrize("commit", ["", "git commit -qam agent"])
@pytest.mark.parametrize(
    "before",
    [
        f"{CRLF}; git config core.autocrlf input",
        f"{CRLF}; echo '* text=auto' > .gitattributes",
        f"echo 'w text eol=crlf' > .gitattributes; {CRLF}",
    ],
    ids=["autocrlf", "text=auto", "eol=crlf"],
)
def test_one_changed_line_of_a_crlf_file_stays_one_line(new_copy, before, commit):
    copy = new_copy(before)
    copy.agent(f"sed -i s/1/one/ w\n{commit}")
    copy.user("sed -i s/9/nine/ w; copy apply --branch b; copy apply")
    assert copy.user("git diff --numstat HEAD b --").split() == ["1", "1", "w"]
    assert (copy.project / "w").read_bytes() == "".join(f"{n}\r\n" for n in BOTH).encode()


def test_the_agents_attributes_choose_no_filter_and_no_driver(ctx, new_copy):
    ran = ctx.folder() / "ran"
    keys = "filter.x.clean filter.x.smudge merge.x.driver diff.x.textconv"
    copy = new_copy()
    copy.agent("""echo '* filter=x merge=x diff=x' | tee .gitattributes > src/.gitattributes
        sed -i s/1/one/ a; echo > src/new; git add -A; git commit -qm agent; echo > src/rest""")
    copy.user(f"""sed -i s/9/nine/ a; git commit -qam user
        for key in {keys}; do git config $key 'touch {ran}; cat'; done
        copy apply --branch b; copy apply --branch c --squash; copy apply; copy undo; copy sync""")
    assert copy.agent("cat a").split() == BOTH
    assert not ran.exists()


def test_a_workspace_that_is_no_repository_is_merged_and_synced(ctx, new_copy):
    copy = new_copy("seq 9 > a", ctx.folder())
    copy.agent("sed -i s/1/one/ a")
    assert copy.user("sed s/9/nine/ a > c; rm a; copy apply >&2; cat c").split() == BOTH
    copy.user("copy sync")
    assert copy.agent("cat *").split() == BOTH
    assert "not in a git repository" in copy.refused("copy apply --branch b", 2)


def test_a_subfolder_of_a_repository_has_its_attributes_and_gets_a_branch(new_copy):
    top = new_copy("echo 'deep/* merge=union' > src/.gitattributes")
    copy = new_copy(project=top.project / "src")
    copy.agent("echo agent >> deep/d")
    copy.user("echo user >> deep/d; copy apply --branch b; copy apply")
    assert top.user("git show b:src/deep/d; cat src/deep/d").split() == [
        *("d", "agent", "d", "user", "agent")
    ]


def test_a_subfolder_is_merged_after_its_starting_commit_is_pruned(new_copy):
    copy = new_copy("seq 9 > a; git add a; git commit -qm a", new_copy().project / "src")
    copy.agent("sed -i s/1/one/ a")
    copy.user("""sed -i s/9/nine/ a; git commit -qa --amend -m b
        git reflog expire --expire=now --all; git gc -q --prune=now; copy apply --branch b""")
    assert copy.user("git show b:./a").split() == BOTH
    assert copy.user("copy apply >&2; cat a").split() == BOTH


@pytest.mark.parametrize("verb", ["apply", "undo --keep-mine"])
def test_no_line_is_lost_that_the_user_appends_while_2000_files_are_written(new_copy, verb):
    copy = new_copy("mkdir many; cd many; seq 2000 | xargs touch; seq 9 > ../z")
    copy.agent("for f in many/*; do echo agent > $f; done; sed -i s/1/one/ z")
    if verb != "apply":
        copy.user("copy apply")
    first, lines, has_ended = copy.project / "many/1", [], threading.Event()
    size = first.stat().st_size

    def append():
        while not has_ended.wait(0.001):
            if first.stat().st_size != size:
                lines.append(f"user{len(lines)}")
                with open(copy.project / "z", "a") as file:
                    file.write(f"{lines[-1]}\n")

    (user := threading.Thread(target=append)).start()
    try:
        copy.user(f"copy {verb} || [ $? = 1 ]")
    finally:
        has_ended.set()
        user.join()
    kept = copy.user("cat z z.saved-* 2> /dev/null || :").split()
    assert lines and set(lines) <= set(kept)
    assert copy.user("cat many/* | wc -l") == ("2000\n" if verb == "apply" else "0\n")
