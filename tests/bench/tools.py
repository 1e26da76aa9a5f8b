"""The waits around a tool call: residency, a step, a new session, `tsh`, and many tools."""

import itertools
import statistics
import time

from bench import PYTHON, Row, command, medians, ratio
from bench.copies import make_project
from harness.instance import BIN, calls, running
from harness.provider import Provider, Say

TOOL = '''\
import pydantic
from cortexfs.sdk import tool

class Point(pydantic.BaseModel):
    x: int

@tool(readonly=True)
def double(point: Point) -> int:
    """Double it."""
    return 2 * point.x
'''
STEPS = 20
BWRAP = ("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")


def _call_seconds(talk, *pairs):
    """From each call's event to that of its result."""
    talk.send(op="send", input=calls(*pairs), session="s")
    times = []
    while (event := talk.read())["type"] != "done":
        if event["type"] == "tool_call":
            began = time.perf_counter()
        elif event["type"] == "tool_result":
            assert not event["is_error"], event
            times.append(time.perf_counter() - began)
    return times


def _residency(ctx):
    (ctx.work / "double.py").write_text(TOOL)
    ctx.ok("ctx install double.py")
    call, unload = ("double", {"point": {"x": 2}}), ("unload", {"name": "double"})
    with ctx.talk(ctx.agent("tool:double execute")) as talk:
        rounds = [_call_seconds(talk, *[call] * 6, unload) for _ in range(11)][1:]
    cold = statistics.median(times[0] for times in rounds)
    warm = statistics.median(took for times in rounds for took in times[1:-1])
    detail = f"{cold * 1e3:.3g} / {warm * 1e3:.3g} ms"
    return Row(
        "cold call of a pydantic tool", cold / warm, "x resident", at_least=20, detail=detail
    )


def _step(ctx, server):
    """A step is a request to the model, its call, and the storing of both."""
    (ctx.work / "notes.txt").write_text("a line\n" * 20)
    bwrap, steps, empty, tool = command(*BWRAP, "true"), [], [], []
    agent = ctx.agent(model=server.model)
    with ctx.talk(agent) as talk:
        for number in range(10):
            for count in range(STEPS):
                given = {"path": "notes.txt", "lines": f"1-{count + 1}"}
                server.script.append(Say(calls=[("fs_read", given)]))
            server.script.append(Say("done"))
            talk.send(op="send", input="read", session=f"s{number}", workspace=str(ctx.work))
            ends = []
            while (event := talk.read())["type"] != "done":
                if event["type"] == "tool_call":
                    began = time.perf_counter()
                elif event["type"] == "tool_result":
                    assert not event["is_error"], event
                    ends.append(time.perf_counter())
                    tool.append(ends[-1] - began)
            steps += [after - before for before, after in itertools.pairwise(ends)]
            empty += medians(bwrap, rounds=10, warm=1)
    step, peer = statistics.median(steps), statistics.median(empty)
    detail = (
        f"{step * 1e3:.3g} / {peer * 1e3:.3g} ms; the call, {statistics.median(tool) * 1e3:.2g}"
    )
    return Row("agent step with fs.read", step / peer, "x bwrap true", at_most=2, detail=detail)


def _waits(ctx):
    task = calls(("fs.read", {"path": "notes.txt"}))
    one_shot = command(ctx.root / "agent" / ctx.agent(), task, cwd=ctx.work, env=ctx.env)
    what, against = "a new session with one tool call", "x python -c pass"
    yield ratio(what, one_shot, against, PYTHON, 10, at_most=20)
    listing = command(BIN / "tsh", "fs.list", cwd=ctx.work, env=ctx.env)
    yield ratio("tsh fs.list", listing, against, PYTHON, 20, at_most=8)


def _with_tools(ctx, count):
    """Give an instance `count` tools, and return a run in an old session and one in a new one."""
    agent, numbers = ctx.agent(), itertools.count()
    for number in range(count):
        (folder := ctx.own_home / f"tool/t{number}.d").mkdir()
        (folder / "description").write_text(f"Look up record type {number}.\n")
        (folder / "schema").write_text('{"type": "object", "required": ["key"]}\n')
    with open(ctx.root / f"agent/{agent}.d/policy", "a") as policy:
        policy.write("".join(f"allow {agent}_t tool:t{n} execute\n" for n in range(count)))

    def run(session):
        with ctx.talk(agent) as talk:
            events = talk.run(calls(("fs.list", {})), session=session, workspace=str(ctx.work))
        assert events[-1]["status"] == "ok", events

    return lambda: run("same"), lambda: run(f"new{next(numbers)}")


def _many_tools():
    with running() as large, running() as small:
        pairs = zip(_with_tools(large, 1000), _with_tools(small, 100), strict=True)
        for what, (many, few) in zip(("a run with a call", "a new session"), pairs, strict=True):
            yield ratio(f"{what}, 1,000 tools", many, "x 100 tools", few, 10, at_most=1.5)


def _writing_steps(ctx, files):
    """Return the seconds of each of a run's later steps, which write one file in such a tree."""
    make_project(top := ctx.folder(), files, 0)
    agent, numbers = ctx.agent(), itertools.count()

    def run():
        commands = [f"echo {next(numbers)} > package1/module20/file500.py" for _ in range(12)]
        task = calls(*(("shell.exec", {"cmd": text}) for text in commands))
        with ctx.talk(agent) as talk:
            talk.send(op="send", input=task, session="s", workspace=str(top))
            ends = []
            while (event := talk.read())["type"] != "done":
                if event["type"] == "tool_result":
                    assert not event["is_error"], event
                    ends.append(time.perf_counter())
        return [after - before for before, after in itertools.pairwise(ends)]

    return run


def _large_tree(ctx):
    runs, times = (_writing_steps(ctx, 50_000), _writing_steps(ctx, 5_000)), ([], [])
    for _ in range(5):
        for run, seconds in zip(runs, times, strict=True):
            seconds += run()
    large, small = map(statistics.median, times)
    detail = f"{large * 1e3:.3g} / {small * 1e3:.3g} ms"
    return Row(
        "a step that writes, in 50,000 files", large / small, "x in 5,000", 1.5, None, detail
    )


def measure():
    with running() as ctx, Provider() as server:
        yield _residency(ctx)
        yield _step(ctx, server.add_to(ctx))
        yield from _waits(ctx)
        yield _large_tree(ctx)
    yield from _many_tools()
