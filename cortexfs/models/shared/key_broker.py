"""Decide whether a user may use one of the machine's keys, in a shared instance.

This code runs as root in the dispatcher, because only root can read those keys. For each call it
checks that the user may use the model. Only then does it give the key and the settings to the
proxy, which is unprivileged and does the networking.
"""

import os

from msgspec import Struct

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Event
from cortexfs.abi.names import ALIASES, is_name
from cortexfs.abi.policy import Right, Rule, allows, is_user_rule, refusal
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.host.identity import Identity
from cortexfs.models import secrets
from cortexfs.service.instance import Instance

_READ_AND_EXECUTE, _EXECUTE = 5, 1


class KeyRequest(Struct):
    """The proxy's request for what it needs to make one call for one user."""

    caller: Identity
    provider: str
    model: str = ""
    """Empty to list the provider's models."""
    agent: str = ""
    """The agent that the caller claims to be.

    This is unverified, since agents run as their user.
    """


class KeyGrant(Event, tag="grant"):
    """The answer to a permitted request: the control files' texts by name, and the key."""

    provider: dict[str, str]
    model: dict[str, str]
    secret: secrets.Secret | None


def proxy_socket(instance: Instance) -> str:
    return f"{instance.runtime}/upstream.sock"


def _check_mode(caller: Identity, folder: str, bits: int, what: str) -> None:
    # Root reads the files in this folder. If a user owned it, that user could put links there.
    found = os.lstat(folder)
    if found.st_uid != 0 or os.path.islink(folder):
        raise CtxError("EACCES", f"{folder} is not a folder owned by root", "chown it back to root")
    if not caller.has_permission(found, bits):
        raise CtxError("EACCES", f"its mode bits do not let you use {what}", "ask root for access")


def _check_policy(model: ModelObject, request: KeyRequest) -> None:
    """Raise unless the model's policy allows the call.

    Rules for users apply to every call. A policy with rules only for agents forbids direct calls.
    """
    policy, subjects = model.read(ModelFile.policy), request.caller.subjects()
    user_rules = frozenset(filter(is_user_rule, policy))
    if request.caller.uid == 0 or not policy or (request.agent and not user_rules):
        return
    right = Right("model", model.ref, "use")
    if not any(allows(user_rules, subject, right) for subject in subjects):
        rule = Rule(subjects[0], right)
        raise refusal(subjects[0], rule, "model", model.quoted_path(ModelFile.policy))


def _control_texts(owner: Object) -> dict[str, str]:
    return {name: owner.text(control) for name, control in owner.controls.items()}


def grant_key(instance: Instance, request: KeyRequest) -> KeyGrant:
    """Return the settings and the key for a call, or raise if the user may not make it."""
    caller, name = request.caller, request.provider
    if not is_name(name) or name in ALIASES or not is_name(request.model or name):
        raise CtxError("ENOENT", "the machine has no such model")
    provider = Object("provider", f"{instance.root}/model/{name}")
    _check_mode(caller, provider.path, _EXECUTE, name)
    files = {}
    if request.model:
        below_root = f"model/{name}/{request.model}"
        model = ModelObject("model", f"{instance.root}/{below_root}", below_root)
        _check_mode(caller, model.folder, _READ_AND_EXECUTE, model.ref)
        _check_policy(model, request)
        files = _control_texts(model)
    elif caller.uid != 0:
        raise CtxError("EACCES", f"{name} is the machine's provider", "ask root to refresh it")
    return KeyGrant(_control_texts(provider), files, secrets.load(instance, provider))
