"""Loading models on the native engine, and comparing its calls with plain torch."""

import io
import itertools
import warnings

import numpy as np
import torch
import torch.nn.functional as F  # noqa: F401  (for the code of formulas)

import ferrule
from ferrule._base.errors import check
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib

TOLERANCE = {np.dtype("float32"): 2e-5, np.dtype("float64"): 1e-12}
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]

_numbers = itertools.count()


def formula(body, parameters="x", **members):
    """A scripted module whose `forward` is this code. Its last line is the result."""
    module = torch.nn.Module()
    for name, member in members.items():
        is_tensor = isinstance(member, torch.Tensor)
        module.register_buffer(name, member) if is_tensor else setattr(module, name, member)
    module.__class__ = type(f"Formula{next(_numbers)}", (torch.nn.Module,), {})
    scripted = torch.jit.script(module.eval())
    *statements, result = [
        line.rstrip() for line in body.strip("\n").replace("; ", "\n").split("\n")
    ]
    lines = [f"def forward(self, {parameters}):", *statements, f"return {result}"]
    scripted.define("\n    ".join(lines) + "\n")
    saved = io.BytesIO()
    torch.jit.save(scripted, saved)
    saved.seek(0)
    return torch.jit.load(saved)


def traced(module, *examples):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.jit.trace(
            module.eval(), tuple(map(torch.from_numpy, examples)), check_trace=False
        )


def random(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(dtype)


def in_torch(module, *arguments):
    def convert(value, one):
        if isinstance(value, dict):
            return {key: convert(member, one) for key, member in value.items()}
        if isinstance(value, (tuple, list)):
            return tuple(convert(member, one) for member in value)
        return one(value) if hasattr(value, "shape") else value

    with torch.no_grad(), torch.jit.optimized_execution(False):
        returned = module(*convert(arguments, lambda array: torch.from_numpy(np.array(array))))
    return convert(returned, torch.Tensor.numpy)


def assert_close(found, expected, tolerance=None):
    """Equal to rounding, with NaN and infinity in the same places."""
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = tuple(found.values()), tuple(expected.values())
    if isinstance(expected, tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected):
            assert_close(*pair, tolerance)
        return
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected)
        return
    tolerance = tolerance or TOLERANCE[expected.dtype]
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


def assert_same_bits(found, expected):
    assert found.shape == expected.shape and found.tobytes() == expected.tobytes()


def load(folder, module, engine="native", **options):
    path = folder / f"model{next(_numbers)}.pt"
    torch.jit.save(module, str(path))
    return ferrule.load(path, engine=engine, **options)


def assert_native(model, module, *arguments, tolerance=None):
    assert_close(model(*arguments), in_torch(module, *arguments), tolerance)
    assert model.engine == "native", model.reason


def forward(model, inputs, outputs):
    """`ferrule_model_forward` on these arrays, each of which may be a (key, array) pair."""
    keys, arguments = [], []
    for side in inputs, outputs:
        arrays = ffi.new("ferrule_array[]", len(side))
        for index, item in enumerate(side):
            key, array = item if isinstance(item, tuple) else ("", item)
            keys.append(ffi.new("char[]", key.encode()))
            described = descriptor(array)
            described.key = keys[-1]
            arrays[index] = described[0]
        arguments += [arrays, len(side)]
    check(lib.ferrule_model_forward(model._handle[0], *arguments))


def dense(widths, activation=torch.nn.ReLU, dtype=torch.float32):
    torch.manual_seed(sum(widths))
    layers = []
    for pair in zip(widths, widths[1:]):
        layers += [torch.nn.Linear(*pair), activation()]
    return torch.nn.Sequential(*layers[:-1]).to(dtype).eval()
