"""The cases of the sweep over operators, which come from the native engine's tests and its table
of rules. Importing this imports torch."""

from __future__ import annotations

import ast
import contextlib
import functools
import math
import sys
import warnings
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from ferrule._native.frontends.torch.rules import table
from harness import operator_calls
from harness.products import ROOT

sys.path.append(str(ROOT / "tests"))
from native import layer_cases, operator_cases, sources

#: The rows of the smallest inputs, and the width of the tests' matrices.
ROWS, WIDTH = 4, 6

_PLAIN_ARGUMENTS = [
    *("x.sigmoid()", "x, y", "x, y.t()", "x[:, 0], y[:, 0]", "x, 2", "x, 0.5, True", "x, [1, 1]"),
    *("x.sigmoid(), 1", "x, 0, 1", "x[None], [1] * 4", "x[None, None], [1] * 4 + [0] * 2"),
    *("[x[:6], y.t(), x]", "x.shape", "9, x.shape", "len(x)"),
]


@dataclass(frozen=True)
class Case:
    name: str
    #: Makes, for a real kind, its module.
    module: Callable[[torch.dtype], nn.Module]
    #: For each way to grow, what gives the inputs of a real kind that are so many times larger.
    ways: dict[str, Callable[[torch.dtype, int], tuple[Tensor, ...]]]


@functools.lru_cache(maxsize=None)
def _pool(dtype: torch.dtype) -> Tensor:
    generator, count = torch.Generator().manual_seed(0), 1 << 22
    if dtype.is_floating_point:
        return torch.randn(count, dtype=dtype, generator=generator)
    return torch.randint(WIDTH, (count,), generator=generator)


def _random(shape: Sequence[int], dtype: torch.dtype, number: int) -> Tensor:
    """Input number `number`. Drawing it anew would take longer than timing the operator."""
    start = number * 1_000_003 % (1 << 21)
    return _pool(dtype)[start : start + math.prod(shape)].view(tuple(shape)).clone()


