"""A thread-safe cache that evicts the least recently used entries."""

import math
import threading


class LruCache[Value]:
    """A mapping from strings to values, bounded in entry count and in total size.

    Parameters
    ----------
    max_count : int
        The greatest number of entries.
    max_bytes : float
        The greatest sum of the sizes that are passed to `insert`.
    """

    def __init__(self, max_count: int, max_bytes: float = math.inf) -> None:
        self._max_count, self._max_bytes = max_count, max_bytes
        self._entries: dict[str, tuple[Value, int]] = {}  # value and size, least recently used first
        self._lock = threading.Lock()

    def get(self, key: str) -> Value | None:
        """Return the value for `key` and mark it as the most recently used, or return None."""
        with self._lock:
            if key not in self._entries:
                return None
            self._entries[key] = self._entries.pop(key)
            return self._entries[key][0]

    def insert(self, key: str, value: Value, size_bytes: int = 0) -> None:
        """Store `value` and evict entries until the bounds hold. A value over `max_bytes` is not stored."""
        with self._lock:
            self._entries.pop(key, None)
            if size_bytes > self._max_bytes:
                return
            self._entries[key] = value, size_bytes
            while (
                len(self._entries) > self._max_count
                or sum(size for _, size in self._entries.values()) > self._max_bytes
            ):
                del self._entries[next(iter(self._entries))]

    def clear(self) -> None:
        """Remove all entries."""
        with self._lock:
            self._entries.clear()
