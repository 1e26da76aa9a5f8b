"""Nothing that an agent writes runs on the host through hooks, or an editor's settings."""

import pytest

from harness.instance import calls, wait_for

GIT = "git -c user.name=a -c user.email=a@b"
SETTINGS = [
    *(".vscode/tasks.json", ".vscode/settings.json", ".mcp.json", ".claude/settings.local.json"),
    *(".claude/hooks/stop.sh", ".codex/config.toml", "opencode.json", ".cursor/mcp.json"),
    *(".envrc", "web/.envrc", ".husky/pre-commit", "lefthook.yml", ".pre-commit-config.yaml"),
]
WRITE_ALL = f"for f in {' '.join(SETTINGS)}; do mkdir -p $(dirname $f); echo $WORD >> $f; done"


@pytest.fixture(scope="module")
def agent(ctx):
    return ctx.agent()


def shell(ctx, agent, project, cmd, flags=""):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, flags, cwd=project)["content"]


def test_existing_settings_are_read_only_and_the_note_names_the_rule(ctx, agent):
    project = ctx.folder()
    ctx.ok(f"git init -q; WORD=user; {WRITE_ALL}", cwd=project)
    moves = "rm -rf .husky .envrc; mv .vscode old; mv web other; echo fine > .claude/CLAUDE.md"
    said = shell(ctx, agent, project, f"WORD=agent; {WRITE_ALL}; {moves}")
    assert {(project / name).read_text() for name in SETTINGS} == {"user\n"}
    assert "mount:autorun write" in said
    assert (project / ".claude/CLAUDE.md").exists()


def test_new_settings_are_renamed_and_undo_removes_them(ctx, agent):
    project = ctx.folder()
    ctx.ok("git init -q", cwd=project)
    said = shell(ctx, agent, project, f"ls -A; WORD=agent; {WRITE_ALL}")
    assert said.startswith(".git\n") and "mount:autorun write" in said
    assert not [name for name in SETTINGS if (project / name).exists()]
    assert (project / "web/.envrc.proposed").read_text() == "agent\n"
    assert ctx.ok(f"ctx agent undo {agent} >&2; ls -A", cwd=project) == ".git\n"


def test_a_read_only_mount_uncovers_no_hidden_file(ctx, agent):
    project = ctx.folder()
    ctx.ok("mkdir .cursor; echo TOKEN=hush-Zq7rT2mXw9Lk | tee .envrc .cursor/.env", cwd=project)
    said = shell(ctx, agent, project, "cat .envrc .cursor/.env; echo read")
    assert "read" in said and "hush" not in said


def test_the_rule_allows_both(ctx):
    agent, project = ctx.agent("mount:autorun write"), ctx.folder()
    ctx.ok("touch .mcp.json", cwd=project)
    shell(ctx, agent, project, f"WORD=agent; {WRITE_ALL}")
    assert {(project / name).read_text() for name in SETTINGS} == {"agent\n"}


@pytest.mark.parametrize(
    "setup,hook",
    [
        ("mkdir -p tools/h; git config core.hooksPath tools/h", "tools/h/pre-commit"),
        ("git config core.hooksPath later", "later/pre-commit"),
        ("git config core.hooksPath .", "pre-commit"),
        ("echo true > check; ln -s ../../check .git/hooks/pre-commit", "check"),
        ("git config include.path ../shared.cfg", "own/pre-commit"),
        ("git config include.path ../shared.cfg; touch shared.cfg", "own/pre-commit"),
    ],
)
def test_a_commit_on_the_host_runs_no_hook_of_the_agents(ctx, agent, setup, hook):
    project = ctx.folder()
    ctx.ok(f"git init -q; {setup}", cwd=project)
    write = f"mkdir -p $(dirname {hook}); echo touch RAN > {hook}; chmod +x {hook}; touch done"
    shell(ctx, agent, project, f"printf '[core]\\nhooksPath=own\\n' > shared.cfg; {write}")
    ctx.ok(f"{GIT} commit -q --allow-empty -m a; test -e done -a ! -e RAN", cwd=project)


@pytest.mark.parametrize("has_repository", [True, False])
def test_a_repository_that_the_agent_can_write_gets_no_hooks(ctx, agent, has_repository):
    project = ctx.folder()
    if has_repository:
        agent = ctx.agent("mount:git write")
        ctx.ok("git init -q", cwd=project)
    hooks = """for d in own .git/hooks; do mkdir -p $d
        echo touch RAN > $d/pre-commit; chmod +x $d/pre-commit; done"""
    settings = "git config core.hooksPath own; git remote add origin ../up"
    said = shell(ctx, agent, project, f"git init -q; {settings}; {hooks}")
    assert "core.hookspath was taken out" in said
    commit = f"{GIT} commit -q --allow-empty -m a; test ! -e RAN && git remote"
    assert ctx.ok(commit, cwd=project) == "origin\n"


