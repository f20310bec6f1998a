"""Work that is the same for many channels, and functions of one number that become tables."""

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._native import probe
from ferrule._native.ir import Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.passes.vjp import vjp
from ferrule._native.rows.regions import functions
from model.test_store import replace
from native.calls import assert_close, assert_same_bits, in_torch, random
from native.random_networks import plan_of, plan_with_regions, results_of
from native.test_wide_networks import Network, assert_agrees, check

CUTOFF = 5.0


def messages(dtype, channels=40):
    """A tensor product on edges, and a cubic form on atoms. Eight channels are left over."""
    net = Network(dtype)
    directions = p.reshape(p.narrow(net.gathered(net.x, 0), 1, 0, 3), [net.edges, 1, 1, 3])
    features = p.reshape(net.gathered(net.layer(net.x, 2 * channels)), [net.edges, channels, 2, 1])
    products = p.reshape(features * directions, [net.edges, 6 * channels])
    x = p.reshape(net.summed(products) / 4, [net.atoms, channels, 1, 6])
    mixed = p.contract(x, net.graph.constant(cubic_form(), dtype), [3])
    halfway = p.contract(p.reshape(mixed, [net.atoms, channels, 6, 6]), x, [3])
    y = p.contract(p.reshape(halfway, x.shape), x, [3])
    return net, net.program(p.reshape(y, [net.atoms, channels]))


def cubic_form():
    values = random(1, 1, 36, 6)
    return values * (np.random.default_rng(0).random(values.shape) < 0.35)


@pytest.mark.parametrize("channels", [40, 48])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_channels_run_in_tiles_with_their_gradient(dtype, channels):
    net, program = messages(dtype, channels)
    check(net, program)
    (region,) = plan_with_regions(program)[1]
    assert "tiles" in region.kinds


def test_tiles_show_a_nan_just_where_it_reaches():
    net, program = messages("float64", 48)
    inputs = net.arrays(40, 30)
    inputs["x"][inputs["ends"][1, 0], 5] = np.nan
    with probe.opened(plan_of(program)) as plan:
        is_nan = np.isnan(assert_agrees(plan, program, inputs)["y"])
    assert is_nan.any() and not is_nan.all()


def test_tiles_give_an_atom_the_same_bits_among_more_atoms():
    net, program = messages("float32", 48)
    few, many = net.arrays(5, 40), net.arrays(300, 900)
    many["x"][-5:] = few["x"]
    many["ends"] = np.concatenate([many["ends"] % 295, few["ends"] + 295], 1)
    with probe.opened(plan_of(program)) as plan:
        small, large = (assert_agrees(plan, program, each) for each in (few, many))
    for key in small:
        assert_same_bits(small[key], large[key][-5:])


def radial(dtype="float32", activation="silu", geometry=None):
    """Messages whose weights are a network of each edge's length, which ends at the cutoff.
    `geometry` is the kind of the lengths and their basis."""
    net, geometry = Network(dtype), geometry or dtype
    lengths = net.graph.input("lengths", geometry, [net.edges, 1])
    frequencies = net.graph.constant(np.arange(1, 9, dtype="float32")[None] * 0.625, geometry)
    envelope = p.apply("where", lengths < CUTOFF, (lengths - CUTOFF) * (lengths - CUTOFF) / 16, 0)
    hidden = p.cast(p.apply("sin", lengths * frequencies) / lengths * envelope, dtype)
    for count in (64, 80):
        hidden = p.apply(activation, net.layer(hidden, count))
    y = net.summed(net.layer(hidden, 96) * net.gathered(net.layer(net.x, 96)))
    (slopes,) = vjp([y], [net.graph.constant(1, dtype)], [lengths])
    inputs = Input("x", net.x), Input("ends", net.ends), Input("lengths", lengths)
    return net, Program(net.graph, inputs, {"y": y, "slopes": slopes})


def with_lengths(program, lengths):
    """Each edge has an atom of its own."""
    lengths = np.asarray(lengths, program.inputs[2].node.dtype).reshape(-1, 1)
    ends = np.stack([np.arange(len(lengths))] * 2)
    return {"x": np.ones((len(lengths), 26), "float32"), "ends": ends, "lengths": lengths}


@pytest.fixture(scope="module", params=["float32", "float64"])
def tabulated(request):
    _, program = radial(geometry=request.param)
    plan, regions = plan_with_regions(program)
    assert any("pieces" in region.kinds for region in regions)
    with probe.opened(plan) as opened:
        yield program, opened


