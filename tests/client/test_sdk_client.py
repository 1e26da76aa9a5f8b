import time

import pytest

from cortexfs import sdk
from harness.instance import calls, processes, wait_for


@pytest.fixture(autouse=True)
def environment(ctx, monkeypatch):
    for name in ("CTX_ROOT", "CTX_STATE", "CTX_RUNTIME", "HOME"):
        monkeypatch.setenv(name, ctx.env[name])


def test_a_model_streams_typed_events(provider):
    model = sdk.Model(provider.model, system="Be brief.", options={"temperature": 0.5})
    events = list(model.events('{"task": "--help"}'))
    said = "".join(event.text for event in events if isinstance(event, sdk.Delta))
    assert said == 'you said: {"task": "--help"}' and events[-1].status == "ok"
    assert provider.requests[0]["temperature"] == 0.5
    assert model.ask("a", session="chat") == "you said: a"


@pytest.mark.parametrize(
    "target", [sdk.Model("no/such"), sdk.Agent("nobody"), sdk.Model(options={"bad": 1})]
)
def test_a_failure_is_an_exception(target):
    with pytest.raises(sdk.CtxError) as raised:
        target.ask("hello")
    assert raised.value.status == 2


def test_the_users_own_model_hides_the_machines_as_for_ctx_which(ctx):
    own = f"{ctx.own_home}/model/debug"
    ctx.ok(f"mkdir -p {own}/.d {own}/echo.d; echo debug > {own}/.d/driver")
    try:
        ctx.ok(f"echo tool > {own}/echo.d/id")  # Unlike echo, this model refuses a plain call.
        assert ctx.ok("ctx which model debug/echo") == ctx.ok(f"echo {own}/echo")
        with pytest.raises(sdk.CtxError, match="makes tool calls"):
            sdk.Model("debug/echo").ask("hello")
    finally:
        ctx.ok(f"rm -r {own}")
    assert sdk.Model("debug/echo").ask("hello") == "hello"


def test_an_agent_runs_asks_approval_and_is_cancelled_by_leaving(ctx):
    name, mark = ctx.agent(), f"600.{time.time_ns()}"
    ctx.ok(f"echo fs.write > $R/agent/{name}.d/approval")
    agent = sdk.Agent(name, workspace=ctx.work, approve=lambda ask: ask.arguments["path"] == "yes")
    writes = [("fs.write", {"path": path, "content": ""}) for path in ("yes", "no")]
    assert "said no" in agent.ask(calls(*writes), session="s")
    assert [path.name for path in ctx.work.iterdir()] == ["yes"]
    events = agent.events(calls(("shell.exec", {"cmd": f"sleep {mark}"})), session="s")
    next(event for event in events if isinstance(event, sdk.ToolCall))
    wait_for(lambda: processes(mark))
    events.close()
    wait_for(lambda: not processes(mark))
