"""Threads, memory and floating-point state around native calls, seen from a compiled host."""

from pathlib import Path

import pytest
import torch

from ferrule._cli import main
from native.calls import dense
from support.programs import assert_case_passed, cases_in

SOURCE = Path(__file__).with_name("host.c")


@pytest.fixture(scope="module")
def done(build, tmp_path_factory):
    path = tmp_path_factory.mktemp("host") / "network.pt"
    network = dense([24, 128, 128, 24])
    for layer in network[::2]:
        layer.bias = None  # so that subnormal inputs reach the output
    torch.jit.script(network).save(str(path))
    assert main(["compile", str(path)]) == 0
    program = build(SOURCE, "-D_GNU_SOURCE", "-fopenmp", "-pthread")
    return program.run(path.with_suffix(".fpef"), env={"OMP_NUM_THREADS": 4}, check=False)


@pytest.mark.parametrize("case", cases_in(SOURCE))
def test_native_call(done, case):
    assert_case_passed(done, case)


def test_a_host_with_live_workers_exits_cleanly(done):
    assert (done.returncode, done.stderr) == (0, "")
