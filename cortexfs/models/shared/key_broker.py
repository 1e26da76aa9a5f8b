"""The machine's keys, in an instance that several users share.

Root's door alone can read them. For each call it decides whether that user may spend on that
model, and only then tells the courier, which has no root and does the networking, what it needs.
"""

import os

from msgspec import Struct

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError
from cortexfs.abi.events import Event
from cortexfs.abi.names import ALIASES, is_name
from cortexfs.abi.policy import Right, Rule, allows, is_person, refusal
from cortexfs.client.model_catalog import ModelObject
from cortexfs.client.objects import Object
from cortexfs.host.identity import Identity
from cortexfs.models import secrets
from cortexfs.service.instance import Instance

_READ_AND_EXECUTE, _EXECUTE = 5, 1


class KeyRequest(Struct):
    caller: Identity
    provider: str
    model: str = ""
    """Empty to list the provider's models."""
    agent: str = ""
    """Only the caller's word: an agent's runtime runs as its user."""


class KeyGrant(Event, tag="grant"):
    provider: dict[str, str]
    model: dict[str, str]
    secret: secrets.Secret | None


def proxy_socket(instance: Instance) -> str:
    return f"{instance.runtime}/upstream.sock"


def _check_mode(caller: Identity, folder: str, bits: int, what: str) -> None:
    # Root reads what lies below. If a user owned it, that user could put links there.
    found = os.lstat(folder)
    if found.st_uid != 0 or os.path.islink(folder):
        raise CtxError("EACCES", f"{folder} is not a folder of root's", "chown it back to root")
    if not caller.may(found, bits):
        raise CtxError("EACCES", f"its mode bits do not let you use {what}", "ask root for access")


def _check_policy(model: ModelObject, petition: KeyRequest) -> None:
    """Rules for people bind everyone. Rules for agents alone keep people from calling directly."""
    policy, subjects = model.read(ModelFile.policy), petition.caller.subjects()
    people = frozenset(filter(is_person, policy))
    if petition.caller.uid == 0 or not policy or (petition.agent and not people):
        return
    right = Right("model", model.ref, "use")
    if not any(allows(people, subject, right) for subject in subjects):
        rule = Rule(subjects[0], right)
        raise refusal(subjects[0], rule, "model", model.quoted(ModelFile.policy))


def _texts(one: Object) -> dict[str, str]:
    return {name: one.text(control) for name, control in one.controls.items()}


def decide(instance: Instance, petition: KeyRequest) -> KeyGrant:
    caller, name = petition.caller, petition.provider
    if not is_name(name) or name in ALIASES or not is_name(petition.model or name):
        raise CtxError("ENOENT", "the machine has no such model")
    provider = Object("provider", f"{instance.root}/model/{name}")
    _check_mode(caller, provider.path, _EXECUTE, name)
    files = {}
    if petition.model:
        below_root = f"model/{name}/{petition.model}"
        model = ModelObject("model", f"{instance.root}/{below_root}", below_root)
        _check_mode(caller, model.folder, _READ_AND_EXECUTE, model.ref)
        _check_policy(model, petition)
        files = _texts(model)
    elif caller.uid != 0:
        raise CtxError("EACCES", f"{name} is the machine's provider", "ask root to refresh it")
    return KeyGrant(_texts(provider), files, secrets.load(instance, provider))
