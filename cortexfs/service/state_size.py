"""The disk space of a user's state. Measuring visits every file, so `ctx status` only reads it."""

import json
import os
import time
from contextlib import suppress

from cortexfs.host import files
from cortexfs.service.instance import Instance


def _file(instance: Instance) -> str:
    return f"{instance.private()}/size.json"


def describe(instance: Instance) -> str:
    """Return the size as it was last measured."""
    with suppress(OSError, ValueError, TypeError), open(_file(instance), "rb") as file:
        size, moment = json.load(file)
        return f"{size / 1e6:,.1f} MB, as of {time.strftime('%F %R', time.localtime(moment))}"
    return "not measured yet"


def measure(instance: Instance) -> None:
    """Measure the user's private folder and what is stored of their home, and keep the sum."""
    import subprocess

    # The stored tree is quicker to walk than the mount, but in a shared instance it is root's.
    home = instance.home() if instance.shared else f"{instance.state}/tree/home/{os.getuid()}"
    folders = (instance.private(), home)
    # du counts a file with several names once, and goes on past one that has just been removed.
    listed = subprocess.run(["du", "-sxk", *folders], capture_output=True).stdout
    size = 1024 * sum(int(line.split()[0]) for line in listed.splitlines())
    files.replace(_file(instance), json.dumps([size, time.time()]).encode(), durable=False)
