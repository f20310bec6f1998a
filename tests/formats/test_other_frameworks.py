"""The whole route from Keras 3, scikit-learn and XGBoost: train, convert as told, and call.

The frameworks take 2 GB, so they are installed once and kept in ~/.cache/ferrule-tests.
"""

import shlex
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import ferrule
from support.programs import ferrule_command, run

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
PACKAGES = "tensorflow-cpu keras>=3 tf2onnx scikit-learn skl2onnx xgboost-cpu onnxmltools"
FILES = (
    "keras.keras keras.h5 keras.saved keras.tflite regressor.joblib classifier.joblib trees.ubj "
    "trees.joblib"
)


@pytest.fixture(scope="module")
def python():
    prefix = Path.home() / ".cache" / "ferrule-tests" / "frameworks"
    if not (prefix / "complete").exists():
        run([sys.executable, "-m", "venv", prefix])
        run([prefix / "bin" / "pip", "install", "--no-cache-dir", *PACKAGES.split()])
        (prefix / "complete").touch()
    return prefix / "bin" / "python"


@pytest.fixture(scope="module")
def folder(python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    run([python, HERE / "other_frameworks.py"], cwd=folder)
    np.savetxt(folder / "x.txt", np.load(folder / "x.npy"))
    return folder


def convert_as_told(python, path):
    with pytest.raises(ferrule.Error) as refusal:
        ferrule.load(path)
    first, _, lines = str(refusal.value).partition("\n")
    arguments = shlex.split(lines)[1:] if "a shell" in first else ["-c", textwrap.dedent(lines)]
    (path.parent / "net.onnx").unlink(missing_ok=True)
    run([python, *arguments], cwd=path.parent)


def engine_that_matches(build, folder, model, name, **options):
    expected = np.load(folder / f"{name}.expected.npy")
    done = build(HERE / "predict.f90").run(model, expected.shape[1], cwd=folder, **options)
    engine, *values = done.stdout.split()
    np.testing.assert_allclose(np.array(values, float), expected.ravel(), atol=1e-5)
    return engine


@pytest.mark.parametrize("file", FILES.split())
def test_the_lines_in_the_message_give_a_model_that_fortran_runs(build, python, folder, file):
    convert_as_told(python, folder / file)
    engine_that_matches(build, folder, "net.onnx", Path(file).stem)


def test_a_keras_model_runs_from_a_bundle_without_python(build, python, folder):
    convert_as_told(python, folder / "keras.keras")
    ferrule_command("compile", "net.onnx", cwd=folder)
    env = {"FERRULE_PYTHON": "/absent"}
    assert engine_that_matches(build, folder, "net.fpef", "keras", env=env) == "native"
