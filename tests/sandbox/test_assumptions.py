"""A start builds on what the last one found, and yet shows the host as it is now."""

from unittest.mock import Mock

import pytest
import trio

from cortexfs.sandbox import etc
from cortexfs.sandbox.monitor import Monitor
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import SandboxPolicy, SandboxSpec, SessionEnvironment
from cortexfs.sandbox.toolchains import cached_logins
from cortexfs.service.instance import Instance
from harness.copies import project_in

SCRIPT = '#!/bin/sh\ncat "$(dirname "$(readlink -f "$0")")/../data"\n'


@pytest.mark.parametrize("flags", ["", "--isolate"])
def test_each_change_of_the_host_shows_at_the_very_next_start(either, flags):
    project, agent, tools = project_in(either), either.agent(), either.folder()
    cache = either.folder()
    either.ok("mkdir -p on-path kit/bin; git init -q kit", cwd=tools)
    env = {"PATH": f"{tools}/on-path:{tools}/kit/bin:{either.env['PATH']}"}
    env["PIP_CACHE_DIR"] = str(cache)

    def after(change, look):
        either.ok(change, cwd=tools, input=SCRIPT)
        run = f"ctx run --agent {agent} {flags} sh -c '{look}; true' 2>/dev/null"
        return either.ok(run, cwd=project, env=env)

    assert after("true", "tool || echo missing") == "missing\n"
    install = """mkdir -p one/bin; cat > one/bin/tool; chmod +x one/bin/tool; echo 1 > one/data
        ln -s ../one/bin/tool on-path"""
    assert after(install, "tool") == "1\n"
    assert after("mv one two; ln -sf ../two/bin/tool on-path", "tool") == "1\n"
    assert after("rm on-path/tool", f"ls {tools}") == "kit\non-path\n"
    assert "PRIVATE" not in after("echo KEY=PRIVATE > kit/id_rsa", f"cat {tools}/kit/id_rsa")
    login = f"mkdir -p {cache}/http/a; echo https://PRIVATE@example.org > {cache}/http/a/b"
    assert after(login, f"cat {cache}/http/a/b") == "https://xxxxxxx@example.org\n"
    assert after(f"rm {cache}/http/a/b", f"ls {cache}/http/a") == ""


def test_no_mask_is_assumed_for_a_cached_login_that_may_be_gone(ctx, tmp_path):
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    policy = SandboxPolicy("coder", frozenset())
    (tmp_path / "live/masks").mkdir(parents=True)
    (folder := tmp_path / "http").mkdir()

    def masks():
        spec = SandboxSpec(instance, policy, SessionEnvironment(), str(tmp_path), False)
        spec.may_assume = True
        cached_logins.add(spec, str(tmp_path), ("http",))
        return len(spec.protections)

    (entry := folder / "entry").write_text("https://PRIVATE@example.org")
    assert masks() == 1
    entry.unlink()
    assert masks() == 0


def test_a_change_in_etc_starts_the_sandbox_again_and_closes_each_monitor_once(ctx, monkeypatch):
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    real_entries, added, closed = etc.remembered, {}, []

    def with_added(path, look):
        return real_entries(path, look) | added

    class Closing(Monitor):
        def __init__(self, name):
            self.name = name

        def close(self):
            closed.append(self.name)

    class Counting(Sandbox):
        def fill_spec(self, spec):
            super().fill_spec(spec)
            spec.monitors.append(Closing(f"assumes: {spec.may_assume}"))

    async def start_and_stop():
        closed.clear()
        policy, session = SandboxPolicy("coder", frozenset()), SessionEnvironment()
        sandbox = Counting(instance, policy, session, Mock())
        sandbox.monitors.append(Closing("owner's"))
        async with trio.open_nursery() as nursery:
            await nursery.start(sandbox.run, {})
            await sandbox.stop()
        return closed

    monkeypatch.setattr(etc, "remembered", with_added)
    trio.run(start_and_stop)
    assert trio.run(start_and_stop) == ["owner's", "assumes: True"]
    added["new-folder"] = 0o40755, 0, 0
    assert trio.run(start_and_stop) == ["assumes: True", "owner's", "assumes: False"]
