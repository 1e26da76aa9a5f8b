"""The names in an agent's `approval` file. A misspelt one would let its tool run unasked."""

from collections.abc import Collection, Iterable

from cortexfs.abi.errors import CtxError, invalid
from cortexfs.abi.names import check_name

# After a name, this says that the tool need not be installed yet.
LATER = "?"
_TYPO_LIKENESS = 0.8


def parse_name(word: str) -> str:
    check_name(word.removesuffix(LATER), "tool")
    return word


def lists(names: Collection[str], tool: str) -> bool:
    return tool in names or tool + LATER in names


def _nearest(name: str, tools: Collection[str], likeness: float) -> str:
    import difflib

    return next(iter(difflib.get_close_matches(name.lower(), tools, 1, likeness)), "")


def _unknown(name: str, nearest: str) -> CtxError:
    remedy = f"for a tool that is installed later, write {name}{LATER}"
    if nearest:
        remedy = f"the nearest is {nearest}; {remedy}"
    return invalid(f"approval lists {name}, but there is no such tool", remedy)


def _missing(names: Iterable[str], tools: Collection[str]) -> list[str]:
    return [name for name in names if not name.endswith(LATER) and name not in tools]


def check_installed(names: Iterable[str], tools: Collection[str]) -> None:
    """Raise if a name is not one of `tools`."""
    for name in _missing(names, tools):
        raise _unknown(name, _nearest(name, tools, 0.5))


def check_spelling(names: Iterable[str], tools: Collection[str]) -> None:
    """Raise if a name is almost one of `tools`, which need not be all the tools that there are."""
    for name in _missing(names, tools):
        if nearest := _nearest(name, tools, _TYPO_LIKENESS):
            raise _unknown(name, nearest)
