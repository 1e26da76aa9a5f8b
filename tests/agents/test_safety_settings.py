"""A safety setting means what its writer meant, or is refused."""

import pytest

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.build_variables import for_builds

TOUCH = ("shell.exec", {"cmd": "touch made"})


@pytest.mark.parametrize("name", ["shell.exce", "Shell.Exec", "shell_exec"])
def test_a_misspelt_approval_is_refused_with_the_nearest_name(ctx, name):
    folder = f"$R/agent/{ctx.agent()}.d"
    assert ctx.sh(f"echo {name} > {folder}/approval").returncode
    assert "the nearest is shell.exec" in ctx.fails(2, f"ctx set {folder}/approval {name}")


@pytest.mark.parametrize(
    "script,remedy",
    [
        ("echo terminal > approval", "write terminal?"),
        ("echo shell.exec > aproval", "move its lines to approval"),
        ("echo cost=1 > limit", "move its lines to limits"),
    ],
)
def test_no_run_starts_with_a_setting_that_would_have_no_effect(ctx, script, remedy):
    agent = ctx.agent(model="debug/echo")
    ctx.ok(f"(cd $R/agent/{agent}.d; touch approval~ hide.bak notes); $R/agent/{agent} hi")
    ctx.ok(f"cd $R/agent/{agent}.d; {script}")
    assert remedy in ctx.fails(2, f"$R/agent/{agent} hi")


def test_a_question_mark_lists_a_tool_whether_or_not_it_is_installed(ctx):
    agent, folder = ctx.agent(), ctx.folder()
    ctx.ok(f"echo 'later.push? fs.write?' > $R/agent/{agent}.d/approval")
    ctx.call(agent, *TOUCH, cwd=folder)
    refused = ctx.call(agent, "fs.write", {"path": "b", "content": "b"}, cwd=folder)
    assert "approval" in refused["content"] and [p.name for p in folder.iterdir()] == ["made"]


@pytest.mark.parametrize(
    "line,value",
    [
        ('D="build #7"', "build #7"),
        ("export D='a #b' # why", "a #b"),
        ('D="a" # say "b"', "a"),
        ("D=build #7", "build"),
        ("D=a#b", "a#b"),
    ],
)
def test_a_hash_in_the_quotes_of_a_variable_is_no_comment(line, value):
    assert AgentFile.env.parse(line) == (("D", value),)


def test_a_variable_with_an_open_quote_is_refused():
    with pytest.raises(CtxError, match="no closing quote"):
        AgentFile.env.parse('D="build #7')


@pytest.mark.parametrize("value", ["yes", "Y", "on", "True", "NO", "off"])
def test_a_switch_passes_however_it_is_spelt(value):
    assert for_builds({"DRY_RUN": value, "PASSWORD": value}) == {"DRY_RUN": value}
