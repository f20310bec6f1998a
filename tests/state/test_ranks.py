"""Ranks that share FERRULE_SEED draw their own noise."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from support.mpi import mpirun
from support.states import saved

ZEROS = np.zeros((2, 3), "float32")


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    ferrule.compile(saved(Noise(), folder / "net.pt"), ZEROS, folder / "net.fpef")
    # The first call of a process decides whether it is a rank, and so has one thread, for good.
    ferrule.load(folder / "net.pt", engine="torch")(ZEROS)
    return folder


@pytest.fixture
def load(files, monkeypatch):
    def on_rank(rank, name="net.fpef", **options):
        monkeypatch.setenv("FERRULE_SEED", "7")
        monkeypatch.setenv("PMI_RANK", str(rank))
        return ferrule.load(files / name, **options)

    return on_rank


def series(model):
    return [model(ZEROS).tobytes() for _ in range(2)]


@pytest.mark.parametrize(
    "how", [{}, {"name": "net.pt"}, {"name": "net.pt", "engine": "torch"}], ids=str
)
def test_each_rank_has_a_stream_that_restarts(load, how, tmp_path):
    models = [load(rank, **how) for rank in range(3)]
    models[2].save_state(tmp_path / "start")
    draws = list(map(series, models))
    assert len({draw for each in draws for draw in each}) == 6
    assert draws[0] == series(load(1, seed=7, **how))
    models[1].save_state(tmp_path / "later")
    restarted = load(0, **how)
    restarted.restore_state(tmp_path / "later")
    assert series(restarted) == series(models[1])
    restarted.restore_state(tmp_path / "start")
    models[1].reset_state()
    assert [series(models[1]), series(restarted)] == draws[1:]


def test_draws_by_key_are_the_same_on_every_rank(load):
    first, other = (load(rank)(ZEROS, noise_key=np.arange(2)) for rank in (0, 5))
    assert np.array_equal(first, other)


_WITHOUT_LAUNCHER = """
import os, sys, numpy, ferrule
from mpi4py import MPI
for name in [name for name in os.environ if name.endswith("_RANK")]:
    del os.environ[name]
model = ferrule.load(sys.argv[1], comm=MPI.COMM_WORLD)
draws = MPI.COMM_WORLD.gather(model(numpy.zeros((2, 3), "f4")).tobytes().hex())
print(*draws or ())
"""


def test_the_communicator_gives_the_rank_if_no_launcher_does(files, load):
    pytest.importorskip("mpi4py")
    command = sys.executable, "-c", _WITHOUT_LAUNCHER, files / "net.fpef"
    done = mpirun(2, *command, env={"FERRULE_SEED": 7})
    assert done.stdout.split() == [series(load(rank))[0].hex() for rank in (0, 1)]
