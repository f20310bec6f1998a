"""`ferrule.export`, and the commands `export` and `inspect`."""

import json
from typing import Dict, Optional

import numpy as np
import pytest
import torch
from torch import Tensor, nn

import ferrule
from ferrule import popef
from ferrule._base.errors import check
from ferrule._cli import main
from ferrule._values.arrays import descriptor
from ferrule.capi import lib
from support.popef_files import read
from support.states import attribute

X = np.random.default_rng(0).random((11, 3), "float32")


def expected(module, *arguments):
    return module(*map(torch.as_tensor, arguments)).detach().numpy()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.fpef"


def test_the_file_describes_the_model_as_popef_does(path):
    module = nn.Linear(3, 2).double()
    details = {"ipus": 4, "options": {"grid": "T42"}, "opaque": {"units": b"K"}}
    assert ferrule.export(
        module, X[:4].astype(float), path, iterations=3, replicas=2, **details
    ) == (24, "")
    model = popef.Model(read(path))
    described = model.metadata
    assert (described.deviceIterations(), described.replicationFactor(), described.numIpus()) == (
        3,
        2,
        4,
    )
    shapes = {a.name(): a.tensorInfo().shape() for a in described.anchors()}
    assert shapes == {"input": [2, 4, 3], "output": [2, 4, 2], "weight": [2, 3], "bias": [2]}
    assert {a.tensorInfo().dataType() for a in described.anchors()} == {popef.DataType.F32}
    weights = {blob.info.name(): blob.data() for blob in model.tensors}
    assert np.array_equal(weights["weight"], module.weight.detach().float())
    assert module.training and module.weight.dtype == torch.float64
    loaded = ferrule.load(path)
    assert (loaded.engine, loaded.metadata("grid"), loaded.metadata("units")) == (
        "native",
        b"T42",
        b"K",
    )
    np.testing.assert_allclose(loaded(X), expected(module, X.astype(float)), atol=1e-6)


def test_the_mima_model_survives_export(path, shared_models):
    folder = shared_models / "mima_drag"
    inputs, (result,) = (
        dict(np.load(folder / "inputs.npz")),
        np.load(folder / "outputs.npz").values(),
    )
    ferrule.export(
        folder / "model.pt", {key: x[:3] for key, x in inputs.items()}, path, iterations=5
    )
    for engine in ("native", "torch"):
        with ferrule.load(path, engine=engine) as model:
            for count in (1, 37):
                found = model(**{key: x[:count] for key, x in inputs.items()})
                np.testing.assert_allclose(found, result[:count], atol=1e-5 * abs(result).max())


def test_gradients_pass_through_splitting_and_padding(path):
    module = nn.Linear(3, 2)
    ferrule.export(module, X[:2], path, iterations=2)
    model, weights, found = ferrule.load(path), np.ones((11, 2)), np.zeros((11, 3))
    arrays = descriptor(X), 1, descriptor(weights), 1, descriptor(found), 1
    check(lib.ferrule_model_gradient(model._handle[0], *arrays))
    np.testing.assert_allclose(found, weights @ module.weight.detach().numpy(), 1e-6)


class Mixed(nn.Module):
    def forward(self, data: Dict[str, Tensor], table, dt: float, unused: Optional[Tensor] = None):
        picked = data["x"].gather(1, data["index"])
        return {"y": picked * dt + table.sum(), "largest": data["x"].argmax(1)}


def test_dicts_integers_numbers_and_shared_inputs(path):
    index, table = np.arange(11).reshape(11, 1) % 3, np.float32([1, 2])
    examples = {"dt": 0.5, "table": table, "x": X[:4], "index": index[:4]}
    assert ferrule.export(Mixed(), examples, path, iterations=2).coupling == ""
    found = ferrule.load(path)(x=X, index=index, table=table * 2, dt=0.25)
    np.testing.assert_allclose(found["y"], np.take_along_axis(X, index, 1) * 0.25 + 6, 1e-6)
    assert found["largest"].dtype == np.int32 and np.array_equal(found["largest"], X.argmax(1))


class Steered(nn.Module):
    def forward(self, x, limit: float):
        return x - x.mean(0) if limit > 100 else x


def test_control_flow_is_kept_and_forbids_splitting(path):
    assert "may steer" in ferrule.export(Steered(), (X[:4], 1.0), path).coupling
    np.testing.assert_allclose(ferrule.load(path)(X[:4], 200.0), X[:4] - X[:4].mean(0), atol=1e-6)


