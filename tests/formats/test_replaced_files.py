"""A model comes from one version of its file, whatever happens to the path during the load."""

import hashlib
import os

import numpy as np
import pytest
import torch

import ferrule
from ferrule._base.source import Source

ONE = np.ones((1, 1), "float32")


def write(path, version):
    layer = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(layer.weight, version)
    if path.suffix == ".pt":
        torch.jit.script(layer).save(str(path))
    elif path.suffix == ".pt2":
        torch.export.save(torch.export.export(layer, (torch.ones(1, 1),)), path)
    else:
        ferrule.export(layer, ONE, path)
    return path


def after_first_read(monkeypatch, action):
    pending, original = [action], Source.open

    def open_and_act(source):
        file = original(source)
        while pending:
            pending.pop()()
        return file

    monkeypatch.setattr(Source, "open", open_and_act)


@pytest.mark.parametrize("suffix", [".pt", ".pt2", ".fpef"])
def test_a_file_that_is_renamed_into_place_is_not_mixed_with_the_old(suffix, tmp_path, monkeypatch):
    path, new = write(tmp_path / f"net{suffix}", 1), write(tmp_path / f"new{suffix}", 2)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    after_first_read(monkeypatch, lambda: os.replace(new, path))
    model = ferrule.load(path)
    assert model(ONE) == 1 and sha256 in model.provenance
    assert ferrule.load(path)(ONE) == 2


def test_a_file_that_is_overwritten_meanwhile_is_refused(tmp_path, monkeypatch):
    path, new = write(tmp_path / "net.pt", 1), write(tmp_path / "new.pt", 2)
    os.utime(path, (0, 0))
    after_first_read(monkeypatch, lambda: path.write_bytes(new.read_bytes()))
    with pytest.raises(ferrule.Error, match="was written to while it was read"):
        ferrule.load(path)


def test_a_library_that_wants_a_path_gets_the_same_version(tmp_path):
    (tmp_path / "net").write_bytes(b"old")
    source = Source(str(tmp_path / "net"))
    assert source.head == b"old"
    (tmp_path / "net").unlink()
    with source.as_path(".pt2") as path, open(path, "rb") as file:
        assert path.endswith(".pt2") and file.read() == b"old"


def test_the_hash_of_python_code_is_that_of_the_code_that_runs(tmp_path):
    path = tmp_path / "net.py"
    for factor in (1, 2):
        path.write_text(f"def net(x):\n    return {factor} * x\n")
        model = ferrule.load(f"python:{path}:net")
        code = f"def net(x):\n    return {int(model(ONE).item())} * x\n"
        assert hashlib.sha256(code.encode()).hexdigest() in model.provenance


def test_a_loaded_model_keeps_no_file_open(tmp_path):
    path = write(tmp_path / "net.pt", 1)
    with ferrule.load(path):
        links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    assert str(path) not in links
