"""The limits of a run, and what it has spent."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import trio

from cortexfs.abi import frames
from cortexfs.abi.controls import RUN_LIMITS, ModelFile
from cortexfs.abi.errors import CtxError, LimitReached, invalid
from cortexfs.abi.events import Usage
from cortexfs.abi.limits import BUDGET_KEYS
from cortexfs.client.model_catalog import ModelObject
from cortexfs.models.presets import is_costed, is_local
from cortexfs.models.pricing import counted_tokens
from cortexfs.models.reservations import Reservations

_MAX_REPEATS = 4
# At a usual price, this many tokens cost about the default limit of a run.
_UNPRICED_TOKENS = 3_000_000
_CACHED_SHARE = 0.1
_NEAR = 0.8


class Budget:
    """The steps, seconds, tokens and cost that one run has used, against their limits."""

    def __init__(
        self,
        limits: Callable[[], dict[str, float]],
        asked: dict[str, float],
        file: str,
        limits_cost: Callable[[], bool],
    ) -> None:
        """`limits` is read again at each check. The sender's `asked` can only lower a limit."""
        self._limits = limits
        self._asked = asked
        self._file = file
        self.limits_cost = limits_cost
        self._began = trio.current_time()
        self._pauses, self._paused_at = 0, 0.0
        self._clock = trio.CancelScope()
        self.spent = dict.fromkeys(BUDGET_KEYS, 0.0)
        self.in_progress = Reservations()
        self._has_unpriced_model = False
        self._failures: list[str] = []

    def limit(self, key: str) -> float:
        own = self._limits()[key]
        if key == "tokens" and self._has_unpriced_model and own == RUN_LIMITS[key]:
            own = _UNPRICED_TOKENS
        return min(own, self._asked.get(key, own))

    def left(self, key: str) -> float:
        now = self._paused_at if self._pauses else trio.current_time()
        self.spent["seconds"] = now - self._began
        return self.limit(key) - self.spent[key]

    @contextmanager
    def timed(self) -> Iterator[None]:
        """Cancel the body and raise, once the run's seconds are used up."""
        self._clock.deadline = trio.current_time() + self.left("seconds")
        with self._clock:
            yield
        if self._clock.cancelled_caught:
            raise self.exceeded("seconds")

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Do not count the time for which the run waits for the user."""
        if not self._pauses:
            self._paused_at, self._clock.deadline = trio.current_time(), math.inf
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._began += trio.current_time() - self._paused_at
                self._clock.deadline = trio.current_time() + self.left("seconds")

    def near_limit(self) -> str:
        """Say which limit on money is nearly used up, or return ""."""
        for key in ("cost", "tokens") if self._has_unpriced_model else ("cost",):
            if self.spent[key] and self.spent[key] >= _NEAR * (limit := self.limit(key)):
                return f"it has used {self.spent[key]:.6g} of its limit {key}={limit:.12g}"
        return ""

    def exceeded(self, key: str, again: str = "send again") -> LimitReached:
        """Return the error for a limit. `again` says how the user starts another run."""
        if self.limit(key) == self._asked.get(key):
            remedy = "that limit came with the request"
        else:
            remedy = f"{again} to go on, or raise it: echo {key}=N >> {self._file}"
        return LimitReached(key, f"the run reached its limit {key}={self.limit(key):.12g}", remedy)

    def check(self, model: ModelObject) -> None:
        """Raise if a limit is used up. The loop calls this before each call of a model."""
        for key in BUDGET_KEYS:
            if self.left(key) <= 0:
                raise self.exceeded(key)
        if self.limits_cost() and not is_costed(model):
            raise invalid(
                f"there is a cost limit, and {model.ref} has no price to count it by",
                f"write input= and output= to {model.quoted_path(ModelFile.price)},"
                " or drop the limit",
            )

    def note_model(self, model: ModelObject) -> str:
        """Bound the run by tokens if the model's cost is unknown. Returns a warning, only once."""
        if self._has_unpriced_model or is_costed(model) or is_local(model):
            return ""
        self._has_unpriced_model = True
        return (
            f"warning: {model.ref} has no price, so this run is limited to"
            f" {self.limit('tokens'):,.0f} tokens and not by its cost;"
            f" write input= and output= to {model.quoted_path(ModelFile.price)}"
        )

    def spend(self, usage: Usage) -> None:
        """Count one model call. Its reads from the cache are left to the limit on cost."""
        tokens = counted_tokens(usage)
        cached = min(tokens, usage.cached_tokens or 0)
        used = {"tokens": float(tokens - cached), "cost": usage.estimated_cost or usage.cost or 0}
        if usage.cost is None:
            used["tokens"] += cached * _CACHED_SHARE
        self.spent["steps"] += 1
        for key, amount in used.items():
            self.spent[key] += amount
        self.in_progress.note(used)

    def note_call(self, name: str, arguments: object, failed: bool) -> None:
        """Stop a model that repeats one failing call, or a short cycle of them."""
        self._failures = [*self._failures, frames.dumps([name, arguments])] if failed else []
        if failed and self._failures.count(self._failures[-1]) >= _MAX_REPEATS:
            raise CtxError(
                "ELOOP",
                f"the run was stopped: the same call of {name} failed {_MAX_REPEATS} times",
                "see why: ctx agent history AGENT",
            )
