"""Runs a plan before it is used."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Iterator, Mapping

import numpy as np

from ferrule._base.errors import check
from ferrule._values.arrays import descriptor, view
from ferrule.capi import ffi, lib


@contextlib.contextmanager
def opened(plan: bytes, store: Any = ffi.NULL) -> Iterator[Any]:
    handle, content = ffi.new("void **"), ffi.from_buffer(plan)
    check(lib.ferrule_internal_plan_open(store, content, len(content), handle))
    try:
        yield handle[0]
    finally:
        lib.ferrule_internal_plan_close(handle[0])


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Probes are tiny, and a host that runs only plans should never get torch's threads."""
    if torch := sys.modules.get("torch"):
        torch.get_num_threads()  # torch sets OpenMP's count when a thread first asks for it
    before = lib.ferrule_internal_plan_swap_threads(1)
    try:
        yield
    finally:
        lib.ferrule_internal_plan_swap_threads(before)


@contextlib.contextmanager
def described(arrays: Mapping[str, np.ndarray]) -> Iterator[Any]:
    """As a list of descriptors with keys."""
    keys = [ffi.new("char[]", key.encode()) for key in arrays]
    descriptors = ffi.new("ferrule_array[]", len(arrays))
    for index, array in enumerate(arrays.values()):
        descriptors[index] = descriptor(array)[0]
        descriptors[index].key = keys[index]
    yield descriptors


def run_plan(
    handle: Any, inputs: Mapping[str, np.ndarray], outputs: Mapping[str, np.ndarray]
) -> None:
    with described(inputs) as read, described(outputs) as written:
        check(lib.ferrule_internal_plan_forward(handle, read, len(read), written, len(written)))


def set_state(handle: Any, state: Mapping[str, np.ndarray]) -> None:
    with described(state) as slots:
        for index in range(len(slots)):
            check(lib.ferrule_internal_plan_set_slot(handle, slots + index))


def read_slot(handle: Any, name: str) -> np.ndarray:
    return np.array(view(lib.ferrule_internal_plan_slot(handle, name.encode()))[1])
