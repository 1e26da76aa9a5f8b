"""git in a sandbox behaves as on the host, less the credentials, and never records a mask."""

import pytest

from harness.instance import calls

PLACEHOLDER = "is hidden from the agent"
IDENTITY = "git config --global user.name Ada; git config --global user.email ada@example.org"
RULE = "mount:git write"


@pytest.fixture(scope="module")
def reader(ctx):
    ctx.ok(IDENTITY)
    return ctx.agent()


@pytest.fixture(scope="module")
def writer(ctx, reader):
    return ctx.agent(RULE)


def shell(ctx, agent, cmd, flags="", tool="shell.exec", **options):
    return ctx.call(agent, tool, {"cmd": cmd}, flags, **options)["content"]


def repository(ctx, script=""):
    project = ctx.folder()
    ctx.ok(f"git init -qb main; echo 1 > f\n{script}\ngit add -A; git commit -qm one", cwd=project)
    return project


def test_the_users_settings_hold_without_their_credentials(ctx, writer):
    project, home = repository(ctx), ctx.folder()
    (home / ".gitconfig").write_text(f"""
        [user]\nname = "A \\"L\\" B"\nemail = a@example.org\nsigningkey = PRIVATE
        [commit]\ngpgsign = true
        [core]\nautocrlf = input\nhooksPath = ~/hooks\neditor = vim
        [alias]\nlast = log -1 --format=%ae:%an
        [credential]\nhelper = store --file PRIVATE
        [http]\nextraHeader = X-Key: PRIVATE\nproxy = http://PRIVATE.example
        [url "https://me:PRIVATE@git.example/"]\ninsteadOf = ex:
        [github]\ntoken = PRIVATE
        [includeIf "gitdir:{project}/"]\npath = work.inc""")
    ctx.ok(
        """mkdir -p hooks .config/git; echo '*.private.md' > .config/git/ignore
        echo '*.dat binary' > .config/git/attributes
        printf '[user]\\nemail = work@example.org\\n' > work.inc
        printf '#!/bin/sh\\necho hooked\\n' > hooks/pre-commit; chmod +x hooks/*""",
        cwd=home,
    )
    ctx.ok("touch a.private.md junk .env", cwd=project)
    cmd = """git clean -fdq; printf 'x\\r\\n' > f; git commit -qam two 2>&1 | grep -v CRLF; git last
        git cat-file -s :f; git check-attr binary x.dat; git ls-remote --get-url ex:r
        env -i git config core.autocrlf
        grep -r PRIVATE /run/cortexfs/live/git /etc/gitconfig; ls"""
    assert shell(ctx, writer, cmd, cwd=project, env={"HOME": str(home)}).splitlines() == [
        *("hooked", 'work@example.org:A "L" B', "2", "x.dat: binary: set"),
        *("https://git.example/r", "input", "a.private.md", "f"),
    ]


def test_settings_that_an_agent_can_write_show_no_host_file(ctx, reader):
    project, home = repository(ctx), ctx.folder()
    ctx.ok(f"""cd {home}; mkdir private .config; printf '[a]\\nb = PRIVATE\\n' > private/ignore
        printf '[include]\\npath = {project}/mine\\n[z]\\nlast = kept\\n' > .gitconfig
        ln -s {project}/git .config/git; cd {project}; ln -s {home}/private git
        git config -f mine core.hooksPath {home}/private; git config -f mine y.own kept
        git config -f mine include.path {home}/private/ignore""")
    cmd = f"grep -rs PRIVATE /run/cortexfs/live/git {home}/private"
    cmd += "; git config y.own; git config z.last"
    assert shell(ctx, reader, cmd, cwd=project, env={"HOME": str(home)}) == "kept\nkept\n"


