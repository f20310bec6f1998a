"""Whether two computations of the same results agree, each feature on its own scale.

One result may hold pressures of 1e5 beside humidities of 1e-8, so no one tolerance serves it. A
*feature* is all the elements that differ only in their row. Nothing here needs torch.
"""

from __future__ import annotations

from typing import Any, Callable, Iterator, Mapping, NamedTuple, Sequence

import numpy as np

from ferrule._values.arrays import Value, dtype_name, is_real, to_numpy, to_torch

Array = Any
#: Gives an input again with changes of the size of rounding. What is not real stays as it is.
Nudge = Callable[[Value], Value]
#: Computes the expected results again, after passing each input through its argument.
Rerun = Callable[[Nudge], Mapping[Any, Value]]

_EPSILONS = {"64": 2.0**-52, "32": 2.0**-23, "16": 2.0**-10}
SINGLE_PRECISION = _EPSILONS["32"]

#: Of a feature's largest magnitude, by the epsilon of the kind that it is computed in.
_TOLERANCES = {_EPSILONS["64"]: 1e-11, _EPSILONS["32"]: 1e-4}
_NUDGE_IN_EPSILONS = 64
_PAIRS_OF_NUDGES = 4


class Features(NamedTuple):
    """Both have the shape of one row."""

    #: The largest difference. Equal infinities and NaN in the same place make none.
    error: Array
    #: The largest finite magnitude that was expected.
    scale: Array


def gaps_between(found: Value, expected: Value) -> Array:
    """For each element. Equal infinities and two NaN have none, and one NaN an infinite one."""
    ours, theirs = _widened(found), _widened(expected)
    with np.errstate(all="ignore"):
        is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        return np.where(is_same, 0, np.fmin(abs(ours - theirs), np.inf))


def measure(found: Value, expected: Value, row_axes: Sequence[int] | None = None) -> Features:
    """Rows lie along `row_axes`. By default that is the first axis, unless it is the only one."""
    gaps, theirs = gaps_between(found, expected), _widened(expected)
    axes = tuple(range(theirs.ndim > 1) if row_axes is None else row_axes)
    with np.errstate(all="ignore"):
        sizes = np.where(np.isfinite(theirs), abs(theirs), 0)
    return Features(np.asarray(gaps.max(axes, initial=0)), np.asarray(sizes.max(axes, initial=0)))


def find_disagreement(
    found: Mapping[Any, Value],
    expected: Mapping[Any, Value],
    rerun: Rerun | None = None,
    *,
    epsilon: float = 0,
    row_axes: Sequence[int] | None = None,
) -> str:
    """What is wrong with `found` beyond rounding, or "".

    A feature may be small by cancellation, as the forces in a perfect crystal are. Only `rerun` can
    tell that: an error is then excused if rounding the inputs moves the feature as far. It is
    called only if it is needed. `epsilon` is that of the coarsest kind in the computation, if the
    result's own is finer. `row_axes` is as for `measure`.
    """
    suspects: dict[Any, Features] = {}
    for key, value in found.items():
        if _describe(value) != _describe(expected[key]):
            return f'"{key}" is {_describe(value)}, not {_describe(expected[key])}'
        own = epsilon_of(value.dtype)
        if not own:
            if not np.array_equal(to_numpy(value), to_numpy(expected[key])):
                return f'"{key}" has other values'
            continue
        error, scale = measure(value, expected[key], row_axes)
        is_off = error > tolerance_of(max(own, epsilon)) * scale
        if is_off.any():
            suspects[key] = Features(np.where(is_off, error, 0), scale)
    coarsest = max([epsilon, *(epsilon_of(found[key].dtype) for key in suspects)])
    if suspects and rerun and _repeats(rerun, {key: expected[key] for key in suspects}, coarsest):
        for nudge in _nudges(coarsest):
            suspects = _still_unexplained(suspects, rerun(nudge), expected, row_axes)
            if not suspects:
                break
    return next((_worst(key, features) for key, features in suspects.items()), "")


def epsilon_of(dtype: Any) -> float:
    """Of a NumPy or torch dtype, or 0 for one that is exact."""
    name = dtype_name(dtype)
    if name == "bfloat16":
        return 2.0**-7
    if name.startswith("complex"):
        return _EPSILONS[str(int(name[len("complex") :]) // 2)]
    return _EPSILONS.get(name[len("float") :], 2.0**-2) if name.startswith("float") else 0


def tolerance_of(epsilon: float) -> float:
    """As a part of a feature's largest magnitude."""
    return _TOLERANCES.get(epsilon, 16 * epsilon)


def _repeats(rerun: Rerun, expected: Mapping[Any, Value], epsilon: float) -> bool:
    """What has state or draws numbers moves by itself, which says nothing about rounding."""
    again = rerun(lambda value: value)
    for key, value in expected.items():
        if key not in again or _describe(again[key]) != _describe(value):
            return False
        error, scale = measure(again[key], value, range(value.ndim))
        if error > tolerance_of(epsilon) * scale:
            return False
    return True


def _describe(value: Value) -> str:
    return f"{dtype_name(value.dtype)} {list(value.shape)}"


def _widened(value: Value) -> Array:
    array = to_numpy(value)
    return array.astype(complex if array.dtype.kind == "c" else float)


def _still_unexplained(
    suspects: dict[Any, Features],
    nudged: Mapping[Any, Value],
    expected: Mapping[Any, Value],
    row_axes: Sequence[int] | None,
) -> dict[Any, Features]:
    left = {}
    for key, (error, scale) in suspects.items():
        if key in nudged and tuple(nudged[key].shape) == tuple(expected[key].shape):
            noise = measure(nudged[key], expected[key], row_axes).error
            error = np.where((error <= noise) & np.isfinite(noise), 0, error)
        if error.any():
            left[key] = Features(error, scale)
    return left


def _nudges(epsilon: float) -> Iterator[Nudge]:
    """In opposite pairs, since a result at a kink moves to one side only."""
    size = min(_NUDGE_IN_EPSILONS * epsilon, 2.0**-6)
    for seed in range(_PAIRS_OF_NUDGES):
        yield _nudge(size, seed)
        yield _nudge(-size, seed)


def _nudge(size: float, seed: int) -> Nudge:
    generator = np.random.default_rng(seed)

    def nudge(value: Value) -> Value:
        if not hasattr(value, "dtype") or not is_real(value):
            return value
        array = to_numpy(value)
        change = size * generator.uniform(-1, 1, array.shape)
        with np.errstate(all="ignore"):
            # An input that is all zeros has no scale, yet the model's constants still round.
            changed = np.asarray(array * (1 + change) if array.any() else change, array.dtype)
        is_array = isinstance(value, (np.ndarray, np.generic))
        return changed if is_array else to_torch(changed).to(value.device, value.dtype)

    return nudge


def _worst(key: Any, features: Features) -> str:
    error, scale = features
    with np.errstate(all="ignore"):
        index = np.unravel_index(np.where(error > 0, error / scale, 0).argmax(), error.shape)
    where = f" in feature {list(map(int, index))}" if index else ""
    return (
        f'"{key}" is off by {error[index]:.2g}{where}, where its largest magnitude is '
        f"{scale[index]:.2g}"
    )
