"""TorchScript's entry points, which torch 2.16 dropped from `torch.jit` but not from its parts."""

from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["load", "save", "script", "trace"]
