"""Random programs, each written twice: in the graph's primitives and in torch."""

import numpy as np
import torch
from hypothesis import strategies as st

from ferrule._native.builders import eigen
from ferrule._native.ir import Graph, Input, Program
from ferrule._native.ir import primitives as p
from ferrule._native.ir.definitions import matrices
from ferrule._native.ir.definitions.fourier import fourier, part
from ferrule._native.ir.definitions.sampling import sample
from ferrule._native.ir.scans import scan
from ferrule._native.passes.vjp import vjp

WIDTH = 6
RANDOM = np.random.default_rng(0)
MATRIX = RANDOM.normal(size=(WIDTH, WIDTH)) / 2
TAPS = RANDOM.normal(size=(4, 1, 2))
INDEX = np.array([[4, 0, 0, 5, 2, 4]])


def columns(x, start, count, step=1):
    return p.narrow(x, 1, start, count, step)


def linear(x, matrix):
    weight = matrix if hasattr(matrix, "graph") else x.graph.constant(matrix)
    product = p.contract(p.reshape(x, (x.shape[0], 1, x.shape[1])), p.with_rank(weight, 3), [2])
    return p.reshape(product, (x.shape[0], weight.shape[0]))


def levels(x):
    return p.permute(p.reshape(x, (x.shape[0], 3, 2)), (1, 0, 2))


def unlevelled(x):
    return p.reshape(p.permute(x, (1, 0, 2)), (x.shape[1], WIDTH))


def recurrence(a, b, reverse):
    gain = columns(b, 0, 2)

    def turn(carried, items):
        state = p.apply("tanh", carried[0] * gain + items[0]) * p.apply("cos", carried[1])
        return [state, carried[0]], [state * carried[1]]

    last, (emitted,) = scan(turn, [columns(b, 2, 2), columns(b, 4, 2)], [levels(a)], reverse)
    return unlevelled(emitted) + columns(last[0], 0, 1)


def recurrence_in_torch(a, b, reverse):
    state, before, emitted = b[:, 2:4], b[:, 4:], [None] * 3
    for level in (2, 1, 0) if reverse else (0, 1, 2):
        new = torch.tanh(state * b[:, :2] + a[:, 2 * level : 2 * level + 2]) * torch.cos(before)
        emitted[level] = new * before
        state, before = new, state
    return torch.cat(emitted, 1) + state[:, :1]


def nested_sums(a, b):
    def outer(carried, items):
        pair = p.permute(items[0], (1, 0))
        (total,), _ = scan(lambda c, i: ([p.apply("sin", c[0] + i[0])], []), carried, [pair])
        return [total], [p.expand(p.reshape(total, (a.shape[0], 1)), items[0].shape)]

    first = p.reshape(columns(b, 0, 1), b.shape[:1])
    return unlevelled(scan(outer, [first], [levels(a)])[1][0])


def nested_sums_in_torch(a, b):
    total, emitted = b[:, 0], []
    for level in range(3):
        total = torch.sin(torch.sin(total + a[:, 2 * level]) + a[:, 2 * level + 1])
        emitted += [total, total]
    return torch.stack(emitted, 1)


def convolved(a, b):
    x = p.reshape(p.concat([a, b], 1), (a.shape[0], 2, WIDTH))
    y = p.conv(x, a.graph.constant(TAPS), [2], [(1, 1)], [2], 2)
    return p.reshape(columns(y, 1, 2), a.shape)


def convolved_in_torch(a, b):
    y = torch.conv1d(torch.stack([a, b], 1), torch.tensor(TAPS), None, 2, 1, 2, 2)
    return y[:, 1:3].flatten(1)


def written(a, b, start, count, step):
    result = a.clone()
    result[:, start::step][:, :count] = b[:, :count]
    return result


def filled(a, b):
    result = p.expand(a.graph.constant(0.0), a.shape)
    for column in (3, 0, 1, 5, 4, 2):
        value = columns(a, column, 1) * columns(b, 5 - column, 1)
        result = p.update(result, value, (0, column))
    return result


def scattered(how, name, empty):
    def in_graph(a, b):
        gathered = p.scatter(how, a, a.graph.constant(INDEX), 1, WIDTH)
        return p.gather(gathered, a.graph.constant(INDEX), 1)

    def in_torch(a, b):
        index = torch.tensor(INDEX).expand(a.shape)
        groups = torch.tensor(INDEX[0][:, None] == INDEX[0])
        return getattr(torch, name)(torch.where(groups, a[:, None], empty), 2).view(index.shape)

    return in_graph, in_torch


