"""The gate itself: it fails where the package differs from a record, but not for additions."""

import pytest

from release import c_abi, commands, fortran, python

LOAD = (
    "ferrule: subroutine ferrule_model%load(class(ferrule_model), intent(inout) :: self; "
    "character(*), intent(in) :: path; character(*), optional, intent(in) :: device; "
    "character(*), optional, intent(in) :: engine)"
)
COUNT = "ferrule: function ferrule_ipu_count() -> integer(4)"

# Records of a release that never was. Each must fail by itself.
UNTRUE = {
    c_abi: [
        "ferrule_status ferrule_gone(void);",
        "ferrule_status ferrule_cuda_count(int64_t *count);",
        "typedef int64_t ferrule_status;",
        "FERRULE_REAL32 == 2",
        "FERRULE_GONE == 1",
        "macro FERRULE_GONE 1",
        "sizeof(ferrule_array) == 264",
        "ferrule_array at 16: int32_t rank",
        "ferrule_array at 20: float rank",
    ],
    fortran: [
        LOAD.replace("%load", "%gone"),
        LOAD.replace(":: path", ":: file"),
        LOAD.replace("intent(in) :: path", "optional, intent(in) :: path"),
        LOAD.replace("intent(inout) :: self", "intent(in) :: self"),
        LOAD.replace("device", "@").replace("engine", "device").replace("@", "engine"),
        LOAD.replace("character(*), intent(in) :: path", "integer(4), intent(in) :: path"),
        COUNT.replace("(4)", "(8)"),
        "ferrule: component integer(4) :: ferrule_model%handle",
        "ferrule: type gone",
        "ftorch_types: constant integer(4) :: torch_kcpu = 7",
        "gone: type ferrule_model",
    ],
    python: [
        "ferrule.gone",
        "ferrule.Model.gone",
        "ferrule.Error sets gone",
        "ferrule.Status.KEY == 6",
        "ferrule.Error is a builtins.KeyError",
        "ferrule.Model.engine can be set",
        "ferrule.reduce takes (array, root, operation, comm)",
        "ferrule.reduce takes (array, operation, root)",
        "ferrule.reduce takes (array, operation, root, comm=0)",
        "ferrule.load takes (path, device=None)",
        "ferrule.load takes (path, *, gone=None)",
        "ferrule.Model.freeze takes (self, method='other')",
    ],
    commands: ["ferrule gone", "ferrule run --gone takes 1", "ferrule run --device takes 0"],
}


@pytest.mark.parametrize(
    ("part", "fact"), [(part, fact) for part, facts in UNTRUE.items() for fact in facts]
)
def test_a_record_that_does_not_hold_fails(part, fact):
    assert part.broken([fact])


def test_a_newly_required_argument_of_a_command_fails():
    assert "ferrule export -o is required" in "".join(commands.broken(["ferrule export"]))


@pytest.mark.parametrize(
    ("part", "fact"),
    [
        (c_abi, "ferrule_array at 20: int32_t rank"),
        (fortran, LOAD),
        (fortran, COUNT),
        (python, "ferrule.load takes (path, *, device=None)"),
        (python, "ferrule.Model.freeze takes (self)"),
        (commands, "ferrule run --device takes 1"),
    ],
)
def test_a_record_of_less_than_the_package_offers_passes(part, fact):
    assert part.broken([fact]) == []
