"""Models to differentiate, and their derivatives by plain torch."""

from typing import Dict, List, Optional, Tuple

import torch
from torch import Tensor, nn


def dense(*widths, activation=nn.Tanh):
    torch.manual_seed(0)
    layers = [(nn.Linear(a, b), activation()) for a, b in zip(widths, widths[1:])]
    return nn.Sequential(*[each for pair in layers for each in pair][:-1]).double()


class Several(nn.Module):
    """Two real inputs and two real results."""

    def __init__(self):
        super().__init__()
        self.layers = dense(5, 8, 4)

    def forward(self, a: Tensor, b: Tensor) -> Tuple[Tensor, Tensor]:
        h = self.layers(torch.cat([a, b], 1))
        return h * b[:, :1], (h * h).sum(1)


class Keyed(nn.Module):
    def __init__(self):
        super().__init__()
        self.several = Several()

    def forward(self, given: Dict[str, Tensor]) -> Dict[str, Tensor]:
        flux, energy = self.several(given["a"], given["b"] * given["kind"])
        return {"flux": flux, "largest": flux.argmax(1), "energy": energy}


class Tensorial(nn.Module):
    """From 2x3 to 3x2 values at each point."""

    def __init__(self):
        super().__init__()
        self.layers = dense(6, 8, 6)

    def forward(self, x):
        return self.layers(x.flatten(1)).view(-1, 3, 2)


class Centred(nn.Module):
    """Its rows mix, though only a little, and only in a small column."""

    def forward(self, x):
        return torch.stack([1e5 * x[:, 0], 1e-8 * (x[:, 1] - 1e-3 * x[:, 1].mean())], 1)


class Hyperelastic(nn.Module):
    """The stress is the derivative of a learned energy by the strain."""

    def __init__(self):
        super().__init__()
        self.energy = dense(6, 16, 16, 1, activation=nn.Softplus)

    def forward(self, strain):
        strain = strain.requires_grad_(True)
        ones = torch.jit.annotate(List[Optional[Tensor]], [torch.ones_like(strain[:, :1])])
        stress = torch.autograd.grad([self.energy(strain)], [strain], ones, create_graph=True)[0]
        assert stress is not None
        return stress


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("memory", torch.ones(3, dtype=torch.float64))

    def forward(self, x):
        y = x * self.memory * (1 + torch.rand_like(x))
        self.memory.mul_(2)
        return y


def saved(module, path):
    torch.jit.script(module.eval()).save(str(path))
    return path


def whole_jacobian(function, *arrays):
    """For each result and each input, [*result's axes, *input's axes]."""
    tensors = tuple(map(torch.as_tensor, arrays))
    return torch.autograd.functional.jacobian(function, tensors if len(arrays) > 1 else tensors[0])


def by_row(whole, result_rank):
    """Its blocks on the diagonal, with the rows first."""
    return torch.diagonal(whole, 0, 0, result_rank).movedim(-1, 0).numpy()
