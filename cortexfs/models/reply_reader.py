"""Read a provider's response into a reply, until it ends, stalls or reaches a stop sequence."""

from collections.abc import AsyncIterator

import trio

from cortexfs.abi.messages import Message
from cortexfs.abi.text import one_line
from cortexfs.models import failures
from cortexfs.models.drivers.reply_builder import ReplyBuilder
from cortexfs.models.passthrough import EventForwarder
from cortexfs.models.protocol import Emit, Reply, UsageSoFar
from cortexfs.models.stop_filter import StopFilter

# After its last event, a server has this long to end the body so the connection can be reused.
_LINGER_SECONDS = 0.25


class ReplyReader:
    """Feeds one response to its driver's builder, and passes the progress on."""

    def __init__(
        self,
        builder: ReplyBuilder,
        forwarder: EventForwarder | None,
        stops: list[str],
        patience: float,
    ) -> None:
        """`patience` is how many seconds may pass without any more of the answer."""
        self._builder = builder
        self._forwarder = forwarder
        self._filter = StopFilter(stops) if stops else None
        self._patience = patience

    async def _feed_all(self, body: AsyncIterator[bytes], emit: Emit) -> None:
        builder, deadline = self._builder, trio.current_time() + self._patience
        while not builder.ended:
            size, usage, chunk = builder.size, builder.usage, None
            with trio.move_on_at(deadline):
                chunk = await anext(body, b"")
            if chunk is None:
                raise failures.stalled(self._patience)
            progress = builder.feed(chunk)
            builder.ended |= not chunk
            if self._filter:
                progress = self._filter.feed(progress, builder.ended or bool(builder.stop))
            if self._forwarder:
                progress = self._forwarder.take(progress)
            if builder.usage != usage and not builder.ended:
                progress.insert(0, UsageSoFar(builder.usage))
            if progress:
                await emit(progress)
            if self._filter and self._filter.has_stopped:
                return
            if builder.size != size:
                deadline = trio.current_time() + self._patience
        with trio.move_on_after(_LINGER_SECONDS):
            await anext(body, b"")

    async def read(self, body: AsyncIterator[bytes], emit: Emit) -> Reply:
        builder = self._builder
        try:
            await self._feed_all(body, emit)
        except failures.ProviderFailure:
            if builder.stop is None and not builder.ended:
                raise
        if self._filter and self._filter.has_stopped:
            if builder.stop is None:  # The count so far is not that of the whole output.
                builder.usage.output_tokens = None
            return Reply(Message("assistant", self._filter.text), builder.usage)
        reply = builder.finish()
        reply.reason = one_line(reply.reason, 400)
        return reply
