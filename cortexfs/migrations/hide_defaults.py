"""Write today's default into each `hide` file that starts with the default of format 1.

`ctx agent new` copies the default. Format 1 read its older default as standing for the newer one,
so without this such an agent would see files that were hidden from it.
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
_OLD_HEADING = "# Workspace files that the agent cannot read, in the syntax of .gitignore."


def _converted(text: str) -> str:
    """Return the text with the old default replaced. The user's comments and lines follow it."""
    lines = text.removeprefix("\ufeff").split("\n")
    numbers = [number for number, line in enumerate(lines) if uncommented(line)]
    numbers = numbers[: len(_OLD_PATTERNS)]
    if tuple(uncommented(lines[number]) for number in numbers) != _OLD_PATTERNS:
        return text
    own = [line for at, line in enumerate(lines) if at not in numbers and line != _OLD_HEADING]
    return AgentFile.hide.default + "\n".join(own)


def migrate(instance: Instance) -> None:
    for path in stored_tree.find_files(instance, "agent/*/hide"):
        try:
            with open(path, "rb") as file:
                text = file.read().decode(errors="surrogateescape")
            if (converted := _converted(text)) != text:
                stored_tree.rewrite(instance, path, converted.encode(errors="surrogateescape"))
        except PermissionError:
            print(f"{path} cannot be changed, and may hide too little", file=sys.stderr)
