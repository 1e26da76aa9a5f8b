"""Starting a sandbox on what the last start found, and checking that while bwrap is at work.

Looking at the host takes as long as bwrap and the first process need to start, and it nearly always
finds what it found before. Nothing of the agent's runs until every assumption has been confirmed.
If one is wrong, the sandbox is thrown away and started again with none.
"""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from cortexfs.abi.errors import CtxError
from cortexfs.sandbox.spec import SandboxSpec

T = TypeVar("T")

_MAX_KEPT = 256
_last: dict[Hashable, Any] = {}


def assume(
    spec: SandboxSpec,
    key: Hashable,
    look: Callable[[], T],
    is_reusable: Callable[[T], bool] = lambda found: True,
) -> T:
    """Return what `look` finds, or has found under the same key. The caller must not change it."""

    def look_and_keep() -> T:
        _last.pop(key, None)
        if is_reusable(found := look()):
            if len(_last) >= _MAX_KEPT:
                _last.clear()
            _last[key] = found
        return found

    known: T | None = _last.get(key) if spec.may_assume else None
    if known is None:
        return look_and_keep()
    spec.assumptions.append(lambda: look_and_keep() == known)
    return known


def are_true(spec: SandboxSpec) -> bool:
    """Check the assumptions of a spec. This looks at the host, so call it in a thread."""
    try:
        return all(holds() for holds in spec.assumptions)
    except (CtxError, OSError):  # The second start meets the error, and reports it.
        return False
