"""The nodes without inputs, which `Graph` makes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ferrule._native.ir.table import define


def _leaf(name: str, *attributes: str, **own: Any) -> None:
    rules: dict[str, Any] = dict.fromkeys(["meaning", "tangent", "adjoint", "stacked", "touched"])
    rules.update(dtype=lambda x: x.dtype, shape=lambda x: x.shape, build=lambda x: x)
    define(name, "leaf", *attributes, **{**rules, **own})


_leaf("input", "key", varies=True)
_leaf("slot", "name", varies=True)
_leaf("random", "distribution", "draw", varies=True)
_leaf("parameter", "serial", varies=True)
_leaf("constant", "value", meaning=lambda call: call.node["value"].array)
_leaf("weight", "name", "read", meaning=lambda call: call.node["read"]())
_leaf(
    "size",
    "size",
    meaning=lambda call: call.number(call.node["size"]),
    build=lambda node: node.graph.size(node["size"]),
)
_leaf(
    "iota",
    meaning=lambda call: np.arange(call.shape[0]),
    build=lambda node: node.graph.iota(node.shape[0]),
)
