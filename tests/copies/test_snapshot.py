"""What a new copy holds, and that it holds still while the user goes on working."""

import os
import shlex
import time
from pathlib import Path

import pytest

from harness.copies import STATE, add_packages, agent_in, folder_of, project_in, work
from harness.instance import calls, wait_for

LOOK = f"""({STATE}) | grep -v many/; git status -sb; git log --all --format=%s; git stash list
    git fsck 2>&1"""
needs_root = pytest.mark.skipif(os.getuid() != 0, reason="only root can make these")


@pytest.fixture(scope="module")
def agent(ctx):
    return agent_in(ctx)


def wait_until_unshared(ctx):
    wait_for(lambda: not list(ctx.state.glob("user/*/snapshots/*/*/*/linked")))


@pytest.mark.parametrize("kind", ["on", "full"])
def test_nothing_that_the_user_does_later_shows_in_a_copy(either, kind):
    agent, project = agent_in(either, kind=kind), project_in(either)
    add_packages(either, project)
    add_packages(either, project, "data")
    either.ok("sed -i s/5/staged/ b; git add b; sed -i s/9/unstaged/ b", cwd=project)
    first = work(either, agent, project, "s", LOOK)
    assert first.split() == either.ok(f"({LOOK}) || true", cwd=project).split()
    wait_until_unshared(either)
    either.ok(
        """echo in place | tee -a a draft build/out node_modules/left/index.js data/left/index.js
        sed -i s/1/renamed/ b; rm -r src node_modules/many; git switch -qc other; git add -A
        git commit -q --amend -m other; git branch -qD @{-1}
        git reflog expire --expire=now --all; git gc -q --prune=now""",
        cwd=project,
    )
    assert work(either, agent, project, "s", LOOK) == first
    either.ok(f"ctx agent stop {agent}")
    assert work(either, agent, project, "s", LOOK) == first
    assert "nothing waits" in either.ok(f"ctx agent sessions {agent}")


def test_a_copy_is_made_when_the_task_is_given_and_not_at_its_first_call(ctx, agent):
    project = project_in(ctx)
    with ctx.talk(agent) as talk:
        talk.send(op="open", session="early", workspace=str(project))
        talk.read()
    ctx.ok("echo later > draft", cwd=project)
    assert work(ctx, agent, project, "early", "cat draft").strip() == "draft"


def test_what_the_agent_does_to_shared_files_reaches_neither_the_user_nor_another_copy(ctx, agent):
    project = project_in(ctx)
    add_packages(ctx, project)
    before = ctx.ok(f"{STATE}; find .git/objects -type f | sort | xargs cat | cksum", cwd=project)
    cmd = """echo agent >> node_modules/left/index.js; chmod 600 node_modules/many/1
        rm node_modules/many/2; git commit -qm all --allow-empty; git gc -q --prune=now
        chmod -R u+w /run/cortexfs/objects; rm -rf /run/cortexfs/objects/*
        cat node_modules/left/*"""
    assert work(ctx, agent, project, "writes", f"({cmd}) 2>/dev/null").split() == ["left", "agent"]
    other = work(
        ctx, agent, project, "reads", "cat node_modules/{left/*,many/2}; git log --oneline"
    )
    assert other.split()[::2] == ["left", "first"]
    after = ctx.ok(f"{STATE}; find .git/objects -type f | sort | xargs cat | cksum", cwd=project)
    assert after == before


def test_copies_share_a_large_ignored_folder_until_the_last_one_goes(fresh):
    agent, project = agent_in(fresh), project_in(fresh)
    add_packages(fresh, project)
    fresh.ok("head -c 4M /dev/urandom > node_modules/large", cwd=project)

    def used():
        return int(fresh.ok("du -csk $CTX_STATE/user/*/{copies,snapshots}").split()[-2])

    for session in ("one", "two"):
        work(fresh, agent, project, session, "true")
    wait_until_unshared(fresh)
    fresh.ok("echo newer >> node_modules/left/index.js", cwd=project)
    assert work(fresh, agent, project, "three", "cat node_modules/left/*").split()[-1] == "newer"
    wait_until_unshared(fresh)
    assert 4096 < used() < 8192
    assert fresh.ok("find node_modules -type f -links +1", cwd=project) == ""
    fresh.ok(f"ctx agent sessions {agent} rm one three")
    assert work(fresh, agent, project, "two", "cat node_modules/left/*").split() == ["left"]
    fresh.ok(f"ctx agent discard {agent} -s two")
    assert used() < 100