COMMANDS = [
    *("filter.x.clean", "core.pager", "alias.st", "core.editor", "core.sshCommand"),
    *("diff.external", "diff.x.textconv", "merge.x.driver", "credential.helper", "gpg.program"),
]


@pytest.mark.parametrize(
    "make",
    [
        "git init -q sub",
        "git init -q --separate-git-dir store sub",
        f"git init -q up; {GIT} -C up commit -q --allow-empty -m a; git init -q;"
        " git -c protocol.file.allow=always submodule -q add ./up sub",
    ],
)
def test_commands_in_the_config_of_the_agents_repository_are_only_proposed(ctx, agent, make):
    project = ctx.folder()
    settings = f"for k in {' '.join(COMMANDS)}; do git config $k '!touch RAN'; done"
    shell(ctx, agent, project, f"{make}; cd sub; {settings}; git config alias.co checkout")
    lines = ctx.ok("git -C sub config --local --list", cwd=project).splitlines()
    assert {line.lower() for line in lines if "RAN" in line} == {
        f"proposed.{key.lower()}=!touch ran" for key in COMMANDS
    }
    assert "alias.co=checkout" in lines


BY_HAND = "mkdir -p d/objects d/refs; echo ref: refs/heads/main > d/HEAD"
CONFIG = "printf '[core]\\nrepositoryformatversion=0\\n[alias]\\nst=!touch RAN\\n'"


@pytest.mark.parametrize(
    "first,second",
    [
        (f"{BY_HAND}; {CONFIG} > d/config", "true"),
        (f"mkdir d; {CONFIG} > d/config", BY_HAND),
        (BY_HAND, f"{CONFIG} > d/config"),
        (BY_HAND, f"{CONFIG} > other; ln -s ../other d/config"),
        (BY_HAND, f"(yes '#' | head -600000; {CONFIG}) > d/config"),
        (
            f"git init -q d; mkdir -p c/objects c/refs; {CONFIG} > c/config;"
            " echo ../../c > d/.git/commondir",
            "true",
        ),
        *(
            (
                f"git init -q d; mkdir -p d/c/objects d/c/refs; {CONFIG} > d/c/config;"
                f" {pointer} > d/.git/commondir",
                "true",
            )
            for pointer in (
                "printf '../c\\0x'",
                "(yes ./ | head -40000 | tr -d '\\n'; echo ../c)",
                "echo /proc/self/cwd/c",
            )
        ),
        (
            # This key is too long to be an argument of `git config --unset`.
            f"git init -q d; {CONFIG} > d/more; stars=$(yes '*' | head -140000 | tr -d '\\n');"
            """ printf '[includeIf "gitdir:%s"]\\npath=../more\\n' "$stars" >> d/.git/config""",
            "true",
        ),
    ],
)
def test_a_git_directory_that_is_made_by_hand_gets_no_commands(ctx, agent, first, second):
    project = ctx.folder()
    for cmd in (first, second):
        shell(ctx, agent, project, cmd)
    script = "cd d; git rev-parse --git-dir >&2 && { git st; find .. -name RAN; }"
    assert ctx.ok(f"set +e; {script}", cwd=project) == ""


def test_a_worktree_that_an_agent_adds_keeps_working(ctx, agent):
    project = ctx.folder()
    make = f"git init -q d; cd d; {GIT} commit -q --allow-empty -m first; git worktree add -q ../w"
    shell(ctx, agent, project, make)
    assert ctx.ok("git -C w log --format=%s", cwd=project) == "first\n"


