"""One bundle of all the certificate authorities that the caller trusts.

Each client has a variable of its own, and several ignore the system's store, so all point at it.
"""

import os
import re

from cortexfs.abi.limits import MIB
from cortexfs.host.files import entries, read_head
from cortexfs.sandbox.spec import SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView

BUNDLE = "/run/cortexfs/ca-bundle.pem"
NAMES_CERTIFICATES = re.compile(
    r"(?!.*CLIENT).*(_CERTS?(_FILE|_DIR)?|CA_BUNDLE|CAINFO|CAFILE|SSL_ROOTS_FILE_PATH)",
    re.IGNORECASE,
)
_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)
_SYSTEM_STORES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
# Only these blocks are copied, since a private key may be in the same file.
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


def add(spec: SandboxSpec, view: HostView, settings: dict[str, str]) -> None:
    """Show the system's authorities, with those in the files that `settings` name."""
    named = {name: path for name, path in settings.items() if NAMES_CERTIFICATES.fullmatch(name)}
    paths = [*_SYSTEM_STORES]
    for path in (path for value in named.values() for path in value.split(":")):
        paths += [path] if path == "/etc/ssl/certs" else [path, *(e.path for e in entries(path))]
    found: list[str] = []
    for real in dict.fromkeys(view.trace(path)[0] for path in paths if path[:1] == "/"):
        if os.path.isfile(real):  # It may be in the workspace, and of any size.
            found += _CERTIFICATE.findall(read_head(real, 4 * MIB))
    if found:
        spec.generate("ca-bundle.pem", "\n".join(dict.fromkeys(found)) + "\n", BUNDLE)
        own = (name for name in named if name in spec.session.variables and name[-4:] != "_DIR")
        spec.environment |= dict.fromkeys((*_VARIABLES, *own), BUNDLE)
