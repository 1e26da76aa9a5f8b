"""What a released version stored opens whole in this one."""

from contextlib import closing
from pathlib import Path

import pytest

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.names import fnv1a
from cortexfs.abi.state_format import FORMAT
from harness.instance import Ctx, calls


def _unpack(ctx, archive):
    """Root made it in another workspace. Give it to this user and this one; return that."""
    renames = ";".join(f"s,{at}0,{at}{ctx.uid}," for at in ("tree/home/", "user/", "log-of-"))
    # Only the copies and their project keep their times, by which ignored files are compared.
    ctx.ok(rf"""mkdir $CTX_STATE; tar xpzf {archive} --no-same-owner -C $CTX_STATE \
        --xattrs --xattrs-include='user.*' --transform '{renames}'
        cd $CTX_STATE; find . -regex './project\|./user/[0-9]+/\(copies\|snapshots\)' -prune \
        -o -exec touch -h {{}} +""")
    noted = ctx.state / f"tree/home/{ctx.uid}/agent/scribe/session/edit/workspace"
    earlier = noted.read_text().strip()
    noted.write_text(f"{ctx.work}\n")
    (kept,) = ctx.state.glob(f"user/*/checkpoints/{fnv1a(earlier)}.db")
    kept.rename(kept.with_stem(fnv1a(str(ctx.work))))
    return earlier


def _move_project(ctx, earlier_work):
    """Move the copies' project out of the unpacked state, and tell them where it is."""
    earlier, project = str(Path(earlier_work).with_name("project")), ctx.home / "project"
    (ctx.state / "project").rename(project)
    for pattern in ("user/*/copies/*/copy.json", "tree/home/*/agent/copier/session/*/workspace"):
        for path in ctx.state.glob(pattern):
            path.write_text(path.read_text().replace(earlier, str(project)))
    (snapshots,) = ctx.state.glob(f"user/*/snapshots/{fnv1a(earlier)}")
    snapshots.rename(snapshots.with_name(fnv1a(str(project))))
    return project


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_state_directory_opens_whole(version):
    archive = Path(__file__).with_name(f"state-{version}.tar.gz")
    with closing(Ctx()) as ctx:
        earlier = _unpack(ctx, archive)
        ctx.ok("ctx up; ctx doctor")
        home = ctx.own_home
        assert (home / "odd \n name").read_bytes() == b"caf\xe9\r\n"
        assert (home / "odd \n name").stat().st_mode & 0o777 == 0o640
        assert (home / "link").readlink().name == "nowhere"
        for script, expected in {
            "ctx provider secret status lab": "set for http://127.0.0.1:9",
            "cat $R/model/lab/org-small-1b.d/id": "org/small:1b",
            "cat $R/agent/scribe.d/limits": "steps=7",
            "ctx agent log scribe": "model: write refused",
            "ctx agent output scribe -s default": "ran",
            "ctx usage --by model": "debug/echo",
            "ctx memory search train": "Thursdays",
            "ctx lesson ls": "Always tag",
            "ctx memory search --all-projects printer": "the parser",
            "ctx msg read": "a short letter",
            "cat $R/home/*/memory/job/scribe/result/*": "a job ran",
            f"ctx guard restore {earlier}/AGENTS.md --version 1 --print": "Run the tests first.",
            "ctx agent diff scribe -s edit": "-earlier\n+an agent wrote this",
            "cat $R/shared/team/data/file": "shared text",
            "echo /history | ctx repl model/main -s talk": "a remembered line",
        }.items():
            assert expected in ctx.ok(script)
        with ctx.talk("scribe") as talk:
            assert talk.run("not run again", id="first")[3]["content"] == "ran\n"
            events = talk.run(calls(("greet", {}), ("fs.read", {"path": "file"})))
            assert "it is [key ODD_KEY]" in talk.run(calls(("odd.leak", {})))[-3]["content"]
        assert events[-3]["content"] == "hello from a tool\nlasting"


def test_format_1_keeps_its_hidden_files_and_its_undo():
    with closing(Ctx()) as ctx:
        _unpack(ctx, Path(__file__).with_name("state-1.tar.gz"))
        (ctx.work / "notes").write_text("an agent wrote this")
        assert ctx.ok("ctx up >&2; cat $R/agent/scribe.d/hide") == AgentFile.hide.default
        ctx.ok("ctx agent undo scribe -s edit --force")
        assert (ctx.work / "notes").read_text() == "earlier\n"


@pytest.fixture(scope="module", params=range(2, FORMAT + 1))
def with_copies(request):
    """An instance on an archive with copies, and their project. test_copies.py has format 1."""
    with closing(Ctx()) as ctx:
        earlier = _unpack(ctx, Path(__file__).with_name(f"state-{request.param}.tar.gz"))
        project = _move_project(ctx, earlier)
        ctx.ok("ctx up")
        yield ctx, project


def test_a_copy_keeps_its_changes_to_a_shared_folder(with_copies):
    ctx, project = with_copies
    listing = "cd vendor; ls many | wc -l; grep -r . | sort"
    wanted = "1001\nchanged:agent\nchanged:old\nremade/new:new\n"
    assert ctx.ok(f"ctx run --agent copier -s shared -- sh -c '{listing}'", cwd=project) == wanted
    ctx.ok("ctx agent apply copier -s shared --ignored", cwd=project)
    assert ctx.ok(listing, cwd=project) == wanted
    assert ctx.ok("grep '[a-z]' edited", cwd=project) == "agent\nuser\n"


def test_a_copy_keeps_its_commits(with_copies):
    ctx, project = with_copies
    ctx.ok("ctx agent apply copier -s commits --branch taken -m Rest", cwd=project)
    assert ctx.ok("git log --format=%s taken", cwd=project) == "Rest\nAdd a file\nfirst\n"
    assert ctx.ok("git show taken:added", cwd=project) == "new\nuncommitted\n"


def test_a_copy_keeps_the_conflict_that_a_sync_has_left(with_copies):
    ctx, project = with_copies
    assert "+<<<<<<< agent\n+agent\n" in ctx.ok("ctx agent diff copier -s synced")
    refused = ctx.sh("ctx agent apply copier -s synced", cwd=project)
    assert refused.returncode and "a sync has left conflicts in: edited" in refused.stderr
