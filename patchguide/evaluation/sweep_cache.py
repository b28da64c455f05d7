"""A cache of bounded size for the results that the jobs of a sweep share."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class SweepCache:
    """Evicts the least recently used entries, except those that the current job has used.

    Every job iterates over its splits in the same order, so if only some of them fit, plain LRU
    would evict each one before its next use. Until `start_job` is called, nothing is stored.
    """

    def __init__(self) -> None:
        self._capacity_bytes = 0
        self._entries: dict[Hashable, tuple[Any, int]] = {}
        self._pinned_keys: set[Hashable] = set()

    @property
    def size_bytes(self) -> int:
        """The total size of the entries."""
        return sum(size for _, size in self._entries.values())

    def start_job(self, capacity_bytes: int) -> None:
        """Make the entries of earlier jobs evictable, and limit the total to `capacity_bytes`."""
        self._capacity_bytes = capacity_bytes
        self._pinned_keys.clear()
        self._evict_entries(0)

    def get_value(self, key: Hashable) -> Any:
        """Return the value of `key`, or None if it is not cached."""
        if key not in self._entries:
            return None
        self._entries[key] = self._entries.pop(key)
        self._pinned_keys.add(key)
        return self._entries[key][0]

    def store_value(self, key: Hashable, value: Any, size_bytes: int) -> None:
        """Store `value` under a new `key`, if it fits beside the current job's entries."""
        pinned_bytes = sum(self._entries[each][1] for each in self._pinned_keys)
        if pinned_bytes + size_bytes < self._capacity_bytes:
            self._evict_entries(size_bytes)
            self._entries[key] = value, size_bytes
            self._pinned_keys.add(key)

    def get_or_compute(
        self, key: Hashable, compute: Callable[[], T], get_size_bytes: Callable[[T], int]
    ) -> T:
        """Return the value of `key`, or else the result of `compute`, which is then stored."""
        if (value := self.get_value(key)) is None:
            value = compute()
            self.store_value(key, value, get_size_bytes(value))
        return value

    def _evict_entries(self, required_bytes: int) -> None:
        # The pinned entries are the most recent, so they come last.
        while self.size_bytes + required_bytes > self._capacity_bytes:
            del self._entries[next(iter(self._entries))]
