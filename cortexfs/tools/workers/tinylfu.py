"""W-TinyLFU, a policy for which keys stay in a cache. It holds no values and does no I/O.

A new key enters a small LRU window. The key that it pushes out enters the main area only if the
sketch has seen it more often than the key that would have to leave for it.

No single window size suits every load: a steady load needs a small one, and a shifting load needs
plain LRU. Keys are cheap next to the workers that they name, so we also replay every access on a
few trial layouts with other sizes, and give the real layout the size that has recently hit most.
"""

from hashlib import blake2b

from cachetools import LRUCache

_ROWS = 4
_MAX_COUNT = 15
_PROTECTED_SHARE = 0.8
_TRIAL_PERCENTS = (25, 50, 75, 100)
# In accesses for each entry of capacity: when counts are halved, and how long a hit is remembered.
_AGE = 32
_MEMORY = 16
# The share of recent accesses by which a window must lead before we change to it.
_MARGIN = 0.02


class Sketch:
    """A count-min sketch whose counts halve as time passes."""

    def __init__(self, capacity: int) -> None:
        self._period = _AGE * max(capacity, 4)
        self._width = 2 * self._period
        self._counts = bytearray(_ROWS * self._width)
        self._added = 0

    def _cells(self, key: str) -> list[int]:
        hashes = memoryview(blake2b(key.encode(), digest_size=4 * _ROWS).digest()).cast("I")
        return [row * self._width + value % self._width for row, value in enumerate(hashes)]

    def count(self, key: str) -> int:
        return min(self._counts[cell] for cell in self._cells(key))

    def add(self, key: str) -> None:
        least = self.count(key)
        for cell in self._cells(key):
            if self._counts[cell] == least < _MAX_COUNT:
                self._counts[cell] += 1
        self._added += 1
        if self._added == self._period:
            self._counts = self._counts.translate(bytes(count // 2 for count in range(256)))
            self._added //= 2


class _Segment(LRUCache[str, None]):
    """An LRU list that its layout bounds. cachetools shows the oldest key only by removing it."""

    def __init__(self) -> None:
        super().__init__(float("inf"))

    def take_oldest(self) -> str:
        return self.popitem()[0]


class _Layout:
    """The window, and the main area's two segments."""

    def __init__(self, sketch: Sketch, capacity: int, percent: int) -> None:
        self.sketch = sketch
        self.capacity = capacity
        self.percent = percent
        self.score = 0.0
        self.segments = self._window, self._probation, self._protected = [
            _Segment() for _ in range(3)
        ]

    def __contains__(self, key: str) -> bool:
        return key in self._window or key in self._probation or key in self._protected

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def window(self) -> int:
        return max(1, self.capacity * self.percent // 100)

    def access(self, key: str) -> list[str]:
        if key in self._probation or key in self._protected:
            self._probation.pop(key, None)
            self._protected[key] = None
        else:
            self._window[key] = None
        return self.rebalance()

    def rebalance(self) -> list[str]:
        """Bring every part within its bound. Returns the keys that had to leave."""
        left, main = [], self.capacity - self.window
        while len(self._protected) > int(main * _PROTECTED_SHARE):
            self._probation[self._protected.take_oldest()] = None
        while len(self._window) > self.window:
            candidate = self._window.take_oldest()
            if len(self) < self.capacity:
                self._probation[candidate] = None
            elif not self._probation:
                left.append(candidate)
            else:
                # The rarer key leaves. If the victim stays, the next candidate meets another.
                victim = self._probation.take_oldest()
                wins = self.sketch.count(candidate) > self.sketch.count(victim) + 1
                self._probation[candidate if wins else victim] = None
                left.append(victim if wins else candidate)
        while len(self) > self.capacity:
            left.append((self._probation or self._protected).take_oldest())
        return left


class TinyLFU:
    """A set of at most `capacity` keys. `window_percent` is the window's first and least size."""

    def __init__(self, capacity: int, window_percent: int = 1) -> None:
        self._real = _Layout(Sketch(capacity), capacity, window_percent)
        self._trials: list[_Layout] = []
        self.resize(capacity, window_percent)

    def __contains__(self, key: str) -> bool:
        return key in self._real

    def __len__(self) -> int:
        return len(self._real)

    @property
    def window(self) -> int:
        return self._real.window

    def resize(self, capacity: int, window_percent: int) -> list[str]:
        """Change the size, and return the keys that no longer fit."""
        real = self._real
        if self._trials and (real.capacity, self._trials[0].percent) == (capacity, window_percent):
            return []
        grows, real.capacity, real.percent = capacity > real.capacity, capacity, window_percent
        left = real.rebalance()
        if grows:
            real.sketch = Sketch(capacity)
        percents = [window_percent, *(p for p in _TRIAL_PERCENTS if p > window_percent)]
        self._trials = [_Layout(real.sketch, capacity, percent) for percent in percents]
        return left

    def access(self, key: str) -> list[str]:
        """Count a use of `key` and admit it. Returns the keys that leave to make room."""
        real = self._real
        real.sketch.add(key)
        memory = _MEMORY * max(real.capacity, 8)
        for trial in self._trials:
            trial.score += ((key in trial) - trial.score) / memory
            trial.access(key)
        best = max(self._trials, key=lambda trial: trial.score)
        present = next(trial for trial in self._trials if trial.percent == real.percent)
        # Going back to a smaller window needs no margin, so noise cannot leave us with a large one.
        margin = _MARGIN if best.percent > present.percent else 0
        if best.score > present.score + margin:
            real.percent = best.percent
        left = real.access(key)
        if key in left:
            # A window that has just grown can squeeze the main area out from under a hit.
            left.remove(key)
            left += real.access(key)
        return left

    def discard(self, key: str) -> None:
        for segment in self._real.segments:
            segment.pop(key, None)