def test_a_table_and_its_slope_are_as_close_as_the_network_itself(tabulated, monkeypatch):
    program, plan = tabulated
    inputs = with_lengths(program, np.linspace(0.6, 6, 2000))
    exact = radial("float64")[1].evaluate(inputs)
    monkeypatch.setattr(functions, "table_of", lambda *arguments: None)
    with probe.opened(plan_of(program)) as plain:
        rounded = results_of(plain, inputs, program.evaluate(inputs))
    for key, found in results_of(plan, inputs, rounded).items():
        assert np.abs(found - exact[key]).max() <= 1.5 * np.abs(rounded[key] - exact[key]).max()


def test_rows_outside_a_table_are_computed_and_leave_the_bits_of_the_others(tabulated):
    program, plan = tabulated
    usual = np.linspace(1, 4, 20)
    odd = [0.01, -2, CUTOFF, np.nextafter(np.float32(CUTOFF), 0), 1e4, 0, np.nan, np.inf]
    alone, mixed = (
        assert_agrees(plan, program, with_lengths(program, each))
        for each in (usual, [*odd, *usual])
    )
    assert np.isnan(mixed["y"][5:8]).all()
    for key in alone:
        assert_same_bits(alone[key], mixed[key][len(odd) :])


@pytest.mark.parametrize("masks_last", [False, True])
def test_a_mask_hides_a_nan_in_a_slope_only_if_it_comes_after_it(masks_last):
    net = Network("float32")
    lengths = net.graph.input("lengths", "float32", [net.edges, 1])
    hidden = p.apply("sin", net.layer(lengths, 64))
    y = net.summed(net.layer(hidden, 96) * net.gathered(net.layer(net.x, 96)))
    (pull,) = vjp([y], [net.graph.constant(1, "float32")], [lengths])
    root = p.apply("sqrt", 9 - lengths)
    masked = p.apply("where", lengths < 9, pull / root if masks_last else pull, 0)
    results = {"y": y, "slopes": pull + (masked if masks_last else masked / root)}
    inputs = Input("x", net.x), Input("ends", net.ends), Input("lengths", lengths)
    program = Program(net.graph, inputs, results)
    plan, (region,) = plan_with_regions(program)
    with probe.opened(plan) as opened:
        found = assert_agrees(opened, program, with_lengths(program, [2, 9, 10]))["slopes"]
    assert "pieces" in region.kinds and np.isfinite(found[1:]).all() == masks_last


@pytest.mark.parametrize(("dtype", "activation"), [("float64", "silu"), ("float32", "relu")])
def test_float64_and_a_function_with_many_kinks_get_no_table(dtype, activation):
    (region,) = plan_with_regions(radial(dtype, activation)[1])[1]
    assert "pieces" not in region.kinds


class Radial(nn.Module):
    def __init__(self):
        super().__init__()
        self.frequencies = nn.Parameter(torch.arange(1.0, 9.0) * 0.625)
        self.cutoff = nn.Parameter(torch.tensor(CUTOFF))
        self.layers = nn.Sequential(nn.Linear(8, 64), nn.SiLU(), nn.Linear(64, 96))

    def forward(self, x, ends, lengths):
        envelope = (self.cutoff - lengths).clamp(min=0) ** 2
        weights = self.layers((lengths * self.frequencies).sin()) * envelope
        sent = torch.zeros_like(x).index_add(0, ends[0], weights * x[ends[1]])
        return sent.index_add(0, ends[1], weights * x[ends[0]])


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    torch.manual_seed(0)
    module, generator = Radial().eval(), np.random.default_rng(0)
    lengths = generator.uniform(1, 5.5, (20_000, 1)).astype("float32")
    arrays = random(900, 96), generator.integers(0, 900, (2, len(lengths))), lengths
    path = tmp_path_factory.mktemp("radial") / "net.fpef"
    ferrule.compile(torch.jit.script(module), arrays, path)
    return module, arrays, path


def test_tiles_and_tables_give_two_threads_the_bits_of_one(bundle):
    _, arrays, path = bundle
    one, two = (ferrule.load(path, threads=count)(*arrays) for count in (1, 2))
    assert_same_bits(one, two)


@pytest.mark.parametrize(
    ("name", "factor"), [("layers.2.weight", -3), ("frequencies", 9), ("cutoff", 0.77)]
)
def test_a_table_follows_replaced_weights_or_leaves_the_rows_to_the_network(bundle, name, factor):
    module, arrays, path = bundle
    other, model = Radial().eval(), ferrule.load(path)
    weights = {**module.state_dict(), name: module.state_dict()[name] * factor}
    other.load_state_dict(weights)
    replace(model, {name: weights[name].numpy()})
    assert_close(model(*arrays), in_torch(other, *arrays))
