"""Other frameworks' files, known by content, and the lines that convert each to ONNX.

Each function gives "" for a file that it does not know. The slow tests run these lines.
"""

from __future__ import annotations

import os
import re
import shlex
from typing import Sequence

_OUTPUT = "net.onnx"
_SAVE = f"open({_OUTPUT!r}, 'wb').write(converted.SerializeToString())"
_XGBOOST_TO_ONNX = (
    "from onnxmltools.convert.common.data_types import FloatTensorType",
    "inputs = [('x', FloatTensorType([None, model.num_features()]))]",
    "converted = onnxmltools.convert_xgboost(model, initial_types=inputs)",
    _SAVE,
)


def _recipe(what: str, packages: str, *lines: str, where: str = "Python") -> str:
    indented = "".join(f"\n    {line}" for line in lines)
    return (
        f"this is {what}. Convert it to ONNX, and load that. After `pip install {packages}`, run "
        f"in {where}:{indented}"
    )


def _keras(path: str) -> str:
    return _recipe(
        "a Keras model",
        "keras tensorflow tf2onnx",
        "import keras",
        f"model = keras.models.load_model({path!r}, compile=False)",
        "model(keras.tree.map_structure(lambda x: keras.ops.ones([n or 1 for n in x.shape]), "
        "model.inputs if len(model.inputs) > 1 else model.inputs[0]))",
        f"model.export({_OUTPUT!r}, format='onnx')",
    )


def _tensorflow(what: str, option: str, path: str) -> str:
    line = f"python -m tf2onnx.convert {option} {shlex.quote(path)} --output {_OUTPUT}"
    return _recipe(what, "tensorflow tf2onnx", line, where="a shell")


def _xgboost(*loading: str) -> str:
    return _recipe("an XGBoost model", "xgboost onnxmltools", *loading, *_XGBOOST_TO_ONNX)


def _weights_alone(kind: str) -> str:
    return (
        f"this is {kind} file: data or weights, without a model. Put the weights into a torch "
        "module in Python, and save that with torch.export.save or ferrule.compile:\n"
        "    from xarray import open_dataset\n"
        "    layer.weight.data = torch.tensor(open_dataset(path)['NAME'].values)"
    )


def in_folder(path: str) -> str:
    if any(os.path.exists(os.path.join(path, f"saved_model.{end}")) for end in ("pb", "pbtxt")):
        return _tensorflow("a TensorFlow SavedModel", "--saved-model", path)
    return in_archive(path, os.listdir(path)) if os.access(path, os.R_OK) else ""


def in_archive(path: str, names: Sequence[str]) -> str:
    return _keras(path) if {"config.json", "model.weights.h5"} <= set(names) else ""


def in_pickle(path: str, start: bytes) -> str:
    """By the first package that it names. `start` is only searched."""
    found = re.match(rb"\x80[\x02-\x05].{0,4096}?(sklearn|xgboost|keras)\.", start, re.S)
    if not found:
        return ""
    load = f"model = joblib.load({path!r})  # This runs code from the file."
    if found[1] == b"xgboost":
        booster = "model = model.get_booster() if hasattr(model, 'get_booster') else model"
        return _xgboost("import joblib, onnxmltools", load, booster)
    if found[1] == b"keras":
        export = f"model.export({_OUTPUT!r}, format='onnx')"
        return _recipe("a pickled Keras model", "tensorflow tf2onnx", "import joblib", load, export)
    return _recipe(
        "a scikit-learn model in a joblib or pickle file",
        "skl2onnx",
        "import joblib, numpy, skl2onnx",
        load,
        "converted = skl2onnx.to_onnx(model, numpy.ones((1, model.n_features_in_), 'float32'))",
        _SAVE,
    )


def in_file(path: str, start: bytes) -> str:
    """`start` is its first megabytes."""
    if start.startswith(b"\x89HDF"):
        return _in_hdf5(path, start)
    if re.match(rb"CDF[\x01\x02\x05]", start):
        return _weights_alone("a netCDF")
    if start[4:8] == b"TFL3":
        return _tensorflow("a TensorFlow Lite model", "--tflite", path)
    if is_saved_model(start):
        folder = os.path.dirname(path) or "."
        return _tensorflow("the graph of a TensorFlow SavedModel", "--saved-model", folder)
    is_old_xgboost = start.startswith(b"binf") or re.match(
        rb".{130,300}\0gb(tree|linear)", start, re.S
    )
    if re.match(rb'\s*\{\s*"learner"|\{L\0{7}\x07learner', start) or is_old_xgboost:
        return _xgboost(
            "import onnxmltools, xgboost", f"model = xgboost.Booster(model_file={path!r})"
        )
    if re.match(rb"tree\r?\nversion=", start):
        return (
            "this is a LightGBM model. Convert it with onnxmltools.convert_lightgbm, and load that."
        )
    return in_pickle(path, start)


def is_saved_model(head: bytes) -> bool:
    """Its first fields are those of an ONNX file: a version of 1, then more than a name."""
    return bool(re.match(rb"\x08\x01\x12[\x80-\xff]+[\0-\x7f]\x0a", head))


def _in_hdf5(path: str, start: bytes) -> str:
    if b"model_config" in start:
        return _keras(path)
    if re.search(rb"_NCProperties|_Netcdf4|DIMENSION_LIST", start):
        return _weights_alone("a netCDF-4")
    if b"keras_version" in start or (b"layers\0" in start and b"vars\0" in start):
        return _recipe(
            "a Keras model's weights, without the model",
            "keras tensorflow tf2onnx",
            "model = ...  # Build it as for training.",
            f"model.load_weights({path!r})",
            f"model.export({_OUTPUT!r}, format='onnx')",
        )
    return _weights_alone("an HDF5")
