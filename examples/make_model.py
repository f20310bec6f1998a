"""Save net.pt2, a small network with 3 inputs and 2 outputs, for the examples beside this file."""

import torch
from torch import nn

torch.manual_seed(0)
network = nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2)).eval()
any_batch = ({0: torch.export.Dim("batch")},)
program = torch.export.export(network, (torch.ones(4, 3),), dynamic_shapes=any_batch)
torch.export.save(program, "net.pt2")
