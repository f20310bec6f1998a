"""The IPU engine, against the double of the Poplar SDK. None of this has met hardware."""

import json
from typing import Dict

import numpy as np
import pytest
import torch

import ferrule
from ferrule import popef
from ferrule._base.source import Source
from ferrule._cli import main
from ferrule._engines.options import Options
from ferrule._model.loaded import LoadedModel
from ferrule.capi import ffi, lib
from ferrule.popef._fields import to_json
from native.calls import forward
from support.popef_files import read

X = np.arange(300, dtype="float32").reshape(100, 3)
ROWS = ("F32", [2, 3])
DOUBLES = "def step(state, x):\n return [2 * x]"
SUMS = "def step(state, x):\n state['sum'] = state.get('sum', 0) + x\n return [state['sum']]"


@pytest.fixture
def compiled(sdk, tmp_path):
    def compiled(code=DOUBLES, inputs=(ROWS,), outputs=(ROWS,), name="m.popef", **settings):
        return sdk.compile(str(tmp_path / name), code, inputs, outputs, **settings)

    return compiled


@pytest.mark.parametrize("counts_iterations", [False, True])
@pytest.mark.parametrize("replicas", [1, 2])
def test_any_batch_is_split_into_asynchronous_calls(sdk, compiled, replicas, counts_iterations):
    code = "def step(state, a, b):\n return a - b[:, None], b"
    ports = [ROWS, ("S32", [2])]
    path = compiled(
        code, ports, ports, iterations=3, replicas=replicas, counts_iterations=counts_iterations
    )
    with ferrule.load(path) as model:
        assert (model.engine, model.device) == ("ipu", "ipu")
        for count in (100, 12, 1, 0):
            a, b = X[:count].astype("float64"), np.arange(count)
            for found in model(a, b), model(**{"input/1": b, "input": a}):
                assert np.array_equal(found["Op:0/0"], a - b[:, None])
                assert np.array_equal(found["Op:0/1"], b)
        with pytest.raises(ferrule.Error, match="does not fit"):
            model(X[:1], np.array([2**40]))
        with pytest.raises(ferrule.Error, match=r"batches of \[2, 3\]"):
            model(X[:2], np.arange(3))
    assert 1 < sdk.log["most_in_flight"] <= 4


def test_contiguous_rows_are_borrowed(sdk, compiled):
    with ferrule.load(compiled(opaque={"fpef.rows": b"independent"})) as model:
        assert np.array_equal(model(X[:5]), 2 * X[:5])
        assert sdk.log["addresses"][:2] == [X.ctypes.data, X[2:].ctypes.data]
        assert len(sdk.log["addresses"]) == 3
        assert np.array_equal(model(X[::-3]), 2 * X[::-3])


@pytest.mark.parametrize(
    ("code", "settings", "reason"),
    [
        ("def step(state, x):\n return [x - x.mean(0)]", {}, "with other rows"),
        ("def step(state, x):\n return [x / max(1, abs(x).max() / 100)]", {}, "with other rows"),
        ("def step(state, x):\n return [x + [[0], [1]]]", {}, "its place"),
        ("def step(state, x):\n return [x.sum()]", {"outputs": [("F32", [])]}, "not per row"),
        (DOUBLES, {"final": True}, "not per row"),
        (DOUBLES, {"inference": False}, "it has state"),
        (DOUBLES, {"opaque": {"fpef.rows": b"it is a mesh"}}, "it is a mesh"),
        (SUMS, {}, "it has state"),
        (SUMS, {"saves_weights": False}, "it has state"),
    ],
)
def test_other_models_need_the_exact_shape(compiled, code, settings, reason):
    namespace, state = {}, {}
    exec(code, namespace)
    steps = [namespace["step"](state, part)[0] for part in (X[:2], X[2:4])]
    expected = np.concatenate([np.atleast_1d(step) for step in steps[settings.get("final", 0) :]])
    with ferrule.load(compiled(code, iterations=2, **settings)) as model:
        with pytest.raises(ferrule.Error, match=rf"exactly \[4, 3\].*{reason}"):
            model(X[:8])
        assert np.array_equal(model(X[:4]), expected)


