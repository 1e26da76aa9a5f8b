"""`git status` of a repository whose configuration an agent may have written."""

import os
import re
import tempfile
from pathlib import Path

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.host.git import query

# What git needs to read a repository and to tell what has changed. None of these names a program.
_STATUS_SETTING = lazy_pattern(
    rb"core\.(?:repositoryformatversion|filemode|symlinks|ignorecase|autocrlf|eol|excludesfile"
    rb"|trustctime|checkstat|sparsecheckout|sparsecheckoutcone)|extensions\.(?:objectformat|refstorage)"
    rb"|index\.sparse|status\.showuntrackedfiles"
)
_SHARED_PARTS = ("objects", "refs", "packed-refs", "reftable", "info")


def _status_config(settings: bytes) -> bytes:
    """Return a config file with those of the listed settings that `status` needs."""
    config = b""
    for key, has_value, value in (entry.partition(b"\n") for entry in settings.split(b"\0")):
        if _STATUS_SETTING.fullmatch(key) and b"\n" not in value:
            quoted = re.sub(rb'["\\]', rb"\\\g<0>", value) if has_value else b"true"
            config += b'[%s]\n%s = "%s"\n' % (*key.split(b"."), quoted)
    return config


def status(top: str, seconds: float) -> list[str]:
    """Return the branch line and a line for each changed path, or nothing if git fails.

    To compare a file, git runs its filter, and a running agent could configure one at any moment.
    So git gets a config of ours, in a folder that links to the rest of the repository.
    """
    folders = query(top, "rev-parse", "--git-dir", "--git-common-dir") or b""
    settings = query(top, "config", "-z", "--list")
    if settings is None or folders.count(b"\n") != 2:
        return []
    own, common = (Path(top, os.fsdecode(line)).absolute() for line in folders.split(b"\n")[:2])
    with tempfile.TemporaryDirectory(prefix="cortexfs-git-") as scratch:
        Path(scratch, "config").write_bytes(_status_config(settings))
        for name in _SHARED_PARTS:
            Path(scratch, name).symlink_to(common / name)
        variables = {
            "GIT_DIR": str(own),
            "GIT_COMMON_DIR": scratch,
            "GIT_WORK_TREE": ".",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        flags = ("--porcelain", "--branch", "--no-ahead-behind", "--ignore-submodules=all")
        listing = query(top, "status", *flags, seconds=seconds, variables=variables)
    return (listing or b"").decode(errors="replace").splitlines()
