"""pnpm's store, at the path that pnpm records in `node_modules`.

pnpm refuses to work on packages that came from another store. Left alone, it would choose one on
the project's own mount, so the sandbox's pnpm is told the place that the user's chooses.
"""

import os
import re
from pathlib import PurePath

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host.files import read_head
from cortexfs.sandbox.spec import File, SandboxSpec
from cortexfs.sandbox.toolchains.host_view import HostView

SETTINGS = "/run/cortexfs/pnpm-rc"
_STORE_SETTING = lazy_pattern(r"""^\s*store-?dir\s*[=:]\s*["']?(.*?)["']?\s*$""", re.I | re.M)


def _device(path: str) -> int:
    places = (PurePath(path), *PurePath(path).parents)
    return next(os.stat(place).st_dev for place in places if os.path.exists(place))


def _users_store(view: HostView, settings: dict[str, str], workspace: str) -> str:
    config = settings.get("XDG_CONFIG_HOME", f"{view.home}/.config")
    named = [
        value
        for name, value in settings.items()
        if re.fullmatch(r"(?i)p?npm_config_store.dir", name)
    ]
    for file in (f"{view.home}/.npmrc", f"{config}/pnpm/rc", f"{config}/pnpm/config.yaml"):
        named += _STORE_SETTING.findall(read_head(view.resolve(file)))
    if named:
        return re.sub(r"^~(?=/)", lambda match: view.home, named[0])
    data = settings.get("XDG_DATA_HOME", f"{view.home}/.local/share")
    store = f"{settings.get('PNPM_HOME', f'{data}/pnpm')}/store"
    if workspace and (device := _device(workspace)) != _device(store):
        # It cannot link across file systems, and then uses the topmost folder that it can write.
        for folder in map(str, reversed(PurePath(workspace).parents)):
            if _device(folder) == device and os.access(folder, os.W_OK):
                return os.path.join(folder, ".pnpm-store")
    return store


def add(spec: SandboxSpec, view: HostView, settings: dict[str, str]) -> str:
    """Write pnpm's settings, and return the store to show, or "". The user may not have it yet."""
    programs = (f"{folder}/pnpm" for folder in settings.get("PATH", "").split(":"))
    store = _users_store(view, settings, spec.workspace)
    signs = (store, f"{spec.workspace}/pnpm-lock.yaml", *programs)
    if not (store.startswith("/") and store.isprintable() and any(map(os.path.exists, signs))):
        return ""
    real, links = view.trace(store)
    if any(map(view.is_writable, links)) or not view.may_show(real) or view.is_broad(real):
        return ""
    view.keep_links(links)
    spec.steps.append(File(f"store-dir={store}\n", SETTINGS))
    spec.environment["pnpm_config_store_dir"] = store  # Since version 11 it reads no such file.
    return real
