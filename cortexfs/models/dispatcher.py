"""Accept connections to the gateway as root, and pass each to a gateway that runs as the caller.

In a shared instance this process also starts the one provider proxy that serves all users, and
answers that proxy's requests for keys.
"""

import functools
import pwd
import socket
import sys
from contextlib import suppress

import msgspec
import trio

from cortexfs.abi.events import Error
from cortexfs.host import own_process
from cortexfs.host.identity import Identity
from cortexfs.models.shared import key_broker
from cortexfs.service import sockets
from cortexfs.service.activation import IdleTimer, passed_sockets, report, run_service
from cortexfs.service.dispatcher import Dispatcher, RunAs, child_starter
from cortexfs.service.instance import Instance
from cortexfs.service.json_stream import DISCONNECTED, JsonLineStream
from cortexfs.service.lifecycle import instance_from

_NOBODY = 65534


def _proxy_identity() -> Identity:
    """Return the account for the proxy, which the package creates.

    No user who may call a model can run as that account.
    """
    try:
        return Identity.of_user(pwd.getpwnam("cortexfs").pw_uid)
    except KeyError:
        return Identity(_NOBODY, _NOBODY)


async def _answer_key_requests(instance: Instance, stream: JsonLineStream) -> None:
    with suppress(*DISCONNECTED):
        while line := await stream.line():
            answer: key_broker.KeyGrant | Error
            try:
                request = msgspec.json.decode(line, type=key_broker.KeyRequest)
                answer = key_broker.grant_key(instance, request)
            except Exception as error:
                answer = Error.of(report(error))
            await stream.send(answer)


async def _run_proxy(instance: Instance, connection: socket.socket, identity: Identity) -> int:
    ours, theirs = socket.socketpair()
    stream = JsonLineStream.of(ours)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_answer_key_requests, instance, stream)
            start = child_starter(instance, "cortexfs.models.shared.proxy", [], [theirs])
            status = await start(connection, identity)
            nursery.cancel_scope.cancel()
    finally:
        theirs.close()
        await stream.aclose()
    return status


async def _dispatch(instance: Instance) -> None:
    own_process.keep_memory_private()
    idle_timer = IdleTimer(lambda: 0)
    start_gateway = child_starter(instance, "cortexfs.models.gateway", [])
    users = Dispatcher(instance, idle_timer, start_gateway, RunAs)
    listeners = {users: passed_sockets()[0]}
    if instance.shared:
        run_as, start = RunAs(_proxy_identity()), functools.partial(_run_proxy, instance)
        proxy = Dispatcher(instance, idle_timer, start, lambda caller: run_as)
        listener = sockets.listen(key_broker.proxy_socket(instance), 0o666)
        listeners[proxy] = trio.socket.from_stdlib_socket(listener)

    async def accept_work() -> None:
        async with trio.open_nursery() as dispatchers:
            for dispatcher, source in listeners.items():
                dispatchers.start_soon(dispatcher.serve, source, children)

    async with trio.open_nursery() as children:
        await idle_timer.run(accept_work)


def main() -> None:
    instance = instance_from(sys.argv[1:])
    run_service("dispatcher of the gateway", lambda: _dispatch(instance))


if __name__ == "__main__":
    main()
