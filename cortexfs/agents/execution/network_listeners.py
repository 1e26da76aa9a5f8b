"""What the runtime serves on a sandbox's loopback: the proxy, and the host's ports."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import trio

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import WEB_PORTS, Destination, parse_destination
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import NETWORK, Right, network_right
from cortexfs.agents.definition import Permissions
from cortexfs.agents.execution.network_gate import NetworkGate
from cortexfs.network import dial, secret_store, tunnel
from cortexfs.sandbox.monitor import Monitor, Note
from cortexfs.sandbox.process import Sandbox
from cortexfs.sandbox.spec import PROXY_ADDRESS
from cortexfs.sandbox.system_mounts import OFFLINE
from cortexfs.tools.protocol import Result

if TYPE_CHECKING:
    from cortexfs.network.http_proxy import Interceptor

_LOCAL_PORT = lazy_pattern(
    r"(?:localhost|127\.0\.0\.1)\W{1,4}(?:\([^)]{1,40}\), )?(?:port[ =]?)?"
    r"(\d{4,5}|(?:(?<=:)|(?<=port[ =]))\d{2,3})\b",
    re.IGNORECASE,
)
_REFUSED = lazy_pattern(r"Connection refused|ECONNREFUSED|Could(?:n't| not) connect", re.IGNORECASE)
# pip hides the status, and says only that it has found no version.
_NEEDS_LOGIN = lazy_pattern(
    r"\bE401\b|(?:error|status|HTTP|got|code)\W{1,3}(?:\S+ )?401\b|401 Unauthorized|no token found"
    r"|could not read Username|Authentication failed|from versions: none|gh auth login",
    re.IGNORECASE,
)
_FAILURE_COUNTERS = ("AttemptFails", "OutNoRoutes", "NoPorts")


def _local_ports(permissions: Permissions) -> set[Destination]:
    """Return the host's loopback ports that the agent may connect to."""
    # Where the agent itself has the whole network, an ancestor's rules name the ports.
    rights = {rule.right for layer in permissions.layers for rule in layer.rules}
    names = (r.name for r in rights if r.kind == "network" and r != NETWORK)
    local = (named for named in map(parse_destination, names) if named.is_loopback)
    ports = (d._replace(port=port) for d in local for port in ([d.port] if d.port else WEB_PORTS))
    return {port for port in ports if not permissions.refusal(network_right(port))}


def _count_failures(pid: int) -> int:
    """Return how many connections and lookups have failed in a process's network namespace."""
    with suppress(OSError), open(f"/proc/{pid}/net/snmp") as file:
        rows = [line.split() for line in file]
        pairs = (
            pair
            for names, values in zip(rows[::2], rows[1::2], strict=True)
            for pair in zip(names, values, strict=True)
        )
        return sum(int(value) for name, value in pairs if name in _FAILURE_COUNTERS)
    return 0


