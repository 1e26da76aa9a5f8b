"""Who may use the page.

An agent's dev server is opened on another port of the same host, and a browser would send it our
cookies. So the credential is a token, which the page's script keeps for its own origin and sends
as a header. Without it, only the empty page and its script and style can be had.
"""

import hmac
import os
import re

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from cortexfs.host import procfs

API = "/api/"
# Any port, since `ssh -L` may use another. A name could be one that resolves to us for a moment.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]{1,5})?")
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}


class AccessCheck:
    """Refuses a request before the application sees it, and adds our headers to every answer."""

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app = app
        self._expected = f"Bearer {token}".encode()

    def _refusal(self, scope: Scope) -> PlainTextResponse | None:
        headers = Headers(scope=scope)
        if not _LOOPBACK.fullmatch(host := headers.get("host", "")):
            return PlainTextResponse("This page answers only at localhost.", 403)
        if headers.get("origin") not in (None, f"http://{host}"):
            return PlainTextResponse("This page takes no request from another.", 403)
        if not scope["path"].startswith(API):
            return None
        if not hmac.compare_digest(headers.get("authorization", "").encode(), self._expected):
            return PlainTextResponse("Open the address that `ctx web` has printed.", 401)
        # Any user can read the token from the command line of the browser that we have opened.
        if procfs.tcp_owner(scope["client"], scope["server"]) not in (os.getuid(), 0):
            return PlainTextResponse("This page is another user's.", 403)
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)
