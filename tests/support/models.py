"""Small models whose results have a closed form. `save_all` writes each as `<name>.pt`."""

from typing import Dict, List, Optional, Tuple

import torch
from torch import Tensor, nn


def dense():
    """y = relu([x0 + 2 x1 + 3 x2 + 1, x0 - x1])"""
    layer = nn.Linear(3, 2)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor([[1.0, 2, 3], [1, -1, 0]]))
        layer.bias.copy_(torch.tensor([1.0, 0]))
    return nn.Sequential(layer, nn.ReLU())


class Flip(nn.Module):
    """`unique` keeps it on the torch engine."""

    def forward(self, x):
        return x.flip(0) if torch._unique2(x.eq(x))[0].numel() > 0 else x


class Swap(nn.Module):
    def forward(self, a, b):
        return b, a


class Options(nn.Module):
    def forward(
        self,
        x,
        shift: Optional[Tensor] = None,
        times: int = 2,
        scale: float = 1.0,
        negate: bool = False,
    ):
        y = x * times * scale
        if shift is not None:
            y = y + shift
        return -y if negate else y


class Containers(nn.Module):
    def forward(self, pair: Tuple[Tensor, Tensor], terms: List[Tensor], last):
        return [pair[0] - pair[1], torch.stack(terms).sum(0)], (last * 2, len(terms))


class Keyed(nn.Module):
    def forward(self, data: Dict[str, Tensor]) -> Dict[str, Optional[Tensor]]:
        a, b = data["a"], data["b"]
        return {"sum": a + b, "product": a * b, "nothing": None, "a": a}


class Described(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = dense()
        self.register_buffer("grid", torch.arange(6.0).reshape(2, 3))
        self.levels, self.cutoff, self.periodic = 61, 4.5, True
        self.title, self.species, self.sizes = "água", ["H", "O"], [3, 5]

    def forward(self, x):
        return self.inner(x) * self.cutoff

    @torch.jit.export
    def cube(self, x):
        return x**3


class RunningSum(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))

    def forward(self, x):
        self.total.copy_(self.total + x)
        return self.total


class Decrement(nn.Module):
    def forward(self, x):
        x -= 1
        return x


class Previous(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(2)

    def forward(self, x):
        previous = self.last
        self.last = x
        return previous


class GuardedLog(nn.Module):
    def forward(self, x):
        return torch.where(x > 0, torch.log(x), torch.zeros_like(x))


class Raises(nn.Module):
    def forward(self, x):
        if bool(x.sum() < 0):
            raise ValueError("negative mass")
        return x


MODELS = {
    "dense": dense,
    "flip": Flip,
    "swap": Swap,
    "options": Options,
    "containers": Containers,
    "keyed": Keyed,
    "described": Described,
    "running_sum": RunningSum,
    "decrement": Decrement,
    "previous": Previous,
    "guarded_log": GuardedLog,
    "raises": Raises,
}
METADATA = {"units": "K/s", "binary": b"a\0\xff"}


def save_all(folder):
    for name, make in MODELS.items():
        torch.jit.save(torch.jit.script(make()), str(folder / f"{name}.pt"), METADATA)
    return folder
