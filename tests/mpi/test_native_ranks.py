"""A compiled program learns on two ranks where no Python can start, against plain torch."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ferrule
from ferrule._cli import compilers
from support.mpi import mpi_flags, mpirun
from support.programs import ROOT, run
from support.training import assert_close, perceptron, save, train_in_torch

SOURCE = Path(__file__).with_name("native_ranks.c")
NO_PYTHON = {"FERRULE_PYTHON": "/absent"}
ROWS = np.arange(10)
X = np.arange(30).reshape(10, 3) * 7 % 11 / 5 - 1
Y = np.arange(20).reshape(10, 2) * 5 % 7 / 4 - 1
MASK = torch.arange(20).view(10, 2) % 3
PROBLEMS = {
    "masks": (Y, lambda found, y: ((found - y) ** 2 * MASK).sum() / MASK.sum()),
    "classes": (np.where(ROWS % 4, ROWS % 2, -100), functional.cross_entropy),
    "backward": (Y, lambda found, y: (found * y).sum()),
}


def coupled():
    return perceptron(nn.BatchNorm1d(8, affine=False), nn.Dropout(0.3)).eval()


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundles")
    paths = folder / "plain.fpef", folder / "coupled.fpef"
    for module, path in zip((perceptron(), coupled()), paths):
        ferrule.compile(save(module, folder / "net.pt"), X, path, training=True)
    return paths


def assert_learned_like_torch(done):
    def trained(module, target, loss):
        return train_in_torch(module, [(X, target)] * 4, loss=loss, lr=0.05)[1]

    found = {tuple(words[:2]): words[2:] for words in map(str.split, done.stdout.splitlines())}
    modules = {name: trained(perceptron(), *problem) for name, problem in PROBLEMS.items()}
    modules.update(joined=trained(coupled(), *PROBLEMS["masks"]), reset=coupled())
    for name, module in modules.items():
        assert found["0", name] == found["1", name]
        # Adam magnifies the rounding in the gradient of a bias that batch norm cancels.
        tolerance = 1e-7 if name == "joined" else 1e-10
        expected = module(torch.tensor(X)).detach().ravel()
        assert_close(np.array(found["0", name], float), expected, tolerance)
    assert found["0", "restored"] == found["1", "restored"] == found["0", "joined"]
    assert found["1", "exported"] == found["0", "joined"]


def test_on_open_mpi(build, bundles, tmp_path):
    program = build(SOURCE, *mpi_flags("mpicc"))
    assert_learned_like_torch(mpirun(2, program.path, *bundles, env=NO_PYTHON, cwd=tmp_path))


@pytest.mark.parametrize("which", [0, 1])
def test_a_rank_that_is_short_of_memory_changes_no_rank(which, build, bundles):
    program = build(SOURCE.with_name("short_of_memory.c"), *mpi_flags("mpicc"))
    mpirun(2, program.path, bundles[which], env=NO_PYTHON)


def test_the_static_library_takes_a_communicator(bundles, tmp_path):
    flags = [*compilers.C_FLAGS, f"-I{ROOT / 'tests' / 'support'}", *compilers.STATIC_LINK_FLAGS]
    run(["mpicc", SOURCE, *flags, "-o", tmp_path / "static"])
    assert_learned_like_torch(mpirun(2, tmp_path / "static", *bundles, cwd=tmp_path))


@pytest.mark.slow
def test_on_mpich(build, bundles, tmp_path):
    prefix = tmp_path / "mpich"
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--prefix", prefix, "mpich"])
    library = next(prefix.glob("lib/libmpi.so.*"))
    program = build(SOURCE, f"-I{prefix / 'include'}", library, f"-Wl,-rpath,{library.parent}")
    launcher = [prefix / "bin" / "mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1"]
    env = {**NO_PYTHON, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    assert_learned_like_torch(run([*launcher, "-n", 2, program.path, *bundles], env, cwd=tmp_path))
