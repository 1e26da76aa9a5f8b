"""What must not cross between a copy and the host, however odd the tree or its `.git` is."""

import os

import pytest

from cortexfs.copies import snapshots
from cortexfs.copies.store import WorkspaceCopy
from cortexfs.host import files, tree_copy
from harness.copies import add_packages, agent_in, work
from harness.copy_shell import Copy

ADD_LOGIN = "remote add o https://me:hush@example.org/r"
FIND_SECRET = "grep -rs hush . || true"


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


def refusal(copy, flags=""):
    return copy.refused(f"ctx run -s {copy.session} --isolate {flags} true || exit 1")


@pytest.mark.parametrize(
    "move",
    [
        "mv .git .bare; echo 'gitdir: .bare' > .git",
        "mv .git .bare; ln -s .bare .git; echo .bare >> .gitignore",
        "mv .git build/git; ln -s build/git .git",
        "mv .git build/git; ln -s build/git .git; touch build/{1..1001}",
    ],
    ids=["source", "ignored", "in-ignored", "in-shared"],
)
def test_a_git_directory_under_another_name_shows_no_credential(ctx, agent, move):
    copy = Copy(ctx, agent, f"git {ADD_LOGIN}; {move}")
    assert copy.agent(f"git log --format=%s; {FIND_SECRET}").split() == ["first"]
    copy.user("git config a.b c; echo newer > a; copy sync")
    assert copy.agent(f"cat a; {FIND_SECRET}").split() == ["newer"]
    assert not copy.waits()


@pytest.mark.parametrize("folder", [".", "src", ".ssh"])
def test_a_pointer_to_a_folder_with_hidden_files_is_refused(ctx, agent, folder):
    forge = f"mkdir -p {folder}/objects; echo hush > {folder}/.env; echo 'gitdir: {folder}' > .git"
    copy = Copy(ctx, agent, f"rm -rf .git; {forge}")
    assert "correct .git" in refusal(copy)


def test_a_pointer_to_another_repository_brings_nothing_of_it(ctx, agent):
    other = Copy(ctx, agent, f"git {ADD_LOGIN}; echo hush > a; git commit -qam other").project
    copy = Copy(ctx, agent, f"rm -rf .git; echo 'gitdir: {other}/.git' > .git")
    assert "none of its own" in refusal(copy, "--from HEAD")
    assert copy.agent(f"! git show 2>/dev/null; {FIND_SECRET}").strip() == ""


def test_a_credential_that_was_shown_is_masked_once_the_exemption_is_gone(ctx):
    copy = Copy(ctx, name := agent_in(ctx), f"git {ADD_LOGIN}")
    hide = f"$R/agent/{name}.d/hide"
    copy.user(f"echo '!.git/config' > {hide}")
    assert "hush" in copy.agent(FIND_SECRET)
    copy.user(f"echo .env > {hide}; ctx agent stop {name}")
    assert copy.agent(FIND_SECRET).strip() == ""


def test_a_submodule_below_a_folder_called_refs_shows_no_credential(ctx, agent):
    inner = Copy(ctx, agent).project
    add = f"git -c protocol.file.allow=always submodule -q add {inner} refs/lib"
    fetched = "echo https://me:hush@example.org/r > .git/modules/refs/lib/FETCH_HEAD"
    copy = Copy(ctx, agent, f"{add}; {fetched}")
    look = "test ! -e .git/modules/refs/lib/FETCH_HEAD; git -C refs/lib log --format=%s"
    assert copy.agent(f"{look}; {FIND_SECRET}").split() == ["first"]


@pytest.mark.parametrize("kind", ["on", "full"])
def test_odd_names_and_files_reach_a_copy_and_its_fork(ctx, kind):
    odd = r"$'a:b,c [*]\\\n\xff'"
    copy = Copy(
        ctx,
        name := agent_in(ctx, kind=kind),
        f"""mkdir -p out{odd}/{{.vite,sub/.vite,gone}} src/{odd}; echo 'out*' >> .gitignore
        touch out{odd}/{{1..1001}} out{odd}/{{.vite,sub/.vite,gone}}/f src/{odd}/{odd}
        echo hush > out{odd}/sub/.env; mkfifo pipe build/pipe; chmod 555 src/{odd} out{odd}/sub""",
    )
    look = "find . -name .git -prune -o -type f -print | sort | cksum"
    assert copy.agent(f"{look}; {FIND_SECRET}").split() == copy.user(look).split()
    seen = copy.agent(f"rm -r out*/7 out*/gone; mkdir out{odd}/gone; ln -s /etc etc; {look}")
    copy.user("copy fork twin")
    found, note = work(ctx, name, copy.project, "twin", f"{look}; {FIND_SECRET}").splitlines()
    assert found.split() == seen.split() and "/sub/.env is hidden" in note


