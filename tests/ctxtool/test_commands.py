import pytest

from cortexfs.abi.errors import CtxError, explain
from cortexfs.sandbox.spec import Bind
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.service.instance import Instance
from ctxtool.doctor.instance_checks import CHECKS
from ctxtool.parser import build_parser
from harness.instance import running
from harness.users import unprivileged


def test_names_and_paths_are_found(ctx):
    found = ctx.ok("""ctx root; ctx which model main; ctx which agent coder; ctx which tool fs.read
        ctx path shared team; (eval "$(ctx env)"; echo $CTX_HOME; echo $CTX_PATH)""")
    assert found.replace(str(ctx.root), "/R").split() == [
        *("/R", "/R/model/debug/echo", "/R/agent/coder", "/R/tool/fs.read", "/R/shared/team"),
        *(f"/R/home/{ctx.uid}", f"/R/tool:/R/home/{ctx.uid}/tool"),
    ]


def test_files_are_listed_read_set_and_described(ctx):
    assert ctx.ok("ctx ls model").split() == ["debug", "helper", "main"]
    ctx.ok("ctx set agent/reviewer.d/model debug/echo")
    assert ctx.ok("ctx cat $R/agent/reviewer.d/model") == "debug/echo\n"
    kinds = "for p in model/main agent/coder.sock agent/coder.d/pin; do ctx file type $p; done"
    assert ctx.ok(kinds).split() == ["model", "socket", "control"]
    assert ctx.json("ctx file info status --json")["bytes"] == 6
    assert ctx.ok("ctx exec model/main -n -- --json") == "--json\n"


@pytest.mark.parametrize(
    "arguments,cause",
    [
        ("dance", "no command 'dance'"),
        ("cat /etc/passwd", "is not below"),
        ("cat /agent/../../run/log", "is not below"),
        ("cat nothing", "No such file"),
        ("cat ../run/log", "is not below"),
        ("set agent/coder.d/polcy x", "there are: owner"),
        ("set agent/coder.d/limits steps=many", "line 1 (steps=many)"),
        ("set model/main no/such", "no model no/such"),
        ("agent new coder", "already"),
        ("agent new 'a b'", "not a valid agent name"),
        ("agent new x --model no/such", "no model"),
        ("agent new x --tool nothing", "no tool"),
        ("agent rm x", "no agent x"),
        ("agent history reviewer", "no session yet"),
        ("send x hello", "no agent x"),
        ("policy check coder tool:* execute", "no patterns"),
        ("shared new s --group no-such-group", "no group"),
    ],
)
def test_bad_input_names_its_cause(ctx, arguments, cause):
    assert cause in ctx.fails(2, f"set -f; ctx {arguments}")


def test_an_agent_made_from_tools_gets_what_they_need_and_no_more(ctx):
    ctx.ok("ctx agent new lean --model debug/tool --tool fs.read; echo text > f")
    assert ctx.ok("cut -d' ' -f3- $R/agent/lean.d/policy").splitlines() == [
        *("model:debug/tool use", "tool:fs.read execute", "mount:workspace read")
    ]
    assert ctx.call("lean", "fs.read", {"path": "f"})["content"] == "text\n"
    row = next(row for row in ctx.json("ctx agent ps --json") if row["name"] == "lean")
    assert (row["status"], row["pid"]) == ("idle", ctx.pid("lean"))
    ctx.ok("ctx agent rm lean; test ! -e $R/agent/lean; ctx agent output lean")


def test_doctor_and_file_check_find_a_fault(ctx):
    assert all(row["ok"] for row in ctx.json("ctx doctor --json"))
    ctx.ok("ctx file check .; echo no/such > $R/agent/reviewer.d/model")
    assert "reviewer.d/model" in ctx.fails(2, "ctx file check agent/reviewer")
    done = ctx.sh("ctx doctor")
    assert done.returncode == 69 and "no model no/such" in done.stdout
    ctx.ok("echo main > $R/agent/reviewer.d/model")


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("agent fork coder -s old copy", "new", "copy"),
        ("agent fork coder -s old", "new", None),
        ("agent sessions coder --days 7 prune", "words", ["prune"]),
        ("memory source add --common docs", "directory", "docs"),
        ("lesson reject abc --space team too vague", "words", ["too", "vague"]),
    ],
)
def test_a_flag_may_come_before_an_optional_argument(line, name, value):
    assert getattr(build_parser(line.split()).parse_args(line.split()), name) == value


