"""What a sandbox has in place of its secrets: stand-ins, and git's way to their hosts."""

from collections.abc import Iterator

from cortexfs.abi.hosts import Destination
from cortexfs.sandbox.spec import SandboxSpec


def _git_rewrites(host: Destination) -> Iterator[tuple[str, str]]:
    """An ssh key would open every host, so a remote over ssh goes over https instead."""
    key, name = f"url.https://{str(host).removesuffix(':443')}/.insteadOf", host._replace(port=0)
    for start in (f"git@{name}:", f"ssh://git@{name}/", f"ssh://git@{name}:22/", f"ssh://{name}/"):
        yield key, start


def add(spec: SandboxSpec) -> None:
    if not spec.policy.secrets:
        return
    rewrites: dict[tuple[str, str], None] = {}
    for secret in spec.policy.secrets:
        spec.environment |= dict.fromkeys(secret.variables, secret.stand_in)
        for host in secret.hosts:
            rewrites |= dict.fromkeys(_git_rewrites(host))
    for number, (key, value) in enumerate(rewrites):
        spec.environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    spec.environment["GIT_CONFIG_COUNT"] = str(len(rewrites))
    # npm's audit is a POST, about which every installation would ask.
    spec.environment["npm_config_audit"] = "false"
    spec.environment |= {"GH_NO_UPDATE_NOTIFIER": "1", "GLAB_CHECK_UPDATE": "false"}
    # The user's own provider would look in a keyring, and cargo then sends no request at all.
    spec.environment["CARGO_REGISTRY_GLOBAL_CREDENTIAL_PROVIDERS"] = "cargo:token"
