"""Install the third-party programs that tests run, from npm."""

import subprocess
from functools import cache
from pathlib import Path


@cache
def modules(kind="reference"):
    script = Path(__file__).parents[2] / "packaging/npm.sh"
    return Path(subprocess.check_output(["sh", script, kind], text=True).strip())
