"""Rules for arithmetic, comparisons and choices."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy as np

from ferrule._native.builders import elementwise as e
from ferrule._native.builders import indexing
from ferrule._native.errors import NotLowerable
from ferrule._native.frontends.torch.rules.promotion import (
    as_node,
    promoted,
    promoted_to_real,
    real,
    result_dtype,
)
from ferrule._native.frontends.torch.rules.table import Context, Rule, rule
from ferrule._native.ir import Node
from ferrule._native.ir import primitives as p

# ---- Functions of one tensor ----


def _on_reals(function: str | Callable[[Node], Node]) -> Rule:
    if isinstance(function, str):
        return lambda x: p.apply(function, real(x))
    return lambda x: function(real(x))


def _rounding(function: Callable[[Node], Node]) -> Rule:
    return lambda x: function(x) if x.is_real else x


for _name in ("sqrt", "exp", "log", "log2", "log10", "sigmoid"):
    rule[_name] = _on_reals(_name)
for _name in ("expm1", "log1p", "erf", "erfc"):
    rule[_name] = rule[f"special_{_name}"] = _on_reals(_name)
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    rule[_name] = _on_reals(_name)
    rule[f"a{_name}"] = rule[f"arc{_name}"] = _on_reals(f"a{_name}")

rule("neg", "negative")(lambda x: -x)
rule("abs", "absolute")(lambda x: e.magnitude(x))
rule("sign", "sgn")(lambda x: x if x.dtype == "bool" else e.sign(x))
rule("trunc", "fix")(_rounding(e.trunc))
rule("sinc", "special_sinc")(_on_reals(e.sinc))
rule("exp2", "special_exp2")(_on_reals("exp2"))
rule("lgamma", "special_gammaln")(_on_reals("lgamma"))
rule("digamma", "special_digamma", "special_psi")(_on_reals("digamma"))
rule("erfinv", "special_erfinv")(_on_reals("erfinv"))
rule.update(
    floor=_rounding(lambda x: p.apply("floor", x)),
    ceil=_rounding(e.ceil),
    frac=lambda x: x - e.trunc(x),
    square=lambda x: e.whole_power(promoted(x, 2)[0], 2),
    reciprocal=_on_reals(lambda x: 1 / x),
    rsqrt=_on_reals(lambda x: 1 / p.apply("sqrt", x)),
    deg2rad=_on_reals(lambda x: x * (math.pi / 180)),
    rad2deg=_on_reals(lambda x: x * (180 / math.pi)),
    special_expit=rule["sigmoid"],
    special_ndtr=_on_reals(lambda x: p.apply("erfc", x * -math.sqrt(0.5)) * 0.5),
    isnan=e.is_nan,
    isinf=e.is_infinite,
    isfinite=e.is_finite,
    isposinf=lambda x: e.is_infinite(x) & (x > 0),
    isneginf=lambda x: e.is_infinite(x) & (x < 0),
    signbit=e.has_sign_bit,
)


@rule("round", "special_round")
def _round(x: Node, decimals: int = 0) -> Node:
    if decimals == 0:
        return p.apply("round", x) if x.is_real else x
    scale = 10.0 ** abs(decimals)
    return _round(x * scale) / scale if decimals > 0 else _round(x / scale) * scale


@rule("logit", "special_logit")
def _logit(x: Node, eps: float | None = None) -> Node:
    x = real(x)
    if eps is not None and eps > 0.5:
        raise NotLowerable("its logit has an eps above 0.5, for which torch has no one answer")
    if eps is not None and eps >= 0:
        x = e.clamp(x, eps, 1 - p.scalar_like(x, eps))
    # Its slope is infinite at 0 and 1, and NaN beyond them.
    inside = x * e.where((x < 0) | (x > 1), p.scalar_like(x, math.nan), 1)
    guide = p.apply("log", inside) - p.apply("log", 1 - inside)
    return e.guided(p.apply("log", x / (1 - x)), guide)


@rule("nan_to_num")
def _nan_to_num(x: Node, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Node:
    if not x.is_real:
        return x
    most = float(np.finfo(x.dtype).max)
    if nan is posinf is neginf is None:
        return e.clamp(e.where(e.is_nan(x), 0, x), -most, most)
    cases = [e.is_nan(x), e.equal(x, math.inf), e.equal(x, -math.inf)]
    for is_case, given, usual in zip(cases, (nan, posinf, neginf), (0, most, -most)):
        x = e.where(is_case, as_node(x.graph, usual if given is None else given, x.dtype), x)
    return x


# ---- Arithmetic ----


def scaled(x: Node, factor: Any) -> Node:
    return x if factor == 1 else x * as_node(x.graph, factor, x.dtype)


@rule("add")
def add(x: Any, other: Any, alpha: Any = 1) -> Node:
    x, other = promoted(x, other)
    if x.dtype == "bool":
        return x | (other if alpha == 1 else multiply(other, as_node(x.graph, alpha, "bool")))
    return x + scaled(other, alpha)


@rule("sub", "subtract")
def subtract(x: Any, other: Any, alpha: Any = 1) -> Node:
    x, other = promoted(x, other)
    return x - scaled(other, alpha)


@rule("mul", "multiply")
def multiply(x: Any, other: Any) -> Node:
    x, other = promoted(x, other)
    return x & other if x.dtype == "bool" else x * other


@rule("div", "divide", "true_divide")
def _divide(x: Any, other: Any, context: Context, rounding_mode: str | None = None) -> Node:
    if rounding_mode is None:
        return p.apply("div", *promoted_to_real(x, other))
    x, other = promoted(x, other)
    return {"floor": e.floor_divide, "trunc": e.trunc_divide}[rounding_mode](
        x, other, context.check
    )


def _checked(function: Callable[..., Node]) -> Rule:
    return lambda x, other, context: function(*promoted(x, other), context.check)


@rule("pow")
def power(x: Any, exponent: Any, context: Context) -> Node:
    base, raised = promoted(x, exponent)
    # torch has these cases too, and they differ from the general one at infinity.
    if base.is_real and isinstance(exponent, (int, float)):
        if exponent in (0.5, -0.5):
            return rule["sqrt" if exponent > 0 else "rsqrt"](base)
        if exponent in (-1, -2):
            return 1 / e.whole_power(base, -int(exponent))
    return e.whole_power(base, 0) if exponent == 0 else e.power(base, raised, context.check)


@rule("float_power")
def _float_power(x: Any, exponent: Any, context: Context) -> Node:
    x, exponent = (p.cast(v, "float64") if isinstance(v, Node) else v for v in (x, exponent))
    return power(x, exponent, context)


@rule("addcmul")
def _add_product(x: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Node:
    x, first, second = promoted(x, tensor1, tensor2)
    return x + scaled(first, value) * second


@rule("addcdiv")
def _add_quotient(x: Any, tensor1: Any, tensor2: Any, value: Any = 1) -> Node:
    x, first, second = promoted(x, tensor1, tensor2)
    return x + scaled(first, value) / second


def _times_logarithm(logarithm: str) -> Rule:
    def function(x: Any, other: Any) -> Node:
        x, other = promoted_to_real(x, other)
        lowest = 0 if logarithm == "log" else -1
        vanishes = e.equal(x, 0) & ((other <= lowest) | e.is_infinite(other))
        return x * p.apply(logarithm, e.where(vanishes, lowest + 1, other))

    return function


@rule("copysign")
def _copysign(x: Any, other: Any) -> Node:
    x, other = promoted_to_real(x, other)
    return e.where(e.has_sign_bit(other), -e.magnitude(x), e.magnitude(x))


@rule("heaviside")
def _heaviside(x: Node, values: Node) -> Node:
    return e.where(e.equal(x, 0), values, p.cast(x > 0, x.dtype))


rule("xlogy", "special_xlogy")(_times_logarithm("log"))
rule("atan2", "arctan2")(lambda x, other: p.apply("atan2", *promoted_to_real(x, other)))
rule.update(
    rsub=lambda x, other, alpha=1: subtract(other, x, alpha),
    floor_divide=_checked(e.floor_divide),
    remainder=_checked(e.remainder),
    fmod=_checked(e.fmod),
    special_xlog1py=_times_logarithm("log1p"),
    hypot=lambda x, other: p.apply("hypot", *promoted_to_real(x, other)),
    logaddexp=lambda x, other: e.log_add_exp(*promoted_to_real(x, other)),
    lerp=lambda x, end, weight: e.lerp(*promoted(x, end, weight)),
)

# ---- Comparisons and logic ----

rule("lt", "less")(lambda x, other: p.apply("less", *promoted(x, other)))
rule("gt", "greater")(lambda x, other: p.apply("less", *promoted(other, x)))
rule("le", "less_equal")(lambda x, other: p.apply("less_equal", *promoted(x, other)))
rule("ge", "greater_equal")(lambda x, other: p.apply("less_equal", *promoted(other, x)))
rule("ne", "not_equal")(lambda x, other: e.not_equal(*promoted(x, other)))
rule.update(
    eq=lambda x, other: e.equal(*promoted(x, other)),
    logical_not=lambda x: e.equal(x, 0),
)


@rule("bitwise_not")
def _invert(x: Node) -> Node:
    if x.dtype != "bool":
        indexing.require_integers(x)
    return ~x


def _logical(function: str) -> Rule:
    return lambda x, other: p.apply(function, p.cast(x, "bool"), p.cast(other, "bool"))


def _bitwise(name: str) -> Rule:
    def function(x: Any, other: Any) -> Node:
        x, other = promoted(x, other)
        if x.dtype == "bool":
            return rule[f"logical_{name}"](x, other)
        indexing.require_integers(x)
        return p.apply(f"bit_{name}", x, other)

    return function


for _name, _function in {"and": "minimum", "or": "maximum", "xor": "not_equal"}.items():
    rule[f"logical_{_name}"] = _logical(_function)
    rule(f"bitwise_{_name}", f"__{_name}__")(_bitwise(_name))


def _shift(function: str) -> Rule:
    def shifted(x: Any, other: Any) -> Node:
        x, bits = promoted(x, other)
        indexing.require_integers(x)
        return p.apply(function, x, bits)

    return shifted


rule("bitwise_left_shift", "__lshift__")(_shift("shift_left"))
rule("bitwise_right_shift", "__rshift__")(_shift("shift_right"))


@rule("isclose")
def is_close(
    x: Node, other: Node, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Node:
    a, b = promoted_to_real(x, other)
    error = e.magnitude(a - b)
    is_near = e.is_finite(error) & (error <= add(e.magnitude(multiply(b, rtol)), atol))
    is_near = is_near | e.equal(x, other)
    return is_near | (e.is_nan(x) & e.is_nan(other)) if equal_nan else is_near


# ---- Choices ----


@rule("clamp", "clip")
def clamp(x: Node, min: Any = None, max: Any = None) -> Node:
    x, *bounds = promoted(x, *(bound for bound in (min, max) if bound is not None))
    if len(bounds) == 2 and not bounds[0].is_constant:
        # Where the bounds are equal, torch gives the lower one no derivative.
        bounds[0] = e.guided(bounds[0], e.where(e.equal(*bounds), 0, bounds[0]))
    return e.clamp(x, None if min is None else bounds[0], None if max is None else bounds[-1])


def _ignoring_nan(beats: Callable[[Node, Node], Node]) -> Rule:
    def function(x: Any, other: Any) -> Node:
        x, other = promoted(x, other)
        return e.where(beats(x, other) | e.is_nan(other), x, other)

    return function


@rule("masked_fill")
def _masked_fill(x: Node, mask: Node, value: Any) -> Node:
    return e.where(p.cast(mask, "bool"), as_node(x.graph, value, x.dtype), x)


def choose(condition: Node, x: Any, other: Any) -> Node:
    graph, dtype = condition.graph, result_dtype(x, other)
    choices = (as_node(graph, value, dtype) for value in (x, other))
    return e.where(p.cast(condition, "bool"), *choices)


rule.update(
    maximum=lambda x, other: p.apply("maximum", *promoted(x, other)),
    minimum=lambda x, other: p.apply("minimum", *promoted(x, other)),
    fmax=_ignoring_nan(Node.__ge__),
    fmin=_ignoring_nan(Node.__le__),
    clamp_min=lambda x, min: clamp(x, min, None),
    clamp_max=lambda x, max: clamp(x, None, max),
)
