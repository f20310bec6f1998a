"""A pytest plugin that lets the tests save their TorchScript models under torch 2.16 and later.

The host programs that they start still meet torch as it is.
"""

import torch
from torch.jit._freeze import freeze

from ferrule import _jit

vars(torch.jit).update({name: getattr(_jit, name) for name in _jit.__all__}, freeze=freeze)
