"""A script adds providers and agents, and reads usage and logs, with nothing printed."""

import shlex
import sys
import textwrap


def script(ctx, source):
    done = ctx.sh(f"{shlex.quote(sys.executable)} -", input=textwrap.dedent(source))
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_new_provider_takes_the_unused_aliases(fresh):
    source = """
        from cortexfs.operations.providers import NewProvider, add_provider
        added = add_provider(NewProvider("lab", base_url="http://lab.invalid/v1", models=["small"]))
        print(added.models.chosen.ref, *added.models.aliases, added.lacks_key)
    """
    assert script(fresh, source) == "lab/small main helper False\n"
    assert fresh.ok("ctx which model main") == f"{fresh.root}/model/lab/small\n"


def test_a_new_agent_may_use_only_its_tools(fresh):
    source = """
        from cortexfs.operations.new_agent import create_agent
        print(create_agent("lean", model="debug/tool", tools=["fs.read"]).path)
    """
    assert script(fresh, source) == f"{fresh.root}/agent/lean\n"
    assert (fresh.root / "agent/lean.d/policy").read_text().splitlines() == [
        f"allow lean_t {right}"
        for right in ("model:debug/tool use", "tool:fs.read execute", "mount:workspace read")
    ]


def test_a_refusal_is_in_the_log_and_among_the_latest(fresh):
    fresh.ok("ctx agent new lean --model debug/tool --tool fs.read")
    fresh.call("lean", "shell.exec", {"cmd": "true"})
    source = """
        from cortexfs.operations.agent_log import latest_refusals, read_log
        (entry,) = [entry for entry in read_log("lean") if entry.kind == "refused"]
        print(latest_refusals(5) == [(entry.time, "lean", entry.detail)], entry.detail)
    """
    printed = script(fresh, source)
    assert printed.startswith("True ") and "shell.exec" in printed


def test_usage_is_grouped_and_has_a_total(fresh):
    fresh.ok("$R/model/debug/echo one; $R/model/debug/echo two")
    source = """
        from cortexfs.operations.usage import usage_report
        report = usage_report(by="model")
        print(report.groups == {"debug/echo": report.total}, report.total.calls)
    """
    assert script(fresh, source) == "True 2\n"
