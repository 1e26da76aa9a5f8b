"""Unpack the archive that make_copies_state.py made, as if this test's user had made it here.

Unpacking gives every file a new inode, ctime and birth time, as restoring a backup does. So only
the contents tell what an agent has changed in a full copy.
"""

import json
import os
import stat
import tarfile
from pathlib import Path

from cortexfs.abi.names import fnv1a

ARCHIVE = Path(__file__).with_name("state-1-copies.tar.gz")
PROJECTS = ("overlay", "full", "commits", "partial", "discarded", "jobs", "direct")


def _rewrite(path, earlier, now):
    if path.is_file() and not path.is_symlink() and earlier in (data := path.read_bytes()):
        path.write_bytes(data.replace(earlier, now))


def _restore_attributes(ctx):
    """Set the overlays' attributes, on which tar gives up at a read-only file unless it is root.

    Those files are git's objects, whose attribute is empty and hides nothing.
    """
    with tarfile.open(ARCHIVE) as archive:
        for member in archive:
            path = ctx.base / member.name.replace("user/0", f"user/{ctx.uid}")
            for key, value in member.pax_headers.items():
                if key.startswith("SCHILY.xattr.") and os.access(path, os.W_OK):
                    os.setxattr(path, key.removeprefix("SCHILY.xattr."), os.fsencode(value))


def unpack_copies(ctx):
    """Fill an instance that has never been up. Return the folder of each project, by name.

    It knows format 1 alone, and uses none of the code that reads copies.
    """
    renames = ";".join(f"s,{at}0,{at}{ctx.uid}," for at in ("tree/home/", "user/", "log-of-"))
    ctx.ok(f"tar xpmzf {ARCHIVE} --no-same-owner --transform '{renames}' -C {ctx.base}")
    _restore_attributes(ctx)
    private = ctx.state / f"user/{ctx.uid}"
    descriptions = list(private.glob("copies/*/copy.json"))
    earlier = Path(json.loads(descriptions[0].read_text())["workspace"]).parents[1]
    for path in (*descriptions, *(ctx.state / "tree").rglob("*")):
        _rewrite(path, os.fsencode(earlier), os.fsencode(ctx.base))

    # These files are named after a hash of their workspace's path.
    hashed = [*private.glob("checkpoints/*"), *ctx.state.glob("tree/home/*/agent/**/by-cwd/*")]
    for name in PROJECTS:
        old, new = (fnv1a(f"{base}/home/{name}") for base in (earlier, ctx.base))
        for path in hashed:
            if old in path.name:
                path.rename(path.with_name(path.name.replace(old, new)))

    # A copy that was mounted keeps its keeper's dead socket, which tar cannot store.
    for description in descriptions:
        if description.with_name("changes.db").exists():
            os.mknod(socket := description.with_name("socket"), stat.S_IFSOCK | 0o600)
            ctx.give(socket)
    return {name: ctx.home / name for name in PROJECTS}
