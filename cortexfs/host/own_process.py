"""The kernel's settings for this process. The command host needs them, so this imports little."""

import _ctypes

_SET_PDEATHSIG, _SET_DUMPABLE, _SET_CHILD_SUBREAPER = 1, 4, 36
_SIGKILL = 9


def _prctl(option: int, value: int) -> None:
    # The rest of ctypes would take a fifth of the command host's start.
    prctl = _ctypes.dlsym(_ctypes.dlopen(""), "prctl")
    if _ctypes.call_function(prctl, (option, int(value), None, None, None)):
        raise OSError(f"the kernel refused prctl({option}, {value:d})")


def die_with_parent(signum: int = _SIGKILL) -> None:
    """Ask for a signal when the parent ends. The kernel tracks the thread that forked us."""
    _prctl(_SET_PDEATHSIG, signum)


def keep_memory_private(is_on: bool = True) -> None:
    """Deny this uid's other processes our memory and descriptors, and disable core dumps."""
    _prctl(_SET_DUMPABLE, not is_on)


def adopt_orphans() -> None:
    """Keep every descendant below this process, even one that calls setsid or forks twice."""
    _prctl(_SET_CHILD_SUBREAPER, 1)


def offer_to_oom_killer() -> None:
    """When memory runs out, have the kernel kill this process or a child before its parent."""
    try:
        with open("/proc/self/oom_score_adj", "wb") as file:
            file.write(b"1000")
    except OSError:
        pass  # In root's sandbox, /proc is read-only.
