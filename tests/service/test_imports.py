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


@pytest.mark.parametrize("command", ["inbox", "agent diff", "agent sessions"])
def test_a_command_that_only_reads_leaves_out_slow_modules(command):
    script = "import sys, ctxtool.main\n"
    script += "try: ctxtool.main.main()\nfinally: print(*sys.modules)"
    words = [sys.executable, "-c", script, *command.split(), "--help"]
    loaded = set(subprocess.check_output(words, text=True).split())
    assert "msgspec" in loaded
    assert not loaded & {"trio", "inspect", "ctypes", "cortexfs.abi.controls"}


def test_typing_extensions_is_refused_to_msgspec_alone():
    script = """import sys, cortexfs.host.quick_imports as quick
sys.meta_path.insert(0, quick.WithoutTypingExtensions())
import msgspec
assert "typing_extensions" not in sys.modules
import typing_extensions"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_command_without_flags_is_run_without_the_slow_modules(ctx):
    script = "import sys, ctxtool.main\n"
    script += "try: ctxtool.main.main()\nfinally: print(*sys.modules)"
    words = [sys.executable, "-c", script, "run", "echo", "--isolate"]
    output = subprocess.check_output(words, text=True, env=ctx.env, cwd=ctx.folder()).split()
    assert output[0] == "--isolate"
    assert not {"argparse", "typing", "socket", "msgspec"} & set(output)
