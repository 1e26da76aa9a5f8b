"""An isolated session's further repositories are copied, reviewed and applied with the rest."""

import pytest

from harness.copies import add_packages, project_in, work
from harness.instance import calls
from harness.tasks import Desk, shell


@pytest.fixture
def desk(ctx):
    desk = Desk(ctx)
    desk.library = project_in(ctx)
    desk.prefix = f"../{desk.library.name}"
    return desk


def done(desk, command, flags=""):
    name = desk.new(shell(command), f"--mount {desk.prefix} {flags}")
    assert desk.wait(name)["state"] == "done"
    return name


def last_lines(desk):
    return desk.ok(f"tail -qn1 a {desk.library}/a").split()


def test_a_folder_is_added_for_one_session(ctx, desk):
    data = ctx.folder()
    flags = f"--mount {desk.prefix} --mount {data}:ro"
    work(ctx, desk.agent, desk.project, "s", "true", flags)
    ctx.ok(f"ctx agent stop {desk.agent}")
    write = f"echo 10 >> {desk.library}/a; echo > {data}/new"
    assert "Read-only" in work(ctx, desk.agent, desk.project, "s", write)
    work(ctx, desk.agent, desk.project, "other", write.replace("10", "11"))
    assert last_lines(desk) == ["9", "10"]
    assert "not a folder" in desk.ok(f"! $R/agent/{desk.agent} --mount ../missing hi 2>&1")


@pytest.mark.parametrize("source", ["flag", "mount file", "project file"])
def test_a_commit_there_stays_in_the_copy_until_it_is_applied(ctx, desk, source):
    library, plain, flags, place = desk.library, ctx.folder(), "--isolate", desk.library
    add_packages(ctx, desk.project)
    desk.ok(f"echo TOKEN=c2VjcmV0c2VjcmV0 > {library}/.env")
    if source == "flag":
        flags += f" --mount {desk.prefix} --mount {plain}"
    elif source == "mount file":
        lines, place = f"{library} /mnt/lib rw\n{plain} {plain} rw\n", "/mnt/lib"
        desk.ok(f"cat > $R/agent/{desk.agent}.d/mount", input=lines)
    else:
        text = f'mount = ["{desk.prefix}", "{plain}"]'
        desk.ok("mkdir .ctx; cat > .ctx/project.toml; ctx project trust -y", input=text)
    command = f"echo 10 >> a; cd {place}; echo 11 >> a; git commit -qam second; cat .env; git log"
    shown = desk.ok(f"$R/agent/{desk.agent} -s s {flags} 2>&1", input=shell(command))
    assert f"separate repository is copied: {plain}\n" in shown
    assert "second" in shown and "first" in shown and "c2Vj" not in shown
    assert last_lines(desk) == ["9", "9"] and "second" not in desk.ok(f"git -C {library} log")
    assert f"+++ b/{desk.prefix}/a" in desk.ok(f"ctx agent diff {desk.agent}")
    assert (desk.row("s")["files"], desk.row("s")["added"]) == (2, 2)
    desk.ok(f"ctx agent apply {desk.agent}")
    assert last_lines(desk) == ["10", "11"]
    desk.ok(f"ctx agent undo {desk.agent} -s s")
    assert last_lines(desk) == ["9", "9"] and desk.row("s")["files"] == 2
    desk.ok(f"ctx agent apply {desk.agent} -s s {desk.prefix}/a")
    assert last_lines(desk) == ["9", "11"]
    desk.ok(f"ctx agent discard {desk.agent} -s s")
    assert not desk.ok(f"ctx agent diff {desk.agent} -s s")


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_a_further_repository_hides_what_its_own_file_names(ctx, desk, flags):
    desk.ok(f"""cd {desk.library}; mkdir .ctx; echo 'hide = ["b"]' > .ctx/project.toml""")
    look = f"tail -qn1 b {desk.library}/b"
    shown = work(ctx, desk.agent, desk.project, "s", look, f"--mount {desk.prefix} {flags}")
    assert shown.startswith("9\n# This file is")


def test_a_conflict_in_one_repository_changes_neither_and_a_sync_brings_it_in(desk):
    name = done(desk, f"echo 10 >> a; echo 11 >> {desk.library}/a")
    desk.ok(f"cd {desk.library}; (cat a; echo mine) > new; mv new a; git commit -qam mine")
    assert desk.row(name)["merges"] == "conflict"
    for command in (f"task take {name}", f"agent apply {desk.agent} -s {name}"):
        assert f"conflict: {desk.prefix}/a" in desk.ok(f"! ctx {command} 2>&1")
    assert last_lines(desk) == ["9", "mine"]
    assert f"{desk.prefix}/a" in desk.ok(f"! ctx task sync {name} 2>&1")
    desk.ok(
        f"echo both > $(ctx task path {name} --repository {desk.prefix})/a; ctx task take {name}"
    )
    assert last_lines(desk) == ["10", "both"] and not desk.rows()


