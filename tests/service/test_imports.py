"""A service starts without the modules that only some of its work needs."""

import subprocess
import sys

import pytest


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
