"""The runtime's side of the secret proxy: handing connections over, and judging requests."""

import socket
import struct
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import Destination
from cortexfs.agents.execution.network_gate import NetworkGate, SecretUse
from cortexfs.network import secret_store
from cortexfs.network.secret_frames import (
    MAX_PACKET,
    Handover,
    Problem,
    RequestSeen,
    RequestVerdict,
)
from cortexfs.network.tunnel import Socket
from cortexfs.sandbox.monitor import Note
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.toolchains.certificates import SERVERS_BUNDLE

_decode = msgspec.json.Decoder(RequestSeen | Problem).decode


async def _send(channel: Socket, frame: object, sockets: Sequence[Socket] = ()) -> None:
    fds = struct.pack(f"{len(sockets)}i", *(passed.fileno() for passed in sockets))
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, fds)] if fds else []
    await channel.sendmsg([msgspec.json.encode(frame)], rights)


def _shut_down(connection: Socket) -> None:
    """End a connection for the proxy too, which has a descriptor of its own."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class SecretConnections:
    """Serves one sandbox's connections to the hosts of its secrets. Its listeners own it.

    The proxy's process starts at the first such connection, and ends with the sandbox.
    """

    def __init__(self, sandbox: Sandbox, gate: NetworkGate, nursery: trio.Nursery) -> None:
        self._sandbox, self._gate, self._nursery = sandbox, gate, nursery
        self._control: Socket | None = None
        self._lock = trio.StrictFIFOLock()

    async def _keep_proxy(self, task_status: trio.TaskStatus[Socket]) -> None:
        ours, theirs = trio.socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [sys.executable, "-I", "-m", "cortexfs.network.secret_proxy"]
        command.append(secret_store.folder_of(self._sandbox.instance))
        command.append(f"{self._sandbox.spec.folder}/{SERVERS_BUNDLE}")
        with ours:
            with theirs:
                # It dies with the thread that has started it, so that must be this one.
                process = subprocess.Popen(command, stdin=theirs.fileno(), cwd="/")
            try:
                task_status.started(ours)
                await ours.recv(1)  # It says nothing here, so this waits for its end.
            except OSError:
                pass
            finally:
                self._control = None
                process.kill()
                process.wait()

    async def _hand_over(self, given: Handover, client: Socket, channel: Socket) -> None:
        async with self._lock:
            if not self._control:
                self._control = await self._nursery.start(self._keep_proxy)
            assert self._control
            await _send(self._control, given, [client, channel])

    async def _answer(self, use: SecretUse, seen: RequestSeen, channel: Socket) -> Socket | None:
        """Judge one request. Returns the connection that was opened for it, if one was."""
        try:
            name = await use.check(seen)
            server = None if seen.has_server else await use.dial()
        except CtxError as error:
            status = 403 if error.code == "EACCES" else 502
            await _send(channel, RequestVerdict(status=status, reason=str(error)))
            return None
        try:
            await _send(channel, RequestVerdict(name), [server] if server else [])
        except BaseException:
            if server:
                server.close()
            raise
        return server

    async def serve(self, destination: Destination, client: Socket, received: bytes) -> None:
        """Have the proxy serve a client, until either ends or the secret's rule is revoked."""
        authority = self._sandbox.spec.authority
        assert authority
        given = Handover(*destination, *authority.certificate_for(destination), received)
        channel, theirs = trio.socket.socketpair(type=socket.SOCK_SEQPACKET)
        server: Socket | None = None
        try:
            with channel, self._gate.using_secret(destination) as use:
                with theirs:
                    await self._hand_over(given, client, theirs)
                while data := await channel.recv(MAX_PACKET):
                    if isinstance(frame := _decode(data), Problem):
                        self._sandbox.on_note(Note(frame.text))
                    elif opened := await self._answer(use, frame, channel):
                        if server:
                            server.close()
                        server = opened
        finally:
            _shut_down(client)
            if server:
                _shut_down(server)
                server.close()
