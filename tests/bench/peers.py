"""Against the real peers, where they are on PATH: aichat, llm and bindfs.

bindfs runs with `big_writes`, because libfuse 2 otherwise splits each write into pages. `home/` and
bindfs are close, so a run may miss either of those two targets.
"""

import json
import os
import shutil
import subprocess
import sys

from bench import Row, command, medians, ratio
from harness.instance import running
from harness.provider import Provider

BLOCK, BLOCKS = os.urandom(1 << 20), 256


def _installed(name):
    if not (path := shutil.which(name)):
        print(f"({name} is not on PATH, so it is left out)", file=sys.stderr)
    return path


def _model_calls(ctx, server):
    ours = command(ctx.root / "model/main", "hello", env=ctx.env)
    folder = ctx.folder()
    env = ctx.env | {"AICHAT_CONFIG_DIR": str(folder), "LLM_USER_PATH": str(folder)}
    if aichat := _installed("aichat"):
        client = {"type": "openai-compatible", "name": "lab", "api_base": server.url}
        config = {"model": "lab:m", "clients": [client | {"models": [{"name": "m"}]}]}
        (folder / "config.yaml").write_text(json.dumps(config))
        theirs = command(aichat, "hello", env=env)
        yield ratio("model call", ours, "x aichat", theirs, 200, at_most=0.6)
    if llm := _installed("llm"):
        model = f"- {{model_id: lab, model_name: m, api_base: '{server.url}'}}"
        (folder / "extra-openai-models.yaml").write_text(model)
        theirs = command(llm, "--no-log", "-m", "lab", "hello", env=env)
        yield ratio("a call of llm", theirs, "x ours", ours, 10, at_least=40)


def _writer(path):
    def write():
        with open(path, "wb", buffering=0) as file:
            for _ in range(BLOCKS):
                file.write(BLOCK)

    return write


def _reader(path):
    def read():
        with open(path, "rb", buffering=0) as file:
            # So that the bytes come through the filesystem, from its backing file's cache.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(len(BLOCK)):
                pass

    return read


def _large_files(ctx, bindfs):
    backing, bound = ctx.folder(), ctx.folder()
    # Without this, libfuse 2 cuts each write into pages. libfuse 3 has no such option.
    is_old = b"2." in subprocess.check_output([bindfs, "--fuse-version"])
    options = ["--no-allow-other", *["-o", "big_writes"] * is_old]
    subprocess.run([bindfs, *options, backing, bound], check=True)
    try:
        for what, act in (("writing", _writer), ("reading", _reader)):
            ours, theirs = medians(act(ctx.own_home / "f"), act(bound / "f"), rounds=25, warm=1)
            detail = f"{BLOCKS / ours:.0f} / {BLOCKS / theirs:.0f} MiB/s"
            yield Row(
                f"{what} a large file in home/", theirs / ours, "x bindfs's speed", None, 1, detail
            )
    finally:
        subprocess.run(["fusermount3", "-u", bound], check=True)


def measure():
    with running() as ctx, Provider() as server:
        yield from _model_calls(ctx, server.add_to(ctx))
        if bindfs := _installed("bindfs"):
            yield from _large_files(ctx, bindfs)