def test_a_misnamed_control_file_is_reported_and_a_backup_is_not(fresh):
    fresh.ok("cd $R/agent/coder.d; touch policy~ policy.bak .policy.swp README.md; ctx doctor")
    fresh.ok("cd $R; touch agent/coder.d/{polcy,Limits.txt} model/debug/echo.d/options")
    report = fresh.fails(2, "ctx file check .")
    assert report.count("has no effect") == 3
    assert all(hint in report for hint in ("to policy", "to limits", "only provider folders"))
    assert fresh.sh("ctx doctor").returncode == 69


def test_doctor_starts_its_sandbox_with_the_callers_toolchains(ctx, monkeypatch):
    monkeypatch.setattr(HostView, "steps", lambda view: [Bind("/no/such/toolchain", "/opt/x")])
    with pytest.raises(CtxError) as raised:
        CHECKS["sandbox"](Instance(str(ctx.root), str(ctx.state), str(ctx.runtime)))
    assert "/no/such/toolchain" in explain(raised.value).cause


def test_a_leading_slash_means_the_root_of_the_mount(ctx):
    assert ctx.ok("ctx ls /") == ctx.ok("ctx ls") == ctx.ok("ctx ls $R")
    assert ctx.ok("ctx ls /agent/") == ctx.ok("ctx ls $R/agent")
    assert ctx.ok("ctx cat /status; ln -s $R link; ctx cat $PWD/link/status") == "ready\nready\n"
    assert ctx.ok("ctx complete -- ls /ag").split()[0] == "/agent/"


def test_debug_lines_are_logged_only_while_debug_is_on(fresh):
    log = fresh.runtime / "log"
    assert fresh.json("ctx debug --json") == {"debug": "off", "log": str(log)}
    assert fresh.ok("ctx debug on; ctx debug on").split()[:4] == ["debug", "on", "log", str(log)]
    fresh.ok("$R/model/main hello")
    assert any("gateway" in ln and "DEBUG started" in ln for ln in log.read_text().splitlines())
    assert fresh.json("ctx debug off >/dev/null; ctx debug off --json")["debug"] == "off"
    before = log.read_text().count("DEBUG")
    fresh.ok("$R/model/main hello; $R/agent/coder hello")
    assert log.read_text().count("DEBUG") == before


def test_debug_tells_a_user_who_may_not_switch_it_what_to_do():
    with unprivileged() as user, running(user) as ctx:
        script = "chmod u-w $CTX_RUNTIME; trap 'chmod u+w $CTX_RUNTIME' EXIT; ctx debug on"
        assert "sudo ctx debug on" in ctx.fails(13, script)
        assert ctx.json("ctx debug --json")["debug"] == "off"


@pytest.mark.parametrize(
    "line", ["ctx agent diff coder", "ctx job add coder x", "ctx memory ls", "tsh fs.list"]
)
def test_a_removed_current_directory_is_named(ctx, line):
    told = ctx.fails(2, f"rmdir $PWD; {line}", cwd=ctx.folder())
    assert "the current directory no longer exists" in told


@pytest.mark.parametrize(
    "line",
    [
        "cd $odd; ctx run true",
        "cd $odd; ctx agent start coder",
        "ctx run --workspace $odd true",
        "ctx run --model $odd true",
        "ctx run --isolate -s odd touch x; ctx agent apply coder -s odd --branch b -m $odd",
    ],
)
def test_an_argument_or_a_folder_that_is_not_utf8_is_named(ctx, line):
    told = ctx.fails(2, f"git init -q; odd=$'caf\\xe9'; mkdir $odd; {line}", cwd=ctx.folder())
    assert "is not UTF-8" in told and "caf\\udce9" in told


@pytest.mark.parametrize("closing", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_a_command_works_with_closed_streams(ctx, closing):
    ctx.ok(f"ctx status {closing}; ctx agent ps {closing}; tsh fs.list {closing}")
    ctx.fails(2, f"ctx agnet {closing}")
