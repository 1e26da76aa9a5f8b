"""The time, as logs and journals write it."""

import time


def now() -> str:
    """Return the current UTC time in ISO 8601, with milliseconds."""
    seconds, millis = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{millis:03}Z"
