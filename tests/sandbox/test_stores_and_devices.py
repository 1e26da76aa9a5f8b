"""Tools' stores show without their logins, and a GPU's files only by a rule."""

import pytest
import trio

from cortexfs.agents.definition import AgentDefinition
from cortexfs.operations import trial_check
from cortexfs.sandbox import devices
from cortexfs.sandbox.spec import SessionEnvironment
from cortexfs.service.instance import Instance
from harness import web


def shell(ctx, agent, cmd):
    return ctx.call(agent, "shell.exec", {"cmd": cmd}, cwd=ctx.folder())["content"]


def test_a_login_in_a_cache_is_overwritten_also_if_it_comes_later(ctx):
    agent, cache = ctx.agent(), ctx.home / ".cache"
    ctx.ok(f"""mkdir -p {cache}/pre-commit/repo1/.git {cache}/pip/http-v2/a; cd {cache}
        echo 'url = https://me:first-word@example.org/a' > pre-commit/repo1/.git/config""")
    look = "cat $PRE_COMMIT_HOME/repo1/.git/config $PIP_CACHE_DIR/http-v2/a/*"
    assert "https://xxxxxxxxxxxxx@example.org/a" in shell(ctx, agent, look)
    ctx.ok(f"echo 'Authorization: Basic c2Vjb25kd29yZA' > {cache}/pip/http-v2/a/0")
    assert "Basic xxxxxxxxxxxxxx\n" in shell(ctx, agent, look)
    ctx.ok(f"cd {cache}/pip/http-v2/a; tee {{1..50}} < 0")
    assert "c2Vj" not in shell(ctx, agent, look)
    ctx.ok(f"rm -r {cache}/pre-commit {cache}/pip/http-v2")


def test_a_search_that_is_remembered_still_finds_what_is_added(ctx):
    agent, store = ctx.agent(), ctx.home / ".cache/yarn/v6"
    look = f"cat {store}/*/node_modules/@a/b/.yarn-metadata.json"
    for name in (1, 2):
        ctx.ok(f"""mkdir -p {store}/{name}/node_modules/@a/b; cd {store}
            echo https://the-token@example.org > {name}/node_modules/@a/b/.yarn-metadata.json
            touch -d '{name} hours ago' .""")
        for _ in range(2):
            assert shell(ctx, agent, look) == "https://xxxxxxxxx@example.org\n" * name


@pytest.mark.parametrize("home", ["$HOME", "{users}"])
def test_the_note_names_the_line_that_shows_an_unknown_tools_store(ctx, home):
    agent, store = ctx.agent(), ctx.home / ".cache/rare-tool"
    ctx.ok(f"mkdir -p {store}/v1; echo stored > {store}/v1/data")
    look = f"cat {home.format(users=ctx.home)}/.cache/rare-tool/v1/data"
    line = shell(ctx, agent, look).rpartition("show it: ")[2].rstrip("]\n")
    assert line.startswith(f"echo {store} ")
    ctx.ok(line)
    assert shell(ctx, agent, look) == "stored\n"


def test_a_client_that_tries_again_is_told_the_rule_once(ctx):
    agent = ctx.agent()
    with web.serving("127.0.0.2") as server:
        shown = shell(ctx, agent, f"curl -s http://{server.at}/{{1,2,3}}")
        printed = ctx.ok(f"ctx run --agent {agent} curl -s http://{server.at}/{{1,2,3}}")
    for text in (shown, printed):
        assert text.count("CortexFS refused") == 3 and text.count("to allow it") == 1


def test_a_failure_to_find_a_gpu_names_the_rule(ctx):
    failure = "echo 'RuntimeError: Found no NVIDIA driver on your system.'; false"
    assert "device:gpu use" in shell(ctx, ctx.agent(), failure)


def test_the_rule_shows_the_files_for_computing_and_no_others(ctx, tmp_path, monkeypatch):
    """Links to /dev/zero stand in for a GPU's files."""
    (tmp_path / "dri").mkdir()
    for name in (
        "nvidia0",
        "nvidiactl",
        "nvidia-uvm",
        "nvidia-modeset",
        "dri/renderD128",
        "dri/card0",
    ):
        (tmp_path / name).symlink_to("/dev/zero")
    monkeypatch.setattr(devices, "DEVICE_FOLDER", str(tmp_path))
    instance = Instance(str(ctx.root), str(ctx.state), str(ctx.runtime))
    look = "for f in /dev/nvidia* /dev/dri/*; do head -c1 $f &> /dev/null && echo $f; done; true"

    def readable(*rights):
        agent = AgentDefinition.named(instance, ctx.agent(*rights))
        environment = SessionEnvironment(directory="/tmp")
        return set(trio.run(trial_check._run, agent, environment, look).content.split())

    wanted = {"/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/dri/renderD128"}
    assert readable("device:gpu use") == wanted and not readable() & wanted