def test_a_bare_repository_of_the_agents_gets_no_hooks_and_the_users_keeps_its_own(ctx, agent):
    project = ctx.folder()
    hook = "echo touch RAN > $d/hooks/post-receive; chmod +x $d/hooks/post-receive"
    ctx.ok(f"d=mine; git init -q --bare $d; {hook}; git -C $d config alias.a '!a'", cwd=project)
    shell(ctx, agent, project, f"d=its; git init -q --bare $d; {hook}")
    push = f"git init -q; {GIT} commit -q --allow-empty -m a; git push -q mine @; git push -q its @"
    assert ctx.ok(f"{push}; ls */RAN; git -C mine config alias.a", cwd=project) == "mine/RAN\n!a\n"


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_a_repository_that_an_agent_leaves_does_not_move_the_workspace(ctx, flags):
    agent, project = ctx.agent(), ctx.folder()
    ctx.ok(f"echo /sub/private >> $R/agent/{agent}.d/hide")
    ctx.ok("git init -q; git init -q mine; mkdir sub; echo hush > sub/private", cwd=project)
    shell(ctx, agent, project, "git init -q sub; touch top", f"{flags} -s first")
    if flags:
        ctx.ok(f"ctx agent apply {agent} -s first; git init -q sub", cwd=project)
    said = shell(ctx, agent, project / "sub", "ls /workspace; cat private")
    assert "top" in said.split() and "hush" not in said
    assert shell(ctx, agent, project / "mine", "ls -A /workspace") == ".git\n"


def test_the_users_own_git_commands_stay(ctx):
    agent, project = ctx.agent("mount:git write"), ctx.folder()
    ctx.ok("git init -q; git config core.pager mine; git config alias.a '!mine'", cwd=project)
    shell(ctx, agent, project, "git config core.pager theirs; chmod a-w .git/config")
    assert ctx.ok("git config core.pager; git config alias.a", cwd=project) == "mine\n!mine\n"


def test_a_background_process_sets_no_git_command_between_calls(ctx, agent):
    project = ctx.folder()
    wait = "until test -e go; do sleep .05; done"
    later = f"git init -q; ({wait}; git config core.pager x) > /dev/null 2>&1 &"
    shell(ctx, agent, project, later, "-s pager")
    (project / "go").touch()
    wait_for(lambda: "proposed" in (project / ".git/config").read_text())


def test_a_folders_name_need_not_be_text(ctx, agent):
    project = ctx.folder()
    said = shell(ctx, agent, project, "mkdir $'\\xff'; cd $'\\xff'; echo {} > .mcp.json")
    assert "renamed to .mcp.json.proposed" in said


def test_links_do_not_get_around_it(ctx, agent):
    project = ctx.folder()
    ctx.ok("echo user > real; ln -s real .envrc", cwd=project)
    links = "ln -sfn mine .envrc; mkdir x; echo agent | tee mine real; ln -s x .claude"
    shell(ctx, agent, project, links)
    assert (project / ".envrc").read_text() == "user\n"
    assert not (project / ".claude").exists()


def test_a_background_process_gets_no_file_in_between_calls(ctx, agent):
    project = ctx.folder()
    later = "(until test -e go; do sleep .05; done; echo agent > .envrc) > /dev/null 2>&1 &"
    shell(ctx, agent, project, later, "-s later")
    (project / "go").touch()
    wait_for((project / ".envrc.proposed").exists)
    assert not (project / ".envrc").exists()


def test_what_the_user_makes_between_calls_stays_and_is_protected(ctx, agent):
    project = ctx.folder()
    shell(ctx, agent, project, "true", "-s between")
    (project / ".envrc").write_text("user\n")
    shell(ctx, agent, project, "echo agent >> .envrc", "-s between")
    assert (project / ".envrc").read_text() == "user\n"


def test_the_user_can_switch_branch_and_save_settings_during_a_call(ctx, agent):
    project = ctx.folder()
    ctx.ok(
        f"""git init -q -b main; echo a > .mcp.json; git add .; {GIT} commit -qm a
        git switch -qc other; echo user > .envrc; git add .; {GIT} commit -qm b
        git switch -q main""",
        cwd=project,
    )
    wait = "touch began; until test -e go; do sleep .05; done"
    with ctx.talk(agent) as talk:
        talk.send(op="send", input=calls(("shell.exec", {"cmd": wait})), workspace=str(project))
        wait_for((project / "began").exists)
        ctx.ok("git switch -q other; echo user > new; mv new .mcp.json; touch go", cwd=project)
        talk.until("done")
    assert ctx.ok("cat .envrc .mcp.json", cwd=project) == "user\nuser\n"


def test_in_a_copy_they_are_written_and_diff_and_apply_point_them_out(ctx, agent):
    project = ctx.folder()
    ctx.ok("git init -q; git config core.hooksPath h; touch .mcp.json", cwd=project)
    shell(
        ctx, agent, project, "mkdir h; echo a | tee .mcp.json h/pre-push code", "--isolate -s copy"
    )
    for verb in ("diff", "apply"):
        done = ctx.sh(f"ctx agent {verb} {agent} -s copy", cwd=project)
        assert "runs what they say: .mcp.json, h/pre-push\n" in done.stderr