def test_a_take_checks_the_merge_of_both_and_a_drop_keeps_both(ctx, desk):
    add_packages(ctx, desk.library)
    check = (
        f"--check 'cd {desk.library}; cat node_modules/left/* && grep -q 11 a && ! test -e broken'"
    )
    name = done(desk, f"echo 11 >> {desk.library}/a", check)
    assert desk.row(name)["check"] == "passed"
    desk.ok(f"ctx task drop {name}; ! ctx task take {name}; ctx task restore {name}")
    assert "check fails" in desk.ok(f"echo > {desk.library}/broken; ! ctx task take {name} 2>&1")
    assert f"{desk.prefix}/a" in desk.ok(f"rm {desk.library}/broken; ctx task take {name} 2>&1")
    assert last_lines(desk) == ["9", "11"]
    desk.ok(f"ctx agent sessions {desk.agent} rm {name}")
    assert not [p for p in ctx.state.glob("user/*/copies/*/copy.json") if name in p.read_text()]


def test_attempts_get_a_branch_in_each_repository_that_they_changed(desk):
    command = f"echo 10 >> a; cd {desk.library}; echo 11 >> a; git commit -qam second"
    name = desk.new(
        shell(command), f"--mount {desk.prefix} --check 'grep -q 11 {desk.library}/a'", 2
    )
    desk.ok(f"ctx task wait {name}")
    assert f"b1 of {desk.prefix}" in desk.ok(f"ctx task take {name}-1 --branch b1")
    desk.ok(f"ctx agent apply {desk.agent} -s {name}-2 --branch b2")
    for branch in ("b1", "b2"):
        tails = f"git show {branch}:a | tail -1; git -C {desk.library} show {branch}:a | tail -1"
        assert desk.ok(tails).split() == ["10", "11"]
    assert last_lines(desk) == ["9", "9"]


def test_steps_rewinds_and_undo_cover_a_further_repository(desk):
    def added(task, flags=""):
        patch = desk.ok(f"ctx task diff {task} {flags}")
        return [line for line in patch.splitlines() if line.startswith(("+++", "+1"))]

    other = f"{desk.prefix}/a"
    name = done(desk, f"echo 10 >> a; echo 11 >> {desk.library}/a")
    first = ["+++ b/a", "+10", f"+++ b/{other}", "+11"]
    commit = f"cd {desk.library}; echo 12 >> a; git commit -qam second"
    desk.ok(f"ctx task reply {name} -", input=shell(commit))
    assert desk.wait(name)["state"] == "done"
    changed = [
        s["files"] for s in desk.ctx.json(f"ctx task show {name} --json")["steps"] if s["files"]
    ]
    assert changed == [["a", other], [other]]
    for path in ("", other):
        assert added(name, f"--since-reply {path}") == [f"+++ b/{other}", "+12"]

    desk.ok(f"ctx task new twin-{name} --with {desk.agent} --from {name}@1 hello")
    desk.wait(f"twin-{name}")
    assert added(f"twin-{name}") == first

    assert other in desk.ok(f"ctx task rewind {name} 1")
    assert added(name) == first
    assert "commits" not in desk.ok(f"ctx agent sessions {desk.agent}")
    desk.ok(f"ctx agent undo {desk.agent} -s {name}")
    assert added(name) == [*first, "+12"]
    desk.ok(f"ctx task rewind {name} 0")
    assert added(name) == []
    desk.ok(f"ctx task rewind {name} --undo")
    assert added(name) == [*first, "+12"]

    desk.ok(f"ctx task reply {name} -", input=shell(f"echo 13 >> a; echo 14 >> {desk.library}/a"))
    desk.wait(name)
    run = desk.ctx.json(f"ctx agent runs {desk.agent} -s {name} --json")[0]["id"]
    for path in ("", other):
        patch = desk.ok(f"ctx agent diff {desk.agent} -s {name} --run {run} {path}")
        assert f"+++ b/{other}" in patch and ("+++ b/a" in patch) == (not path)
    desk.ok(f"ctx agent undo {desk.agent} -s {name}")
    assert added(name) == [*first, "+12"] and last_lines(desk) == ["9", "9"]


def test_undo_covers_an_edit_of_a_repository_that_is_mounted_in_the_workspace(desk):
    line = f"{desk.library} /workspace/lib rw\n"
    desk.ok(f"mkdir lib; touch lib/keep; cat > $R/agent/{desk.agent}.d/mount", input=line)
    name = desk.new(calls(("fs.write", {"path": "/workspace/lib/new", "content": "x"})))
    assert desk.wait(name)["files"] == 1
    desk.ok(f"ctx agent undo {desk.agent} -s {name}")
    assert "/new" not in desk.ok(f"ctx task diff {name}")


def test_a_further_repository_is_rewound_where_the_workspace_is_read_only(desk):
    desk.ok(f"sed -i '/mount:workspace write/s/write/read/' $R/agent/{desk.agent}.d/policy")
    name = done(desk, f"! touch new && echo 10 >> {desk.library}/a")
    assert desk.row(name)["files"] == 1
    desk.ok(f"ctx task rewind {name} 0")
    assert not desk.ok(f"ctx task diff {name}")
