"""The policy check on a sandbox's connections: it asks, refuses, dials, logs and revokes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import WEB_PORTS, Destination
from cortexfs.abi.policy import Right, network_right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.network import dial
from cortexfs.network.dial import Route
from cortexfs.sandbox.monitor import Note

# Takes the missing right and what to show of it. If the user agrees, it grants the right.
Asker = Callable[[Right, dict[str, Any]], Awaitable[None]]


class _Tunnel(NamedTuple):
    scope: trio.CancelScope
    needs: list[Right]
    allowed_once: set[Right]
    """What the user allowed for the call that opened it. It may stay open after that call."""


def _rule_for(destination: Destination) -> Right:
    """Return the right to suggest: for a web port, the one that names only the host."""
    is_web = destination.port in WEB_PORTS and destination.host != "default"
    return network_right(destination._replace(port=0) if is_web else destination)


class NetworkGate:
    """Decides the connections of one session. Its `SessionSandbox` owns it.

    Policy is read for each connection, so a new rule needs no restart of the sandbox.
    """

    def __init__(self, agent: AgentDefinition, on_note: Callable[[Note], None]) -> None:
        self.variables: dict[str, str] = {}
        """The caller's variables, which may name the host's own proxy."""
        self._agent = agent
        self._on_note = on_note
        self._tunnels: list[_Tunnel] = []
        self._ask: Asker | None = None
        self._asked: set[Right] = set()
        self._one_question = trio.StrictFIFOLock()
        self._question = trio.CancelScope()

    @contextmanager
    def asking(self, ask: Asker | None) -> Iterator[None]:
        """For the time of one call, put each host that has no rule to the user, once."""
        self._ask, self._asked = ask, set()
        try:
            yield
        finally:
            self._ask = None
            self._question.cancel()

    async def _require(self, destination: Destination, tunnel: _Tunnel, name: str = "") -> None:
        """Raise unless the agent may connect. `name` is the host that resolved to this address."""
        needed, rule = network_right(destination), _rule_for(destination)
        self._agent.grants.refresh()
        if self._agent.refusal(needed):
            async with self._one_question:
                if self._ask and rule not in self._asked:
                    self._asked.add(rule)
                    shown = {"host": destination.host, "port": destination.port}
                    # The user's answer cannot add to the policy of an ancestor.
                    if not self._agent.permissions(also={rule}).refusal(needed):
                        with trio.CancelScope() as self._question:
                            await self._ask(rule, shown | ({"resolved_from": name} if name else {}))
        if refusal := self._agent.refusal(needed):
            what = f"{name}, whose address {destination} is not public," if name else destination
            self._on_note(Note(f"the connection to {what} was refused", rule))
            remedy = (self._agent.refusal(rule) or refusal).remedy
            raise CtxError("EACCES", f"CortexFS refused {destination}; {remedy}")
        tunnel.needs.append(needed)
        tunnel.allowed_once.update(self._agent.grants.for_call)

    async def _checked_addresses(self, destination: Destination, tunnel: _Tunnel) -> list[str]:
        """Resolve once, and keep the addresses that are public or that a rule names."""
        addresses = await dial.resolve(destination)
        if destination.address or destination.is_loopback:
            return addresses
        if public := [address for address in addresses if dial.is_public(address)]:
            return public
        found = [Destination(address, destination.port) for address in addresses]
        named = (local for local in found if not self._agent.refusal(network_right(local)))
        await self._require(chosen := next(named, found[0]), tunnel, destination.host)
        return [chosen.host]

    @asynccontextmanager
    async def connect(self, destination: Destination, plain: bool = False) -> AsyncIterator[Route]:
        """Connect if policy allows. The body is cancelled when a rule that it needs is revoked."""
        tunnel = _Tunnel(trio.CancelScope(), [], set())
        await self._require(destination, tunnel)
        self._tunnels.append(tunnel)
        try:
            try:
                addresses = partial(self._checked_addresses, destination, tunnel)
                route = await dial.route_to(destination, plain, self.variables, addresses)
            except (OSError, ValueError) as error:
                cause = f"cannot reach {destination}: {getattr(error, 'strerror', 0) or error}"
                self._agent.log(f"connection failed: {cause}")
                self._on_note(Note(f"the host {cause}"))
                raise CtxError("ECONNREFUSED", cause) from None
            with route.socket, tunnel.scope:
                self._agent.log(f"connected: {destination} via {route.socket.getpeername()[0]}")
                yield route
        finally:
            self._tunnels.remove(tunnel)

    def close_revoked(self) -> None:
        """Close each connection that policy no longer allows."""
        try:
            self._agent.grants.refresh()
        except OSError:
            self._agent.grants.for_session = set()
        for tunnel in self._tunnels:
            try:
                permissions = self._agent.permissions(also=tunnel.allowed_once)
                revoked = any(map(permissions.refusal, tunnel.needs))
            except (CtxError, OSError):
                revoked = True
            if revoked:
                tunnel.scope.cancel()
