"""Models other than potentials, each with a compilation of its own."""

import numpy as np
import pytest
import torch

import ferrule

pytestmark = pytest.mark.slow


class Mixes(torch.nn.Module):
    """It mixes rows, selects by value and writes to its input, so it does not lower."""

    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(5, 4)

    def forward(self, x):
        x -= x.mean(0)
        y = self.layer(x).cumsum(0)
        return y, y[y > 0].sum()


def export(module, path):
    rows = ({0: torch.export.Dim("rows")},)
    torch.export.save(torch.export.export(module, (torch.ones(3, 5),), dynamic_shapes=rows), path)


def script(module, path):
    torch.jit.script(module).save(path)


@pytest.mark.parametrize(("save", "name"), [(script, "model.pt"), (export, "model.pt2")])
def test_any_batch_runs_on_one_library(save, name, tmp_path, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path))
    torch.manual_seed(0)
    module = Mixes().requires_grad_(False)
    save(module, str(tmp_path / name))
    model = ferrule.load(tmp_path / name, engine="inductor", threads=2)
    for rows in (6, 2, 5000, 1, 37):
        x = torch.randn(rows, 5)
        given = x.numpy().copy()
        found = model(given)
        np.testing.assert_array_equal(given, x)
        assert len(found) == len(module(x))
        for value, expected in zip(found, module(x)):
            np.testing.assert_allclose(value, expected, atol=1e-4 * float(expected.abs().max()))
    assert len(list(tmp_path.rglob("*.so"))) == 1
