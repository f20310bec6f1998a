"""Recurrent cells, and the scan that runs one along a sequence. Gates are in torch's order."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Callable, Sequence

from ferrule._native.builders import products, shapes
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._native.ir.scans import scan

Activation = Callable[[Node], Node]

sigmoid: Activation = functools.partial(p.apply, "sigmoid")
tanh: Activation = functools.partial(p.apply, "tanh")
relu: Activation = functools.partial(p.apply, "relu")

#: Inputs up to this wide are projected within each turn, which is quicker than storing the gates
#: of all turns. Wider ones are projected at once, by one large product.
_WIDEST_IN_TURN = 32


@dataclass
class Cell:
    #: [gates * width, inputs] and [gates * width, outputs].
    input_weight: Node
    state_weight: Node
    input_bias: Node | None = None
    state_bias: Node | None = None

    def joint_bias(self) -> Node | None:
        biases = [each for each in (self.input_bias, self.state_bias) if each is not None]
        return biases[0] + biases[1] if len(biases) == 2 else biases[0] if biases else None

    def project(self, x: Node) -> Node:
        """All that goes into the gates and does not depend on the state."""
        return products.linear(x, self.input_weight, self.joint_bias())

    def advance(self, projected: Node, state: Sequence[Node]) -> list[Node]:
        """The next state, whose first member is the output."""
        raise NotImplementedError

    def turn(self, x: Node, state: Sequence[Node]) -> list[Node]:
        """The same from an input that is not yet projected."""
        return self.advance(self.project(x), state)


def _gates(x: Node, count: int) -> list[Node]:
    return shapes.split(x, -1, [x.shape[-1] // count] * count)


@dataclass
class Elman(Cell):
    activation: Activation = tanh

    def advance(self, projected: Node, state: Sequence[Node]) -> list[Node]:
        return [self.activation(projected + products.linear(state[0], self.state_weight))]


@dataclass
class Lstm(Cell):
    """The gates are input, forget, candidate and output. The state is the output and the memory."""

    projection: Node | None = None
    #: What the input, forget and output gates see of the memory.
    peepholes: Sequence[Node] = ()
    #: It forgets as much as it takes in.
    is_coupled: bool = False
    gate: Activation = sigmoid
    candidate: Activation = tanh
    readout: Activation = tanh

    def advance(self, projected: Node, state: Sequence[Node]) -> list[Node]:
        own = products.linear(state[0], self.state_weight)
        # Sums by gate have the shape of all that follows, so the turn has one fused map.
        return self._gated([a + b for a, b in zip(_gates(projected, 4), _gates(own, 4))], state[1])

    def turn(self, x: Node, state: Sequence[Node]) -> list[Node]:
        weights = self.state_weight, self.input_weight
        if not all(weight.is_constant for weight in weights):
            return super().turn(x, state)
        # One product for both writes the gates once.
        both = shapes.concat([state[0], x], 1)
        gates = products.linear(both, shapes.concat(weights, 1), self.joint_bias())
        return self._gated(_gates(gates, 4), state[1])

    def _gated(self, gates: Sequence[Node], memory: Node) -> list[Node]:
        take, keep, new, show = gates
        if self.peepholes:
            take, keep = take + self.peepholes[0] * memory, keep + self.peepholes[1] * memory
        take = self.gate(take)
        keep = 1 - take if self.is_coupled else self.gate(keep)
        memory = keep * memory + take * self.candidate(new)
        if self.peepholes:
            show = show + self.peepholes[2] * memory
        output = self.gate(show) * self.readout(memory)
        if self.projection is not None:
            output = products.linear(output, self.projection)
        return [output, memory]


@dataclass
class Gru(Cell):
    """The gates are reset, update and candidate."""

    #: The reset gate scales the state before its product, as in the first papers, and not after.
    resets_first: bool = False
    gate: Activation = sigmoid
    candidate: Activation = tanh

    def project(self, x: Node) -> Node:
        if self.resets_first:
            return super().project(x)
        return products.linear(x, self.input_weight, self.input_bias)

    def advance(self, projected: Node, state: Sequence[Node]) -> list[Node]:
        (output,), given = state, _gates(projected, 3)
        if self.resets_first:
            width = output.shape[-1]
            for_gates, for_candidate = shapes.split(self.state_weight, 0, [2 * width, width])
            own = _gates(products.linear(output, for_gates), 2)
            recalled = products.linear(self.gate(given[0] + own[0]) * output, for_candidate)
        else:
            own = _gates(products.linear(output, self.state_weight, self.state_bias), 3)
            recalled = self.gate(given[0] + own[0]) * own[2]
        new = self.candidate(given[2] + recalled)
        return [(output - new) * self.gate(given[1] + own[1]) + new]


def run(
    cell: Cell, x: Node, first: Sequence[Node], reverse: bool = False, lengths: Node | None = None
) -> tuple[Node, list[Node]]:
    """The outputs for [turns, batch, inputs], and the last state. Beyond a row's entry in `lengths`
    its state stays, and its outputs are zero."""
    conditions = x.graph.conditions
    shapes.require_rank(x, 3)
    for each in first:
        shapes.require_rank(each, 2)
        conditions.require_equal(each.shape[0], x.shape[1])
    conditions.require_equal(x.shape[2], cell.input_weight.shape[1])
    is_narrow = conditions.is_at_least(_WIDEST_IN_TURN, x.shape[2])
    sequences = [x if is_narrow else cell.project(x)]
    if lengths is not None:
        sequences.append(shapes.positions(x, 0) < shapes.unsqueeze(lengths, 1))

    def turn(state: Sequence[Node], items: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        following = (cell.turn if is_narrow else cell.advance)(items[0], state)
        if lengths is None:
            return following, following[:1]
        kept = [p.apply("where", items[1], new, old) for new, old in zip(following, state)]
        return kept, [p.apply("where", items[1], following[0], 0)]

    last, (outputs,) = scan(turn, first, sequences, reverse)
    return outputs, last
