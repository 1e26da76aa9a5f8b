"""What programs print when they meet a limit, for the limits whose refusals nothing counts.

An exit status is no help, since `| tail` hides it. The patterns match whole messages, so that
source code that merely names an error does not match.

Without a cgroup, the notes on `memory` and `processes` rely mostly on a command's output. A program
that fails silently may get no note, and one that prints an old failure may get a wrong one.
"""

import re

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.tools.protocol import Result

_TAIL_CHARACTERS = 2000

NO_MEMORY = lazy_pattern(
    r"^(?:E +|[\w.]+\.\w*)?MemoryError(?::|\r?$)"  # Python, pytest and NumPy
    r"|: (?:cannot allocate (?:memory|\d+ bytes)|memory exhausted|out of memory)(?!.{0,300}\"[,)])"
    r"|\[Errno 12\]|^out of memory|heap out of memory|Fatal (?:process )?(?:OOM|out of memory)"
    r"|RangeError: Array buffer allocation failed|memory allocation of \d+ bytes failed"
    r"|what\(\): +std::bad_alloc|insufficient memory for the Java|\(errno=12\)"
    r"|Sanitizer failed to allocate|V8::FatalProcessOutOfMemory",
    re.MULTILINE | re.IGNORECASE,
)
TRY_AGAIN = lazy_pattern(r"Resource temporarily unavailable|EAGAIN")
NO_PROCESS = lazy_pattern(
    r"(?:fork|spawn|thread)[\s\S]{0,200}(?:: |\] |\")Resource temporarily unavailable"
    r"|: Cannot fork|Error: spawn\w* .{0,300}EAGAIN|pthread_create failed \(EAGAIN\)"
    r"|Error: can't start new thread|Error: unable to create native thread"
    r"|runtime: failed to create new OS thread"
)
NO_SPACE = lazy_pattern(r"[Nn]o space left on device")


def shows(sign: re.Pattern[str], result: Result) -> bool:
    """Whether a result has the sign. Of a call that succeeded, only the end is searched."""
    return bool(sign.search(result.content if result.error else result.content[-_TAIL_CHARACTERS:]))
