"""Trees as scikit-learn, XGBoost and LightGBM convert them, against the makers' own predictions."""

import sys

import numpy as np
import pytest

import ferrule
from support.programs import run

pytestmark = pytest.mark.slow

MAKE = """
import itertools, sys

import lightgbm, numpy as np, onnxmltools, skl2onnx, xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn import ensemble, tree

draw = np.random.default_rng(0)
x, fresh = draw.normal(size=(2, 600, 6)).astype("float32")
x[:, 5], fresh[:, 5] = draw.integers(0, 12, (2, 600))
y = np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + np.isin(x[:, 5], (1, 4, 7))
gappy, fresh_gappy = (np.where(draw.random(a.shape) < 0.1, np.nan, a) for a in (x, fresh))
targets = {"reals": y, "two": (y > 0) * 1, "three": np.digitize(y, [-0.5, 0.8])}
makers = {
    "DecisionTree": tree, "RandomForest": ensemble, "ExtraTrees": ensemble,
    "GradientBoosting": ensemble, "HistGradientBoosting": ensemble,
    "XGB": xgboost, "LGBM": lightgbm,
}
for name, target in itertools.product(makers, targets):
    model = getattr(makers[name], name + ("Regressor" if target == "reals" else "Classifier"))
    model, types = model(random_state=0), [("x", FloatTensorType([None, 6]))]
    seen, new = (gappy, fresh_gappy) if name[:3] in ("XGB", "LGB", "His") else (x, fresh)
    model.fit(seen, targets[target], **({"categorical_feature": [5]} if name == "LGBM" else {}))
    convert = {"XGB": onnxmltools.convert_xgboost, "LGBM": onnxmltools.convert_lightgbm}.get(name)
    converted = convert(model, initial_types=types) if convert else skl2onnx.to_onnx(model, x[:1])
    with open(f"{sys.argv[1]}/{name}-{target}.onnx", "wb") as file:
        file.write(converted.SerializeToString())
    scores = model.predict(new) if target == "reals" else model.predict_proba(new)
    np.savez(f"{sys.argv[1]}/{name}-{target}.npz", x=new, scores=scores, labels=model.predict(new))
"""
MAKERS = "DecisionTree RandomForest ExtraTrees GradientBoosting HistGradientBoosting XGB LGBM"
PACKAGES = ["scikit-learn", "skl2onnx", "onnxmltools", "xgboost-cpu", "lightgbm", "packaging"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("makers")
    run([sys.executable, "-m", "venv", folder])
    run([folder / "bin/python", "-m", "pip", "install", "--quiet", *PACKAGES])
    run([folder / "bin/python", "-c", MAKE, folder])
    return folder


@pytest.mark.parametrize("target", ["reals", "two", "three"])
@pytest.mark.parametrize("maker", MAKERS.split())
def test_a_converted_model_gives_its_makers_predictions(maker, target, made):
    expected = np.load(made / f"{maker}-{target}.npz")
    found = ferrule.load(made / f"{maker}-{target}.onnx", engine="native")(expected["x"])
    labels, scores = (None, found[:, 0]) if target == "reals" else found.values()
    np.testing.assert_allclose(scores, expected["scores"], atol=2e-5)
    if labels is not None:
        is_clear = np.diff(np.sort(expected["scores"])[:, -2:])[:, 0] > 1e-4
        np.testing.assert_array_equal(labels[is_clear], expected["labels"][is_clear])
