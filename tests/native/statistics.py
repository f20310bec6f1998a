"""Tests of samples, each of which a right sample fails about once in 10,000 times."""

import math

import numpy as np

#: For Kolmogorov's statistic, times the root of the count.
KOLMOGOROV = 2.23


def normal_share(x):
    return 0.5 * np.vectorize(math.erfc)(-x / math.sqrt(2))


def assert_distributed(values, share_below):
    shares = share_below(np.sort(np.ravel(values).astype("float64")))
    even = (np.arange(shares.size) + 0.5) / shares.size
    assert np.abs(shares - even).max() * math.sqrt(shares.size) < KOLMOGOROV


def assert_unrelated(a, b):
    for power in (1, 2):
        correlation = np.corrcoef(np.ravel(a) ** power, np.ravel(b) ** power)[0, 1]
        assert abs(correlation) * math.sqrt(np.size(a)) < 4


def assert_frequencies(values, chances):
    assert set(np.unique(values)) == set(chances)
    for value, chance in chances.items():
        deviation = math.sqrt(chance * (1 - chance) / values.size)
        assert abs((values == value).mean() - chance) < 4 * deviation