class NetworkListeners(Monitor):
    """The listeners inside one sandbox that has no network of its own. They end with it."""

    def __init__(self, sandbox: Sandbox, gate: NetworkGate) -> None:
        self._sandbox = sandbox
        self._gate = gate
        self._ports: dict[Destination, tuple[trio.CancelScope, list[tunnel.Socket]]] = {}
        self._failures = 0
        self._lock = trio.Lock()

    async def _listen(self, address: tuple[str, int]) -> tunnel.Socket:
        return await tunnel.listen(
            await self._sandbox.sockets.new(dial.family_of(address[0])), address
        )

    async def start(self, pid: int, nursery: trio.Nursery) -> None:
        self._pid, self._nursery = pid, nursery
        if self._sandbox.policy.secrets:
            from cortexfs.agents.execution.secret_connections import SecretConnections

            self._serve_with_secret = SecretConnections(self._sandbox, self._gate, nursery).serve
        nursery.start_soon(tunnel.serve, await self._listen(PROXY_ADDRESS), self._serve_proxy)

    async def _serve_proxy(self, client: tunnel.Socket) -> None:
        from cortexfs.network import http_proxy  # h11 is slow to import, and most runs are offline.

        await http_proxy.serve(self._gate.connect, client, self._interceptor)

    def _interceptor(self, destination: Destination, plain: bool) -> "Interceptor | None":
        """A plain request to another machine gets no secret, and so needs the rule for its host."""
        if not self._sandbox.policy.secrets or (plain and not destination.is_loopback):
            return None
        if not self._gate.secrets_for(destination):
            return None
        return partial(self._serve_with_secret, destination)

    async def update(self, permissions: Permissions) -> None:
        """Listen on the loopback ports that have a rule, and on those of the user's indexes.

        Clients do not use the proxy for loopback. Without a listener, the gate would never see a
        connection to a local index, and so could neither ask about it nor name its rule.
        """
        wanted = _local_ports(permissions)
        secrets = self._sandbox.policy.secrets
        if with_secret := {host for secret in secrets for host in secret.hosts if host.is_loopback}:
            # `localhost` and its addresses share one listener, which must be the secret's.
            usual = ("localhost", *dial.LOOPBACK)
            taken = {Destination(h, s.port) for s in with_secret if s.host in usual for h in usual}
            wanted = (wanted - taken) | with_secret
        unruled = self._sandbox.index_ports - {port.port for port in wanted} - {PROXY_ADDRESS[1]}
        wanted |= {Destination("localhost", port) for port in unruled}
        if wanted == self._ports.keys():
            return
        async with self._lock:
            for port in self._ports.keys() - wanted:
                scope, listeners = self._ports.pop(port)
                scope.cancel()
                for listener in listeners:  # Another rule may need the address at once.
                    listener.close()
            # Of two rules for one port, `localhost` reaches more.
            for port in sorted(wanted - self._ports.keys(), key=lambda p: p.host != "localhost"):
                # If this were cut off, the port would count as open and never be served.
                with trio.CancelScope(shield=True):
                    await self._open(port)

    async def _open(self, port: Destination) -> None:
        scope, listeners = self._ports[port] = trio.CancelScope(), []
        problems = []
        for address in dial.LOOPBACK if port.host == "localhost" else [port.host]:
            try:
                listeners.append(await self._listen((address, port.port)))
            except OSError as error:
                problems.append(error.strerror or str(error))
        if self._sandbox.stopping:
            for listener in listeners:
                listener.close()
        elif listeners:
            self._nursery.start_soon(self._serve_port, port, listeners, scope)
        elif Destination("localhost", port.port) not in self._ports.keys() - {port}:
            text = f"the host's {port} is reachable only through the proxy: {problems[0]}"
            self._sandbox.on_note(Note(text))

    async def _serve_port(
        self, port: Destination, listeners: list[tunnel.Socket], scope: trio.CancelScope
    ) -> None:
        async def relay(client: tunnel.Socket) -> None:
            with suppress(CtxError):  # The gate has reported it.
                if intercept := self._interceptor(port, False):
                    await intercept(client, b"")
                    return
                async with self._gate.connect(port) as route:
                    await tunnel.join(client, route.socket)

        with scope:
            async with trio.open_nursery() as nursery:
                for listener in listeners:
                    nursery.start_soon(tunnel.serve, listener, relay)

    def after_call(self, result: Result) -> Iterator[Note]:
        """Explain the failures of programs that did not use the proxy, which we cannot see."""
        output = result.content[-8000:]
        reached, self._gate.reached = list(self._gate.reached), {}
        if reached and _NEEDS_LOGIN.search(output):
            yield self._about_login(reached)
        if not (_REFUSED.search(output) or OFFLINE.search(output)):
            return
        # `| tail` hides the status. The kernel's count tells a failure from a file that quotes one.
        before, self._failures = self._failures, _count_failures(self._pid)
        if not result.error and self._failures == before:
            return
        if _REFUSED.search(output) and (match := _LOCAL_PORT.search(output)):
            port = Destination("localhost", int(match[1]))
            if port.port < 65536 and port.port != PROXY_ADDRESS[1]:
                text = f"{port} is the sandbox's own, and not the host's"
                yield Note(text, would_help=network_right(port))
        elif OFFLINE.search(output):
            text = "the command tried a direct connection, and only $https_proxy reaches a host"
            yield Note(text, would_help=NETWORK)

    def _about_login(self, reached: list[Destination]) -> Note:
        """We cannot see a 401 inside a tunnel, so name the hosts that the call has reached."""
        agent = self._sandbox.policy.agent
        for destination in reached:
            for secret in secret_store.covering(self._sandbox.instance, destination):
                text = f"{destination} may need its secret {secret.name}"
                return Note(text, would_help=Right("secret", secret.name, "read"))
        hosts = [str(host).removesuffix(":443") for host in reached[:3]]
        add = f"ctx secret add NAME --host {hosts[0] if len(hosts) == 1 else 'HOST'} --adopt"
        return Note(
            f"logins are kept out of the sandbox; if {' or '.join(hosts)} needs one, the user can"
            f" lend theirs unseen: {add} && ctx policy allow {agent} secret:NAME read"
        )
