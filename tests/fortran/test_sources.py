"""The modules as users compile them, and the manual's listings."""

import re
from pathlib import Path
from typing import Dict

import pytest
import torch
from torch import Tensor

from ferrule._cli.compilers import FORTRAN, LINK_FLAGS, fortran_sources
from ferrule._host.toolchain import find_compiler
from support.programs import ROOT, Program, ferrule_command, run

HERE = Path(__file__).parent
PAGES = ("fortran.md", "gpus.md", "cp2k.md")
MANUAL = "".join((ROOT / "docs" / page).read_text() for page in PAGES)
LISTINGS = dict(
    (name, text) for text, name in re.findall(r"```fortran\n(program (\w+).*?)```", MANUAL, re.S)
)


class Drag(torch.nn.Module):
    def forward(self, wind, lat):
        return wind * lat


class Springs(torch.nn.Module):
    def forward(self, data: Dict[str, Tensor]):
        return {"forces": -2 * data["pos"]}


@pytest.fixture(scope="module", autouse=True)
def models(save, linear):
    save("net.pt2", linear([[1, 2, 3], [0, 0, 1]]))
    save("doubles.pt", linear(2 * torch.eye(3)))
    save("drag.pt2", Drag())
    save("potential.pt", Springs())


def test_the_sources_are_standard_clean_and_without_static_locals(is_gfortran, tmp_path):
    if not is_gfortran:
        pytest.skip("these are gfortran's flags and gfortran's faults")
    strict = ["-O2", "-std=f2018", "-fimplicit-none", "-Wall", "-Wextra", "-Werror"]
    run([*find_compiler("FC"), *strict, "-c", *fortran_sources()], cwd=tmp_path)
    symbols = run(["nm", *tmp_path.glob("*.o")]).stdout
    assert re.findall(r"^\w+ b (.*)", symbols, re.MULTILINE) == []


def test_outputs_survive_optimisation_across_files(is_gfortran, folder, tmp_path):
    flags = ["-O2", "-flto"] if is_gfortran else ["-O2"]
    sources = [*fortran_sources(), HERE / "sections.F90"]
    run([*find_compiler("FC"), *flags, *sources, *LINK_FLAGS], cwd=tmp_path)
    output = Program(tmp_path / "a.out").run(folder / "doubles.pt").stdout
    assert "FAIL" not in output and output.endswith("\ndone\n")


def test_a_view_of_a_temporary_or_non_target_does_not_compile(is_gfortran, tmp_path):
    source = HERE / "not_a_target.f90"
    done = ferrule_command("fc", "-c", source, cwd=tmp_path, check=False, env={"LC_ALL": "C.UTF-8"})
    assert done.returncode != 0
    assert set(re.findall(r"not_a_target\.f90[:(](\d+)", done.stderr)) >= {"10", "11"}
    assert not re.search(r"\.f90[:(]9\b", done.stderr)
    from_gfortran, *from_others = re.findall(r"```text\n(.*)\n```", MANUAL)
    assert any(words in done.stderr for words in ([from_gfortran] if is_gfortran else from_others))


def test_every_procedure_is_recursive():
    """Otherwise some compilers keep its local arrays in static memory, which threads share."""
    heading = re.compile(r"^(?!\s*(?:!|end\b))[\w (),]*\b(?:subroutine|function) \w.*", re.M)
    headings = []
    for path in FORTRAN.glob("*/*"):
        blocks = r"^\s*(?:abstract )?interface\b.*?^\s*end interface"
        headings += heading.findall(re.sub(blocks, "", path.read_text(), flags=re.M | re.S))
    assert len(headings) > 200
    assert [line for line in headings if "recursive " not in line] == []


EXPECTED = {
    "host": r"(\s+1\.0*){3}\s",
    "on_device": r"6\.0*\s+1\.0*\s",
    "careful": r"missing\.pt",
    "potential": r"(\s+-2\.0*){3}\s",
}


@pytest.mark.parametrize("name", LISTINGS)
def test_the_manuals_listings_run(build, folder, name):
    env = {}
    source = folder / f"{name}.f90"
    source.write_text(LISTINGS[name])
    if name == "on_device":
        # The double has device arrays, but no device to load a model on.
        source.write_text(LISTINGS[name].replace(', device="cuda:0"', ""))
        env = {"FERRULE_PRELOAD": ROOT / "tests/gpu/cuda_double.py"}
    assert re.search(EXPECTED[name], build(source).run(cwd=folder, env=env).stdout)