@pytest.mark.parametrize("kind", ["on", "full"])
def test_source_folders_and_vites_cache_can_be_renamed(either, kind):
    agent, project = agent_in(either, kind=kind), project_in(either)
    add_packages(either, project)
    either.ok("mkdir src/build; touch src/build/cache", cwd=project)
    rename = "python3 -c 'import os, sys; os.rename(*sys.argv[1:])'"
    cmd = f"""set -e; git mv src lib; {rename} old new; {rename} build built
        {rename} node_modules/.vite/deps{{,_old}}; cat node_modules/.vite/deps_old/*
        rm -r node_modules; echo done"""
    assert work(either, agent, project, "s", cmd).split() == ["cached", "done"]


def test_renaming_a_shared_folder_names_a_way_that_works(ctx, agent):
    project = project_in(ctx)
    add_packages(ctx, project, "src/node_modules")
    rename = 'python3 -c \'import os; os.rename("src", "lib")\''
    assert "mv DIR DIR.tmp" in work(ctx, agent, project, "rename", rename)
    moved = work(ctx, agent, project, "rename", f"mv src s; mv s src; {rename}; cat lib/*/left/*")
    assert moved.strip() == "left"


@pytest.mark.parametrize("kind", ["on", "full"])
def test_changes_to_a_shared_folder_are_applied_and_undone_with_ignored(ctx, kind):
    agent, project = agent_in(ctx, kind=kind), project_in(ctx)
    add_packages(ctx, project)
    before, twin = ctx.ok(STATE, cwd=project), ctx.folder()
    cmd = "cd node_modules; rm -r left many/7; mkdir left; echo new > left/new; echo x >> many/8"
    ctx.ok(f"cp -a . {twin}; cd {twin}; {cmd}", cwd=project)
    work(ctx, agent, project, "s", cmd)
    assert "node_modules/" in ctx.sh(f"ctx agent diff {agent} -s s").stderr
    ctx.ok(f"ctx agent apply {agent} -s s --ignored")
    assert ctx.ok(STATE, cwd=project) == ctx.ok(STATE, cwd=twin)
    assert "nothing to apply" in ctx.ok(f"ctx agent apply {agent} -s s --ignored")
    ctx.ok(f"ctx agent undo {agent} -s s")
    assert ctx.ok(STATE, cwd=project) == before


@pytest.mark.parametrize("version", [2, 3, 4])
def test_the_copys_index_describes_its_own_files(ctx, version):
    agent, project = agent_in(ctx), project_in(ctx)
    settled = "find . -path ./.git -prune -o -exec touch -hd '1 hour ago' {} +"
    ctx.ok(f"{settled}; git status; echo x >> b; git add -N draft", cwd=project)
    ctx.ok(f"git update-index --index-version {version}", cwd=project)
    changed = (project / "b").stat().st_ctime
    wait_for(lambda: time.time() > changed + 0.1)  # A scan distrusts a younger stamp.
    assert work(ctx, agent, project, "s", "git diff-files --name-only").split() == ["b", "draft"]


def test_a_copy_of_a_linked_worktree_has_a_repository_of_its_own(ctx, agent):
    project, library = project_in(ctx), project_in(ctx)
    submodule = "git -c protocol.file.allow=always submodule -q"
    ctx.ok(
        f"""{submodule} add {library} sub; git commit -qm sub
        git worktree add -q {project}.tree -b topic; cd {project}.tree
        {submodule} update --init""",
        cwd=project,
    )
    cmd = """echo > a; git commit -qam own; git status -sb
        git -C sub log --format=%s; git log -1 --format=%s"""
    seen = work(ctx, agent, f"{project}.tree", "tree", cmd)
    assert seen.split() == ["##", "topic", "first", "own"]
    assert ctx.ok("git log --all --format=%s", cwd=project).split() == ["sub", "first"]


