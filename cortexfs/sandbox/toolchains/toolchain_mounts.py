"""The caller's toolchains, caches and settings, so that a build works as it does in their shell.

`installations` finds the programs, `caches` the package caches and `tool_settings` the settings
files. They all add to one `HostView`, which decides what is safe to show. This module puts them
together, and sets the variables.

`HOME` is `/home/agent`. It gets links to the hidden folders that are shown, such as `~/.rustup`, so
that tools find their installations there.

A file or folder that the agent already has in its home takes the place of the link to the user's.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import PurePath

from cortexfs.abi.paths import within
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host.files import closing_fd, open_folder, read_head
from cortexfs.sandbox import redaction
from cortexfs.sandbox.assumptions import assume
from cortexfs.sandbox.spec import HOME, File, Protection, SandboxSpec, Symlink, on_host
from cortexfs.sandbox.toolchains import (
    cached_logins,
    caches,
    certificates,
    hidden_files,
    pnpm,
    tool_settings,
)
from cortexfs.sandbox.toolchains.host_view import HostView
from cortexfs.sandbox.toolchains.installations import Installations, programs_on_path
from cortexfs.sandbox.toolchains.view_notes import ViewNotes
from cortexfs.service.instance import user_home

_LOCALE = lazy_pattern(r"LANG|LANGUAGE|LC_\w+|TZ")
_PROXY = lazy_pattern(r"(https?|all|no)_proxy", re.IGNORECASE)
# These are the sandbox's own, or name a file or a way to the network that it has in another form.
_NOT_PASSED = lazy_pattern(
    r"HOME|PATH|ENV|(XDG|GIT)_\w+|\w+_PROXY"
    r"|NPM_CONFIG_(USERCONFIG|GLOBALCONFIG|CACHE)",
    re.IGNORECASE,
)
_XDG_HOMES = ("XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME")
# Tools write to these. Where they are read-only, the default in the agent's home serves better.
_OUTPUT_FOLDERS = ("GOPATH", "CARGO_TARGET_DIR")
# A check for a newer version would ask the user for a host that the build does not need.
_NO_UPDATE_CHECKS = {"npm_config_update_notifier": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
_CHROMIUM_FLAGS = "/etc/chromium.d"  # Debian's launcher reads the files in it.
_NO_CHROMIUM_UPDATES = (
    'CHROMIUM_FLAGS="$CHROMIUM_FLAGS --component-updater=url-source=about:blank"\n'
)


def _nearest(spec: SandboxSpec, names: tuple[str, ...], mark: str) -> str:
    """Return the folder of such a name that is nearest above the starting directory, or ""."""
    start = on_host(spec.session.directory, spec.workspace)
    start = start if within(start, spec.workspace) else spec.workspace
    if spec.workspace:
        for folder in map(str, (PurePath(start), *PurePath(start).parents)):
            for path in (os.path.join(folder, name) for name in names):
                if within(folder, spec.workspace) and os.path.exists(
                    spec.stored_at(f"{path}/{mark}")
                ):
                    return path
    return ""


def _search_path(spec: SandboxSpec) -> list[str]:
    """Return the caller's PATH with the project's own programs, and set VIRTUAL_ENV."""
    variables = spec.session.variables
    folders = [re.sub("^/+", "/", f) for f in variables.get("PATH", "").split(":") if f]
    # A project's own venv counts even unactivated, as under cron or with uv.
    if venv := variables.get("VIRTUAL_ENV") or _nearest(spec, (".venv", "venv"), "pyvenv.cfg"):
        spec.environment["VIRTUAL_ENV"] = venv
        folders = folders if f"{venv}/bin" in folders else [f"{venv}/bin", *folders]
    folders += spec.environment["PATH"].split(":")[1:]
    folders += filter(None, [_nearest(spec, ("node_modules/.bin",), ".")])
    return list(dict.fromkeys(map(os.path.normpath, folders)))


def _venv_secrets(view: HostView, folders: list[str]) -> Iterator[str]:
    """Yield the pip.conf of each writable venv, if it holds a credential."""
    for folder in folders:
        real = view.trace(f"{os.path.dirname(folder)}/pip.conf")[0]
        if view.is_writable(real) and redaction.holds_credential(read_head(real)):
            yield real


def _passed_variables(spec: SandboxSpec, view: HostView) -> Iterator[tuple[str, str]]:
    """Yield the caller's variables, except those that name a place that the sandbox lacks."""
    for name, value in spec.session.variables.items():
        if _NOT_PASSED.fullmatch(name) or certificates.NAMES_CERTIFICATES.fullmatch(name):
            continue
        if value.startswith("/") and not re.search(r":|\s[/-]", value):
            real = view.trace(value)[0]
            is_shown = view.is_visible(real) and name not in _OUTPUT_FOLDERS
            if not is_shown and not view.is_writable(real):
                continue
        yield name, value


