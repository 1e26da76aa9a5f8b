"""The bounds on what `ctx acp` and `ctx mcp serve` read."""

import json
import subprocess
from pathlib import Path

import pytest

from cortexfs.abi.limits import MIB
from cortexfs.service.rpc_lines import RpcLines
from harness.instance import BIN


@pytest.mark.parametrize(
    "line,wanted",
    [
        (b'{"jsonrpc":"2.0","id":7,"params":"%s"}', 7),
        (b'{"params":"%s","jsonrpc":"2.0","id":"a"}', "a"),
        (b'{"params":{"text":"%s","id":7}}', None),
    ],
)
def test_a_long_line_is_refused_with_its_id_and_the_next_one_passes(line, wanted):
    lines, data = RpcLines(1000), line % (b"x" * 5000) + b"\n{}"
    found = [item for at in range(0, len(data), 99) for item in lines.feed(data[at : at + 99])]
    assert [refusal.id for refusal in found] == [wanted] and lines.feed(b"") == [b"{}\n"]


@pytest.mark.parametrize("command", ["acp coder", "mcp serve"])
def test_a_server_refuses_a_deep_or_long_message_and_goes_on(ctx, command):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    argv = [BIN / "ctx", *command.split()]
    with subprocess.Popen(argv, env=ctx.env, cwd=ctx.folder(), **pipes) as server:

        def ask(number, *parts):
            server.stdin.write(b'{"jsonrpc":"2.0","id":%d,"method":"none","params":{"a":' % number)
            server.stdin.writelines([*parts, b"}}\n"])
            server.stdin.flush()
            reply = json.loads(server.stdout.readline())
            assert reply["id"] == number
            return reply["error"]["message"]

        def peak():
            status = Path(f"/proc/{server.pid}/status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        assert "nested deeper" in ask(1, b"[" * 2000, b"]" * 2000)
        before = peak()
        assert "16 MiB" in ask(2, b'"', *[b"x" * MIB] * 64, b'"')
        assert peak() - before < 48 * MIB
        assert "limit" not in ask(3, b"1")
    assert server.returncode == 0
