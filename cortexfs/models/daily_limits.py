"""A model's `limits`: the tokens and the cost that one user may use in a day."""

from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from cortexfs.abi.controls import ModelFile
from cortexfs.abi.errors import CtxError, explain, invalid
from cortexfs.abi.events import Usage
from cortexfs.abi.messages import Request
from cortexfs.client.model_catalog import ModelObject
from cortexfs.host.clock import now
from cortexfs.models.presets import is_costed
from cortexfs.models.pricing import cost_of, worst_case
from cortexfs.models.reservations import Amounts, Reservations
from cortexfs.models.usage_log import BeginRecord, UsageLog


class DailyLimits:
    """Admits one user's calls. Their `ModelCaller` owns it."""

    def __init__(self, usage_log: UsageLog) -> None:
        self._usage_log = usage_log
        self._in_progress: dict[str, Reservations] = defaultdict(Reservations)

    def _left(self, model: ModelObject, input_tokens: int) -> Amounts:
        """Return what is left today after this input. Raises if the input alone is too much."""
        limits, totals = model.read(ModelFile.limits), self._usage_log.totals_today(model.ref)
        if "cost" in limits and not is_costed(model):
            raise invalid(
                f"{model.ref} has a daily limit on cost, but no price",
                f"write input=N and output=N to {model.quoted_path(ModelFile.price)}",
            )
        cost = cost_of(Usage(input_tokens, 0), model.read(ModelFile.price)) or 0
        left = {}
        for key, used, more in ("tokens", totals.tokens, input_tokens), ("cost", totals.cost, cost):
            if key not in limits:
                continue
            if used + more > limits[key]:
                raise CtxError(
                    "EDQUOT",
                    f"{model.ref} has a daily limit of {key}={limits[key]:.12g}; you have used"
                    f" {round(used, 6):.12g}, and this needs about {round(more, 6):.12g} more",
                    f"wait until midnight, or raise it in {model.quoted_path(ModelFile.limits)}",
                )
            left[key] = limits[key] - used - more
        return left

    def _check_log(self, model: ModelObject) -> None:
        try:
            self._usage_log.add(BeginRecord(now(), model.ref))
        except OSError as error:
            failure = explain(error)
            cause = f"{model.ref} has a daily limit, and its usage cannot be logged"
            raise CtxError(failure.code, f"{cause}: {failure.cause}", failure.remedy) from None

    def note(self, model: ModelObject, usage: Usage) -> None:
        if model.ref in self._in_progress:
            tokens = (usage.input_tokens or 0) + (usage.output_tokens or 0)
            self._in_progress[model.ref].note({"tokens": tokens, "cost": usage.cost or 0})

    @asynccontextmanager
    async def admitting(self, model: ModelObject, request: Request) -> AsyncIterator[None]:
        """Wait until a call may begin, or refuse it. Log its usage before this context ends."""
        if not model.read(ModelFile.limits):
            yield
            return
        self._check_log(model)  # This also writes the calls that the log lacks.
        needs = cache(partial(worst_case, model, request))
        left = partial(self._left, model, request.tokens())
        async with self._in_progress[model.ref].holding(needs, left):
            yield
