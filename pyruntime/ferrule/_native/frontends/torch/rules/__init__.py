"""Rules for ATen operators. Importing a module of rules enters them in the table."""

from ferrule._native.frontends.torch.rules import fields, norms, resizing, sequences  # noqa: F401
from ferrule._native.frontends.torch.rules.table import (
    Context,
    Narrow,
    Number,
    call,
    is_view,
    name_of,
)

__all__ = ["Context", "Narrow", "Number", "call", "is_view", "name_of"]
