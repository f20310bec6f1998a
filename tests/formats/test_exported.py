import contextlib
import io
import json
import pickle
import sys
import zipfile

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule.capi import lib
from support.models import Decrement, dense
from support.programs import run


class Structured(nn.Module):
    def forward(self, x, data, times: int, *, shift):
        return {"y": x * times + data["a"].cumsum(0) - data["b"] + shift}


def test_dicts_constants_and_keywords_are_matched(export, tmp_path):
    ones = [torch.ones(4, 2) for _ in range(4)]
    export(
        Structured(), tmp_path / "net.pt2", ones[0], dict(a=ones[1], b=ones[2]), 3, shift=ones[3]
    )
    net, x = ferrule.load(tmp_path / "net.pt2"), np.ones((2, 2))
    expected = [[3 + 2 - 4 + 8] * 2, [3 + 4 - 4 + 8] * 2]
    assert net(x, {"b": 4 * x, "a": 2 * x, "unused": x}, shift=8 * x)["y"].tolist() == expected
    assert net(x, 2 * x, 4 * x, 3, 8 * x)["y"].tolist() == expected
    assert net.metadata("units") == b"K/s"
    for wrong in ((x, x, x, 5, x), (x, x[:1], x, 3, x)):
        with pytest.raises(ferrule.Error, match="Guard failed"):
            net(*wrong)
    with pytest.raises(ferrule.Error, match='"b"'):
        net(x, a=x, shift=x)


class Accumulates(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.view(1, 2).add_(x.sum(0))
        return self.total


def test_state_is_found_and_inputs_are_protected(export, tmp_path):
    export(Decrement(), tmp_path / "decrement.pt2", torch.ones(4, 2))
    export(Accumulates(), tmp_path / "sum.pt2", torch.ones(4, 2))
    x = np.ones((3, 2), "float32")
    assert not ferrule.load(tmp_path / "decrement.pt2", engine="torch")(x).any() and x.all()
    net = ferrule.load(tmp_path / "sum.pt2")
    assert [net(x)[0], net(x)[0]] == [3, 6]
    assert lib.ferrule_model_reset_state(net._handle[0]) == 0
    assert net(x)[0] == 3


class Marker:
    """Unpickles to example inputs, and makes a file on the way."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def _saved(value):
    buffer = io.BytesIO()
    torch.save(value, buffer)
    return buffer.getvalue()


def _in_example_inputs(members, marker):
    members["net/data/sample_inputs/model.pt"] = _saved(((torch.ones(4, 3), marker), {}))


def _in_weights(members, marker):
    name = "net/data/weights/model_weights_config.json"
    config = json.loads(members[name])
    config["config"]["0.bias"]["use_pickle"] = True
    members[name] = json.dumps(config)
    members["net/data/weights/" + config["config"]["0.bias"]["path_name"]] = _saved(marker)


def _in_constants(members, marker):
    entry = {
        "path_name": "opaque_obj_0",
        "is_param": False,
        "use_pickle": True,
        "tensor_meta": None,
    }
    members["net/data/constants/model_constants_config.json"] = json.dumps({"config": {"c": entry}})
    members["net/data/constants/opaque_obj_0"] = pickle.dumps(marker)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("plant", [_in_example_inputs, _in_weights, _in_constants])
def test_nothing_is_unpickled_without_permission(export, tmp_path, plant):
    path, evidence = tmp_path / "net.pt2", tmp_path / "unpickled"
    export(dense(), path, torch.ones(4, 3))
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    plant(members, Marker(evidence))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    with pytest.raises(ferrule.Error, match="allow_pickle"):
        ferrule.load(path)
    assert not evidence.exists()
    # The planted object is no part of a working model, so only the unpickling itself is checked.
    with contextlib.suppress(ferrule.Error):
        ferrule.load(path, allow_pickle=True)
    assert evidence.exists()


def as_if_saved_on_a_gpu(content):
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            if name.endswith(".json"):
                data = data.replace(b'"type": "cpu", "index": null', b'"type": "cuda", "index": 0')
            elif name.endswith(".pkl"):
                data = data.replace(b"X\3\0\0\0cpu", b"X\6\0\0\0cuda:0")
            new.writestr(name, as_if_saved_on_a_gpu(data) if name.endswith(".pt") else data)
    return result.getvalue()


class NamesItsDevice(nn.Linear):
    def forward(self, x):
        return super().forward(x) + torch.ones(2, device=x.device)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_program_from_a_gpu_runs_on_the_cpu(engine, tmp_path):
    module, x, file = NamesItsDevice(3, 2), torch.rand(4, 3), io.BytesIO()
    torch.export.save(torch.export.export(module, (x,)), file)
    (tmp_path / "net.pt2").write_bytes(as_if_saved_on_a_gpu(file.getvalue()))
    found = ferrule.load(tmp_path / "net.pt2", device="cpu", engine=engine)(x.numpy())
    np.testing.assert_allclose(found, module(x).detach(), atol=1e-6)


def test_shapes_that_passed_before_excuse_no_others(tmp_path):
    class Pair(torch.nn.Module):
        def forward(self, x, y):
            return {"sum": x + y}

    rows = torch.export.Dim("rows", max=8)
    examples = torch.ones(4), torch.ones(4)
    program = torch.export.export(Pair(), examples, dynamic_shapes=({0: rows}, {0: rows}))
    torch.export.save(program, tmp_path / "pair.pt2")
    model = ferrule.load(tmp_path / "pair.pt2", engine="torch")
    for step in range(3):
        x = np.full(4, step, "float32")
        assert model(x, x)["sum"].tolist() == [2 * step] * 4
        with pytest.raises(ferrule.Error):
            model(x, x[:1])


def test_a_bundle_answers_for_a_programs_buffers_without_torch(tmp_path):
    module = nn.Linear(3, 2)
    module.register_buffer("mean", torch.tensor([1.0, 2.0, 3.0]))
    ferrule.compile(module, torch.ones(4, 3), tmp_path / "net.fpef")
    code = "import sys, ferrule; print(ferrule.load('net.fpef').attribute('mean'), *sys.modules)"
    printed = run([sys.executable, "-c", code], cwd=tmp_path).stdout
    assert printed.startswith("[1. 2. 3.]") and "torch" not in printed.split()
