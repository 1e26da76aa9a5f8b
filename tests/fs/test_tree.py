import errno
import os
import subprocess

import pytest
import trio

from cortexfs.abi.layout import LAST_RECORDS
from cortexfs.fs import handlers
from harness.users import as_uid


def test_the_root_has_seven_entries_and_never_another(either):
    assert either.ok("ls -A $R").split() == [
        "agent",
        "bin",
        "home",
        "model",
        "shared",
        "status",
        "tool",
    ]
    for script in (
        "touch $R/x",
        "mkdir $R/x",
        "rm $R/status",
        "mv $R/shared $R/y",
        "echo > $R/status",
    ):
        either.fails(1, script)
    assert either.ok("cat $R/status; ls $R/bin") == "ready\nctx\nctxterm\ntsh\n"


@pytest.mark.parametrize(
    "path",
    [
        "status",
        "bin/ctx",
        "model/debug/echo",
        "agent/coder",
        "tool/fs.read",
        "agent/coder.d/status",
    ],
)
def test_generated_files_report_their_true_size(ctx, path):
    size = len((ctx.root / path).read_bytes())
    script = f"F=$R/{path}; stat -c %s $F; wc -c < $F; cp -f $F c; wc -c < c; tail -c 3 $F | wc -c"
    assert ctx.ok(script).split() == [str(size)] * 3 + ["3"]


def test_an_executable_shows_its_metadata_and_follows_an_edit(ctx):
    file = ctx.root / "agent" / ctx.agent()
    before = file.stat().st_size
    ctx.ok(f"printf 'Short\\033[2J.\\n' > {file}.d/system.md")
    lines = file.read_text().splitlines()
    assert lines[0].startswith("#!")
    assert lines[1:4] == [
        "# cortexfs.object=agent",
        f"# cortexfs.name={file.name}",
        "# cortexfs.description=Short\\x1b[2J.",
    ]
    assert before != file.stat().st_size == len(file.read_bytes())


def test_an_object_comes_and_goes_with_its_folder(ctx):
    ctx.ok("mkdir $R/agent/hand.d; test -x $R/agent/hand; test -L $R/agent/hand.sock")
    ctx.ok("mv $R/agent/hand.d $R/agent/foot.d; test ! -e $R/agent/hand; $R/agent/foot --help")
    ctx.fails(1, "echo 'not a model' > $R/agent/foot.d/model")
    ctx.ok("rm -r $R/agent/foot.d; test ! -e $R/agent/foot")
    assert not (ctx.root / "tool/fs.read.sock").is_symlink()


@pytest.mark.parametrize("name", ["a b.d", ".x.d", "x.sock.d", "x.d.d", "x" * 65 + ".d", "plain"])
def test_an_invalid_name_makes_no_object(ctx, name):
    with pytest.raises(OSError) as caught:
        (ctx.root / "agent" / name).mkdir()
    assert caught.value.errno == errno.EINVAL


def test_main_leads_each_caller_to_its_own_link(ctx):
    main, own = ctx.root / "model/main", ctx.own_home / "model/main"
    assert os.readlink(main) == "debug/echo"
    ctx.ok(f"ln -sfn $R/model/debug/tool {own}")
    assert main.resolve() == ctx.root / "model/debug/tool"
    assert main.lstat().st_size == len(os.readlink(main))
    assert ctx.ok("ctx which model main") == f"{ctx.root}/model/debug/tool\n"
    if os.getuid() == 0:
        assert subprocess.check_output([*as_uid(4712), "readlink", main]) == b"debug/echo\n"
    ctx.ok(f"rm {own}; ln -sfn debug/tool {main}")
    assert os.readlink(main) == "debug/tool"
    ctx.ok("ctx set model/main debug/echo")
    assert os.readlink(main) == "debug/echo"


@pytest.mark.skipif(os.getuid() != 0, reason="needs root to be two users")
def test_a_home_and_a_log_are_each_callers_own(ctx):
    other = " ".join(as_uid(4712))
    ctx.ok(f"echo mine >> $R/agent/reviewer.d/log; {other} touch $R/home/4712/file")
    assert (ctx.root / "home/4712/file").stat().st_uid == 4712
    assert ctx.ok(f"{other} cat $R/agent/reviewer.d/log") == ""
    ctx.fails(2, f"{other} ls $R/home/0")
    ctx.fails(1, f"{other} tee $R/agent/coder.d/policy")


def test_extended_attributes_describe_a_file_and_are_read_only(ctx):
    def facts(path):
        return {name[14:]: os.getxattr(path, name).decode() for name in os.listxattr(path)}

    tool = facts(ctx.root / "tool/fs.read")
    assert (tool["origin"], tool["storage"], tool["kind"]) == ("virtual", "memory", "tool")
    assert (tool["abi_path"], tool["cache_entries"]) == ("tool/fs.read", "0")
    assert facts(ctx.root / "agent")["origin"] == "overlay"
    note = ctx.own_home / "note"
    note.write_text("one two three " * 100)
    assert (facts(note)["origin"], facts(note)["bytes"]) == ("disk", "1400")
    assert 250 < int(facts(note)["token_estimate"]) < 400
    ctx.fails(1, f"setfattr -n user.cortexfs.bytes -v 1 {note}")
    assert "No such attribute" in ctx.fails(1, f"getfattr -n user.other {note}")


def test_requests_that_it_does_not_know_leave_the_mount_up(ctx):
    ctx.sh(f"cd {ctx.own_home}; touch f; fallocate -l 1M f; lsattr f; mknod d c 1 3")
    assert ctx.ok("cat $R/status") == "ready\n"


@pytest.mark.parametrize("fault,code", [(KeyError(), errno.EIO), (OSError(38, ""), errno.ENOTSUP)])
def test_a_bug_in_a_handler_is_only_that_requests_error(fault, code):
    async def handler():
        raise fault

    with pytest.raises(handlers.pyfuse3.FUSEError) as caught:
        trio.run(handlers._errors_as_errno(handler))
    assert caught.value.errno == code


def test_a_name_that_was_missing_is_seen_however_it_comes(ctx):
    script = """mkdir -p $R/home/$UID/seen/new; cd $R/home/$UID/seen
        for name in file folder link second moved sub/inner; do [ ! -e $name ]; done
        mkdir sub; [ ! -e sub/inner ]; touch file new/inner old
        mkdir folder; ln -s file link; ln file second; mv old moved; mv -T new sub
        ls -d file folder link second moved sub/inner | wc -l"""
    assert ctx.ok(f"set -e; {script}") == "6\n"


def test_a_folder_names_its_last_records(ctx):
    (folder := ctx.own_home / "records").mkdir()
    for name in ("b.md", "a.md", "c.md", "d.txt", ".e.md"):
        (folder / name).touch()
    assert os.getxattr(folder, f"{LAST_RECORDS}2") == b"b.md/c.md"
    for count in ("", "0", "-1", "251", "²"):
        with pytest.raises(OSError, match="No data"):
            os.getxattr(folder, LAST_RECORDS + count)
