"""What a `precision` below the model's own lets a program do: docs/engines.md."""

from __future__ import annotations

import math
from typing import Any, Iterable, Iterator, Sequence

import numpy as np

from ferrule._native.ir import Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, split_inputs

#: The least terms and outputs of a product that gains from float32, and from bfloat16.
_WIDE, _WIDE_FOR_BFLOAT16 = (16, 8), (32, 16)
#: Their results lie about zero, however far from it their operands are.
_CENTRING = ("sub", "multiply_add", "sin", "cos", "tanh", "sigmoid")
_FOLLOWERS = families.MOVES | families.PRODUCTS | families.INDEXED | frozenset({"map", "reduce"})


def narrowed(program: Program) -> Program:
    """With its wide float64 layers in float32, and what lies between them. If it has none, it is
    returned itself."""
    sources = _sources(program)
    raw, exposed = _raw(sources), _exposed(sources, program.roots)
    chosen: set[Node] = set()
    for node in sources:
        if node.dtype != "float64":
            continue
        is_wide = _is_wide(node, *_WIDE) and raw.isdisjoint(node.inputs)
        if is_wide or (node not in exposed and _follows(node, chosen, raw)):
            chosen.add(node)

    def rule(old: Node, inputs: Sequence[Any]) -> Node | None:
        if old not in chosen:
            return None
        return p.cast(remake(old, list(map(_in_float32, inputs))), "float64")

    return program.rewritten(rule) if chosen else program


def rounded(program: Program) -> Program:
    """With the attribute "rounds" on the products that may round their factors to bfloat16."""
    program = _with_raw_terms_apart(program)
    raw = _raw(_sources(program))

    def rule(old: Node, inputs: Sequence[Any]) -> Node | None:
        is_wide = old.dtype == "float32" and _is_wide(old, *_WIDE_FOR_BFLOAT16)
        if not is_wide or not raw.isdisjoint(old.inputs) or not _has_pairs(old):
            return None
        return p.rounding(remake(old, inputs))

    return program.rewritten(rule)


def _with_raw_terms_apart(program: Program) -> Program:
    """A layer on hidden values that are joined with raw ones, as an LSTM's is, becomes two."""
    raw = _raw(_sources(program))

    parts: dict[Node, tuple[Node, Node]] = {}

    def rule(old: Node, inputs: Sequence[Any]) -> Node | None:
        if old.attributes.get("function") == "add":
            return _with_bias_first(inputs, parts)
        if old.op != "contract" or old.dtype != "float32" or not _is_wide(old, *_WIDE_FOR_BFLOAT16):
            return None
        (x, weights), (axis, *more) = sorted(inputs, key=lambda e: e.is_constant), old["axes"]
        joined, was = _unshaped(x), _unshaped(min(old.inputs, key=lambda e: e.is_constant))
        if more or joined.op != "concat" or [each in raw for each in was.inputs] != [False, True]:
            return None
        if joined.shape[joined["axis"] :] != tuple(n for n in x.shape[axis:] if n != 1):
            return None
        count, rest = (each.shape[joined["axis"]] for each in joined.inputs)
        if count < _WIDE_FOR_BFLOAT16[0] or count % 2:
            return None
        hidden, physical = (
            p.contract(
                p.reshape(part, p.replaced(x.shape, axis, n)),
                p.narrow(weights, axis, start, n),
                [axis],
            )
            for part, start, n in zip(joined.inputs, (0, count), (count, rest))
        )
        parts[hidden + physical] = hidden, physical
        return hidden + physical

    return program.rewritten(rule)


def _with_bias_first(terms: Sequence[Node], parts: dict[Node, tuple[Node, Node]]) -> Node | None:
    """Each of the two products then has one addend, which its step takes along."""
    total, bias = sorted(terms, key=lambda each: each.is_constant)
    if not bias.is_constant or _unshaped(total) not in parts:
        return None
    hidden, physical = (p.reshape(each, total.shape) for each in parts[_unshaped(total)])
    return hidden + (physical + bias)


def _unshaped(x: Node) -> Node:
    return x.inputs[0] if x.op == "reshape" else x


def rounds(program: Program) -> bool:
    return any("rounds" in node.attributes for node in _sources(program))