class Unscriptable(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = lambda x: function(self, x)

    def forward(self, *inputs):
        return self.function(*inputs)


def test_code_that_cannot_be_scripted_is_traced_if_that_is_faithful(path):
    wide = torch.ones(3, 2, dtype=torch.float64)
    ferrule.export(Unscriptable(lambda self, x: x @ wide), X[:4].astype(float), path)
    np.testing.assert_allclose(ferrule.load(path)(X), X @ np.ones((3, 2)), 1e-6)
    before = path.read_bytes()
    with pytest.raises(ferrule.Error, match="neither scripted nor traced"):
        ferrule.export(Unscriptable(lambda self, x: x if x.sum() > 0 else -x), X[:4], path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("mode", "period", "result"),
    [("final", 1, [6, 7]), ("sum", 1, [12, 16]), ("every_n", 2, [2, 3, 6, 7])],
)
def test_output_modes_fold_the_iterations(path, mode, period, result):
    schedule = {"iterations": 4, "replicas": 2, "output_mode": mode, "output_period": period}
    ferrule.export(nn.ReLU(), np.float32([1]), path, **schedule)
    assert ferrule.load(path)(np.arange(8.0)).tolist() == result
    with pytest.raises(ferrule.Error, match="not per row"):
        ferrule.load(path)(np.arange(16.0))


class Total(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.total += x.sum()
        return self.total


def test_exporting_does_not_advance_state_and_scalars_become_vectors(path, tmp_path):
    module = Total()
    assert ferrule.export(module, np.ones(2), path, iterations=3).coupling == "it has state"
    model = ferrule.load(path)
    assert model(np.ones(6)).tolist() == [2, 4, 6] and module.total == 0
    model.save_state(tmp_path / "state")
    model = ferrule.load(path)
    model.restore_state(tmp_path / "state")
    assert attribute(model, "total") == model.call("save")["total"] == 6


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def test_a_seed_is_recorded(path):
    ferrule.export(Noisy(), X[:2], path, seed=5)
    noise = torch.randn(2, 3, generator=torch.Generator().manual_seed(5)).numpy()
    assert np.array_equal(ferrule.load(path)(X[:2]), X[:2] + noise)
    quiet = nn.Sequential(nn.Linear(3, 2), nn.Dropout())
    assert ferrule.export(quiet, X[:2], path, seed=5).coupling == ""


def test_several_models_share_a_file(path):
    modules = {"u": nn.Linear(3, 2), "v": nn.Linear(3, 2)}
    for name, module in modules.items():
        ferrule.export(module, X[:4], path, name=name, append=True, compress=True)
    for name, module in modules.items():
        np.testing.assert_allclose(ferrule.load(path, name=name)(X), expected(module, X), atol=1e-6)
    with pytest.raises(ferrule.Error, match="several models"):
        ferrule.load(path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"iterations": 0}, "iterations is 0"),
        ({"output_mode": "last"}, 'no output mode "last"'),
        ({"target": "gpu"}, 'no target "gpu"'),
        ({"target": "ipu"}, "needs PopTorch"),
        ({"opaque": {"ferrule.bundle": b""}}, "reserved"),
        ({"examples": X[:, :2]}, "the model failed"),
        ({"examples": (X, X)}, "1 too many"),
        ({"model": len}, "cannot be exported"),
    ],
)
def test_bad_arguments_write_nothing(path, arguments, message):
    with pytest.raises(ferrule.Error, match=message):
        ferrule.export(**{"model": nn.Linear(3, 2), "examples": X, "path": path, **arguments})
    assert not list(path.parent.iterdir())


def test_the_commands_export_and_inspect(path, tmp_path, capsys):
    torch.jit.script(nn.Linear(3, 2)).save(tmp_path / "m.pt", _extra_files={"units": "K"})
    (tmp_path / "net.py").write_text(
        "from torch import nn\ndef make():\n    return nn.Linear(3, 2)\n"
    )
    np.savez(tmp_path / "in.npz", x=X[:4])
    for model in ("net.py:make", "m.pt"):
        words = [
            tmp_path / model,
            tmp_path / "in.npz",
            "-o",
            path,
            "--iterations=3",
            "--replicas=2",
        ]
        assert main(["export", *map(str, words)]) == 0
        assert "any batch, 24 rows at a time" in capsys.readouterr().out
    assert ferrule.load(path).metadata("units") == b"K"
    assert main(["inspect", "--json", str(path)]) == 0
    report = json.loads(capsys.readouterr().out)
    assert [blob["name"] for blob in report["blobs"]] == ["m", "m", "bias", "weight", "units"]
    (described,) = report["metadata"]
    assert [program["role"] for program in described["programs"]] == ["load", "main", "save"]
    assert described["anchors"][0]["shape"] == [2, 4, 3]
    assert main(["inspect", str(path)]) == 0
    assert "name=input, type=INPUT, dtype=F32, shape=[2, 4, 3]" in capsys.readouterr().out
