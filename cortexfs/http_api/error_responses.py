"""Our errors as HTTP statuses and bodies, so that the vendors' SDKs raise their usual classes."""

from typing import Any

from cortexfs.abi.errors import CtxError
from cortexfs.models import failures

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

    def __init__(self, status: int, message: str, code: str = "") -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @classmethod
    def of(cls, error: CtxError) -> "HttpError":
        status = _STATUSES.get(error.code, 502)
        # A provider's 401 is about our key, and would send the user to check the client's token.
        if error.code not in ("EACCES", "E2BIG"):
            status = failures.http_status_of(error) or status
        message = "; ".join(filter(None, (error.cause, error.remedy)))
        return cls(status, message.encode(errors="backslashreplace").decode(), error.code)

    def headers(self) -> dict[str, str]:
        return {} if self.code in _TEMPORARY else {"x-should-retry": "false"}


def error_body(error: HttpError, is_anthropic: bool) -> dict[str, Any]:
    kind = _TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
    if is_anthropic:
        message = str(error)
        if error.code == "E2BIG":
            # Claude Code compacts its history when it sees these words.
            message = f"prompt is too long: {message}"
        return {"type": "error", "error": {"type": kind, "message": message}}
    code = _OPENAI_CODES.get(error.code)
    kind = code if code == "insufficient_quota" else kind
    return {"error": {"message": str(error), "type": kind, "param": None, "code": code}}
