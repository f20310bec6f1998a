"""Evaluates a program in float64: exactly, or with errors like those of rounding.

A value is dropped after its last use, and weights are widened only while they are multiplied.
"""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Collection, Sequence

import numpy as np

from ferrule._native.check.rounding import Rounding
from ferrule._native.frontends.source import Outcome, Refusal, Trial
from ferrule._native.ir import Node, Program, Shape, families, in_order
from ferrule._native.ir.evaluate import Values, evaluate
from ferrule._native.ir.functions import ROUNDINGS
from ferrule._native.ir.rewrite import split_inputs
from ferrule._native.ir.scans import MOST_TURNS_IN_A_TRIAL
from ferrule._native.ir.sides import sides_of
from ferrule._native.ir.sizes import Symbol, lone_factor, value_of

#: How many elements of a matrix are widened at a time. They stay in the cache.
_BLOCK = 1 << 17
#: They only pick elements of their first operand, so a table need not be widened for them.
_PICKING = families.VIEWS | families.MARKS | {"gather"}


class Uncovered(Refusal):
    """The sizes that follow from a trial's values are not among those that the program is for."""


def run(program: Program, trial: Trial, rounding: Rounding | None = None) -> Outcome:
    """Raises `Refusal` where a plan should refuse the call."""
    evaluation = _Evaluation(program, trial, rounding)
    results = {key: evaluation.values[node] for key, node in program.results.items()}
    state = {name: trial.state[name] for name in program.slots}
    state.update((name, evaluation.values[node]) for name, node in program.updates.items())
    return Outcome(results, state)


def measured_sizes(program: Program, trial: Trial) -> dict[Symbol, int]:
    """The trial needs only the inputs that those sizes depend on."""
    return _Evaluation(replace(program, results={}, updates={}, checks=()), trial, None).symbols


