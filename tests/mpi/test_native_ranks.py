"""A compiled program learns on two ranks where no Python can start, against plain torch."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

import ferrule
from support.mpi import mpi_flags, mpirun
from support.programs import run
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


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    ferrule.compile(save(perceptron(), folder / "net.pt"), X, folder / "net.fpef", training=True)
    return folder / "net.fpef"


def assert_learned_like_torch(done):
    found = {tuple(words[:2]): words[2:] for words in map(str.split, done.stdout.splitlines())}
    for name, (target, loss) in PROBLEMS.items():
        _, trained = train_in_torch(perceptron(), [(X, target)] * 4, loss=loss, lr=0.05)
        assert found["0", name] == found["1", name]
        assert_close(np.array(found["0", name], float), trained(torch.tensor(X)).detach().ravel())


def test_on_open_mpi(build, bundle, tmp_path):
    program = build(SOURCE, *mpi_flags("mpicc"))
    assert_learned_like_torch(mpirun(2, program.path, bundle, env=NO_PYTHON, cwd=tmp_path))


@pytest.mark.slow
def test_on_mpich(build, bundle, tmp_path):
    prefix = tmp_path / "mpich"
    run([sys.executable, "-m", "pip", "install", "--no-deps", "--prefix", prefix, "mpich"])
    library = next(prefix.glob("lib/libmpi.so.*"))
    program = build(SOURCE, f"-I{prefix / 'include'}", library, f"-Wl,-rpath,{library.parent}")
    launcher = [prefix / "bin" / "mpiexec.hydra", "-launcher", "fork", "-hosts", "127.0.0.1"]
    env = {**NO_PYTHON, "UCX_TLS": "self,sm", "FI_PROVIDER": "shm"}
    assert_learned_like_torch(run([*launcher, "-n", 2, program.path, bundle], env, cwd=tmp_path))
