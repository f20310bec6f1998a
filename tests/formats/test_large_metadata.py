"""A small file may hold huge metadata, which is read only on demand."""

import os
import shutil
import tracemalloc
import zipfile

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import nn

import ferrule
from ferrule import _formats
from ferrule._base import metadata
from ferrule._base.source import Source

X = np.ones((2, 3), "float32")
LARGE = 32 << 20
UNITS = {"units": "K/s"}
ONNX = """<ir_version: 8, opset_import: ["": 17], metadata_props: ["units": "K/s"]>
net (float[N, 3] x) => (float[N, 3] y) { y = Tanh(x) }"""


def save_archive(path):
    layer = nn.Linear(3, 2)
    if path.suffix == ".pt":
        torch.jit.script(layer).save(str(path), _extra_files=UNITS)
    else:
        program = torch.export.export(layer, (torch.from_numpy(X),))
        torch.export.save(program, path, extra_files=UNITS)
    return layer(torch.from_numpy(X)).detach()


def add_notes(path, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "a", compression) as archive:
        archive.writestr(f"{path.stem}/extra/notes", bytes(LARGE))


@pytest.fixture(scope="module", params=[".pt", ".pt2", ".onnx", ".fpef"])
def path(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("large") / f"net{request.param}"
    if path.suffix == ".onnx":
        model = onnx.parser.parse_model(ONNX)
        model.metadata_props.add(key="notes", value="\0" * LARGE)
        onnx.save(model, path)
    elif path.suffix == ".fpef":
        blobs = {"units": b"K/s", "notes": bytes(LARGE)}
        ferrule.export(nn.Linear(3, 2), X, path, opaque=blobs, compress=True)
    else:
        save_archive(path)
        add_notes(path)
    return path


def metadata_of(path):
    source = Source(str(path))
    return _formats.recognise(source).metadata(source)


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sizes_and_small_entries_are_known_without_reading_a_large_one(path):
    def look():
        found = metadata_of(path)
        assert found.size("notes") == LARGE and "notes" in found
        assert found.small()["units"] == b"K/s" and "notes" not in found.small()

    assert peak_bytes(look) < LARGE // 4


def test_a_large_entry_is_there_on_demand(path):
    assert ferrule.load(path).metadata("notes") == bytes(LARGE)


@pytest.mark.parametrize("suffix", [".pt", ".pt2"])
def test_neither_ferrule_nor_torch_inflates_a_large_entry_at_load(suffix, tmp_path):
    """It is damaged, so whoever read it would fail."""
    path = tmp_path / f"net{suffix}"
    expected = save_archive(path)
    add_notes(path)
    with zipfile.ZipFile(path) as archive, open(path, "r+b") as file:
        file.seek(archive.getinfo("net/extra/notes").header_offset + 100)
        file.write(b"\xff" * 100)
    net = ferrule.load(path)
    np.testing.assert_allclose(net(X), expected, atol=1e-6)
    assert net.metadata("units") == b"K/s"
    with pytest.raises(ferrule.Error, match="is corrupt"):
        net.metadata("notes")


def test_the_limit_holds_only_for_what_is_compressed(tmp_path, monkeypatch):
    monkeypatch.setattr(metadata, "MOST_INFLATED_BYTES", 16 << 20)
    for name, compression in (("packed", zipfile.ZIP_DEFLATED), ("plain", zipfile.ZIP_STORED)):
        save_archive(tmp_path / f"{name}.pt")
        add_notes(tmp_path / f"{name}.pt", compression)
    assert metadata_of(tmp_path / "plain.pt")["notes"] == bytes(LARGE)
    with pytest.raises(ferrule.Error, match=f'"notes" expands to {LARGE} bytes.* limit is 16 MB'):
        ferrule.load(tmp_path / "packed.pt").metadata("notes")


def test_a_large_entry_outlives_its_files_name(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    found = metadata_of(copy)
    os.unlink(copy)
    assert found["notes"] == bytes(LARGE)


def test_a_large_entry_of_an_overwritten_file_is_an_error(path, tmp_path):
    copy = shutil.copy(path, tmp_path)
    found = metadata_of(copy)
    with open(copy, "wb") as file:
        file.write(b"another model")
    with pytest.raises(ferrule.Error, match=r"was written to|truncated"):
        found["notes"]


def test_small_entries_keep_no_file_open(tmp_path):
    save_archive(tmp_path / "net.pt")
    found = metadata_of(tmp_path / "net.pt")
    links = [os.path.realpath(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd")]
    assert str(tmp_path / "net.pt") not in links and found == {"units": b"K/s"}