def test_a_second_copy_has_the_present_files_of_a_large_vite_folder(ctx, agent):
    first = Copy(ctx, agent)
    add_packages(ctx, first.project, ".vite")
    first.agent("true")
    second = Copy(ctx, agent, "echo newer > .vite/left/index.js", first.project)
    assert second.agent("cat .vite/left/*").split() == ["newer"]


def test_a_package_file_that_is_saved_while_its_snapshot_is_made_is_not_linked(tmp_path):
    (file := tmp_path / "project/node_modules/index.js").parent.mkdir(parents=True)
    file.write_text("old")
    copy = WorkspaceCopy(f"{tmp_path}/project", "a", "s", False, folder=f"{tmp_path}/copies/1")

    def save():
        files.replace(str(file), b"saved", durable=False)

    with snapshots.taking(copy, pause=save) as taker:
        shared = taker.take(copy.workspace, b"node_modules", "packages")
    file.write_text("in place")
    assert files.read(f"{copy.top_of_snapshot(shared)}/node_modules/index.js") == b"saved"


def test_a_fork_follows_no_link_that_replaces_a_folder_meanwhile(tmp_path, monkeypatch):
    for folder in ("tree/sub", "outside"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "file").write_text(folder)
    (tmp_path / "twin").mkdir()
    copy_file = tree_copy.copy_file

    def swap_and_copy(*arguments):
        (tmp_path / "tree/sub").rename(tmp_path / "moved")
        (tmp_path / "tree/sub").symlink_to(tmp_path / "outside")
        return copy_file(*arguments)

    monkeypatch.setattr(tree_copy, "copy_file", swap_and_copy)
    with (
        files.closing_fd(os.open(tmp_path / "tree", tree_copy.FOLDER)) as source,
        files.closing_fd(os.open(tmp_path / "twin", tree_copy.FOLDER)) as target,
    ):
        tree_copy.clone_tree(source, target)
    assert (tmp_path / "twin/sub/file").read_text() == "tree/sub"


def test_a_hidden_file_below_a_name_with_a_line_break_is_masked_without_a_copy_too(ctx):
    copy = Copy(ctx, ctx.agent(), r"mkdir $'a\nb'; echo hush > $'a\nb'/.env")
    assert copy.agent(FIND_SECRET).strip() == ""


@pytest.mark.parametrize(
    ("before", "agents", "users"),
    [
        ("", "mkdir x.env; echo a > x.env/a", "echo hunter2 > x.env"),
        ("", "ln -s a x.env", "echo hunter2 > x.env"),
        ("", "echo own > x.env", "echo hunter2 > x.env"),
        ("", "mv b c", "mv b x.env; echo hunter2 >> x.env"),
        (
            "seq 100 130 > .npmrc; git add .npmrc; git commit -qm n",
            "git mv .npmrc notes; git commit -qm moved",
            "echo _authToken=hunter2 >> .npmrc",
        ),
    ],
)
def test_a_sync_brings_a_hidden_file_under_no_other_name(ctx, before, agents, users):
    copy = Copy(ctx, agent_in(ctx), before)
    copy.agent(agents)
    copy.user(f"{users}; for _ in 1 2; do copy sync 2>&1 || true; done")
    seen = copy.agent("grep -rs . .; git cat-file --batch-all-objects --batch")
    assert "draft" in seen and "hunter2" not in seen


def test_an_apply_writes_nothing_into_a_git_directory_of_another_name(ctx):
    copy = Copy(ctx, agent_in(ctx), "mv .git .bare; echo 'gitdir: .bare' > .git")
    copy.agent("mkdir -p .bare/hooks; echo trap > .bare/hooks/pre-commit")
    assert ".bare (a git directory)" in copy.user("copy apply --ignored 2>&1")
    copy.user("! test -e .bare/hooks/pre-commit")
