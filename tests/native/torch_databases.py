"""Runs the samples in torch's own databases of operators and modules on the native engine.

It prints each case that is refused or wrong, and then their numbers. It is a program, because
importing the databases changes torch's global settings.
"""

import argparse
import collections
import itertools
import json
import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.common_modules import module_db
from torch.utils import _pytree as pytree

import ferrule
from ferrule._torch.inner_gradients import with_gradients_spelt_out
from ferrule._torch.operators import DispatchMode
from ferrule._torch.randomness import call_draws
from ferrule._values.arrays import to_numpy

#: Their results are unset memory, or they have no weights before a call.
LEFT_OUT = "empty|resize_|Lazy"
#: Entries whose result torch leaves open, or lets depend on its kernel: in the order of equal
#: values, beside a NaN or an infinity, and where an infinite weight meets the padding.
_ORDER = "sort|topk|kthvalue|median|quantile"
_BESIDE_NAN = f"{_ORDER}|dist|prod|logsumexp|no_dim|[aA]ttention|Transformer|grid_sample|fft"
_BESIDE_NAN += "|cholesky|logdet"
OPEN = {
    "large values": f"{_ORDER}|sinh|cosh",
    "ties": _ORDER,
    "special values": f"{_BESIDE_NAN}|^(int|long|short|char|byte)$",
    "special values in all": f"{_BESIDE_NAN}|[cC]onv|[bB]ilinear",
}
REALS = [torch.float64, torch.float32]
INTEGERS = [torch.int32, torch.int8, torch.uint8, torch.int16, torch.int64, torch.bool]
#: Of the largest finite magnitude in a result.
TOLERANCE = {torch.float32: 2e-4, torch.float64: 1e-9}
#: These cast to a kind that is coarser than their inputs'.
CASTS = {"float": 2e-4, "cfloat": 2e-4, "half": 4e-3, "bfloat16": 3e-2}
MOST_ELEMENTS = 20_000


def as_reals(result):
    is_complex = torch.is_tensor(result) and result.is_complex()
    return torch.stack([result.real, result.imag]) if is_complex else result


class Case(torch.nn.Module):
    """A call whose tensors are the model's inputs or, but for the first, its weights."""

    def __init__(self, function, args, kwargs, has_weights):
        super().__init__()
        self.function = function
        self.leaves, self.structure = pytree.tree_flatten((args, kwargs))
        places = [place for place, leaf in enumerate(self.leaves) if torch.is_tensor(leaf)]
        self.places = places[:1] if has_weights else places
        self.inputs = [self.leaves[place].detach().clone() for place in self.places]

    def forward(self, *inputs):
        given = dict(zip(self.places, inputs))
        leaves = [given.get(place, leaf) for place, leaf in enumerate(self.leaves)]
        args, kwargs = pytree.tree_unflatten(leaves, self.structure)
        results = pytree.tree_leaves(self.function(*args, **kwargs))
        return tuple(map(as_reals, (result for result in results if result is not None)))


class InnerGradient(torch.nn.Module):
    """It differentiates a case itself, as a potential does for its forces."""

    def __init__(self, case):
        super().__init__()
        self.case, self.inputs = case, case.inputs

    def forward(self, *inputs):
        inputs = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        results = self.case(*(x.clone() for x in inputs))
        energy = sum(y.sin().sum() for y in results if y.is_floating_point())
        reals = [x for x in inputs if x.requires_grad]
        return torch.autograd.grad(energy, reals, create_graph=True)


def without_signs(decompose):
    """A full basis has vectors beyond those of the values, which are open altogether."""

    def squares(x, *args, **kwargs):
        count, results = min(x.shape[-2:]), decompose(x, *args, **kwargs)
        is_by_rows = [False, False, decompose is torch.linalg.svd]
        columns = (y.mT if by_rows else y for y, by_rows in zip(results, is_by_rows))
        return [y[..., :count].square() for y in columns]

    return squares


def without_failures(cholesky_ex):
    """What it gives for a matrix that has no factor is open."""

    def factors(*args, **kwargs):
        factor, info = cholesky_ex(*args, **kwargs)
        return torch.where(info[..., None, None] == 0, factor, 0), info

    return factors


