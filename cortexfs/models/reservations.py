"""Keep calls that run at the same time from passing a limit together."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import trio

Amounts = dict[str, float]


class Reservations:
    """The calls in progress under one set of limits, each with the most that it can use.

    A call waits for as long as the others may use up what is left. So parallel calls exceed a limit
    by no more than calls in a row do: by the last one.
    """

    def __init__(self) -> None:
        self._held: list[Callable[[], Amounts]] = []
        self._dearest: Amounts = {}
        self._ended = trio.Event()

    def __len__(self) -> int:
        return len(self._held)

    def note(self, used: Amounts) -> None:
        """Expect each call to use as much as this one did, since our estimates can be too low."""
        for key, amount in used.items():
            self._dearest[key] = max(amount, self._dearest.get(key, 0))

    def _has_room(self, left: Amounts) -> bool:
        held = [needs() for needs in self._held]
        return not held or all(
            sum(max(needs[key], self._dearest.get(key, 0)) for needs in held) < amount
            for key, amount in left.items()
        )

    @asynccontextmanager
    async def holding(
        self, needs: Callable[[], Amounts], left: Callable[[], Amounts]
    ) -> AsyncIterator[None]:
        """Wait for room, and hold it. `left` raises once a limit is used up.

        `needs` is called only if calls overlap, since it measures the whole request.
        """
        while not self._has_room(left()):
            await self._ended.wait()
        self._held.append(needs)
        try:
            yield
        finally:
            self._held.remove(needs)
            self._ended.set()
            self._ended = trio.Event()