def test_state_on_the_device_can_be_reset_but_not_saved(compiled, tmp_path):
    with ferrule.load(compiled(SUMS)) as model:
        assert [model(X[:2])[1, 0] for _ in range(2)] == [3, 6]
        with pytest.raises(ferrule.Error, match="no documented call that reads it"):
            model.save_state(tmp_path / "state")
        model.reset_state()
        assert model(X[:2])[1, 0] == 3
    with ferrule.load(compiled()) as model:
        model(X)
        model.save_state(tmp_path / "state")
        model.restore_state(tmp_path / "state")
        assert np.array_equal(model(X), 2 * X)


def test_state_that_a_late_test_has_advanced_is_not_used(compiled):
    with ferrule.load(compiled(SUMS, saves_weights=False)) as model:
        model(X[:2])
        with pytest.raises(ferrule.Error, match="it has state"):
            model(X)
        with pytest.raises(ferrule.Error, match="Call reset_state"):
            model(X[:2])
        model.reset_state()
        assert np.array_equal(model(X[:2]), X[:2])


def test_the_wait_is_bounded_and_release_frees_the_ipu(sdk, compiled, monkeypatch):
    path = compiled()
    monkeypatch.setenv("FERRULE_IPU_TIMEOUT", "7")
    with ferrule.load(path), pytest.raises(
        ferrule.Error, match="no IPU became free in 7"
    ) as caught:
        ferrule.load(path)
    assert caught.value.status == ferrule.Status.DEVICE and not sdk.runners
    monkeypatch.setenv("FERRULE_IPU_TIMEOUT", "inf")
    with pytest.raises(ferrule.Error, match="FERRULE_IPU_TIMEOUT"):
        ferrule.load(path)


def test_a_failure_of_the_sdk_is_a_status_and_leaves_nothing_in_flight(sdk, compiled):
    code = (
        "def step(state, x):\n assert x[0, 0] != 12, 'stream timeout'\n"
        " return [x[:1] if x[0, 0] == 3 else x]"
    )
    with ferrule.load(compiled(code, opaque={"fpef.rows": b"independent"})) as model:
        for inputs, message in (X, "stream timeout"), (X[1:3], "returned 12 bytes"):
            with pytest.raises(ferrule.Error, match=message) as caught:
                model(inputs)
            assert (caught.value.status, sdk.log["in_flight"]) == (ferrule.Status.DEVICE, 0)
        assert np.array_equal(model(X[:3]), X[:3])
    assert not sdk.runners