def _sources(program: Program) -> dict[Node, Sequence[Node]]:
    """The nodes that vary, also within scans, in order. Each has those that it is made from."""
    return dict(_with_sources(in_order(program.roots)))


def _with_sources(nodes: Iterable[Node]) -> Iterator[tuple[Node, Sequence[Node]]]:
    for node in nodes:
        if node.is_constant:
            continue
        if node.op == "scan":
            body = node["body"]
            first, sequences, _ = split_inputs(body, node.inputs)
            yield from zip(body.carried, zip(first, body.following))
            yield from zip(body.items, zip(sequences))
            yield from _with_sources(body.nodes)
        elif node.op == "part" and node.inputs[0].op == "scan":
            body = node.inputs[0]["body"]
            yield node, [[*body.following, *body.emitted][node["index"]]]
        else:
            yield node, node.inputs


def _weights_of(node: Node) -> Node | None:
    """The constant factor of a layer."""
    factors = node.inputs if node.op in families.PRODUCTS else ()
    return next((each for each in factors if each.is_constant and each.depends_on_weights), None)


def _raw(sources: dict[Node, Sequence[Node]]) -> set[Node]:
    """Physical values, which may have all that matters in their last digits."""
    raw = {node for node in sources if node.op in ("input", "slot") and node.is_real}
    passing = [
        node
        for node in sources
        if node.is_real
        and node.attributes.get("function") not in _CENTRING
        and not _weights_of(node)
    ]
    while True:  # A scan's values go round.
        count = len(raw)
        raw.update(node for node in passing if not raw.isdisjoint(sources[node]))
        if len(raw) == count:
            return raw


def _exposed(sources: dict[Node, Sequence[Node]], roots: Iterable[Node]) -> set[Node]:
    """The values that reach a result by way of no layer, as scaled outputs and energies do."""
    exposed, pending = set(), list(roots)
    while pending:
        node = pending.pop()
        if node not in exposed and node in sources:
            exposed.add(node)
            pending += () if _weights_of(node) else sources[node]
    return exposed


def _is_wide(node: Node, least_terms: int, least_outputs: int) -> bool:
    weights: Any = _weights_of(node)
    if weights is None:
        return False
    shape = weights.shape
    if node.op == "conv":  # Its vectors run along the grid, and each tap uses an input again.
        uses = shape[0] // node["groups"] * math.prod(shape[2:])
        return math.prod(shape[1:]) >= least_terms and 2 * uses >= least_outputs
    (other,) = set(node.inputs) - {weights}
    terms = math.prod(shape[axis] for axis in node["axes"])
    outputs = math.prod(n for n, beside in zip(shape, other.shape) if beside == 1)
    return terms >= least_terms and outputs >= least_outputs


def _has_pairs(node: Node) -> bool:
    """The kernels take two terms at a time, which a convolution finds in two channels."""
    weights: Any = _weights_of(node)
    axes = [1] if node.op == "conv" else node["axes"]
    return math.prod(weights.shape[axis] for axis in axes) % 2 == 0


def _follows(node: Node, chosen: set[Node], raw: set[Node]) -> bool:
    """Whether float32 would lose nothing that its operands have not lost."""
    reals = [each for each in node.inputs if each.is_real]
    if node.op not in _FOLLOWERS or chosen.isdisjoint(reals):
        return False
    others = [each for each in reals if each not in chosen]
    if node.op == "contract" or node.attributes.get("function") == "mul":
        return raw.isdisjoint(others) and all(map(_is_in_range, others))
    return all(each.is_constant and _is_in_range(each) for each in others)


def _is_in_range(node: Node) -> bool:
    if not node.is_constant or node.depends_on_weights:
        return True
    size, limits = np.abs(node.graph.value(p.unexpanded(node))), np.finfo("float32")
    return bool(((size == 0) | np.isinf(size) | ((size > limits.tiny) & (size < limits.max))).all())


def _in_float32(x: Node) -> Node:
    inner = p.unexpanded(x)
    if inner.op == "cast" and inner.inputs[0].dtype == "float32" and x.is_real:
        return p.expand(inner.inputs[0], x.shape)
    return p.cast(x, "float32") if x.is_real else x
