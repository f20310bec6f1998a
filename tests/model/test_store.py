"""All of a model's programs share one store of weights, which C can change."""

import copy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._base.errors import check
from ferrule._native.probe import described
from ferrule.capi import lib
from native.calls import assert_close, assert_same_bits, dense, formula, in_torch, random
from support.programs import ROOT

DERIVATIVES = ["gradient", "tangent", "jacobian"]


class Scaled(nn.Module):
    """Its scales and its batch norm are folded into its layers."""

    def __init__(self, width=24):
        super().__init__()
        self.register_buffer("scale", torch.rand(width) + 0.5)
        self.first, self.norm = nn.Linear(width, width), nn.BatchNorm1d(width)
        self.middle, self.last = nn.Linear(width, width), nn.Linear(width, 3)

    def forward(self, x):
        return self.last(self.middle(self.norm(self.first(x * self.scale)).relu()).tanh())


class Ring(nn.Module):
    """A graph network, whose edges join each row to another."""

    def __init__(self):
        super().__init__()
        self.message, self.last = nn.Linear(6, 20), nn.Linear(20, 6, bias=False)

    def forward(self, x):
        order = x[:, 0].argsort()
        sent = self.last(self.message(x.index_select(0, order)).tanh())
        return torch.zeros_like(x).index_add(0, order.roll(1), sent)


class Levels(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(4, 18, batch_first=True)

    def forward(self, x):
        return self.cell(x)[0]


def field():
    return nn.Sequential(nn.Conv2d(2, 9, 3), nn.BatchNorm2d(9), nn.ReLU(), nn.Conv2d(9, 2, 1))


NETWORKS = {
    "dense": (Scaled, (5, 24)),
    "large": (lambda: Scaled(600), (5, 600)),
    "field": (field, (2, 2, 7, 8)),
    "sequence": (Levels, (3, 6, 4)),
    "graph": (Ring, (30, 6)),
}


def bundled(module, x, path, **options):
    ferrule.compile(torch.jit.script(module), x, path, **options)
    return path


def retrained(module):
    """A copy with other values, and those values by name."""
    other = copy.deepcopy(module)
    weights = {name: x for name, x in other.state_dict().items() if x.is_floating_point()}
    for weight in weights.values():
        weight.mul_(1.25).add_(torch.rand_like(weight) / 50)
    return other, {name: weight.numpy() for name, weight in weights.items()}


def replace(model, weights):
    with described(weights) as arrays:
        check(lib.ferrule_internal_model_replace_weights(model._handle[0], arrays, len(arrays)))


@pytest.mark.parametrize("name", NETWORKS)
def test_c_replaces_weights_and_all_that_is_folded_from_them(name, build, tmp_path):
    def written(file, array):
        (tmp_path / file).write_bytes(
            np.array([array.ndim, *array.shape]).tobytes() + array.tobytes()
        )
        return tmp_path / file

    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module, x = make().eval(), random(*shape)
    other, weights = retrained(module)
    expected = in_torch(other, x)
    path = bundled(module, x, tmp_path / "net.fpef")
    before = path.read_bytes()
    pairs = [word for key, value in weights.items() for word in (key, written(key, value))]
    program = build(Path(__file__).with_name("replace.c"), f"-I{ROOT / 'capi'}")
    for shared in (0, 1):
        files = written("x", x), written("y", np.zeros_like(expected))
        done = program.run(path, *files, *pairs, env={"FERRULE_SHARE_WEIGHTS": shared})
        found = np.fromfile(tmp_path / "y", "float32").reshape(expected.shape)
        assert done.stdout == "0\n" and path.read_bytes() == before
        assert_close(found, expected)
    assert_same_bits(found, ferrule.load(bundled(other, x, tmp_path / "other.fpef"))(x))


def test_derivatives_and_python_follow_replaced_weights(tmp_path):
    torch.manual_seed(0)
    module, x = Scaled().eval(), random(5, 24)
    model = ferrule.load(bundled(module, x, tmp_path / "net.fpef", derivatives=["gradient"]))
    module, weights = retrained(module)
    replace(model, weights)
    leaf = torch.tensor(x, requires_grad=True)
    module(leaf).sum().backward()
    assert_close(model.gradient(x, np.ones((5, 3), "float32")), leaf.grad.numpy())
    assert model.engine == "native"
    assert_close(model.attribute("last.bias"), weights["last.bias"])
    assert_close(model(x), in_torch(module, x))


def test_a_weight_that_shaped_the_plan_has_it_compiled_again(tmp_path):
    module = formula("self.layer(x)[:, self.order]", layer=nn.Linear(4, 3), order=torch.arange(3))
    ferrule.compile(module, x := random(5, 4), tmp_path / "net.fpef")
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    module.order.copy_(torch.tensor([2, 2, 0]))
    replace(model, {"order": module.order.numpy()})
    assert_close(model(x), in_torch(module, x))


def test_a_weight_that_does_not_fit_changes_nothing(tmp_path):
    module, x = dense([4, 3]), random(5, 4)
    model = ferrule.load(bundled(module, x, tmp_path / "net.fpef"))
    for wrong, message in ({"0.weight": random(4, 3)}, r"\(3, 4\)"), ({"absent": x}, "absent"):
        with pytest.raises(ferrule.Error, match=message):
            replace(model, {"0.bias": random(3), **wrong})
    assert_close(model(x), in_torch(module, x))


@pytest.mark.parametrize("widths", [(60, 512, 512, 512, 512, 60), (384, 512, 384), None])
def test_a_bundle_with_all_derivatives_holds_each_matrix_twice_beside_its_model(
    widths, tmp_path, compilations
):
    module = dense(widths) if widths else Scaled(640).eval()
    torch.jit.script(module).save(str(model := tmp_path / "net.pt"))
    ferrule.compile(model, None, bundle := tmp_path / "net.fpef", derivatives=DERIVATIVES)
    assert bundle.stat().st_size <= 3.3 * model.stat().st_size
    compilations.clear()
    x = random(1, widths[0] if widths else 640)
    expected = torch.autograd.functional.jacobian(module, torch.tensor(x))[:, :, 0]
    assert_close(ferrule.load(bundle, engine="native").jacobian(x), expected.numpy())
    assert not compilations
