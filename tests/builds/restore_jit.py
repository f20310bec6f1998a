"""A pytest plugin that lets the tests save their TorchScript models under torch 2.16 and later.

The host programs that they start still meet torch as it is.
"""

import torch
from torch.jit._freeze import freeze

from ferrule._torch import jit

vars(torch.jit).update({name: getattr(jit, name) for name in jit.HOMES}, freeze=freeze)
