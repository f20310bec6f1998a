"""Whether a program is worth turning its rows into blocks. The tensor executor works on arrays
where they lie, and is quick as long as runs of adjacent elements are long.

Costs are in cycles for one row, roughly.
"""

from __future__ import annotations

import math
from typing import Sequence

from ferrule._native.ir import Node, families
from ferrule._native.ir.primitives import broadcast_shape
from ferrule._native.ir.sizes import Shape, Size, product, symbols_in
from ferrule._native.passes.rewrites.views import under_views
from ferrule._native.rows.numbering import row_shape
from ferrule._native.views import typical

#: For an element that is transposed, one in a full vector, and one that goes alone.
_TRANSPOSED, _IN_A_VECTOR, _ALONE = 0.4, 0.08, 1.2
#: For each run of adjacent elements, and for each result of a reduction or a product.
_RUN, _COMBINED = 2.0, 4.0

#: A transposition costs as much as runs of this length do.
_SQUARE_RUN = 6
_WIDE_ROW, _LONG_SUM = 1024, 32


def is_better_in_place(nodes: Sequence[Node], results: Sequence[Node]) -> bool:
    """`nodes` are those that vary, in order."""
    computed = [node for node in nodes if node.op != "input" and not _is_read_by_strides(node)]
    if _is_mostly_repeated(computed):
        return True
    if any(node.op == "conv" for node in nodes):
        return False
    if _is_mostly_a_wide_product(nodes):
        return True
    runs: dict[Node, float] = {}
    for node in nodes:
        runs[node] = _run_of(node, runs)
    ports = [*(node for node in nodes if node.op == "input"), *results]
    in_blocks = sum(_size(node.shape) for node in ports) * _TRANSPOSED
    in_blocks += sum(map(_terms, computed)) * _IN_A_VECTOR
    copied = filter(_is_read_by_strides, results)
    in_place = sum(_pass(node.shape, runs.get(node, math.inf)) for node in copied)
    return in_place + sum(_cost_in_place(node, runs) for node in computed) < in_blocks


def _is_mostly_repeated(computed: Sequence[Node]) -> bool:
    """What lacks one of the batch axes, as a layer on a global input does, would be computed again
    for each place along that axis."""
    axes = {node: {each for size in node.shape for each in symbols_in(size)} for node in computed}
    batch = set().union(*axes.values())
    repeated = sum(_terms(node) for node in computed if axes[node] != batch)
    return 2 * repeated > sum(map(_terms, computed))


def _is_mostly_a_wide_product(nodes: Sequence[Node]) -> bool:
    """A block of such rows leaves the first cache. But only blocks skip the zeros of a ReLU."""
    largest = max((node for node in nodes if node.op == "contract"), key=_terms, default=None)
    if largest is None:
        return False
    factors = [under_views(each)[0] for each in largest.inputs if not each.is_constant]
    is_wide = any(_size(each.shape) > _WIDE_ROW for each in (largest, *factors))
    return (
        (is_wide or len(factors) == 2)  # If both vary, a block holds every term.
        and _terms(largest) >= _LONG_SUM * _size(largest.shape)
        and all(each.attributes.get("function") != "relu" for each in factors)
    )


def _is_read_by_strides(node: Node) -> bool:
    """No strides give the copies of `repeat`, which reshapes what it has expanded."""
    repeats = node.op == "reshape" and node.inputs[0].op == "expand"
    return node.op in families.VIEWS | families.MARKS and not repeats


def _size(shape: Shape) -> int:
    return math.prod(row_shape(shape, {}))


def _terms(node: Node) -> int:
    return _size(broadcast_shape(node.inputs) if node.op in ("reduce", "contract") else node.shape)


def _pass(shape: Shape, run: float) -> float:
    return _size(shape) * min(max(_RUN / max(run, 1), _IN_A_VECTOR), _ALONE)


def _run_within(part: Shape, whole: Shape, steps: Sequence[Size] | None = None) -> float:
    """Of a part that is sliced from the whole, or is repeated to fill it."""
    run = 1
    for own, full, step in reversed(list(zip(part, whole, steps or [1] * len(part)))):
        if own != full or step != 1:
            is_adjacent = step == 1 or (step == -1 and run == 1)
            return run * typical(own) if is_adjacent else run
        run *= typical(own)
    return math.inf


def _run_of_operand(operand: Node, user: Node, runs: dict[Node, float]) -> float:
    """One that has a value for each line is as good as one that runs along it."""
    if operand.count == 1 or operand.shape == user.shape:
        return runs.get(operand, math.inf)
    repeats = [own != full for own, full in zip(operand.shape, user.shape) if full != 1]
    extents = [full for full in user.shape if full != 1]
    last_change = max(
        (axis for axis, each in enumerate(repeats) if each != repeats[-1]), default=-1
    )
    run = typical(product(extents[last_change + 1 :]))
    return run if repeats[-1] else min(run, runs.get(operand, math.inf))


def _run_of(node: Node, runs: dict[Node, float]) -> float:
    """How many of its elements are adjacent as they are read, or as a map makes them."""
    if node.op in families.ELEMENTWISE or node.op == "expand":
        return min(_run_of_operand(each, node, runs) for each in node.inputs)
    if not _is_read_by_strides(node):
        return math.inf
    (source,) = node.inputs
    if node.op == "slice":
        return min(runs[source], _run_within(node.shape, source.shape, node["steps"]))
    if node.op == "permute":
        last_moved = max(new for new, old in enumerate(node["axes"]) if new != old)
        if last_moved == node.rank - 1:  # Squares of it are transposed in vectors.
            return min(
                runs[source], _SQUARE_RUN, typical(node.shape[-1]), typical(source.shape[-1])
            )
        return min(runs[source], typical(product(node.shape[last_moved + 1 :])))
    return runs[source]


def _cost_in_place(node: Node, runs: dict[Node, float]) -> float:
    def copy(part: Node, steps: Sequence[Size] | None = None) -> float:
        run = min(runs.get(part, math.inf), _run_within(part.shape, node.shape, steps))
        return _pass(part.shape, run)

    if node.op in families.ELEMENTWISE:
        return _pass(node.shape, runs[node])
    if node.op == "reshape":
        return _pass(node.shape, runs.get(node.inputs[0], math.inf))
    if node.op == "concat":
        return sum(map(copy, node.inputs))
    if node.op == "update":
        return copy(node.inputs[0]) + copy(node.inputs[1], node["steps"])
    if node.op == "gather":
        return _pass(node.shape, typical(product(node.shape[node["axis"] + 1 :])))
    if node.op == "reduce" and (after := product(node.shape[max(node["axes"]) + 1 :])) != 1:
        (source,) = node.inputs
        return _pass(source.shape, min(runs[source], typical(after)))
    return _terms(node) * _ALONE + _size(node.shape) * _COMBINED
