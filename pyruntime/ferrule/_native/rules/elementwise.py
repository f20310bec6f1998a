"""Rules for arithmetic, comparisons and activation functions."""

from __future__ import annotations

import functools
import math
from typing import Any

from ferrule._native.constants import Constant
from ferrule._native.errors import NotLowerable, WrongKind
from ferrule._native.rules.table import Rule, rule
from ferrule._native.values import Rows, as_rows, broadcast, graph_of, promoted_kind


def _map(op: str, operands: tuple[Any, ...], kind: str, is_bool: bool = False) -> Rows:
    graph = graph_of(operands)
    labels, elements = broadcast([as_rows(graph, operand, kind) for operand in operands])
    return Rows(graph, graph.map(op, kind, *elements), labels, kind, is_bool)


def _real_kind(*operands: Any) -> str:
    kind = promoted_kind(operands)
    if kind is None:
        raise NotLowerable("it does integer arithmetic on its inputs")
    return kind


def compute(op: str, *operands: Any) -> Rows:
    """One of the plan's elementwise functions, with torch's broadcasting and promotion."""
    return _map(op, operands, _real_kind(*operands))


def _decide(op: str, *operands: Any) -> Rows:
    """The same for a function whose values are truths."""
    carrier = next(operand.kind for operand in operands if isinstance(operand, Rows))
    return _map(op, operands, promoted_kind(operands) or carrier, is_bool=True)


def _together(*operands: Any) -> list[Rows]:
    """The operands in their common kind, for a function that takes several steps."""
    graph, kind = graph_of(operands), _real_kind(*operands)
    lifted = [as_rows(graph, operand, kind) for operand in operands]
    return [Rows(graph, rows.elements, rows.labels, kind) for rows in lifted]


def _is_truth(value: Any) -> bool:
    return isinstance(value, bool) or getattr(value, "dtype", None) == "bool"


def truth(x: Any) -> Any:
    if _is_truth(x):
        return x
    if not isinstance(x, Rows):
        raise NotLowerable("it takes a constant for a truth value")
    return _decide("not_equal", x, 0)


def _unary(op: str) -> Rule:
    return lambda x: compute(op, x)


def _binary(op: str) -> Rule:
    return lambda x, other: compute(op, x, other)


add, sub, mul, div = (functools.partial(compute, op) for op in ("add", "sub", "mul", "div"))

for _op in (
    *("neg", "abs", "sqrt", "floor", "round", "exp", "expm1", "log", "log1p", "log2", "log10"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "sigmoid", "erf", "erfc", "relu", "silu"),
):
    rule[_op] = _unary(_op)
for _op in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    rule[f"a{_op}"] = rule[f"arc{_op}"] = _unary(f"a{_op}")
for _op in ("maximum", "minimum", "fmod", "atan2", "hypot"):
    rule[_op] = _binary(_op)


def _sum(op: str, x: Any, other: Any, alpha: Any) -> Rows:
    if alpha == 1:
        return compute(op, x, other)
    x, other = _together(x, other)
    return compute(op, x, mul(other, alpha))


rule["add"] = lambda x, other=None, alpha=1, b=None: _sum("add", x, _either(other, b), alpha)


def _either(other: Any, b: Any) -> Any:
    """The operators on two numbers, such as a `float` parameter, call their second one `b`."""
    return b if other is None else other


@rule("sub", "subtract")
def _subtract(x: Any, other: Any = None, alpha: Any = 1, b: Any = None) -> Rows:
    return _sum("sub", x, _either(other, b), alpha)


@rule("mul", "multiply")
def _multiply(x: Any, other: Any = None, b: Any = None) -> Rows:
    other = _either(other, b)
    return _decide("mul", x, other) if _is_truth(x) and _is_truth(other) else mul(x, other)


@rule("div", "divide", "true_divide")
def _divide(x: Any, other: Any = None, rounding_mode: str | None = None, b: Any = None) -> Rows:
    other = _either(other, b)
    if rounding_mode == "floor":
        return floor_divide(x, other)
    return trunc(div(x, other)) if rounding_mode else div(x, other)


def _add_term(op: str, x: Any, first: Any, second: Any, value: Any) -> Rows:
    x, first, second = _together(x, first, second)
    return add(x, compute(op, first if value == 1 else mul(first, value), second))


@rule("trunc", "fix")
def trunc(x: Rows) -> Rows:
    return where(less(x, 0), rule["ceil"](x), compute("floor", x))


@rule("sign", "sgn")
def sign(x: Rows) -> Rows:
    return _map("sub", (less(0, x), less(x, 0)), _real_kind(x))


@rule("remainder")
def remainder(x: Any, other: Any) -> Rows:
    x, other = _together(x, other)
    rest = compute("fmod", x, other)
    return where(_opposes(rest, other), add(rest, other), rest)


