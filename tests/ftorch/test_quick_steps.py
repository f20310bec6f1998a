"""The optimisers behind `ftorch` give what torch.optim gives."""

import pytest
import torch

from ferrule._torch.steps import quick_step


@pytest.mark.parametrize("rows", [3, 30_000])
@pytest.mark.parametrize("options", [{}, dict(amsgrad=True, weight_decay=0.1)])
def test_adam_takes_any_size_and_layout_and_skips_a_weight_without_a_gradient(rows, options):
    def train(step_of):
        torch.manual_seed(0)
        weights = [torch.randn(4, rows).double().t(), torch.randn(5).double()]
        step = step_of(torch.optim.Adam([w.requires_grad_() for w in weights], 0.1, **options))
        for count in range(6):
            weights[0].grad = torch.randn(rows, 4).double()
            weights[1].grad = None if count == 3 else torch.randn(5).double()
            step()
        return weights

    expected = train(lambda optimizer: optimizer.step)
    torch.testing.assert_close(train(quick_step), expected, rtol=1e-12, atol=1e-14)
