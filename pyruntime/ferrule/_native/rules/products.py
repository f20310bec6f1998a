"""Rules for matrix products. Those with a constant factor become dense steps."""

from __future__ import annotations

import math
import string
from typing import Any, Sequence

import numpy as np
import torch

from ferrule._native.constants import Constant
from ferrule._native.errors import NotLowerable, WrongKind, WrongRank
from ferrule._native.rules.elementwise import add, check_weights, mul
from ferrule._native.rules.indexing import select
from ferrule._native.rules.reductions import total
from ferrule._native.rules.shapes import permute, unsqueeze
from ferrule._native.rules.table import rule
from ferrule._native.values import Rows

#: Two factors that both vary multiply element by element, which only pays while they are small.
_MAX_TERMS = 1 << 13


@rule("linear")
def linear(x: Any, weight: Any, bias: Any = None) -> Rows:
    check_weights(x, weight)
    if len(weight.shape) == 1:
        return select(linear(x, x.graph.constants.derive(torch.atleast_2d, weight), bias), -1, 0)
    count, depth = weight.shape
    if bias is not None and not (isinstance(bias, Constant) and bias.shape == (count,)):
        return add(linear(x, weight), bias)
    check_weights(x, bias)
    x.graph.require(x.index.shape[x.row_axis(-1)], depth)
    x.graph.require(x.index.size, 1, x.index.size > 0)
    elements = x.graph.dense(x.elements.ravel(), depth, weight, bias)
    return x.like(elements.reshape(*x.index.shape[:-1], count))


def _arranged(x: Rows, letters: str, order: str) -> Rows:
    """`x`, whose axes have these letters, with axes in `order`. Any new ones have extent 1."""
    x = permute(x, [letters.index(letter) for letter in order if letter in letters])
    for axis, letter in enumerate(order):
        x = x if letter in letters else unsqueeze(x, axis)
    return x


def _matrix(weight: torch.Tensor, order: list[int], shape: list[int], index: int) -> Any:
    return weight.permute(order).reshape(shape)[index]


def _contract_with_constant(x: Rows, own: str, weight: Constant, its: str, result: str) -> Rows:
    """A dense layer for each value of the indices that both factors and the result have."""
    check_weights(x, weight)
    groups = "".join(letter for letter in its if letter in own and letter in result)
    summed = "".join(letter for letter in its if letter not in result)
    outputs = "".join(letter for letter in its if letter not in own)
    others = "".join(letter for letter in own if letter not in its)
    extent = dict(zip(its, weight.shape))
    for letter in groups + summed:
        x.graph.require(x.index.shape[x.row_axis(own.index(letter))], extent[letter])
    shape = [math.prod(extent[letter] for letter in part) for part in (groups, outputs, summed)]
    order = [its.index(letter) for letter in groups + outputs + summed]

    x = _arranged(x, own, groups + others + summed)
    parts = [
        x.graph.dense(
            line, shape[2], x.graph.constants.derive(_matrix, weight, order, shape, i), None
        )
        for i, line in enumerate(x.elements.reshape(shape[0], -1))
    ]
    kept = len(groups + others)
    elements = np.reshape(parts, [*x.index.shape[:kept], *(extent[letter] for letter in outputs)])
    product = x.like(elements, x.labels[:kept] + ((),) * len(outputs))
    return _arranged(product, groups + others + outputs, result)


def contract(a: Any, a_letters: str, b: Any, b_letters: str, result: str) -> Rows:
    """The product of two tensors, summed over the letters that both have and `result` lacks."""
    if (len(a.shape), len(b.shape)) != (len(a_letters), len(b_letters)):
        raise WrongRank
    summed = "".join(letter for letter in a_letters if letter not in result)
    repeats = any(len(set(each)) < len(each) for each in (a_letters, b_letters, result))
    if repeats or set(summed) != set(b_letters) - set(result):
        raise NotLowerable("it uses a form of aten::einsum that the native engine lacks")
    if isinstance(b, Constant):
        return _contract_with_constant(a, a_letters, b, b_letters, result)
    if isinstance(a, Constant):
        return _contract_with_constant(b, b_letters, a, a_letters, result)
    if a.dtype != b.dtype:
        raise WrongKind(a.dtype, b.dtype)
    a, b = _arranged(a, a_letters, result + summed), _arranged(b, b_letters, result + summed)
    dims = range(len(result), a.rank)
    for dim in dims:
        a.graph.require(a.index.shape[a.row_axis(dim)], b.index.shape[b.row_axis(dim)])
    if math.prod(map(max, a.index.shape, b.index.shape)) > _MAX_TERMS:
        raise NotLowerable("it multiplies large matrices that both depend on its inputs")
    return total(mul(a, b), dims) if summed else mul(a, b)


@rule("einsum")
def einsum(equation: str, tensors: Sequence[Any], path: Any = None) -> Rows:
    given, arrow, result = equation.replace(" ", "").partition("->")
    if len(tensors) != 2 or not arrow:
        raise NotLowerable("it uses a form of aten::einsum that the native engine lacks")
    # Digits and punctuation stand for the axes of an ellipsis, counted from the last.
    spare = string.digits + string.punctuation
    terms = given.split(",")
    spans = [
        len(t.shape) - len(term) + 3 if "..." in term else 0 for t, term in zip(tensors, terms)
    ]
    first, second, result = (
        term.replace("...", spare[: max(span, 0)][::-1])
        for term, span in zip([*terms, result], [*spans, max(spans)])
    )
    return contract(tensors[0], first, tensors[1], second, result)


@rule("matmul")
def matmul(a: Any, other: Any) -> Rows:
    if not a.shape or not other.shape:
        raise WrongRank
    if isinstance(other, Constant) and len(other.shape) <= 2:
        return linear(a, a.graph.constants.derive(torch.t, other))
    first, rows = ("...ik", "i") if len(a.shape) > 1 else ("k", "")
    second, columns = ("...kj", "j") if len(other.shape) > 1 else ("k", "")
    return einsum(f"{first},{second}->...{rows}{columns}", [a, other])


def _plus_product(bias: Any, product: Rows, beta: Any, alpha: Any) -> Rows:
    if beta != 1:
        raise NotLowerable("it scales the bias of a matrix product")
    return rule["add"](bias, product, alpha)


@rule("addmm")
def addmm(bias: Any, mat1: Any, mat2: Any, beta: Any = 1, alpha: Any = 1) -> Rows:
    if (beta, alpha, len(mat1.shape)) == (1, 1, 2) and isinstance(mat2, Constant):
        return linear(mat1, mat1.graph.constants.derive(torch.t, mat2), bias)
    return _plus_product(bias, rule["mm"](mat1, mat2), beta, alpha)


@rule("baddbmm")
def baddbmm(bias: Any, batch1: Any, batch2: Any, beta: Any = 1, alpha: Any = 1) -> Rows:
    return _plus_product(bias, rule["bmm"](batch1, batch2), beta, alpha)


@rule("bilinear")
def bilinear(x: Any, input2: Any, weight: Any, bias: Any = None) -> Rows:
    product = einsum("...oj,...j->...o", [einsum("...i,oij->...oj", [x, weight]), input2])
    return product if bias is None else add(product, bias)


rule.update(
    mm=lambda a, mat2: contract(a, "ik", mat2, "kj", "ij"),
    bmm=lambda a, mat2: contract(a, "gik", mat2, "gkj", "gij"),
    mv=lambda a, vec: contract(a, "ik", vec, "k", "i"),
    dot=lambda a, tensor: contract(a, "k", tensor, "k", ""),
)
