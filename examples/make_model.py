"""Save net.pt, a small network with 3 inputs and 2 outputs, for the examples beside this file."""

import torch
from torch import nn

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2))
torch.jit.script(network.eval()).save("net.pt")
