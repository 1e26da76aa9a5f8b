"""The policy check on a sandbox's connections: it asks, refuses, dials, logs and revokes."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import WEB_PORTS, Destination
from cortexfs.abi.policy import Right, network_right
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.network import dial, secret_store
from cortexfs.network.dial import Route
from cortexfs.network.secret_frames import RequestSeen
from cortexfs.network.tunnel import Socket
from cortexfs.sandbox.monitor import Note

# Takes the missing right and what to show of it. If the user agrees, it grants the right.
Asker = Callable[[Right, dict[str, Any]], Awaitable[None]]
_Resolver = Callable[[], Awaitable[list[str]]]

_MAX_REACHED = 20
_RETRY_SECONDS = 20


class _Tunnel(NamedTuple):
    scope: trio.CancelScope
    needs: list[Right]
    allowed_once: set[Right]
    """What the user allowed for the call that opened it. It may stay open after that call."""


class SecretUse(NamedTuple):
    """What the secret proxy needs for one connection. Both raise CtxError."""

    check: Callable[[RequestSeen], Awaitable[str]]
    """Returns the name of the secret that a request may have."""
    dial: Callable[[], Awaitable[Socket]]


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
        self._is_in_call = False
        self._last_told: tuple[Right, float] | None = None
        self._one_question = trio.StrictFIFOLock()
        self._question = trio.CancelScope()
        self.reached: dict[Destination, None] = {}
        """The hosts of the latest connections without a secret, until someone clears this."""

    @contextmanager
    def asking(self, ask: Asker | None) -> Iterator[None]:
        """For the time of one call, put each host that has no rule to the user, once."""
        self._ask, self._asked, self._is_in_call = ask, set(), True
        try:
            yield
        finally:
            self._ask, self._is_in_call = None, False
            self._question.cancel()

    async def _ask_once(self, needed: Right, rule: Right, shown: dict[str, Any]) -> None:
        """If the agent lacks `needed`, ask the user for `rule`, unless this call has already."""
        if self._agent.refusal(needed):
            async with self._one_question:
                if self._ask and rule not in self._asked:
                    self._asked.add(rule)
                    # The user's answer cannot add to the policy of an ancestor.
                    if not self._agent.permissions(also={rule}).refusal(needed):
                        with trio.CancelScope() as self._question:
                            await self._ask(rule, shown)

    def _should_tell(self, rule: Right) -> bool:
        """pip quotes the proxy at each try, and a call's note names the rule in any case."""
        now, last = trio.current_time(), self._last_told
        if self._is_in_call or (last and last[0] == rule and now < last[1] + _RETRY_SECONDS):
            return False
        self._last_told = rule, now
        return True

    def _check(self, needed: Right, rule: Right, tunnel: _Tunnel, what: str, note: str) -> None:
        if refusal := self._agent.refusal(needed):
            self._on_note(Note(note, rule))
            cause = f"CortexFS refused {what}"
            if self._should_tell(rule):
                cause += f"; {(self._agent.refusal(rule) or refusal).remedy}"
            raise CtxError("EACCES", cause)
        if needed not in tunnel.needs:
            tunnel.needs.append(needed)
        tunnel.allowed_once.update(self._agent.grants.for_call)

    def _about_secret(self, destination: Destination) -> str:
        """Name the rule for a secret of that host, which would open it too."""
        for secret in secret_store.covering(self._agent.instance, destination):
            if self._agent.refusal(right := Right("secret", secret.name, "read")):
                return f" (to reach it signed in: ctx policy allow {self._agent.name} {right})"
        return ""

    async def _require(self, destination: Destination, tunnel: _Tunnel, name: str = "") -> None:
        """Raise unless the agent may connect. `name` is the host that resolved to this address."""
        needed, rule = network_right(destination), _rule_for(destination)
        self._agent.grants.refresh()
        shown = {"host": destination.host, "port": destination.port}
        await self._ask_once(needed, rule, shown | ({"resolved_from": name} if name else {}))
        what = f"{name}, whose address {destination} is not public," if name else destination
        hint = self._about_secret(destination) if self._agent.refusal(needed) else ""
        note = f"the connection to {what} was refused{hint}"
        self._check(needed, rule, tunnel, f"{destination}{hint}", note)

    async def _dial(self, destination: Destination, plain: bool, addresses: _Resolver) -> Route:
        try:
            return await dial.route_to(destination, plain, self.variables, addresses)
        except (OSError, ValueError) as error:
            cause = f"cannot reach {destination}: {getattr(error, 'strerror', 0) or error}"
            self._agent.log(f"connection failed: {cause}")
            self._on_note(Note(f"the host {cause}"))
            raise CtxError("ECONNREFUSED", cause) from None

    def secrets_for(self, destination: Destination) -> list[str]:
        """Return the names of that host's secrets with which the agent may read."""
        self._agent.grants.refresh()
        return [s.name for s in self._agent.permissions().secrets() if destination in s.hosts]

    async def _check_request(
        self, destination: Destination, tunnel: _Tunnel, request: RequestSeen
    ) -> str:
        what = one_line(f"{request.method} {destination}{request.path}", 300)
        if not (request.is_tls or destination.is_loopback):
            self._on_note(Note(cause := f"{what} was refused, as a secret is sent only over TLS"))
            raise CtxError("EACCES", cause)
        if not (names := self.secrets_for(destination)):
            raise CtxError("EACCES", f"CortexFS refused {what}, as its secret has been revoked")
        rights = [Right("secret", n, "read" if request.only_reads else "write") for n in names]
        right = next((right for right in rights if not self._agent.refusal(right)), rights[0])
        await self._ask_once(right, right, {"permission": right.permission, "request": what})
        self._check(
            right, right, tunnel, what, f"{what} was refused, since it may change something"
        )
        self._agent.log(f"used the secret {right.name}: {what}")
        return right.name

    @contextmanager
    def using_secret(self, destination: Destination) -> Iterator["SecretUse"]:
        """Judge one connection's requests. The body is cancelled if a rule of theirs is revoked."""
        tunnel = _Tunnel(trio.CancelScope(), [], set())

        async def connect() -> Socket:
            # The server must prove its name before it gets anything, so any address will do.
            route = await self._dial(destination, False, partial(dial.resolve, destination))
            return route.socket

        self._tunnels.append(tunnel)
        try:
            with tunnel.scope:
                yield SecretUse(partial(self._check_request, destination, tunnel), connect)
        finally:
            self._tunnels.remove(tunnel)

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
            addresses = partial(self._checked_addresses, destination, tunnel)
            route = await self._dial(destination, plain, addresses)
            if len(self.reached) < _MAX_REACHED:
                self.reached[destination] = None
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
