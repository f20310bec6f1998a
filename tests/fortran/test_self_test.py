"""The modules notice a compiler whose array descriptors they misread."""

import shutil

import pytest

from ferrule._cli.compilers import FORTRAN, LINK_FLAGS, fortran_sources
from support.programs import run

PROGRAM = """use ferrule_arrays, only: ferrule_view
real, target :: x(3) = 0
type(ferrule_view) :: view
view = ferrule_view(x)
print *, "went on"
end
"""


@pytest.mark.parametrize(
    "source, members, swapped",
    [
        ("ferrule_gfortran.F90", "stride, lower_bound, upper", "lower_bound, stride, upper"),
        ("ferrule_descriptors.F90", "lower_bound, extent, stride", "extent, lower_bound, stride"),
    ],
)
def test_a_descriptor_of_another_layout_stops_the_program(tmp_path, source, members, swapped):
    """Changing our side of the layout stands in for a compiler that changes its own."""
    copy = shutil.copytree(FORTRAN, tmp_path / "fortran")
    text = (copy / "core" / source).read_text()
    assert members in text
    (copy / "core" / source).write_text(text.replace(members, swapped))
    (tmp_path / "main.f90").write_text(PROGRAM)
    core = [copy / "core" / path.name for path in fortran_sources() if path.parent.name == "core"]
    run(["gfortran", *core, "main.f90", *LINK_FLAGS], cwd=tmp_path)
    done = run([tmp_path / "a.out"], check=False)
    assert done.returncode != 0 and done.stdout == ""
    assert "GCC version" in done.stderr and "-DFERRULE_STANDARD_FORTRAN" in done.stderr
