"""The samples with which torch tests its own operators and modules are right or refused."""

import json
import sys
from pathlib import Path

import pytest

from support.programs import run

PARTS = 16


def assert_none_is_wrong(*options, least_right):
    pytest.importorskip("expecttest")
    command = [sys.executable, "-m", "native.torch_databases", *options]
    *lines, tally = run(command, cwd=Path(__file__).parents[1]).stdout.splitlines()
    assert [line for line in lines if line.startswith("wrong")] == []
    assert json.loads(tally)["right"] >= least_right


def test_a_sample_of_the_entries():
    assert_none_is_wrong("--part", 3, 11, "--samples", 1, least_right=200)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_every_entry(part):
    assert_none_is_wrong("--part", part, PARTS, least_right=500)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
def test_every_entry_in_a_model_that_differentiates_itself(part):
    assert_none_is_wrong("--part", part, PARTS, "--samples", 2, "--inner", least_right=50)
