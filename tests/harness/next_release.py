"""Install this checkout as a later release, whose list ends with a test's own migrations.

Services run with `python -I` and a fixed environment, so the list is extended by a .pth file in a
virtual environment of its own. The product has no hook for this.
"""

import sysconfig
import venv
from pathlib import Path

from cortexfs.abi.state_format import FORMAT, Migration

_EXTEND = """
from cortexfs.abi import state_format
from cortexfs.abi.state_format import Migration
from cortexfs.service import lifecycle

added = {migrations!r}
state_format.MIGRATIONS += added
state_format.FORMAT = state_format.MIGRATIONS[-1].to_format
lifecycle.TIMEOUT_SECONDS = {timeout}
"""
# Each function notes its start in `calls`. A file in the same folder makes it fail or wait.
_FUNCTIONS = """
import os, sqlite3, subprocess, time
from pathlib import Path
from cortexfs.abi.errors import CtxError

def _convert(name, folder, instance):
    with open(folder / "calls", "a") as calls:
        print(name, os.getuid(), os.environ["HOME"], instance.health(), file=calls)
    if (folder / f"fail-{name}").exists():
        raise CtxError("EIO", "the widget is damaged", "remove the widget")
    if (folder / "bug").exists():
        raise KeyError("widget")
    if (folder / "slow").exists():
        time.sleep(float((folder / "slow").read_text()))
    if (folder / "hold").exists():
        wait = "echo $PPID $$ > pids.new; mv pids.new pids; while test -e hold; do sleep .02; done"
        subprocess.run(["sh", "-c", wait], cwd=folder)

def whole(instance):
    _convert("whole", Path(instance.state), instance)

def first(instance):
    _convert("first", Path(instance.private()), instance)

def second(instance):
    _convert("second", Path(instance.private()), instance)
"""
FIRST = Migration(0, "widgets", "fake_migrations:whole", "fake_migrations:first")
SECOND = Migration(0, "gadgets", for_user="fake_migrations:second", blocks_exec=False)


def install(folder: Path, *migrations, timeout=30, seen_at=None):
    """Create or update the installation in `folder`, which its users see as `seen_at`."""
    migrations = [m._replace(to_format=n) for n, m in enumerate(migrations, FORMAT + 1)]
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    ours = sysconfig.get_path("purelib")
    (packages / "next.pth").write_text(f"import site; site.addsitedir({ours!r}); import extend\n")
    (packages / "extend.py").write_text(_EXTEND.format(migrations=migrations, timeout=timeout))
    (packages / "fake_migrations.py").write_text(_FUNCTIONS)
    ctx = folder / "bin/ctx"
    ctx.write_text(f'#!/bin/sh\nexec {seen_at or folder}/bin/python -I -m ctxtool "$@"\n')
    ctx.chmod(0o755)


def upgrade(ctx, *migrations, timeout=30):
    """Make the instance's shell use a release with these migrations."""
    install(ctx.base / "next", *migrations, timeout=timeout)
    ctx.env["PATH"] = f"{ctx.base}/next/bin:{ctx.env['PATH']}"
