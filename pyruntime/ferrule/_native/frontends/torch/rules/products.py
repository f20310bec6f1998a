"""Rules for matrix products."""

from __future__ import annotations

import functools
from typing import Any, Sequence

from ferrule._native.builders import products, shapes
from ferrule._native.frontends.torch.rules.elementwise import multiply, scaled
from ferrule._native.frontends.torch.rules.promotion import alike, promoted
from ferrule._native.frontends.torch.rules.reductions import total
from ferrule._native.frontends.torch.rules.table import rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


@rule("linear")
def _linear(x: Node, weight: Node, bias: Node | None = None) -> Node:
    product = products.matmul(x, weight) if weight.rank == 1 else products.linear(x, weight)
    return product if bias is None else product + bias


def _ranked_product(a: Node, b: Node, a_rank: int, b_rank: int) -> Node:
    shapes.require_rank(a, a_rank)
    shapes.require_rank(b, b_rank)
    if a_rank == 3:
        a.graph.conditions.require_equal(a.shape[0], b.shape[0])
    return products.matmul(a, b)


@rule("einsum")
def _einsum(equation: str, tensors: Sequence[Node], path: Any = None) -> Node:
    # torch multiplies tensors of two dtypes where it sums over nothing.
    return products.einsum(equation, alike(tensors))


@rule("inner")
def _inner(x: Node, other: Node) -> Node:
    return products.tensordot(x, other, [-1], [-1]) if x.rank and other.rank else multiply(x, other)


@rule("outer", "ger")
def _outer(x: Node, vec2: Node) -> Node:
    for vector in (x, vec2):
        shapes.require_rank(vector, 1)
    return multiply(shapes.unsqueeze(x, 1), vec2)


@rule("kron")
def _kron(x: Node, other: Node) -> Node:
    x, other = p.with_rank(x, other.rank), p.with_rank(other, x.rank)
    coarse = p.reshape(x, [n for extent in x.shape for n in (extent, 1)])
    fine = p.reshape(other, [n for extent in other.shape for n in (1, extent)])
    return p.reshape(multiply(coarse, fine), [a * b for a, b in zip(x.shape, other.shape)])


@rule("bilinear")
def _bilinear(x: Node, input2: Node, weight: Node, bias: Node | None = None) -> Node:
    product = products.einsum("...i,oij,...j->...o", [x, weight, input2])
    return product if bias is None else product + bias


@rule("_trilinear")
def _trilinear(i1: Node, i2: Node, i3: Node, sumdim: Sequence[int], **spread: Any) -> Node:
    axes = range(i1.rank + len(spread["expand1"]))
    labels = [[axis for axis in axes if axis not in spread[f"expand{i}"]] for i in (1, 2, 3)]
    return products.labelled_product([i1, i2, i3], labels, [a for a in axes if a not in sumdim])


@rule("linalg_cross", "cross")
def _cross(x: Node, other: Node, dim: int | None = -1) -> Node:
    conditions = x.graph.conditions
    if dim is None:
        dim = [conditions.decide_equal(extent, 3) for extent in x.shape].index(True)
    (a0, a1, a2), (b0, b1, b2) = (shapes.split(v, dim, [1] * 3) for v in promoted(x, other))
    return shapes.concat([a1 * b2 - a2 * b1, a2 * b0 - a0 * b2, a0 * b1 - a1 * b0], dim)


def _plus_product(bias: Node, product: Node, beta: Any = 1, alpha: Any = 1) -> Node:
    """A term whose factor is 0 is left out, with any NaN in it."""
    if beta == 0:
        return scaled(product, alpha) if alpha != 0 else shapes.full_like(product, 0)
    bias = p.expand(scaled(bias, beta), product.shape)
    return bias if alpha == 0 else scaled(product, alpha) + bias


rule("matmul", "linalg_matmul")(lambda x, other: products.matmul(x, other))
rule("linalg_multi_dot", "chain_matmul")(lambda tensors: functools.reduce(products.matmul, tensors))
rule.update(
    mm=lambda x, mat2: _ranked_product(x, mat2, 2, 2),
    bmm=lambda x, mat2: _ranked_product(x, mat2, 3, 3),
    mv=lambda x, vec: _ranked_product(x, vec, 2, 1),
    dot=lambda x, tensor: _ranked_product(x, tensor, 1, 1),
    vdot=lambda x, other: _ranked_product(x, other, 1, 1),
    addmm=lambda x, mat1, mat2, **by: _plus_product(x, rule["mm"](mat1, mat2), **by),
    addmv=lambda x, mat, vec, **by: _plus_product(x, rule["mv"](mat, vec), **by),
    addr=lambda x, vec1, vec2, beta=1, alpha=1: _plus_product(
        x, scaled(_outer(vec1, vec2), alpha), beta
    ),
    baddbmm=lambda x, batch1, batch2, **by: _plus_product(x, rule["bmm"](batch1, batch2), **by),
    addbmm=lambda x, batch1, batch2, **by: _plus_product(
        x, products.einsum("bik,bkj->ij", [batch1, batch2]), **by
    ),
    tensordot=lambda x, other, dims_self, dims_other: products.tensordot(
        x, other, dims_self, dims_other
    ),
    linalg_vecdot=lambda x, y, dim=-1: total(multiply(x, y), dim),
    trace=lambda x: total(shapes.diagonal(x), -1),
)
