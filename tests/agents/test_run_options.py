"""Every front end takes the same options for a run."""

import argparse
import shlex

import pytest

from cortexfs.abi.requests import RUN_OPTIONS, RunOptions
from cortexfs.abi.run_flags import add_run_flags, run_options
from cortexfs.inbox import jobs
from cortexfs.memory import records
from harness.instance import BIN, calls, unique

FLAGS = "--model debug/echo --check 'test -d .' --allow 'mount:git write' --limit steps=5 --isolate"
SDK = """from cortexfs import sdk
agent = sdk.Agent({agent!r}, workspace=".", isolate=True, model="debug/echo", group={group!r})
agent.ask("hello", check="test -d .", allow=["mount:git write"], limits={{"steps": 5}})
"""


def parsed(*words):
    add_run_flags(parser := argparse.ArgumentParser())
    return run_options(parser.parse_args(words))


def test_there_is_one_flag_for_each_option_with_its_default():
    assert tuple(parsed()) == RUN_OPTIONS and RunOptions(**parsed()) == RunOptions()


def test_options_cannot_be_changed_on_their_way():
    with pytest.raises(AttributeError):
        RunOptions().check = "true"


@pytest.mark.parametrize(
    "check", ["true", "off", "a: b # c", "one\ntwo\n", "'x' \"y\"", "12", " é "]
)
@pytest.mark.parametrize("isolate", [None, True, False])
def test_a_jobs_file_keeps_every_option(check, isolate):
    options = RunOptions(
        model="a/b",
        check=check,
        allow=["network:example.org connect", "mount:git write"],
        limits={"cost": 0.5, "steps": 3},
        isolate=isolate,
        from_ref="1234567",
        read_only=True,
        group="007",
    )
    fields, _ = records.parse(records.render(jobs.option_fields(options), "task"))
    assert jobs.options_of(fields) == options


@pytest.mark.parametrize(
    "script",
    [
        "$R/agent/{agent} {flags} hello",
        "ctx send {agent} {flags} hello",
        "ctx run --agent {agent} {flags} true",
        "ctx job wait $(ctx job add {agent} {flags} hello)",
        "echo hello | ctx agent repl {agent} {flags}",
        "{python} -c {sdk}",
    ],
)
def test_each_front_end_passes_the_options_on(ctx, script):
    agent, group = ctx.agent(), unique("group")
    sdk = shlex.quote(SDK.format(agent=agent, group=group))
    flags = f"{FLAGS} --group {group}"
    ctx.ok(
        script.format(agent=agent, flags=flags, python=BIN / "python", sdk=sdk), cwd=ctx.folder()
    )
    (row,) = ctx.json(f"ctx agent runs {agent} --json")
    assert (row["model"], row["check"], row["group"]) == ("debug/echo", "passed", group)
    assert row["copy"]


def test_a_limit_ends_the_run_and_its_error_names_the_key(ctx):
    task = shlex.quote(calls(("fs.list", {})))
    done = ctx.sh(f"$R/agent/{ctx.agent()} --json --limit steps=1 {task}")
    assert done.returncode and '"limit":"steps"' in done.stdout


def test_a_read_only_command_cannot_write(ctx):
    assert "Read-only" in ctx.fails(1, "ctx run --read-only touch a", cwd=ctx.folder())


@pytest.mark.parametrize("limit", ["steps", "step=1", "cost=-1", "cost=nan", "cost=inf", "idle=1"])
def test_a_wrong_limit_is_refused_with_the_right_form(ctx, limit):
    for command in ("ctx run --limit {} true", "$R/agent/coder --limit {} hi"):
        assert "KEY=N" in ctx.fails(2, command.format(limit))


def test_the_sdk_names_the_options_for_one_that_it_lacks():
    from cortexfs import sdk

    with pytest.raises(sdk.CtxError, match="no option modle"):
        sdk.Agent("coder", modle="x")
