"""Keep what a server has saved, when `add` or `refresh` replaces its private folder.

Besides its home, a server may write into its own package, as server-memory does. That package is
in the cache, which is downloaded afresh.

A plain server has one copy of its package for each agent. Files that have no place in the new
package are moved to a folder that the command names.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cortexfs.abi.paths import within
from cortexfs.abi.text import one_line
from cortexfs.mcp.client.server_definition import ServerDefinition

# Whatever is newer than this file was written by the server, and not by its download.
INSTALLED = "installed"

_ROOTS = ("node_modules", "site-packages")
_IN_PACKAGE = re.compile(rf"/(?:{'|'.join(_ROOTS)})/([^./][^/]*/.+)", re.DOTALL)
_CODE = re.compile(r"(\.([cm]?js|py|so|node)|/package\.json)$")


def _written(cache: str, since: int) -> Iterator[tuple[str, str]]:
    """Yield each file that was written into a package, and its path from that package's name."""
    for folder, _, names in os.walk(cache):
        for path in (f"{folder}/{name}" for name in names if not name.endswith(".pyc")):
            inside = _IN_PACKAGE.search(path, len(cache))
            if inside and not os.path.islink(path) and os.lstat(path).st_mtime_ns > since:
                yield path, inside[1]


def _places(cache: str, inside: str) -> Iterator[str]:
    """Yield where a package's file belongs in a new cache, whose folders may have other names."""
    package = "/".join(inside.split("/")[: 1 + inside.startswith("@")])
    for folder, below, _ in os.walk(cache):
        if os.path.basename(folder) in _ROOTS:
            below.clear()
            # The download is not trusted, and may hold a link to anywhere.
            is_inside = within(os.path.realpath(f"{folder}/{inside}"), os.path.realpath(cache))
            if os.path.isdir(f"{folder}/{package}") and is_inside:
                yield f"{folder}/{inside}"


def _link(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    Path(target).unlink(missing_ok=True)
    os.link(source, target, follow_symlinks=False)


def carry_over(
    earlier: ServerDefinition, old: str, server: ServerDefinition, new: str, defined: int
) -> list[str]:
    """Bring a server's data from the folder `old` to `new`, and return warnings.

    What has no place in `new` is put aside. `defined` is when the definition was last written.
    """
    marker, name = Path(old, INSTALLED), server.name
    since = marker.stat().st_mtime_ns if marker.exists() else defined
    carried, homeless = [], []
    for cache in Path(old).glob("cache*"):
        target = f"{new}/{cache.name}"
        for path, inside in _written(str(cache), since):
            is_used = server.fetches and server.isolated == (cache.name == "cache")
            if is_used and not os.path.isdir(target):
                shutil.copytree(f"{new}/cache", target, symlinks=True)
            places = list(_places(target, inside)) if is_used and not _CODE.search(inside) else []
            for place in places:
                _link(path, place)
                # It must count as the server's data at the next refresh too.
                carried.append((place, inside))
            if not places:
                homeless.append((path, f"{cache.name}/{inside}"))
    Path(new, INSTALLED).touch()
    newer = Path(new, INSTALLED).stat().st_mtime_ns + 1
    for place, _ in carried:
        os.utime(place, ns=(newer, newer), follow_symlinks=False)
    warnings = []
    if carried:
        shown = one_line(", ".join(sorted({inside for _, inside in carried})), 300)
        warnings.append(
            f"{name} saves data in its own package, which was kept: {shown}; to choose the"
            " place, give --mount DIR:rw and the server's own setting for it"
        )
    # A plain server's home is only that of its download.
    has_home = earlier.isolated and os.path.isdir(f"{old}/home") and os.listdir(f"{old}/home")
    if has_home and server.isolated and earlier.command == server.command:
        shutil.rmtree(f"{new}/home", ignore_errors=True)
        os.rename(f"{old}/home", f"{new}/home")
    elif has_home:
        homeless.append((f"{old}/home", "home"))
    if homeless:
        aside = tempfile.mkdtemp(prefix="saved-", dir=os.path.dirname(old))
        for path, inside in homeless:
            os.makedirs(os.path.dirname(f"{aside}/{inside}"), exist_ok=True)
            os.rename(path, f"{aside}/{inside}")
        warnings.append(f"{name} no longer sees some files that it saved; they are in {aside}")
    return warnings
