import re
from pathlib import Path

import pytest

import ferrule
from support.programs import assert_case_passed, cases_in, run

SOURCE = Path(__file__).with_name("abi.c")
PACKAGE = Path(ferrule.__file__).parent


@pytest.fixture(scope="module")
def finished(build, small_models):
    return build(SOURCE, "-pthread").run(cwd=small_models, check=False)


@pytest.mark.parametrize("case", cases_in(SOURCE))
def test_c_program(finished, case):
    assert_case_passed(finished, case)


def test_nothing_is_printed_unasked(finished):
    assert finished.stderr == ""
    assert finished.stdout.splitlines() == [f"ok {case}" for case in cases_in(SOURCE)]


def test_the_library_exports_the_header_and_only_ferrule_symbols():
    listing = run(["nm", "-D", "--defined-only", PACKAGE / "lib" / "libferrule.so"]).stdout
    exported = {line.split()[-1] for line in listing.splitlines()}
    header = (PACKAGE / "include" / "ferrule.h").read_text()
    declared = set(re.findall(r"^(?:ferrule_status |const char \*)(\w+)\(", header, re.MULTILINE))
    assert {name for name in exported if not name.startswith("ferrule_internal_")} == declared


def test_the_library_links_neither_python_nor_cpp():
    dynamic = run(["readelf", "-d", PACKAGE / "lib" / "libferrule.so"]).stdout
    needed = re.findall(r"NEEDED.*\[(?:lib)?([a-z+]+)", dynamic)
    assert needed and set(needed) <= {"c", "m", "dl", "pthread", "ld"}


def test_the_cpp_wrapper_throws_and_releases_all_that_it_makes(build, small_models):
    program = build(SOURCE.with_name("wrapper.cpp"), "-std=c++17", "-pedantic")
    assert program.run(cwd=small_models).stdout == "0 handles left\n"
