"""State and noise on the native engine, with and without Python."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from native.calls import assert_close, assert_same_bits, formula, in_torch

X = np.array([[-2, -1, 0], [1, 2, 3]], np.float32)
RED_NOISE = """
self.calls += 1
self.noise.mul_(0.9).add_(torch.randn_like(self.noise))
self.layer(x) + self.noise + self.calls
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("restarts")
    module = formula(RED_NOISE, layer=nn.Linear(3, 3), noise=torch.zeros(3), calls=0)
    module.save(str(folder / "net.pt"))
    assert main(["compile", str(folder / "net.pt")]) == 0
    return folder / "net.pt", folder / "net.fpef"


def test_a_bundle_restarts_with_the_same_bits_and_no_python(steps, files, tmp_path):
    state = tmp_path / "state"
    whole = steps(files[1], "call", "call", "save", state, "call", "call", "reset", "call")
    restarted = steps(files[1], "restore", state, "call", "call")
    assert not whole.has_python and not restarted.has_python
    assert restarted.lines == whole.lines[2:4] and whole.lines[4] == whole.lines[0]
    assert len(set(whole.lines)) == 4 and steps(files[1], "call").lines != whole.lines[:1]


def test_a_seed_gives_the_same_noise_from_a_file_and_from_its_bundle(steps, files):
    alone = steps(files[1], "call", "call", FERRULE_SEED=7)
    net = ferrule.load(files[0], engine="native", seed=7)
    assert [net(X).flat[[0, 1, 5]].tolist() for _ in range(2)] == alone.values


def test_ranks_that_share_a_seed_differ_without_python(steps, files):
    first, second = (steps(files[1], "call", FERRULE_SEED=7, PMI_RANK=rank) for rank in (0, 1))
    assert first.lines == steps(files[1], "call", FERRULE_SEED=7).lines != second.lines
    assert not second.has_python


def test_python_and_the_library_read_each_others_state(steps, files, tmp_path):
    by_library, by_python = tmp_path / "library", tmp_path / "python"
    alone = steps(files[1], "call", "save", by_library, "call", "call", "int", "calls")
    assert alone.has_python and alone.lines.pop() == "3"
    net = ferrule.load(files[0], engine="native")
    net.restore_state(by_library)
    assert net(X).flat[[0, 1, 5]].tolist() == alone.values[1] and net.attribute("calls") == 2
    net.save_state(by_python)
    assert steps(files[1], "restore", by_python, "call").lines == alone.lines[2:]


def test_a_damaged_state_is_refused_and_changes_nothing(files, tmp_path):
    net, twin = (ferrule.load(files[1], seed=1) for _ in range(2))
    net.save_state(path := tmp_path / "state")
    content = path.read_bytes()
    path.write_bytes(content[:-9] + bytes([content[-9] ^ 1]) + content[-8:])
    net(X), twin(X)
    with pytest.raises(ferrule.Error, match="corrupt"):
        net.restore_state(path)
    assert_same_bits(net(X), twin(X))


def test_calls_on_both_engines_and_many_threads_advance_one_state(tmp_path):
    module = formula(
        "self.total.add_(self.layer(x).sum() * 0 + 1); x + self.total",
        layer=nn.Linear(3, 1),
        total=torch.zeros(1),
    )
    module.define("def bump(self):\n    self.total.add_(1000.0)\n    return self.total\n")
    module.save(str(tmp_path / "net.pt"))
    net = ferrule.load(tmp_path / "net.pt")
    assert_close(net(X), in_torch(module, X))
    assert net.engine == "native"
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: net.call("bump") if i % 50 == 0 else net(X), range(300)))
    assert net.attribute("total") == 1 + 294 + 6000


def test_noise_with_a_key_does_not_depend_on_the_decomposition(tmp_path):
    module = formula("self.layer(x) * torch.rand_like(x)", layer=nn.Linear(3, 3))
    module.save(str(tmp_path / "net.pt"))
    net = ferrule.load(tmp_path / "net.pt", engine="native", seed=3)
    x, keys = np.ones((40, 3), np.float32), np.arange(40) + 10**12
    whole = net(x, noise_key=keys)
    assert_same_bits(net(x[:7], noise_key=keys[:-8:-1]), whole[:-8:-1])
    assert len(np.unique(whole)) == whole.size
