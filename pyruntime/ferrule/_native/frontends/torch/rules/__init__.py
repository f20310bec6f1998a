"""Rules for ATen operators. Importing a module of rules enters them in the table."""

from ferrule._native.frontends.torch.rules import (  # noqa: F401
    activations,
    backward,
    elementwise,
    entropies,
    factories,
    fields,
    indexing,
    matrices,
    measured,
    noise,
    norms,
    products,
    reductions,
    regions,
    resizing,
    sequences,
    shapes,
    sorting,
)
from ferrule._native.frontends.torch.rules.table import (
    Context,
    Narrow,
    Number,
    call,
    is_view,
    name_of,
)

__all__ = ["Context", "Narrow", "Number", "call", "is_view", "name_of"]
