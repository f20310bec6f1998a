"""Whole models, and published ones, run natively from one plan."""

import numpy as np
import pytest
import torch

import ferrule
from native import whole_models
from native.calls import assert_close, in_torch, random, traced
from native.plans import lower_exported, lower_torchscript
from native.whole_models import MODELS

#: A trace or an export records one way through their loops and branches, or cannot be made.
ONLY_SCRIPTED = ("ResizingUNet", "HandWrittenLSTM", "OlderAllegro", "Hyperelastic", "Guarded")
WAYS = [(model.__name__, "scripted", "float32") for model in MODELS] + [
    pytest.param(model.__name__, how, dtype, marks=pytest.mark.slow)
    for model in MODELS
    for how, dtype in [("scripted", "float64"), ("traced", "float32"), ("exported", "float64")]
    if how == "scripted" or model.__name__ not in ONLY_SCRIPTED
]


def arrays(shapes, dtype):
    integers = np.random.default_rng(1).integers
    return [
        integers(0, shape[1], shape[0]) if type(shape[0]) is tuple else random(*shape, dtype=dtype)
        for shape in shapes
    ]


def lowered(network, how, example):
    if how != "exported":
        module = traced(network, *example) if how == "traced" else torch.jit.script(network)
        return lower_torchscript(module)
    if torch.__version__ < "2.8":
        pytest.skip("Ferrule reads torch.export programs from torch 2.8 on")
    shapes = [dict.fromkeys(range(x.ndim), torch.export.Dim.AUTO) for x in example]
    tensors = tuple(map(torch.from_numpy, example))
    return lower_exported(torch.export.export(network, tensors, dynamic_shapes=shapes))


@pytest.mark.parametrize("name, how, dtype", WAYS)
def test_a_plan_made_without_examples_serves_every_size(name, how, dtype):
    kind = getattr(whole_models, name)
    network = kind().to(getattr(torch, dtype)).eval().requires_grad_(False)
    calls = [arrays(shapes, dtype) for shapes in MODELS[kind]]
    lowering = lowered(network, how, calls[0])
    keys = [entry.key for entry in lowering.programs[0].inputs]
    for inputs in calls:
        expected = {"output": network(*map(torch.tensor, inputs)).detach().numpy()}
        assert_close(lowering.run(dict(zip(keys, inputs)), expected), expected)


def test_a_graph_without_edges_is_covered_from_the_start():
    network = whole_models.OlderAllegro()
    inputs = {"pos": random(4, 3), "edge_index": np.zeros((2, 0), "int64")}
    expected = {"output": in_torch(network, *inputs.values())}
    assert_close(lower_torchscript(torch.jit.script(network)).run(inputs, expected), expected)


POTENTIALS = ["allegro_water", "nequip_water", "mace_water", "mace_copper"]


@pytest.mark.parametrize(
    "name",
    ["nequip_molecule", *(pytest.param(each, marks=pytest.mark.slow) for each in POTENTIALS)],
)
def test_a_potential_gives_its_stored_outputs_for_any_number_of_edges(shared_models, name):
    folder = shared_models / name
    model = ferrule.load(folder / "model.pt", engine="native")
    inputs = dict(np.load(folder / "inputs.npz"))
    results = model(inputs)
    tolerance = 1e-4 if name == "nequip_molecule" else 1e-11
    for key, expected in np.load(folder / "outputs.npz").items():
        assert_close(results[key], expected, tolerance)
    reference = ferrule.load(folder / "model.pt", engine="torch")
    for edges in (slice(None, None, -2), slice(0)):
        fewer = {
            **inputs,
            "edge_index": inputs["edge_index"][:, edges].copy(),
            "edge_cell_shift": inputs["edge_cell_shift"][edges].copy(),
        }
        assert_close(model(fewer)["forces"], reference(fewer)["forces"], tolerance)
