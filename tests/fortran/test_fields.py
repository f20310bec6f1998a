"""Fields, sequences and ONNX models, from bundles in Fortran programs that start no Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from native.calls import assert_close, in_torch, random


@pytest.fixture
def without_python(tmp_path):
    """Options for a run on a copy of the library, which cannot find Python from there."""
    shutil.copy(Path(ferrule.__file__).with_name("lib") / "libferrule.so", tmp_path)
    return {"env": {"LD_LIBRARY_PATH": tmp_path}}


class Closure(nn.Module):
    """Its coarse branch asks that tiles start at even cells."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 20, 3), nn.GELU(), nn.BatchNorm2d(20))
        self.coarse = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(20, 5, 1), nn.Tanh())
        self.smooth = nn.Upsample(scale_factor=2.0, mode="bilinear")
        self.widen = nn.ConvTranspose2d(5, 5, 2, 2)
        self.last = nn.Conv2d(30, 2, 3)

    def forward(self, x):
        fine = self.first(x)
        coarse = self.coarse(fine)
        joined = torch.cat([fine, self.smooth(coarse), self.widen(coarse)], 1)
        return self.last(joined[:, :, 2:-2, 2:-2])


class ChannelsLast(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Column(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 20, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(40, 12, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(12, 2, 16, batch_first=True)
        self.head = nn.Linear(12, 2)

    def forward(self, x):
        return self.head(self.encoder(self.gru(self.lstm(x)[0])[0]))


def test_bits_do_not_depend_on_the_tile_the_layout_or_the_batch(
    run_checks, save, folder, traps, without_python
):
    torch.manual_seed(0)
    closure = Closure().eval()
    for name, module in {
        "first": closure,
        "last": ChannelsLast(closure),
        "column": Column(),
    }.items():
        assert main(["compile", str(save(f"{name}.pt", module.eval()))]) == 0
    x = random(1, 3, 52, 78)
    x.tofile(folder / "field.in")
    run_checks("fields.f90", folder, flags=traps, **without_python)
    expected = in_torch(closure, x)
    assert_close(np.fromfile(folder / "field.out", "float32").reshape(expected.shape), expected)


def test_orographic_drag_has_ecmwfs_numbers(build, shared_models, tmp_path, without_python):
    published, bundle = shared_models / "orographic_drag", tmp_path / "drag.fpef"
    assert main(["compile", str(published / "model.onnx"), "-o", str(bundle)]) == 0
    (columns,), (expected,) = (
        np.load(published / f"{n}.npz").values() for n in ("inputs", "outputs")
    )
    columns.tofile(tmp_path / "in")
    program = build(Path(__file__).with_name("orographic.f90"))
    program.run(bundle, tmp_path / "in", tmp_path / "out", **without_python)
    assert_close(np.fromfile(tmp_path / "out", "float32").reshape(expected.shape), expected)