def attention(a, b):
    rows = a.shape[0]
    scores = p.contract(p.reshape(a, (rows, 3, 1, 2)), p.reshape(b, (rows, 1, 3, 2)), [3])
    return p.reshape(p.contract(scores, p.reshape(a, (rows, 1, 3, 2)), [2]), a.shape) * 0.2


def attention_in_torch(a, b):
    a, b = a.view(-1, 3, 2), b.view(-1, 3, 2)
    return (a @ b.mT @ a).flatten(1) * 0.2


def on_matrices(in_graph, in_torch):
    """Both take a matrix of 3 by 2 and a definite one of order 2, and give six values a row."""
    base, unit = np.array([[4.0, 0], [0, 9], [1, 1]]), np.diag([5.0, 9])

    def of_graph(a, b):
        tall = p.apply("tanh", p.reshape(a, (a.shape[0], 3, 2))) + a.graph.constant(base)
        square = p.apply("tanh", p.reshape(columns(b, 0, 4), (a.shape[0], 2, 2)))
        square = square + matrices.transposed(square) + a.graph.constant(unit)
        return p.reshape(in_graph(tall, square), a.shape)

    def of_torch(a, b):
        tall, square = (
            a.reshape(-1, 3, 2).tanh() + torch.tensor(base),
            b[:, :4].reshape(-1, 2, 2).tanh(),
        )
        return in_torch(tall, square + square.mT + torch.tensor(unit)).flatten(1)

    return of_graph, of_torch


def spectra(tall, square):
    u, s, v = (matrices.factor(tall, "svd", name) for name in ("left", "singular_values", "right"))
    w, e = (matrices.factor(square, "eigen", name) for name in ("eigenvalues", "eigenvectors"))
    return u * u * s + columns(v * v + e * e * w, 0, 1)


def spectra_in_torch(tall, square):
    (u, s, v), (w, e) = torch.linalg.svd(tall, False), torch.linalg.eigh(square)
    return u * u * s[:, None] + (v.mT * v.mT + e * e * w[:, None])[:, :1]


def systems(tall, square):
    lower = matrices.factor(square, "cholesky", "factor")
    x = matrices.solve(lower, matrices.transposed(tall), form=matrices.Form(lower=True))
    whole, logarithm = (matrices.factor(square, "lu", f"{n}determinant") for n in ("", "log_"))
    return matrices.solve_by_lu(square + lower, x) * (whole * 0.1 + logarithm)


def systems_in_torch(tall, square):
    lower = torch.linalg.cholesky(square)
    x = torch.linalg.solve(
        square + lower, torch.linalg.solve_triangular(lower, tall.mT, upper=False)
    )
    return x * (square.det() * 0.1 + square.logdet())[:, None, None]


def pseudo_inverse(tall, square):
    return eigen.generalised_inverse(tall, None, None, False, lambda holds, message: None)


def transformed(a, b):
    """Every form of the transform."""
    angles = np.arange(WIDTH) * (2 * np.pi / WIDTH)
    roots = a.graph.constant(np.stack([np.cos(angles), -np.sin(angles)], 1))
    x = fourier(*(p.reshape(each, (*a.shape, 1)) for each in (a, b)), roots, "complex")
    x = fourier(part(x, 0) * part(x, 1), part(x, 1), roots, "of_reals")
    return p.reshape(fourier(part(x, 0), part(x, 1), roots, "to_reals"), a.shape) * 0.01


def transformed_in_torch(a, b):
    x = torch.fft.fft(torch.complex(a, b))
    return torch.fft.ifft(torch.fft.rfft(x.real * x.imag), WIDTH, norm="forward").real * 0.01


def sampled(a, b):
    """With its own adjoint, so that a deposit is differentiated too."""
    field, places = (p.reshape(each, (a.shape[0], 1, WIDTH)) for each in (a, b * 2 + 2.2))
    field = p.variable(field)
    values = sample(field, [places], [((1, -1), (0, 1))], "border")
    return p.reshape(values + vjp([values], [field], [field])[0], a.shape)


def sampled_in_torch(a, b):
    places = (b * 2 + 2.2).clamp(0, WIDTH - 1)
    weights = (1 - (places[:, :, None] - torch.arange(WIDTH)).abs()).relu()
    return ((weights + weights.mT) @ a[:, :, None]).flatten(1)


