"""Classify providers' failures: the error code, the remedy, and whether and when to retry.

The causes here have no subject. `Upstream` puts the provider's name in front of each, and
substitutes it for `{provider}` in the remedy.

A call is retried up to twice after a 408, 409, 429 or 5xx status, after one of these errors inside
a stream, and after a failed connection, a timeout or a stream that breaks off. The header
`x-should-retry` overrides the status. A call is never retried once any part of the answer has been
delivered. The exception is a tool call that Gemini reports as malformed, which is asked for up to
twice more.

The wait before a retry is the server's hint (`retry-after-ms`, `retry-after`, or Google's
`retryDelay`). Without a hint, it starts at half a second and doubles up to eight seconds. A hint of
over 120 seconds ends the retries.
"""

import json
import math
import random
import re
import time
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, ErrorCode

LONGEST_WAIT = 120

# These are compiled at their first use, so that a waking gateway does not wait for that.
_OVERFLOW = (
    r"(?i)context[ _]?(length|size|window|limit)|(prompt|input|request) (is )?too[ _](long|large)"
    r"|request_too_large|input token count.*exceeds|maximum (prompt|model|input) length"
    r"|too many (input )?tokens|reduce the length|input (length|tokens).{0,40}exceed"
    r"|max_new_tokens. must be|exceeds? .{0,30}(token limit|maximum number of tokens)"
    r"|string_above_max_length"
)
_BAD_KEY = r"(?i)api_key_invalid|(invalid|incorrect)[ _](x-)?api[ _-]key"
_NO_CREDIT = r"(?i)insufficient_quota|credit balance|billing_(error|hard)"
_NO_MODEL = (
    r"(?i)model_not_found|(unknown|invalid|no such) model|not a valid model|(?<!this )\bmodel: "
    r"|model.{0,120}(not found|not exist)"
)
# The HTTP status that corresponds to an error reported inside a stream.
_STATUSES = (
    (r"(?i)rate.?limit|resource_exhausted|too many requests", 429),
    (r"overloaded_error", 529),
    (r"(?i)overloaded|unavailable|server_error|api_error|timeout", 503),
    (r"(?i)authentication_error|permission_error|unauthenticated", 401),
)


class ProviderRefusal(Struct, omit_defaults=True):
    """How a provider refused a call. The HTTP front tells its client the same."""

    status: int
    kind: str = ""
    code: str = ""
    is_anthropic: bool = False
    """Whether `kind` is from Anthropic's vocabulary, and not from OpenAI's."""
    retry_after: float | None = None
    should_retry: bool | None = None


class CallFailure(CtxError):
    """A failed model call. `refusal` is None unless the provider itself has reported an error."""

    def __init__(
        self, code: ErrorCode, cause: str, remedy: str, refusal: ProviderRefusal | None = None
    ) -> None:
        super().__init__(code, cause, remedy)
        self.refusal = refusal


class ProviderFailure(CallFailure):
    """A failed attempt, after which `Upstream` may make another.

    `hint` is the wait in seconds that the provider asked for.
    """

    def __init__(
        self,
        code: ErrorCode,
        cause: str,
        remedy: str,
        retry: bool = False,
        hint: float | None = None,
        refusal: ProviderRefusal | None = None,
    ) -> None:
        super().__init__(code, cause, remedy, refusal)
        self.retry = retry
        self.hint = hint

    def wait(self, attempt: int) -> float:
        """Return the seconds to wait before the next try, after `attempt` earlier retries."""
        if self.hint is not None:
            return self.hint
        return min(0.5 * 2.0**attempt, 8) * random.uniform(0.75, 1)


def truncated_stream() -> ProviderFailure:
    cause = "ended the stream before the answer"
    return ProviderFailure("ECONNRESET", cause, "try again", retry=True)


def stalled(seconds: float) -> ProviderFailure:
    cause = f"kept the connection open, but sent nothing of the answer for {seconds:g} seconds"
    return ProviderFailure("ETIMEDOUT", cause, "try again, or raise content_timeout in its options")


def wrong_format(what: str) -> ProviderFailure:
    remedy = "check its URL and driver: ctx provider ls"
    return ProviderFailure("EPROTO", f"sent something that is not its API format: {what}", remedy)


def is_error(event: dict[str, Any]) -> bool:
    return bool(event.get("error")) or "error" in (event.get("type"), event.get("object"))


def _reason(body: Any) -> str:
    """Return the message in an error body, however deeply the provider has nested it."""
    upstream = ""
    while isinstance(body, dict | list) and body:
        if isinstance(body, list):
            body = body[0]
            continue
        # A router's own message may say only that its provider failed.
        if isinstance(body.get("metadata"), dict) and body["metadata"].get("raw"):
            upstream = f": {describe(str(body['metadata']['raw']).encode(errors='replace'))}"
        if isinstance(body.get("loc"), list) and body.get("msg"):  # Only this names the field.
            return f"{'.'.join(map(str, body['loc']))}: {body['msg']}"
        nested = isinstance(body.get("error"), dict)
        keys = ("error",) if nested else ("message", "error", "detail", "msg")
        if not (inner := next(filter(None, map(body.get, keys)), None)):
            break
        body = inner
    return (body if isinstance(body, str) else json.dumps(body)) + upstream


