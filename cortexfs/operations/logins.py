"""Find the login that the user's own pip, uv, npm, cargo or git has for a host."""

import base64
import configparser
import netrc
import os
import re
import subprocess
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from cortexfs.abi.errors import CtxError
from cortexfs.abi.hosts import Destination, parse_destination
from cortexfs.abi.text import decode
from cortexfs.host import git
from cortexfs.network.secret_store import DEFAULT_HEADER
from cortexfs.service.instance import user_home

_URL = re.compile(r"https?://[^\s\"',]+")
_URL_VARIABLES = re.compile(r"(PIP|UV)_\w*(INDEX|INDEX_URL|FIND_LINKS)|NPM_CONFIG_REGISTRY", re.I)
_NPM_VARIABLE = re.compile(r"\$\{(\w+)\??\}")
_GIT_SECONDS = 30


class FoundLogin(NamedTuple):
    """A login, and how its tool sends it."""

    source: str
    value: str
    user: str | None = None
    header: str = DEFAULT_HEADER
    variables: tuple[str, ...] = ()


def _text(path: str) -> str:
    with suppress(OSError), open(path, "rb") as file:
        return decode(file.read(1 << 20)).replace("\r\n", "\n")
    return ""


def _toml(path: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(_text(path))
    return {}


def _config_home() -> str:
    return os.environ.get("XDG_CONFIG_HOME") or f"{user_home()}/.config"


def _is_at(url: str, host: Destination) -> bool:
    with suppress(ValueError, CtxError):
        parts = urlsplit(url.removeprefix("sparse+"))
        named = parse_destination(parts.netloc.rpartition("@")[2])
        return named._replace(port=named.port or (80 if parts.scheme == "http" else 443)) == host
    return False


def _in_urls(source: str, text: str, host: Destination) -> Iterator[FoundLogin]:
    for url in _URL.findall(text):
        if _is_at(url, host) and (parts := urlsplit(url)).username:
            if parts.password:
                yield FoundLogin(source, unquote(parts.password), unquote(parts.username))
            else:  # The token is in the place of the user.
                pair = base64.b64encode(f"{unquote(parts.username)}:".encode()).decode()
                yield FoundLogin(source, pair, header="Authorization: Basic {}")


def _of_pip(host: Destination) -> Iterator[FoundLogin]:
    for name, value in os.environ.items():
        if _URL_VARIABLES.fullmatch(name):
            yield from _in_urls(f"the variable {name}", value, host)
    paths = [os.environ.get("PIP_CONFIG_FILE", ""), f"{os.environ.get('VIRTUAL_ENV')}/pip.conf"]
    paths += [f"{_config_home()}/pip/pip.conf", f"{user_home()}/.pip/pip.conf", "/etc/pip.conf"]
    for path in paths:
        settings = configparser.RawConfigParser(strict=False)
        with suppress(configparser.Error):
            settings.read_string(_text(path))
        values = (value for section in settings.values() for value in section.values())
        yield from _in_urls(path, " ".join(values), host)


def _of_uv(host: Destination) -> Iterator[FoundLogin]:
    paths = (os.environ.get("UV_CONFIG_FILE", ""), "uv.toml", f"{_config_home()}/uv/uv.toml")
    found = {path: _toml(path) for path in paths}
    found["pyproject.toml"] = _toml("pyproject.toml").get("tool", {}).get("uv", {})
    for path, settings in found.items():
        yield from _in_urls(path, repr(settings), host)
        for index in settings.get("index", ()):
            if isinstance(index, dict) and _is_at(str(index.get("url")), host):
                stem = "UV_INDEX_" + re.sub(r"\W", "_", str(index.get("name"))).upper()
                if password := os.environ.get(f"{stem}_PASSWORD"):
                    user = os.environ.get(f"{stem}_USERNAME", "")
                    yield FoundLogin(f"the variable {stem}_PASSWORD", password, user)


def _npm_settings(path: str) -> dict[str, str]:
    lines = (line.strip().partition("=") for line in _text(path).splitlines())
    return {key.strip(): value.strip().strip("\"'") for key, _, value in lines}


def _expanded(text: str) -> str:
    return _NPM_VARIABLE.sub(lambda named: os.environ.get(named[1], ""), text)


def _of_npm(host: Destination) -> Iterator[FoundLogin]:
    named = os.environ.get("npm_config_userconfig") or os.environ.get("NPM_CONFIG_USERCONFIG")  # noqa: SIM112
    for path in (".npmrc", named or f"{user_home()}/.npmrc"):
        settings = _npm_settings(path)
        for key, text in settings.items():
            (place, _, kind), value = key.rpartition(":"), _expanded(text)
            if not (value and place.startswith("//") and _is_at(f"https:{place}", host)):
                continue
            # An agent can write the project's file, so the user must see what it has picked.
            variables = " and ".join(_NPM_VARIABLE.findall(text))
            source = f"the variable {variables}, which {path} names" if variables else path
            if kind == "_authToken":
                yield FoundLogin(source, value)
            elif kind == "_auth":
                yield FoundLogin(source, value, header="Authorization: Basic {}")
            elif kind == "_password":
                with suppress(ValueError):
                    user = _expanded(settings.get(f"{place}:username", ""))
                    yield FoundLogin(source, base64.b64decode(value).decode(), user)


def _of_cargo(host: Destination) -> Iterator[FoundLogin]:
    home = os.environ.get("CARGO_HOME") or f"{user_home()}/.cargo"
    registries: dict[str, dict[str, Any]] = {}
    # An agent can write the project's file, so that cannot give a user's registry another host.
    for path in (".cargo/config.toml", f"{home}/config.toml", f"{home}/credentials.toml"):
        for name, settings in _toml(path).get("registries", {}).items():
            registries.setdefault(name, {}).update(settings)
    for name, settings in registries.items():
        stem = f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}"
        token = os.environ.get(f"{stem}_TOKEN") or settings.get("token")
        if token and _is_at(os.environ.get(f"{stem}_INDEX") or str(settings.get("index")), host):
            # cargo sends the token as it is, and sends nothing unless it has one.
            source = f"cargo's registry {name}"
            yield FoundLogin(source, str(token), None, "Authorization: {}", (f"{stem}_TOKEN",))


