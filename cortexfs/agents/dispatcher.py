"""The dispatcher of an agent's or a model's socket. Its argument is the socket's key."""

import functools
import os
import sys

import trio

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.errors import CtxError
from cortexfs.client.objects import Object
from cortexfs.host.identity import Identity
from cortexfs.service import cgroups, sockets
from cortexfs.service.activation import IdleTimer, passed_sockets, run_service
from cortexfs.service.dispatcher import Dispatcher, RunAs, child_starter
from cortexfs.service.instance import Instance
from cortexfs.service.lifecycle import instance_from

_EXECUTE, _WRITE = 5, 2


def _denied(cause: str, remedy: str = "") -> CtxError:
    return CtxError("EACCES", cause, remedy)


def _run_as(instance: Instance, path: str, caller: Identity) -> RunAs:
    """Return the identity that the runtime runs as for this caller, or raise to refuse them."""
    # A model's conversation runs as its caller, whose own rights then decide. So root
    # never looks below home/, where users can make links.
    if not path.startswith("agent/") or os.getuid() != 0:
        return RunAs(caller)
    agent = Object("agent", f"{instance.root}/{path}")
    folder = os.lstat(agent.folder)
    if not caller.has_permission(folder, _EXECUTE):
        raise _denied(f"you may not run {agent.name}", "its owner can allow that with chmod")
    uid, gid = agent.read(AgentFile.uid), agent.read(AgentFile.gid)
    groups = agent.read(AgentFile.groups)
    named = uid, gid, groups
    identity = caller
    if uid not in (None, caller.uid):
        # Whoever calls it has that user's rights and sees its sessions. Those who may edit the
        # agent could do as much anyway.
        if not caller.has_permission(folder, _WRITE) or uid == 0:
            raise _denied(
                f"{agent.name} runs as uid {uid}, so only those who may edit it may call it",
                f"make a copy that runs as you: ctx agent new NAME --from {agent.name}",
            )
        identity = Identity.of_user(uid)
    asked = {gid, *groups} - {None}
    if folder.st_uid != 0 and not asked <= {identity.gid, *identity.groups}:
        raise _denied(f"{agent.name} names a group that uid {identity.uid} is not in")
    gid = identity.gid if gid is None else gid
    return RunAs(Identity(identity.uid, gid, groups or identity.groups), named)


async def _dispatch(key: str, instance: Instance) -> None:
    def choose_identity(caller: Identity) -> RunAs:
        if not (path := sockets.read_wanted(instance).get(key)):
            raise CtxError("ENOENT", "that agent or model has been removed")
        return _run_as(instance, path, caller)

    cgroups.claim(instance)
    idle_timer = IdleTimer(lambda: 0)
    dispatcher = Dispatcher(
        instance,
        idle_timer,
        child_starter(instance, "cortexfs.agents.main", [key]),
        choose_identity,
        key,
    )
    async with trio.open_nursery() as nursery:
        await idle_timer.run(functools.partial(dispatcher.serve, passed_sockets()[0], nursery))


def main() -> None:
    name = sys.argv[1]
    run_service(
        f"dispatcher of {name}", functools.partial(_dispatch, name, instance_from(sys.argv[2:]))
    )


if __name__ == "__main__":
    main()
