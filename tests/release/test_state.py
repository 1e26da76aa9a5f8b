"""What a released version stored opens whole in this one."""

from contextlib import closing
from pathlib import Path

import pytest

from cortexfs.abi.names import fnv1a
from cortexfs.migrations.registry import FORMAT
from harness.instance import Ctx, calls


def _unpack(ctx, archive):
    """Root made it in another workspace. Give it to this user and this one; return that."""
    renames = ";".join(f"s,{at}0,{at}{ctx.uid}," for at in ("tree/home/", "user/", "log-of-"))
    ctx.ok(rf"""mkdir $CTX_STATE; tar xpmzf {archive} --no-same-owner -C $CTX_STATE \
        --transform '{renames}'""")
    noted = ctx.state / f"tree/home/{ctx.uid}/agent/scribe/session/edit/workspace"
    earlier = noted.read_text().strip()
    noted.write_text(f"{ctx.work}\n")
    (kept,) = ctx.state.glob(f"user/*/checkpoints/{fnv1a(earlier)}.db")
    kept.rename(kept.with_stem(fnv1a(str(ctx.work))))
    return earlier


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
