"""Checks a plan against torch before it is used."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any, Iterator, Mapping

import numpy as np
import torch

from ferrule._base.errors import Error, check
from ferrule._native.constants import unwrap
from ferrule._native.errors import NotLowerable
from ferrule._native.format import Variant
from ferrule._native.inputs import Parameter, Role, build_arguments
from ferrule._native.trace import Trace
from ferrule._values.arrays import descriptor
from ferrule._values.flat import flatten
from ferrule.capi import ffi, lib

#: Of each output's largest magnitude.
_TOLERANCE = {"float32": 1e-4, "float64": 1e-11}

#: Enough rows for the kernels that vectorise across rows, and few enough for the others.
_MANY_ROWS, _FEW_ROWS = 19, 2


@contextlib.contextmanager
def opened(plan: bytes) -> Iterator[Any]:
    handle = ffi.new("void **")
    check(lib.ferrule_internal_plan_open(ffi.from_buffer(plan), len(plan), handle))
    try:
        yield handle[0]
    finally:
        lib.ferrule_internal_plan_close(handle[0])


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Probes are tiny, and a host that runs only plans should never get torch's threads."""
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


def _run_torch(trace: Trace, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    def argument(parameter: Parameter) -> Any:
        if parameter.role is Role.DICT and trace.entries is not None:
            return {key: torch.from_numpy(inputs[key].copy()) for key in trace.entries.needed}
        if parameter.name not in inputs:
            return unwrap(parameter.default)
        value = inputs[parameter.name]
        return float(value) if parameter.role is Role.FLOAT else torch.from_numpy(value.copy())

    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            returned = trace.source.run(build_arguments(trace.source.parameters, argument))
        except Exception as error:
            cause = str(error).strip().splitlines()[-1:]
            raise NotLowerable(f"torch fails on a trial input: {''.join(cause)}") from error
    return {key: value.numpy() for key, value in flatten(returned).items()}


def _compare(key: str, found: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    finite = np.isfinite(expected)
    with np.errstate(all="ignore"):
        limit = tolerance * np.abs(expected[finite]).max(initial=0)
        agree = (np.abs(found - expected) <= limit) | (found == expected)
    if not (agree | (np.isnan(found) & np.isnan(expected))).all():
        raise NotLowerable(
            f'on a trial input its result "{key}" differs from torch\'s by more than '
            f"{tolerance:g} of its size, so it may be sensitive to rounding"
        )


def _probe(handle: Any, trace: Trace, variant: Variant, rows: int, positive: bool) -> None:
    generator = np.random.default_rng(rows)
    batch = [rows, 3, 2, *[1 + trace.graph.skips_one] * variant.batch_rank]
    batch = [min(max(extent, variant.least_batch), variant.most_batch) for extent in batch]
    inputs = {}
    for entry in trace.inputs:
        if entry.value is not None:
            extents = zip(entry.value.labels, entry.value.index.shape)
            shape = [batch[label[0]] if label else extent for label, extent in extents]
            values = generator.uniform(0.1, 1, shape) if positive else generator.normal(size=shape)
            inputs[entry.key] = np.array(values, entry.value.kind)

    expected = _run_torch(trace, inputs)
    kinds = {key: value.dtype.name for key, value in expected.items()}
    if list(kinds.items()) != [(key, value.kind) for key, value in trace.results.items()]:
        raise NotLowerable("on a trial input its results differ from torch's in keys or dtypes")
    found = {key: np.empty_like(value, order="C") for key, value in expected.items()}
    try:
        run_plan(handle, inputs, found)
    except Error as error:
        raise NotLowerable(f"on a trial input it differs from torch: {error}") from error
    coarsest = min([*kinds.values(), *(step.dtype for step in variant.steps)])
    for key in expected:
        _compare(key, found[key], expected[key], _TOLERANCE[coarsest])


def check_variant(handle: Any, trace: Trace, variant: Variant, thorough: bool) -> None:
    """Raise `NotLowerable` unless the open plan agrees with torch on this variant's inputs."""
    _probe(handle, trace, variant, _FEW_ROWS, positive=True)
    if thorough:
        # Logarithms and roots leave nothing to compare on inputs of both signs, hence both probes.
        _probe(handle, trace, variant, _MANY_ROWS, positive=False)
