"""Recognise the package folders and caches that a tool makes again."""

import os
from collections.abc import Collection

from cortexfs.abi.patterns import lazy_pattern
from cortexfs.checkpoints.differences import ancestors

CACHE_NAME = lazy_pattern(
    rb"(?:^|/)(?:node_modules|site-packages|__pycache__|[^/]+\.(?:py[co]|egg-info|tsbuildinfo)"
    rb"|\.(?:\w+_cache|cache|coverage|eslintcache|gradle|hypothesis|next|nox|nuxt|parcel-cache"
    rb"|svelte-kit|tox|turbo|vite))(?:/|$)"
)
PACKAGE_SIGNS = ("pyvenv.cfg", "conda-meta")
CACHE_SIGNS = (*PACKAGE_SIGNS, "CACHEDIR.TAG")


def has_any(top: str, folder: bytes, names: Collection[str]) -> bool:
    return any(os.path.lexists(f"{top}/{os.fsdecode(folder)}/{name}") for name in names)


def is_rebuilt(tops: Collection[str], path: bytes) -> bool:
    """Whether a path is, or lies in, a folder that a tool makes again, in any of these trees."""
    if CACHE_NAME.search(path):
        return True
    folders = (path, *ancestors(path))
    return any(has_any(top, folder, CACHE_SIGNS) for top in tops for folder in folders)


def comes_back_unasked(path: bytes) -> bool:
    """Whether a path is a cache that the next build fills. Packages must be installed again."""
    return bool(CACHE_NAME.search(path)) and not path.endswith((b"node_modules", b"site-packages"))
