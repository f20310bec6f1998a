"""Random programs on the native engine are as near the truth as torch is, column by column.

The truth is torch in float64. How far rounding may lead from it is found by running torch in the
program's own kinds, with a random error of about one unit in the last place in every operation.
"""

import numpy as np
import pytest
import torch

import ferrule
from ferrule._torch.operators import DispatchMode
from native import random_programs, sources

#: No other axis has these extents.
ROWS = 7, 11
#: How many times farther from the truth than torch a column may be.
SLACK = 8

_ROUNDING = """
    add sub rsub mul div pow sqrt rsqrt reciprocal log log1p exp tanh sigmoid softplus silu hypot
    atan2 lerp addcmul var std linalg_vector_norm norm logsumexp _softmax native_layer_norm prod
"""
#: These also round on the way, by amounts that follow their terms and not their result.
_SUMMING = "sum mean mm bmm addmm mv addcmul lerp scatter_add native_layer_norm logsumexp"


class Sloppy(DispatchMode):
    def __init__(self, seed):
        super().__init__()
        self.generator = torch.Generator().manual_seed(seed)

    def nudged(self, value):
        if not (isinstance(value, torch.Tensor) and value.is_floating_point()):
            return value
        units = torch.randint(-1, 2, value.shape, generator=self.generator)
        return value * (1 + units.to(value.dtype) * torch.finfo(value.dtype).eps)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__.partition(".")[0]
        in_place, name = name.endswith("_"), name.rstrip("_")
        # The truth has the rounding of torch's own variance in it.
        is_coarse = name in ("var", "std") and args[0].dtype == torch.float64
        if name in _SUMMING.split() or is_coarse:
            args = [*args[:in_place], *map(self.nudged, args[in_place:])]
        result = function(*args, **(kwargs or {}))
        if is_coarse and torch.rand((), generator=self.generator) < 0.2:
            # Values that differ only by rounding may as well be equal.
            noise = 4 * torch.finfo(torch.float64).eps * args[0].abs().max()
            result = result * (result > (noise**2 if name == "var" else noise))
        if name not in (_ROUNDING + _SUMMING).split():
            return result
        if isinstance(result, tuple):
            return tuple(map(self.nudged, result))
        return result.copy_(self.nudged(result))


def distance(found, truth):
    found, truth = found.astype("float64"), truth.astype("float64")
    with np.errstate(all="ignore"):
        is_same = (found == truth) | (np.isnan(found) & np.isnan(truth))
        return np.where(is_same, 0, np.nan_to_num(abs(found - truth), nan=np.inf, posinf=np.inf))


def worst_in_column(values):
    rows = tuple(axis for axis, extent in enumerate(values.shape) if extent in ROWS)
    return values.max(rows, keepdims=True)


def faults(found, truth, samples):
    """The first element of each result that is too far from the truth."""
    assert len(found) == len(truth)
    for number, (ours, exact, *others) in enumerate(zip(found, truth, *samples)):
        assert (ours.dtype, ours.shape) == (others[0].dtype, others[0].shape), f"v{number}"
        with np.errstate(over="ignore"):
            allowed = SLACK * worst_in_column(np.max([distance(x, exact) for x in others], 0))
        if ours.dtype.kind == "f":
            # Results that are nearly too small for their kind may be flushed to zero.
            allowed = allowed + np.finfo(ours.dtype).tiny
        for place in map(tuple, np.argwhere(np.atleast_1d(distance(ours, exact) > allowed))[:1]):
            a, b, c = (np.atleast_1d(x)[place] for x in (ours, others[0], exact))
            yield f"v{number}{list(map(int, place))} is {a}: torch gives {b}, and {c} in float64"


def check_program(seed, form, folder, trials):
    code, dtypes = random_programs.program(seed)
    module = sources.module_of(code, "x, y", random_programs.members(dtypes[0]))
    wide_code = random_programs.in_float64(code, dtypes)
    wide = sources.module_of(wide_code, "x, y", random_programs.members("float64"))
    generator = np.random.default_rng(seed)
    examples = [generator.normal(size=(ROWS[0], random_programs.WIDTH)).astype(d) for d in dtypes]
    model, module = sources.native(module, form, examples, folder)
    if form == "scripted":  # which rounds an assigned number to float32
        module = torch.jit.script(module)
    for trial in range(trials):
        arrays = random_programs.physical_inputs(generator, dtypes, ROWS[trial % 2])
        try:
            samples = [sources.plain_results(module, arrays)]
        except (RuntimeError, AssertionError):
            # Tracing or exporting may have fixed the number of rows.
            assert trial % 2
            continue
        found = sources.results_of(model, arrays)
        truth = sources.plain_results(wide, [x.astype("float64") for x in arrays])
        while (wrong := list(faults(found, truth, samples))) and len(samples) < 60:
            with Sloppy(len(samples)):
                samples.append(sources.plain_results(module, arrays))
        assert not wrong, "\n".join([*code.split("; "), *wrong])


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_is_as_accurate_as_torch(tmp_path, seed):
    forms = sources.FORMS if seed < 4 else sources.FORMS[:2]
    check_program(seed, forms[seed % len(forms)], tmp_path, trials=4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(100, 500))
def test_many_random_programs_are_as_accurate_as_torch(tmp_path, seed):
    try:
        check_program(seed, sources.FORMS[seed % len(sources.FORMS)], tmp_path, trials=12)
    except ferrule.Error as error:
        if "may share its memory" not in str(error):
            raise
        pytest.skip("its result depends on strides that only torch knows")
