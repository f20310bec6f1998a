"""Bundles of earlier releases are compiled again from the models that they carry."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule import _formats
from ferrule._base.source import Source
from ferrule._cli import main
from ferrule._formats import bundle
from ferrule.capi import ffi, lib
from native.calls import assert_close, forward, in_torch
from release import STORED, models

HERE = Path(__file__).parent


def filled(module):
    """With weights that do not depend on torch's generator."""
    for index, weight in enumerate(module.double().parameters()):
        weight.data = torch.arange(index, index + weight.numel()).double().sin().view_as(weight) / 2
    return module.eval()


class Field(nn.Module):
    """A tensor variant, with a scan and state."""

    def __init__(self):
        super().__init__()
        self.stencil, self.levels = nn.Conv2d(2, 3, 3, padding=1), nn.GRU(3, 2, batch_first=True)
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        y = self.levels(self.stencil(x).relu().flatten(2).transpose(1, 2))[0]
        self.total.add_(y.mean((0, 1)))
        return y + self.total


class Mesh(nn.Module):
    """Regions, and the plan of a gradient."""

    def __init__(self):
        super().__init__()
        self.message = nn.Linear(3, 3)

    def forward(self, x, edges):
        flux = self.message(x.index_select(0, edges[1]) - x.index_select(0, edges[0])).tanh()
        return torch.zeros_like(x).index_add(0, edges[0], flux)


class Closure(nn.Module):
    """Bands of a grid, and a product with few columns."""

    def __init__(self):
        super().__init__()
        self.stencil, self.head = nn.Conv2d(2, 24, 3), nn.Linear(24, 2)

    def forward(self, x):
        return self.head(self.stencil(x).tanh().permute(0, 2, 3, 1))


def closure_inputs(size):
    return (np.cos(np.arange(2.0 * size**3 * 20)).reshape(1, 2, size**3, 20),)


def field_inputs(size):
    return (np.cos(np.arange(2.0 * 2 * size * 5)).reshape(2, 2, size, 5),)


def mesh_inputs(size):
    return np.cos(np.arange(3.0 * size)).reshape(size, 3), np.arange(8 * size).reshape(
        2, -1
    ) ** 2 % size


CASES = {
    "closure": (Closure, closure_inputs),
    "field": (Field, field_inputs),
    "mesh": (Mesh, mesh_inputs),
}


@pytest.mark.parametrize("name", CASES)
def test_a_stored_plan_gives_torchs_results(name):
    make, inputs = CASES[name]
    module, net = filled(make()), ferrule.load(HERE / f"plan2_{name}.fpef", engine="native")
    for size in (7, 11):
        with torch.no_grad():
            expected = module(*map(torch.from_numpy, inputs(size)))
        np.testing.assert_allclose(net(*inputs(size)), expected, rtol=0, atol=1e-13)


def test_a_stored_gradient_is_torchs():
    x, edges = mesh_inputs(7)
    leaf = torch.tensor(x, requires_grad=True)
    filled(Mesh())(leaf, torch.from_numpy(edges)).backward(torch.from_numpy(x))
    found = ferrule.load(HERE / "plan2_mesh.fpef", engine="native").gradient((x, edges), x)
    np.testing.assert_allclose(found[0], leaf.grad, rtol=0, atol=1e-13)


OLD_BUNDLES = [
    HERE / "version1.fpef",
    *sorted(HERE.glob("plan2_*.fpef")),
    *sorted(path for path in STORED.glob("0.[12].0/*.fpef") if path.stem != "portable"),
]


def test_a_wrong_result_that_has_been_mended_is_mended_in_an_old_bundle(cache):
    x = np.array([[1, 1e20, 2]], "float32")
    for _ in range(2):
        net = ferrule.load(STORED / "0.1.0" / "masking.fpef", engine="native")
        assert net(x).tolist() == [[2, 0, 4]]


def test_an_old_bundle_that_writes_to_its_input_does_so_for_ftorch(cache):
    for _ in range(2):
        net, writes = ferrule.load(STORED / "0.1.0" / "writing.fpef"), ffi.new("int32_t *")
        assert not lib.ferrule_model_follow_ftorch(net._handle[0], writes) and writes[0]
        x, y = models.X.copy(), np.zeros((4, 2), "float32")
        forward(net, [x], [y])
        assert_close((x, y), (2 * models.X, in_torch(models.Writing(), models.X)))


@pytest.fixture(scope="module")
def without_python(build, tmp_path_factory):
    """Runs standalone.f90 where there is only the library."""
    folder = tmp_path_factory.mktemp("library")
    shutil.copy(Path(ferrule.__file__).with_name("lib") / "libferrule.so", folder)
    program = build(HERE / "standalone.f90")

    def run(path, **variables):
        variables["LD_LIBRARY_PATH"] = folder
        return program.run(path, env=variables, clean_env=True, check=False)

    return run


@pytest.mark.parametrize("path", [HERE / "version1.fpef", STORED / "0.2.0" / "dense.fpef"])
def test_without_python_an_old_bundle_needs_an_upgrade_or_a_warm_cache(
    path, without_python, cache, tmp_path
):
    refused = without_python(path)
    assert refused.returncode and f"ferrule compile {path} -o" in refused.stderr
    assert main(["compile", str(path), "-o", str(tmp_path / "new.fpef")]) == 0
    y = ferrule.load(path)(np.array([[1, 2, 3], [5, 1, 0]], "float32"))
    for done in (
        without_python(tmp_path / "new.fpef"),
        without_python(path, FERRULE_CACHE=cache.parent),
    ):
        results, provenance = done.stdout.splitlines()
        assert results.split() == [*(str(round(each)) for each in y.flat), "K/s"]
        assert f"compiler={ferrule.__version__}" in provenance.split()


@pytest.mark.parametrize("path", OLD_BUNDLES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_upgrade_keeps_the_hash_the_metadata_and_the_derivatives(path, tmp_path, capsys):
    def inspected(file):
        assert main(["inspect", "--json", str(file)]) == 0
        return json.loads(capsys.readouterr().out)

    # These run in the environments of other Pythons and torches too.
    origin = _formats.recognise(bundle.original(Source(str(path)))).NAME
    if origin == "onnx":
        pytest.importorskip("onnxruntime")
    elif origin != "torchscript":
        pytest.importorskip("torch", minversion="2.8")
    examples = {"plan2_mesh": mesh_inputs(7), "masking": models.X}.get(path.stem)
    ferrule.compile(path, examples, first := tmp_path / "first.fpef")
    ferrule.compile(first, None, second := tmp_path / "second.fpef")  # It has recorded its call.
    old, new = inspected(path), inspected(second)
    assert old.pop("compiled_by").startswith(("0.1.0,", "0.2.0,"))
    assert new.pop("compiled_by") == ferrule.__version__ and new == old
    files = [Source(str(file)) for file in (path, second)]
    assert len({bundle.sha256(file) for file in files}) == 1
    assert len({frozenset(bundle.derivatives(file)) for file in files}) == 1
