"""Forwarding a port of the host's loopback to a server inside a session's sandbox."""

from contextlib import suppress

import trio

from cortexfs.abi.errors import CtxError, explain
from cortexfs.agents.server.viewers import SessionTerminal
from cortexfs.network import dial, tunnel
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.terminal.terminal_frames import STOPPED, Closed, Forward, Forwarding, Unreachable


async def serve(stream: JsonLineStream, terminal: SessionTerminal, op: Forward) -> None:
    """Forward until the client leaves or the user stops the terminal. The sandbox stays up."""
    conversation, sandbox = terminal
    is_reported = False

    async def relay(client: tunnel.Socket) -> None:
        nonlocal is_reported
        try:
            process = await sandbox.ready(restart=False)
            server = await dial.connect(dial.LOOPBACK, op.port, process.sockets.new)
        except (CtxError, OSError) as error:
            if not is_reported:
                is_reported, is_refused = True, isinstance(error, ConnectionRefusedError)
                reason = "nothing listens there" if is_refused else explain(error).cause
                with suppress(*DISCONNECTED):
                    await stream.send(Unreachable(reason))
            return
        is_reported = False
        with server:
            await tunnel.join(client, server)

    try:
        listener = await tunnel.listen(trio.socket.socket(), ("127.0.0.1", op.host_port))
    except OSError as error:
        cause = f"cannot listen on the host's port {op.host_port}: {error.strerror}"
        raise CtxError("EBUSY", cause, "choose another, or leave out --host-port") from None
    url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
    with listener, trio.CancelScope() as held:
        sandbox.hold(stream, held.cancel)
        try:
            await sandbox.ready(restart=False)
            await stream.send(Forwarding(conversation.session.name, url))
            async with trio.open_nursery() as nursery:
                nursery.start_soon(tunnel.serve, listener, relay)
                while await stream.line():
                    pass
                nursery.cancel_scope.cancel()
        finally:
            sandbox.release(stream)
    if held.cancelled_caught:
        await stream.send(Closed(STOPPED))
    await stream.aclose()
