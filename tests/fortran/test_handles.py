"""Loading, releasing and asking about models through the `ferrule` module."""

import hashlib
from pathlib import Path

import pytest
import torch

from support.fortran import ERROR_STOPS

HERE = Path(__file__).parent


class Described(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.levels, self.seed = 40, 2**40
        self.cutoff, self.vast, self.unbounded = 0.1, -1e300, float("inf")
        self.periodic, self.scheme = True, "drag"
        self.species, self.widths, self.means = ["H", "Cu"], [4, 5, 6], [0.5, 1.5]
        self.register_buffer("indices", torch.tensor([8, 9], dtype=torch.int32))
        self.register_buffer("table", torch.tensor([[1.0, 2, 3], [4, 5, 6]]))

    def forward(self, x):
        return x + torch.rand_like(x)


@pytest.fixture(scope="module")
def dense(save, linear):
    return save("dense.pt", linear(3 * torch.eye(2)))


def test_models_load_describe_themselves_and_release(run_checks, save, folder, dense, traps):
    save("described.pt", Described(), units="m/s ", binary=b"a\0b", large="0123456789" * 30000)
    awkward = folder / "réseau de 雲.pt"
    awkward.write_bytes(dense.read_bytes())
    digest = hashlib.sha256(dense.read_bytes()).hexdigest()
    run_checks("handles.f90", digest, awkward, flags=["-O2", *traps], cwd=folder)


def test_threads_share_a_model_and_a_time_loop_does_not_grow(run_checks, save, linear, dense):
    heavy = save("heavy.pt", linear(torch.eye(1024)))
    run_checks("time_loop.f90", dense, heavy, flags=["-O2", "-fopenmp"])


@pytest.mark.parametrize("fault", ["forward", "errmsg", "print", "write"])
def test_a_failure_without_stat_prints_its_message_and_stops(build, fault):
    done = build(HERE / "unchecked.f90").run(fault, check=False)
    assert done.returncode in ERROR_STOPS
    assert "The model handle is null. Load the model first." in done.stderr
    assert "before" in done.stdout and "after" not in done.stdout
