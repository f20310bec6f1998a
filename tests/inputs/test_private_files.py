"""The cache and captures hold a user's weights and data, so only that user can read them."""

import os

import numpy as np
import pytest

import ferrule
from ferrule._base import files
from ferrule._engines.inductor import store
from ferrule._engines.inductor.job import Manifest, digest
from support.programs import ferrule_command


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Empty, and with no umask to help."""
    for name in ("FERRULE_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    umask = os.umask(0)
    yield tmp_path
    os.umask(umask)


def assert_private(folder, *suffixes):
    found = list(folder.rglob("*"))
    assert {path.suffix for path in found if path.is_file()} >= set(suffixes)
    for path in found:
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600), path


@pytest.mark.parametrize("variable", ["HOME", "XDG_CACHE_HOME", "FERRULE_CACHE"])
def test_every_new_folder_on_the_way_to_the_cache_is_private(variable, home, monkeypatch):
    monkeypatch.setenv(variable, str(home / "new" / "place"))
    with files.replacing(files.cache_folder("plans") / "a.fpef", private=True) as file:
        file.write(b"weights")
    assert_private(home, ".fpef")


def test_a_private_file_does_not_take_an_earlier_ones_permissions(home):
    (home / "a.fpef").write_bytes(b"")
    with files.replacing(home / "a.fpef", private=True) as file:
        file.write(b"weights")
    assert_private(home, ".fpef")


def test_a_folder_that_the_user_made_keeps_its_permissions(home, monkeypatch):
    home.chmod(0o755)
    monkeypatch.setenv("FERRULE_CACHE", str(home))
    files.cache_folder("plans")
    assert home.stat().st_mode & 0o777 == 0o755


def test_captures_are_private(home, small_models, monkeypatch):
    monkeypatch.setenv("FERRULE_CAPTURE", str(home / "run" / "captured"))
    ferrule.load(small_models / "dense.pt")(np.full((1, 3), np.nan, "float32"))
    assert_private(home, ".npz")


def test_compiled_libraries_are_private(home, monkeypatch):
    def compiler(job, scratch):
        (scratch / "model.so").write_bytes(b"weights")
        return Manifest([], "", [], 0.0, digest(scratch / "model.so"))

    monkeypatch.setattr(store, "_run_compiler", compiler)
    shelf = store.Shelf("a model")
    with shelf.locked():
        shelf.note_fault(shelf.compile(None), "it disagreed")
    assert_private(home, ".so", ".manifest", ".fault", "")


@pytest.mark.slow
def test_fortran_modules_are_private(home):
    ferrule_command("config", "--moduledir", env={"FC": "gfortran"})
    assert_private(home, ".mod", ".a", ".pc")