def _of_netrc(host: Destination) -> Iterator[FoundLogin]:
    path = os.environ.get("NETRC") or f"{user_home()}/.netrc"
    with suppress(OSError, UnicodeError, netrc.NetrcParseError):
        # Not its `default` entry, which was never meant for this host.
        if (entry := netrc.netrc(path).hosts.get(host.host)) and entry[2]:
            yield FoundLogin(path, entry[2], entry[0])


def _of_git(host: Destination) -> Iterator[FoundLogin]:
    listed = git.query(".", "config", "--get-regexp", r"^(remote\..*url|url\..*)$") or b""
    keys = re.sub(r"\.(push)?insteadof ", " ", decode(listed))
    yield from _in_urls("git's settings", keys, host)
    # Outside any repository, whose config an agent may have written.
    variables = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_ASKPASS": "", "SSH_ASKPASS": ""}
    for scheme in ("https", "http") if host.is_loopback else ("https",):
        with suppress(OSError, subprocess.TimeoutExpired):
            asked = f"protocol={scheme}\nhost={str(host).removesuffix(':443')}\n\n".encode()
            done = subprocess.run(
                ["git", "-C", "/", "credential", "fill"],
                input=asked,
                capture_output=True,
                env=variables,
                timeout=_GIT_SECONDS,
            )
            fields = dict(line.partition("=")[::2] for line in decode(done.stdout).splitlines())
            if password := fields.get("password"):
                yield FoundLogin("git's credential helper", password, fields.get("username", ""))


def find_login(host: Destination) -> FoundLogin | None:
    """Return the first login for that host and port, in this process's variables and directory."""
    for finder in (_of_pip, _of_uv, _of_npm, _of_cargo, _of_netrc, _of_git):
        with suppress(AttributeError, TypeError, ValueError):  # Settings of an unknown shape.
            if login := next(finder(host), None):
                return login
    return None
