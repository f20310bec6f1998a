"""The families of primitives, as sets of names: ask `node.op in families.VIEWS`."""

from __future__ import annotations

from ferrule._native.ir.definitions import (  # noqa: F401
    elementwise,
    forests,
    fourier,
    groups,
    leaves,
    matrices,
    moves,
    products,
    ranks,
    sampling,
    scans,
)
from ferrule._native.ir.table import PRIMITIVES, Family


def _names(family: Family) -> frozenset[str]:
    return frozenset(name for name, row in PRIMITIVES.items() if row.family == family)


LEAVES = _names("leaf")
#: The same array, with a meaning for derivatives alone.
MARKS = _names("mark")
#: Views that hold each element of their input once.
REARRANGEMENTS = _names("rearrangement")
#: They read their one input by other strides.
VIEWS = REARRANGEMENTS | _names("window")
#: They make one array of several.
JOINS = _names("join")
#: Each element is one of an input's, from a place that depends on no value.
MOVES = MARKS | VIEWS | JOINS
ELEMENTWISE = _names("elementwise")
PRODUCTS = _names("product")
#: Their second input holds places along an axis.
INDEXED = _names("indexed")
#: They hold a computation of their own, and `part` takes each of their results.
COMPOUNDS = _names("compound")
#: They work on whole matrices in the last two axes.
MATRICES = _names("matrix")
#: They are linear in a field, along its last axes.
TRANSFORMS = _names("transform")
