"""Writes mesh.fpef, a network of three rounds of messages that can be split over ranks."""

import numpy as np
import torch
from torch import Tensor, nn

import ferrule

WIDTH = 16


def perceptron(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, outputs))


class MeshNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encode, self.decode = perceptron(2, WIDTH), perceptron(WIDTH, 1)
        self.messages = nn.ModuleList(perceptron(2 * WIDTH, WIDTH) for _ in range(3))

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        h = self.encode(x - x.mean(0))
        for message in self.messages:
            h = h.index_add(0, edges[0], message(torch.cat([h[edges[0]], h[edges[1]]], 1)))
        return self.decode(h)


def network() -> nn.Module:
    torch.manual_seed(0)
    return MeshNetwork().double().eval()


if __name__ == "__main__":
    example = np.ones((5, 2)), np.array([[0, 1, 2, 3, 4, 4], [1, 2, 3, 4, 0, 1]])
    script = torch.jit.script(network())
    ferrule.compile(script, example, "mesh.fpef", halo="edges[1]", derivatives=["gradient"])
