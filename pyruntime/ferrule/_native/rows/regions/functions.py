"""Finds costly functions of one number for each row, such as a potential's radial networks, and
puts a node of op "tabulated" in the place of each.

A gradient goes backwards through such a function, which is no function of that number alone. But
it is linear, and ends in one number. So it is a product with a slope, which is such a function.
"""

from __future__ import annotations

import collections
import functools
import math
import operator
from typing import Collection, Sequence

from ferrule._native.ir import Node, Program, families, in_order
from ferrule._native.ir import primitives as p
from ferrule._native.ir.regions import zeros
from ferrule._native.ir.rewrite import remake, replay
from ferrule._native.passes.rewrites.usage import literal
from ferrule._native.passes.vjp import vjp
from ferrule._native.rows.numbering import can_number
from ferrule._native.rows.regions.domains import Domains
from ferrule._native.rows.regions.factors import row_size
from ferrule._native.rows.regions.pieces import FUNCTIONS, Function, Table, end_of_range, table_of
from ferrule._native.rows.regions.stages import cost_of

#: Like `Batch.cost`: the least of a layer that is worth a table, and what a table must save.
_COSTLY_LAYER, _LEAST_GAIN = 2000, 2
_OPS = families.VIEWS | families.JOINS | {"map", "cast", "reduce", "contract"}


def _varying(node: Node) -> list[Node]:
    return [each for each in node.inputs if not p.unexpanded(each).is_constant]


def _is_costly(node: Node) -> bool:
    is_layer = node.op == "contract" and node.dtype == "float32" and len(_varying(node)) == 1
    return is_layer and cost_of(node) >= _COSTLY_LAYER


def _static_axes(node: Node) -> list[int]:
    return [axis for axis, extent in enumerate(node.shape) if isinstance(extent, int)]


def _has_axis_of_rows(node: Node, domains: Domains) -> bool:
    """Whether its rows have an axis to themselves."""
    static = math.prod(node.shape[axis] for axis in _static_axes(node))
    return node in domains.places and static == row_size(node)


def _is_one_number(node: Node, domains: Domains) -> bool:
    return node.is_real and node in domains.places and row_size(node) == 1


def _is_plain(node: Node, domains: Domains) -> bool:
    """Whether it is work on each row that a table could stand for."""
    return (
        node in domains.followed
        and node.op in _OPS
        and can_number(node)
        and all(_has_axis_of_rows(each, domains) for each in (node, *_varying(node)))
        and (node.op != "map" or node["function"] in FUNCTIONS)
        and "rounds" not in node.attributes
    )


def _functions_by_argument(nodes: Sequence[Node], domains: Domains) -> dict[Node, set[Node]]:
    """For the last number that a costly layer follows from, all that follows from it alone."""
    arguments: dict[Node, frozenset[Node]] = {}
    for node in nodes:
        found: frozenset[Node] = frozenset()
        if _varying(node) and _is_plain(node, domains):
            found = frozenset.intersection(*(arguments[each] for each in _varying(node)))
        arguments[node] = found | {node} if _is_one_number(node, domains) else found
    layers = (node for node in nodes if arguments[node] - {node} and _is_costly(node))
    last = (max(arguments[node] - {node}, key=lambda each: each.number) for node in layers)
    return {x: {node for node in nodes if x in arguments[node]} for x in dict.fromkeys(last)}


def _users(nodes: Sequence[Node], roots: Sequence[Node]) -> dict[Node, list[Node | None]]:
    users: dict[Node, list[Node | None]] = collections.defaultdict(list)
    users.update((root, [None]) for root in roots)
    for node in nodes:
        for each in node.inputs:
            users[each].append(node)
    return users


def _is_linear(node: Node, known: Collection[Node]) -> bool:
    """In those of its inputs that are neither constant nor known."""
    others = [each for each in _varying(node) if each not in known]
    is_other = [each in others for each in node.inputs]
    function = node.attributes.get("function")
    if function == "mul" or node.op == "contract":
        return sum(is_other) == 1
    if function == "div":
        return is_other == [True, False]
    if node.attributes.get("how", "sum") != "sum" or not all(each.is_real for each in others):
        return False
    added = node.inputs[1:] if function == "where" else node.inputs
    is_sum = function in (None, "add", "sub", "neg", "where") and node.is_real
    return is_sum and bool(others) and all(each in others or literal(each) == 0 for each in added)


def _harmless(x: Node, is_divisor: bool) -> Node:
    """Where it would give an infinity or a NaN, it gives zero."""
    if is_divisor:
        return p.apply("where", p.apply("equal", x / x, 1), x, math.inf)
    return p.apply("where", p.apply("equal", x - x, 0), x, 0)


def _still_zero(node: Node, inputs: Sequence[Node]) -> Node | None:
    return zeros(node) if all(p.unexpanded(each).is_constant for each in inputs) else None


