"""The time limit of one request to a server, which reports of progress renew."""

import trio

# However much progress it reports, a call ends after this many times its timeout.
MAX_TIMEOUTS = 10


class CallTimer:
    """Times one request, and each new attempt at it."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._scope = trio.CancelScope()
        self._latest = 0.0

    def start(self) -> trio.CancelScope:
        now = trio.current_time()
        self._latest = now + MAX_TIMEOUTS * self.seconds
        self._scope = trio.CancelScope(deadline=now + self.seconds)
        return self._scope

    async def renew(self, progress: float, total: float | None, message: str | None) -> None:
        self._scope.deadline = min(trio.current_time() + self.seconds, self._latest)

    def failure(self) -> str:
        """Say why the time ran out, in words that follow "the MCP server NAME"."""
        if self._scope.deadline < self._latest:
            return f"did not answer in {self.seconds:g} seconds"
        longest = MAX_TIMEOUTS * self.seconds
        return f"reported progress, but did not finish in {longest:g} seconds"
