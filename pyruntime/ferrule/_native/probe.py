"""Runs a plan before it is used."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, ContextManager, Iterator, Mapping

import numpy as np

from ferrule._base.errors import check
from ferrule._native import compiler
from ferrule._native.format import Data, Writer
from ferrule._native.ir import Program
from ferrule._values.arrays import descriptor, view
from ferrule.capi import ffi, lib


@contextlib.contextmanager
def opened(plan: bytes) -> Iterator[Any]:
    handle = ffi.new("void **")
    check(lib.ferrule_internal_plan_open(ffi.from_buffer(plan), len(plan), handle))
    try:
        yield handle[0]
    finally:
        lib.ferrule_internal_plan_close(handle[0])


def opener(ready: Program, handle: Any) -> Callable[[Program], ContextManager[Any]]:
    """For the check. The program that is `ready` has been opened as `handle` already."""

    def open_program(program: Program) -> ContextManager[Any]:
        if program is ready:
            return contextlib.nullcontext(handle)
        data = Data()
        return opened(Writer([compiler.schedule(program, data)], data).write())

    return open_program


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


def run_plan(handle: Any, *sides: Mapping[str, np.ndarray]) -> None:
    keys = {key: ffi.new("char[]", key.encode()) for side in sides for key in side}
    arguments = []
    for side in sides:
        arrays = ffi.new("ferrule_array[]", len(side))
        for index, (key, array) in enumerate(side.items()):
            described = descriptor(array)
            described.key = keys[key]
            arrays[index] = described[0]
        arguments += [arrays, len(side)]
    check(lib.ferrule_internal_plan_forward(handle, *arguments))


def set_state(handle: Any, state: Mapping[str, np.ndarray]) -> None:
    for name, array in state.items():
        described, key = descriptor(array), ffi.new("char[]", name.encode())
        described.key = key
        check(lib.ferrule_internal_plan_set_slot(handle, described))


def read_slot(handle: Any, name: str) -> np.ndarray:
    return np.array(view(lib.ferrule_internal_plan_slot(handle, name.encode()))[1])
