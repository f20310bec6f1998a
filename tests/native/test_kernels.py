"""Every kernel set gives torch's numbers and keeps the bit-for-bit promise; bad plans are safe."""

import itertools
import platform
import re
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._native import probe
from ferrule._native.ir import in_order
from ferrule._native.rows.regions.record import KINDS as SWEEP_KINDS
from ferrule._native.rows.steps import OPS
from native.calls import SPECIAL, assert_close, assert_same_bits, dense, formula, in_torch, random
from native.plans import lower_torchscript
from native.random_graphs import RandomGraph, tensor_plan
from native.random_networks import RandomNetwork, plan_with_regions
from native.test_channels import messages, radial
from native.test_wide_networks import by_class, own_matrix
from support.programs import ROOT, run

HERE = Path(__file__).parent
CAPI = ROOT / "capi"
INCLUDES = [f"-I{CAPI / folder}" for folder in (".", "include", "native")]
X86_SETS = {"avx512": ["avx512f", "avx512dq", "avx512vl", "fma"], "avx2": ["avx2", "fma"]}
NATIVE = CAPI / "native"
KERNEL_FAMILIES = {
    "kernels": NATIVE / "kernels" / "table.c",
    "rows": NATIVE / "rows" / "kernels" / "row_table.c",
    "sweeps": NATIVE / "rows" / "kernels" / "sweep_table.c",
    "tensors": NATIVE / "tensors" / "kernels" / "tensor_table.c",
    "maps": NATIVE / "tensors" / "kernels" / "map_table.c",
    "fields": NATIVE / "fields" / "kernels" / "field_table.c",
    "matrices": NATIVE / "matrices" / "kernels" / "matrix_table.c",
    "abreast": NATIVE / "matrices" / "kernels" / "abreast_table.c",
}
IS_ARM = platform.machine() == "aarch64"
ROWS = 75


def sets_of_this_cpu():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    usable = [name for name, needs in X86_SETS.items() if flags >= set(needs)]
    return [*(["neon"] if IS_ARM else usable), "portable"]


def every_function():
    unary = "neg abs sqrt floor round exp expm1 log log1p sin cos tanh sigmoid erf erfc relu atan"
    terms = [f"torch.{name}(x)" for name in unary.split()]
    terms += [f"F.{name}(x)" for name in ("leaky_relu", "elu", "silu", "softplus")]
    terms += ["F.gelu(x.clamp_max(9.0))", "F.gelu(x, approximate='tanh')", "torch.sin(x * 1e7)"]
    terms += ["torch.where((x < 0) | (x == 1), x / 3, x - 1)", "torch.minimum(x, x * x)"]
    return formula(f"assert x.size(1) == 5; torch.cat([{', '.join(terms)}], 1)")


def column_network():
    code = """
g = F.max_pool1d(F.leaky_relu(self.wide(self.narrow(x.view(-1, 2, 9)).relu())), 2)
h = self.norm(g.flatten(1))
y = torch.cat([h.softmax(1), h.amin(1, True), h[:, :3].prod(1, True), h.double().float()], 1)
y.to(x.dtype)
"""
    layers = dict(narrow=nn.Conv1d(2, 5, 3, padding=1), wide=nn.Conv1d(5, 70, 3))
    return formula(code, norm=nn.LayerNorm(210), **layers)


