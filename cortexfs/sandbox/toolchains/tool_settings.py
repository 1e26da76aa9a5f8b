"""The settings files of the caller's package managers, copied without their credentials.

Each copy goes where it ranks below a project's own settings, as the original does. A variable would
outrank them.

With `network:default`, the user's `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy` are set
inside. Otherwise they name CortexFS's proxy, which Maven learns of from its settings and Gradle
from `GRADLE_OPTS`.
"""

import configparser
import os
import re
from contextlib import suppress
from functools import lru_cache
from xml.etree import ElementTree

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host.files import read_head
from cortexfs.sandbox import redaction
from cortexfs.sandbox.spec import HOME, PROXY_ADDRESS, File, SandboxSpec, Tmpfs
from cortexfs.sandbox.toolchains.host_view import HostView

_FOLDER = "/run/cortexfs/settings"
_MAVEN_HOME = f"{_FOLDER}/maven"
# These are shown at their own paths, and the agent's home links to them.
_PLAIN_FILES = (
    *("{home}/.pip/pip.conf", "{config}/pip/pip.conf", "{config}/uv/uv.toml", "{config}/go/env"),
    *("{cargo}/config.toml", "{cargo}/config", "{gradle}/gradle.properties"),
    *("{home}/.yarnrc", "{home}/.yarnrc.yml", "{home}/.tool-versions", "{config}/mise/config.toml"),
)
_FILE_VARIABLES = ("PIP_CONFIG_FILE", "UV_CONFIG_FILE", "GOENV")
# The sandbox has its own way to the network, and no key for a client certificate.
_UNUSABLE = lazy_pattern(
    r"^[ \t]*(systemProp\.\w+\.proxy\w+|(https?[-_]?)?proxy|client[-_]cert|(cert|key)file|key"
    r"|//\S+|_\w+|username|email)[ \t]*[=:].*",
    re.MULTILINE | re.IGNORECASE,
)
_MAVEN_PARTS = ("offline", "mirrors", "profiles", "activeProfiles", "pluginGroups")
_LOCAL_INDEX = lazy_pattern(r"\bhttps?://(?:localhost|127\.0\.0\.1|\[::1\]):(\d{4,5})\b")
_INDEX_SETTING = lazy_pattern(r"index|registr|find.links|goproxy|^\s*url\s*$", re.IGNORECASE)


@lru_cache(8)
def _pip_variables(*texts: str) -> dict[str, str]:
    """Return the settings of pip's files, each under its variable's name."""
    merged = configparser.RawConfigParser(strict=False)
    for text in texts:
        with suppress(configparser.Error):
            merged.read_string(text)
    pairs = (pair for section in merged.values() for pair in section.items())
    return {f"PIP_{key.upper().replace('-', '_')}": value.strip() for key, value in pairs}


