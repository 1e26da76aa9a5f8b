"""A service starts without the modules that only some of its work needs."""

import re
import subprocess
import sys

import pytest

from harness.machine import CHECKOUT


@pytest.mark.parametrize(
    ("entry", "unwanted"),
    [
        ("service.supervisor", ["pyfuse3"]),
        (
            "agents.server.service",
            [
                "cortexfs.sandbox.build_spec",
                "cortexfs.sandbox.toolchains.toolchain_mounts",
                "sqlite3",
            ],
        ),
    ],
)
def test_a_start_leaves_out_slow_and_large_modules(entry, unwanted):
    script = f"import sys, cortexfs.{entry}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "trio" in loaded and not set(unwanted) & set(loaded)


def test_no_module_uses_a_function_that_conda_forges_python_lacks():
    lacking = re.compile(r"\b(?:os|signal)\.(?:pidfd_\w+|memfd_create|copy_file_range|P_PIDFD)")
    files = [f for top in ("cortexfs", "ctxtool", "tsh") for f in (CHECKOUT / top).rglob("*.py")]
    assert files and not [file for file in files if lacking.search(file.read_text())]
