"""Store, list and remove the secrets that the proxy adds to agents' requests."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.hosts import parse_destination
from cortexfs.abi.names import check_name
from cortexfs.abi.paths import within
from cortexfs.abi.policy import Right
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client.object_folders import names_in
from cortexfs.host import files
from cortexfs.network import secret_store
from cortexfs.network.secret_store import DEFAULT_HEADER, SecretSettings, SecretSource
from cortexfs.sandbox.workspace_paths import workspace_for
from cortexfs.service.instance import Instance, require

_HEADER = re.compile(r"([A-Za-z0-9!#$%&'*+.^_`|~-]+)(?::[ \t]*([ -~]*))?")
_PLACE = re.compile(r"\{\w*\}|%s")
_OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "expect", "upgrade")
_OWN_VARIABLES = ("PATH", "HOME")


class _Forge(NamedTuple):
    hosts: tuple[str, ...]
    variables: tuple[str, ...]
    """Where its own program looks for a token, of which the first is set inside."""
    git_user: str
    command: str


_FORGES = {
    "github": _Forge(
        ("github.com", "api.github.com", "uploads.github.com", "raw.githubusercontent.com"),
        ("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"),
        "x-access-token",
        "gh auth token --hostname {host}",
    ),
    "gitlab": _Forge(
        ("gitlab.com",), ("GITLAB_TOKEN",), "oauth2", "glab config get token --host {host}"
    ),
}


class AddedSecret(NamedTuple):
    """What has been stored, and where its value is from."""

    settings: SecretSettings
    source: str


class ListedSecret(NamedTuple):
    """A secret without its value."""

    name: str
    hosts: Sequence[str]
    variables: Sequence[str]
    header: str
    source: str
    """`value`, `command`, or `damaged`."""
    agents: Sequence[str]
    """Each is AGENT:PERMISSION."""


def _header_format(text: str) -> str:
    """Read `NAME: TEXT`. The value goes where {} is, or else at the end."""
    if not (found := _HEADER.fullmatch(text.strip())) or found[1].lower() in _OWN_HEADERS:
        raise invalid("--header is not a header's format", "write it like 'X-Api-Key: {}'")
    pattern, count = _PLACE.subn("{}", found[2] or "")
    if count > 1:
        raise invalid("--header has several places for the value", "write {} once")
    return f"{found[1]}: {pattern if count else f'{pattern} {{}}'.strip()}"


def _checked_hosts(hosts: Sequence[str]) -> tuple[str, ...]:
    if not hosts:
        raise invalid("a secret needs the hosts that it is for", "add --host HOST")
    if any("@" in host for host in hosts):  # The usual error would print the password.
        raise invalid("--host takes no user or password", "write HOST or HOST:PORT")
    return tuple(dict.fromkeys(str(parse_destination(host)).removesuffix(":443") for host in hosts))


def _checked_variables(names: Sequence[str]) -> tuple[str, ...]:
    for name in names:
        # Do not print it: a user who typed $NAME has passed the secret itself.
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,127}", name) or name in _OWN_VARIABLES:
            raise invalid("--env needs a variable's name", "name one without $ or a value")
    return tuple(dict.fromkeys(names))


def _trusted_path(instance: Instance) -> str:
    """Return this PATH without the folders of projects, in which an agent could plant a program."""
    project = ""
    with suppress(CtxError):
        project = workspace_for(instance, os.getcwd())

    def is_trusted(folder: str) -> bool:
        # A link in the project may lead out of it today, and an agent can change that.
        steps = (Path(folder), *Path(folder).parents)
        is_own = project and any(within(os.path.realpath(step), project) for step in steps)
        is_packages = "node_modules" in folder or os.path.exists(f"{folder}/../pyvenv.cfg")
        return folder.startswith("/") and not (is_own or is_packages)

    return ":".join(filter(is_trusted, os.get_exec_path()))


def _working_command(instance: Instance, command: str) -> SecretSource:
    """Try the command as the proxy will run it: without a token from this shell's variables."""
    source = SecretSource(command=command, search_path=_trusted_path(instance))
    tokens = {name for forge in _FORGES.values() for name in forge.variables}
    try:
        source.read({name: value for name, value in os.environ.items() if name not in tokens})
    except CtxError as error:
        remedy = "it runs in your home, without the programs of this project or a venv"
        raise CtxError(error.code, f"nothing was stored: {error.cause}", remedy) from None
    return source


