"""From an nn.Module straight to a bundle, and from a trainer to a .pt2 file."""

import sys

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from support.programs import run

ANY_BATCH = {0: torch.export.Dim("batch")}
X = np.random.default_rng(0).random((7, 3), "float32")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Dropout(0.0), nn.Linear(8, 2))
        self.register_buffer("scale", torch.tensor([1e5, 1e-8]))

    def forward(self, state):
        return self.layers(state).view(state.shape[0], -1) * self.scale


class Drag(nn.Module):
    def forward(self, wind, latitude):
        return {"drag": wind * latitude.cos()}


class Counts(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Branches(nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x


class Springs(nn.Module):
    def __init__(self):
        super().__init__()
        self.stiffness = nn.Parameter(torch.tensor([1.0, 2, 3]))

    def forward(self, x):
        x = x.detach().requires_grad_()
        energy = (self.stiffness * x * x).sum() / 2
        return -torch.autograd.grad([energy], [x], create_graph=True)[0]


def plain(module, *arrays):
    return module(*map(torch.from_numpy, arrays)).detach().numpy()


def assert_computes(model, module):
    for rows in (1, 7):
        np.testing.assert_allclose(model(X[:rows]), plain(module, X[:rows]), rtol=1e-4)


@pytest.mark.parametrize("examples", [None, np.ones((1, 3)), {"state": torch.ones(4, 3)}])
def test_a_module_becomes_a_bundle_for_any_batch(tmp_path, examples):
    module = Net().train()
    ferrule.compile(module, examples, tmp_path / "net.fpef", metadata={"units": "K/s"})
    assert module.training
    net = ferrule.load(tmp_path / "net.fpef", engine="native")
    assert_computes(lambda x: net(state=x), module)
    assert net.metadata("units") == b"K/s"


def test_any_size_frees_every_axis(tmp_path):
    examples = {"latitude": np.ones((4, 5)), "wind": np.ones((4, 5))}
    ferrule.compile(Drag(), examples, tmp_path / "fixed.fpef")
    ferrule.compile(Drag(), examples, tmp_path / "free.fpef", any_size=True)
    given = np.ones((2, 9)), np.zeros((2, 9))
    assert ferrule.load(tmp_path / "free.fpef")(*given)["drag"].tolist() == [[1] * 9] * 2
    with pytest.raises(ferrule.Error, match="shape"):
        ferrule.load(tmp_path / "fixed.fpef")(*given)


@pytest.mark.parametrize(
    ("module", "examples", "cause"),
    [
        (Counts(), X, 'changes the attribute "calls"'),
        (Branches(), X, "torch.export cannot record it"),
        (Net(), np.ones((2, 4)), "fails on the example inputs"),
        (Drag(), None, "Give example inputs"),
        (abs, X, "Pass an nn.Module"),
    ],
)
def test_what_a_program_would_miss_is_refused(tmp_path, module, examples, cause):
    with pytest.raises(ferrule.Error, match=cause):
        ferrule.compile(module, examples, tmp_path / "net.fpef")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("inputs", [[], ["--inputs", "in.npz"]])
def test_the_command_compiles_from_source(tmp_path, monkeypatch, inputs):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", anything=X)
    assert main(["compile", f"{__file__}:Net", *inputs]) == 0
    assert_computes(ferrule.load("Net.fpef", engine="native"), Net())


@pytest.fixture(params=["exported", "scripted", "python"])
def model_path(request, tmp_path):
    if request.param == "python":
        return f"python:{__file__}:Net"
    if request.param == "scripted":
        torch.jit.script(Net()).save(str(tmp_path / "net"), _extra_files={"units": "K/s"})
    else:
        program = torch.export.export(Net(), (torch.ones(4, 3),), dynamic_shapes=(ANY_BATCH,))
        with open(tmp_path / "net", "wb") as file:
            torch.export.save(program, file, extra_files={"units": "K/s"})
    return tmp_path / "net"


def test_the_trainer_exports_a_program_that_plain_torch_runs(model_path, tmp_path):
    module, truth = Net(), np.zeros((7, 2), "float32")
    optimizer = torch.optim.SGD(module.parameters(), lr=1e-11)
    trainer = ferrule.Trainer(ferrule.load(model_path), optimizer="sgd", learning_rate=1e-11)
    for _ in range(3):
        trainer.step(X, truth)
        optimizer.zero_grad()
        module(torch.from_numpy(X)).square().mean().backward()
        optimizer.step()
    trainer.export(tmp_path / "trained.pt2")

    extra = {"units": ""}
    program = torch.export.load(tmp_path / "trained.pt2", extra_files=extra)
    assert not np.allclose(plain(module, X), plain(Net(), X), rtol=1e-2)
    assert_computes(lambda x: plain(program.module(), x), module)
    assert program.state_dict.keys() == module.state_dict().keys()
    assert extra["units"] == ("" if isinstance(model_path, str) else "K/s")
    again = ferrule.load(tmp_path / "trained.pt2")
    assert_computes(lambda x: again(state=x), module)
    assert ferrule.Trainer(again).step(X, truth) == pytest.approx(trainer.step(X, truth))


def test_a_program_is_exported_in_the_other_formats_too(tmp_path):
    module = Net().layers
    program = torch.export.export(module, (torch.ones(4, 3),), dynamic_shapes=(ANY_BATCH,))
    torch.export.save(program, tmp_path / "net.pt2", extra_files={"units": "K/s"})
    ferrule.export(tmp_path / "net.pt2", X, tmp_path / "direct.fpef")
    trainer = ferrule.Trainer(ferrule.load(tmp_path / "net.pt2"), learning_rate=0)
    trainer.step(X, X[:, :2])
    trainer.export(tmp_path / "trained.fpef"), trainer.export(tmp_path / "trained.pt")
    for name in ("direct.fpef", "trained.fpef", "trained.pt"):
        net = ferrule.load(tmp_path / name)
        assert_computes(lambda x, net=net: net(input=x), module)
        assert net.metadata("units") == b"K/s"


def test_forces_from_autograd_are_exported_too(tmp_path):
    trainer = ferrule.Trainer(ferrule.load(f"python:{__file__}:Springs"), learning_rate=0)
    trainer.step(X[:3], X[:3])
    trainer.export(tmp_path / "springs.pt2")
    np.testing.assert_allclose(ferrule.load(tmp_path / "springs.pt2")(X), -X * [1, 2, 3], 1e-6)


def test_a_loss_may_be_a_program(small_models, tmp_path):
    pair = torch.ones(4, 2), torch.ones(4, 2)
    program = torch.export.export(nn.L1Loss(), pair, dynamic_shapes=(ANY_BATCH, ANY_BATCH))
    torch.export.save(program, tmp_path / "loss.pt2")
    losses = {}
    for loss in ("l1", tmp_path / "loss.pt2"):
        trainer = ferrule.Trainer(ferrule.load(small_models / "dense.pt"), loss=loss)
        losses[loss] = [trainer.step(X, X[:, :2]) for _ in range(3)]
    assert losses["l1"] == pytest.approx(losses[tmp_path / "loss.pt2"], rel=1e-6)
    assert len(set(losses["l1"])) == 3


WITHOUT_TORCHSCRIPT = """
import sys
import numpy as np, torch, torch.export, torch._dynamo
from torch.jit import _script, _serialization, _trace

for home in (torch.jit, _script, _serialization, _trace):
    for name in ("script", "trace", "load", "save", "freeze", "optimized_execution"):
        vars(home).pop(name, None)

import ferrule
from ferrule._cli import main

x = np.ones((4, 3), "float32")
np.save("x.npy", x)
open("net.py", "w").write("import torch\\nnet = torch.nn.Linear(3, 3)")
assert main(["compile", "net.py:net"]) == main(["check", "net.fpef", "--inputs", "x.npy"]) == 0
for path in ("python:net.py:net", "net.fpef", "trained.pt2"):
    net = ferrule.load(path)
    net(x), net.freeze()
    trainer = ferrule.Trainer(net)
    trainer.step(x, x), trainer.save("run.ckpt"), trainer.restore("run.ckpt")
    trainer.export("trained.pt2")
try:
    trainer.export("trained.pt")
except ferrule.Error as error:
    print(error)
"""


@pytest.mark.slow
def test_no_other_model_needs_torchscript(tmp_path):
    printed = run([sys.executable, "-c", WITHOUT_TORCHSCRIPT], cwd=tmp_path).stdout
    assert "TorchScript. Use torch.export and .pt2 files" in printed