def _opposes(rest: Rows, divisor: Rows) -> Rows:
    return _decide("mul", truth(rest), _decide("not_equal", less(rest, 0), less(divisor, 0)))


@rule("floor_divide")
def floor_divide(x: Any, other: Any) -> Rows:
    """From the remainder, as torch does: a rounded quotient may be on the wrong side."""
    x, other = _together(x, other)
    rest = compute("fmod", x, other)
    quotient = sub(compute("round", div(sub(x, rest), other)), _opposes(rest, other))
    return where(truth(other), quotient, div(x, other))


@rule("pow")
def power(x: Any, exponent: Any) -> Rows:
    """torch has these special cases too, and they differ from `pow` at infinity."""
    if isinstance(exponent, (int, float)):
        if exponent in (2, 3):
            return mul(x, x) if exponent == 2 else mul(mul(x, x), x)
        if exponent == 4:
            return power(mul(x, x), 2)
        if exponent == 0.5:
            return compute("sqrt", x)
        if exponent in (-0.5, -1, -2):
            return div(1.0, x if exponent == -1 else power(x, -exponent))
    return compute("pow", x, exponent)


@rule("lerp")
def lerp(x: Any, end: Any, weight: Any) -> Rows:
    x, end, weight = _together(x, end, weight)
    step = sub(end, x)
    near = less(compute("abs", weight), 0.5)
    return compute("multiply_add", where(near, weight, sub(weight, 1)), step, where(near, x, end))


@rule("logit")
def logit(x: Rows, eps: float | None = None) -> Rows:
    x = x if eps is None else clamp(x, eps, 1 - eps)
    return compute("log", div(x, sub(1, x)))


rule.update(
    negative=rule["neg"],
    absolute=rule["abs"],
    arctan2=rule["atan2"],
    special_expit=rule["sigmoid"],
    special_erf=rule["erf"],
    special_erfc=rule["erfc"],
    special_expm1=rule["expm1"],
    special_log1p=rule["log1p"],
    square=lambda x: mul(x, x),
    reciprocal=lambda x: div(1.0, x),
    rsqrt=lambda x: div(1.0, compute("sqrt", x)),
    exp2=lambda x: compute("pow", 2.0, x),
    ceil=lambda x: compute("neg", compute("floor", compute("neg", x))),
    frac=lambda x: sub(x, trunc(x)),
    deg2rad=lambda x: mul(x, math.pi / 180),
    rad2deg=lambda x: mul(x, 180 / math.pi),
    rsub=lambda x, other, alpha=1: _subtract(other, x, alpha),
    addcmul=lambda x, tensor1, tensor2, value=1: _add_term("mul", x, tensor1, tensor2, value),
    addcdiv=lambda x, tensor1, tensor2, value=1: _add_term("div", x, tensor1, tensor2, value),
)


# Comparisons and choices

less = functools.partial(_decide, "less")

rule["lt"] = rule["less"] = lambda x, other: less(x, other)
rule["gt"] = rule["greater"] = lambda x, other: less(other, x)
rule["le"] = rule["less_equal"] = lambda x, other: _decide("less_equal", x, other)
rule["ge"] = rule["greater_equal"] = lambda x, other: _decide("less_equal", other, x)
rule["ne"] = rule["not_equal"] = lambda x, other: _decide("not_equal", x, other)
rule["eq"] = lambda x, other: _decide("equal", x, other)
rule["logical_not"] = rule["bitwise_not"] = lambda x: _decide("equal", x, 0)


def _logical(op: str) -> Rule:
    return lambda x, other: _decide(op, truth(x), truth(other))


for _name, _op in {"and": "mul", "or": "maximum", "xor": "not_equal"}.items():
    rule[f"logical_{_name}"] = rule[f"bitwise_{_name}"] = rule[f"__{_name}__"] = _logical(_op)


@rule("where")
def where(condition: Any, self: Any, other: Any) -> Rows:
    if _is_truth(self) and _is_truth(other):
        return _decide("where", condition, self, other)
    return _map("where", (condition, self, other), _real_kind(self, other))


@rule("clamp", "clip")
def clamp(x: Any, min: Any = None, max: Any = None) -> Rows:
    if not isinstance(x, Rows):
        x = as_rows(graph_of([min, max]), x, _real_kind(x))
    x = x if min is None else compute("maximum", x, min)
    return x if max is None else compute("minimum", x, max)


def _ignoring_nan(op: str) -> Rule:
    def choose(x: Any, other: Any) -> Rows:
        x, other = _together(x, other)
        either = where(rule["isnan"](other), x, compute(op, x, other))
        return where(rule["isnan"](x), other, either)

    return choose


rule.update(fmax=_ignoring_nan("maximum"), fmin=_ignoring_nan("minimum"))


