"""Recurrent layers and attention."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Iterator, Sequence

from ferrule._native.builders import attention, elementwise, recurrent, shapes
from ferrule._native.builders.recurrent import Activation
from ferrule._native.frontends.onnx.operators.moving import spans_all
from ferrule._native.frontends.onnx.scope import OPERATORS, Step, operator
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

#: Where each of torch's gates is among ONNX's, and the usual activations.
_GATES = {"LSTM": (0, 2, 3, 1), "GRU": (1, 0, 2), "RNN": (0,)}
_USUAL = {"LSTM": ("Sigmoid", "Tanh", "Tanh"), "GRU": ("Sigmoid", "Tanh"), "RNN": ("Tanh",)}

_OWN_ACTIVATIONS: dict[str, Callable[..., Node]] = {
    "Affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: p.apply("tanh", x * beta) * alpha,
}


def _activations(names: Sequence[str], **given: Sequence[float]) -> Iterator[Activation]:
    """Each takes the next `alpha` and `beta`, if it has such a setting."""
    functions = {name.lower(): each for name, each in {**OPERATORS, **_OWN_ACTIVATIONS}.items()}
    left = {key: list(values) for key, values in given.items()}
    for name in names:
        function = functions[name.lower()]
        taken = inspect.signature(function).parameters
        own = {key: values.pop(0) for key, values in left.items() if values and key in taken}
        yield functools.partial(function, **own)


def _clipped(activation: Activation, limit: float | None) -> Activation:
    return (
        activation if limit is None else lambda x: activation(elementwise.clamp(x, -limit, limit))
    )


def _cell(
    kind: str,
    weights: Sequence[Node],
    peepholes: Node | None,
    activations: Sequence[Activation],
    clip: float | None = None,
    input_forget: int = 0,
    linear_before_reset: int = 0,
    hidden_size: int = 0,
) -> recurrent.Cell:
    def reordered(x: Node) -> Node:
        gates = shapes.split(x, 0, [x.shape[0] // len(_GATES[kind])] * len(_GATES[kind]))
        return p.concat([gates[place] for place in _GATES[kind]], 0)

    biases = [*map(reordered, weights[2:]), None, None]
    given = reordered(weights[0]), reordered(weights[1]), biases[0], biases[1]
    first, *others = (_clipped(each, clip) for each in activations[:2])
    if kind == "RNN":
        return recurrent.Elman(*given, activation=first)
    if kind == "GRU":
        return recurrent.Gru(
            *given, resets_first=not linear_before_reset, gate=first, candidate=others[0]
        )
    seen = [] if peepholes is None else shapes.unbind(shapes.reshape(peepholes, (3, -1)), 0)
    return recurrent.Lstm(
        *given,
        peepholes=seen and [seen[0], seen[2], seen[1]],
        is_coupled=bool(input_forget),
        gate=first,
        candidate=others[0],
        readout=activations[2],
    )


@operator(*_GATES)
def layer(
    x: Node,
    input_weight: Node,
    state_weight: Node,
    bias: Node | None = None,
    lengths: Node | None = None,
    first_output: Node | None = None,
    first_memory: Node | None = None,
    peepholes: Node | None = None,
    *,
    step: Step,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    **options: Any,
) -> tuple[Node, ...]:
    kind, x = step.node.op_type, shapes.transpose(x, 0, layout)
    reversals = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[direction]
    names, each = activations or _USUAL[kind] * 2, len(_USUAL[kind])
    functions = list(_activations(names, alpha=activation_alpha, beta=activation_beta))
    if lengths is not None and spans_all(lengths, x.shape[0], step):
        lengths = None
    if lengths is not None:
        step.check((lengths >= 0) & (lengths <= x.shape[0]), "a sequence's length is out of range")
    zeros = shapes.full(x.graph, (x.shape[1], state_weight.shape[2]), 0, x.dtype)
    outputs, last = [], []
    for side, reverse in enumerate(reversals):
        weights = [shapes.select(both, 0, side) for both in (input_weight, state_weight)]
        if bias is not None:
            weights += shapes.unbind(shapes.reshape(shapes.select(bias, 0, side), (2, -1)), 0)
        seen = peepholes and shapes.select(peepholes, 0, side)
        cell = _cell(kind, weights, seen, functions[side * each : (side + 1) * each], **options)
        states = [first_output, first_memory] if kind == "LSTM" else [first_output]
        first = [shapes.select(state, layout, side) if state else zeros for state in states]
        output, final = recurrent.run(cell, x, first, reverse, lengths)
        if lengths is not None:
            final = [elementwise.where(shapes.unsqueeze(lengths, 1) > 0, v, 0) for v in final]
        outputs.append(output)
        last.append(final)
    # The directions lie side by side, as nearly every model goes on to put them.
    joined = shapes.unflatten(shapes.concat(outputs, -1), -1, [len(outputs), -1])
    joined = p.permute(joined, (1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return (joined, *(shapes.stack(sides, layout) for sides in zip(*last)))


@operator("Attention")
def attend(
    query: Node,
    key: Node,
    value: Node,
    mask: Node | None = None,
    *cache: Node | None,
    step: Step,
    scale: float | None = None,
    is_causal: int = 0,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    **rare: Any,
) -> Any:
    is_flat = query.rank == 3
    if is_flat:
        query = attention.split_heads(query, q_num_heads)
        key, value = (attention.split_heads(each, kv_num_heads) for each in (key, value))
    is_short = mask is not None and query.graph.conditions.is_at_least(
        key.shape[2], mask.shape[-1] + 1
    )
    has_window = max(left_window_size, right_window_size) >= 0
    if any(cache) or any(step.node.output[1:]) or is_short or has_window or any(rare.values()):
        return NotImplemented
    key, value = (attention.share_heads(each, query.shape[1]) for each in (key, value))
    scores = attention.scores(query, key, scale)
    scores = attention.causal(scores) if is_causal else scores
    result = attention.attend(scores if mask is None else attention.masked(scores, mask), value)[0]
    return attention.join_heads(result) if is_flat else result
