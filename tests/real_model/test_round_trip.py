"""The shipped agent and a real model, in each API format that llama.cpp serves."""

import json
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from harness.instance import processes, wait_for

pytestmark = [pytest.mark.real_model, pytest.mark.timeout(1800)]

PREPARE = Path(__file__).parents[2] / "packaging/local/prepare.py"
TASK = "read /workspace/notes.txt and tell me the deadline"


@pytest.fixture(scope="module")
def prepared():
    """The GGUF file and the server's command, as `./run local` gets them."""
    return subprocess.check_output([sys.executable, PREPARE], text=True).splitlines()


@pytest.fixture(scope="class")
def url(prepared):
    gguf, command = prepared
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --ctx-size 4096 --parallel 1 --jinja --offline"
    words = [*shlex.split(command), "--model", gguf, *flags.split()]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:

        def is_ready():
            assert server.poll() is None, f"it ended: {shlex.join(words)}"
            try:
                return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
            except httpx.TransportError:
                return False

        try:
            wait_for(is_ready, 300)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def answers_from_the_file(ctx, provider, deadline):
    model = ctx.json(f"ctx provider ls {provider} --json")[0]["model"]
    ctx.ok(f"ln -sfn {model} $R/model/main; echo max_tokens=120 > $R/model/{model}.d/default")
    (ctx.work / "notes.txt").write_text(f"The deadline is {deadline}.\n")
    output = ctx.ok(f'$R/agent/coder --json -s {provider} "{TASK}"', timeout=900)
    events = [json.loads(line) for line in output.splitlines()]
    results = [event for event in events if event["type"] == "tool_result"]
    assert any(
        result["name"] == "fs.read" and deadline in result["content"] for result in results
    ), output
    answer = [event["content"] for event in events if event["type"] == "message"][-1]
    assert all(word in answer for word in deadline.split()), output
    assert all(event["input_tokens"] > 100 for event in events if event["type"] == "usage")
    return model


class TestApiFormats:
    @pytest.mark.parametrize(
        ("driver", "deadline"),
        [("openai-chat", "14 March"), ("openai-responses", "23 June"), ("anthropic", "19 October")],
    )
    def test_the_agent_answers_from_a_file(self, ctx, url, driver, deadline):
        ctx.ok(f"ctx provider add {driver} --driver {driver} --base-url {url}")
        answers_from_the_file(ctx, driver, deadline)
        again = f'$R/agent/coder -s {driver} "Which month was that? Answer in one word."'
        assert ctx.ok(again, timeout=900).strip()

    @pytest.mark.parametrize("driver", ["openai-chat", "openai-responses", "anthropic"])
    def test_the_servers_own_overflow_is_recognised(self, ctx, url, driver):
        name = f"small-{driver}"
        ctx.ok(f"ctx provider add {name} --driver {driver} --base-url {url} --model m")
        assert "send less" in ctx.fails(2, f"seq 5000 | $R/model/{name}/m")


def test_a_gguf_file_is_served_on_demand_and_then_sleeps(ctx, prepared):
    gguf, command = map(shlex.quote, prepared)
    ctx.ok(f"ln -s {gguf} smol.gguf; ctx provider add local --gguf smol.gguf --server {command}")
    mark = str(ctx.work / "smol.gguf")
    assert not processes(mark)
    answers_from_the_file(ctx, "local", "27 August")
    assert len(processes(mark)) == 1
    ctx.ok("echo idle=0 > $R/model/local/.d/options")
    wait_for(lambda: not processes(mark))
