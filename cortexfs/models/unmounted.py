"""Call a model with no mount and no service, for `ctx exec` in CI and in containers.

This process does the gateway's work itself. It reads the settings straight from the state
directory. The only thing that it writes there is the usage log, under the lock of the mount.

Parallel commands do not see each other's calls in progress, so each may take a daily limit over by
one call.
"""

import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import trio

from cortexfs.abi import state_format
from cortexfs.abi.controls import Control, ProviderFile, parse_url
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.names import ALIASES, name_from
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.object_folders import names_in
from cortexfs.client.objects import Object
from cortexfs.fs import state
from cortexfs.models import command_line, secrets
from cortexfs.models.llama_server import LocalServers
from cortexfs.models.model_caller import ModelCaller
from cortexfs.models.model_file import ModelCommand
from cortexfs.models.presets import PRESETS, Preset, preset_name
from cortexfs.models.protocol import ListedModel
from cortexfs.models.upstream import Upstream
from cortexfs.models.usage_log import UsageLog, UsageRecord
from cortexfs.service.activation import IdleTimer
from cortexfs.service.instance import Instance
from cortexfs.service.lifecycle import lifecycle_lock
from cortexfs.service.relay_server import RelayClient

# The variables with which the vendors' SDKs take another address.
_URL_VARIABLES = {
    "openai": "OPENAI_BASE_URL",
    "anthropic": "ANTHROPIC_BASE_URL",
    "google": "GOOGLE_GEMINI_BASE_URL",
}
_CACHE_SECONDS = 86400
_LOCK_TRIES = 200


def _address(name: str) -> str:
    url = os.environ.get(_URL_VARIABLES.get(name, "")) or PRESETS[name].address(os.environ)
    return url and parse_url(url)


def _has_key(preset: Preset) -> bool:
    return any(os.environ.get(variable, "").strip() for variable in preset.key_variables)


class _UnmountedUpstream(Upstream):
    """Takes a key that is not stored from the vendor's variable, for the vendor's address alone."""

    may_write_settings = False

    def secret_of(self, provider: Object) -> secrets.Secret | None:
        name, url = preset_name(provider), provider.read(ProviderFile.url)
        is_vendors = name and secrets.origin_of(url) == secrets.origin_of(_address(name))
        if (stored := super().secret_of(provider)) or not (is_vendors and _has_key(PRESETS[name])):
            return stored
        key = secrets.key_from_environment(PRESETS[name].key_variables)
        return secrets.Secret(key, secrets.origin_of(url))


class _LockedUsageLog(UsageLog):
    """Appends to the log in the state directory, or through the mount if one has come up since."""

    def __init__(self, instance: Instance, warn: Callable[[str], None]) -> None:
        super().__init__(state.as_root(instance))
        self._instance = instance
        self._warn = warn

    def _add_locked(self, record: UsageRecord) -> None:
        with lifecycle_lock(self._instance):
            if self._instance.health() == "ready":
                return UsageLog(self._instance).add(record)
            with state.locked_home(self._instance):
                return super().add(record)

    def add(self, record: UsageRecord) -> None:
        # Another container may share the state directory, and hold its lock for a moment.
        for tries_left in reversed(range(_LOCK_TRIES)):
            try:
                return self._add_locked(record)
            except (CtxError, OSError) as error:
                if not (tries_left and isinstance(error, BlockingIOError)):
                    return self._warn(
                        f"warning: the call is not in the usage log: {explain(error).cause}"
                    )
            time.sleep(0.01)
        return None


def _from_settings(tree: Instance, ref: str) -> ModelObject | None:
    """Return the model that the settings give, or None if they have nothing to say of it."""
    known = {p.name for p in model_catalog.providers(tree) if names_in(p.path)}
    if ref.partition("/")[0] in known or (ref in ALIASES and known - {"debug"}):
        model = model_catalog.resolve(tree, ref)
        return None if ref in ALIASES and model.provider.name == "debug" else model
    return None


def _preset_for(ref: str) -> str:
    name = ref.partition("/")[0]
    if ref in ALIASES:
        usable = (n for n, p in PRESETS.items() if p.main_pattern and _has_key(p) and _address(n))
        if name := next(usable, ""):
            return name
        remedy = "export a key such as OPENAI_API_KEY or ANTHROPIC_API_KEY, or run: ctx up"
        raise CtxError("ENOTCONN", "CortexFS is not running, and has no provider", remedy)
    if name not in PRESETS or not ref.partition("/")[2].strip():
        remedy = f"write model/PROVIDER/ID, with one of: {', '.join(PRESETS)}"
        raise CtxError("ENOENT", f"there is no model {ref[:80]}", remedy)
    if (preset := PRESETS[name]).needs_key and not _has_key(preset):
        raise CtxError("EACCES", f"{name} has no key", f"export {preset.key_variables[0]}")
    if not _address(name):
        raise invalid(f"{name} needs an address", f"export {preset.url_variable}")
    return name


