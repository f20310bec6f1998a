"""Other frameworks' files are named for what they are, and ONNX files from them run."""

import bz2
import gzip
import io
import pickle
import sys
import zipfile
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from support.programs import run

HDF5 = b"\x89HDF\r\n\x1a\n" + bytes(800)
SKLEARN = b"\x80\x04\x95" + bytes(8) + b"\x8c\x1asklearn.linear_model._base"


def zipped(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return file.getvalue()


# The starts of such files. The slow tests have the frameworks themselves write whole ones.
FILES = [
    (HDF5 + b"keras_version\0model_config", "keras.models.load_model"),
    (HDF5 + b"vars\0layers\0", "load_weights"),
    (HDF5 + b"_NCProperties", "netCDF-4"),
    (HDF5, "an HDF5 file"),
    (b"CDF\x01" + bytes(20), "a netCDF file"),
    (zipped("metadata.json", "config.json", "model.weights.h5"), "keras.models.load_model"),
    (b"\x1c\0\0\0TFL3" + bytes(20), "--tflite"),
    (b"\x08\x01\x12\xbe\xb0\x01\n\xca\x0e", "--saved-model"),
    (b'{"learner":{"attributes":{}', "convert_xgboost"),
    (b"{L\0\0\0\0\0\0\0\x07learner{L", "convert_xgboost"),
    (SKLEARN, "skl2onnx.to_onnx"),
    (zlib.compress(SKLEARN), "skl2onnx.to_onnx"),
    (pickle.dumps([1]), "a Python pickle"),
    (gzip.compress(zipped("net/data.pkl")), "gunzip"),
    (bz2.compress(b"PK"), "bunzip2"),
    (zipped("x.npy"), "an .npz file"),
    (zipped("net.pt"), 'a zip archive that holds "net.pt"'),
    (b'\x40\0\0\0\0\0\0\0{"weight":{', "safetensors"),
    (b"<!DOCTYPE html>", "a web page"),
    (b"a,b\n1,2\n", "text, such as CSV"),
]


@pytest.mark.parametrize(("content", "words"), FILES, ids=[words for _, words in FILES])
def test_a_file_is_known_by_its_content(tmp_path, content, words):
    (tmp_path / "model").write_bytes(content)
    with pytest.raises(ferrule.Error) as refusal:
        ferrule.load(tmp_path / "model")
    assert words in str(refusal.value) and refusal.value.status == ferrule.Status.FILE


def test_so_is_a_saved_models_folder(tmp_path):
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ferrule.Error, match=f"tf2onnx.convert --saved-model {tmp_path} "):
        ferrule.load(tmp_path)


def model_of(nodes, outputs, weights=()):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 3])
    operators = [helper.make_opsetid("", 15), helper.make_opsetid("ai.onnx.ml", 1)]
    graph = helper.make_graph(nodes, "net", [x], outputs, weights)
    return helper.make_model(graph, ir_version=8, opset_imports=operators)


def save_scaling(path, factor, **options):
    weight = numpy_helper.from_array(np.full((100, 3), factor, "float32"), "w")
    nodes = [
        helper.make_node("ReduceMean", ["w"], ["m"]),
        helper.make_node("Mul", ["x", "m"], ["y"]),
    ]
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, 3])
    onnx.save(model_of(nodes, [y], [weight]), path, **options)


def test_a_classifiers_dicts_become_one_array(tmp_path):
    probability = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    rows = helper.make_sequence_type_proto(
        helper.make_map_type_proto(TensorProto.INT64, probability)
    )
    node = helper.make_node(
        "ZipMap", ["x"], ["p"], domain="ai.onnx.ml", classlabels_int64s=[2, 5, 10]
    )
    onnx.save(model_of([node], [helper.make_value_info("p", rows)]), tmp_path / "net.onnx")
    x = np.random.default_rng(0).random((1000, 3), "float32")
    np.testing.assert_array_equal(ferrule.load(tmp_path / "net.onnx")(x), x, strict=True)


def test_no_message_is_endless(small_models):
    with pytest.raises(ferrule.Error) as refusal:
        ferrule.load(small_models / "keyed.pt")({f"k{n}": np.ones(1) for n in range(3000)})
    assert "and 2960 more" in str(refusal.value) and len(str(refusal.value)) < 1000


def test_an_old_runtime_takes_the_weights_beside_the_model(tmp_path, monkeypatch):
    """Before 1.21 it ignores the setting that names their folder."""
    monkeypatch.setattr(onnxruntime, "__version__", "1.20.1")
    monkeypatch.setattr(onnxruntime.SessionOptions, "add_session_config_entry", lambda *_: None)
    for name, factor in (("ours", 2), ("other", 7)):
        (tmp_path / name).mkdir()
        path = tmp_path / name / "net.onnx"
        save_scaling(path, factor, save_as_external_data=True, location="weights")
    monkeypatch.chdir(tmp_path / "other")
    assert ferrule.load("../ours/net.onnx", engine="onnx")(np.ones((1, 3))).tolist() == [[2] * 3]


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_auto_takes_the_cpu_where_the_gpu_build_has_no_gpu(tmp_path, monkeypatch):
    providers = ["CUDAExecutionProvider", "CPUExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: providers)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    save_scaling(tmp_path / "net.onnx", 2)
    net = ferrule.load(tmp_path / "net.onnx", device="auto")
    assert net.device == "cpu" and net(np.ones((1, 3))).tolist() == [[2] * 3]
    with pytest.raises(ferrule.Error):
        ferrule.load(tmp_path / "net.onnx", device="cuda")


FORKS = """
import os, signal, numpy, ferrule
net = ferrule.load("net.onnx", engine="onnx", threads=2)
if os.fork() == 0:
    signal.alarm(100)
    print(net(numpy.ones((1, 3))).tolist(), flush=True)
    net.release()
    os._exit(0)
print(os.wait()[1])
"""


def test_a_forked_child_runs_and_releases_a_threaded_session(tmp_path):
    save_scaling(tmp_path / "net.onnx", 2)
    assert run([sys.executable, "-c", FORKS], cwd=tmp_path).stdout == "[[2.0, 2.0, 2.0]]\n0\n"
