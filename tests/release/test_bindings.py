"""Every bind(c) interface and type in the installed Fortran agrees with ferrule.h."""

import pytest

from release.bindings import compare
from release.installed import config, fortran_prototypes
from support.programs import run

SAMPLE = """\
module sample
  use, intrinsic :: iso_c_binding
  private
  type, bind(c) :: pair
    type(c_ptr) :: key
    real(c_double) :: number
    type(c_ptr) :: text
  end type
  interface
    integer(c_int32_t) function create(model, settings, setting_count, comm, trainer) &
        bind(c, name="ferrule_trainer_create")
      import
      integer(c_int64_t), value :: model
      type(pair), intent(in) :: settings(*)
      integer(c_int32_t), value :: setting_count
      type(c_ptr), value :: comm
      integer(c_int64_t), intent(inout) :: trainer
    end function
    integer(c_int32_t) function ferrule_tensor_narrow(tensor, axis, start, length, result) bind(c)
      import
      integer(c_int64_t), value :: tensor, axis, start, length
      integer(c_int64_t) :: result
    end function
  end interface
end module
"""


def test_the_installed_interfaces_agree_with_the_header():
    source = run(["gfortran", "-E", "-cpp", "-P", *config("--fortran-sources")]).stdout
    compared, faults = compare(fortran_prototypes(), source)
    assert not faults, "\n".join(faults)
    assert {"ferrule_model_load", "ferrule_ipu_count", "ferrule_trainer_step"} <= set(compared)


def faults_in(source, folder):
    (folder / "sample.f90").write_text(source)
    done = run(["gfortran", "-fsyntax-only", "-fc-prototypes", "sample.f90"], cwd=folder)
    return compare(done.stdout, source)[1]


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("(c_int32_t), value :: setting_count", "(c_int64_t), value :: setting_count", "is long"),
        (", value :: model", " :: model", "model is long *"),
        (", value :: comm", " :: comm", "comm is void **"),
        ("intent(inout)", "intent(in)", "trainer is const long *"),
        ("real(c_double)", "integer(c_int64_t)", "settings is const pair *"),
        ("    type(c_ptr) :: text\n", "", "settings is const pair *"),
        ("integer(c_int32_t) function create", "real(c_float) function create", "returns float"),
        ("(tensor, axis, start,", "(tensor, start, axis,", "start stands where C has axis"),
        (" axis,", "", "4 arguments"),
    ],
)
def test_a_wrong_interface_is_found(right, wrong, message, tmp_path):
    assert message in "\n".join(faults_in(SAMPLE.replace(right, wrong), tmp_path))


def test_a_right_interface_passes(tmp_path):
    assert faults_in(SAMPLE, tmp_path) == []