def test_a_mask_is_no_change_and_never_enters_history(either):
    either.ok(IDENTITY)
    project = repository(
        either,
        """mkdir tls .aws; echo A=1 | tee .env.development .aws/config 'tls/a b.key'
        seq 500 > tls/ca.pem; printf 'fund=false\\n_authToken=OLD\\n' > .npmrc""",
    )
    either.ok("echo PRIVATE | tee .env >> .env.development", cwd=project)
    before = either.ok("git status --short; cat .env.development", cwd=project)
    assert shell(either, either.agent(), "git status --short; git diff", cwd=project) == ""
    cmd = """set -e; git reset -q --hard; git status --short
        echo 2 > f; git commit -qam two; echo 3 > f; git stash -qu; git stash pop -q
        git add -A; git add -f .env.development; git add --renormalize .; git commit -qm three
        git checkout -q -b side HEAD~; git checkout -q main; git checkout -- .; git clean -fdq
        git read-tree HEAD; git status --short; git reset -q --hard; cd /workspace; git status -s
        git log --format= --name-only HEAD~2..; cat .env.development tls/ca.pem | grep -c V ||:
        git add -f .env 2>/dev/null || git ls-files .env"""
    output = shell(either, either.agent(RULE), cmd, cwd=project)
    assert output.startswith("f\nf\n0\n") and "is hidden by the line `.env`" in output
    assert either.ok("git status --short; cat .env.development", cwd=project) == before
    assert PLACEHOLDER not in either.ok("git cat-file --batch-all-objects --batch", cwd=project)


@pytest.mark.parametrize("flags", ["", "--isolate"])
@pytest.mark.parametrize("attributes", [".gitattributes", "a/.gitattributes"])
def test_the_repositorys_own_filter_adds_no_placeholder(ctx, writer, attributes, flags):
    script = f"mkdir a; echo '*.key filter=own' > {attributes}; echo PRIVATE > a/tracked.key"
    project = repository(ctx, f"git config filter.own.clean cat; {script}")
    (project / "a/new.key").write_text("PRIVATE\n")
    cmd = """git add -f a/new.key 2>/dev/null; git add --renormalize .
        git diff --cached --name-only; echo end"""
    assert shell(ctx, writer, cmd, flags, cwd=project).startswith("end\n")
    assert ctx.ok("git check-attr filter a/new.key", cwd=project).endswith(": own\n")


def test_a_missing_file_is_not_blamed_on_a_mask_of_the_same_name(ctx, reader):
    project = repository(ctx, "echo A=1 > .env")
    output = shell(ctx, reader, "cat server/.env", cwd=project)
    assert "No such file" in output and "hidden" not in output


def test_a_mask_follows_the_index_and_a_checkout_that_needs_it_says_why(ctx, writer):
    project = repository(ctx, "echo TOKEN=PRIVATE > .env.test")
    assert shell(ctx, writer, "git status -s", "-s follow", cwd=project) == ""
    ctx.ok("echo LONGER=2 >> .env.test; git commit -qam two", cwd=project)
    assert shell(ctx, writer, "git status -s", "-s follow", cwd=project) == ""
    output = shell(ctx, writer, "git checkout -q HEAD~ 2>/dev/null", "-s follow", cwd=project)
    assert "by the line `.env.*`" in output and "`!/.env.test`" in output
    assert ctx.ok("git status -s; tail -1 .env.test", cwd=project) == " M .env.test\nLONGER=2\n"


def test_a_new_repository_takes_in_no_mask(ctx, reader):
    project = ctx.folder()
    ctx.ok("echo PRIVATE | tee .env > f", cwd=project)
    cmd = "git init -q; git add -A; git commit -qm one; git ls-files"
    assert shell(ctx, reader, cmd, cwd=project) == "f\n"


def test_lfs_files_are_compared_and_committed_as_pointers(ctx, reader, writer):
    home = ctx.folder()
    env = {"HOME": str(home)}
    project = ctx.folder()
    script = f"""{IDENTITY}; git init -q; git lfs install; git lfs track '*.bin'
        seq 999 | tee a.bin > b.bin; git add -A; git commit -qm one
        touch -d tomorrow a.bin; seq 999 | tr 1 2 > b.bin"""
    ctx.ok(script, cwd=project, env=env)
    assert shell(ctx, reader, "git status -s", cwd=project, env=env) == " M b.bin\n"
    output = shell(ctx, writer, "git commit -qam two; git show :b.bin", cwd=project, env=env)
    assert output.startswith("version ") and "oid sha256:" in output
    assert ctx.ok("git status -s; git lfs fsck", cwd=project, env=env) == "Git LFS fsck OK\n"


