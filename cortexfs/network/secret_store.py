"""The credentials that the proxy adds to a sandbox's requests, in private files outside the mount.

A file has two lines: the secret's settings, and then its source. One file keeps a value together
with the only hosts that it is for. Only the secret proxy reads the second line.

A stored command runs in the user's home. Its PATH is the user's, without the project's folders and
any venv, which an agent could write.
"""

import base64
import os
import re
import subprocess
from contextlib import suppress

import msgspec

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.hosts import Destination, parse_destination
from cortexfs.abi.limits import KIB
from cortexfs.abi.names import check_name, is_name
from cortexfs.host import files
from cortexfs.service.instance import Instance, user_home

DEFAULT_HEADER = "Authorization: Bearer {}"
_MAX_VALUE = 16 * KIB
_COMMAND_SECONDS = 60


class SecretSettings(msgspec.Struct, frozen=True):
    """All about a secret but its value."""

    name: str
    hosts: tuple[str, ...]
    """Each is HOST, for its port 443, or HOST:PORT."""
    variables: tuple[str, ...] = ()
    """These hold a stand-in inside the sandbox."""
    header: str = DEFAULT_HEADER
    basic_user: str | None = None
    """If set, the value is this user's password, and `header` is not used."""
    git_user: str | None = None
    """The same for git's requests alone, as GitHub and GitLab take no bearer token there."""
    has_command: bool = False

    @property
    def stand_in(self) -> str:
        return f"cortexfs-stand-in-for-{self.name}"

    def destinations(self) -> list[Destination]:
        named = map(parse_destination, self.hosts)
        return [host._replace(port=host.port or 443) for host in named]

    def covers(self, destination: Destination) -> bool:
        return destination in self.destinations()

    def header_for(self, value: str, *, is_git: bool = False) -> tuple[str, str]:
        user = self.git_user if is_git and self.git_user is not None else self.basic_user
        if user is not None:
            return "Authorization", f"Basic {base64.b64encode(f'{user}:{value}'.encode()).decode()}"
        name, _, text = self.header.partition(": ")
        return name, text.replace("{}", value, 1)


class SecretSource(msgspec.Struct, frozen=True):
    """A value, or a command that prints it. Its repr omits both."""

    value: str = ""
    command: str = ""
    search_path: str = ""
    """The command's PATH."""

    def __repr__(self) -> str:
        return "SecretSource()"

    def read(self, variables: dict[str, str]) -> str:
        """Return the value. No error quotes the command or its output, as an agent may see it."""
        if not self.command:
            return self.value
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", self.command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                cwd=user_home(),
                env=variables | {"PATH": self.search_path},
                timeout=_COMMAND_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise CtxError(
                "ETIMEDOUT", f"its command took over {_COMMAND_SECONDS} seconds"
            ) from None
        if done.returncode:
            raise CtxError("EIO", f"its command exited with status {done.returncode}")
        return check_value(done.stdout[: 2 * _MAX_VALUE].decode("utf-8-sig", "replace").strip())


def check_value(value: str) -> str:
    if not value:
        raise invalid("the secret is empty", "pipe it in, or type it at the prompt")
    if len(value) > _MAX_VALUE or re.search("[\x00-\x1f\x7f\ufffd]", value):
        raise invalid("a secret is one line of UTF-8 text, up to 16 KiB", "give the token alone")
    return value


def folder_of(instance: Instance) -> str:
    return f"{instance.private()}/proxy-secrets"


def _damaged(name: str) -> CtxError:
    return CtxError(
        "EIO", f"the secret {name} is damaged", f"store it again: ctx secret add {name}"
    )


def save(instance: Instance, settings: SecretSettings, source: SecretSource) -> None:
    os.makedirs(folder := folder_of(instance), 0o700, exist_ok=True)
    data = b"".join(msgspec.json.encode(part) + b"\n" for part in (settings, source))
    files.replace(f"{folder}/{check_name(settings.name, 'secret')}", data, durable=True, mode=0o600)


def settings_of(instance: Instance, name: str) -> SecretSettings | None:
    try:
        # Without a buffer, the value does not even pass through this process's memory.
        with open(f"{folder_of(instance)}/{check_name(name, 'secret')}", "rb", buffering=0) as file:
            return msgspec.json.decode(file.readline(), type=SecretSettings)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise _damaged(name) from None


def names(instance: Instance) -> list[str]:
    return list(filter(is_name, files.visible_names(folder_of(instance))))


def covering(instance: Instance, destination: Destination) -> list[SecretSettings]:
    """Return the secrets that are for this host and port."""
    found = []
    for name in names(instance):
        with suppress(CtxError):  # `ctx secret ls` reports one that is damaged.
            if (settings := settings_of(instance, name)) and settings.covers(destination):
                found.append(settings)
    return found


def load(folder: str, name: str) -> tuple[SecretSettings, SecretSource]:
    try:
        with open(f"{folder}/{name}", "rb") as file:
            settings = msgspec.json.decode(file.readline(), type=SecretSettings)
            return settings, msgspec.json.decode(file.readline(), type=SecretSource)
    except FileNotFoundError:
        raise CtxError("ENOENT", "it has been removed") from None
    except msgspec.DecodeError:
        raise _damaged(name) from None


def remove(instance: Instance, name: str) -> None:
    try:
        os.unlink(f"{folder_of(instance)}/{check_name(name, 'secret')}")
    except FileNotFoundError:
        raise CtxError("ENOENT", f"there is no secret {name}", "list them: ctx secret ls") from None
