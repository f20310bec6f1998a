"""Writing results into the caller's arrays: all of them, or none."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._base import profile
from ferrule._base.errors import check
from ferrule._runtime.bridge import Arrays
from ferrule._values import cuda
from ferrule._values.arrays import (
    Value,
    cast_real,
    dtype_code,
    dtype_name,
    is_real,
    to_numpy,
    to_torch,
)
from ferrule._values.flat import Inputs
from ferrule.capi import lib


def check_fit(name: str, value: Value, arrays: Arrays, index: int, reverse: bool) -> None:
    """Refuse an array that cannot take `value`, in the words that the native engine uses."""
    subject = name.encode(errors="backslashreplace")
    code, shape = dtype_code(value.dtype), list(value.shape)
    descriptor = arrays.descriptors + index
    check(
        lib.ferrule_internal_check_output(
            subject, reverse, index, descriptor, code, len(shape), shape
        )
    )


def deliver(
    name: str, values: list[Value], outputs: Inputs, arrays: Arrays | None, reverse: bool
) -> None:
    """Copy each value into its output. `outputs` are the views of `arrays`, or are known to fit."""
    ready: list[tuple[Any, Value]] = []
    for index, (value, (_, output)) in enumerate(zip(values, outputs)):
        on_host = isinstance(output, np.ndarray)
        value = to_numpy(value) if on_host else to_torch(value).detach()
        if value.shape != output.shape or value.dtype != output.dtype:
            if arrays is not None:
                check_fit(name, value, arrays, index, reverse)
            if is_real(value):
                value = cast_real(value, dtype_name(output.dtype), f"result {index + 1}")
        # A result may be a view of an input that one of the outputs overlaps.
        if not on_host:
            value = value.clone() if _overlaps_on_device(value, outputs) else value
        elif index and any(_overlaps(value, earlier) for earlier, _ in ready):
            value = value.copy()
        ready.append((output, value))
    for output, value in ready:
        output[...] = value
        if profile.enabled:
            profile.count_copy(output)
        if not isinstance(output, np.ndarray):
            cuda.wait_unless_queued(output)


def _overlaps(value: Value, output: Value) -> bool:
    return isinstance(output, np.ndarray) and np.may_share_memory(value, output)


def _span(tensor: Value) -> range:
    reach = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride()))
    return range(tensor.data_ptr(), tensor.data_ptr() + (reach + 1) * tensor.element_size())


def _overlaps_on_device(value: Value, outputs: Inputs) -> bool:
    own = _span(value)
    others = (_span(output) for _, output in outputs if not isinstance(output, np.ndarray))
    return any(own.start < other.stop and other.start < own.stop for other in others)
