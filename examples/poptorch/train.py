"""Trains a surrogate for a damped pendulum in PopTorch's style, and exports it for simulation.f90.

python train.py surrogate.fpef
ferrule fc simulation.f90 -o simulation && ./simulation surrogate.fpef
"""

import sys

import torch
from torch import nn

import ferrule.poptorch as poptorch

MICRO_BATCH = 16


def tendency(state):
    """The rates of change of angle and angular velocity: what the surrogate learns."""
    angle, velocity = state.unbind(1)
    return torch.stack([velocity, -torch.sin(angle) - 0.2 * velocity], 1)


class Surrogate(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden = poptorch.BeginBlock(nn.Linear(2, 32), ipu_id=0)
        self.head = poptorch.BeginBlock(nn.Linear(32, 2), ipu_id=1)

    def forward(self, state, truth=None):
        rate = self.head(torch.tanh(self.hidden(state)))
        if truth is None:
            return rate
        return rate, nn.functional.mse_loss(rate, truth)


def train_and_export(path):
    options = poptorch.Options().deviceIterations(8).replicationFactor(2).randomSeed(0)
    options.Training.gradientAccumulation(2)
    states = 4 * torch.rand(2048, 2) - 2
    samples = torch.utils.data.TensorDataset(states, tendency(states))
    loader = poptorch.DataLoader(options, samples, MICRO_BATCH, shuffle=True)

    model = Surrogate()
    optimizer = poptorch.optim.AdamW(model.parameters(), lr=0.05)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.75)
    training = poptorch.trainingModel(model, options, optimizer)
    for epoch in range(10):
        for state, truth in loader:
            _, losses = training(state, truth)
        print(f"epoch {epoch}: loss {losses.mean():.5f}")
        schedule.step()
        training.setOptimizer(optimizer)

    inference = poptorch.inferenceModel(model.eval(), poptorch.Options().deviceIterations(2))
    inference.compileAndExport(path, states[: 2 * MICRO_BATCH])
    return inference


if __name__ == "__main__":
    train_and_export(sys.argv[1] if len(sys.argv) > 1 else "surrogate.fpef")
