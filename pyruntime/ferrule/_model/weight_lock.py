"""Keeps calls away from a model while a trainer changes its weights and its mode."""

from __future__ import annotations

import threading
import time

_POLL_SECONDS = 1e-4


class WeightLock:
    """`with lock:` uses the weights, as many threads may at once. That path takes no mutex."""

    __slots__ = ("_gate", "_is_closed", "_users", "_waiting")

    def __init__(self) -> None:
        self._gate = threading.Lock()
        self._is_closed = False
        # Counters that are atomic: a list's append and pop are.
        self._users: list[None] = []
        self._waiting: list[None] = []

    def __enter__(self) -> None:
        self._users.append(None)
        if self._is_closed:
            self._users.pop()
            self._waiting.append(None)
            try:
                with self._gate:
                    self._users.append(None)
            finally:
                self._waiting.pop()

    def __exit__(self, *exception: object) -> None:
        self._users.pop()

    def alone(self) -> _Alone:
        """Have the model to oneself. Those who waited for the last turn go first."""
        return _Alone(self)


class _Alone:
    __slots__ = ("_lock",)

    def __init__(self, lock: WeightLock) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        lock = self._lock
        while lock._waiting:
            time.sleep(_POLL_SECONDS)
        lock._gate.acquire()
        try:
            lock._is_closed = True
            while lock._users:
                time.sleep(_POLL_SECONDS)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *exception: object) -> None:
        self._lock._is_closed = False
        self._lock._gate.release()
