"""Rules for the operators of torch's backward pass, as a model that was recorded while it
differentiated itself has them. Most are the `vjp` of the forward operator's rule."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import reductions, shapes
from ferrule._native.frontends.torch.rules import resizing
from ferrule._native.frontends.torch.rules.promotion import as_node
from ferrule._native.frontends.torch.rules.table import Rule, rule
from ferrule._native.ir import Node, Size, sizes
from ferrule._native.ir import primitives as p
from ferrule._native.passes.vjp import vjp

#: What a backward operator gets from the forward pass, and the forward rule has no use for.
_SAVED = ("buffer", "self_is_result", "cdist", "pdist")


def _pulled_back(
    forward: Callable[..., Node],
    grad: Node,
    operands: Sequence[Any],
    wanted: Sequence[bool] = (True, True, True),
) -> tuple[Any, ...]:
    """The gradient by each of the operands that is wanted, and None for the others."""
    places = [place for place, x in enumerate(operands) if wanted[place] and x is not None]
    variables = {place: p.variable(operands[place]) for place in places}
    result = forward(*(variables.get(place, x) for place, x in enumerate(operands)))
    found = dict(zip(places, vjp([result], [grad], list(variables.values()))))
    return tuple(
        found[place] or shapes.full_like(x, 0) if place in found else None
        for place, x in enumerate(operands)
    )


def _values(name: str, *operands: Any, **options: Any) -> Node:
    result = rule[name](*operands, **{k: v for k, v in options.items() if k not in _SAVED})
    return result[0] if isinstance(result, tuple) else result


def _by_input(name: str, grad: Node, self: Node, **options: Any) -> Node:
    return _pulled_back(functools.partial(_values, name, **options), grad, [self])[0]


def _by_shape(name: str, grad: Node, shape: Sequence[Size], **options: Any) -> Node:
    """For a linear operator."""
    return _by_input(name, grad, shapes.full(grad.graph, shape, 0, grad.dtype), **options)


def _linear(name: str, shape_key: str) -> Rule:
    return lambda grad, **options: _by_shape(name, grad, options.pop(shape_key), **options)


for _name in (
    *("silu", "gelu", "mish", "softplus", "leaky_relu", "glu", "log_sigmoid", "logit", "_pdist"),
    *("hardswish", "hardsigmoid", "hardtanh", "hardshrink", "softshrink"),
    *("mse_loss", "huber_loss", "smooth_l1_loss"),
    *(f"{mode}_pad{rank}d" for mode in ("reflection", "replication") for rank in (1, 2, 3)),
    *("avg_pool2d", "avg_pool3d"),
):
    rule[f"{_name}_backward"] = functools.partial(_by_input, _name.lstrip("_"))
for _name in ("select", "slice", "diagonal"):
    rule[f"{_name}_backward"] = _linear(_name, "input_sizes")
for _name in resizing.UPSAMPLINGS:
    rule[f"{_name}_backward"] = _linear(_name, "input_size")


def _adaptive_mean(rank: int, grad: Node, self: Node) -> Node:
    return _by_input(f"adaptive_avg_pool{rank}d", grad, self, output_size=grad.shape[-rank:])


def _to_maxima(rank: int, grad: Node, self: Node, indices: Node, **windows: Any) -> Node:
    kept, cells = grad.rank - rank, sizes.product(self.shape[-rank:])
    grad, indices = shapes.flatten(grad, kept), shapes.flatten(indices, kept)
    return p.reshape(p.scatter("sum", grad, indices, kept, cells), self.shape)


for _rank in (2, 3):
    rule[f"_adaptive_avg_pool{_rank}d_backward"] = functools.partial(_adaptive_mean, _rank)
    for _name in (f"max_pool{_rank}d_with_indices", f"adaptive_max_pool{_rank}d"):
        rule[f"{_name}_backward"] = functools.partial(_to_maxima, _rank)

rule.update(
    threshold_backward=functools.partial(_by_input, "threshold", value=0),
    rrelu_with_noise_backward=lambda grad, noise, **options: _by_input("rrelu", grad, **options),
    _cdist_backward=lambda grad, x1, **options: _by_input("cdist", grad, x1, **options),
    _prelu_kernel_backward=lambda grad, self, weight: _pulled_back(
        rule["_prelu_kernel"], grad, [self, weight]
    ),
    unfold_backward=lambda grad, input_sizes, dim, size, step: _by_shape(
        "unfold", grad, input_sizes, dimension=dim, size=size, step=step
    ),
)


@rule("native_dropout_backward")
def _through_dropout(grad_output: Node, mask: Node, scale: float) -> Node:
    kind = grad_output.dtype if grad_output.is_real else "float32"
    return p.cast(grad_output, kind) * p.cast(mask, kind) * scale


@rule("col2im")
def _fold(columns: Node, output_size: Sequence[Size], kernel_size: Any, **options: Any) -> Node:
    channels = columns.shape[-2] // (kernel_size[0] * kernel_size[-1])
    shape = (*columns.shape[:-2], channels, output_size[0], output_size[-1])
    return _by_shape("im2col", columns, shape, kernel_size=kernel_size, **options)


@rule("embedding_dense_backward")
def _embedding(
    grad: Node, indices: Node, num_weights: Size, padding_idx: int, scale_grad_by_freq: bool
) -> Node:
    assert not scale_grad_by_freq
    table = shapes.full(grad.graph, (num_weights, grad.shape[-1]), 0, grad.dtype)
    return _pulled_back(lambda x: rule["embedding"](x, indices, padding_idx), grad, [table])[0]


@rule("masked_scatter_backward")
def _masked_scatter(grad: Node, mask: Node, **given: Sequence[Size]) -> Node:
    source = shapes.full(grad.graph, given["sizes"], 0, grad.dtype)
    return _pulled_back(functools.partial(rule["masked_scatter"], grad, mask), grad, [source])[0]


@rule("convolution_backward")
def _convolution(
    grad: Node, input: Node, weight: Node, bias_sizes: Any, output_mask: Any, **options: Any
) -> tuple[Any, ...]:
    def forward(x: Node, weight: Node, bias: Node | None) -> Node:
        return rule["convolution"](x, weight=weight, bias=bias, **options)

    bias = shapes.full(grad.graph, grad.shape[1:2], 0, grad.dtype) if output_mask[2] else None
    return _pulled_back(forward, grad, [input, weight, bias], output_mask)


@rule("grid_sampler_2d_backward", "grid_sampler_3d_backward")
def _grid_sample(grad: Node, input: Node, grid: Node, output_mask: Any, **how: Any) -> Any:
    forward = functools.partial(resizing.grid_sample, **how)
    return _pulled_back(forward, grad, [input, grid], output_mask)


@rule("_scaled_dot_product_flash_attention_for_cpu_backward")
def _attention(
    grad: Node, query: Node, key: Node, value: Node, out: Node, logsumexp: Node, **options: Any
) -> tuple[Any, ...]:
    forward = functools.partial(_values, "_scaled_dot_product_flash_attention_for_cpu", **options)
    return _pulled_back(forward, grad, [query, key, value])


# ---- Those that get the result instead of the input ----

rule.update(
    tanh_backward=lambda grad, output: grad * (1 - output * output),
    sigmoid_backward=lambda grad, output: grad * ((1 - output) * output),
)


@rule("elu_backward")
def _elu(grad: Node, is_result: bool, self_or_result: Node, **options: Any) -> Node:
    if not is_result:
        return _by_input("elu", grad, self_or_result, **options)
    alpha, scale, rate = (
        as_node(grad.graph, options[key], grad.dtype) for key in ("alpha", "scale", "input_scale")
    )
    return grad * e.where(self_or_result > 0, scale, (self_or_result + alpha * scale) * rate)


@rule("_softmax_backward_data")
def _softmax(grad: Node, output: Node, dim: int, input_dtype: Any) -> Node:
    return output * (grad - rule["sum"](grad * output, dim, True))


@rule("_log_softmax_backward_data")
def _log_softmax(grad: Node, output: Node, dim: int, input_dtype: Any) -> Node:
    return grad - p.apply("exp", output) * rule["sum"](grad, dim, True)


# ---- Norms ----


def _attached(statistic: Node) -> Node:
    """A second derivative passes through it, which a first does not."""
    return statistic.inputs[0] if statistic.op == "detach" else statistic


def _through_affine(
    grad: Node, values: Node, weight: Node | None, shape: Sequence[Size], wanted: Sequence[bool]
) -> tuple[Any, ...]:
    """The gradients by the standardised values, the weight and the bias, which have `shape`."""

    def forward(x: Node, weight: Node, bias: Node) -> Node:
        return x * p.reshape(weight, shape) + p.reshape(bias, shape)

    weight = weight or shapes.full(grad.graph, shape, 1, grad.dtype)
    return _pulled_back(forward, grad, [values, weight, weight], [True, *wanted[1:]])


def _through_standardising(grad: Node, values: Node, scale: Node, axes: Sequence[int]) -> Node:
    along_values = values * reductions.mean(grad * values, axes)
    return (grad - reductions.mean(grad, axes) - along_values) * scale


@rule("native_layer_norm_backward")
def _layer_norm(
    grad: Node,
    input: Node,
    normalized_shape: Sequence[Size],
    mean: Node,
    rstd: Node,
    weight: Node | None,
    bias: Node | None,
    output_mask: Sequence[bool],
) -> tuple[Any, ...]:
    scale, axes = _attached(rstd), range(input.rank - len(normalized_shape), input.rank)
    values = (input - _attached(mean)) * scale
    grad, *others = _through_affine(grad, values, weight, normalized_shape, output_mask)
    return (_through_standardising(grad, values, scale, axes), *others)


@rule("native_group_norm_backward")
def _group_norm(
    grad: Node,
    input: Node,
    mean: Node,
    rstd: Node,
    weight: Node | None,
    group: Size,
    output_mask: Sequence[bool],
    **extents: Size,
) -> tuple[Any, ...]:
    grouped = shapes.unflatten(input, 1, [group, -1])
    shape = (*mean.shape, *(1,) * (grouped.rank - 2))
    centre, scale = (p.reshape(each, shape) for each in (mean, rstd))
    values, channels = (grouped - centre) * scale, (*grouped.shape[1:3], *shape[3:])
    grad, *others = _through_affine(
        p.reshape(grad, grouped.shape), values, weight, channels, output_mask
    )
    grad = _through_standardising(grad, values, scale, range(2, grouped.rank))
    return (p.reshape(grad, input.shape), *others)


@rule("native_batch_norm_backward")
def _batch_norm(
    grad: Node, input: Node, weight: Node | None, train: bool, output_mask: Any, **given: Any
) -> tuple[Any, ...]:
    running = {} if train else {key: given[key] for key in ("running_mean", "running_var")}
    forward = functools.partial(
        _values, "native_batch_norm", momentum=0, eps=given["eps"], **running
    )
    bias = shapes.full(grad.graph, grad.shape[1:2], 0, grad.dtype)
    return _pulled_back(forward, grad, [input, weight, bias], output_mask)
