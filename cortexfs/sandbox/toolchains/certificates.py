"""One bundle of all the certificate authorities that the caller trusts.

Each client has a variable of its own, and several ignore the system's store, so all point at it.
"""

import os
import re
import shutil
from collections.abc import Iterable
from functools import lru_cache

from cortexfs.abi.limits import MIB
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host import files
from cortexfs.host.files import entries, read_head
from cortexfs.sandbox.spec import Bind, File, SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView

BUNDLE = "/run/cortexfs/ca-bundle.pem"
# In the sandbox's folder on the host: the authorities by which the secret proxy verifies servers.
SERVERS_BUNDLE = "servers.pem"
_JAVA_STORE = "/run/cortexfs/ca-bundle.p12"
NAMES_CERTIFICATES = lazy_pattern(
    r"(?!.*CLIENT).*(_CERTS?(_FILE|_DIR)?|CA_BUNDLE|CAINFO|CAFILE|SSL_ROOTS_FILE_PATH)",
    re.IGNORECASE,
)
_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    "CARGO_HTTP_CAINFO",
)
_SYSTEM_STORES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
_SYSTEM_FOLDER = "/etc/ssl/certs"
# Only these blocks are copied, since a private key may be in the same file.
_CERTIFICATE = lazy_pattern(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")


@lru_cache(16)
def _blocks_of(path: str, version: object) -> list[str]:
    # A file may be in the workspace, and of any size.
    return _CERTIFICATE.findall(read_head(path, 4 * MIB))


def _certificates_in(paths: Iterable[str]) -> list[str]:
    present = filter(os.path.isfile, paths)
    return [found for path in present for found in _blocks_of(path, files.version(path))]


def _add_authority(spec: SandboxSpec, found: list[str], for_servers: list[str]) -> None:
    from cortexfs.sandbox import authority  # It is slow to import, and most have no secret.

    spec.authority = authority.SandboxAuthority()
    found.append(spec.authority.pem.strip())
    # Where a user's settings name a file of their own, it would replace the bundle.
    spec.environment |= dict.fromkeys(("npm_config_cafile", "AWS_CA_BUNDLE", "DENO_CERT"), BUNDLE)
    with open(f"{spec.folder}/{SERVERS_BUNDLE}", "w") as file:
        file.write("\n".join(dict.fromkeys(for_servers)) + "\n")
    if shutil.which("java", path=spec.environment["PATH"]):
        with open(f"{spec.folder}/ca-bundle.p12", "wb") as store:
            store.write(authority.java_trust_store(list(dict.fromkeys(found))))
        spec.steps.append(Bind(store.name, _JAVA_STORE, own=True))
        for name in ("MAVEN_OPTS", "GRADLE_OPTS"):
            options = f"{spec.environment.get(name, '')} -Djavax.net.ssl.trustStore={_JAVA_STORE}"
            spec.environment[name] = options.strip()


def add(spec: SandboxSpec, view: HostView, settings: dict[str, str]) -> None:
    """Show the system's authorities, with those in the files that `settings` name."""
    named = {name: path for name, path in settings.items() if NAMES_CERTIFICATES.fullmatch(name)}
    paths = [*_SYSTEM_STORES]
    for path in (path for value in named.values() for path in value.split(":")):
        paths += [path] if path == _SYSTEM_FOLDER else [path, *(e.path for e in entries(path))]
    reals = list(dict.fromkeys(view.trace(path)[0] for path in paths if path[:1] == "/"))
    found = _certificates_in(reals)
    if spec.policy.secrets:
        # An agent must have no say in which server gets a secret.
        if own := os.environ.get("SSL_CERT_FILE"):
            reals.append(view.trace(own)[0])
        trusted = (real for real in reals if not view.is_writable(real))
        _add_authority(spec, found, _certificates_in(trusted))
    if found:
        spec.steps.append(File("\n".join(dict.fromkeys(found)) + "\n", BUNDLE))
        others = (name for name in named if name in spec.session.variables and name[-4:] != "_DIR")
        spec.environment |= dict.fromkeys((*_VARIABLES, *others), BUNDLE)
        # Node reads this file at every start, which then takes more than twice as long.
        if spec.policy.secrets or set(named.values()) - {*_SYSTEM_STORES, _SYSTEM_FOLDER}:
            spec.environment["NODE_EXTRA_CA_CERTS"] = BUNDLE
