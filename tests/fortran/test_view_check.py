"""The guard refuses the view that gfortran would miscompile, and no other."""

import pytest

from support.programs import ferrule_command

PROGRAM = """program components
  use ferrule, only: ferrule_view
  type :: cell
    real :: first, t, wind(3)
  end type cell
  type :: mesh
    type(cell), allocatable :: cells(:)
  end type mesh
  type(cell), allocatable, target :: cells(:)
  class(cell), allocatable, target :: any_cells(:)
  type(cell), pointer :: some(:)
  type(cell), target :: fixed(2)
  type(mesh), target :: meshes(2)
  complex, allocatable, target :: z(:)
  real, pointer :: p(:)
  type(ferrule_view), allocatable :: views(:)
  p => cells%t
  views = [ferrule_view(p), ferrule_view(cells%first), ferrule_view(fixed%t), &
    ferrule_view(cells(:)%t), ferrule_view(meshes(2)%cells(:)%wind(2)), &
    ferrule_view({})]
end program components
"""


def compile_view(array, folder):
    (folder / "components.f90").write_text(PROGRAM.format(array))
    return ferrule_command("fc", "components.f90", "-o", "components", cwd=folder, check=False)


@pytest.mark.parametrize(
    "array", ["cells%t", "some%wind(2)", "any_cells%t", "meshes(2)%cells%t", "z%im"]
)
def test_a_view_that_would_corrupt_its_array_is_refused(is_gfortran, tmp_path, array):
    if not is_gfortran:
        pytest.skip("the fault is gfortran's")
    done = compile_view(array, tmp_path)
    assert done.returncode != 0 and not (tmp_path / "components").exists()
    assert "components.f90:20" in done.stderr and "cells(:)%t" in done.stderr


def test_safe_views_of_components_compile(tmp_path):
    assert compile_view("cells(1)%wind", tmp_path).returncode == 0
    assert (tmp_path / "components").exists()


def test_a_view_in_an_included_file_is_refused_too(is_gfortran, tmp_path):
    if not is_gfortran:
        pytest.skip("the fault is gfortran's")
    (tmp_path / "body.inc").write_text(PROGRAM.format("cells%t"))
    (tmp_path / "main.f90").write_text('include "body.inc"\n')
    done = ferrule_command("fc", "-c", "main.f90", cwd=tmp_path, check=False)
    assert done.returncode != 0 and "body.inc:20: gfortran miscompiles" in done.stderr
    assert not (tmp_path / "main.o").exists()