class _Evaluation:
    def __init__(self, program: Program, trial: Trial, rounding: Rounding | None) -> None:
        self._trial, self._rounding = trial, rounding
        self.values: Values = {}
        given = [(e.node, trial.inputs.get(e.key)) for e in program.inputs if e.node]
        given += [(node, trial.state[name]) for name, node in program.slots.items()]
        self._given = {node: array for node, array in given if array is not None}
        self.symbols = {
            symbol: extent
            for node, array in self._given.items()
            for size, extent in zip(node.shape, array.shape)
            if isinstance(symbol := lone_factor(size), Symbol)
        }
        try:
            with np.errstate(all="ignore"):
                self._run(program if trial.is_guarded else replace(program, checks=()))
        except IndexError as error:
            raise Refusal(str(error)) from error

    def _run(self, program: Program) -> None:
        """Sizes come first and then checks, since the rest may make no sense without them."""
        order: dict[Node, None] = {}
        stages = []
        ends = [[scalar] for scalar in program.measures.values()]
        for roots in (*ends, [check.holds for check in program.checks], program.roots):
            stages.append(in_order(roots, stops=order.__contains__))
            order.update(dict.fromkeys(stages[-1]))
        last_users = _last_users(order, program.roots)
        self._sides = sides_of(list(order), program.roots)
        for (symbol, scalar), stage in zip(program.measures.items(), stages):
            self._compute(stage, self.values, last_users)
            extent = int(self.values[scalar])
            if extent < 0 or self.symbols.setdefault(symbol, extent) != extent:
                raise Uncovered(f"a size of {extent} does not fit")
        if program.measures:
            for condition in program.graph.conditions:
                if not condition.holds(self.symbols):
                    raise Uncovered(f"the sizes do not meet {condition}")
        self._compute(stages[-2], self.values, last_users)
        for check in program.checks:
            if not self.values[check.holds].all():
                raise Refusal(check.message)
        self._compute(stages[-1], self.values, last_users)

    def _compute(self, nodes: Sequence[Node], values: Values, last_users: dict[Node, Node]) -> None:
        for node in nodes:
            try:
                values[node] = self._value(node, [values[each] for each in node.inputs])
            except IndexError:
                if node.op not in families.INDEXED or not self._sides.get(node):
                    raise
                # In a branch. The source has taken this trial, so it takes the other side.
                values[node] = np.zeros([value_of(n, self.symbols) for n in node.shape], node.dtype)
            for each in node.inputs:
                if last_users.get(each) is node:
                    values.pop(each, None)

    def _value(self, node: Node, operands: list[Any]) -> Any:
        if node.op == "scan":
            return self._scan(node, operands)
        if node.op == "part":
            return operands[0][node["index"]]
        rounding = self._rounding if node.is_real else None
        if node.attributes.get("function") in ROUNDINGS:  # It is an error like any other rounding.
            return rounding.to_half(node, operands[0]) if rounding else operands[0]
        if rounding:
            operands = rounding.before(node, operands)
        if node.op in families.LEAVES:
            value = self._leaf(node)
        elif node.op == "contract":
            value = self._in_blocks(node, operands)
        elif node.op in _PICKING:
            value = self._apply(node, operands, operands[0].dtype.name, node.shape)
        else:
            value = self._wide(node, operands, node.shape)
        return rounding.after(node, operands, value) if rounding else value

    def _leaf(self, node: Node) -> np.ndarray:
        if node.op == "random":
            return self._trial.noise[node["draw"]]
        if node in self._given:
            return self._given[node]
        return node.graph.value(node) if node.is_constant else self._wide(node, [], node.shape)

    def _apply(self, node: Node, operands: Sequence[Any], dtype: str, shape: Shape) -> np.ndarray:
        """By a node that the graph does not hold, so that the check leaves no trace in a plan."""
        places = [Node(x.graph, "input", (), x.dtype, x.shape, {}) for x in node.inputs]
        twin = Node(node.graph, node.op, tuple(places), dtype, shape, node.attributes)
        values = dict(zip(places, operands))
        evaluate([twin], values, self.symbols)
        return values[twin]

    def _wide(self, node: Node, operands: Sequence[np.ndarray], shape: Shape) -> np.ndarray:
        wide = [x.astype(float) if x.dtype == np.float32 else x for x in operands]
        return self._apply(node, wide, "float64" if node.is_real else node.dtype, shape)

    def _in_blocks(self, node: Node, operands: Sequence[np.ndarray]) -> np.ndarray:
        largest = max(operands, key=np.size)
        shape = [value_of(size, self.symbols) for size in node.shape]
        if largest.size <= _BLOCK:
            return self._wide(node, operands, node.shape)
        axis = int(np.argmax(np.minimum(largest.shape, shape)))
        count = max(min(math.ceil(largest.size / _BLOCK), largest.shape[axis], shape[axis]), 1)
        pieces = [
            np.array_split(x, count, axis) if x.shape[axis] > 1 else [x] * count for x in operands
        ]
        blocks = []
        for pair in zip(*pieces):
            if count > 1:
                shape[axis] = max(x.shape[axis] for x in pair)
            blocks.append(self._wide(node, pair, tuple(shape)))
        return np.concatenate(blocks, axis)

    def _scan(self, node: Node, operands: Sequence[np.ndarray]) -> list[np.ndarray]:
        body = node["body"]
        carried, sequences, captured = split_inputs(body, operands)
        turns = range(value_of(node.graph.conditions.resolve(node["turns"]), self.symbols))
        stacks = [
            np.empty(
                (len(turns), *(value_of(size, self.symbols) for size in each.shape)),
                float if each.is_real else each.dtype,
            )
            for each in body.emitted
        ]
        last_users = _last_users(body.nodes, [*body.following, *body.emitted])
        for turn in reversed(turns) if node["reverse"] else turns:
            if node["stops"] and not carried[0]:
                break
            if node["stops"] and turn == MOST_TURNS_IN_A_TRIAL:
                raise Refusal("a loop does not end")
            given = [*carried, *(np.asarray(each[turn]) for each in sequences), *captured]
            values = dict(zip([*body.carried, *body.items, *body.captured], given))
            self._compute(body.nodes, values, last_users)
            carried = [values[each] for each in body.following]
            for stack, each in zip(stacks, body.emitted):
                stack[turn] = values[each]
        return carried + stacks


def _last_users(nodes: Collection[Node], kept: Collection[Node]) -> dict[Node, Node]:
    kept = set(kept)
    return {each: node for node in nodes for each in node.inputs if each not in kept}
