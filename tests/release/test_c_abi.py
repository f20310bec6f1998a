"""All that the latest release's C library offered is still there. What is new needs no entry."""

import pytest

from release import RECORDED, c_abi
from support.programs import ferrule_command


def test_all_that_was_recorded_still_holds():
    facts = c_abi.recorded()
    assert facts
    faults = c_abi.broken(facts)
    assert not faults, "This breaks programs written against the release:\n" + "\n".join(faults)


def test_every_use_of_the_cpp_wrapper_still_compiles():
    ferrule_command("cc", "-std=c++17", "-fsyntax-only", RECORDED / "wrapper.cpp")


@pytest.mark.parametrize(
    "fact",
    [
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
)
def test_a_record_that_does_not_hold_fails(fact):
    assert c_abi.broken([fact])


def test_internal_symbols_are_no_part_of_the_abi():
    assert [fact for fact in c_abi.record() if "ferrule_internal_" in fact] == []
