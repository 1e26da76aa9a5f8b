"""A command line as it is stored and shown, without the secrets that were typed into it."""

import re
import shlex
from collections.abc import Iterable

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.abi.secret_vocabulary import CERTAIN_NAME
from cortexfs.memory.masking import MASK, mask

_ASSIGNMENT = lazy_pattern(
    rf"([\w.-]{{0,80}}?{CERTAIN_NAME}=)(?![$/]|$).*", re.IGNORECASE | re.DOTALL
)
_OPTION = lazy_pattern(rf"--(?!no-)[\w-]{{0,80}}?{CERTAIN_NAME}", re.IGNORECASE)


def masked_command(command: Iterable[bytes]) -> str:
    words: list[str] = []
    for word in (word.decode(errors="replace") for word in command):
        if "=" in word and (found := _ASSIGNMENT.fullmatch(word)):
            words.append(shlex.quote(found[1]) + MASK)
        elif words and _OPTION.fullmatch(words[-1]) and not word.startswith("-"):
            words.append(MASK)
        else:
            words.append(shlex.quote(mask(word)))
    # Some secrets are known only by the words before them, as in `curl -u NAME:PASSWORD`.
    return mask(" ".join(words))
