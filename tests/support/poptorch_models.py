"""Small models and options for the tests of `ferrule.poptorch`."""

import torch
from torch import nn

from ferrule import poptorch


class Lambda(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, *arguments):
        return self.function(*arguments)


class Regression(nn.Module):
    def __init__(self, middle=None):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.middle, self.last = nn.Linear(3, 5), middle or nn.Tanh(), nn.Linear(5, 2)
        self.loss = nn.MSELoss()

    def forward(self, x, target=None):
        y = self.last(self.middle(self.first(x)))
        return y if target is None else (self.loss(y, target), y)


def batch(rows, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(rows, 3, generator=generator), torch.randn(rows, 2, generator=generator)


def options(iterations=1, replicas=1, accumulation=1):
    made = poptorch.Options().deviceIterations(iterations).replicationFactor(replicas)
    made.Training.gradientAccumulation(accumulation)
    return made


def train_plainly(model, optimizer, x, y, steps, per_step=1, divisor=None, before_step=None):
    """A torch loop over `steps * per_step` micro-batches. Returns their losses."""
    losses = []
    for xs, ys in zip(x.chunk(steps), y.chunk(steps)):
        optimizer.zero_grad()
        for pair in zip(xs.chunk(per_step), ys.chunk(per_step)):
            losses.append(model(*pair)[0])
            (losses[-1] / (divisor or per_step)).backward()
        if before_step:
            before_step()
        optimizer.step()
    return torch.stack(losses).detach()
