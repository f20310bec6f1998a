"""Among very many elements, a few are where rounding has an unusual effect."""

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


@pytest.mark.slow
@pytest.mark.skipif("exported" not in sources.FORMS, reason="torch cannot export it")
@pytest.mark.parametrize(
    ("code", "shape"),
    [
        ("(x[:, None] ** self.powers).prod(2) @ self.factors", (8192, 4)),
        ("(x[:, :1] / (torch.cdist(x, x) + 1)).sum(1)", (1000, 3)),
        ("w, v = torch.linalg.eigh(x.mT @ x + 1e-3); v * w.log()[:, None] @ v.mT", (4096, 3, 3)),
    ],
)
def test_rare_overflows_and_cancellations_raise_no_false_alarm(code, shape, tmp_path):
    torch.manual_seed(0)
    members = {"powers": torch.randint(4, (35, 4)).float(), "factors": torch.randn(35, 2)}
    module, x = sources.module_of(code, "x", members), torch.rand(shape) + 0.1
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "net.pt2")
    assert sources.load(tmp_path / "net.pt2").engine == "native"
