"""ONNX models whose files are links, as in a run's folder."""

import os

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import ferrule
from ferrule._engines import onnx_weights

X = np.ones((1, 3), "float32")


@pytest.fixture
def store(tmp_path):
    """With a model that computes 2 x + 1."""
    x, y = (helper.make_tensor_value_info(name, 1, ["n", 3]) for name in "xy")
    weights = {"w": 2 * np.eye(3, dtype="float32"), "b": np.ones(3, "float32")}
    tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph([helper.make_node("Gemm", "xwb", "y")], "g", [x], [y], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)
    (tmp_path / "store").mkdir()
    path = tmp_path / "store" / "net.onnx"
    onnx.save(model, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path.parent


@pytest.mark.parametrize("engine", ["native", "onnx"])
@pytest.mark.parametrize(("link", "prefix"), [(os.symlink, ""), (os.symlink, "x"), (os.link, "")])
def test_links_to_a_model_and_its_weights_run(store, tmp_path, engine, link, prefix):
    for name in ("net.onnx", "weights"):
        link((store / name).rename(store / (prefix + name)), tmp_path / name)
    assert ferrule.load(tmp_path / "net.onnx", engine=engine)(X).tolist() == [[3] * 3]


def test_weights_that_lead_elsewhere_are_refused(store, tmp_path):
    (store / "weights").rename(tmp_path / "private")
    (store / "weights").symlink_to(tmp_path / "private")
    path = store / "net.onnx"
    with pytest.raises(ferrule.Error, match="private"):
        ferrule.load(path)
    with pytest.raises(ferrule.Error, match="outside the folder"):
        onnx_weights.read_into(onnx.load(path, load_external_data=False), path)


def test_truncated_weights_are_refused(store):
    os.truncate(store / "weights", 40)
    path = store / "net.onnx"
    with pytest.raises(ferrule.Error, match='ends before "b"'):
        onnx_weights.read_into(onnx.load(path, load_external_data=False), path)
