"""A cache for threads, in which each value is computed once."""

import threading
from collections.abc import Callable, Hashable
from typing import Any


class OnceCache:
    """A thread that needs a value waits for the thread that is computing it."""

    def __init__(self, values: dict[Hashable, Any] | None = None) -> None:
        self._values = values or {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get_or_compute[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """Return the value of `key`. If `compute` raises, the next caller computes it again."""
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()):
                if key not in self._values:
                    self._values[key] = compute()
        return self._values[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return OnceCache, (self._values.copy(),)  # Locks cannot be pickled.
