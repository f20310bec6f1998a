"""The primitive by which the ranks of a split call meet. `passes/halo.py` makes it, after any
derivative has been taken, so it needs no rule for one."""

from __future__ import annotations

from ferrule._native.ir.definitions.common import as_it_was
from ferrule._native.ir.table import define

#: In the order of their codes in ferrule.h and capi/native/halo.h.
WAYS = ("forward", "back", "sum", "largest")

# From [rows, width] to [other rows, width]: "forward" appends the halo's rows, "back" takes them
# away and adds them to their owners', and "sum" and "largest" combine one row over the ranks.
# fmt: off
define(
    "exchange", "exchange", "way",
    dtype=lambda node, x: x.dtype,
    shape=lambda node, x: (node.shape[0], x.shape[1]),
    build=as_it_was,
    meaning=None, tangent=None, adjoint=None, stacked=None, touched=None,
    varies=True,
)
