"""Generate seeded sequences of keys for a cache of a given capacity."""

import itertools
import random

from cachetools import LRUCache

from cortexfs.tools.workers.tinylfu import TinyLFU


def zipf(capacity, length):
    weights = [1 / rank for rank in range(1, 1001)]
    return [str(key) for key in random.Random(1).choices(range(1000), weights, k=length)]


def scan(capacity, length):
    """Return a Zipf trace, interrupted by scans of keys that are never used again."""
    once = itertools.count()
    steady = enumerate(zipf(capacity, length))
    return [
        f"once{next(once)}" if at % (10 * capacity) < 3 * capacity else key for at, key in steady
    ]


def loop(capacity, length):
    return [str(at % (capacity * 3 // 2)) for at in range(length)]


def shifting(capacity, length):
    """Return a trace whose working set fits, and is replaced after about 14 uses of each key."""
    size, pick = capacity * 3 // 4, random.Random(1).randrange
    return [f"{at // (14 * size)}.{pick(size)}" for at in range(length)]


TRACES = {make.__name__: make for make in (zipf, scan, loop, shifting)}
STEADY = ("zipf", "scan", "loop")


def hit_rate(trace, capacity):
    cache, hits = TinyLFU(capacity), 0
    for key in trace:
        hits += key in cache
        cache.access(key)
    return 100 * hits / len(trace)


def lru_rate(trace, capacity):
    cache, hits = LRUCache(capacity), 0
    for key in trace:
        hits += key in cache
        cache[key] = True
    return 100 * hits / len(trace)