def _by_slopes(end: Node, inside: Collection[Node], known: Collection[Node]) -> Node:
    """The linear work `inside`, which leads to `end` alone, as products with its slopes."""
    work = in_order([end], stops=lambda node: node not in inside)
    given = dict.fromkeys(each for node in work for each in node.inputs if each not in inside)
    sources = [x for x in given if x not in known and not p.unexpanded(x).is_constant]
    sources.sort(key=lambda node: node.number)

    def with_finite_factors(node: Node, inputs: Sequence[Node]) -> Node | None:
        function = node.attributes.get("function")
        if function not in ("mul", "div") and node.op != "contract":
            return None
        return remake(node, [_harmless(x, function == "div") if x in known else x for x in inputs])

    # A mask hides a factor that is not finite only from what comes after it, and slopes take the
    # steps in reverse. So they leave such factors out, and the work on zeros says where NaN shows.
    has_mask = any(node.attributes.get("function") == "where" for node in work)
    variables = {x: p.variable(x) if x in sources else x for x in given}
    new = replay(work, variables, with_finite_factors if has_mask else None)
    slopes = vjp([new[end]], [end.graph.constant(1, end.dtype)], [new[x] for x in sources])
    parts = (p.contract(x, s, _static_axes(x)) for x, s in zip(sources, slopes) if s is not None)
    shares = [p.cast(p.reshape(part, end.shape), end.dtype) for part in parts]
    if has_mask:
        nothing = {x: zeros(x) if x in sources else x for x in given}
        shares.append(replay(work, nothing, _still_zero)[end])
    return functools.reduce(operator.add, shares)


def _with_slopes(program: Program, domains: Domains, known: Collection[Node]) -> Program:
    """`known` is all that follows from one argument."""
    nodes = in_order(program.roots)
    users = _users(nodes, program.roots)
    #: For each linear node, the single numbers into which all of it goes.
    ends: dict[Node | None, frozenset[Node]] = {}
    for node in reversed(nodes):
        if _is_plain(node, domains) and _is_linear(node, known):
            found = frozenset.intersection(*(ends.get(user, frozenset()) for user in users[node]))
            ends[node] = found | {node} if _is_one_number(node, domains) else found
    layers = collections.defaultdict(list)
    for node in nodes:
        if ends.get(node) and _is_costly(node):
            layers[max(ends[node], key=lambda each: each.number)].append(node)

    def inside(end: Node) -> set[Node]:
        """It starts no wider than the layers do."""
        found, widest = set(layers[end]), max(row_size(*_varying(each)) for each in layers[end])
        for node in (node for node in nodes if end in ends.get(node, ())):
            width = sum(row_size(each) for each in _varying(node) if each not in known)
            if width <= widest or not found.isdisjoint(node.inputs):
                found.add(node)
        return found

    changed = {end: _by_slopes(end, inside(end), known) for end in layers}
    return _replaced(program, changed)


def _replaced(program: Program, changed: dict[Node, Node]) -> Program:
    new = replay(in_order(program.roots), dict(changed))
    return program.with_roots([new[root] for root in program.roots])


def _base(node: Node) -> Node:
    """What it is a view or a multiple of, which costs a region nothing."""
    while node.op in families.VIEWS or (
        node.attributes.get("function") in ("mul", "neg") and len(_varying(node)) == 1
    ):
        (node,) = _varying(node)
    return node


def _looked_up(table: Table) -> Node:
    """Its inputs are the argument, what its float32 lacks, and what the function is given."""
    function = table.function
    x = p.reshape(function.argument, [function.argument.count, 1])
    rounded = p.cast(x, "float32")
    rest = p.cast(x - p.cast(rounded, x.dtype), "float32") if x is not rounded else x * 0
    shape = x.shape[0], row_size(function.result)
    inputs = [rounded, rest, *function.given]
    node = x.graph.node("tabulated", inputs, "float32", shape, table=table)
    return p.reshape(node, function.result.shape)


def _tabulated(program: Program, argument: Node) -> Program | None:
    nodes = in_order(program.roots)
    domains, users = Domains(nodes), _users(nodes, program.roots)
    known = _functions_by_argument(nodes, domains).get(argument, set())
    leaving = (n for n in nodes if n in known - {argument} and not known.issuperset(users[n]))
    bases = dict.fromkeys(base for base in map(_base, leaving) if base in known)
    results = (x for x in bases if x.dtype == "float32" and 0 not in _static_axes(x))
    functions = [Function(argument, result) for result in results]
    functions = [
        each
        for each in functions
        if any(map(_is_costly, each.in_float32))
        and not all(_is_linear(node, ()) for node in each.nodes if _varying(node))
        and sum(map(cost_of, each.in_float32)) >= _LEAST_GAIN * each.cost_as_table
    ]
    if not functions:
        return None
    end, changed = end_of_range(functions), {}
    for function in functions:
        if not (table := table_of(function, end)):
            return None
        changed[function.result] = _looked_up(table)
    return _replaced(program, changed)


def with_tables(program: Program, domains: Domains, outside: set[Node]) -> Program | None:
    """With the functions of one more argument as tables, if there is one. No region can take the
    nodes `outside`."""
    nodes = in_order(program.roots)
    users = _users(nodes, program.roots)
    for argument, known in _functions_by_argument(nodes, domains).items():
        # The gradient of a weight sums over rows, and needs the values inside the function.
        readers = (user for node in known for user in users[node] if user and user.op == "contract")
        if any(map(_is_costly, known & outside)) or not all(x in domains.places for x in readers):
            continue
        if changed := _tabulated(_with_slopes(program, domains, known), argument):
            return changed
    return None
