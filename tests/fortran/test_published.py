"""Other projects' models, called from Fortran, give those projects' numbers."""

import json
import zipfile

import numpy as np
import pytest

EV_PER_HARTREE = 27.211383856556296
BAR_PER_EV_PER_CUBIC_ANGSTROM = 1602176.487
POTENTIALS = ["allegro_water", "nequip_molecule", "mace_copper"]
PUBLISHED_POTENTIALS = [*POTENTIALS, "nequip_water"]

BORDER_OP = """
import torch

tensors = ", ".join(f"Tensor t{index}" for index in range(9))
torch.library.define("deepmd::border_op", f"({tensors}) -> Tensor[]")
"""


@pytest.fixture(scope="module")
def result(run_checks, shared_models, folder, traps):
    """Run all the models once, and give a reader for what the program stored."""
    for inputs in shared_models.glob("*/inputs.npz"):
        for key, array in np.load(inputs).items():
            extents = np.array([*array.shape[::-1], 1, 1][:3], np.int64)
            content = extents.tobytes() + array.astype(np.float64).tobytes()
            (folder / f"{inputs.parent.name}.{key}.in").write_bytes(content)
    preload = folder / "border_op.py"
    preload.write_text(BORDER_OP)
    flags = ["-O2", "-fopenmp", *traps]
    run_checks("published.f90", shared_models, preload, flags=flags, cwd=folder)
    return lambda name, key: np.fromfile(folder / f"{name}.{key}.out")


@pytest.mark.parametrize(
    ("name", "way"),
    [(name, "") for name in [*POTENTIALS, "deepmd_molecule"]]
    + [(name, ".native") for name in PUBLISHED_POTENTIALS],
)
def test_published_values_are_met(result, shared_models, name, way):
    published = json.loads((shared_models / name / "case.json").read_text())["published"]
    assert published
    for case in published:
        output = result(name, case["output_key"] + way)
        if case["quantity"] == "energy":
            value = output.sum() / EV_PER_HARTREE
        else:
            volume = np.linalg.det(np.load(shared_models / name / "inputs.npz")["cell"])
            value = output.reshape(3, 3).trace() / 3 / volume * BAR_PER_EV_PER_CUBIC_ANGSTROM
        assert value == pytest.approx(case["value"], rel=case["tolerance"], abs=0)


def assert_matches(found, expected):
    """`found` may hold several runs' copies of the result."""
    tolerance = 1e-4 if expected.dtype == np.float32 else 1e-10
    error = np.abs(found.reshape(-1, expected.size) - expected.ravel()).max()
    assert error <= tolerance * np.abs(expected).max()


@pytest.mark.parametrize("name", [*POTENTIALS, "deepmd_molecule", "mima_drag", "pao_hydrogen"])
def test_outputs_are_those_of_plain_torch(result, shared_models, name):
    for key, expected in np.load(shared_models / name / "outputs.npz").items():
        assert_matches(result(name, key), expected)


@pytest.mark.parametrize("name", [*PUBLISHED_POTENTIALS, "mace_water"])
def test_the_native_engine_gives_them_too(result, shared_models, name):
    for key, expected in np.load(shared_models / name / "outputs.npz").items():
        assert_matches(result(name, f"{key}.native"), expected)


def test_views_give_the_same_outputs(result, shared_models):
    expected = np.load(shared_models / "mima_drag" / "outputs.npz")["output"]
    assert_matches(result("mima_drag", "output.views"), expected)


@pytest.mark.parametrize("name", POTENTIALS)
def test_the_cutoff_is_read_from_metadata(result, shared_models, name):
    with zipfile.ZipFile(shared_models / name / "model.pt") as archive:
        (entry,) = (entry for entry in archive.namelist() if entry.endswith("/extra/r_max"))
        assert result(name, "r_max") == float(archive.read(entry))
