"""`noise_key` gives the cells of a field their noise, and is never ignored."""

from typing import Dict

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.states import saved

CELLS = np.arange(30).reshape(5, 6) + 10**12


class Field(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Conv2d(2, 2, 1)

    def forward(self, x):
        return self.layer(x + torch.randn_like(x))


@pytest.fixture(scope="module")
def field(tmp_path_factory):
    path = tmp_path_factory.mktemp("field") / "net.fpef"
    ferrule.compile(torch.jit.script(Field()), np.zeros((1, 2, 5, 6), "float32"), path)
    return path


@pytest.mark.parametrize("key", [CELLS, CELLS[None], np.stack([CELLS, -CELLS])[None]])
def test_a_tile_gets_the_noise_of_the_whole_field_from_a_bundle(field, key, monkeypatch):
    model, x = ferrule.load(field, seed=1, engine="native"), np.zeros((1, 2, 5, 6), "float32")
    monkeypatch.setattr("ferrule._native.lowering.compile", None)
    whole, tile = model(x, noise_key=key), np.s_[..., 1:4, 3:]
    assert len(np.unique(whole)) == whole.size
    assert np.array_equal(model(x[tile], noise_key=key[tile]), whole[tile])


def test_a_field_of_fixed_size_takes_a_key_for_each_cell(tmp_path):
    x, key = torch.zeros(1, 2, 5, 5), CELLS[None, :, :5]
    torch.export.save(torch.export.export(Field(), (x,)), tmp_path / "net.pt2")
    model = ferrule.load(tmp_path / "net.pt2", seed=1)
    whole = model(x.numpy(), noise_key=key)
    assert np.array_equal(model(x.numpy(), noise_key=key.swapaxes(1, 2)), whole.swapaxes(2, 3))


def test_a_key_of_another_shape_is_told_the_right_one(field):
    with pytest.raises(ferrule.Error, match=r"takes \(1, 5, 6\)"):
        ferrule.load(field, engine="native")(
            np.zeros((1, 2, 5, 6), "float32"), noise_key=CELLS.T[None]
        )


class TakesDict(nn.Module):
    def forward(self, given: Dict[str, torch.Tensor]):
        return given["x"] + torch.randn_like(given["x"])


class ReadsKey(nn.Module):
    def forward(self, given: Dict[str, torch.Tensor]):
        return given["noise_key"] + 0 * torch.randn_like(given["x"])


@pytest.mark.parametrize("how", ["scripted", "exported", "python"])
def test_torch_refuses_a_key_unless_the_model_reads_it(how, tmp_path):
    given = {"x": torch.ones(2), "noise_key": torch.tensor([5, 6])}

    def call(kind, keys):
        path = f"python:{__file__}:{kind.__name__}"
        if how == "scripted":
            path = saved(kind(), tmp_path / "net.pt")
        elif how == "exported":
            program = torch.export.export(kind(), ({key: given[key] for key in keys},))
            torch.export.save(program, path := tmp_path / "net.pt2")
        return ferrule.load(path, engine="torch")({key: x.numpy() for key, x in given.items()})

    with pytest.raises(ferrule.Error, match="only the native engine can draw by `noise_key`"):
        call(TakesDict, ["x"])
    assert call(ReadsKey, given).tolist() == [5, 6]
