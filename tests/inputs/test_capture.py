"""FERRULE_CAPTURE, its replay, and the index in a message about a bad value."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main


class Roots(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3, bias=False)
        nn.init.eye_(self.layer.weight)

    def forward(self, x):
        return self.layer(x).sqrt()


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    path = tmp_path_factory.mktemp("roots") / "roots.pt"
    torch.jit.script(Roots()).save(str(path))
    assert main(["compile", str(path)]) == 0
    return path


@pytest.fixture(scope="module")
def simulation(build):
    return build(Path(__file__).with_name("blows_up.f90"), "-O2")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CAPTURE", str(tmp_path / "captured"))
    return tmp_path / "captured"


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_a_bundle_leaves_the_inputs_that_it_overwrote_without_python(
    simulation, roots, folder, command
):
    bundle = roots.with_suffix(".fpef")
    done = simulation.run(bundle, "reversed", env={"FERRULE_PYTHON": "/absent"})
    assert names(folder) == ["roots.1.npz", "roots.2.npz"] and done.stderr == ""
    expected = np.arange(1.0, 73).reshape(12, 6)[:, ::2]
    expected[6, 1] = -1
    with np.load(folder / "roots.1.npz") as saved:
        assert saved.files == ["arr_0"] and saved["arr_0"].dtype == "float64"
        assert saved["arr_0"].tolist() == expected.tolist()
    assert "at index (3, 10)" in done.stdout
    assert done.stdout.endswith(f"The inputs are in {folder / 'roots.2.npz'}.\n")

    report = command("check", bundle, "--inputs", folder / "roots.1.npz")
    assert "nan at index [6, 1], which in Fortran is (2, 7). The model is to blame." in report
    assert "overflows" in command("check", bundle, "--inputs", folder / "roots.2.npz", status=2)
    assert "output: float32 [12, 3]" in command("run", bundle, folder / "roots.1.npz")
    assert len(names(folder)) == 2


@pytest.mark.parametrize(
    ("engine", "axes", "index"),
    [
        ("native", "same", "(3, 1)"),
        ("native", "torch_api", "(3, 10)"),
        ("torch", "reversed", "(3, 10)"),
    ],
)
def test_fortran_is_given_its_own_index(simulation, roots, engine, axes, index):
    model = roots.with_suffix(".fpef") if engine == "native" else roots
    done = simulation.run(model, axes, env={"FERRULE_ENGINE": engine}, check=False)
    assert f" at index {index}" in done.stdout + done.stderr


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_python_is_given_its_own_index(roots, engine):
    x = np.ones((12, 3))
    x[9, 2] = -1e300
    with pytest.raises(ferrule.Error, match=r"at index \[9, 2\]"):
        ferrule.load(roots, engine=engine)(x)


def test_a_refused_step_names_the_element_and_is_captured(roots, folder):
    x, truth = np.ones((4, 3), "float32"), np.ones((4, 3), "float32")
    truth[2, 1] = np.nan
    with pytest.raises(ferrule.Error, match=r"target 1 holds nan at index \[2, 1\]"):
        ferrule.Trainer(ferrule.load(roots)).step(x, truth)
    assert np.load(folder / "roots.1.npz")["arr_0"].tolist() == x.tolist()


def test_a_run_writes_few_files_and_keeps_those_of_earlier_runs(roots, folder):
    folder.mkdir()
    (folder / "roots.1.npz").write_text("earlier")
    net = ferrule.load(roots.with_suffix(".fpef"))
    net(np.ones((1, 3)))
    for step in range(1, 50):
        net(x=np.full((1, 3), -step, "float32"))
    assert names(folder) == [f"roots.{number}.npz" for number in range(1, 7)]
    assert (folder / "roots.1.npz").read_text() == "earlier"
    assert np.load(folder / "roots.6.npz")["x"].tolist() == [[-5] * 3]


def test_ranks_name_their_files(simulation, roots, folder):
    simulation.run(roots.with_suffix(".fpef"), "reversed", env={"PMI_RANK": 17})
    assert names(folder) == ["roots.rank17.1.npz", "roots.rank17.2.npz"]


def test_every_kind_of_array_is_kept_as_it_was(roots, folder):
    kinds = "float16 float32 float64 int8 int16 int32 int64 uint8 bool complex64 complex128"
    given = {kind: np.arange(6).astype(kind).reshape(2, 3).T[::-1] for kind in kinds.split()}
    given.update({"scalar": np.array(2.5), "empty": np.ones((0, 3)), "água": np.ones((1,) * 15)})
    with pytest.raises(ferrule.Error, match="The inputs are in"):
        ferrule.load(roots)(**given)
    assert zipfile.ZipFile(folder / "roots.1.npz").testzip() is None
    saved = np.load(folder / "roots.1.npz")
    assert saved.files == list(given)
    for key, array in given.items():
        np.testing.assert_array_equal(saved[key], array, strict=True)


def test_a_method_and_a_none_are_replayed(small_models, folder, command, tmp_path):
    ferrule.load(small_models / "described.pt").call("cube", np.float32([1e30]))
    ferrule.load(small_models / "options.pt")(np.float32([np.inf, 1]), None, 3)
    for name, expected in (("described", [np.inf]), ("options", [np.inf, 3])):
        inputs, output = folder / f"{name}.1.npz", tmp_path / "y.npy"
        command("run", small_models / f"{name}.pt", inputs, "-o", output)
        assert np.load(output).tolist() == expected


def test_a_folder_that_cannot_be_made_fails_the_load(roots, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FERRULE_CAPTURE", str(tmp_path / "file"))
    with pytest.raises(ferrule.Error, match=r"Not a directory.*Correct FERRULE_CAPTURE"):
        ferrule.load(roots)
