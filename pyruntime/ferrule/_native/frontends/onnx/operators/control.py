"""Branches, loops and sequences of tensors."""

from __future__ import annotations

from typing import Any, Sequence

import onnx

from ferrule._native.builders import shapes
from ferrule._native.builders.elementwise import where
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx.loops import Loop, scan_in_scope
from ferrule._native.frontends.onnx.scope import OPERATORS, Scope, Step, all_nodes, operator
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


@operator("If")
def branch(
    condition: Node, *, step: Step, then_branch: onnx.GraphProto, else_branch: onnx.GraphProto
) -> tuple[Any, ...]:
    (is_true,) = step.scope.extents.known(condition)
    condition = p.reshape(condition, ())

    def run(graph: onnx.GraphProto, is_taken: Node | None) -> list[Any]:
        scope = step.scope.inner(checks=[])
        for name in {name for node in all_nodes(graph.node) for name in node.input}:
            x = scope.values.get(name)
            if is_taken is not None and isinstance(x, Node) and x.is_real and not x.is_constant:
                # Or a NaN in the branch that a call does not take would reach its derivatives.
                scope.values[name] = where(is_taken, x, p.detach(x))
        results = scope.run(graph)
        step.result_dtypes = [scope.narrow.get(each.name) for each in graph.output]
        for holds, message in scope.checks:
            step.check(holds if is_taken is None else where(is_taken, holds, True), message)
        return results

    if isinstance(is_true, int):
        return tuple(run(then_branch if is_true else else_branch, None))
    sides = run(then_branch, condition), run(else_branch, ~condition)
    for one, other in zip(*sides):
        if one.rank != other.rank or not all(
            map(step.graph.conditions.same, one.shape, other.shape)
        ):
            raise NotLowerable("values choose between branches whose results differ in shape")
    return tuple(where(condition, one, other) for one, other in zip(*sides))


@operator("Loop")
def loop(
    most: Node | None, condition: Node | None, *first: Any, step: Step, body: onnx.GraphProto
) -> tuple[Any, ...]:
    return tuple(Loop(step, body, most, condition, first).results())


@operator("Scan")
def scan(
    *inputs: Node,
    step: Step,
    body: onnx.GraphProto,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Node, ...]:
    if step.version < 9:
        raise NotLowerable("its Scan is that of opset 8")
    first, sequences = inputs[:-num_scan_inputs], list(inputs[-num_scan_inputs:])
    for index, axis in enumerate(scan_input_axes):
        sequences[index] = shapes.move_axes(sequences[index], axis, 0)
    for index, reverse in enumerate(scan_input_directions):
        sequences[index] = shapes.flip(sequences[index], 0) if reverse else sequences[index]

    def turn(scope: Scope, carried: Sequence[Node], items: Sequence[Node]) -> Any:
        results = step.run_body(scope, body, [*carried, *items])
        step.result_dtypes = [scope.narrow.get(each.name) for each in body.output]
        return results[: len(first)], results[len(first) :]

    last, emitted = scan_in_scope(step, turn, first, sequences)
    for index, reverse in enumerate(scan_output_directions):
        emitted[index] = shapes.flip(emitted[index], 0) if reverse else emitted[index]
    for index, axis in enumerate(scan_output_axes):
        emitted[index] = shapes.move_axes(emitted[index], 0, axis)
    return (*last, *emitted)


# ---- A sequence is a list of nodes ----


def _inserted(items: list[Node], x: Node, place: Node | None = None, *, step: Step) -> list[Node]:
    index = len(items) if place is None else step.numbers(place)[0]
    return [*items[:index], x, *items[index:]]


def _erased(items: list[Node], place: Node | None = None, *, step: Step) -> list[Node]:
    left = list(items)
    del left[-1 if place is None else step.numbers(place)[0]]
    return left


def _joined(items: list[Node], *, axis: int, new_axis: int = 0) -> Node:
    return (shapes.stack if new_axis else shapes.concat)(items, axis)


@operator("SplitToSequence")
def split(
    x: Node, each: Node | None = None, *, step: Step, axis: int = 0, keepdims: int = 1
) -> Any:
    if each is not None and each.rank:
        return shapes.split(x, axis, step.sizes(each))
    if each is None and not keepdims:
        return shapes.unbind(x, axis)
    (size,), extent = [1] if each is None else step.sizes(each), x.shape[axis]
    count = x.graph.conditions.fix((extent + size - 1) // size)
    return shapes.split(x, axis, [size] * (count - 1) + [extent - size * (count - 1)])


OPERATORS.update(
    SequenceEmpty=lambda dtype=0: [],
    SequenceConstruct=lambda *items: list(items),
    SequenceLength=lambda items, step: step.graph.size(len(items)),
    SequenceAt=lambda items, place, step: items[step.numbers(place)[0]],
    SequenceInsert=_inserted,
    SequenceErase=_erased,
    ConcatFromSequence=_joined,
)
