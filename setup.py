"""Builds the relay, which is the one part of CortexFS in C. The rest is in pyproject.toml."""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

COMPILER = shlex.split(os.environ.get("CC", "cc"))


def succeeds(*command):
    try:
        return subprocess.run(command, input=b"", capture_output=True).returncode == 0
    except OSError:
        return False


def check_system_packages():
    """Name all that is missing at once. pyfuse3 would fail at length."""
    include = sysconfig.get_path("include")
    has_compiler = succeeds(*COMPILER, "-E", "-include", "stdio.h", "-")
    needs = [
        (has_compiler, "build-essential", "gcc", "gcc"),
        (shutil.which("pkg-config"), "pkg-config", "pkgconf-pkg-config", "pkgconf"),
        (os.path.exists(f"{include}/Python.h"), "python3-dev", "python3-devel", "python"),
        (succeeds("pkg-config", "fuse3"), "libfuse3-dev", "fuse3-devel", "fuse3"),
    ]
    if missing := [packages for is_met, *packages in needs if not is_met]:
        debian, fedora, arch = (" ".join(column) for column in zip(*missing, strict=True))
        sys.exit(
            "CortexFS cannot be built without these system packages. Install them, and try again:\n"
            f"  Debian, Ubuntu:  sudo apt-get install {debian}\n"
            f"  Fedora:          sudo dnf install {fedora}\n"
            f"  Arch:            sudo pacman -S --needed {arch}\n"
            "If you have a prebuilt pyfuse3, set CORTEXFS_PREBUILT=1 instead."
        )


class BuildProgram(build_ext):
    """Builds an "extension" as a program, which setuptools places even in an editable install."""

    def get_ext_filename(self, name):
        return os.path.join(*name.split("."))

    def build_extension(self, extension):
        program = self.get_ext_fullpath(extension.name)
        os.makedirs(os.path.dirname(program), exist_ok=True)
        flags = shlex.split(f"-O2 {os.getenv('CFLAGS', '')} {os.getenv('LDFLAGS', '')}")
        subprocess.run([*COMPILER, *flags, "-o", program, *extension.sources], check=True)


class WheelForEveryPython(bdist_wheel):
    """The relay does not link to Python, so the wheel depends only on the platform."""

    def get_tag(self):
        return "py3", "none", super().get_tag()[2]


if not os.environ.get("CORTEXFS_PREBUILT"):
    check_system_packages()
setup(
    ext_modules=[Extension("cortexfs.ctxrelay", ["cortexfs/relay.c"])],
    cmdclass={"build_ext": BuildProgram, "bdist_wheel": WheelForEveryPython},
)
