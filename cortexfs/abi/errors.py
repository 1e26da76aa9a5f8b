"""The one error type that users see, and the exit status for each error code."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

TYPE_CHECKING = False  # `ctx run` starts without `typing`.
if TYPE_CHECKING:
    from typing import Literal

    # The codes that CortexFS itself raises or tests for. Each is the name of an errno.
    ErrorCode = Literal[
        "E2BIG", "EACCES", "EAGAIN", "EBADMSG", "EBUSY", "ECANCELED", "ECONNABORTED",
        "ECONNREFUSED", "ECONNRESET", "EDQUOT", "EEXIST", "EFAULT", "EFBIG", "EINTR", "EINVAL",
        "EIO", "EISDIR", "EKEYREJECTED", "ELOOP", "EMSGSIZE", "ENAMETOOLONG", "ENODATA", "ENOENT",
        "ENOEXEC", "ENOMSG", "ENOSPC", "ENOTCONN", "ENOTDIR", "ENXIO", "EOVERFLOW", "EPERM",
        "EPROTO", "EROFS", "ESRCH", "ETIMEDOUT", "EXDEV",
    ]  # fmt: skip
else:
    ErrorCode = str

INTERRUPTED = 130
INTERNAL: ErrorCode = "EFAULT"

_EXIT_STATUS: dict[int, tuple[ErrorCode, ...]] = {
    2: ("EINVAL", "EMSGSIZE", "E2BIG", "ENOENT", "EEXIST", "ENOTDIR", "EISDIR", "ENAMETOOLONG"),
    13: ("EACCES", "EPERM", "EROFS"),
    69: ("ENXIO", "ECONNREFUSED", "ECONNRESET", "ECONNABORTED", "ENOTCONN", "ETIMEDOUT", "EAGAIN"),
    70: (INTERNAL,),
    INTERRUPTED: ("ECANCELED",),
}


def received_code(name: str) -> ErrorCode:
    """Accept a code from the kernel or another process, which may be any errno's name."""
    return name  # type: ignore[return-value]


def exit_status(code: str) -> int:
    """Return the exit status for an errno name. The default is 1, which means the work failed."""
    return next((status for status, codes in _EXIT_STATUS.items() if code in codes), 1)


def code_of(status: int, otherwise: ErrorCode) -> ErrorCode:
    """Return the first, and most general, errno name that has this exit status."""
    return _EXIT_STATUS.get(status, (otherwise,))[0]


class CtxError(Exception):
    """A failure with an errno name as its code, a cause, and what to do about it."""

    def __init__(self, code: ErrorCode, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}\n{remedy}" if remedy else cause)
        self.code = code
        self.cause = cause
        self.remedy = remedy

    @property
    def status(self) -> int:
        return exit_status(self.code)


class LimitReached(CtxError):
    """A run has used up its limit of this `key`, such as `steps`."""

    def __init__(self, key: str, cause: str, remedy: str) -> None:
        super().__init__("EDQUOT", cause, remedy)
        self.key = key


def invalid(cause: str, remedy: str = "") -> CtxError:
    """Return the error for invalid input."""
    return CtxError("EINVAL", cause, remedy)


@contextmanager
def advising(remedy: str) -> Iterator[None]:
    """Give this remedy to an error that has none, where only the caller knows what to advise."""
    try:
        yield
    except CtxError as error:
        raise CtxError(error.code, error.cause, error.remedy or remedy) from None


_REMEDIES: dict[ErrorCode, str] = {
    "ENOTCONN": "the mount is down; start it again with: ctx up",
    "ECONNABORTED": "the mount is down; start it again with: ctx up",
    "ENOSPC": "free some disk space and try again",
    "EDQUOT": "free some disk space and try again",
}


def explain(error: BaseException) -> CtxError:
    """Convert any exception to the error to show. An unexpected one becomes an internal error."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, CtxError):
        return error
    if isinstance(error, OSError) and error.errno:
        code = received_code(errno.errorcode.get(error.errno, "EIO"))
        where = f"{error.filename}: " if error.filename else ""
        return CtxError(code, f"{where}{error.strerror}", _REMEDIES.get(code, ""))
    return CtxError(
        INTERNAL,
        f"internal error: {type(error).__name__}: {error}",
        "this is a bug in CortexFS; `ctx status` names the log to report it with",
    )
