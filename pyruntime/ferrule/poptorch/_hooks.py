"""Functions that are called before and after any model is compiled."""

from __future__ import annotations

import collections
from typing import Any, Callable

from torch.utils.hooks import RemovableHandle

from ferrule.poptorch._errors import Invalid

Hook = Callable[[], Any]
before: dict[int, Hook] = collections.OrderedDict()
after: dict[int, Hook] = collections.OrderedDict()


def _register(hooks: dict[int, Hook], hook: Hook) -> RemovableHandle:
    if not callable(hook):
        raise Invalid(f"a compile hook must be callable, but this is a {type(hook).__name__}.")
    handle = RemovableHandle(hooks)
    hooks[handle.id] = hook
    return handle


def registerPreCompileHook(hook: Hook) -> RemovableHandle:
    return _register(before, hook)


def registerPostCompileHook(hook: Hook) -> RemovableHandle:
    return _register(after, hook)


def call(hooks: dict[int, Hook]) -> None:
    for hook in list(hooks.values()):
        hook()
