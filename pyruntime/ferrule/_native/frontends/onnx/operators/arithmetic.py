"""Constants, elementwise operators, products and reductions."""

from __future__ import annotations

import functools
from typing import Any, Callable

from ferrule._native.builders import (
    elementwise,
    fourier,
    matrices,
    norms,
    products,
    reductions,
    running,
    shapes,
    sorting,
)
from ferrule._native.builders.elementwise import where
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.onnx import rewriting, tensors
from ferrule._native.frontends.onnx.scope import OPERATORS, Step, operator
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p


@operator("Constant")
def constant(*, step: Step, value: Any = None, **plain: Any) -> Node:
    if value is not None:
        return tensors.constant(step.graph, value)
    ((name, value),) = plain.items()
    return step.graph.constant(
        value, {"value_int": "int64", "value_float": "float32"}[name.rstrip("s")]
    )


@operator(rewriting.NOISE)
def noise(shape: Node, *, distribution: str, step: Step) -> Node:
    draw = step.scope.draws[step.node.output[0]]
    return step.graph.random(distribution, "float64", step.sizes(shape), draw)


@operator("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
def inner_noise(*inputs: Node, **attributes: Any) -> Node:
    raise NotLowerable("it draws random numbers within a loop or a branch")


@operator("Dropout")
def dropout(x: Node, ratio: Any = None, training: Any = None, *, step: Step, seed: int = 0) -> Any:
    if training is not None and step.scope.extents.known(training) != [0]:
        inner_noise()
    return x, shapes.full(x.graph, x.shape, True, "bool")


@operator("Cast")
def cast(x: Node, *, to: int, saturate: int = 1, round_mode: str = "") -> Node:
    return p.cast(x, tensors.held_dtype(to))


def _map(function: str) -> Callable[..., Node]:
    return lambda *operands: functools.reduce(functools.partial(p.apply, function), operands)


def _mean(*operands: Node) -> Node:
    return _map("add")(*operands) / len(operands)


def _like_real(function: Callable[[Node], Node]) -> Callable[[Node], Node]:
    return lambda x: function(x) if x.is_real else p.cast(function(p.cast(x, "float64")), x.dtype)


_SAME_NAME = (
    "Abs Neg Sqrt Floor Round Exp Expm1 Log Log1p Sin Cos Tan Sinh Cosh Tanh Asin Acos Atan Asinh "
    "Acosh Atanh Sigmoid Erf Erfc Less Equal"
)
OPERATORS.update({name: functools.partial(p.apply, name.lower()) for name in _SAME_NAME.split()})
OPERATORS.update(
    Identity=lambda x: x,
    CastLike=lambda x, like, saturate=1, round_mode="": p.cast(x, like.dtype),
    Add=_map("add"),
    Sum=_map("add"),
    Sub=_map("sub"),
    Mul=_map("mul"),
    Max=_map("maximum"),
    Min=_map("minimum"),
    And=_map("minimum"),
    Or=_map("maximum"),
    Xor=_map("not_equal"),
    BitwiseAnd=_map("bit_and"),
    BitwiseOr=_map("bit_or"),
    BitwiseXor=_map("bit_xor"),
    Mean=_mean,
    Not=lambda x: ~x,
    BitwiseNot=lambda x: ~x,
    LessOrEqual=lambda a, b: a <= b,
    Greater=lambda a, b: a > b,
    GreaterOrEqual=lambda a, b: a >= b,
    Where=where,
    Reciprocal=lambda x: 1 / x,
    Ceil=elementwise.ceil,
    Sign=lambda x: where(elementwise.is_nan(x), x, elementwise.sign(x)),
    IsNaN=elementwise.is_nan,
    Relu=lambda x: p.apply("relu", x) if x.is_real else p.apply("maximum", x, 0),
    LeakyRelu=lambda x, alpha=0.01: p.apply("leaky_relu", x, alpha),
    PRelu=lambda x, slope: p.apply("leaky_relu", x, slope) if x.is_real else NotImplemented,
    ThresholdedRelu=lambda x, alpha=1.0: where(x > alpha, x, 0),
    Elu=lambda x, alpha=1.0: elementwise.elu(x, alpha),
    Celu=lambda x, alpha=1.0: elementwise.elu(x, alpha, 1, 1 / alpha),
    Selu=lambda x, alpha=1.6732631921768188, gamma=1.0507010221481323: elementwise.elu(
        x, alpha, gamma
    ),
    Gelu=lambda x, approximate="none": p.apply("gelu" if approximate == "none" else "gelu_tanh", x),
    Swish=lambda x, alpha=1.0: p.apply("silu", x) if alpha == 1 else NotImplemented,
    Mish=elementwise.mish,
    Softplus=lambda x: p.apply("softplus", x, 1, 40),
    Softsign=lambda x: x / (1 + elementwise.magnitude(x)),
    HardSigmoid=lambda x, alpha=0.2, beta=0.5: elementwise.saturate(x * alpha + beta, 0, 1),
    HardSwish=elementwise.hard_swish,
    Det=matrices.determinant,
    MatMul=products.matmul,
    Einsum=lambda *factors, equation: products.einsum(equation, factors),
)


@operator("IsInf")
def is_infinite(x: Node, *, detect_negative: int = 1, detect_positive: int = 1) -> Node:
    return elementwise.is_infinite(x) & where(
        x > 0, x.graph.constant(detect_positive, "bool"), detect_negative
    )


@operator("Div")
def divide(a: Node, b: Node, *, step: Step) -> Node:
    return a / b if a.is_real else elementwise.trunc_divide(a, b, step.check)


@operator("Mod")
def modulo(a: Node, b: Node, *, step: Step, fmod: int = 0) -> Node:
    if fmod:
        return elementwise.fmod(a, b, step.check)
    rest = elementwise.remainder(a, b, step.check)
    zero = elementwise.sign(b) * 0  # It has the divisor's sign too.
    return elementwise.guided(where(elementwise.equal(rest, 0), zero, rest), rest)


@operator("Pow")
def power(x: Node, exponent: Node, *, step: Step) -> Node:
    dtype = "float64" if exponent.is_real and not x.is_real else x.dtype
    return p.cast(elementwise.power(p.cast(x, dtype), p.cast(exponent, dtype), step.check), x.dtype)


@operator("Clip")
def clip(x: Node, min: Any = None, max: Any = None) -> Node:
    return elementwise.clamp(x, min, max)


@operator("Gemm")
def gemm(
    a: Node,
    b: Node,
    c: Node | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Node:
    y = products.linear(shapes.transpose(a) if transA else a, b if transB else shapes.transpose(b))
    y = y if alpha == 1 else y * alpha
    return y if c is None or beta == 0 else y + (c if beta == 1 else c * beta)


# ---- Along axes ----

_REDUCTIONS: dict[str, Callable[[Node, list[int]], Node]] = {
    "Sum": reductions.total,
    "Prod": functools.partial(reductions.reduce, "product"),
    "Max": functools.partial(reductions.reduce, "max"),
    "Min": functools.partial(reductions.reduce, "min"),
    "L1": lambda x, axes: reductions.norm(x, axes, 1),
    "SumSquare": lambda x, axes: reductions.total(x * x, axes),
    "Mean": lambda x, axes: _like_real(lambda x: reductions.mean(x, axes))(x),
    "L2": lambda x, axes: _like_real(lambda x: reductions.norm(x, axes))(x),
    "LogSum": lambda x, axes: p.apply("log", reductions.total(x, axes)),
    "LogSumExp": reductions.log_sum_exp,
}


@operator(*(f"Reduce{name}" for name in _REDUCTIONS))
def reduce(
    x: Node, axes: Any = None, *, step: Step, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Node:
    axes = [] if axes is None else step.numbers(axes)
    axes = axes or ([] if noop_with_empty_axes else list(range(x.rank)))
    y = _REDUCTIONS[step.node.op_type[len("Reduce") :]](x, axes)
    return y if keepdims else shapes.squeeze(y, axes)


@operator("ArgMax", "ArgMin")
def place_of_extreme(
    x: Node, *, step: Step, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Node:
    how = step.node.op_type[-3:].lower()
    places = reductions.place_of_extreme(how, x, axis, bool(select_last_index))
    return places if keepdims else shapes.squeeze(places, axis)


@operator("TopK")
def top(
    x: Node, k: Any, *, step: Step, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Node, Node]:
    (count,) = step.sizes([k] if isinstance(k, int) else k)
    return sorting.ranked(x, axis, 0, count, bool(largest))


@operator("CumSum", "CumProd")
def accumulate(x: Node, axis: Node, *, step: Step, exclusive: int = 0, reverse: int = 0) -> Node:
    along, is_sum = shapes.axis_of(x, *step.numbers(axis)), step.node.op_type == "CumSum"
    x = shapes.flip(x, along) if reverse else x
    if exclusive:
        first = shapes.full(x.graph, p.replaced(x.shape, along, 1), int(not is_sum), x.dtype)
        x = p.narrow(p.concat([first, x], along), along, 0, x.shape[along])
    x = running.total(x, along) if is_sum else running.product(x, along)
    return shapes.flip(x, along) if reverse else x


@operator("DFT")
def fourier_transform(
    x: Node,
    length: Node | None = None,
    axis: Any = None,
    *,
    step: Step,
    inverse: int = 0,
    onesided: int = 0,
) -> Node:
    """The last axis holds the real part and, if there is one, the imaginary part."""
    axis = (1 if step.version < 20 else -2) if axis is None else axis
    axis = shapes.axis_of(x, *step.numbers([axis] if isinstance(axis, int) else axis))
    is_half, extent = bool(inverse and onesided), x.shape[axis]
    (count,) = step.sizes(length or [2 * (extent - 1) if is_half else extent])
    wanted = x.graph.iota(count // 2 + 1 if onesided and not inverse else count)
    scale = 1 / shapes.scalar(x.graph, count if inverse else 1, "float64")
    along = fourier.Axis(axis, count, wanted, is_half)
    result = fourier.transform(fourier.Pair(*shapes.unbind(x, -1)), [along], bool(inverse), scale)
    return shapes.stack(result.parts()[: 1 if is_half else 2], -1)


def _hardmax(x: Node, axis: int) -> Node:
    first = reductions.place_of_extreme("max", x, axis)
    return p.cast(elementwise.equal(shapes.positions(x, axis), first), x.dtype)


_SOFTMAXES: dict[str, Callable[[Node, int], Node]] = {
    "Softmax": norms.softmax,
    "LogSoftmax": norms.log_softmax,
    "Hardmax": _hardmax,
}


@operator(*_SOFTMAXES)
def softmax(x: Node, *, step: Step, axis: int | None = None) -> Node:
    """Before opset 13 it runs over all axes from `axis` on."""
    function = _SOFTMAXES[step.node.op_type]
    if step.version >= 13:
        return function(x, -1 if axis is None else axis)
    return p.reshape(function(shapes.flatten(x, 1 if axis is None else axis), -1), x.shape)
