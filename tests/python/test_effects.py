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


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def noise(x):
    return x + torch.randn_like(x)


def noise_in_place(x):
    return x.clone().exponential_()


def dropout_that_stays_on(x):
    return nn.functional.dropout(x, 0.5, training=True)


def attention(x):
    return nn.functional.scaled_dot_product_attention(x, x, x)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        *map(Calls, (noise, noise_in_place, dropout_that_stays_on, attention)),
        nn.Dropout(0.5),
        nn.Dropout(0.0),
        nn.AlphaDropout(0.5),
        nn.RReLU(),
        nn.Linear(4, 4),
        nn.LSTM(4, 4, num_layers=2),
        nn.GRU(4, 4, num_layers=2, dropout=0.5),
    ],
    ids=lambda layer: getattr(getattr(layer, "function", None), "__name__", None) or str(layer),
)
def test_a_method_is_said_to_draw_when_torch_s_generator_moves(layer, training):
    module, before = torch.jit.script(Calls(layer)).train(training), torch.get_rng_state()
    module(-torch.ones(3, 2, 4))
    has_drawn = not torch.equal(before, torch.get_rng_state())
    assert find_effects(module.forward.inlined_graph, training).draws == has_drawn