def exponential_of_a_ninth(x):
    """That of a sample itself is so large that its sine has no digits."""
    return torch.matrix_exp(x / 9)


def operator_calls(entry, dtype):
    function = entry.op
    if entry.name in ("svd", "linalg.svd", "linalg.eigh"):
        function = without_signs(function)
    elif entry.name == "matrix_exp":
        function = exponential_of_a_ninth
    elif entry.name == "linalg.cholesky_ex":
        function = without_failures(function)
    for sample in entry.sample_inputs("cpu", dtype):
        yield function, (sample.input, *sample.args), sample.kwargs


def module_calls(entry, dtype):
    options = {"device": "cpu", "dtype": dtype, "requires_grad": False, "training": False}
    for sample in entry.module_inputs_func(entry, **options):
        made, given = sample.constructor_input, sample.forward_input
        module = entry.module_cls(*made.args, **made.kwargs).to(dtype).eval()
        yield module.requires_grad_(False), given.args, given.kwargs


def cases_of(entry, count, chance, kinds):
    """Every third is of integers, if the entry takes any."""
    is_module = hasattr(entry, "module_cls")
    taken = REALS if is_module else entry.supported_dtypes("cpu")
    reals, integers = ([each for each in kind if each in taken] for kind in (kinds, INTEGERS))
    calls = {}
    for number in range(count if reals or integers else 0):
        dtype = chance.choice(integers if integers and number % 3 == 2 else reals or integers)
        if dtype not in calls:
            torch.manual_seed(0)
            found = (module_calls if is_module else operator_calls)(entry, dtype)
            calls[dtype] = list(enumerate(itertools.islice(found, 200)))
            chance.shuffle(calls[dtype])
        if calls[dtype]:
            place, call = calls[dtype].pop()
            has_weights = chance.random() < 0.5
            label = f"sample {place} in {dtype}{' with weights' * has_weights}"
            yield label, Case(*call, has_weights)


def with_special_values(x):
    specials = torch.tensor([torch.nan, torch.inf, -torch.inf, 0.0], dtype=x.dtype)
    return torch.where(torch.rand(x.shape) < 0.15, specials[torch.randint(4, x.shape)], x)


def over_the_whole_range(x):
    limits = torch.iinfo(x.dtype)
    return torch.randint(limits.min, limits.max, x.shape, dtype=x.dtype)


def values_for(inputs):
    def reals(change):
        return [change(x) if x.is_floating_point() else x for x in inputs]

    yield "its own values", inputs
    if any(x.is_floating_point() for x in inputs):
        yield "fresh values", reals(lambda x: 2 * torch.randn_like(x))
        yield "ties", reals(lambda x: torch.randint_like(x, -1, 3))
        spoilt = reals(with_special_values)
        yield "special values", [spoilt[0], *inputs[1:]]
        if len(inputs) > 1:
            yield "special values in all", spoilt
    elif inputs[0].dtype not in (torch.bool, torch.int64):
        yield "large values", [over_the_whole_range(inputs[0]), *inputs[1:]]


def difference(found, expected, tolerance):
    """Whether a sum with an infinite term is NaN may depend on its order, so both count as one."""
    found = np.asarray(found)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        return f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
    is_right = found == expected
    if expected.dtype.kind == "f":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        is_right = np.isclose(found, expected, 0, tolerance * scale)
        is_right |= np.isnan(found + expected) & ~np.isfinite(found) & ~np.isfinite(expected)
    return "" if is_right.all() else f"{found[~is_right][:4]} for {expected[~is_right][:4]}"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def by_key(inputs):
    return {f"inputs_{place}": x.numpy() for place, x in enumerate(inputs)}


def forward(model, case, inputs):
    """Pairs of what the model gives and what torch does."""
    try:
        expected = case(*(x.clone() for x in inputs))
    except Exception:
        return []
    return zip(as_tuple(model(**by_key(inputs))), map(to_numpy, expected))


