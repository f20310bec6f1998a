"""Every way for a model to write to an input or keep one is found, and plain models pass."""

from typing import Dict, List

import pytest
import torch
from torch import Tensor, nn

from ferrule._torch.effects import find_effects
from support import models


class ThroughView(nn.Module):
    def forward(self, x):
        x.view(-1)[0] = 1.0
        return x


class ThroughDropout(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Dropout(), nn.ReLU(inplace=True))

    def forward(self, x):
        return self.layers(x)


class ThroughContainers(nn.Module):
    def forward(self, data: Dict[str, Tensor]):
        parts = [torch.zeros(1)]
        alias = parts if len(data) > 1 else [torch.ones(1)]
        alias.append(data["x"])
        for part in parts:
            part.mul_(2)
        return parts


class History(nn.Module):
    seen: List[Tensor]

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x[0])
        return x


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


def normalised():
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU(inplace=True))


@pytest.mark.parametrize(
    ("make", "touches_inputs", "state"),
    [
        (models.Decrement, True, set()),
        (ThroughView, True, set()),
        (ThroughDropout, True, set()),
        (ThroughContainers, True, set()),
        (models.Previous, True, {"last"}),
        (History, True, {"seen"}),
        (models.RunningSum, False, {"total"}),
        (Counter, False, {"calls"}),
        (models.Keyed, False, set()),
        (normalised, False, set()),
    ],
)
def test_effects(make, touches_inputs, state):
    effects = find_effects(torch.jit.script(make()).eval().forward.inlined_graph)
    assert (effects.touches_inputs, effects.state) == (touches_inputs, state)