#: Each takes two arrays of shape (rows, WIDTH) and gives a third.
STEPS = {
    "fourier": (transformed, transformed_in_torch),
    "sample": (sampled, sampled_in_torch),
    "spectra": on_matrices(spectra, spectra_in_torch),
    "systems": on_matrices(systems, systems_in_torch),
    "pseudo-inverse": on_matrices(pseudo_inverse, lambda tall, square: tall.pinverse()),
    "product": (lambda a, b: a * b, lambda a, b: a * b),
    "difference": (lambda a, b: -a - (b * 1 + 0), lambda a, b: -a - b),
    "tanh": (lambda a, b: p.apply("tanh", a), lambda a, b: a.tanh()),
    "quotient": (lambda a, b: a / (b * b + 1), lambda a, b: a / (b * b + 1)),
    "choice": (lambda a, b: p.apply("where", a > 0.1, a, b), lambda a, b: a.where(a > 0.1, b)),
    "detach": (lambda a, b: p.detach(a) * b, lambda a, b: a.detach() * b),
    "variable": (lambda a, b: p.variable(a) * b, lambda a, b: a * b),
    "cast": (lambda a, b: a * p.cast(b > 0, a.dtype), lambda a, b: a * (b > 0)),
    "linear": (lambda a, b: linear(a, MATRIX), lambda a, b: a @ torch.tensor(MATRIX).T),
    "scale": (lambda a, b: a * 0.7, lambda a, b: a * 0.7),
    "broadcast": (lambda a, b: a * columns(b, 2, 1), lambda a, b: a * b[:, 2:3]),
    "sum": (lambda a, b: a + p.reduce("sum", b, [1]), lambda a, b: a + b.sum(1, True)),
    "max": (lambda a, b: a - p.reduce("max", b, [1]), lambda a, b: a - b.amax(1, True)),
    "prod": (lambda a, b: a + p.reduce("product", b, [1]), lambda a, b: a + b.prod(1, True)),
    "flip": (lambda a, b: columns(a, 5, 6, -1), lambda a, b: a.flip(1)),
    "join": (
        lambda a, b: p.concat([columns(a, 3, 3), columns(b, 1, 2), columns(a, 0, 1)], 1),
        lambda a, b: torch.cat([a[:, 3:], b[:, 1:3], a[:, :1]], 1),
    ),
    "stencil": (
        lambda a, b: p.update(b, columns(a, 1, 5) - columns(a, 0, 5), (0, 0)),
        lambda a, b: torch.cat([a[:, 1:] - a[:, :-1], b[:, 5:]], 1),
    ),
    "interleave": (
        lambda a, b: p.concat([columns(a, 1, 3, 2), columns(a, 0, 3, 2)], 1),
        lambda a, b: torch.cat([a[:, 1::2], a[:, ::2]], 1),
    ),
    "write": (
        lambda a, b: p.update(a, columns(b, 0, 2), (0, 1), (1, 3)),
        lambda a, b: written(a, b, 1, 2, 3),
    ),
    "fill": (filled, lambda a, b: a * b.flip(1)),
    "transpose": (
        lambda a, b: p.reshape(p.permute(p.reshape(a, (a.shape[0], 2, 3)), (0, 2, 1)), a.shape),
        lambda a, b: a.view(-1, 2, 3).mT.flatten(1),
    ),
    "gather": (
        lambda a, b: p.gather(a, p.argsort(b, 1), 1),
        lambda a, b: a.gather(1, b.argsort(dim=1, stable=True)),
    ),
    "scatter sum": scattered("sum", "sum", 0.0),
    "scatter min": scattered("min", "amin", torch.inf),
    "scatter product": scattered("product", "prod", 1.0),
    "attention": (attention, attention_in_torch),
    "conv": (convolved, convolved_in_torch),
    "scan": (lambda a, b: recurrence(a, b, False), lambda a, b: recurrence_in_torch(a, b, False)),
    "back": (lambda a, b: recurrence(a, b, True), lambda a, b: recurrence_in_torch(a, b, True)),
    "nested": (nested_sums, nested_sums_in_torch),
}

#: Each step names an operation, and counts back to its two operands.
RECIPES = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 2), st.integers(1, 4)),
    min_size=1,
    max_size=6,
)


def follow(recipe, x):
    values = [x]
    for name, *operands in recipe:
        step = STEPS[name][isinstance(x, torch.Tensor)]
        value = step(*(values[-min(back, len(values))] for back in operands))
        values.append(value.contiguous() if isinstance(x, torch.Tensor) else value)
    return values[-1]


def inputs(*keys, width=WIDTH, dtype="float64"):
    graph = Graph()
    rows = graph.conditions.symbol("rows")
    return [graph.input(key, dtype, (rows, width)) for key in keys]


def program_of(given, **results):
    return Program(given[0].graph, tuple(Input(x["key"], x) for x in given), results)