def test_a_commit_in_a_submodule_counts_as_waiting(ctx):
    agent, project, library = agent_in(ctx), project_in(ctx), project_in(ctx)
    add = f"git -c protocol.file.allow=always submodule -q add {library} sub; git commit -qm sub"
    ctx.ok(add, cwd=project)
    work(ctx, agent, project, "s", "git -C sub status")
    assert "nothing waits" in ctx.ok(f"ctx agent sessions {agent}")
    commit = "git -C sub -c user.name=a -c user.email=a@b commit --allow-empty -m x"
    work(ctx, agent, project, "s", commit)
    assert "commits on .git/modules/sub" in ctx.fails(1, f"ctx agent sessions {agent} rm s")


def test_from_starts_at_a_commit_with_the_users_ignored_folders(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    add_packages(ctx, project)
    ctx.ok("git branch older; git rm -qr src; echo later >> a; git commit -qam second", cwd=project)
    cmd = (
        "git status -sb; cat build/out node_modules/left/* src/deep/d; ls draft; sed -i s/1/one/ a"
    )
    seen = work(ctx, agent, project, "s", f"({cmd}) 2>/dev/null", "--from older")
    assert seen.split() == ["##", "older", "built", "left", "d"]
    assert ctx.ok(f"ctx agent diff {agent} -s s --stat").split() == ["changed", "a"]
    ctx.ok(f"ctx agent apply {agent} -s s; ! test -e src", cwd=project)
    assert (project / "a").read_text().split() == ["one", *"23456789", "later"]
    detached = f"ctx run --agent {agent} --from HEAD~ git log --format=%s%d"
    assert ctx.ok(detached, cwd=project) == "first (HEAD, older)\n"


def test_a_wrong_from_is_refused_and_starts_nothing(ctx):
    agent, project = ctx.agent(), project_in(ctx)
    work(ctx, agent, project, "begun", "true", "--isolate")
    for words, told in (
        ("--from nowhere", "no commit or branch 'nowhere'"),
        ("--from=--all", "no commit or branch"),
        ("--from HEAD:a", "no commit or branch"),
        ("--from HEAD --no-isolate", "leave out"),
        ("--from HEAD -s begun", "has started already"),
        (f"--from HEAD --workspace {project}/src", "not the top"),
    ):
        assert told in ctx.fails(2, f"ctx run --agent {agent} {words} touch ran", cwd=project)
    assert "no commit" in ctx.fails(2, f"ctx job add {agent} --from nowhere task", cwd=project)
    assert [row["session"] for row in ctx.json(f"ctx agent sessions {agent} --json")] == ["begun"]


def test_a_run_from_a_folder_that_the_copy_lacks_starts_at_its_top(ctx, agent):
    project = project_in(ctx)
    work(ctx, agent, project, "cwd", "true")
    ctx.ok("mkdir later", cwd=project)
    assert ctx.ok(f"ctx run --agent {agent} -s cwd pwd", cwd=project / "later") == f"{project}\n"


def test_what_an_editor_saves_in_the_folder_reaches_a_running_sandbox_and_the_diff(ctx, agent):
    project = project_in(ctx)
    add_packages(ctx, project)
    work(ctx, agent, project, "editor", "cat a new; tail -f /dev/null & echo $! > /tmp/pid")
    ctx.ok("echo saved > t; mv t a; echo fresh > new", cwd=folder_of(ctx, agent, "editor"))
    seen = work(ctx, agent, project, "editor", "echo more >> a; cat a new; ps $(</tmp/pid)")
    assert seen.split()[:3] == ["saved", "more", "fresh"] and "tail -f" in seen
    ctx.ok(f"ctx agent apply {agent} -s editor; ctx agent stop {agent}")
    assert ctx.ok("cat a new", cwd=project).split() == ["saved", "more", "fresh"]


def test_the_host_obeys_nothing_in_the_copys_repository(ctx):
    agent, project, outside = agent_in(ctx), project_in(ctx), ctx.folder()
    ctx.ok("echo KEY=hush > .env; git add .env; git commit -qm env", cwd=project)
    plant = f"""printf '#!/bin/sh\\ntouch {outside}/ran' > .git/trap; chmod +x .git/trap
        for hook in reference-transaction post-index-change; do cp .git/trap .git/hooks/$hook; done
        echo x >> a; git commit -qam own
        for key in core.fsmonitor core.pager diff.external
        do git config $key 'touch {outside}/ran'; done"""
    work(ctx, agent, project, "s", f"({plant}) 2>/dev/null")
    ctx.ok(f"ctx agent stop {agent}")
    work(ctx, agent, project, "s", "true")
    ctx.ok(
        f"""for verb in diff sync 'apply --branch b' apply; do ctx agent $verb {agent} -s s; done
        ctx inbox; cd {folder_of(ctx, agent, "s")}; ! git status""",
        cwd=project,
    )
    assert not list(outside.iterdir())


def test_a_mount_line_shows_the_copy_and_not_the_real_tree(ctx):
    agent, above = agent_in(ctx), ctx.folder()
    project = project_in(ctx).rename(above / "project")
    add_packages(ctx, project)
    lines = f"{above} /mnt/above rw\n{project}/src /mnt/src rw\n"
    lines += f"{project}/node_modules/left /mnt/left ro"
    ctx.ok(f"echo {shlex.quote(lines)} > $R/agent/{agent}.d/mount; echo KEY=hush > {project}/.env")
    cmd = (
        "echo x | tee /mnt/above/project/one /mnt/src/two; cat /mnt/left/* /mnt/above/project/.env"
    )
    seen = work(ctx, agent, project, "s", cmd)
    assert "left" in seen and "hush" not in seen
    assert ctx.ok("git status -s", cwd=project).split() == ["??", ".env", "??", "draft"]
    assert ctx.ok(f"ctx agent diff {agent} -s s --stat").split()[1::2] == ["one", "src/two"]


@pytest.mark.parametrize("kind", ["on", "full"])
def test_secrets_are_masked_wherever_the_copy_has_them(ctx, kind):
    agent, project = agent_in(ctx, kind=kind), project_in(ctx)
    add_packages(ctx, project, "data")
    ctx.ok(
        f"""echo KEY=hush | tee data/left/.env build/.env src/values data/values > tracked.env
        ln -s {project}/src/values .env; ln -s values data/.env; git add tracked.env
        git commit -qm env; git remote add o https://u:hush@example.org/r
        printf 'registry=r\\n_authToken=hush\\n' > data/.npmrc
        git init -q data/clone; git -C data/clone remote add o https://u:hush@example.org/r""",
        cwd=project,
    )
    cmd = (
        "grep -rs hush . --exclude-dir=objects; cat data/.npmrc; git status -suno; git config a.b c"
    )
    first = work(ctx, agent, project, "s", cmd)
    ctx.ok(f"ctx agent stop {agent}; rm -r .env data src", cwd=project)
    for seen in (first, work(ctx, agent, project, "s", cmd)):
        assert seen.split()[0] == "registry=r" and "hush" not in seen and "M tracked" not in seen


def test_a_read_only_run_cannot_write_the_copy_or_its_git(ctx, agent):
    project = project_in(ctx)
    task = calls(("shell.exec", {"cmd": "touch new; git branch new; git log --format=%s%d"}))
    with ctx.talk(agent) as talk:
        events = talk.run(task, session="plan", workspace=str(project), read_only=True)
    (result,) = (event["content"] for event in events if event["type"] == "tool_result")
    assert result.count("Read-only file system") == 2 and "first (HEAD" in result
    assert ctx.ok(f"ctx agent diff {agent} -s plan") == ""


@needs_root
@pytest.mark.parametrize("cause", ["chown 4242 b node_modules/left/*", "mount -t tmpfs none old"])
def test_another_owners_file_or_a_mount_is_copied_like_the_rest(ctx, cause):
    agent, project = agent_in(ctx), project_in(ctx)
    add_packages(ctx, project)
    ctx.ok(f"{cause}; echo o > old/o", cwd=project)
    try:
        cmd = "echo more | tee -a b old/o node_modules/left/index.js"
        assert work(ctx, agent, project, "s", cmd).strip() == "more"
        assert ctx.ok(f"ctx agent diff {agent} -s s").count("+more") == 2
    finally:
        ctx.sh(f"ctx agent stop {agent}; umount -l old", cwd=project)


@needs_root
def test_where_no_overlay_works_the_shared_folders_are_copied(fresh):
    agent, project = agent_in(fresh), project_in(fresh)
    add_packages(fresh, project)
    # An overlay cannot be the upper layer of another.
    copies, layers = Path(fresh.state, "user/0/copies"), fresh.folder()
    options = f"lowerdir={layers}/l,upperdir={layers}/u,workdir={layers}/w"
    fresh.ok(f"mkdir -p {copies} {layers}/{{l,u,w}}; mount -t overlay -o {options} none {copies}")
    try:
        cmd = "mv node_modules/left node_modules/right; cat node_modules/right/*; echo more >> b"
        task = shlex.quote(calls(("shell.exec", {"cmd": cmd})))
        done = fresh.sh(f"$R/agent/{agent} -s s {task}", cwd=project)
        assert "no overlay works" in done.stderr and done.stdout.strip() == "left"
        assert "+more" in fresh.ok(f"ctx agent diff {agent} -s s")
    finally:
        fresh.ok(f"ctx down; umount -l {copies}")


@needs_root
def test_a_copy_that_does_not_fit_is_refused_and_leaves_nothing(fresh):
    agent, project = agent_in(fresh), project_in(fresh)
    copies = Path(fresh.state, "user/0/copies")
    fresh.ok(f"mkdir -p {copies}; mount -t tmpfs -o size=1m none {copies}")
    try:
        fresh.ok("head -c 2M /dev/urandom > build/large", cwd=project)
        assert "no room" in fresh.fails(1, f"ctx run --agent {agent} -s s true", cwd=project)
        assert not list(copies.iterdir())
    finally:
        fresh.ok(f"umount -l {copies}")


def test_a_removed_folder_with_a_shared_one_in_it_is_applied_whole(ctx, agent):
    project = project_in(ctx)
    add_packages(ctx, project, "src/node_modules")
    work(ctx, agent, project, "whole", "rm -r src")
    applied = ctx.sh(f"ctx agent apply {agent} -s whole --ignored")
    assert (applied.returncode, applied.stderr) == (0, "")
    assert not (project / "src").exists()


def test_a_large_tree_is_copied_exactly_whatever_its_index_says(ctx, agent):
    """Other processes copy what git tracks, and fill a large snapshot."""
    project = project_in(ctx)
    add_packages(ctx, project)
    ctx.ok(
        """mkdir -p many/{1..30} node_modules/{p,q}{1..10}/lib; touch many/{1..30}/{1..50}
        touch node_modules/{p,q}{1..10}/lib/{1..500} node_modules/{top,p1/index.js}
        git add many; git commit -qm many; chmod 750 many/3; echo edited > many/4/1
        rm -r many/{1,2} many/5/1 old; ln -s ../src many/1; echo file > many/2; mkdir many/5/1
        mkdir -p old/o; echo in > old/o/p; rm b; mkfifo b""",
        cwd=project,
    )
    look = f"(({STATE}) | grep -v '^./b p' | sha256sum; git status -s | grep -v ' b$')"
    assert work(ctx, agent, project, "large", look).split() == ctx.ok(look, cwd=project).split()
    assert ctx.ok(f"ctx agent diff {agent} -s large") == ""
    wait_until_unshared(ctx)
