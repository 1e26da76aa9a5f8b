"""A copy's whole life in the rarer kinds of repository, while the user commits."""

import subprocess
import sys

import pytest

from harness.copies import agent_in, project_in, work
from harness.machine import CHECKOUT

IDENTITY = "git config user.name U; git config user.email u@example.org"
FIRST = "seq 9 > a; seq 9 > b.bin; git add -A; git commit -qm first"
SUBMODULE = f"""git init -q $PWD-lib; (cd $PWD-lib; {IDENTITY}; {FIRST})
    git -c protocol.file.allow=always submodule -q add $PWD-lib lib"""
KINDS = {
    "sha256": "git init -q --object-format=sha256",
    "lfs": "git init -q; git lfs install --local >&2; git lfs track '*.bin' >&2",
    "submodule": f"git init -q; {SUBMODULE}",
    "shallow": f"""git init -q $PWD-all; (cd $PWD-all; {IDENTITY}; echo 0 > a; git add a
        git commit -qm zero; git commit -qm one --allow-empty)
        git clone -q --depth 1 file://$PWD-all .""",
    "sparse": f"""git init -q; {IDENTITY}; mkdir away; echo x > away/x; git add away
        git commit -qm zero; git sparse-checkout set --sparse-index here""",
    "split index": "git init -q; git config core.splitIndex true; git config index.version 4",
}


@pytest.mark.parametrize("kind", KINDS)
def test_commits_a_sync_a_branch_and_an_apply(ctx, kind):
    project, agent = ctx.folder(), agent_in(ctx)
    ctx.ok(f"set -e; {KINDS[kind]}; {IDENTITY}; {FIRST}", cwd=project)
    name = f"{agent} -s s"
    commit = "git status -s; echo agent >> b.bin; git commit -qam agent; echo left > new"
    assert work(ctx, agent, project, "s", commit) == ""

    ctx.ok("echo user >> a; git commit -qam user", cwd=project)
    if kind == "submodule":
        moved = f"cd lib; {IDENTITY}; echo user >> a; git commit -qam lib; cd ..; git add lib"
        ctx.ok(f"{moved}; git commit -q --amend -m user", cwd=project)
    ctx.ok(f"ctx agent sync {name}", cwd=project)
    look = "git log -2 --format=%s; git status -s; tail -qn1 a b.bin"
    assert work(ctx, agent, project, "s", look) == "agent\nuser\n?? new\nuser\nagent\n"

    ctx.ok(f"ctx agent apply {name} --branch work", cwd=project)
    on_branch = """git fsck --no-dangling; git diff --name-only HEAD work; git status -s
        git cat-file --filters work:b.bin | tail -n1; git log -1 --format=%s work~"""
    assert ctx.ok(f"set -e; {on_branch}", cwd=project) == "b.bin\nnew\nagent\nagent\n"

    ctx.ok(f"ctx agent apply {name}", cwd=project)
    assert ctx.ok("git status -s; tail -n1 b.bin", cwd=project) == " M b.bin\n?? new\nagent\n"


def test_a_sync_leaves_a_submodule_that_the_agent_has_moved(ctx):
    project, agent = ctx.folder(), agent_in(ctx)
    more = f"(cd lib; {IDENTITY}; git commit -qm more --allow-empty); git commit -qam more"
    ctx.ok(f"set -e; {KINDS['submodule']}; {IDENTITY}; {FIRST}; {more}", cwd=project)
    work(ctx, agent, project, "s", "git -C lib checkout -q HEAD~")
    ctx.ok(f"set -e; {more}; ctx agent sync {agent} -s s", cwd=project)
    assert work(ctx, agent, project, "s", "git -C lib log --format=%s") == "first\n"


@pytest.mark.toolchains
@pytest.mark.timeout(900)
def test_with_a_new_git_that_keeps_its_refs_in_tables(tmp_path):
    """Run the tests that reach most of a copy's git, where that git is the system's."""
    script = CHECKOUT / "packaging/conda-programs.sh"
    prefix = subprocess.check_output(["sh", script], text=True).strip().removesuffix("/bin")
    (tmp_path / "gitconfig").write_text("[init]\ndefaultRefFormat = reftable\n")
    as_the_systems = f"""set -e; mkdir -p {prefix}/etc; touch {prefix}/etc/gitconfig
        mount --bind {tmp_path}/gitconfig {prefix}/etc/gitconfig; mount --bind {prefix} /usr/local
        export PATH=/usr/local/bin:/usr/bin:/bin; git init -q {tmp_path}/probe
        test -d {tmp_path}/probe/.git/reftable; exec "$@" """
    tests = [__file__, "tests/copies/test_branch.py", "tests/tasks/test_rewinding.py"]
    words = ["unshare", "--mount", "sh", "-c", as_the_systems, "sh", sys.executable, "-m", "pytest"]
    subprocess.run([*words, "-q", *tests], cwd=CHECKOUT, check=True)


def test_syncs_keep_only_the_snapshots_of_objects_that_are_still_needed(ctx):
    project, agent = project_in(ctx), agent_in(ctx)
    look = "git fsck --no-dangling && git cat-file -t gone; wc -l < .git/objects/info/alternates"
    gone = "git tag gone $(git commit-tree -m gone HEAD:)"
    ctx.ok(gone, cwd=project)
    work(ctx, agent, project, "s", "git branch keeps gone")
    commit = f"git commit -qm more --allow-empty; ctx agent sync {agent} -s s"
    ctx.ok(f"set -e; for _ in 1 2 3; do {commit}; done", cwd=project)
    assert work(ctx, agent, project, "s", look).split() == ["commit", "1"]
    ctx.ok(f"set -e; git tag -d gone; git gc -q --prune=now; {commit}; {commit}", cwd=project)
    assert work(ctx, agent, project, "s", look.replace("gone", "keeps")).split() == ["commit", "2"]
