"""Our errors as HTTP statuses and bodies, so that the vendors' SDKs raise their usual classes."""

import math
from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.models.failures import ProviderRefusal, refusal_of

_STATUSES = {
    **dict.fromkeys(("EINVAL", "E2BIG"), 400),
    **dict.fromkeys(("EACCES", "EPERM"), 403),
    "ENOENT": 404,
    "EMSGSIZE": 413,
    "EDQUOT": 429,
    "EFAULT": 500,
    "EAGAIN": 503,
    "ETIMEDOUT": 504,
}
_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}
# What coding agents look for in OpenAI's errors, to compact their history or to stop retrying.
_OPENAI_CODES = {
    "E2BIG": "context_length_exceeded",
    "EDQUOT": "insufficient_quota",
    "ENOENT": "model_not_found",
}
_TEMPORARY = ("EAGAIN", "ETIMEDOUT", "ECONNRESET", "ECONNREFUSED")


class HttpError(Exception):
    """A failed request. `code` is the errno name, if the failure had one."""

    def __init__(
        self, status: int, message: str, code: str = "", refusal: ProviderRefusal | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.refusal = refusal

    @classmethod
    def of(cls, error: CtxError) -> "HttpError":
        refusal = refusal_of(error)
        # A provider's 401 is about our key, and would send the user to check the client's token.
        if error.code == "EACCES" or (
            refusal and error.code == "E2BIG" and refusal.kind != "request_too_large"
        ):
            refusal = None
        status = refusal.status if refusal else _STATUSES.get(error.code, 502)
        message = "; ".join(filter(None, (error.cause, error.remedy)))
        return cls(status, message.encode(errors="backslashreplace").decode(), error.code, refusal)

    def headers(self) -> dict[str, str]:
        headers = {} if self.code in _TEMPORARY else {"x-should-retry": "false"}
        if self.refusal and self.refusal.should_retry is not None:
            headers["x-should-retry"] = "true" if self.refusal.should_retry else "false"
        if self.refusal and (seconds := self.refusal.retry_after) is not None:
            headers["retry-after"] = str(math.ceil(seconds))
            if seconds % 1:
                headers["retry-after-ms"] = str(math.ceil(seconds * 1000))
        return headers


def error_body(error: HttpError, is_anthropic: bool) -> dict[str, Any]:
    """The provider's own type and code are kept, where its client's format has such words."""
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    code = _OPENAI_CODES.get(error.code, "rate_limit_exceeded" if error.status == 429 else None)
    if code == "insufficient_quota" and not is_anthropic:
        kind = code
    if (refusal := error.refusal) and refusal.is_anthropic == is_anthropic:
        kind, code = refusal.kind or kind, refusal.code or code
    message = str(error)
    if not is_anthropic:
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}
    if error.code == "E2BIG" and error.status == 400:
        # Claude Code compacts its history when it sees these words.
        message = f"prompt is too long: {message}"
    return {"type": "error", "error": {"type": kind, "message": message}}
