"""The three ways in which a service speaks to systemd. The supervisor uses the first two as well.

They are written here because the library for them needs a compiler to install.
"""

import logging
import os
import socket

FIRST_PASSED = 3
_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4}
_ERROR_PRIORITY = 3


def take_passed_descriptors() -> range:
    """Return the sockets that were passed at the start, and hide their variables from children."""
    pid, count = (os.environ.pop(f"LISTEN_{name}", "") for name in ("PID", "FDS"))
    os.environ.pop("LISTEN_FDNAMES", None)
    if pid != str(os.getpid()) or not count.isdecimal():
        return range(0)
    return range(FIRST_PASSED, FIRST_PASSED + int(count))


def notify(message: str) -> None:
    """Send lines such as `READY=1` to whoever started this process, if it listens."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
        sender.sendto(message.encode(errors="replace"), address)


def logs_to_journal() -> bool:
    info = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{info.st_dev}:{info.st_ino}"


class JournalFormatter(logging.Formatter):
    """Starts each line with its priority, which the journal reads from standard error."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, _ERROR_PRIORITY)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).splitlines())
