"""The elementary functions are accurate on every kernel set, and the sets agree to the bit."""

import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from native import test_kernels as kernels
from native.calls import formula, in_torch, random
from native.plans import lower_torchscript
from native.test_kernels import cases  # noqa: F401  (a fixture)
from support.programs import run

DTYPES = ["float32", "float64"]
SETS = kernels.sets_of_this_cpu()

#: What numpy calls each function of torch. It computes them in long double.
UNARY = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log1p", "log2", "log10")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
}
BINARY = {"pow": "power", "fmod": "fmod", "atan2": "arctan2", "hypot": "hypot"}
FUNCTIONS = [*UNARY, *BINARY]
#: The real64 that lies nearest to a multiple of pi / 2, and the same for real32.
HARDEST_ANGLES = {"float64": 6381956970095103 * 2.0**797, "float32": 16367173 * 2.0**72}


def all_pairs(values, dtype):
    signed = np.array([*values, *np.negative(values)], dtype)
    return np.stack(np.meshgrid(signed, signed), -1).reshape(-1, 2)


def special_pairs(dtype):
    return all_pairs([0, 1, 2, 3, 0.5, 2.5, np.inf, np.nan], dtype)


def extreme_pairs(dtype):
    kind = np.finfo(dtype)
    ends = [kind.max, kind.tiny, kind.tiny * kind.eps, kind.tiny * 0.3, np.log(kind.max) + 0.69]
    near_whole = [1 + kind.eps, 1 - kind.epsneg, 2 / kind.eps - 1, 1 / kind.eps + 1]
    return all_pairs([0, 1, 3, np.inf, HARDEST_ANGLES[dtype], *ends, *near_whole], dtype)


def drawn_pairs(dtype, count=1500):
    generator, reach = np.random.default_rng(0), 1.1 * np.log(np.finfo(dtype).max)

    def within(size):
        return generator.uniform(-size, size, count)

    def any_bits():
        return np.frombuffer(generator.bytes(count * np.dtype(dtype).itemsize), dtype)

    bases = [np.abs(any_bits()), 2 ** within(1), 1 + within(1) ** 5]
    pairs = [
        (any_bits(), any_bits()),
        *((within(size), within(size)) for size in (1, 4, reach)),
        *((base, within(reach) / np.log(base)) for base in bases),
        *((within(size).round() * np.pi / 2, within(9).round()) for size in (5e3, 3e6)),
    ]
    return np.concatenate([np.stack(pair, 1) for pair in pairs]).astype(dtype)


def whole_powers(dtype):
    most = 2 ** np.finfo(dtype).nmant
    return np.array([(a, b) for a in range(2, 99) for b in range(53) if a**b <= most], dtype)


def every_function():
    terms = [f"torch.{name}(a)" for name in UNARY] + [f"torch.{name}(a, b)" for name in BINARY]
    return formula(
        f"assert x.size(1) == 2; a, b = x.unbind(1); torch.stack([{', '.join(terms)}], 1)"
    )


def long_sums():
    """Lines of many lengths, since a vector's width must not show in the order of a sum."""
    terms = ["x.softmax(1)", "(-x[:, :16].abs() * 0).sum(1, True)"]
    for place, length in enumerate([3, 4, 8, 13, 16, 37, 64, 100, 128, 129, 250, 1024, 2100]):
        line = f"x[:, :{length}]"
        terms += [f"{line}.sum(1, True)", f"(1 + {line} / 9).prod(1, True)"]
        terms += [
            f"({line} * 0).amax(1, True)",
            f"{line} @ self.narrow[:{length}, :{place % 5 + 1}]",
        ]
    code = f"assert x.size(1) == 2100; torch.cat([{', '.join(terms)}], 1)"
    return formula(code, narrow=torch.randn(2100, 5))


def other_steps():
    code = """
assert x.size(1) == 360
g, k = x.view(-1, 2, 9, 20), (x * 1e3).long()
ranks = [x.topk(5)[0], x.round().sort(stable=True)[1].to(x.dtype), x.median(1, True)[0]]
sums = [g.cumsum(2), g.cumsum(3), g.sum(2), g @ g.transpose(2, 3), self.depthwise(g)]
sums.append(torch.cdist(g[:, 0], x.view(-1, 18, 20), 2.0, 'donot_use_mm_for_euclid_dist'))
rests = k % 7 + k // 9 + (k * 8796093022209 + 1) % 1009
torch.cat(ranks + [each.flatten(1) for each in sums] + [rests.to(x.dtype)], 1)
"""
    return formula(code, depthwise=torch.nn.Conv2d(2, 2, 3, padding=1, groups=2))


class Runs:
    """Plans with their inputs, which `run_plans.c` runs."""

    def __init__(self, folder):
        self.folder, self.stems = folder, {}

    def add(self, name, plan, x, width):
        stem = self.stems[name, x.dtype.name] = self.folder / f"{name}_{x.dtype.name}"
        stem.with_suffix(".plan").write_bytes(plan)
        sizes = struct.pack("4q", DTYPES.index(x.dtype.name) + 1, *x.shape, width)
        stem.with_suffix(".input").write_bytes(sizes + x.tobytes())

    def results(self, command, env=None):
        run([*command, *self.stems.values()], env=env)
        return {
            key: np.fromfile(stem.with_suffix(".output"), key[1])
            for key, stem in self.stems.items()
        }


