"""The main function of the runtime, for the agent or model whose socket woke it."""

import functools

import trio

from cortexfs.abi import relay_frames
from cortexfs.abi.errors import CtxError
from cortexfs.agents.engine.runtime import Runtime
from cortexfs.agents.engine.target import ChatTarget
from cortexfs.agents.server.job_runner import JobRunner
from cortexfs.agents.server.socket_requests import serve_connection
from cortexfs.copies.store import temp_copies
from cortexfs.sandbox.host_folders import remove_leftovers
from cortexfs.service import sockets
from cortexfs.service.activation import serve
from cortexfs.service.instance import Instance, locate
from cortexfs.service.json_stream import JsonLineStream
from cortexfs.service.status_files import StatusFile

_TIDY_AFTER_SECONDS = 60


async def _handle(runtime: Runtime, jobs: JobRunner | None, stream: JsonLineStream) -> None:
    """Serve an executed file or a client of the socket. The first byte tells them apart."""
    if await stream.peek() == relay_frames.HELLO:
        # Only a caller of this kind waits for these.
        from cortexfs.agents.server import agent_file
        from cortexfs.service.relay_server import serve_relay

        await serve_relay(stream, functools.partial(agent_file.execute, runtime, stream.peer()))
    else:
        await serve_connection(runtime, stream)
    if jobs:
        jobs.poll()


def _clean_up(instance: Instance, agent: str) -> None:
    """Remove what lasts only as long as a runtime: its sandboxes' files, and temp copies."""
    remove_leftovers(instance, agent)
    if copies := temp_copies(instance, agent):
        from cortexfs.copies.making import remove_quietly  # It loads SQLite.

        remove_quietly(copies)


async def _tidy_later(instance: Instance, agent: str) -> None:
    await trio.sleep(_TIDY_AFTER_SECONDS)  # Whoever has woken us comes first.
    from cortexfs.agents.server.tidying import keep_tidy

    await keep_tidy(instance, agent)


async def _serve(target: ChatTarget, status_file: StatusFile) -> None:
    async with trio.open_nursery() as nursery:
        runtime = Runtime(target, status_file, nursery)
        jobs = JobRunner(runtime, target.agent) if target.agent else None
        if jobs:
            jobs.poll()
            nursery.start_soon(_tidy_later, target.instance, target.name)
        await serve(functools.partial(_handle, runtime, jobs), runtime.idle_timer)
        nursery.cancel_scope.cancel()


async def main(key: str) -> None:
    instance = locate()
    if not (path := sockets.read_wanted(instance).get(key)):
        raise CtxError("ENOENT", f"no agent or model has the socket {key}")
    target, status_file = ChatTarget(instance, path), StatusFile(instance.status_folder(), key)
    if target.agent:
        _clean_up(instance, target.name)
    try:
        await _serve(target, status_file)
    finally:
        if target.agent:
            _clean_up(instance, target.name)
