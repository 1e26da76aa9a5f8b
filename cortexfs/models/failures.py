"""What a provider's failure means: its code, its remedy, and whether and when to try again.

A cause here lacks its subject. `Upstream` puts the provider's name before it and in `{provider}`.
"""

import json
import math
import random
import re
import time
from collections.abc import Mapping
from typing import Any

from cortexfs.abi import frames
from cortexfs.abi.errors import CtxError, ErrorCode
from cortexfs.abi.text import decode

LONGEST_WAIT = 120

_OVERFLOW = re.compile(
    r"context[ _]?(length|size|window|limit)|(prompt|input|request) (is )?too[ _](long|large)"
    r"|request_too_large|input token count.*exceeds|maximum (prompt|model|input) length"
    r"|too many (input )?tokens|reduce the length|input (length|tokens).{0,40}exceed"
    r"|max_new_tokens. must be|exceeds? .{0,30}(token limit|maximum number of tokens)"
    r"|string_above_max_length",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api_key_invalid|(invalid|incorrect)[ _](x-)?api[ _-]key", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|credit balance|billing_(error|hard)", re.IGNORECASE)
_NO_MODEL = re.compile(
    r"model_not_found|(unknown|invalid|no such) model|not a valid model|\bmodel: "
    r"|model.{0,120}(not found|not exist)",
    re.IGNORECASE,
)
# The status that an error inside a stream would have had.
_STATUSES = (
    (re.compile(r"rate.?limit|resource_exhausted|too many requests", re.IGNORECASE), 429),
    (re.compile(r"overloaded|unavailable|server_error|api_error|timeout", re.IGNORECASE), 503),
    (re.compile(r"authentication_error|permission_error|unauthenticated", re.IGNORECASE), 401),
)


class ProviderFailure(CtxError):
    def __init__(
        self,
        code: ErrorCode,
        cause: str,
        remedy: str,
        retry: bool = False,
        hint: float | None = None,
    ) -> None:
        super().__init__(code, cause, remedy)
        self.retry = retry
        self.hint = hint

    def wait(self, attempt: int) -> float:
        """The seconds before another try, after `attempt` earlier retries."""
        if self.hint is not None:
            return self.hint
        return min(0.5 * 2.0**attempt, 8) * random.uniform(0.75, 1)


def cut_short() -> ProviderFailure:
    return ProviderFailure(
        "ECONNRESET", "ended the stream before the answer", "try again", retry=True
    )


def foreign(what: str) -> ProviderFailure:
    remedy = "check its URL and driver: ctx provider ls"
    return ProviderFailure("EPROTO", f"sent something that is not its dialect: {what}", remedy)


def is_error(event: dict[str, Any]) -> bool:
    return bool(event.get("error")) or "error" in (event.get("type"), event.get("object"))


def _reason(body: Any) -> str:
    upstream = ""
    while isinstance(body, dict | list) and body:
        if isinstance(body, list):
            body = body[0]
            continue
        # A router's own message may say only that its provider failed.
        if isinstance(body.get("metadata"), dict) and body["metadata"].get("raw"):
            upstream = f": {describe(str(body['metadata']['raw']).encode(errors='replace'))}"
        nested = isinstance(body.get("error"), dict)
        keys = ("error",) if nested else ("message", "error", "detail", "msg")
        if not (inner := next(filter(None, map(body.get, keys)), None)):
            break
        body = inner
    return (body if isinstance(body, str) else json.dumps(body)) + upstream


def describe(data: bytes) -> str:
    """What a body says, be it JSON, a web page or plain text."""
    try:
        return _reason(frames.parse(data, "the error"))
    except CtxError:
        text = decode(data).strip()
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


def _classified(status: int, cause: str, body: str, headers: Mapping[str, str]) -> ProviderFailure:
    # A rate limit may speak of too many tokens too, but a smaller context is not its cure.
    if status == 413 or (status not in (401, 403, 429) and _OVERFLOW.search(body)):
        return ProviderFailure(
            "E2BIG", cause, "send less, or set the model's `window` and use --fit"
        )
    if status == 402 or _NO_CREDIT.search(body):
        return ProviderFailure("EDQUOT", cause, "check the credit of your account there")
    if status in (401, 403) or _BAD_KEY.search(body):
        failure = ProviderFailure(
            "EACCES", cause, "store a good key: ctx provider secret set {provider}"
        )
    elif status in (408, 409, 429) or status >= 500:
        failure = ProviderFailure("EAGAIN", cause, "try again later", retry=True)
    elif _NO_MODEL.search(body):
        failure = ProviderFailure(
            "ENOENT", cause, "see what it offers: ctx provider refresh {provider}"
        )
    elif status in (404, 405):
        failure = ProviderFailure(
            "ENOENT", cause, "check its URL, which often ends in /v1: ctx provider ls"
        )
    else:
        failure = ProviderFailure("EIO", cause, "check the model's options, or try again")
    failure.retry = {"true": True, "false": False}.get(
        headers.get("x-should-retry", ""), failure.retry
    )
    failure.hint = wait_hint(headers, body)
    if failure.retry and failure.hint and failure.hint > LONGEST_WAIT:
        failure.retry, failure.remedy = False, f"it asks for a wait of {failure.hint:.0f} seconds"
    return failure


def refused(status: int, headers: Mapping[str, str], data: bytes) -> ProviderFailure:
    """A response that was no success."""
    body = "" if data.lstrip().startswith(b"<") else decode(data)
    return _classified(status, f"answered {status}: {describe(data)}", body, headers)


def reported(error: Any) -> ProviderFailure:
    """An error inside a stream that had begun well."""
    body = json.dumps(error)
    coded = re.search(r'"(?:code|status|status_code)": "?([45][0-9][0-9])\b', body)
    named = next((status for pattern, status in _STATUSES if pattern.search(body)), 0)
    return _classified(int(coded[1]) if coded else named, f"failed: {_reason(error)}", body, {})
