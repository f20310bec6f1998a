import json
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from ferrule._cli import main
from support.programs import ROOT, ferrule_command, run


@pytest.fixture
def command(capsys):
    def call(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return call


def test_inspect_reads_the_archive_without_importing_torch(small_models):
    script = (
        "import sys, ferrule._cli as c; c.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    done = run([sys.executable, "-c", script, "inspect", "--json", small_models / "described.pt"])
    report = json.loads(done.stdout)
    assert report["format"] == "torchscript"
    assert report["signatures"] == ["forward(x: Tensor) -> Tensor", "cube(x: Tensor) -> Tensor"]
    assert report["metadata"] == {"units": "K/s", "binary": "<3 bytes>"}


def test_inspect_load_names_the_engine_and_why(command, small_models):
    assert "engine: native" in command("inspect", "--load", small_models / "dense.pt")
    report = json.loads(command("inspect", "--load", "--json", small_models / "flip.pt"))
    assert report["engine"] == "torch" and "unique" in report["reason"]
    assert report["obstacles"] == [report["reason"]] and "models.py:" in report["reason"]


@pytest.mark.parametrize("key", ["input", "arr_0", "anything"])
def test_run_writes_the_results(command, small_models, tmp_path, key):
    np.savez(tmp_path / "in.npz", **{key: np.array([[1.0, 2, 3]])})
    command("run", small_models / "dense.pt", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert np.load(tmp_path / "out.npz")["output"].tolist() == [[15, 0]]


def test_a_failed_run_keeps_the_earlier_output(command, small_models, tmp_path):
    np.savez(tmp_path / "in.npz", a=np.ones(1))
    (tmp_path / "out.npz").write_text("earlier")
    arguments = ("run", small_models / "keyed.pt", tmp_path / "in.npz", "-o", tmp_path / "out.npz")
    assert 'key "b"' in command(*arguments, status=1)
    assert (tmp_path / "out.npz").read_text() == "earlier"
    assert "absent.npz" in command("run", small_models / "keyed.pt", "absent.npz", status=1)


def test_config_flags_build_a_fortran_program(command, small_models, tmp_path, monkeypatch):
    monkeypatch.setenv("FC", "gfortran")
    flags = shlex.split(command("config", "--fflags", "--flibs"))
    run(["gfortran", ROOT / "tests" / "host" / "stops.f90", *flags, "-o", tmp_path / "program"])
    assert Path(command("config", "--includedir").strip(), "ferrule.h").exists()
    assert all(Path(path).exists() for path in shlex.split(command("config", "--fortran-sources")))


def test_fc_survives_being_its_own_fc_and_names_a_missing_compiler(tmp_path):
    source = ROOT / "tests" / "host" / "stops.f90"
    done = ferrule_command("fc", "-c", source, cwd=tmp_path, env={"FC": "ferrule fc"})
    assert done.stderr == "" and (tmp_path / "stops.o").exists()
    done = ferrule_command("fc", source, env={"FC": "nofort"}, check=False)
    assert done.returncode == 1 and '"nofort", which is not on PATH' in done.stderr


def test_doctor_starts_a_real_host(command):
    report = command("doctor")
    assert "a C program starts Python and torch" in report and "ok      fortran" in report
    assert "bound back to their own" in report and "keep what a call needs" in report


def test_doctor_spots_a_library_that_hides_ours(capsys, tmp_path, monkeypatch):
    (tmp_path / "libferrule.so").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("FERRULE_REBIND_BLAS", "0")
    monkeypatch.setenv("FERRULE_TORCH_MEMORY", "0")
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "Take it out of LD_LIBRARY_PATH" in report
    assert "rebinding is off" in report and "is not redirected" in report