def link_in_home(spec: SandboxSpec, name: str, text: str, *, renew: bool = False) -> None:
    """Make a link in the agent's home, without following any link that it has made.

    A file of the agent's own keeps its place, and so does a link unless `renew` is set.
    """
    if not spec.session.persistent_home:
        spec.steps.append(Symlink(text, f"{HOME}/{name}"))
        return
    *parents, last = name.split("/")
    home = f"{spec.instance.private()}/home/{spec.policy.agent}"
    with (
        suppress(OSError),
        closing_fd(os.open(home, os.O_PATH)) as top,
        open_folder(top, *parents, create=lambda at, i: os.mkdir(parents[i], dir_fd=at)) as fd,
    ):
        with suppress(FileNotFoundError):
            if renew and os.readlink(last, dir_fd=fd) != text:
                os.unlink(last, dir_fd=fd)
        os.symlink(text, last, dir_fd=fd)


def _link_from_home(spec: SandboxSpec, view: HostView, files: dict[str, str]) -> None:
    """Link the agent's home to what tools look for below $HOME. What the agent has there stays."""
    links: dict[str, str] = {}
    shown = {path: path for path in (*view.outermost(), *view.links) if within(path, view.home)}
    for path, real in sorted((shown | files).items()):
        name = path.removeprefix(f"{view.home}/")
        is_covered = any(within(name, other) for other in links)
        if name.startswith(".") and name != ".local/bin" and not is_covered:
            links[name] = real
    for name, text in links.items():
        link_in_home(spec, name, text)


def _add_toolchains(spec: SandboxSpec, view: HostView) -> dict[str, str]:
    """Show what `mount:toolchain read` grants, and return the caller's settings."""
    found, folders = Installations(view), _search_path(spec)
    key = "programs", view.bounds, *folders
    look = partial(programs_on_path, view.bounds, folders, spec.instance.status_folder())
    found.add(assume(spec, key, look))
    files = tool_settings.ToolSettings(view, spec.session.variables)
    settings = files.as_variables()
    for name, value in settings.items():
        found.add_variable(name, value)
    cached = caches.find(view, settings)
    if store := pnpm.add(spec, view, settings):
        cached.folders.append(store)
        cached.links[".config/pnpm/rc"] = pnpm.SETTINGS
    spec.steps += view.steps()
    caches.add(spec, cached.folders)
    for cache, patterns in cached.logins.items():
        cached_logins.add(spec, cache, patterns)
    for name, text in cached.links.items():
        link_in_home(spec, name, text, renew=True)
    hidden_files.add(spec, view, cached.folders)
    hidden = (*found.secret_scripts, *_venv_secrets(view, folders))
    spec.protections += [Protection(path, "hide-file") for path in hidden]
    # A ~/.rustup of the agent's own would take the place of the link to the user's.
    real = view.trace(rustup := f"{view.home}/.rustup")[0]
    if view.is_visible(real) or (view.is_writable(real) and os.path.isdir(real)):
        spec.environment["RUSTUP_HOME"] = rustup
    # uv warns whenever it cannot link from its cache, which is always on another mount here.
    spec.environment["UV_LINK_MODE"] = "copy"
    spec.environment |= dict(_passed_variables(spec, view)) | cached.variables
    spec.environment["PATH"] = ":".join(["/ctx/bin", *folders])
    files.add(spec)
    spec.index_ports.update(files.index_ports(settings))
    _link_from_home(spec, view, files.plain_files)
    return settings


def add(spec: SandboxSpec) -> None:
    """Pass on the caller's locale, proxy and authorities, and its toolchains if policy allows."""
    variables = spec.session.variables
    writable = [spec.session.workspace, *spec.instance_folders]
    writable += [os.path.realpath(mount.source) for mount in spec.policy.mounts if mount.writable]
    broad = [variables[name] for name in _XDG_HOMES if name in variables]
    view = HostView(variables.get("HOME") or user_home(), filter(None, writable), broad)
    if spec.policy.access("mount", "toolchain"):
        settings = _add_toolchains(spec, view)
    else:
        settings = variables
        tool_settings.add_jvm_settings(spec, [], "")
    is_direct = spec.policy.network and not spec.has_proxy
    for name, value in variables.items():
        if _LOCALE.fullmatch(name) or (is_direct and _PROXY.fullmatch(name)):
            spec.environment[name] = value
    if spec.has_proxy:
        spec.environment |= _NO_UPDATE_CHECKS
        if not spec.policy.root and os.path.isdir(_CHROMIUM_FLAGS):
            spec.steps.append(File(_NO_CHROMIUM_UPDATES, f"{_CHROMIUM_FLAGS}/no-updates"))
    if spec.policy.network or spec.has_proxy:
        certificates.add(spec, view, settings)
    spec.monitors.append(ViewNotes(spec, view))