def pairs_of(name, dtype):
    makers = {
        "special": special_pairs,
        "extreme": extreme_pairs,
        "drawn": drawn_pairs,
        "whole": whole_powers,
    }
    with np.errstate(all="ignore"):
        return makers[name](dtype)


@pytest.fixture(scope="module")
def runs(tmp_path_factory, cases):  # noqa: F811
    runs = Runs(tmp_path_factory.mktemp("functions"))
    runs.stems = {tuple(stem.name.split("_")): stem for stem in cases}
    functions = lower_torchscript(every_function())
    for dtype in DTYPES:
        for name in ("special", "extreme", "drawn", "whole"):
            x = pairs_of(name, dtype)
            runs.add(name, functions.plan_for(x), x, len(FUNCTIONS))
        for name, make, width in [("sums", long_sums, 2100), ("steps", other_steps, 360)]:
            module, x = make().to(getattr(torch, dtype)), random(19, width, dtype=dtype)
            runs.add(name, lower_torchscript(module).plan_for(x), x, in_torch(module, x).shape[1])
    return runs


@pytest.fixture(scope="module")
def results(build, runs):
    program = build(kernels.HERE / "run_plans.c", *kernels.INCLUDES)
    return {name: runs.results([program.path], {"FERRULE_KERNELS": name}) for name in SETS}


def columns(results, kernel_set, name, dtype):
    return dict(zip(FUNCTIONS, results[kernel_set][name, dtype].reshape(-1, len(FUNCTIONS)).T))


def assert_within_epsilons(found, expected, epsilons, name):
    kind, is_number = np.finfo(found.dtype), ~np.isnan(expected)
    tolerance = epsilons * kind.eps
    np.testing.assert_allclose(found, expected, tolerance, tolerance * kind.tiny, err_msg=name)
    assert (np.signbit(found) == np.signbit(expected))[is_number].all(), name


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kernel_set", SETS)
class TestAFunction:
    def test_treats_zeros_infinities_and_nan_as_torch_does(self, results, kernel_set, dtype):
        expected = in_torch(every_function(), special_pairs(dtype)).T
        for (name, found), wanted in zip(
            columns(results, kernel_set, "special", dtype).items(), expected
        ):
            assert_within_epsilons(found, wanted, 3, name)

    @pytest.mark.parametrize("inputs", ["extreme", "drawn"])
    def test_is_accurate_over_its_whole_range(self, results, kernel_set, dtype, inputs):
        with np.errstate(all="ignore"):
            a, b = pairs_of(inputs, dtype).astype(np.longdouble).T
            exact = {name: getattr(np, own)(a) for name, own in UNARY.items()}
            exact.update({name: getattr(np, own)(a, b) for name, own in BINARY.items()})
            for name, found in columns(results, kernel_set, inputs, dtype).items():
                epsilons = {"fmod": 0, "pow": 1}.get(name, 3)
                assert_within_epsilons(found, exact[name].astype(dtype), epsilons, name)

    def test_gives_whole_powers_and_their_logarithms_exactly(self, results, kernel_set, dtype):
        found, pairs = columns(results, kernel_set, "whole", dtype), whole_powers(dtype)
        assert found["pow"].tolist() == [int(a) ** int(b) for a, b in pairs]
        assert set(found["log2"][pairs[:, 0] == 64]) == {6}
        assert set(found["log10"][pairs[:, 0] == 10]) == {1}


def assert_same_results(found, expected):
    assert [key for key in expected if found[key].tobytes() != expected[key].tobytes()] == []


@pytest.mark.skipif("avx512" not in SETS, reason="this CPU has one set at most to compare")
def test_avx512_and_avx2_give_the_same_bits(results):
    assert_same_results(results["avx2"], results["avx512"])


@pytest.mark.slow
@pytest.mark.parametrize("kernel_set", SETS[1:])
@pytest.mark.parametrize("topic", ["steps", "operators", "matrices", "trees", "edge_cases"])
def test_the_sets_that_this_cpu_would_not_choose_pass_the_tests_of_steps(kernel_set, topic):
    tests = kernels.HERE / f"test_{topic}.py"
    run([sys.executable, "-m", "pytest", "-q", tests], env={"FERRULE_KERNELS": kernel_set})


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in SETS, reason="it compares with AVX2")
def test_neon_under_emulation_gives_the_bits_of_avx2(runs, results, tmp_path):
    compiler = "aarch64-linux-gnu-gcc"
    program = kernels.compile_engine(tmp_path, compiler, "neon", "run_plans.c", ["-O2"])
    libraries = Path(run([compiler, "-print-file-name=libc.so.6"]).stdout.strip()).resolve()
    found = runs.results(["qemu-aarch64", "-L", libraries.parents[1], program])
    assert_same_results(found, results["avx2"])