class ToolSettings:
    """The caller's settings: its variables, and the files of its package managers."""

    def __init__(self, view: HostView, variables: dict[str, str]) -> None:
        self._view = view
        self._variables = variables
        self._places = {
            "home": view.home,
            "config": variables.get("XDG_CONFIG_HOME", f"{view.home}/.config"),
            "cargo": variables.get("CARGO_HOME", f"{view.home}/.cargo"),
            "gradle": variables.get("GRADLE_USER_HOME", f"{view.home}/.gradle"),
        }
        self._npm, self._maven = self._read_npm(), self._read_maven()
        # The sandbox has no XDG_CONFIG_HOME, so its tools look in the usual place.
        usual = self._places | {"config": f"{view.home}/.config"}
        paths = {path.format(**usual): path.format(**self._places) for path in _PLAIN_FILES}
        paths |= {variables[name]: variables[name] for name in _FILE_VARIABLES if name in variables}
        reals = {place: view.resolve(path) for place, path in paths.items()}
        self.plain_files = {place: real for place, real in reals.items() if os.path.isfile(real)}
        """The real path of each copied file, by the place where its tool looks for it."""

    def _read(self, path: str) -> str:
        text = redaction.without_comments(read_head(self._view.resolve(path)))
        return _UNUSABLE.sub("", redaction.redact(text))

    def _read_pip(self) -> dict[str, str]:
        own = f"{self._view.home}/.pip/pip.conf", f"{self._places['config']}/pip/pip.conf"
        named = self._variables.get("PIP_CONFIG_FILE", "")
        paths = ("/etc/xdg/pip/pip.conf", "/etc/pip.conf", *(() if named else own), named)
        return _pip_variables(*map(self._read, paths))

    def _read_npm(self) -> str:
        named = {name.lower(): value for name, value in self._variables.items()}
        folders = self._variables.get("PATH", "").split(":")
        node = next(
            (f"{folder}/node" for folder in folders if os.path.isfile(f"{folder}/node")), ""
        )
        prefix = os.path.dirname(os.path.dirname(self._view.resolve(node)))
        system = "/etc/npmrc" if prefix == "/usr" else f"{prefix}/etc/npmrc"
        paths = (
            named.get("npm_config_globalconfig", system),
            named.get("npm_config_userconfig", f"{self._view.home}/.npmrc"),
        )
        return "\n".join(map(self._read, paths)).strip()

    def _read_maven(self) -> ElementTree.Element:
        with suppress(ElementTree.ParseError):
            text = self._read(f"{self._view.home}/.m2/settings.xml")
            settings = ElementTree.fromstring(text.strip())
            for element in settings.iter():
                element.tag = element.tag.rpartition("}")[2]
            return settings
        return ElementTree.Element("settings")

    def as_variables(self) -> dict[str, str]:
        """Return every setting under its variable's name, to look up caches and certificates."""
        found = dict(self._read_pip())
        go = self._read(f"{self._places['config']}/go/env")
        cargo = self._read(f"{self._places['cargo']}/config.toml")
        for prefix, text in (("NPM_CONFIG_", self._npm), ("", go), ("CARGO_HTTP_", cargo)):
            for key, value in re.findall(r"^ *(\w+) *= *(.*\S)", text, re.MULTILINE):
                found[prefix + key.upper()] = value.strip("\"'")
        found["MAVEN_REPOSITORY"] = self._maven.findtext("localRepository", "").strip()
        home = re.compile(r"^(~|\$\{(HOME|user\.home)\})(?=/)")
        found = {name: home.sub(lambda _: self._view.home, text) for name, text in found.items()}
        return found | self._variables

    def index_ports(self, settings: dict[str, str]) -> set[int]:
        """Return the ports of the indexes on this machine. `settings` is from `as_variables`."""
        texts = (self._npm, *map(self._read, self.plain_files.values()))
        lines = (line.partition("=") for text in texts for line in text.splitlines())
        pairs = [*settings.items(), *((name, value) for name, _, value in lines)]
        pairs += [("url", url.text or "") for url in self._maven.iter("url")]
        urls = " ".join(value for name, value in pairs if _INDEX_SETTING.search(name))
        return {port for port in map(int, _LOCAL_INDEX.findall(urls)) if 1024 <= port < 65536}

    def add(self, spec: SandboxSpec) -> None:
        """Show the copies. The variables that name the caches must have been set."""
        for real in dict.fromkeys(self.plain_files.values()):
            spec.steps.append(File(self._read(real), real))
        for name in _FILE_VARIABLES:
            if real := self.plain_files.get(self._variables.get(name, ""), ""):
                spec.environment[name] = real
        if self._npm:
            spec.steps.append(File(self._npm + "\n", f"{_FOLDER}/npmrc"))
            spec.environment["npm_config_globalconfig"] = f"{_FOLDER}/npmrc"
        repository = spec.environment.pop("MAVEN_REPOSITORY", "")
        add_jvm_settings(
            spec, [part for part in self._maven if part.tag in _MAVEN_PARTS], repository
        )


def _element(tag: str, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element


def _add_options(spec: SandboxSpec, variable: str, options: str) -> None:
    spec.environment[variable] = f"{spec.environment.get(variable, '')} {options}".strip()


def add_jvm_settings(spec: SandboxSpec, maven: list[ElementTree.Element], repository: str) -> None:
    """Give Maven its settings, and tell it and Gradle of the proxy, since both ignore http_proxy.

    JAVA_TOOL_OPTIONS would reach every JVM, but each of them would print a line about it.
    """
    if not (maven or repository or spec.has_proxy):
        return
    settings = _element("settings", localRepository=repository or f"{HOME}/.m2/repository")
    settings.extend(maven)
    if spec.has_proxy:
        (host, port), proxies = PROXY_ADDRESS, ElementTree.SubElement(settings, "proxies")
        address = {"host": host, "port": port, "nonProxyHosts": "localhost|127.0.0.1"}
        for scheme in ("http", "https"):
            proxies.append(_element("proxy", id=scheme, protocol=scheme, **address))
            options = f"-D{scheme}.proxyHost={host} -D{scheme}.proxyPort={port}"
            for variable in ("MAVEN_OPTS", "GRADLE_OPTS"):
                _add_options(spec, variable, options)
    # Before 3.9, no variable names Maven's settings. It finds them only below the user's home.
    spec.steps.append(Tmpfs(_MAVEN_HOME))
    text = ElementTree.tostring(settings, "unicode")
    spec.steps.append(File(text, f"{_MAVEN_HOME}/.m2/settings.xml"))
    _add_options(spec, "MAVEN_OPTS", f"-Duser.home={_MAVEN_HOME}")