def test_nested_repositories_are_protected_and_keep_their_masks_out(ctx, reader, writer):
    library = repository(ctx, "echo KEY > test.pem")
    project = repository(
        ctx,
        f"""git -c protocol.file.allow=always submodule -q add {library} lib
        git clone -q {library} nested; echo nested > .gitignore""",
    )
    attempts = ["echo x > lib/.git", "rm lib/.git", "mv lib l", "touch nested/.git/hooks/x"]
    attempts += ["mv nested/.git g", "touch .git/modules/lib/hooks/x"]
    cmd = "; ".join(f"({attempt}) 2>/dev/null && echo DID {attempt}" for attempt in attempts)
    cmd += "; git status -s; git -C nested status -s; git init -q own; rm -r own"
    assert shell(ctx, reader, cmd, cwd=project) == ""
    cmd = "cd lib; echo 2 > f; git commit -qam two; git show --format= --name-only"
    assert shell(ctx, writer, cmd, cwd=project) == "f\n"


def test_a_worktree_commits_and_a_subfolder_says_where_its_repository_is(ctx, writer):
    project = repository(ctx, "mkdir sub; echo A=1 > sub/.env")
    ctx.ok(f"git worktree add -q {project}-tree", cwd=project)
    cmd = "echo 2 > ../f; git commit -qam two; git show --format= --name-only"
    assert shell(ctx, writer, cmd, cwd=f"{project}-tree/sub") == "f\n"
    output = shell(ctx, writer, "git status", "--workspace .", cwd=project / "sub")
    assert f"the repository is {project}," in output


def test_a_token_in_gits_own_files_is_left_out(ctx, reader, writer):
    project = repository(ctx, "git remote add named https://me@git.example/r")
    cmd = "git remote add plain https://git.example/r; git config a.b c; git config a.b"
    assert shell(ctx, writer, cmd, "-s token", cwd=project) == "c\n"
    ctx.ok(
        """git remote add origin https://me:PRIVATE@git.example/r; mkdir -p .git/modules/a/b
        git config http.extraHeader 'X: PRIVATE'; cp .git/config .git/modules/a/b
        GIT_REFLOG_ACTION='pull https://me:PRIVATE@git.example' git commit --allow-empty -qm x""",
        cwd=project,
    )
    cmd = "grep -r PRIVATE .git; git remote get-url origin"
    for agent in (reader, writer):
        assert shell(ctx, agent, cmd, "-s token", cwd=project) == "https://git.example/r\n"
    output = shell(ctx, writer, "git commit --allow-empty -qm y && git config a.b e", cwd=project)
    assert "`!.git/config`" in output and ctx.ok("git log -1 --format=%s", cwd=project) == "y\n"
    agent = ctx.agent()
    ctx.ok(f"echo '!.git/config' >> $R/agent/{agent}.d/hide")
    assert "PRIVATE" in shell(ctx, agent, "git remote -v", cwd=project)


def test_a_refused_write_names_its_rule_whatever_becomes_of_the_output(ctx, reader):
    project = repository(ctx)
    ctx.ok("echo 2 > f", cwd=project)
    writes = ["commit -am x", "stash", "branch b", "config a.b c", "fetch .", "tag t", "add f"]
    commands = [f"git {write} 2>/dev/null | tail -1 || true" for write in writes]
    commands += ["touch .git/hooks/x"]
    commands += ["git status; git diff; git log; git describe --always --dirty; git stash show"]
    task = calls(*(("shell.exec", {"cmd": cmd}) for cmd in commands))
    events = ctx.ok(f"$R/agent/{reader} --json", input=task, cwd=project).splitlines()
    explained = [RULE in event for event in events if '"tool_result"' in event]
    assert dict(zip(commands, explained, strict=True)) == {c: c != commands[-1] for c in commands}


@pytest.mark.parametrize("tool", ["bash", "shell.exec"])
def test_no_editor_pager_or_prompt_holds_a_call(ctx, writer, tool):
    project = repository(ctx)
    ctx.ok(
        """git config core.editor vim; git config core.pager less; seq 500 > f; git commit -qam two
        git checkout -qb side HEAD~; echo 3 > f; git commit -qam three""",
        cwd=project,
    )
    cmd = """git rebase main; git add f; git rebase --continue; git log -p
        echo 4 > f; git commit -a; $EDITOR f
        ssh-keygen -qt ed25519 -N secret -f locked; ssh-keygen -yf locked
        echo url=https://git.example | git credential fill; git commit -S -am signed
        echo "DONE $(git log --format=%s | xargs)" """
    output = shell(ctx, writer, cmd, tool=tool, cwd=project)
    assert "DONE three two one\n" in output and "empty commit message" in output
    assert output.count("nobody can answer") >= 2 and "no signing key" in output
