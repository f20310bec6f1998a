"""The primitives with several results, and `part`, which takes one of them."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from ferrule._native.ir.definitions import linear_scans
from ferrule._native.ir.definitions.common import as_it_was
from ferrule._native.ir.evaluate import Call, evaluate
from ferrule._native.ir.node import Node
from ferrule._native.ir.rewrite import Rule, run_body, split_inputs
from ferrule._native.ir.scans import loop, scan
from ferrule._native.ir.sizes import Shape
from ferrule._native.ir.table import define


def _scan_shape(node: Node, *inputs: Node) -> Shape:
    body = node["body"]
    assert len(inputs) == len(body.parameters), "its inputs are not its body's"
    for x, inner in [*zip(inputs, body.parameters), *zip(body.following, body.carried)]:
        shape = (node["turns"], *inner.shape) if inner in body.items else inner.shape
        assert x.dtype == inner.dtype and x.has_shape(shape), f"{x} does not fit {inner}"
    return ()


def _kind_of_part(node: Node) -> tuple[str, Shape]:
    (whole,) = node.inputs
    kinds = whole["body"].parts(whole["turns"]) if whole.op == "scan" else whole["parts"]
    return kinds[node["index"]]


def _scan(call: Call, *inputs: np.ndarray) -> list[np.ndarray]:
    body = call.node["body"]
    carried, sequences, captured = split_inputs(body, inputs)
    turns = range(call.number(call.node["turns"]))
    emitted = [np.empty((len(turns), *map(call.number, n.shape)), n.dtype) for n in body.emitted]
    for turn in reversed(turns) if call.node["reverse"] else turns:
        if call.node["stops"] and not carried[0]:
            break
        values = dict(zip(body.captured, captured))
        values.update(zip(body.carried, carried))
        values.update((item, np.asarray(each[turn])) for item, each in zip(body.items, sequences))
        evaluate([*body.following, *body.emitted], values, call.symbols)
        carried = [values[node] for node in body.following]
        for stack, node in zip(emitted, body.emitted):
            stack[turn] = values[node]
    return carried + emitted


def _build_scan(node: Node, inputs: Sequence[Node], rule: Rule | None) -> list[Node]:
    first, sequences, captured = split_inputs(node["body"], inputs)
    if node["stops"]:
        return loop(
            lambda x: run_body(node["body"], x, [], captured, rule)[0], first, node["turns"]
        )
    last, emitted = scan(
        lambda carried, items: run_body(node["body"], carried, items, captured, rule),
        first,
        sequences,
        node["reverse"],
    )
    return last + emitted


# fmt: off
define(
    "scan", "compound", "body", "turns", "reverse", "stops",
    dtype=lambda node, *inputs: "",
    shape=_scan_shape,
    meaning=_scan,
    build=_build_scan,
    tangent=linear_scans.tangent,
    adjoint=linear_scans.adjoint,
    stacked=linear_scans.stacked,
    touched=None,  # Its body says.
)
define(
    "rows", "compound", "record", "sizes", "parts",
    dtype=lambda node, *inputs: "",
    shape=lambda node, *inputs: (),
    build=lambda node, inputs, rule: as_it_was(node, *inputs),
    # A region of the rows back end. It is made after all passes, and only C can run it.
    meaning=None, tangent=None, adjoint=None, stacked=None, touched=None,
    varies=True,
)
define(
    "tabulated", "lookup", "table",
    dtype=lambda node, argument, *others: argument.dtype,
    shape=lambda node, argument, *others: (argument.shape[0], node.shape[1]),
    build=as_it_was,
    # A function of each row's one number. It is made after all passes, and a region takes it in.
    meaning=None, tangent=None, adjoint=None, stacked=None,
    touched=lambda node: (1,),
)
define(
    "part", "part", "index",
    dtype=lambda node, whole: _kind_of_part(node)[0],
    shape=lambda node, whole: _kind_of_part(node)[1],
    meaning=lambda call, parts: parts[call.node["index"]],
    build=lambda node, whole: (
        whole[node["index"]] if isinstance(whole, list) else as_it_was(node, whole)
    ),
    tangent=lambda node, changes: changes[0][node["index"]],
    adjoint=None, stacked=None, touched=None,  # Its compound's rules serve all parts at once.
)