def _of_forge(instance: Instance, forge: _Forge, host: str) -> tuple[SecretSource, str] | None:
    command = forge.command.format(host=host)
    if shutil.which(command.split()[0]):
        with suppress(CtxError):
            return _working_command(instance, command), f"what `{command}` prints"
    # As in gh, github.com's token and that of another server are never taken for each other.
    is_public = host in forge.hosts or host.endswith(".ghe.com")
    for name in forge.variables[:2] if is_public else forge.variables[-1:]:
        if value := os.environ.get(name, "").strip():
            return SecretSource(secret_store.check_value(value)), f"the value of {name}"
    return None


def _adopted(settings: SecretSettings) -> tuple[SecretSettings, SecretSource, str]:
    from cortexfs.operations.logins import find_login

    if not (login := next(filter(None, map(find_login, settings.destinations())), None)):
        cause = f"pip, uv, npm, cargo, git and ~/.netrc have no login for {settings.hosts[0]}"
        raise CtxError("ENOENT", cause, "leave out --adopt, and pipe the token in")
    variables = tuple(dict.fromkeys(settings.variables + login.variables))
    settings = replace(settings, basic_user=login.user, header=login.header, variables=variables)
    return settings, SecretSource(secret_store.check_value(login.value)), f"from {login.source}"


def add_secret(
    name: str,
    hosts: Sequence[str] = (),
    *,
    variables: Sequence[str] = (),
    header: str | None = None,
    basic_user: str | None = None,
    command: str = "",
    adopt: bool = False,
    value: str = "",
    ask_value: Callable[[], str] = str,
) -> AddedSecret:
    """Store a secret. With only its name, one that exists keeps its settings and gets a new value.

    It is `value`, what `command` prints, or with `adopt` a login of the user's tools. For `github`
    and `gitlab` it is otherwise their program's token. `ask_value` is the last resort.
    """
    instance, forge = require(), _FORGES.get(check_name(name, "secret"))
    if basic_user is not None and (":" in basic_user or not basic_user.isprintable()):
        raise invalid("--basic takes only the user's name", "pipe the password in")
    if adopt and (command or header or basic_user is not None):
        raise invalid("--adopt finds the value and its header", "leave out the other options")
    base = SecretSettings(name, ())
    with suppress(CtxError):  # A damaged one is replaced.
        base = (None if hosts else secret_store.settings_of(instance, name)) or base
    if forge and not base.hosts:
        # gh takes the token for any other host from the last variable.
        own = forge.variables[:1] + forge.variables[-1:] if hosts else forge.variables[:2]
        base = SecretSettings(name, forge.hosts, own, git_user=forge.git_user)
    settings = replace(
        base,
        hosts=_checked_hosts(hosts or base.hosts),
        variables=_checked_variables(variables or base.variables),
    )
    if header is not None or basic_user is not None:
        header = _header_format(header) if header is not None else DEFAULT_HEADER
        settings = replace(settings, header=header, basic_user=basic_user, git_user=None)
    if adopt:
        settings, source, origin = _adopted(settings)
    elif command:
        source, origin = _working_command(instance, command), "what its command prints"
    elif not value and forge and (found := _of_forge(instance, forge, settings.hosts[0])):
        source, origin = found
    else:
        source, origin = SecretSource(secret_store.check_value(value or ask_value())), "as given"
    settings = replace(settings, has_command=bool(source.command))
    secret_store.save(instance, settings, source)
    return AddedSecret(settings, origin)


def _users(instance: Instance, name: str) -> list[str]:
    found = []
    for agent in names_in(f"{instance.root}/agent"):
        with files.if_readable(), suppress(CtxError):
            permissions = AgentDefinition.named(instance, agent).permissions()
            allowed = (
                p for p in ("write", "read") if not permissions.refusal(Right("secret", name, p))
            )
            if permission := next(allowed, ""):
                found.append(f"{agent}:{permission}")
    return found


def list_secrets() -> list[ListedSecret]:
    instance, found = require(), []
    for name in secret_store.names(instance):
        try:
            settings = secret_store.settings_of(instance, name)
        except CtxError:
            found.append(ListedSecret(name, (), (), "", "damaged", ()))
            continue
        if settings:
            header = settings.header
            if settings.basic_user is not None:
                header = f"Authorization: Basic, as {settings.basic_user}"
            source, users = "command" if settings.has_command else "value", _users(instance, name)
            found.append(
                ListedSecret(name, settings.hosts, settings.variables, header, source, users)
            )
    return found


def remove_secret(name: str) -> None:
    """Remove a secret. No further request gets it, also on a connection that is open."""
    secret_store.remove(require(), name)
