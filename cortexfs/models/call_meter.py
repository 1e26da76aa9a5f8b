"""Follow the progress of a model call, to know its bill however it ends.

The gateway has a meter for its log, and an agent's runtime has one for its run. Both get the same
events, so they agree also on a call that is cancelled.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from cortexfs.abi.events import Delta, ReasoningDelta, Usage
from cortexfs.abi.messages import Request
from cortexfs.abi.tokens import estimate
from cortexfs.models import pricing
from cortexfs.models.protocol import NativeEvent, Progress, UsageSoFar


class CallMeter:
    """What one call has used so far."""

    def __init__(self, request: Request, model: str, price: pricing.Price) -> None:
        self.price = price
        self.has_begun = False
        """Whether the provider has begun to answer. From then on it charges."""
        self._request = request
        self._model = model
        self._usage = Usage(None, None)
        self._output = bytearray()

    def add(self, events: Sequence[Progress]) -> None:
        for event in events:
            if isinstance(event, Delta | ReasoningDelta):
                self._output += event.text.encode()
                self.has_begun = True
            elif isinstance(event, NativeEvent):
                self.has_begun = True
            elif isinstance(event, UsageSoFar):
                self._usage = event.usage

    def bill(self, usage: Usage, *, prefers_reported: bool = True) -> Usage:
        """Return the usage of a call that has ended, with its model, cost and estimates."""
        usage = pricing.priced(usage, self.price, prefers_reported=prefers_reported)
        output = estimate(self._output.decode()) if usage.output_tokens is None else 0
        usage = pricing.with_estimate(usage, self.price, self._request, output)
        return replace(usage, model=self._model)

    def unfinished_bill(self) -> Usage:
        """The count of the output so far is not that of all that the provider has written."""
        return self.bill(replace(self._usage, output_tokens=None))
