"""Host names and ports, as network rules and the proxy's requests give them."""

import ipaddress
from typing import NamedTuple

from cortexfs.abi.errors import invalid
from cortexfs.abi.patterns import lazy_pattern

WEB_PORTS = (80, 443)

_LABEL = r"[a-z0-9_]([a-z0-9_-]{0,61}[a-z0-9_])?"
# The last label starts with a letter, since a resolver reads 0x7f.1 and 2130706433 as addresses.
_NAME = lazy_pattern(rf"({_LABEL}\.)*(?=[a-z]){_LABEL}")
_AUTHORITY = lazy_pattern(r"(\[[0-9A-Fa-f:.]+\]|[^:\[\]]+)(?::([0-9]{1,5}))?")


class Destination(NamedTuple):
    """A host in its one canonical spelling, and a port. Port 0 stands for both web ports."""

    host: str
    port: int = 0

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        """The host as an address, or None if it is a name."""
        try:
            return ipaddress.ip_address(self.host)
        except ValueError:
            return None

    @property
    def is_loopback(self) -> bool:
        return address.is_loopback if (address := self.address) else self.host == "localhost"


def parse_destination(text: str) -> Destination:
    """Parse HOST or HOST:PORT, where HOST is a name, an IPv4 address or [an IPv6 address]."""
    usage = "write HOST or HOST:PORT, such as example.org, localhost:5432 or [::1]:8080"
    if not text.isascii():
        raise invalid(f"the host {text[:80]!r} is not ASCII", "write its xn-- form")
    if "/" in text or not (match := _AUTHORITY.fullmatch(text)):
        raise invalid(f"{text[:80]!r} is not a host", f"{usage}, with no scheme or path")
    if match[2] and not 0 < int(match[2]) < 65536:
        raise invalid(f"{match[2]} is not a port", "use one from 1 to 65535")
    found = Destination(match[1].strip("[]").lower().removesuffix("."), int(match[2] or 0))
    if address := found.address:
        return found._replace(host=str(getattr(address, "ipv4_mapped", None) or address))
    if match[1][0] == "[" or len(found.host) > 253 or not _NAME.fullmatch(found.host):
        raise invalid(f"{text[:80]!r} is not a host", usage)
    return found
