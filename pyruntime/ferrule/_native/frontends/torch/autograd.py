"""Derivatives that a model takes inside `forward`."""

from __future__ import annotations

from typing import Any, Sequence

from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch import tensors
from ferrule._native.frontends.torch.tensors import Tensor
from ferrule._native.frontends.torch.turns import NoScan
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Node, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.scans import has_open_loops
from ferrule._native.passes.counting import counted
from ferrule._native.passes.vjp import vjp


def _passes(results: list[Node], variables: set[Node | None]) -> bool:
    return bool(variables) and tensors.reaches(results, variables.__contains__)


def _is_tracked(walk: Walk, tensor: Tensor) -> bool:
    return _passes([tensor.node], {leaf.variable for leaf in walk.leaves})


def _refuse_scan(walk: Walk) -> None:
    """The body of a scan does not show how its values follow from those of earlier turns."""
    if walk.body_start is not None:
        raise NoScan


def requires_grad(walk: Walk, tensor: Tensor) -> bool:
    if walk.leaves:
        _refuse_scan(walk)
    return _is_tracked(walk, tensor)


def set_requires_grad(walk: Walk, tensor: Tensor, is_required: bool = True) -> Tensor:
    if walk.guard and (tensor.birth < walk.guard.start or tensor.memory.owner is not None):
        walk.require_every_call("sets requires_grad")
    if tensor.node.op == "parameter":
        _refuse_scan(walk)
    if is_required and not _is_tracked(walk, tensor):
        tensor.variable = p.variable(tensor.node)
        tensor.relabel(tensor.variable)
        walk.leaves.append(tensor)
    elif not is_required and tensor in walk.leaves and tensor.variable is tensor.node:
        tensor.relabel(tensor.node.inputs[0])
    return tensor


def detach_in_place(walk: Walk, tensor: Tensor) -> Tensor:
    tensor.relabel(p.detach(tensor.node))
    return tensor


def _variable(walk: Walk, tensor: Tensor) -> Node:
    """Equal nodes are one, so the derivative by a tensor needs a node that is its alone."""
    if tensor.variable is not tensor.node:
        if tensor.site is not None:
            walk.lessons.variables.add(tensor.site)
        if not walk.is_learning:
            raise NotLowerable("it differentiates by a weight, or by a tensor that a view changed")
    return tensor.node


def grad(
    walk: Walk,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    weights: Sequence[Tensor | None] | None = None,
    retain_graph: Any = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> list[Tensor | None]:
    results = [output.node for output in outputs]
    cotangents = [
        p.scalar_like(result, 1) if weight is None else p.cast(weight.node, result.dtype)
        for result, weight in zip(results, weights or [None] * len(results))
    ]
    variables = [_variable(walk, tensor) for tensor in inputs]
    if any(variable.number < (walk.body_start or 0) for variable in variables):
        _refuse_scan(walk)
    if walk.is_learning:
        found: list[Node | None] = list(variables)  # This walk is thrown away.
    else:
        if has_open_loops(in_order(results)):
            results = counted(results, walk.measure, kept=in_order(variables))
        found = vjp(results, cotangents, variables)
    gradients: list[Tensor | None] = []
    for node, variable in zip(found, variables):
        if node is None and allow_unused and not _passes(results, {variable}):
            gradients.append(None)
            continue
        node = p.expand(p.scalar_like(variable, 0 if node is None else node), variable.shape)
        gradient = Tensor.of(node if create_graph else p.detach(node), is_plain=False)
        gradients.append(walk.made(gradient))
    return gradients


def backward(walk: Walk, outputs: Any, weights: Any, retain_graph: Any, create_graph: bool) -> None:
    walk.require_every_call("calls backward")
    _refuse_scan(walk)
    if isinstance(outputs, Tensor):
        outputs, weights = [outputs], [weights]
    leaves = [leaf for leaf in walk.leaves if leaf.variable is leaf.node]
    if any(leaf.memory.owner is not None for leaf in leaves):
        raise NotLowerable("it keeps state in the gradients of its own tensors")
    gradients = grad(walk, outputs, leaves, weights, None, create_graph, allow_unused=True)
    for leaf, gradient in zip(leaves, gradients):
        if leaf.grad is not None and gradient is not None:
            walk.write(leaf.grad, leaf.grad.node + gradient.node)
        else:
            leaf.grad = leaf.grad or gradient
