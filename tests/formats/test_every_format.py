"""One network, saved in every format."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import ferrule
from ferrule._cli import main
from support.programs import run

HERE = Path(__file__).parent
FACTORIES = f"python:{HERE / 'factories.py'}"
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

X = np.sin(np.arange(1.0, 31)).reshape(10, 3)[::2]


@pytest.fixture(scope="module")
def network():
    return runpy.run_path(str(HERE / "factories.py"))["module"]()


@pytest.fixture(scope="module")
def folder(network, export, tmp_path_factory):
    """The files have no extension: only their content tells them apart."""
    folder, example = tmp_path_factory.mktemp("formats"), torch.ones(4, 3)
    torch.jit.script(network).save(folder / "script")
    program = export(network, folder / "export.pt2", example)
    torch._inductor.aoti_compile_and_package(program, package_path=str(folder / "aoti.pt2"))
    for path in folder.glob("*.pt2"):
        path.rename(path.with_suffix(""))
    axes = {"x": {0: "batch"}, "y": {0: "batch"}}
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": axes}
    torch.onnx.export(network, (example,), folder / "onnx", dynamo=False, **names)
    model = onnx.load_model_from_string((folder / "onnx").read_bytes())
    onnx.helper.set_model_props(model, {"units": "K/s"})
    onnx.save_model(
        model, folder / "onnx", "protobuf", save_as_external_data=True, size_threshold=0
    )
    assert main(["compile", str(folder / "export"), "-o", str(folder / "bundle")]) == 0
    return folder


def test_one_fortran_program_gets_the_same_numbers_from_each(build, network, folder, tmp_path):
    engines = {
        folder / "script": "native",
        folder / "export": "native",
        folder / "bundle": "native",
        folder / "aoti": "inductor",
        folder / "onnx": "native",
        f"{FACTORIES}:module": "torch",
        f"{FACTORIES}:function": "python",
        "python:factories:Estimator": "python",
    }
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=execve,connect",
        "-o",
        tmp_path / "trace",
    ]
    done = run([*trace, build(HERE / "any_format.f90").path, *engines], env={"PYTHONPATH": HERE})
    rows = [line.split() for line in done.stdout.splitlines()]
    assert [row[0] for row in rows] == list(engines.values()) and done.stderr == ""
    expected = network(torch.tensor(X).float()).detach().flatten()
    for row in rows:
        np.testing.assert_allclose(np.array(row[1:], float), expected, atol=2e-6)
    calls = (tmp_path / "trace").read_text()
    assert calls.count("execve(") == 1 and "AF_INET" not in calls


def test_a_function_that_gives_no_result_or_a_wrong_one_is_an_error(build):
    faults = {
        "returns_nothing": "returned NoneType",
        "returns_one_row": "(2, 5), but the result has (2)",
        "raises": "SystemExit: no more",
    }
    done = build(HERE / "any_format.f90").run(*(f"{FACTORIES}:{name}" for name in faults))
    lines = done.stdout.splitlines()
    assert len(lines) == len(faults)
    for line, words in zip(lines, faults.values()):
        assert line.startswith("failed 10 ") and words in line


@pytest.mark.parametrize(("name", "engine"), [("export", "torch"), ("aoti", None), ("onnx", None)])
def test_any_batch_runs_and_other_inputs_are_refused(network, folder, name, engine, capfd):
    net = ferrule.load(folder / name, engine=engine)
    for rows in (0, 1, 5):
        expected = network(torch.tensor(X[:rows]).float()).detach()
        np.testing.assert_allclose(net(X[:rows]), expected, atol=2e-6)
    for wrong in (X.T, X[0], X[:, :, None]):
        with pytest.raises(ferrule.Error, match=r"takes \w+: float32\[\w+, 3\]"):
            net(wrong)
    with pytest.raises(ferrule.Error, match="is int64"):
        net(X.astype("int64"))
    with pytest.raises(ferrule.Error, match="only forward"):
        net.call("backward", X)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["export", "aoti"])
def test_a_batch_beyond_the_exported_range_is_refused(folder, name):
    with pytest.raises(ferrule.Error, match="1000"):
        ferrule.load(folder / name)(np.ones((1001, 3)))


@pytest.mark.parametrize("name", ["export", "aoti", "onnx"])
def test_a_missing_device_a_wrong_engine_and_damage_are_errors(folder, name, tmp_path):
    with pytest.raises(ferrule.Error, match="cuda:99"):
        ferrule.load(folder / name, device="cuda:99")
    with pytest.raises(ferrule.Error, match="ipu engine cannot run"):
        ferrule.load(folder / name, engine="ipu")
    content = (folder / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(ferrule.Error, match="truncated"):
        ferrule.load(tmp_path / name)


def test_inspect_needs_neither_torch_nor_onnx_runtime(folder):
    script = """
import sys
from ferrule._cli import main
sys.modules["torch"] = sys.modules["onnxruntime"] = None
for name in ("export", "aoti", "onnx"):
    main(["inspect", "--json", name])
    print("---")
main(["inspect", "--load", "onnx"])
"""
    done = run([sys.executable, "-c", script], cwd=folder)
    export, aoti, onnx_file = map(json.loads, done.stdout.split("---")[:3])
    assert export["signatures"] == ["model(input: float32[dynamic, 3])"]
    assert aoti["format"] == "aotinductor" and aoti["signatures"][0].endswith(", 3])")
    assert onnx_file["signatures"] == ["forward(x: float32[batch, 3]) -> y: float32[batch, 2]"]
    assert export["metadata"] == onnx_file["metadata"] == {"units": "K/s"}
    assert f"{sys.executable} -m pip install onnxruntime" in done.stderr
