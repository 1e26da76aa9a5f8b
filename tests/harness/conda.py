"""Install the Pythons that tests run, from conda-forge."""

import subprocess
from pathlib import Path


def conda_python(version):
    script = Path(__file__).parents[2] / "packaging/conda-python.sh"
    return subprocess.check_output(["sh", script, version], text=True).strip()
