"""What the compiler is given: graphs are run here as they are, which takes no C++ compiler."""

from typing import Dict, List, Optional

import numpy as np
import pytest
import torch
from torch import Tensor, nn

from ferrule._engines.inductor.job import Job, Manifest, Refusal, take_tensors
from ferrule._engines.options import Options
from ferrule._engines.torchscript import TorchScriptEngine
from ferrule._values.flat import flatten


class Traced:
    """A module, traced for `arguments`."""

    def __init__(self, module, *arguments, results=None, changing=()):
        from ferrule._engines.inductor.tracing import trace

        self.module = module
        slots, tensors = take_tensors(list(arguments))
        shapes = tuple(tuple(tensor.shape) for tensor in tensors)
        keys = results or list(flatten(module(*arguments)))
        job = Job(
            "", b"", None, Options(), "forward", slots, shapes, keys, False, set(changing), False
        )
        traced = trace(TorchScriptEngine(torch.jit.script(module), "cpu"), job)
        self.graph = traced.graph
        self.manifest = Manifest(keys, traced.guard(), shapes, traced.epsilon(), "")

    def admits(self, *shapes):
        return self.manifest.admits(shapes)

    def assert_right_for(self, *arguments):
        tensors = take_tensors(list(arguments))[1]
        assert self.admits(*(tuple(tensor.shape) for tensor in tensors))
        *values, in_range = self.graph(*tensors)
        expected = flatten(self.module(*arguments))
        assert in_range
        for key, value in zip(self.manifest.results, values):
            np.testing.assert_allclose(value, torch.as_tensor(expected[key]).detach(), rtol=1e-6)


def ramp(*shape):
    return torch.linspace(0.1, 2, int(np.prod(shape))).reshape(shape)


class Language(nn.Module):
    def forward(self, data: Dict[str, Tensor], times: int, shift: Optional[Tensor] = None):
        entries = data.copy()
        terms: List[Tensor] = []
        for index, (key, value) in enumerate(entries.items()):
            if key != "skip":
                terms.append(value * (index + 1))
        rows, columns = terms[0].shape
        total = torch.stack(terms).sum(0)
        for step in range(1, 2 * times, 2):
            total += step / rows
        if shift is not None:
            total = total + shift
        entries["half"] = total[: max(rows // 2, 1)].reshape(list(total.shape[1:]) + [-1])  # noqa: RUF005
        del entries["skip"]
        return entries, rows * columns, torch.tensor([0, rows])


def test_containers_loops_and_arithmetic_on_sizes_hold_at_other_sizes():
    def arguments(rows):
        return {"a": ramp(rows, 5), "skip": ramp(2), "b": ramp(rows, 5) ** 2}, 3, None

    traced = Traced(Language(), *arguments(8))
    for rows in (8, 11, 40):
        traced.assert_right_for(*arguments(rows))


class Spring(nn.Module):
    def forward(self, x):
        x = x.detach().requires_grad_(True)
        energy = x.sin().sum()
        return {"energy": energy, "slope": torch.autograd.grad([energy], [x])[0]}


def test_only_the_results_that_are_used_are_computed():
    both, energy = Traced(Spring(), ramp(4)), Traced(Spring(), ramp(4), results=["energy"])
    both.assert_right_for(ramp(9))
    energy.assert_right_for(ramp(9))
    assert "cos" in both.graph.code and "cos" not in energy.graph.code


class Outer(nn.Module):
    def forward(self, a, b):
        return a.sum(-1)[:, None] * b


def test_sizes_that_were_equal_by_chance_may_differ():
    Traced(Outer(), ramp(4, 4), ramp(4)).assert_right_for(ramp(5, 6), ramp(7))


def test_an_axis_that_looks_like_coordinates_is_fixed_until_it_is_seen_to_change():
    assert not Traced(Outer(), ramp(4, 3), ramp(4)).admits((4, 5), (4,))
    Traced(Outer(), ramp(4, 3), ramp(4), changing={(0, 1)}).assert_right_for(ramp(4, 5), ramp(4))


class BySize(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] > 10 else x - 1


def test_a_branch_on_a_size_holds_only_on_its_own_side():
    traced = Traced(BySize(), ramp(4))
    traced.assert_right_for(ramp(10))
    assert not traced.admits((11,))


class Masked(nn.Module):
    def forward(self, x):
        return x[x < 1].square().sum()


def test_a_mask_may_select_any_number_of_elements():
    Traced(Masked(), ramp(4)).assert_right_for(ramp(30))


class Narrow(nn.Module):
    def forward(self, x):
        return x @ torch.arange(8.0).reshape(2, 4)


def test_a_product_with_a_tiny_matrix_is_unrolled():
    traced = Traced(Narrow(), ramp(5, 2))
    traced.assert_right_for(ramp(9, 2))
    assert "aten.mm" not in traced.graph.code


class Subscript(nn.Module):
    def forward(self, x, index):
        return x[:, index]


class Scatter(nn.Module):
    def forward(self, x, index):
        return x.scatter_add(1, index.expand(2, -1), x)


class OneHot(nn.Module):
    def forward(self, x, index):
        return x.sum() * nn.functional.one_hot(index, 4)


@pytest.mark.parametrize(("module", "lowest"), [(Subscript, -4), (Scatter, 0), (OneHot, 0)])
def test_the_graph_reports_just_the_indices_that_torch_refuses(module, lowest):
    traced = Traced(module(), ramp(2, 4), torch.tensor([0, 1, 2]))
    traced.assert_right_for(ramp(2, 4), torch.tensor([lowest, 3]))
    for index in (lowest - 1, 4):
        assert not traced.graph(ramp(2, 4), torch.tensor([0, index]))[-1]


class Iterates(nn.Module):
    def forward(self, x):
        while bool(x.max() > 1):
            x = x / 2
        return x


class Repeats(nn.Module):
    def forward(self, x):
        for _ in range(int(x.max())):
            x = x + 1
        return x


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.rand_like(x)


@pytest.mark.parametrize(
    ("module", "reason"),
    [(Iterates, "control flow"), (Repeats, "control flow"), (Noisy, "random numbers")],
)
def test_what_one_trace_cannot_stand_for_is_refused(module, reason):
    with pytest.raises(Refusal, match=reason):
        Traced(module(), ramp(4))
