"""Connect an `EditorAgent` to standard input and output."""

import asyncio
import os
from typing import Any

from acp import run_agent

from cortexfs.abi import frames
from cortexfs.abi.limits import FRAME_BYTES, KIB
from cortexfs.service.rpc_lines import Refusal, RpcLines

_READ_BYTES = 64 * KIB


async def _standard_streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    """Open duplicates, since a stream closes its file and `ctx` flushes `sys.stdout` as it ends."""
    loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(limit=_READ_BYTES)
    await loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(os.dup(0), "rb", 0)
    )
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()), os.fdopen(os.dup(1), "wb", 0)
    )
    return reader, asyncio.StreamWriter(transport, protocol, None, loop)


async def _pass_lines(
    stdin: asyncio.StreamReader, stdout: asyncio.StreamWriter, checked: asyncio.StreamReader
) -> None:
    lines = RpcLines()
    try:
        while True:
            data = await stdin.read(_READ_BYTES)
            for line in lines.feed(data):
                if isinstance(line, Refusal):
                    stdout.write(frames.line(line.reply()))
                    await stdout.drain()
                else:
                    checked.feed_data(line)
            if not data:
                return
    finally:
        checked.feed_eof()


async def serve(agent: Any) -> None:
    """Serve until the input ends. The library refuses the optional methods that `agent` lacks."""
    stdin, stdout = await _standard_streams()
    checked = asyncio.StreamReader(limit=FRAME_BYTES)
    reading = asyncio.create_task(_pass_lines(stdin, stdout, checked))
    try:
        await run_agent(agent, stdout, checked)
    finally:
        reading.cancel()