def _line(code: str) -> Case:
    """Code in the terms of `operator_cases`."""
    used = {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}
    names = [name for name in "xyi" if name in used] or ["x"]

    def module(dtype: torch.dtype) -> nn.Module:
        members = operator_cases.members(str(dtype).rpartition(".")[2])
        return sources.module_of(code, ", ".join(names), members)

    def inputs(dtype: torch.dtype, rows: int, width: int) -> tuple[Tensor, ...]:
        reals, indices = ((rows, width), dtype), ((rows, width * 2 // 3), torch.int64)
        return tuple(_random(*(indices if name == "i" else reals), ord(name)) for name in names)

    ways = {
        "tall": lambda dtype, times: inputs(dtype, ROWS * times, WIDTH),
        "wide": lambda dtype, times: inputs(dtype, ROWS * 8, WIDTH * max(times // 8, 1)),
    }
    return Case(code, module, ways)


def _each_result(line: str) -> Iterator[str]:
    """Each with only the statements that it may need."""
    *statements, results = line.split("; ")
    listed = f"({results},)"
    for result in ast.parse(listed, mode="eval").body.elts:
        kept = [ast.get_source_segment(listed, result)]
        for statement in reversed(statements):
            assigned = _names(statement, ast.Store)
            if not assigned or assigned & _names("; ".join(kept), ast.Load):
                kept.insert(0, statement)
        yield "; ".join(kept)


def _names(code: str, use: type) -> set[str]:
    names = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, use)}


def _layer(name: str, case: layer_cases.Case) -> Case:
    """An extent that varies in the tests grows here."""

    def inputs(dtype: torch.dtype, grown: Callable[[Any], int]) -> tuple[Tensor, ...]:
        shapes = (
            [n if isinstance(n, int) else n[0] * grown(n) for n in each] for each in case.shapes
        )
        return tuple(_random(shape, dtype, number) for number, shape in enumerate(shapes))

    others = {n for shape in case.shapes for n in shape if isinstance(n, tuple)} - {layer_cases.B}
    ways = {
        "tall": lambda dtype, times: inputs(dtype, lambda n: times if n == layer_cases.B else 1),
        "wide": lambda dtype, times: inputs(
            dtype, lambda n: round(times ** (1 / len(others))) if n in others else 1
        ),
    }
    varies = {"tall": any(layer_cases.B in shape for shape in case.shapes), "wide": bool(others)}
    ways = {way: grow for way, grow in ways.items() if varies[way]}
    return Case(name, case.module, ways)


def _model(name: str, body: Callable[..., Any], *shapes: tuple, layers: Sequence = ()) -> Case:
    def make() -> nn.Module:
        return layer_cases.Calling(body, *(layer() for layer in layers))

    return _layer(name, layer_cases.Case(make, shapes))


def _models() -> list[Case]:
    """Operators at the widths and in the company that simulations give them."""
    batch, points = layer_cases.B, (16,)
    field, levels = (batch, 32, (16,), (24,)), torch.linspace(-3, 3, 100)
    return [
        _model("DeepONet", lambda a, b: a @ b.T, (batch, 64), (points, 64)),
        _model(
            "DeepONet with its networks",
            lambda branch, trunk, u, at: torch.einsum("bk,nk->bn", branch(u), trunk(at).tanh()),
            *((batch, 100), (points, 2)),
            layers=[lambda: nn.Linear(100, 64), lambda: nn.Linear(2, 64)],
        ),
        _model(
            "nearest neighbours",
            lambda a, b: torch.cdist(a, b).topk(8, largest=False)[1],
            *((batch, 3), (points, 3)),
        ),
        _model("the 5 largest of 100", lambda x: x.topk(5)[0], (batch, 100)),
        _model("the median of 61", lambda x: x.median(1)[0], (batch, 61)),
        _model("argmax of 60", lambda x: x.argmax(1), (batch, 60)),
        _model("bucketize in 100", lambda x: torch.bucketize(x, levels), (batch, 60)),
        _model("cumsum of a series", lambda x: x.flatten().cumsum(0), (batch, 60)),
        *(
            _model(f"mean along axis {axis} of a field", lambda x, axis=axis: x.mean(axis), field)
            for axis in range(4)
        ),
        *(
            _model(
                f"depthwise {taps}x{taps}",
                lambda conv, x: conv(x),
                field,
                layers=[lambda taps=taps: nn.Conv2d(32, 32, taps, padding=taps // 2, groups=32)],
            )
            for taps in (3, 7)
        ),
    ]


def _along_each_axis() -> Iterator[Case]:
    field = layer_cases.B, 8, (6,), (5,)
    for code in operator_calls.ALONG_AN_AXIS:
        for axis in range(len(field)):
            call = code.format(axis)
            module = functools.partial(sources.module_of, call, "x")
            yield _layer(f"{call} of a field", layer_cases.Case(module, (field,)))


def tested_cases() -> list[Case]:
    lines = [*operator_cases.ELEMENTWISE, *operator_cases.ON_ROWS, *operator_calls.LINES]
    codes = dict.fromkeys(code for line in lines for code in _each_result(line))
    layers = (_layer(name, case) for name, case in layer_cases.CASES.items())
    return [*map(_line, codes), *layers, *_models(), *_along_each_axis()]


def _traced(module: nn.Module, inputs: Sequence[Tensor]) -> torch.jit.ScriptModule:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        return torch.jit.trace(module, tuple(inputs), check_trace=False)


def _smallest_trace(case: Case) -> torch.jit.ScriptModule:
    inputs = next(iter(case.ways.values()))
    return _traced(case.module(torch.float32), inputs(torch.float32, 1))


def rules_without(cases: Iterable[Case]) -> list[str]:
    """One name for each rule in the table that none of the cases reaches."""
    reached = set()
    for case in cases:
        with contextlib.suppress(RuntimeError, TypeError):  # It cannot be traced.
            graph = _smallest_trace(case).inlined_graph
            schemas = {node.schema() for node in graph.nodes()} - {"(no schema)"}
            names = (table.name_of(torch._C.parse_schema(schema)) for schema in schemas)
            reached.update(map(table.rule.get, names))
    left = {rule: name for name, rule in table.rule.items() if rule not in reached}
    return sorted(left.values())


def guessed_case(rule: str) -> Case | None:
    """A call of the operator with the first plain arguments that torch takes."""
    for arguments in _PLAIN_ARGUMENTS:
        case = _line(f"torch.ops.aten.{rule}({arguments})")
        with contextlib.suppress(Exception):  # torch refuses arguments in many ways
            _smallest_trace(case)
            return case
    return None


def _delivering(call: Callable[[], object], given: Sequence[Tensor]) -> Callable[[], object]:
    """With a copy of any result that is only a view: a simulation needs arrays of its own."""
    shared = {each.untyped_storage().data_ptr() for each in given}

    def arrays() -> list[Tensor]:
        return [each for each in tree_leaves(call()) if each is not None]

    if all(y.is_contiguous() and y.untyped_storage().data_ptr() not in shared for y in arrays()):
        return call
    return lambda: [y.clone(memory_format=torch.contiguous_format) for y in arrays()]


class _Fixed(nn.Module):
    """It takes only these shapes, like a model from `torch.export`, which is far slower to make."""

    def __init__(self, module: nn.Module, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.module, self.shapes = module, [tuple(each.shape) for each in inputs]

    def forward(self, *inputs: Tensor) -> object:
        return self.module(*map(Tensor.expand, inputs, self.shapes))


class Trial:
    """A case at one size, as plain torch runs it."""

    is_large = False

    def __init__(self, case: Case, way: str, dtype: str) -> None:
        torch.manual_seed(0)
        kind = getattr(torch, dtype)
        self._module = case.module(kind).requires_grad_(False)
        self._inputs_at, self._times = functools.partial(case.ways[way], kind), 1
        self.grow(1)

    def grow(self, factor: int) -> None:
        self._times *= factor
        given = self._inputs_at(self._times)
        # torch is many times slower outside a function's domain, as for the root of a negative.
        for change in (torch.Tensor.detach, torch.sigmoid, lambda x: 1 + x.sigmoid()):
            self.inputs = tuple(change(x) if x.is_floating_point() else x for x in given)
            if not any(torch.as_tensor(y).isnan().any() for y in tree_leaves(self.forward())):
                return
        self.inputs = given

    def forward(self) -> object:
        return self._module(*self.inputs)

    def delivery(self) -> Callable[[], object]:
        return _delivering(self.forward, self.inputs)

    def gradient(self) -> Callable[[], object]:
        """What takes it. Raises if the result has none."""
        leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in self.inputs]
        reals = [leaf for leaf in leaves if leaf.requires_grad]
        weights = [result.clone() for result in tree_leaves(self.forward())]

        def take() -> object:
            results = tree_leaves(self._module(*leaves))
            return torch.autograd.grad(results, reals, weights, allow_unused=True)

        return _delivering(take, weights)

    def traced(self, is_fixed: bool) -> torch.jit.ScriptModule:
        return _traced(_Fixed(self._module, self.inputs) if is_fixed else self._module, self.inputs)
