"""Among very many elements, a few are where a function is good only beside 1."""

import pytest
import torch

from native import sources


@pytest.mark.slow
@pytest.mark.skipif("exported" not in sources.FORMS, reason="torch cannot export it")
@pytest.mark.parametrize("code", ["F.gelu(x.clamp_max(1e3))", "torch.normal(x.sigmoid())"])
def test_a_large_model_of_fixed_shape_passes(code, tmp_path):
    x, path = torch.zeros(65536, 6), tmp_path / "net.pt2"
    torch.export.save(torch.export.export(sources.module_of(code, "x"), (x,)), path)
    assert sources.results_of(sources.load(path), [x.numpy()])[0].shape == x.shape
