"""Find the model that answers a program's request, which mostly names a vendor's id.

No model stands in for a name that points to another provider. It gets 403 if policy refuses it, and
404 if it has a slash and is unknown.
"""

import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress

from cachetools import TTLCache

from cortexfs.abi.errors import CtxError
from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.policy import Right
from cortexfs.abi.text import one_line
from cortexfs.agents.definition import AgentDefinition
from cortexfs.client import model_catalog
from cortexfs.client.model_catalog import ModelObject

# A provider may list a model with its snapshot's date or tag where a program has none, or reverse.
_VERSION = lazy_pattern(r"(-\d{8}|-\d{4}-\d\d-\d\d|:latest)$")
_LISTING_SECONDS = 60


def _id_of(model: ModelObject) -> str:
    try:
        return model.id
    except (CtxError, OSError):
        return ""


def _has_id(model: ModelObject, wanted: str) -> bool:
    if not (own := _id_of(model)):
        return False
    return wanted in (own, model.name, _VERSION.sub("", own)) or _VERSION.sub("", wanted) == own


class ModelChoice:
    """Chooses within the agent's policy. The run's `ProgramModels` owns it.

    Programs ask for ids that their user never chose, so the run's model stands in for one that is
    unknown, or that its own provider has and policy refuses. It never stands in for a name that
    points to another provider, since the prompt would then go where the user did not send it.
    """

    def __init__(self, agent: AgentDefinition, warn: Callable[[str], None]) -> None:
        self._agent = agent
        self._tell = warn
        self._announced: set[str] = set()
        """The families of models for which the user knows that another stands in."""
        self._found: TTLCache[str, list[ModelObject]] = TTLCache(64, _LISTING_SECONDS)

    def _warn(self, ref: str, main: ModelObject, why: str = "") -> None:
        if not ref.startswith(tuple(self._announced)):
            self._tell(f"warning: {main.ref} answers in place of {one_line(ref, 80)}{why}")

    def _models(self) -> Iterator[ModelObject]:
        for provider in model_catalog.providers(self._agent.instance):
            with suppress(PermissionError):
                yield from model_catalog.models_of(self._agent.instance, provider)

    def announce_for(self, family: str, model: ModelObject) -> None:
        """Say once that a model stands in for any id that starts with `family`, if it is none."""
        if family not in model.id:
            self._warn(family, model)
            self._announced.add(family)

    def best_of(self, family: str, main: ModelObject) -> ModelObject | None:
        """Return the newest model whose id starts with `family`, an allowed one if possible."""

        def rank(model: ModelObject) -> tuple[bool, bool, list[int]]:
            version = re.findall(r"\d{1,9}", _VERSION.sub("", model.id))
            is_allowed = model == main or not self._refusal(model)
            return is_allowed, model.provider == main.provider, list(map(int, version))

        named = (model for model in self._models() if model.name.startswith(family))
        return max((m for m in named if _id_of(m).startswith(family)), key=rank, default=None)

    def is_at_hand(self, model: ModelObject, main: ModelObject) -> bool:
        """Whether a request for the model gets an answer, if only from a stand-in."""
        return model.provider == main.provider or not self._refusal(model)

    def _with_id(self, model_id: str) -> list[ModelObject]:
        """Return the user's models with this id. A router may have hundreds to read."""
        if (found := self._found.get(model_id)) is None:
            found = self._found[model_id] = [m for m in self._models() if _has_id(m, model_id)]
        return found

    def _refusal(self, model: ModelObject) -> CtxError | None:
        """A rule may name an alias that leads to the model."""
        permissions, instance = self._agent.permissions(), self._agent.instance
        if refusal := permissions.refusal(Right("model", model.ref, "use"), model):
            for right in permissions.rights():
                if right.kind == "model" and "/" not in right.name:
                    with suppress(CtxError):
                        is_its_alias = model_catalog.resolve(instance, right.name) == model
                        if is_its_alias and not permissions.refusal(right, model):
                            return None
        return refusal

    def choose(self, ref: str, main: ModelObject) -> ModelObject:
        if ref == main.id:
            return main
        with suppress(CtxError):  # Programs are given its id too, for their small tasks.
            helper = model_catalog.resolve(self._agent.instance, "helper")
            if ref == helper.id and not self._refusal(helper):
                return helper
        try:
            named = model_catalog.resolve(self._agent.instance, ref)
        except CtxError as error:
            if ref in model_catalog.aliases(self._agent.instance):
                raise
            return self._by_id(ref, main, error)
        if named == main:
            return main
        # A router's id, such as openai/gpt-5, may also be the name of a model elsewhere.
        if self._agent.refusal(Right("model", ref, "use"), named):
            for model in [named, *self._with_id(ref)]:
                if (model == named or model.provider == main.provider) and not self._refusal(model):
                    return model
        return self._agent.model(ref)

    def _by_id(self, ref: str, main: ModelObject, missing: CtxError) -> ModelObject:
        found = sorted(self._with_id(ref), key=lambda m: (m.provider != main.provider, m.id != ref))
        prefix, slash, _ = ref.partition("/")
        if slash and any(p.name == prefix for p in model_catalog.providers(self._agent.instance)):
            found = [model for model in found if model.provider == main.provider]
        for model in found:
            if model == main or not self._refusal(model):
                return model
        if not found:
            if slash:
                raise missing
            self._warn(ref, main, ", which no provider of yours lists; see: ctx provider ls")
            return main
        wanted, right = found[0], Right("model", found[0].ref, "use")
        if wanted.provider != main.provider:
            return self._agent.model(wanted.ref)  # It raises, with the rule that is missing.
        if right not in self._agent.grants.refused and (refusal := self._refusal(wanted)):
            self._agent.record_refusal(right, f"{refusal.cause}; {refusal.remedy}")
            command = f"ctx run --model {shlex.quote(wanted.ref)}"
            self._warn(
                ref, main, f", which policy refuses; start with `{command}`, or {refusal.remedy}"
            )
        return main
