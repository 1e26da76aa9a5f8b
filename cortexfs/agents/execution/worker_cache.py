"""The choice of which tool workers and MCP servers of a session stay running."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cortexfs.abi.controls import TSH_CONFIG
from cortexfs.mcp.client.session_servers import server_key
from cortexfs.tools.loaded import LoadedTools
from cortexfs.tools.workers.tinylfu import TinyLFU


class WorkerCache:
    """Ranks a session's Python workers and MCP servers in one W-TinyLFU cache.

    It holds only keys, and calls `stop` with each key that leaves. Pinned keys stay outside the
    cache, so they take none of its room. `SessionSandbox` makes a new one for each sandbox.
    """

    def __init__(self, stop: Callable[[str], None]) -> None:
        self._stop = stop
        self._cache = TinyLFU(TSH_CONFIG["cache_capacity"], TSH_CONFIG["window_percent"])
        self._pinned: set[str] = set()
        self._running: set[str] = set()

    def configure(self, loaded: LoadedTools) -> None:
        """Apply the session's pins and cache size."""
        pinned = {*loaded.pinned, *(server_key(tool) for tool in loaded.pinned if "." in tool)}
        unpinned, self._pinned = self._pinned - pinned, pinned
        for key in pinned:
            self._cache.discard(key)
        config = loaded.config
        leaving = self._cache.resize(config["cache_capacity"], config["window_percent"])
        for key in unpinned & self._running:
            leaving += self._cache.access(key)
        self._drop(leaving)

    @contextmanager
    def using(self, key: str, loaded: LoadedTools) -> Iterator[None]:
        """Count one call of `key`, and make room for its worker."""
        self.configure(loaded)
        if key not in self._pinned:
            self._drop(self._cache.access(key))
        self._running.add(key)
        try:
            yield
        finally:
            # A concurrent call may have evicted the key before its worker had started.
            if key not in self._running:
                self._stop(key)

    def evict(self, tool: str) -> None:
        """Stop the worker or the server that runs `tool`."""
        key = tool if tool in self._running else server_key(tool)
        self._cache.discard(key)
        self._drop([key])

    def _drop(self, keys: list[str]) -> None:
        for key in keys:
            self._running.discard(key)
            self._stop(key)