def _write_object(owner: Object, files: dict[Control[Any], str]) -> None:
    os.makedirs(owner.folder)
    for control, text in files.items():
        owner.write(control, text)


async def _build(upstream: Upstream, root: str, name: str, model_id: str) -> None:
    """Write the settings that `ctx provider add` would, for one model, and point `main` at it."""
    from cortexfs.models import known_models

    preset, provider = PRESETS[name], Object("provider", f"{root}/model/{name}")
    settings: dict[Control[Any], str] = {
        ProviderFile.driver: preset.driver,
        ProviderFile.options: preset.options,
        ProviderFile.url: _address(name),
    }
    _write_object(provider, settings)
    if model_id:
        listed = [ListedModel(model_id)]
    elif preset.lists:
        listed = [entry for entry in await upstream.list_models(provider) if entry.chats]
    else:
        listed = known_models.default_models(preset)
    if not listed:
        raise CtxError("ENOENT", f"{name} lists no model", f"name one: ctx exec model/{name}/ID")
    known_models.complete(preset, listed)
    entry = known_models.pick(preset, listed)
    below = f"{name}/{name_from(entry.id, set())}"
    model = Object("model", f"{root}/model/{below}")
    _write_object(model, known_models.control_files(entry, preset.driver))
    os.symlink(below, f"{root}/model/main")


async def _from_variables(
    instance: Instance, upstream: Upstream, ref: str, scratch: str
) -> tuple[Instance, ModelObject]:
    """Return settings for a vendor's model. They hold no key, and are cached for a day."""
    name, model_id = _preset_for(ref), ref.partition("/")[2]
    day, cache = int(time.time() // _CACHE_SECONDS), Path(instance.private(), "exec")
    digest = hashlib.sha256(os.fsencode(f"{name} {_address(name)} {model_id}")).hexdigest()[:16]
    root = f"{cache}/{day}-{digest}"
    if not os.path.isdir(root):
        await _build(upstream, fresh := f"{scratch}/settings", name, model_id)
        with suppress(OSError):  # The state directory may be read-only, or another call was first.
            state.make_private(instance)
            for old in cache.glob("*-*"):
                if not old.name.startswith((f"{day}-", f"{day - 1}-")):
                    shutil.rmtree(old)
            shutil.copytree(fresh, staged := f"{root}.{os.urandom(4).hex()}", symlinks=True)
            os.rename(staged, root)
        root = fresh
    settings = instance._replace(root=root)
    return settings, model_catalog.resolve(settings, "main")


async def _call(
    instance: Instance, ref: str, client: RelayClient, warn: Callable[[str], None], scratch: str
) -> int:
    tree = state.as_root(instance)._replace(runtime=scratch)
    async with trio.open_nursery() as nursery:
        upstream = _UnmountedUpstream(tree, LocalServers(tree, nursery, IdleTimer(lambda: 0)))

        async def execute(client: RelayClient) -> None:
            # Help and mistakes come first, since finding `main` may take a request to a vendor.
            command_line.PARSER.prog = client.program
            command_line.settings_of(client.parse(command_line.PARSER))
            settings, model = tree, _from_settings(tree, ref)
            if model is None:
                settings, model = await _from_variables(instance, upstream, ref, scratch)
            client.object = model.below_root
            caller = ModelCaller(upstream, _LockedUsageLog(instance, warn))
            await ModelCommand(settings, caller, has_sessions=False).execute(client)

        status = await client.run_command(execute)
        nursery.cancel_scope.cancel()
    return status


def call_model(
    instance: Instance, ref: str, client: RelayClient, warn: Callable[[str], None]
) -> int:
    """Run what the model's file would for `client`, and return its exit status."""
    stored_format = state.read_format(instance.state)
    # One call must not start a migration, which may be slow and cannot be taken back.
    if any(migration.blocks_exec for migration in state_format.pending(stored_format)):
        cause = f"{instance.state} has the older format {stored_format}"
        raise invalid(cause, "migrate it with `ctx up`, or set CTX_STATE to another directory")
    with tempfile.TemporaryDirectory(prefix="cortexfs-") as scratch:
        try:
            return trio.run(_call, instance, ref, client, warn, scratch)
        except BaseExceptionGroup as group:
            if group.subgroup((KeyboardInterrupt, trio.BrokenResourceError)):
                raise KeyboardInterrupt from None
            raise
