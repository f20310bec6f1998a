"""Matrix products and convolutions, with the addition and the activation that follow them."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Mapping, Sequence

from ferrule._native import packing
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.functions import FOR_REALS
from ferrule._native.ir.sizes import Size, numbers, product
from ferrule._native.passes.rewrites.views import under_views
from ferrule._native.tensors.steps import Step, Steps, code_of
from ferrule._native.views import View, merge_axes, typical

_CONV_PANEL = 8
_RESCALES, _OWNS_GAPS = 1, 2
_RELU, _AS_DOTS, _ROUNDS, _OF_GAPS = 1, 2, 4, 8
_MAX_DOT_COLUMNS, _MAX_DOT_TERMS = 5, 4096
_LONG_ROW = 32
_MAX_GEOMETRY = 1 << 20


@dataclass
class Product:
    """`nodes` runs from a contract or conv to the last node that its step computes."""

    nodes: list[Node]
    addend: Node | None = None
    activation: Node | None = None
    #: The factor and the addend of a batch norm that follows a convolution's ReLU.
    rescaling: Sequence[Node] = ()
    #: Only a convolution reads it, so its rows may as well lie apart.
    may_have_gaps: bool = False


def find_product(node: Node, only_user: Mapping[Node, Node]) -> Product:
    found = Product([node])
    last = node
    while (user := only_user.get(last)) is not None and user.count == node.count:
        function = user["function"] if user.op == "map" and not found.activation else ""
        others = [each for each in user.inputs if each is not last]
        if function == "add" and found.addend is None and _takes_addend(node, others[0]):
            found.addend = others[0]
        elif function and user.inputs[0] is last and _takes_activation(node, function, others):
            found.activation = user
        elif _takes_rescaling(found, user):
            found.rescaling = others
        elif user.op != "reshape" or node.op == "conv":
            break
        found.nodes.append(last := user)
    found.may_have_gaps = user is not None and user.op == "conv"
    return found


def _takes_addend(node: Node, addend: Node) -> bool:
    return node.op == "contract" or _is_by_channel(addend)


def _is_by_channel(node: Node) -> bool:
    return node.is_constant and all(n == 1 for axis, n in enumerate(node.shape) if axis != 1)


def _takes_rescaling(found: Product, user: Node) -> bool:
    follows_relu = found.activation is found.nodes[-1] and found.nodes[-1]["function"] == "relu"
    is_affine = user.op == "map" and user["function"] == "multiply_add"
    return (
        found.nodes[0].op == "conv"
        and follows_relu
        and is_affine
        and all(map(_is_by_channel, user.inputs[1:]))
    )


def _takes_activation(node: Node, function: str, others: Sequence[Node]) -> bool:
    if node.op == "contract":
        return function == "relu"
    is_plain = len(others) < 2 and all(each.is_constant and each.count == 1 for each in others)
    return is_plain and function in FOR_REALS


# ---- Matrix products ----


def free_axes(node: Node, side: int) -> list[int]:
    """The axes of a contract that only this operand has."""
    own, other = node.inputs[side].shape, node.inputs[1 - side].shape
    return [axis for axis in range(node.rank) if own[axis] != 1 and other[axis] == 1]


def is_better_as_sum(node: Node) -> bool:
    """Whether a contract would fill just one lane of each vector, or would transpose a matrix of
    long rows to use each element once."""
    known = [side for side in (0, 1) if p.unexpanded(node.inputs[side]).is_constant]
    wide = [node.inputs[side] for side in known or (0, 1) if free_axes(node, side)]
    if known or len(wide) != 1:
        return not wide
    is_turned = any(view.op == "permute" for view in under_views(wide[0])[1])
    is_long = typical(wide[0].shape[-1]) >= _LONG_ROW
    return node["axes"] == (node.rank - 1,) and is_long and not is_turned


def _grouped(view: View, *groups: Sequence[int]) -> View | None:
    """With each group of axes as one."""
    merged = [merge_axes([view.permuted(group)])[0] for group in groups]
    if any(len(each.shape) > 1 for each in merged):
        return None
    shape, strides = zip(*((each.shape[0], each.strides[0]) for each in merged))
    return view._replace(shape=shape, strides=strides)


def _arranged(steps: Steps, view: View, groups: Sequence[Sequence[int]], adjacent: bool) -> View:
    """`_grouped`, after a copy if that is needed, or if the last axis must be `adjacent`."""
    result = _grouped(view, *groups)
    if result is None or (adjacent and not result.is_adjacent(-1)):
        inner = [axis for group in groups[-2:] for axis in group]
        order = [axis for axis in range(len(view.shape)) if axis not in inner] + inner
        shape = [
            n if axis in inner else lean
            for axis, (n, lean) in enumerate(zip(view.shape, view.lean().shape))
        ]
        copy = steps.copy(view._replace(shape=tuple(shape)), order)
        result = _grouped(copy.expanded(view.shape), *groups)
    assert result is not None
    return result


def _matrices(
    view: View, outer: Sequence[int], rows: Sequence[int], columns: Sequence[int]
) -> Node:
    """A constant as [*outer, rows, columns], with extent 1 on the outer axes where it repeats."""
    view = view.permuted([*outer, *rows, *columns])
    batch, inner = view.lean().shape[: len(outer)], view.shape[len(outer) :]
    node = packing.node_of(view._replace(shape=(*batch, *inner)))
    return p.reshape(node, (*batch, product(inner[: len(rows)]), product(inner[len(rows) :])))


def _panels_of(matrices: Node, batch: Sequence[Size]) -> View:
    form = packing.dense_panels(matrices)
    shape = (*batch, form.shape[-3], matrices.shape[-2], form.shape[-1])
    return packing.stored(form).expanded(shape)


def _varying_factor(steps: Steps, view: View, groups: Sequence[Sequence[int]]) -> View:
    """The step itself transposes one whose terms are adjacent, a strip at a time."""
    grouped = _grouped(view, *groups)
    if grouped is not None and grouped.strides[-2] == 1 and grouped.strides[-1] != 0:
        return grouped
    return _arranged(steps, view, groups, adjacent=True)


def _is_better_as_dots(view: View, terms: Sequence[int], columns: Sequence[int]) -> bool:
    """Only the weights decide, since it changes the order of a sum and the batch must not."""
    depth, count = (math.prod(numbers([view.shape[i] for i in axes])) for axes in (terms, columns))
    return count <= _MAX_DOT_COLUMNS and 12 * max(count, 2) <= depth <= _MAX_DOT_TERMS


def _is_packable(view: View, axes: Sequence[int]) -> bool:
    return view.is_known and all(isinstance(view.shape[i], int) and view.shape[i] for i in axes)


def _vector_side(node: Node, views: Sequence[View]) -> int:
    """The operand along whose free axes vectors run."""

    def merit(side: int) -> tuple[bool, bool, bool, int, int]:
        view, axes = views[side], free_axes(node, side)
        count = typical(product(view.shape[axis] for axis in axes))
        is_adjacent = any(view.strides[axis] == 1 for axis in axes)
        return bool(axes), view.is_known, is_adjacent and count >= 8, min(count, 16), side

    return max((0, 1), key=merit)


def emit_contract(
    steps: Steps,
    node: Node,
    views: Sequence[View],
    addend: View | None,
    relu: bool,
    hint: View | None,
    of_gaps: bool = False,
) -> View:
    """`addend` and `hint` have the node's shape. With `of_gaps`, squares of the operands'
    differences take the place of their products."""
    whole = tuple(b if a == 1 else a for a, b in zip(views[0].shape, views[1].shape))
    side = _vector_side(node, views)
    a, b = views[1 - side].expanded(whole), views[side].expanded(whole)
    rows, columns = free_axes(node, 1 - side), free_axes(node, side)
    terms = [axis for axis in a.order() if axis in node["axes"]]
    is_packed = _is_packable(b, [*terms, *columns])
    as_dots = is_packed and not of_gaps and _is_better_as_dots(b, terms, columns)
    rounds = is_packed and not as_dots and "rounds" in node.attributes
    if not is_packed:
        columns = [axis for axis in b.order() if axis in columns]
    outer = [axis for axis in range(node.rank) if axis not in (*rows, *columns, *terms)]
    outer += [axis for axis in a.order() if axis in rows]
    each = [[axis] for axis in outer]

    result = hint
    c = None if hint is None else _grouped(hint, *each, columns)
    if result is None or c is None or not c.is_adjacent(-1):
        result = steps.fresh(node.dtype, node.shape, [*terms, *outer, *columns])
        c = _arranged(steps, result, [*each, columns], adjacent=True)
    operands = [c, _arranged(steps, a, [*each, [], terms], adjacent=as_dots or rounds)]
    batch = [b.shape[axis] for axis in outer]
    if as_dots:
        form = _matrices(b, outer, columns, terms)
        operands.append(packing.stored(form).expanded((*batch, *form.shape[-2:])))
    elif is_packed:
        operands.append(_panels_of(_matrices(b, outer, terms, columns), batch))
    else:
        operands.append(_varying_factor(steps, b, [*each, terms, columns]))
    if addend is not None:
        operands.append(_arranged(steps, addend, [*each, [], columns], adjacent=True))
    if rounds:
        operands.append(_panels_of(packing.paired(_matrices(b, outer, terms, columns)), batch))
    forms_of_b = {2, len(operands) - 1} if rounds else {2}

    # The last of the outer axes gives the rows, unless b differs along it.
    heads = merge_axes([view.permuted(range(len(outer))) for view in operands])
    if heads[2].strides[-1] != 0:
        heads = [v._replace(shape=(*v.shape, 1), strides=(*v.strides, 0)) for v in heads]
    for i in forms_of_b:
        heads[i] = heads[i].permuted(range(len(heads[i].shape) - 1))
    tails = [
        view.permuted(
            range(len(outer) if i in forms_of_b else len(view.shape) - 1, len(view.shape))
        )
        for i, view in enumerate(operands)
    ]
    c, *read = (
        h._replace(shape=h.shape + t.shape, strides=h.strides + t.strides)
        for h, t in zip(heads, tails)
    )
    uses = product(whole[axis] for axis in rows) if is_packed else None
    flags = _RELU * relu | _AS_DOTS * as_dots | _ROUNDS * rounds | _OF_GAPS * of_gaps
    steps.add(Step("contract", [c], read, [flags], node.dtype, product(whole), uses))
    return result


# ---- Convolutions ----


def _by_groups(rows: Node, groups: int) -> Node:
    """A constant whose first axis has the outputs, as [groups, terms, outputs]."""
    count, *inner = numbers(rows.shape)
    return p.permute(p.reshape(rows, (groups, count // groups, math.prod(inner))), (0, 2, 1))


def _finish(found: Product) -> Node:
    """For each output its bias, and the factor and the addend that follow ReLU."""
    node = found.nodes[0]
    zero = node.graph.constant(0, node.dtype)
    ends = [found.addend or zero, *(found.rescaling or (zero, zero))]
    return p.concat(
        [p.expand(p.reshape(end, (end.count, 1)), (node.shape[1], 1)) for end in ends], 1
    )


def _on_three_axes(view: View) -> View:
    fill = 5 - len(view.shape)
    shape, strides = view.shape, view.strides
    return view._replace(
        shape=(*shape[:2], *[1] * fill, *shape[2:]),
        strides=(*strides[:2], *[0] * fill, *strides[2:]),
    )


def emit_conv(steps: Steps, found: Product, x: View, slope: View, hint: View | None) -> View:
    node = found.nodes[0]
    weight = node.inputs[1]
    if weight.count == 0:
        raise NotLowerable("it has a convolution without weights")
    flags = _RESCALES * bool(found.rescaling) | _ROUNDS * ("rounds" in node.attributes)
    if hint is not None and hint.is_adjacent(-1):
        y = hint
    elif found.may_have_gaps and node.rank > 3 and node["stride"][-1] == 1:
        # With rows as far apart as in the kernel's patch, it writes them where they stay.
        pitch = node.shape[-1] + (weight.shape[-1] - 1) * node["dilation"][-1]
        y = steps.fresh(node.dtype, (*node.shape[:-1], pitch))._replace(shape=node.shape)
        flags |= _OWNS_GAPS
    else:
        y = steps.fresh(node.dtype, node.shape)
    function = "copy" if found.activation is None else found.activation["function"]
    parameters: list[Size] = [code_of(function, node.dtype), flags, *[1, 1, 1, 0] * (5 - node.rank)]
    for geometry in zip(weight.shape[2:], node["stride"], node["dilation"], node["padding"]):
        parameters += [*geometry[:3], geometry[3][0]]
    if any(isinstance(each, int) and each > _MAX_GEOMETRY for each in parameters):
        raise NotLowerable(f"a convolution reaches over more than {_MAX_GEOMETRY} cells")
    matrices, finish = (_by_groups(rows, node["groups"]) for rows in (weight, _finish(found)))
    constants = [packing.stored(packing.panels(each, _CONV_PANEL)) for each in (matrices, finish)]
    constants.append(slope)
    if flags & _ROUNDS:
        x = x if x.is_adjacent(-1) else steps.copy(x)
        pairs = packing.paired(matrices, math.prod(numbers(weight.shape[2:])))
        constants.append(packing.stored(packing.panels(pairs, _CONV_PANEL // 2)))
    read = [_on_three_axes(x), *constants]
    cost = node.count * product(weight.shape[1:])
    steps.add(Step("conv", [_on_three_axes(y)], read, parameters, node.dtype, cost))
    return y
