"""The checks of `ctx doctor`. Each tries one part, and returns what it found or raises."""

import glob
import os
import shutil
import stat
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import trio

import cortexfs
from cortexfs.abi.controls import SANDBOX_LIMITS, ProviderFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Error
from cortexfs.abi.requests import Send
from cortexfs.client import model_catalog
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.client.socket import SocketClient
from cortexfs.host.executables import SYSTEM_PATH
from cortexfs.models import client, secrets
from cortexfs.models.presets import preset_of
from cortexfs.service import lifecycle, units
from cortexfs.service.instance import Instance, require
from ctxtool.doctor import limit_checks, sandbox_checks
from ctxtool.doctor.file_checks import all_objects, problems

_ECHO = "model/debug/echo"


def _fuse(instance: Instance) -> str:
    lifecycle.fusermount()
    if instance.health() != "ready":
        lifecycle.require_fuse()
    return "FUSE is usable"


def _mount(instance: Instance) -> str:
    with open(f"{require().root}/status") as file:
        return f"{instance.root} is {file.read().strip()}"


def _ripgrep(instance: Instance) -> str:
    if not shutil.which("rg", path=SYSTEM_PATH):
        raise CtxError("ENXIO", "fs.search needs rg", "install the ripgrep package")
    return "ripgrep is installed"


def _sockets(instance: Instance) -> str:
    if not stat.S_ISSOCK(os.stat(require().gateway).st_mode):
        raise CtxError("ENXIO", "the gateway has no socket", "restart: ctx down && ctx up")
    agents = names_in(f"{instance.root}/agent")
    for name in agents:
        if not os.path.exists(instance.socket(f"agent/{name}")):
            raise CtxError("ENXIO", f"{name} has no socket", "restart: ctx down && ctx up")
    # Make a real call through a runtime and the gateway, to a model that costs nothing.
    if model_catalog.model_at(instance, _ECHO):
        with SocketClient(instance.socket(_ECHO)) as connection:
            connection.send(Send(input="doctor", scope="temp", session=os.urandom(4).hex()))
            for event in connection.run():
                if isinstance(event, Error):
                    raise event.exception()
    return f"the gateway answers, and {len(agents)} agents have their sockets"


def _units(instance: Instance) -> str:
    if missing := units.missing_modules(instance):
        unit, module = min(missing.items())
        install = "sudo ctx service install" if instance.shared else "ctx service install --user"
        cause = f"{unit} starts {module}, which this version does not have"
        raise CtxError("ENXIO", cause, f"write the units again: {install}")
    if not instance.managed:
        if (
            instance.health() == "ready"
            and not instance.shared
            and not lifecycle.supervisor_pid(instance)
        ):
            raise CtxError("ENXIO", "the supervisor is gone", "restart: ctx down && ctx up")
        return "none are needed: `ctx up` runs this instance"
    states = units.systemctl(instance, "is-active", *units.ALWAYS_ACTIVE, check=False).split()
    if not states and os.getuid() != 0:
        return "systemd does not show their state to this user"
    if states != ["active"] * len(units.ALWAYS_ACTIVE):
        found = ", ".join(map(" is ".join, zip(units.ALWAYS_ACTIVE, states, strict=False)))
        raise CtxError("ENXIO", found, f"run `ctx doctor --fix` as its owner, or {instance.log}")
    return "systemd holds the mount and the sockets"


def _interpreter(instance: Instance) -> str:
    python = Path(sys.executable).resolve()
    if not instance.shared:
        return str(python)
    for path in (python, Path(sys.prefix, "bin"), Path(cortexfs.__file__), Path(os.__file__)):
        path = path.resolve()
        closed = [up for up in path.parents if not up.stat().st_mode & stat.S_IXOTH]
        if closed or not path.stat().st_mode & stat.S_IROTH:
            raise CtxError(
                "EACCES",
                f"other users cannot read {(closed or [path])[-1]}, which holds our code",
                "install the package, or install with /usr/bin/python3 where all can read",
            )
    return f"every user can read {python}"


def _real_providers(instance: Instance) -> list[Object]:
    """Return the providers that this user owns and that have a URL."""
    return [
        provider
        for provider in model_catalog.providers(require())
        if os.stat(provider.path).st_uid == os.getuid() and provider.read(ProviderFile.url)
    ]


def _keys(instance: Instance) -> str:
    stored = 0
    for provider in _real_providers(instance):
        url = provider.read(ProviderFile.url)
        stored += (
            has_key := bool(secrets.key_for(secrets.load(instance, provider), provider, url))
        )
        preset = preset_of(provider)
        if not has_key and preset.needs_key and (url == preset.url or preset.url_variable):
            remedy = f"store it: ctx provider secret set {provider.name}"
            raise CtxError("EACCES", f"{provider.name} has no key", remedy)
    return f"{stored} stored, and none of your providers is known to lack one"


def online(instance: Instance) -> str:
    """Ask each of the user's providers for its list of models."""
    names = [provider.name for provider in _real_providers(instance) if preset_of(provider).lists]
    for name in names:
        trio.run(client.list_models, instance, name)
    return f"these answered: {', '.join(names)}" if names else "you have none to contact"


def _controls(instance: Instance) -> str:
    objects = list(all_objects(require()))
    if found := [problem for obj in objects for problem in problems(instance, obj)]:
        more = f" (and {len(found) - 1} more: ctx file check .)" if found[1:] else ""
        raise CtxError("EINVAL", found[0].cause + more, found[0].remedy)
    return f"the files of {len(objects)} objects are valid"


def _leftovers(instance: Instance) -> str:
    """Name the old copies that the migration set aside. Nothing depends on them, so it passes."""
    users = "*" if os.getuid() == 0 else os.getuid()
    pattern = f"{glob.escape(instance.state)}/user/{users}/copies-0.1"
    if not (folders := sorted(glob.glob(pattern))):
        return "no upgrade has left anything behind"
    return (
        f"old private copies that an upgrade could not convert are in {', '.join(folders)};"
        " read the .txt note beside each, take the files that you need, and remove the folder"
    )


def _main(instance: Instance) -> str:
    model_catalog.resolve(require(), "helper")
    ref = model_catalog.resolve(instance, "main").ref
    hint = ", a debug model; add a real one with `ctx provider add`"
    return f"main is {ref}{hint if ref.startswith('debug/') else ''}"


CHECKS: dict[str, Callable[[Instance], str]] = {
    "fuse": _fuse,
    "mount": _mount,
    "ripgrep": _ripgrep,
    "sandbox": sandbox_checks.sandbox,
    "copy": sandbox_checks.private_copy,
    **{key: partial(limit_checks.describe, key) for key in SANDBOX_LIMITS},
    "python": _interpreter,
    "units": _units,
    "sockets": _sockets,
    "controls": _controls,
    "main": _main,
    "keys": _keys,
    "leftovers": _leftovers,
}