def gradient(model, case, inputs):
    """The same, but only where both the input and torch's derivative by it are finite."""
    leaves = {
        key: x.clone().requires_grad_(x.is_floating_point())
        for key, x in zip(by_key(inputs), inputs)
    }
    reals = {key: x for key, x in leaves.items() if x.requires_grad}
    try:
        results = dict(enumerate(case(*(x.clone() for x in leaves.values()))))
        weights = {n: torch.rand_like(y) + 0.5 for n, y in results.items() if y.is_floating_point()}
        total = sum((results[n] * weight).sum() for n, weight in weights.items())
        expected = torch.autograd.grad(total, list(reals.values()), materialize_grads=True)
    except Exception:
        return []
    found = model.gradient(by_key(inputs), {f"output_{n}": to_numpy(x) for n, x in weights.items()})
    defined = [
        (x.isfinite() & slope.isfinite()).numpy() for x, slope in zip(reals.values(), expected)
    ]
    return [(found[key][at], slope.numpy()[at]) for key, slope, at in zip(reals, expected, defined)]


class WithoutNoise(DispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert not call_draws(operator, args, kwargs or {}), "noise has other tests"
        return operator(*args, **kwargs or {})


def saved(case, path):
    """False if the case is none for a model of arrays, or torch cannot record it."""
    try:
        case.inputs = [x.contiguous() for x in case.inputs]
        assert case.inputs and all(x.numpy().size <= MOST_ELEMENTS for x in case.inputs)
        with WithoutNoise():
            assert all(map(torch.is_tensor, case(*(x.clone() for x in case.inputs))))
        module = with_gradients_spelt_out(case) if isinstance(case, InnerGradient) else case
        torch.export.save(torch.export.export(module, tuple(x.clone() for x in case.inputs)), path)
    except Exception:
        return False
    return True


def verdicts_of(name, case, path):
    """Each is "right", "refused" or "wrong", with what was tried and what came of it."""
    tolerance = TOLERANCE.get(case.inputs[0].dtype, TOLERANCE[torch.float32])
    tolerance = CASTS.get(name, tolerance)
    is_inner = isinstance(case, InnerGradient)
    # A second derivative at a kink is open.
    count = 2 if is_inner else None
    try:
        model = ferrule.load(path, engine="native")
        # torch's derivatives of these have lost digits.
        is_inexact = re.search("digamma|logcumsumexp" + "|lgamma" * is_inner, name)
        for run in (forward,) if is_inexact else (forward, gradient):
            for kind, inputs in itertools.islice(values_for(case.inputs), count):
                is_open = kind in OPEN and re.search(OPEN[kind], name)
                for pair in () if is_open else run(model, case, inputs):
                    fault = difference(*pair, tolerance)
                    yield "wrong" if fault else "right", f"{run.__name__} on {kind}: {fault}"
    except ferrule.Error as error:
        is_stopped = re.search("differs from|other keys or dtypes", str(error))
        has_ties = re.search(_ORDER, name) and not case.inputs[0].is_floating_point()
        # The slope of a norm of one value is 0, where torch leaves rounding.
        is_lone = "layer_norm" in name and case.inputs[0].numel() == 1
        yield "wrong" if is_stopped and not (has_ties or is_lone) else "refused", str(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=6, help="for each entry")
    parser.add_argument("--part", type=int, nargs=2, default=(0, 1), metavar=("FIRST", "STEP"))
    parser.add_argument("--inner", action="store_true", help="differentiate inside the model")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("names", nargs="?", default="", help="a pattern")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    entries = [(e.full_name, e) for e in op_db] + [(e.name, e) for e in module_db]
    tally = collections.Counter(right=0, refused=0, wrong=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "case.pt2"
        for name, entry in entries[options.part[0] :: options.part[1]]:
            if re.search(LEFT_OUT, name) or not re.search(options.names, name):
                continue
            # In float32 these are too ill-conditioned for a fixed tolerance.
            kinds = REALS[:1] if options.inner or "multi_head" in name else REALS
            chance = random.Random(f"{name} {options.seed}")
            for label, case in cases_of(entry, options.samples, chance, kinds):
                torch.manual_seed(options.seed)
                case = InnerGradient(case) if options.inner else case
                verdicts = list(verdicts_of(name, case, path)) if saved(case, path) else []
                for verdict, text in verdicts:
                    tally[verdict] += 1
                    if verdict != "right":
                        print(f"{verdict}: {name}, {label}: {text}", flush=True)
                if any("which the native engine lacks" in text for _, text in verdicts):
                    break
    print(json.dumps(tally))


if __name__ == "__main__":
    main()