def describe(data: bytes) -> str:
    """Return a short description of a response body, whether it is JSON, HTML or plain text."""
    try:
        return _reason(frames.parse(data, "the error"))
    except CtxError:
        text = data.decode(errors="replace").strip()
    if not text.startswith("<"):
        return text or "no reason given"
    title = re.search(r"<title>([^<]{1,100})</title>", text, re.IGNORECASE)
    return f"an HTML page ({title[1].strip()})" if title else "an HTML page"


def _seconds(text: str, scale: float = 1) -> float | None:
    try:
        value = float(text) * scale
    except ValueError:
        return None
    return value if 0 <= value < math.inf else None


def wait_hint(headers: Mapping[str, str], body: str) -> float | None:
    """Return the seconds that a response asks us to wait before retrying, if it says."""
    if (hint := _seconds(headers.get("retry-after-ms", ""), 0.001)) is not None:
        return hint
    if after := headers.get("retry-after"):
        from email.utils import mktime_tz, parsedate_tz

        if (hint := _seconds(after)) is not None:
            return hint
        if (date := parsedate_tz(after)) and date[0] < 10_000:
            return max(0, mktime_tz(date) - time.time())
    delay = re.search(r'"retryDelay":\s*"([0-9.]+)s"', body)
    return _seconds(delay[1]) if delay else None


def _classify(status: int, cause: str, body: str, headers: Mapping[str, str]) -> ProviderFailure:
    # A rate limit error may also mention too many tokens, but a smaller context does not fix it.
    if status == 413 or (status not in (401, 403, 429) and re.search(_OVERFLOW, body)):
        remedy = "send less, or set the model's `window` and use --fit"
        return ProviderFailure("E2BIG", cause, remedy)
    if status == 402 or re.search(_NO_CREDIT, body):
        return ProviderFailure("EDQUOT", cause, "check the credit of your account there")
    code: ErrorCode
    if status in (401, 403) or re.search(_BAD_KEY, body):
        code, remedy = "EACCES", "store a good key: ctx provider secret set {provider}"
    elif status in (408, 409, 429) or status >= 500:
        code, remedy = "EAGAIN", "try again later"
    elif re.search(_NO_MODEL, body):
        code, remedy = "ENOENT", "see what it offers: ctx provider refresh {provider}"
    elif status in (404, 405):
        code, remedy = "ENOENT", "check its URL, which often ends in /v1: ctx provider ls"
    else:
        code, remedy = "EIO", "check the model's options, or try again"
    failure = ProviderFailure(code, cause, remedy, code == "EAGAIN", wait_hint(headers, body))
    if (told := headers.get("x-should-retry")) in ("true", "false"):
        failure.retry = told == "true"
    if failure.retry and failure.hint and failure.hint > LONGEST_WAIT:
        failure.retry, failure.remedy = False, f"it asks for a wait of {failure.hint:.0f} seconds"
    return failure


def _refusal(status: int, body: str, headers: Mapping[str, str]) -> ProviderRefusal | None:
    if not 400 <= status < 600:
        return None
    refusal = ProviderRefusal(status, retry_after=wait_hint(headers, body))
    refusal.should_retry = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    try:
        outer = frames.parse_object(body, "the error")
    except CtxError:
        return refusal
    inner = outer["error"] if isinstance(outer.get("error"), dict) else outer
    # Only a plain word is passed on, since a server may echo the key anywhere.
    words = (str(inner.get(key) or "") for key in ("type", "code"))
    refusal.kind, refusal.code = (w if re.fullmatch(r"[a-z_]{1,64}", w) else "" for w in words)
    refusal.is_anthropic = outer.get("type") == "error" and "code" not in inner
    return refusal


def from_response(status: int, headers: Mapping[str, str], data: bytes) -> ProviderFailure:
    """Return the failure for an HTTP response with an error status."""
    body = "" if data.lstrip().startswith(b"<") else data.decode(errors="replace")
    failure = _classify(status, f"answered {status}: {describe(data)}", body, headers)
    failure.refusal = _refusal(status, body, headers)
    return failure


def refusal_of(error: CtxError) -> ProviderRefusal | None:
    return error.refusal if isinstance(error, CallFailure) else None


def from_stream(error: Any) -> ProviderFailure:
    """Return the failure for an error that arrived inside a successful response."""
    body = json.dumps(error)
    coded = re.search(r'"(?:code|status|status_code)": "?([45][0-9][0-9])\b', body)
    named = next((status for pattern, status in _STATUSES if re.search(pattern, body)), 0)
    status = int(coded[1]) if coded else named
    failure = _classify(status, f"failed: {_reason(error)}", body, {})
    failure.refusal = _refusal(status, body, {})
    return failure