@rule("heaviside")
def heaviside(x: Rows, values: Any) -> Rows:
    return where(rule["eq"](x, 0), values, less(0, x))


@rule("logaddexp")
def logaddexp(x: Any, other: Any) -> Rows:
    x, other = _together(x, other)
    gap = where(rule["eq"](x, other), 0, compute("abs", sub(x, other)))
    return add(compute("maximum", x, other), compute("log1p", compute("exp", mul(gap, -1))))


@rule("sinc")
def sinc(x: Rows) -> Rows:
    angle = mul(x, math.pi)
    return where(truth(x), div(compute("sin", angle), angle), 1)


@rule("nan_to_num")
def nan_to_num(x: Rows, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Rows:
    largest = {"float32": 3.4028234663852886e38, "float64": 1.7976931348623157e308}[x.kind]
    result = where(rule["isnan"](x), nan or 0.0, x)
    result = where(rule["eq"](x, math.inf), largest if posinf is None else posinf, result)
    return where(rule["eq"](x, -math.inf), -largest if neginf is None else neginf, result)


rule.update(
    isnan=lambda x: _decide("not_equal", x, x),
    isinf=lambda x: _decide("equal", compute("abs", x), math.inf),
    isfinite=lambda x: less(compute("abs", x), math.inf),
    masked_fill=lambda x, mask, value: where(
        mask, as_rows(graph_of([x, mask]), value, _real_kind(x)), x
    ),
    clamp_min=lambda x, min: clamp(x, min, None),
    clamp_max=lambda x, max: clamp(x, None, max),
)


# Activations

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


@rule("elu")
def elu(x: Rows, alpha: Any = 1, scale: Any = 1, input_scale: Any = 1) -> Rows:
    if input_scale == 1:
        result = compute("elu", x, alpha)
    else:
        result = where(less(0, x), x, mul(compute("expm1", mul(x, input_scale)), alpha))
    return result if scale == 1 else mul(result, scale)


rule.update(
    leaky_relu=lambda x, negative_slope=0.01: compute("leaky_relu", x, negative_slope),
    gelu=lambda x, approximate="none": compute("gelu" if approximate == "none" else "gelu_tanh", x),
    softplus=lambda x, beta=1, threshold=20: compute("softplus", x, beta, threshold),
    selu=lambda x: elu(x, _SELU_ALPHA, _SELU_SCALE),
    celu=lambda x, alpha=1: elu(x, alpha, 1, 1 / alpha),
    mish=lambda x: mul(x, compute("tanh", compute("softplus", x, 1, 40))),
    log_sigmoid=lambda x: compute("softplus", x, -1, 40),
    hardtanh=lambda x, min_val=-1, max_val=1: clamp(x, min_val, max_val),
    relu6=lambda x: clamp(x, 0, 6),
    hardsigmoid=lambda x: div(clamp(add(x, 3), 0, 6), 6),
    hardswish=lambda x: div(mul(x, clamp(add(x, 3), 0, 6)), 6),
    threshold=lambda x, threshold, value: where(rule["le"](x, threshold), value, x),
    hardshrink=lambda x, lambd=0.5: where(rule["le"](compute("abs", x), lambd), 0, x),
    softshrink=lambda x, lambd=0.5: sub(x, clamp(x, -lambd, lambd)),
)


@rule("prelu")
def prelu(x: Rows, weight: Constant) -> Rows:
    check_weights(x, weight)
    if weight.value.numel() == 1:
        return compute("leaky_relu", x, x.graph.constants.derive(_reshaped, weight, []))
    return compute("leaky_relu", x, per_channel(x, weight))


@rule("rrelu")
def rrelu(x: Rows, lower: float, upper: float, training: bool, generator: Any = None) -> Rows:
    return compute("leaky_relu", dropout(x, 1, training), (lower + upper) / 2)


@rule("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(x: Rows, p: float, train: bool) -> Rows:
    if train and p > 0:
        raise NotLowerable("it draws random numbers; call eval() before tracing it")
    return x


def check_weights(x: Any, *weights: Any) -> None:
    """A layer's weights are constants of its input's dtype, or None."""
    for weight in weights:
        if isinstance(weight, Rows) or not isinstance(x, Rows):
            raise NotLowerable("the weights of a layer depend on its inputs")
        if weight is not None and weight.dtype != x.dtype:
            raise WrongKind(x.dtype, weight.dtype)


def _reshaped(value: Any, shape: list[int]) -> Any:
    return value.reshape(shape)


def per_channel(x: Rows, values: Constant) -> Constant:
    """`values` shaped to run along axis 1 of `x`."""
    x.graph.require(x.index.shape[x.row_axis(1)], values.value.numel())
    return x.graph.constants.derive(_reshaped, values, [-1] + [1] * (x.rank - 2))