class Field(nn.Module):
    """Runs on the tensor executor: convolutions, norms, a scan and attention."""

    def __init__(self):
        super().__init__()
        self.grid = nn.Sequential(
            *(nn.Conv2d(2, 19, 3, padding=1), nn.ReLU(), nn.BatchNorm2d(19)),
            *(nn.Conv2d(19, 6, 3, stride=(1, 2), padding=1), nn.GroupNorm(2, 6), nn.GELU()),
            *(nn.ConvTranspose2d(6, 5, 2, 2), nn.MaxPool2d(2)),
        )
        self.levels = nn.GRU(21, 36, batch_first=True)
        self.attention = nn.TransformerEncoderLayer(36, 2, 70, batch_first=True)
        self.head = nn.Linear(36, 3)
        self.rows = nn.Sequential(
            nn.Conv2d(1, 5, (1, 27)), nn.SiLU(), nn.Conv2d(5, 4, 3, padding=1)
        )

    def forward(self, x):
        assert x.size(1) == 210
        y = self.grid(x.nan_to_num(0.0, 0.0, 0.0).view(-1, 2, 5, 21)).flatten(2)[:, :, :21]
        y = self.attention(self.levels(y)[0])
        long_rows = self.rows(y.reshape(-1, 1, 2, 90)).flatten(1)
        return torch.cat([y.flatten(1), self.head(y).flatten(1), long_rows], 1)


def matrices_and_fields():
    """Orders for both layouts of the matrix kernels, and lengths for each radix."""
    code = """
y = x.nan_to_num(0.0, 0.0, 0.0)
a, b = y[:, :25].view(-1, 5, 5) + 9 * torch.eye(5), y.view(-1, 25, 28)
c = b @ b.mT / 28 + torch.eye(25)
matrices = [torch.linalg.eigvalsh(a), torch.linalg.pinv(a), a.inverse(), torch.linalg.cholesky(c)]
matrices += [torch.linalg.solve(c, b), torch.linalg.svdvals(y.view(-1, 1, 700) / 9)]
places = b[:, None, :, :2] * 0.7
fields = [torch.fft.irfft(torch.fft.rfft(y) * 1j), torch.fft.fft(y[:, :63] / 9).real]
fields += [F.grid_sample(b[:, None], places, "bicubic", "reflection", False) / 9]
maps = [(y.abs() + 1).lgamma(), (y.abs() + 1).digamma(), (y.tanh() * 0.9).erfinv()]
torch.cat([each.flatten(1) for each in matrices + fields + maps], 1)
"""
    return formula("assert x.size(1) == 700" + code)


def graph_network():
    """Its edges only shuffle the rows, so that each row's result is still its own."""
    code = """
order = x[:, 1].argsort()
e = F.silu(self.first(x.index_select(0, order)))
h = torch.zeros_like(e).index_add(0, order, e * e.tanh() + 1)
torch.zeros_like(x).index_add(0, order, self.second(h.index_select(0, order) * e))
"""
    return formula(code, first=nn.Linear(19, 27), second=nn.Linear(27, 19))


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Torch's result for each stem of a plan and its input."""
    folder, expected = tmp_path_factory.mktemp("plans"), {}
    torch.manual_seed(0)
    models = {
        "functions": (every_function, 5),
        "column": (column_network, 18),
        "field": (lambda: torch.jit.script(Field().eval()), 210),
        "matrices": (matrices_and_fields, 700),
        "graph": (graph_network, 19),
        "narrow": (lambda: torch.jit.script(dense([27, 20, 9, 3])), 27),
        "wide": (lambda: torch.jit.script(dense([19, 150, 37, 270, 33], nn.LeakyReLU)), 19),
    }
    for code, dtype in enumerate(["float32", "float64"], start=1):
        for name, (make, width) in models.items():
            module, x = make().to(getattr(torch, dtype)), random(ROWS, width, dtype=dtype)
            x[: len(SPECIAL), 0] = SPECIAL
            stem = folder / f"{name}_{dtype}"
            expected[stem] = in_torch(module, x)
            stem.with_suffix(".plan").write_bytes(lower_torchscript(module).plan_for(x))
            sizes = struct.pack("4q", code, ROWS, width, expected[stem].shape[1])
            stem.with_suffix(".input").write_bytes(sizes + x.tobytes())
    return expected


def check_outputs(cases):
    outputs = []
    for stem, expected in cases.items():
        found = np.fromfile(stem.with_suffix(".output"), expected.dtype).reshape(expected.shape)
        stem.with_suffix(".output").unlink()
        assert_close(found, expected, 2e-6 if stem.name == "column_float64" else None)
        outputs.append(found)
    return outputs


