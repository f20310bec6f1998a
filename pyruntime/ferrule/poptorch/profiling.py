"""Spans of your own in the summary or trace that FERRULE_PROFILE asks for."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Callable, ContextManager, TypeVar

from ferrule._base import profile

__all__ = ["Channel"]

_T = TypeVar("_T")


class Channel:
    def __init__(self, name: str) -> None:
        self._name, self._is_on = name, profile.configure()

    def tracepoint(self, name: str) -> ContextManager[None]:
        """A context that is recorded as one span."""
        if not self._is_on:
            return contextlib.nullcontext()
        return profile.span(self._name, name, "poptorch")

    def instrument(self, obj: _T, *methods: str) -> _T:
        """Record each call of these methods of `obj`, which is returned."""
        if self._is_on:
            for name in methods:
                setattr(obj, name, self._traced(name, getattr(obj, name)))
        return obj

    def _traced(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def traced(*args: Any, **kwargs: Any) -> Any:
            with self.tracepoint(name):
                return method(*args, **kwargs)

        return traced
