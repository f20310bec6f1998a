"""The functions of the `map` primitive that NumPy lacks."""

from __future__ import annotations

import math
import statistics

#: Bernoulli's numbers from the second on. With them Stirling's series is exact from `LARGE` on.
BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
LARGE = 10


def _is_pole(x: float) -> bool:
    return x <= 0 and (math.isinf(x) or x == round(x))


def lgamma(x: float) -> float:
    return math.inf if _is_pole(x) or x > 1e305 else math.lgamma(x)


def digamma(x: float) -> float:
    if _is_pole(x):
        return math.nan if x else math.copysign(math.inf, -x)
    if x < 0:
        return digamma(1 - x) - math.pi / math.tan(math.pi * (x - round(x)))
    if x < LARGE:
        return digamma(x + LARGE) - sum(1 / (x + k) for k in range(LARGE))
    terms = (b / (2 * k) * (1 / x) ** (2 * k) for k, b in enumerate(BERNOULLI, 1))
    return math.log(x) - 0.5 / x - sum(terms)


def trigamma(x: float) -> float:
    if _is_pole(x):
        return math.nan if math.isinf(x) else math.inf
    if x < 0:
        ratio = math.pi / math.sin(math.pi * (x - round(x)))
        return ratio * ratio - trigamma(1 - x)
    if x < LARGE:
        return trigamma(x + LARGE) + sum(1 / (x + k) / (x + k) for k in range(LARGE))
    return (1 + 0.5 / x + sum(b * (1 / x) ** (2 * k) for k, b in enumerate(BERNOULLI, 1))) / x


def erfinv(y: float) -> float:
    if not abs(y) < 1:
        return math.copysign(math.inf, y) if abs(y) == 1 else math.nan
    x = -statistics.NormalDist().inv_cdf((1 - abs(y)) / 2) / math.sqrt(2)
    if x < 0.5:  # The difference from 1 has lost digits, which a step of Newton's brings back.
        x -= (math.erf(x) - abs(y)) * math.exp(x * x) * math.sqrt(math.pi) / 2
    return math.copysign(x, y)
