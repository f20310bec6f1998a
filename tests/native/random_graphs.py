"""Random graphs of all the primitives, on inputs with two symbolic axes."""

import contextlib

import numpy as np

from ferrule._native.errors import Misfit
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.ir.scans import scan
from ferrule._native.ir.sizes import product
from ferrule._native.passes.axes import independent
from ferrule._native.passes.bands import bands_of
from ferrule._native.tensors import tensor_variant
from native.plans import whole_plan

WIDTHS = [1, 2, 3, 5, 8, 17, 33, 70]
#: Extents of the batch and of the grid.
CALLS = [(3, 9), (1, 7), (0, 8), (61, 11), (2, 1100)]


class RandomGraph:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.dtype = self.pick(["float32", "float64"])
        self.graph = Graph()
        batch, grid = map(self.graph.conditions.symbol, ["batch", "grid"], CALLS[0])
        self.graph.conditions.require_at_least(grid, 7)
        self.widths = self.pick(WIDTHS), self.pick(WIDTHS[:5])
        x = self.graph.input("x", self.dtype, (batch, self.widths[0], grid))
        y = self.graph.input("y", self.dtype, (batch, self.widths[1], 6, 5))
        self.inputs, self.pool = [x, y], [x, y]
        makers = [getattr(self, name) for name in dir(self) if name.startswith("make_")]
        for _ in range(self.random.integers(2, 14)):
            source = self.pool[-1] if self.random.random() < 0.6 else self.pick(self.pool)
            with contextlib.suppress(Misfit):
                made = self.pick(makers + [self.make_map] * 4)(source)
                if 0 < made.rank <= 5 and self.is_small(made):
                    self.pool.append(made)
        ends = [self.pool[-1], *(self.pick(self.pool) for _ in range(self.random.integers(3)))]
        results = {f"result{i}": node for i, node in enumerate(ends)}
        self.program = Program(self.graph, tuple(Input(x["key"], x) for x in self.inputs), results)

    def is_small(self, node):
        dynamic = [n for n in node.shape if not isinstance(n, int)]
        return len(set(dynamic)) == len(dynamic) and self.graph.conditions.hint(node.count) < 6000

    def arrays(self, batch, grid):
        shapes = (batch, self.widths[0], grid), (batch, self.widths[1], 6, 5)
        return {k: self.random.normal(size=s).astype(self.dtype) for k, s in zip("xy", shapes)}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def axis(self, x):
        return int(self.random.integers(x.rank))

    def weight(self, *shape):
        values = self.random.normal(size=shape) / np.sqrt(max(np.prod(shape[1:]), 1))
        return self.graph.constant(values, self.dtype)

    def partner(self, x):
        """Something that broadcasts to `x`."""
        alike = [each for each in self.pool if each.shape == x.shape]
        choice = self.random.random()
        if choice < 0.5:
            return self.pick(alike or [x])
        if choice < 0.7:
            return p.apply("tanh", p.reduce("sum", x, [self.axis(x)]) * 0.01)
        kept = self.random.random(x.rank) < 0.5
        return self.weight(*[n if k and isinstance(n, int) else 1 for n, k in zip(x.shape, kept)])

    def make_map(self, x):
        y, choice = self.partner(x), self.random.integers(6)
        if choice == 0:
            return p.apply(self.pick(["tanh", "relu", "silu", "atan", "neg", "gelu"]), x)
        if choice == 3:
            return p.apply(self.pick(["tanh", "sigmoid"]), self.pick([x + y, x - y - x]))
        if choice == 1:
            return p.apply("where", (x > y) | ~(y < 9), x, y)
        if choice == 2:
            return p.cast(p.cast(x, "float64") * 0.5, self.dtype) + y
        return p.apply(self.pick(["add", "sub", "mul", "maximum"]), x, y)

    def make_permute(self, x):
        return p.permute(x, self.random.permutation(x.rank).tolist())

    def make_reshape(self, x):
        axis, shape = self.axis(x), x.shape
        if isinstance(shape[axis], int) and shape[axis] % 2 == 0:
            return p.reshape(x, (*shape[:axis], 2, shape[axis] // 2, *shape[axis + 1 :]))
        return p.reshape(x, (*shape[:axis], product(shape[axis : axis + 2]), *shape[axis + 2 :]))

    def region(self, x):
        axis, step = self.axis(x), self.pick([1, 1, 2, 3, -1])
        extent = x.shape[axis]
        if not self.graph.conditions.is_at_least(extent, 3):
            return axis, 0, extent, 1
        return (
            (axis, extent - 1, extent, -1)
            if step < 0
            else (axis, 1, (extent - 2) // step + 1, step)
        )

    def make_slice(self, x):
        return p.narrow(x, *self.region(x))

    def make_update(self, x):
        axis, start, count, step = self.region(x)
        part = self.make_map(p.narrow(self.pick([x, x * 2]), axis, start, count, step))
        starts, steps = p.replaced([0] * x.rank, axis, start), p.replaced([1] * x.rank, axis, step)
        return p.update(self.pick([x, self.make_map(x)]), part, starts, steps)

    def make_concat(self, x):
        parts = [self.make_map(x), x, p.expand(self.partner(x), x.shape)]
        return p.concat([self.pick(parts) for _ in range(3)], self.axis(x))

    def make_reduce(self, x):
        axes = [self.axis(x) for _ in range(self.random.integers(1, 4))]
        if self.random.random() < 0.3:
            return p.apply("tanh", p.reduce(self.pick(["max", "min"]), x, axes))
        centred = x - self.partner(x)
        count = p.scalar_like(x, product(x.shape[axis] for axis in set(axes)) + 1)
        return (p.reduce("sum", centred, axes) + p.reduce("sum", centred * centred, axes)) / count

    def make_linear(self, x):
        axis = self.axis(x)
        if not isinstance(x.shape[axis], int):
            return x
        shape = [
            n if isinstance(n, int) and (i == axis or self.random.random() < 0.1) else 1
            for i, n in enumerate(x.shape)
        ]
        weight = self.weight(*shape, self.pick(WIDTHS))
        pair = [p.reshape(x, (*x.shape, 1)), weight][:: self.pick([1, -1])]
        y = p.contract(*pair, [axis])
        y = p.reshape(y, y.shape[:axis] + y.shape[axis + 1 :])
        return self.pick([y, y + self.partner(y), p.apply("relu", y + self.partner(y))])

    def make_product(self, x):
        """As attention does, with both factors varying."""
        free, summed = self.axis(x), self.axis(x)
        if free == summed or not isinstance(x.shape[free], int) or x.shape[free] > 40:
            return x
        a, b = (p.reshape(each, (*x.shape, 1)) for each in (x, self.make_map(x)))
        axes = list(range(x.rank + 1))
        axes[free], axes[-1] = x.rank, free
        return p.contract(a, p.permute(b, axes), [summed]) / p.scalar_like(x, x.shape[summed] + 1)

    def make_conv(self, x):
        channels, axes = x.shape[1 % x.rank], range(x.rank - 2)
        if not axes or not isinstance(channels, int):
            return x
        groups = self.pick([1, 1, channels]) if channels < 9 else 1
        taps, stride, dilation = ([self.pick([1, 1, 2, 3]) for _ in axes] for _ in range(3))
        padding = [(self.pick([0, 1, 4]), (t - 1) * d + 1) for t, d in zip(taps, dilation)]
        weight = self.weight(groups * self.pick(WIDTHS[:6]), channels // groups, *taps)
        y = p.conv(x, weight, stride, padding, dilation, groups)
        biased = y + self.weight(weight.shape[0], *[1] * len(axes))
        factor = self.weight(weight.shape[0], *[1] * len(axes))
        rescaled = p.apply("multiply_add", p.apply("relu", biased), factor, factor * 2)
        y = self.pick([y, p.apply("leaky_relu", biased, 0.1), p.apply("silu", biased), rescaled])
        return self.make_conv(y) if self.is_small(y) and self.random.random() < 0.4 else y

    def indices(self, x, axis, limit):
        kept = [n if i == axis or self.random.random() < 0.3 else 1 for i, n in enumerate(x.shape)]
        numbers = p.reshape(self.graph.iota(product(kept)), kept)
        return p.apply("fmod", p.apply("mix", numbers, 3) & 0xFFFF, limit)

    def make_gather(self, x):
        axis = self.axis(x)
        return p.gather(x, self.indices(x, axis, x.shape[axis]), axis)

    def make_scatter(self, x):
        axis, how = self.axis(x), self.pick(["sum", "max"])
        return p.apply("tanh", p.scatter(how, x * 0.1, self.indices(x, axis, 4), axis, 4))

    def make_sort(self, x):
        axis = self.axis(x)
        return p.gather(x, p.argsort(x, axis, self.pick([False, True])), axis)

    def make_scan(self, x):
        if x.rank < 2:
            return x
        outside = p.reshape(p.apply("tanh", p.reduce("max", x, [0])), x.shape[1:])

        def turn(carried, items):
            new = p.apply("tanh", carried[0] * 0.5 + items[0] + outside)
            return [new, carried[0]], [self.pick([new, carried[1], self.make_permute(new)])]

        first = [outside, p.expand(self.weight(), x.shape[1:])]
        last, emitted = scan(turn, first, [x], self.pick([False, True]))
        return self.pick([*last, *emitted, *emitted])


def tensor_plan(program):
    rows, bands = independent(program), list(bands_of(program))
    return whole_plan(lambda data: tensor_variant(program, data, rows, bands))
