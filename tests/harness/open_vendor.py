"""A mock provider for requests that other programs wrote, which may use the whole of its API."""

import json

from harness.provider import Raw, Say
from harness.vendor import Vendor, _VendorHandler


def as_json(value):
    return Raw(200, json.dumps(value).encode(), {"content-type": "application/json"})


class _OpenHandler(_VendorHandler):
    def _page(self):
        return self.server.pages.get(self.path) or super()._page()

    def _reply(self, body):
        server = self.server
        if not self._authorised():
            return self._wrong_key()
        server.requests.append(body)
        reply = server.script.popleft() if server.script else server.respond(body)
        if isinstance(reply, Say) and not reply.hold:
            stream = server.dialect.stream(reply)
            if server.dialect.name == "openai-responses" and b"total_tokens" not in stream:
                total = b'"usage": {"total_tokens": %d, ' % sum(reply.usage or ())
                stream = stream.replace(b'"usage": {', total)  # Codex requires it.
            return Raw(200, stream, {"content-type": "text/event-stream"})
        return reply


class OpenVendor(Vendor):
    """It checks the key, and leaves the rest of each request for the test to judge."""

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.RequestHandlerClass = _OpenHandler
        self.pages = {}
        """Further answers to GET, by path."""