@pytest.mark.parametrize("name", ["avx512", "avx2", "neon", "portable"])
def test_a_kernel_set_runs_where_the_cpu_has_it_and_is_an_error_elsewhere(build, cases, name):
    program = build(HERE / "run_plans.c", *INCLUDES)
    usable = name in sets_of_this_cpu()
    done = program.run(*cases, env={"FERRULE_KERNELS": name}, check=usable)
    if usable:
        check_outputs(cases)
    else:
        assert f'FERRULE_KERNELS is "{name}"' in done.stderr and "portable" in done.stderr


def test_the_best_set_is_the_default(load):
    assert f"kernels={sets_of_this_cpu()[0]}" in load(formula("x + 1")).provenance


def compile_engine(folder, compiler, name, main, flags, features=None):
    """The engine with one kernel set, which stands in for the others to save compiling them."""
    common = [compiler, "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", *INCLUDES]
    objects, aliases = [], []
    for (family, source), bits in itertools.product(KERNEL_FAMILIES.items(), (32, 64)):
        table = f"{family}_{name}_{bits}"
        defines = [f"-DSIMD_{name.upper()}", f"-DREAL_BITS={bits}", f"-DTABLE_NAME={table}"]
        defines += [f"-m{feature}" for feature in features or X86_SETS.get(name, [])]
        objects.append(folder / f"{table}.o")
        run([*common, *flags, *defines, "-ffp-contract=off", "-c", source, "-o", objects[-1]])
        others = {*X86_SETS, "neon", "portable"} - {name}
        aliases += [f"-D{family}_{other}_{bits}={table}" for other in others]
    stems = "array", "bad_values", "bytes", "error", "openmp", "options", "profile", "threads"
    stems += ("writing",)
    helpers = [CAPI / "base" / f"{stem}.c" for stem in stems]
    engine = [path for path in NATIVE.rglob("*.c") if path.parent.name != "kernels"]
    helpers += [CAPI / "model" / f"{stem}.c" for stem in ("bundle", "probe", "store")]
    sources = [HERE / main, *engine, *helpers]
    run([*common, *flags, *aliases, *sources, *objects, "-lm", "-o", folder / "program"])
    return folder / "program"


@pytest.mark.slow
@pytest.mark.skipif(IS_ARM, reason="this CPU runs NEON itself")
def test_neon_runs_under_emulation(cases, tmp_path):
    compiler = "aarch64-linux-gnu-gcc"
    assert shutil.which(compiler) and shutil.which("qemu-aarch64"), "run tools/ensure-packages arm"
    program = compile_engine(tmp_path, compiler, "neon", "run_plans.c", ["-O2"])
    libraries = Path(run([compiler, "-print-file-name=libc.so.6"]).stdout.strip()).resolve()
    run(["qemu-aarch64", "-L", libraries.parents[1], program, *cases])
    check_outputs(cases)


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in sets_of_this_cpu(), reason="the stand-in is built on AVX2")
def test_avx512_runs_on_a_stand_in_for_its_instructions(cases, tmp_path):
    flags = ["-O1", "-Wno-psabi", f"-I{HERE / 'avx512_stand_in'}"]
    run([compile_engine(tmp_path, "cc", "avx512", "run_plans.c", flags, X86_SETS["avx2"]), *cases])
    check_outputs(cases)


