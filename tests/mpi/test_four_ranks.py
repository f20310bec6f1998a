"""One job of four ranks makes all the checks in rank_checks.py."""

import re
import sys
from pathlib import Path

import pytest

from support.mpi import mpirun
from support.programs import ROOT, assert_case_passed

SCRIPT = Path(__file__).with_name("rank_checks.py")


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    env = {"PYTHONPATH": ROOT / "tests", "OMP_NUM_THREADS": 1}
    return mpirun(
        4, sys.executable, SCRIPT, env=env, cwd=tmp_path_factory.mktemp("job"), check=False
    )


@pytest.mark.parametrize("name", re.findall(r"^def check_(\w+)", SCRIPT.read_text(), re.MULTILINE))
def test_on_four_ranks(job, name):
    assert_case_passed(job, name)


def test_the_job_ends_cleanly_and_quietly(job):
    assert (job.returncode, job.stderr) == (0, "")
