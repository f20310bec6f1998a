"""Which of an operator's results share memory with its arguments in torch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Sequence

from ferrule._native.builders import integers
from ferrule._native.frontends.torch import containers, strides
from ferrule._native.frontends.torch.rules import Narrow
from ferrule._native.frontends.torch.strides import Equal, Strides
from ferrule._native.frontends.torch.tensors import IsView, Tensor
from ferrule._native.frontends.torch.walk import Walk
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p
from ferrule._torch.effects import may_hide_alias

if TYPE_CHECKING:
    from ferrule._native.frontends.torch.operators import Operator

#: Views where the strides allow, and else copies.
_RESHAPES = frozenset(["reshape", "reshape_as", "flatten", "ravel"])
#: They give their very argument, unless they have something to change.
_CONVERSIONS = frozenset(["to", "type_as", "cpu", "contiguous", "resolve_conj", "resolve_neg"])
#: Their results may be views of their arguments, though their schemas do not say so.
_HIDDEN_VIEWS = frozenset(["broadcast_tensors", "meshgrid", "cartesian_prod"])
#: Their results are contiguous.
_ALWAYS_PLAIN = frozenset(
    [
        "linear",
        "mm",
        "addmm",
        "bmm",
        "baddbmm",
        "zeros",
        "ones",
        "empty",
        "full",
        "arange",
        "linspace",
        "rand",
        "randn",
        "new_zeros",
        "new_ones",
        "new_empty",
        "new_full",
    ]
)
#: The same if their arguments are, which also holds for all elementwise operators.
_KEEP_PLAIN = frozenset(
    [
        "cat",
        "stack",
        "clone",
        "zeros_like",
        "ones_like",
        "empty_like",
        "full_like",
        "rand_like",
        "randn_like",
        "conv1d",
        "conv2d",
        "conv3d",
        "convolution",
        "_convolution",
        "batch_norm",
        "layer_norm",
        "group_norm",
        "softmax",
        "log_softmax",
        "sum",
        "mean",
        "matmul",
        "pad",
        "index_select",
        "repeat",
        "relu",
        "tanh",
        "sigmoid",
        "gelu",
        "leaky_relu",
        "elu",
        "silu",
        "softplus",
        "to",
    ]
)


def _node(result: Node | Narrow) -> Node:
    return result.node if isinstance(result, Narrow) else result


def _is_plain(tensor: Tensor) -> bool:
    node = tensor.node
    return strides.is_contiguous(node.shape, tensor.strides(), node.graph.conditions.same)


def _has_format(operator: Operator, arguments: Sequence[Any]) -> bool:
    """Whether it asks for channels last."""
    wanted = dict(zip(operator.parameters, arguments)).get("memory_format")
    return wanted in (2, 3) or "channels_last" in str(wanted)


def copies(walk: Walk, operator: Operator, arguments: Sequence[Any], result: Any) -> Any:
    """Tensors for the results of a rule that makes no view."""
    sources = [leaf for leaf in containers.leaves(arguments) if isinstance(leaf, Tensor)]
    if "dropout" in operator.name and result is walk.operand(sources[0]):
        return sources[0]
    keeps_plain = operator.rule in _KEEP_PLAIN or operator.is_elementwise
    is_plain = operator.rule in _ALWAYS_PLAIN or (
        keeps_plain and not _has_format(operator, arguments) and all(map(_is_plain, sources))
    )

    def wrapped(value: Any) -> Any:
        if not isinstance(value, (Node, Narrow)):
            return value
        narrow = value.dtype if isinstance(value, Narrow) else None
        return walk.made(Tensor.of(_node(value), narrow, is_plain or _node(value).rank < 2))

    made = containers.mapped(wrapped, result)
    relate(operator, sources, made)
    return made


def relate(operator: Operator, arguments: Sequence[Any], result: Any) -> None:
    """Note where results that were made as copies may be views in torch."""
    sources = [each for each in arguments if isinstance(each, Tensor)]
    if operator.name == "einsum" and len(sources) > 1:
        return
    is_hidden = may_hide_alias(operator.name) and "dropout" not in operator.name
    if operator.returns_alias or is_hidden or operator.name in _HIDDEN_VIEWS:
        results = [each for each in containers.leaves([result]) if isinstance(each, Tensor)]
        for place, made in enumerate(results):
            source = sources[place if len(sources) == len(results) else 0] if sources else None
            if source is not None and source.dtype == made.dtype:
                made.memory.relate(source.memory)


def views(
    walk: Walk, operator: Operator, arguments: Sequence[Any], compute: Callable[[Node], Any]
) -> Any:
    """Tensors for what a view's rule makes of the first argument."""
    tensor, name = arguments[0], operator.rule
    result = compute(tensor.node)
    if name in _CONVERSIONS:
        if result.dtype != tensor.dtype or dict(zip(operator.parameters, arguments)).get("copy"):
            return copies(walk, operator, arguments, compute(_node(walk.operand(tensor))))
        # Where it takes another's width, that decides whether torch makes a copy.
        if _node(result) is not tensor.node and integers.is_width_mark(p.unexpanded(_node(result))):
            return _maybe_the_same(walk, tensor, result)
        if _has_format(operator, arguments):
            return _maybe_the_same(walk, tensor, tensor.node)
        if name != "contiguous" or _is_plain(tensor):
            return tensor
    is_recorded = walk.is_grad_enabled

    def view(pick: Callable[[Any], Any]) -> Tensor:
        def made(node: Node) -> Node:
            return (
                _node(pick(compute(node))) if is_recorded else p.detach(_node(pick(compute(node))))
            )

        node = made(tensor.node)
        if operator.written:
            tensor.reshape_in_place(made, node)
            return walk.made(tensor)
        return walk.made(tensor.view(made, node, _is_view(name, tensor.node, node)))

    if isinstance(result, (list, tuple)):
        return [view(lambda parts, place=place: parts[place]) for place in range(len(result))]  # type: ignore[misc]
    return view(lambda whole: whole)


def _maybe_the_same(walk: Walk, tensor: Tensor, node: Node) -> Tensor:
    result = Tensor.of(node, tensor.narrow, is_plain=False)
    result.memory.relate(tensor.memory)
    return walk.made(result)


def _is_view(name: str | None, source: Node, result: Node) -> IsView | None:
    def is_plain(own: Strides, equal: Equal) -> bool:
        return strides.is_contiguous(source.shape, own, equal)

    def can_reshape(own: Strides, equal: Equal) -> bool:
        return (
            own is not None and strides.reshaped(source.shape, own, result.shape, equal) is not None
        )

    if name in ("contiguous", "ravel"):
        return IsView(is_plain, makes_contiguous=True)
    is_alike = [n for n in source.shape if n != 1] == [n for n in result.shape if n != 1]
    return IsView(can_reshape) if name in _RESHAPES and not is_alike else None
