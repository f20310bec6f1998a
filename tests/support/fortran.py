"""The output of Fortran programs that use tests/fortran/checks.inc."""

import re


def assert_checks_passed(done):
    assert re.findall("^FAIL .*", done.stdout, re.MULTILINE) == []
    assert done.stdout.startswith("pass ") and done.stdout.endswith("\ndone\n")
