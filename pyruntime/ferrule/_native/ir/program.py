"""What a front end makes of a model, for one signature of inputs."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Mapping, NamedTuple

import numpy as np

from ferrule._native.ir import verify
from ferrule._native.ir.evaluate import Values, evaluate
from ferrule._native.ir.graph import Graph
from ferrule._native.ir.node import Node, in_order
from ferrule._native.ir.rewrite import Rule, rewrite
from ferrule._native.ir.sizes import Symbol, lone_factor, value_of


@dataclass(frozen=True)
class Input:
    key: str
    #: Each free symbol is the whole extent of an axis of some input or slot.
    #: None if the caller must not pass this key.
    node: Node | None
    #: It is never filled by position.
    needs_key: bool = False
    #: The caller must pass this very dtype. Otherwise a real takes either kind, and an integer any
    #: width, converted.
    is_exact: bool = False
    #: The model never looks at it, so any array will do.
    is_unread: bool = False
    #: Integers of fewer bits do not convert to it.
    needs_32_bits: bool = False
    #: The integer dtype of its port, if that is narrower than its node's.
    narrow: str | None = None
    #: The model gets it in this 16-bit kind, to which the graph rounds its float32 node.
    half: str | None = None
    #: For a `bool` parameter, which counts as unread: the value that the caller must pass.
    truth: bool | None = None


class Check(NamedTuple):
    #: A bool of any shape. The call fails with the message unless all of it is true.
    holds: Node
    message: str


@dataclass(frozen=True)
class Program:
    graph: Graph
    #: In the order that inputs without keys fill them.
    inputs: tuple[Input, ...]
    results: Mapping[str, Node]
    #: The slots that it reads, and the new values of those that it writes, by name.
    slots: Mapping[str, Node] = field(default_factory=dict)
    updates: Mapping[str, Node] = field(default_factory=dict)
    checks: tuple[Check, ...] = ()
    #: The scalars of the graph's measured symbols, in the order of need.
    measures: Mapping[Symbol, Node] = field(default_factory=dict)
    #: The results that the model gives as a narrower integer than int64, with that dtype.
    narrow_results: Mapping[str, str] = field(default_factory=dict)
    #: The float32 results that a caller may have as float16.
    half_results: frozenset[str] = frozenset()
    #: Inputs with unknown keys are left unread.
    ignores_other_keys: bool = False
    #: Inputs must come in the order of `inputs`.
    is_ordered: bool = False

    def __post_init__(self) -> None:
        if verify.is_on:
            verify.verify(self)

    @property
    def roots(self) -> list[Node]:
        holds = (check.holds for check in self.checks)
        return [*self.results.values(), *self.updates.values(), *holds, *self.measures.values()]

    def with_roots(self, roots: list[Node]) -> Program:
        """With other nodes in the places of `roots`."""
        new = iter(roots)
        return replace(
            self,
            results={key: next(new) for key in self.results},
            updates={name: next(new) for name in self.updates},
            checks=tuple(check._replace(holds=next(new)) for check in self.checks),
            measures={symbol: next(new) for symbol in self.measures},
        )

    def rewritten(self, rule: Rule | None = None) -> Program:
        return self.with_roots(rewrite(self.roots, rule))

    def __str__(self) -> str:
        ends = [f"{key} = %{node.number}" for key, node in {**self.results, **self.updates}.items()]
        return "\n".join(
            [*map(repr, in_order(self.roots)), *ends, *map(str, self.graph.conditions)]
        )

    def evaluate(
        self,
        inputs: Mapping[str, np.ndarray],
        state: dict[str, np.ndarray] | None = None,
        noise: Values | None = None,
    ) -> dict[str, np.ndarray]:
        """Run it in NumPy, and update `state`. Raises ValueError where a plan refuses the call."""
        given = {e.node: inputs[e.key] for e in self.inputs if e.node and not e.is_unread}
        given.update((node, (state or {})[name]) for name, node in self.slots.items())
        values = {node: np.asarray(array, node.dtype) for node, array in given.items()}
        symbols = {
            symbol: extent
            for node, array in values.items()
            for size, extent in zip(node.shape, array.shape)
            if isinstance(symbol := lone_factor(size), Symbol)
        }
        for node, array in values.items():
            if array.shape != tuple(value_of(size, symbols) for size in node.shape):
                raise ValueError(f"an array of shape {array.shape} does not fit {node}")
        values.update(noise or {})
        for symbol, scalar in self.measures.items():
            evaluate([scalar], values, symbols)
            symbols[symbol] = int(values[scalar])
        for condition in self.graph.conditions:
            if not condition.holds(symbols):
                raise ValueError(f"the sizes do not meet {condition}")
        for check in self.checks:
            evaluate([check.holds], values, symbols)
            if not values[check.holds].all():
                raise ValueError(check.message)
        evaluate(self.roots, values, symbols)
        if state is not None:
            state.update((name, np.array(values[node])) for name, node in self.updates.items())
        return {key: values[node] for key, node in self.results.items()}
