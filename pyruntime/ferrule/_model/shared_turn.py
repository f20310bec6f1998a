"""The turn of a model whose state may also be used by native calls, which never enter Python."""

from __future__ import annotations

import threading
from typing import Any, Callable

from ferrule._base.errors import check
from ferrule.capi import ffi, lib


class SharedTurn:
    """A lock that its holder may take again. While it is held, the engine has the true state:
    taking it fetches what native calls did, and giving it up hands them what was done here."""

    def __init__(
        self, address: Any, take: Callable[[bytes], None], give: Callable[[], bytes | None]
    ) -> None:
        """`give` returns the packed state, or None if the plans have no use for it."""
        self._address, self._take, self._give = address, take, give
        self._lock, self._depth = threading.RLock(), 0
        self._state = ffi.new("void **"), ffi.new("size_t *")
        #: The state has changed here, or plans that need it have come.
        self.is_news = False

    def close(self) -> None:
        """Let go of the model, which would otherwise wait for the garbage collector."""
        del self._take, self._give

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth > 1:
            return
        lib.ferrule_internal_model_take_turn(self._address)
        try:
            data, size = self._state
            data[0] = ffi.NULL
            check(lib.ferrule_internal_model_read_state(self._address, data, size))
            if data[0]:
                self._take(ffi.buffer(ffi.gc(data[0], lib.free), size[0])[:])
        except BaseException:
            self._release()
            raise

    def __exit__(self, *exception: object) -> None:
        try:
            if self._depth == 1 and self.is_news:
                self._hand_over()
        finally:
            self._release()

    def _hand_over(self) -> None:
        packed = None
        try:
            packed = self._give()
            self.is_news = False
        finally:
            packed = packed or b""
            check(lib.ferrule_internal_model_set_state(self._address, packed, len(packed)))

    def _release(self) -> None:
        self._depth -= 1
        if not self._depth:
            lib.ferrule_internal_model_end_turn(self._address)
        self._lock.release()