def test_corrupt_plans_stay_in_bounds_under_address_sanitizer(cases, tmp_path):
    several = "h = self.f(torch.cat([b, a], 1)); h.float() * c, h.t().reshape(3, -1).exp()"
    module = formula(several, "a, b, c, d: float = 1.0", f=nn.Linear(6, 3)).double()
    (tmp_path / "several.plan").write_bytes(lower_torchscript(module).plan_for(np.zeros(1)))
    plans = [
        stem.with_suffix(".plan")
        for stem in cases
        if not re.match("wide|field|matrices", stem.name)
    ]
    # Checks as calls, not inline, let GCC compile the unrolled kernels six times faster.
    flags = ["-O1", "-fsanitize=address", "--param=asan-instrumentation-with-call-threshold=0"]
    flags += ["-fno-sanitize-address-use-after-scope", "-Wno-unused-command-line-argument"]
    program = compile_engine(tmp_path, "cc", sets_of_this_cpu()[0], "fuzz_plans.c", flags)
    done = run([program, 3000, tmp_path / "several.plan", *plans])
    refused, ran = map(int, done.stdout.split())
    assert refused > 3000 and ran > 3000

    kinds, plans = set(), []
    for seed in range(40):
        graph = RandomGraph(seed).program
        kinds.update(node.op for node in in_order(graph.roots))
        plans.append(tmp_path / f"graph{seed}.plan")
        plans[-1].write_bytes(tensor_plan(graph))
    assert kinds >= {"conv", "contract", "reduce", "scan", "gather", "scatter", "argsort", "iota"}
    refused, ran = map(int, run([program, 300, *plans]).stdout.split())
    assert refused > 1000 and ran > 1000

    spans, kinds = [], set()
    networks = [RandomNetwork(seed).program for seed in range(1, 12)]
    wide = by_class(own_matrix, "float32"), messages("float32", 48), radial()
    for number, network in enumerate([*networks, *(each[1] for each in wide)]):
        path = tmp_path / f"network{number}.plan"
        plan, found = plan_with_regions(network)
        path.write_bytes(plan)
        spans += [f"{path}:{first}:{count}" for region in found for first, count in region.spans]
        kinds.update(*(region.kinds for region in found))
    assert kinds == set(SWEEP_KINDS)
    refused, ran = map(int, run([program, 300, *spans]).stdout.split())
    assert refused > 1000 and ran > 500


def test_a_damaged_or_newer_plan_is_an_error_that_says_so(cases):
    plan = next(iter(cases)).with_suffix(".plan").read_bytes()
    damaged = {
        "no header": b"",
        "wrong size": plan[:-64],
        "wrong checksum": plan[:-70] + b"\x55" + plan[-69:],
        "format version 4": plan[:16] + b"\x04" + plan[17:],
    }
    for message, content in damaged.items():
        with pytest.raises(ferrule.Error, match=message), probe.opened(content):
            pass


def test_the_writer_and_the_reader_number_the_functions_alike():
    codes = (CAPI / "native" / "kernels" / "map_codes.h").read_text()
    assert tuple(re.findall(r"X\((\w+)\)", codes)) == OPS["map"]


# Beyond some of these ranges torch itself is less exact.
RANGES = dict(exp=700, expm1=700, tanh=30, sigmoid=80, erf=7, erfc=9, sin=3e6, cos=3e6)


@pytest.mark.parametrize("name", [*RANGES, "log", "log1p"])
def test_a_function_is_good_to_a_few_units_in_the_last_place_over_its_range(load, name):
    module = formula(f"torch.{name}(x)")
    model = load(module)
    sizes = np.geomspace(1e-42, RANGES.get(name, 1e38), 20_000)
    x = np.concatenate([sizes, -sizes, np.linspace(-1, 1, 20_000) * RANGES.get(name, 3)])
    for dtype in ("float32", "float64"):
        with np.errstate(all="ignore"):
            expected = in_torch(module, x.astype(dtype).astype("float64")).astype(dtype)
        found, kind = model(x.astype(dtype)), np.finfo(dtype)
        # erfc's exponent x**2 is rounded before it is raised.
        units = 64 if name == "erfc" else 4
        np.testing.assert_allclose(found, expected, rtol=units * kind.eps, atol=kind.tiny)
        assert_same_bits(model(x[-1:].astype(dtype)), found[-1:])
