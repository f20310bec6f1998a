"""Repeats a computation for many values of some leaves at once, on a new first axis."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

from ferrule._native.ir import Node, Size, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.rewrite import remake, split_inputs
from ferrule._native.ir.scans import scan
from ferrule._native.passes.linear_scans import parameters_of, varying_inside


def stacked(results: Sequence[Node], leaves: Mapping[Node, Node]) -> list[Node]:
    """The results for each of the values that `leaves` stacks. The leaves must reach only reals,
    as the changes of a derivative do."""
    count = next(iter(leaves.values())).shape[0]
    found = _stack(in_order(results), dict(leaves), {}, count)
    return [found.get(each) or _repeated(each, count) for each in results]


def _repeated(x: Node, count: Size) -> Node:
    return p.expand(p.reshape(x, (1, *x.shape)), (count, *x.shape))


def _swapped(x: Node) -> Node:
    return p.permute(x, (1, 0, *range(2, x.rank)))


def _stack(
    nodes: Sequence[Node], stacks: dict[Node, Any], plain: dict[Node, Any], count: Size
) -> dict[Node, Any]:
    """Adds to `stacks`. `plain` has the replacements of nodes that are alike in all directions."""
    for node in nodes:
        node.graph.origin = node.origin
        inputs = [plain.get(each, each) for each in node.inputs]
        if not any(each in stacks for each in node.inputs):
            if any(each in plain for each in node.inputs):
                plain[node] = remake(node, inputs)
        elif node.op == "scan":
            stacks[node] = _scan(node, [stacks.get(each) for each in node.inputs], inputs, count)
        elif node.op == "part":
            is_stacked, value = stacks[node.inputs[0]][node["index"]]
            (stacks if is_stacked else plain)[node] = value
        else:
            wide = [stacks.get(old) or _repeated(x, count) for old, x in zip(node.inputs, inputs)]
            found = _RULES[node.op](node, *wide) if node.op != "conv" else _conv(node, wide[0])
            stacks[node] = p.expand(found, (count, *node.shape))
    return stacks


def _later(axes: Sequence[int]) -> list[int]:
    return [axis + 1 for axis in axes]


def _conv(node: Node, x: Node) -> Node:
    """The directions join the batch, behind its rows, so that those still follow one another."""
    count, rows, *rest = x.shape
    y = p.conv(p.reshape(_swapped(x), (rows * count, *rest)), node.inputs[1], **node.attributes)
    return _swapped(p.reshape(y, (rows, count, *node.shape[1:])))


def _scan(
    node: Node, stacks: Sequence[Node | None], inputs: Sequence[Node], count: Size
) -> list[tuple[bool, Node]]:
    body = node["body"]
    varies = varying_inside(node, [stack is not None for stack in stacks])
    values = [
        (stack or _repeated(x, count)) if parameter in varies else x
        for parameter, stack, x in zip(parameters_of(body), stacks, inputs)
    ]
    first, sequences, captured = split_inputs(body, values)
    sequences = [_swapped(x) if item in varies else x for item, x in zip(body.items, sequences)]

    def turn(carried: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        given = dict(zip(parameters_of(body), [*carried, *items, *captured]))
        plain = {old: new for old, new in given.items() if old not in varies}
        found = _stack(body.nodes, {k: v for k, v in given.items() if k in varies}, plain, count)

        def value(old: Node, is_stacked: bool) -> Node:
            own = plain.get(old, old)
            return (found.get(old) or _repeated(own, count)) if is_stacked else own

        following = [value(new, old in varies) for old, new in zip(body.carried, body.following)]
        return following, [value(each, each in varies) for each in body.emitted]

    last, emitted = scan(turn, first, sequences, node["reverse"])
    emitted = [_swapped(x) if each in varies else x for each, x in zip(body.emitted, emitted)]
    return [(each in varies, x) for each, x in zip([*body.carried, *body.emitted], last + emitted)]


#: Each takes a node and its inputs with the new axis.
_RULES: dict[str, Callable[..., Node]] = {
    "cast": lambda node, x: p.cast(x, node.dtype),
    "reshape": lambda node, x: p.reshape(x, (x.shape[0], *node.shape)),
    "permute": lambda node, x: p.permute(x, [0, *_later(node["axes"])]),
    "expand": lambda node, x: x,
    "slice": lambda node, x: p.take_region(
        x, (0, *node["starts"]), (x.shape[0], *node.shape), (1, *node["steps"])
    ),
    "update": lambda node, base, x: p.update(base, x, (0, *node["starts"]), (1, *node["steps"])),
    "concat": lambda node, *parts: p.concat(parts, node["axis"] + 1),
    "map": lambda node, *operands: p.apply(node["function"], *operands),
    "reduce": lambda node, x: p.reduce(node["how"], x, _later(node["axes"])),
    "contract": lambda node, a, b: p.contract(a, b, _later(node["axes"])),
    "gather": lambda node, x, index: p.gather(x, index, node["axis"] + 1),
    "scatter": lambda node, x, index: p.scatter(
        node["how"], x, index, node["axis"] + 1, node.shape[node["axis"]]
    ),
}