def test_graphcore_files_are_read_and_inspected_through_the_sdk(compiled, capsys):
    path = compiled(name="no_extension", replicas=2, opaque={"units": b"K"})
    model = popef.Model(read(path))
    assert model.metadata.anchors()[0].tensorInfo() == popef.TensorInfo(shape=[2, 2, 3])
    assert model.tensors[0].data().tolist() == [1, 2]
    assert main(["inspect", "--json", path]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["format"] == "popef"
    assert [blob["name"] for blob in report["blobs"]] == [
        "1234",
        "1234",
        "weight",
        "poptorch",
        "units",
    ]
    with ferrule.load(path, device="ipu") as loaded:
        assert (loaded.metadata("units"), loaded.metadata("replicationFactor")) == (b"K", b"2")
    with pytest.raises(ferrule.Error, match="no TorchScript twin"):
        ferrule.load(path, device="cpu")


def test_content_stands_in_for_the_file(compiled):
    with open(compiled(), "rb") as file:
        model = LoadedModel(Source("absent.popef", file.read()), Options())
    assert np.array_equal(model.run("forward", [(None, X)])["Op:0/0"], 2 * X)
    model.engine.close()


class Keyed(torch.nn.Module):
    def forward(self, data: Dict[str, torch.Tensor]):
        return {"z": data["u"] - data["t"], "a": data["u"] * 2}


def test_an_export_for_the_ipu_also_runs_on_the_cpu(sdk, tmp_path):
    path = tmp_path / "m.popef"
    ferrule.export(Keyed(), {"u": X[:2], "t": X[:2]}, path, target="ipu", iterations=2, replicas=2)
    for device, engine in (None, "ipu"), ("cpu", "native"):
        with ferrule.load(path, device=device) as model:
            found = model(t=X, u=3 * X)
            assert model.engine == engine and list(found) == ["z", "a"]
            assert np.array_equal(found["z"], 2 * X) and np.array_equal(found["a"], 6 * X)
    before = path.read_bytes()
    with pytest.raises(ferrule.Error, match=r"export from the nn\.Module"):
        ferrule.export(torch.jit.script(torch.nn.ReLU()), X, path, target="ipu")
    assert path.read_bytes() == before


class Awkward(torch.nn.Module):
    """More than ten results, in no order of their names, with a repeat, an input and a constant."""

    def forward(self, x):
        twice = torch.tanh(x)
        return [twice, x + 10, twice, torch.full((2, 3), 7.0), x] + [x * k for k in range(2, 9)]


def test_results_keep_their_order_whatever_popart_calls_them(sdk, tmp_path):
    ferrule.export(Awkward(), X[:2], tmp_path / "m.popef", target="ipu")
    with ferrule.load(tmp_path / "m.popef") as model:
        for x in X[:2], np.full((2, 3), np.nan, "float32"):
            found = model(x)
            found = list(found.values()) if isinstance(found, dict) else found
            np.testing.assert_array_equal(found, torch.stack(Awkward()(torch.tensor(x))))


@pytest.mark.parametrize("columns", [1, 3])
def test_an_earlier_export_is_matched_by_shape_or_refused(compiled, tmp_path, columns):
    class Two(torch.nn.Module):
        def forward(self, x):
            return torch.tanh(x), x[:, :columns] + 10

    ferrule.export(torch.jit.trace(Two(), torch.tensor(X[:2])), X[:2], tmp_path / "twin.fpef")
    twin = json.dumps(to_json(popef.Model(read(tmp_path / "twin.fpef")).metadata)).encode()
    code = f"def step(state, x):\n return np.tanh(x), x[:, :{columns}] + 10"
    outputs, names = [ROWS, ("F32", [2, columns])], ["Tanh:0", "Add:0"]
    path = compiled(code, outputs=outputs, returned=names, opaque={"fpef.metadata": twin})
    if columns == 3:
        with pytest.raises(ferrule.Error, match="Export the model again"):
            ferrule.load(path)
        return
    with ferrule.load(path) as model:
        found = model(X[:2])
        first, second = found.values() if isinstance(found, dict) else found
        assert np.array_equal(first, np.tanh(X[:2])) and np.array_equal(second, X[:2, :1] + 10)


def test_results_of_one_shape_in_a_foreign_file_need_their_keys(compiled):
    code = "def step(state, x):\n return np.tanh(x), x + 10"
    with ferrule.load(compiled(code, outputs=[ROWS, ROWS], returned=["Tanh:0", "Add:0"])) as model:
        assert np.array_equal(model(X[:2])["Add:0"], X[:2] + 10)
        outputs = [np.empty_like(X[:2]) for _ in range(2)]
        with pytest.raises(ferrule.Error, match="the key of its result"):
            forward(model, [X[:2]], outputs)


@pytest.mark.parametrize(
    ("present", "asked", "built"), [(21, None, 21), (None, None, 2), (2, 21, 21)]
)
def test_an_export_is_for_the_ipu_that_is_present(sdk, tmp_path, present, asked, built):
    sdk.log["version"] = present
    ferrule.export(torch.nn.ReLU(), X[:2], tmp_path / "m.popef", target="ipu", ipu_version=asked)
    sdk.log["version"] = built
    with ferrule.load(tmp_path / "m.popef") as model:
        assert np.array_equal(model(X), X)


def test_the_ipus_of_a_pod_are_counted(sdk):
    count = ffi.new("int32_t *")
    assert (lib.ferrule_ipu_count(count), count[0]) == (0, 4)


def test_the_hardware_check_passes_on_the_double(sdk, capsys):
    assert main(["ipu-check", "--replicas", "2"]) == 0, capsys.readouterr().out
    assert capsys.readouterr().out.count("agree with torch") == 7


def test_without_the_sdk_there_is_no_ipu(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FERRULE_IPU_COUNT", "4")
    count = ffi.new("int32_t *", -1)
    assert (lib.ferrule_ipu_count(count), count[0]) == (0, 0)
    (tmp_path / "m.popef").write_bytes(bytes(range(100)))
    with pytest.raises(ferrule.Error, match="source its enable script"):
        ferrule.load(tmp_path / "m.popef")
    assert main(["ipu-check"]) == 1
    assert "needs PopTorch" in capsys.readouterr().out
