"""The pure form of `forward`."""

import torch

from support import models


class Remembers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Noisy(torch.nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def test_it_serves_pure_code_and_refuses_state_and_noise(run_checks, save, folder):
    save("dense.pt", models.dense())
    impure = save("remembers.pt", Remembers()), save("noisy.pt", Noisy())
    run_checks("evaluate.f90", *impure, flags=["-O2"], cwd=folder)
