"""Shapes, types, keys, methods and gradients through the `ferrule` module."""

from typing import Dict, List

import pytest
import torch
from torch import Tensor

from ferrule._cli.compilers import LINK_FLAGS, fortran_sources
from ferrule._host.toolchain import find_compiler
from support.fortran import assert_checks_passed
from support.programs import ROOT, Program, run


class Cumsum(torch.nn.Module):
    def forward(self, x):
        return x.cumsum(-1)


class Squeeze(torch.nn.Module):
    def forward(self, x):
        return x.squeeze()


class Twice(torch.nn.Module):
    def forward(self, x):
        return x + x


class Mixed(torch.nn.Module):
    def forward(self, x, mask, scale: float, offset: int, negate: bool):
        y = x * mask * scale + offset
        return -y if negate else y, ~mask


class SumAndDifference(torch.nn.Module):
    def forward(self, data: Dict[str, Tensor]):
        return {"sum": data["a"] + data["b"], "difference": data["a"] - data["b"]}


class SumOfList(torch.nn.Module):
    def forward(self, terms: List[Tensor]):
        return torch.stack(terms).sum(0)


class Cubic(torch.nn.Module):
    def forward(self, x):
        return x * x * x

    @torch.jit.export
    def bounds(self, x):
        return x - 1, x + 1

    @torch.jit.export
    def slope(self, x):
        x.requires_grad_(True)
        gradient = torch.autograd.grad([self.forward(x).sum()], [x])[0]
        assert gradient is not None
        return gradient


@pytest.fixture(scope="module", autouse=True)
def models(save, linear):
    save("cumsum.pt", Cumsum())
    save("squeeze.pt", Squeeze())
    save("twice.pt", Twice())
    save("mixed.pt", Mixed())
    save("dict.pt", SumAndDifference())
    save("list.pt", SumOfList())
    save("cubic.pt", Cubic())
    save("shift.pt", linear([[0, 1, 0], [0, 0, 1], [1, 0, 0]]))


@pytest.mark.parametrize("flags", ["-O2", "-O0 -fdefault-integer-8 -fdefault-real-8"])
def test_arrays_of_every_shape_and_type_reach_the_model(run_checks, folder, traps, flags):
    run_checks("forward.F90", flags=[*flags.split(), *traps], cwd=folder)


def test_the_form_for_other_compilers_is_standard_and_right(
    is_gfortran, folder, save, linear, tmp_path
):
    if not is_gfortran:
        pytest.skip("flang 19 cannot compile a procedure with an argument of assumed rank")
    compiler = [*find_compiler("FC"), "-DFERRULE_STANDARD_FORTRAN"]
    run([*compiler, "-std=f2018", "-Wall", "-Werror", "-c", *fortran_sources()], cwd=tmp_path)
    assert "ferrule_describe_" not in run(["nm", "-u", *tmp_path.glob("*.o")]).stdout
    doubles = save("doubles.pt", linear(2 * torch.eye(3)))
    for name, arguments in {"forward.F90": [], "sections.F90": [doubles]}.items():
        source = ROOT / "tests/fortran" / name
        run([*compiler, source, *tmp_path.glob("*.o"), *LINK_FLAGS], cwd=tmp_path)
        assert_checks_passed(Program(tmp_path / "a.out").run(*arguments, cwd=folder))
