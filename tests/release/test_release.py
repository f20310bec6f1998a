"""All that the latest release offered is still there. What is new needs no entry."""

import importlib

import pytest

from release import PARTS, RECORDED, recorded
from support.programs import ferrule_command


@pytest.mark.parametrize("part", PARTS)
def test_all_that_was_recorded_still_holds(part):
    facts = recorded(part)
    assert facts
    faults = importlib.import_module(f"release.{part}").broken(facts)
    assert not faults, "This breaks programs written against the release:\n" + "\n".join(faults)


def test_every_use_of_the_cpp_wrapper_still_compiles():
    ferrule_command("cc", "-std=c++17", "-fsyntax-only", RECORDED / "wrapper.cpp")
