"""Write today's default into each `hide` file that starts with a default of format 1.

`ctx agent new` copies the default, so without this an agent would not get the newer lines. Format 1
had two defaults, and read the older one as standing for the newer.
"""

import sys

from cortexfs.abi.controls import AgentFile
from cortexfs.abi.lines import uncommented
from cortexfs.migrations import stored_tree
from cortexfs.service.instance import Instance

_OLD_PATTERNS = (
    *(".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", ".envrc", ".netrc"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_*_sk"),
    *(".ssh/", ".gnupg/", ".aws/"),
)
_NEWER_PATTERNS = (
    *("*.env", ".env", ".env.*", "!.env.example", "!.env.sample", "!.env.template", "!example.env"),
    *("!sample.env", "!template.env", ".envrc", ".netrc", ".git-credentials", ".pgpass"),
    *(".vault-token", ".terraformrc", "credentials.tfrc.json", "**/.cargo/credentials"),
    *("**/.cargo/credentials.toml", "**/.gem/credentials", "**/.kube/config"),
    *("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "id_*_sk"),
    *(".ssh/", ".gnupg/", ".aws/", ".npmrc", ".yarnrc", ".yarnrc.yml", "bunfig.toml", ".pypirc"),
    *("pip.conf", "gradle.properties", "*.tfvars", "*.tfvars.json", "**/.docker/config.json"),
    "**/.m2/settings.xml",
)
_OLD_HEADINGS = (
    "# Workspace files that the agent cannot read, in the syntax of .gitignore.",
    "# These are masked only if they hold a credential.",
)


def _converted(text: str) -> str:
    """Return the text with the old default replaced. The user's comments and lines follow it."""
    lines = text.removeprefix("\ufeff").split("\n")
    numbers = [number for number, line in enumerate(lines) if uncommented(line)]
    for patterns in (_OLD_PATTERNS, _NEWER_PATTERNS):
        first = numbers[: len(patterns)]
        if tuple(uncommented(lines[number]) for number in first) == patterns:
            own = (line for at, line in enumerate(lines) if at not in first)
            return AgentFile.hide.default + "\n".join(x for x in own if x not in _OLD_HEADINGS)
    return text


def migrate(instance: Instance) -> None:
    for path in stored_tree.find_files(instance, "agent/*/hide"):
        try:
            with open(path, "rb") as file:
                text = file.read().decode(errors="surrogateescape")
            if (converted := _converted(text)) != text:
                stored_tree.rewrite(instance, path, converted.encode(errors="surrogateescape"))
        except PermissionError:
            print(f"{path} cannot be changed, and may hide too little", file=sys.stderr)
