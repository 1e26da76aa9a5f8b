import json
import os
import shlex
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from cortexfs.abi.errors import CtxError
from cortexfs.models import gguf
from harness import llama_server
from harness.instance import processes, unique, wait_for

PREPARE = Path(__file__).parents[2] / "packaging/local/prepare.py"


def text(value):
    return struct.pack("<Q", len(value)) + value


HEADER = b"".join(
    [
        b"GGUF" + struct.pack("<IQQ", 3, 0, 2),
        text(b"general.tags") + struct.pack("<IIQ", 9, 8, 2) + text(b"a") + text(b"SmolLM2"),
        text(b"llama.context_length") + struct.pack("<II", 4, 2048),
    ]
)


def add(ctx, *arguments):
    """The model's executable, and what finds its server among the processes."""
    name = unique("local")
    path = ctx.work / f"my {name}.gguf"
    path.write_bytes(HEADER)
    server = shlex.quote(shlex.join([sys.executable, "-I", llama_server.__file__, *arguments]))
    ctx.ok(f"ctx provider add {name} --gguf '{path.name}' --server {server}")
    return ctx.root / f"model/{name}/my-{name}", str(path)


def test_the_server_runs_from_the_first_call_until_it_is_idle(either):
    model, mark = add(either)
    assert not processes(mark)
    answers = either.ok(f"for i in 1 2 3; do {model} hi > $i & done; wait; cat 1 2 3").splitlines()
    assert answers == answers[:1] * 3
    facts = json.loads(answers[0])
    assert processes(mark) == [facts["pid"]] and "2048" in facts["arguments"]
    assert os.stat(f"/proc/{facts['pid']}").st_uid == either.uid
    assert os.stat(facts["folder"]).st_mode & 0o077 == 0
    either.ok(f"echo idle=0 > {model.parent}/.d/options")
    wait_for(lambda: not processes(mark))
    assert either.json(f"{model} hi")["pid"] != facts["pid"]


def test_a_server_that_dies_is_started_again_and_none_outlives_its_use(ctx):
    model, mark = add(ctx)
    os.kill(ctx.json(f"{model} hi")["pid"], signal.SIGKILL)
    assert "512" in ctx.json(f"echo 512 > {model}.d/window; {model} hi")["arguments"]
    os.kill(ctx.pid("_gateway"), signal.SIGKILL)
    wait_for(lambda: not processes(mark))
    ctx.ok(f"{model} hi; ctx provider rm {model.parent.name}")
    wait_for(lambda: not processes(mark))


def test_a_server_that_cannot_start_says_why(ctx):
    model, mark = add(ctx, "--fail")
    assert "unknown architecture" in ctx.fails(69, f"{model} hi")
    assert "not installed" in ctx.fails(69, f"ctx provider add x --gguf '{mark}' --server nothing")
    os.unlink(mark)
    assert mark in ctx.fails(2, f"{model} hi")


def test_a_damaged_header_is_refused(tmp_path):
    path = tmp_path / "m.gguf"
    for data in (b"", b"<html>", HEADER[:30], HEADER[:24] + b"\xff" * 64):
        path.write_bytes(data)
        with pytest.raises(CtxError, match="not a GGUF"):
            gguf.context_length(str(path))


def test_a_file_that_is_there_is_prepared_without_a_download(tmp_path):
    (tmp_path / "m.gguf").write_bytes(HEADER)
    env = {"HOME": str(tmp_path), "PATH": "", "CTX_LLAMA_SERVER": "/bin/true"}

    def prepare(model, **changes):
        words = [sys.executable, PREPARE, model]
        return subprocess.run(
            words, cwd=tmp_path, env=env | changes, text=True, capture_output=True
        )

    path, server = prepare("m.gguf").stdout.splitlines()
    program, _, template, *_ = shlex.split(server)
    assert (path, program) == (str(tmp_path / "m.gguf"), "/bin/true")
    assert "<tool_call>" in Path(template).read_text()
    assert "not a file, folder or repository" in prepare("a/missing.gguf").stderr
    assert "install llama.cpp" in prepare("m.gguf", CTX_LLAMA_SERVER="").stderr
