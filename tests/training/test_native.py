"""Training on the native engine, against the same loop in plain torch."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ferrule
from ferrule._training.optimizers import OPTIMIZERS
from native.calls import assert_close, assert_same_bits, dense, formula, in_torch, random

MESSAGES = """
ends = torch.arange(x.size(0)).roll(1)
x + torch.zeros_like(x).index_add(0, ends, self.layer(x - x.index_select(0, ends)).tanh())
"""
FORCES = """
x = x.detach().requires_grad_()
slope = torch.autograd.grad([self.layer(x).tanh().square().sum()], [x], create_graph=True)[0]
assert slope is not None
slope
"""


def tied():
    module = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    module[2].weight = module[0].weight
    return module


def attention():
    return nn.TransformerEncoderLayer(8, 2, 16, dropout=0.0, batch_first=True)


NETWORKS = {
    "dense": (lambda: dense([5, 16, 3], nn.Tanh), (9, 5)),
    "convolutional": (
        lambda: nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1), nn.GroupNorm(2, 4), nn.SiLU(), nn.Conv2d(4, 1, 3, 2)
        ),
        (2, 2, 7, 8),
    ),
    "filters": (
        lambda: nn.Sequential(
            nn.Conv3d(2, 4, (1, 2, 3), padding=(0, 1, 1)),
            nn.Flatten(2, 3),
            nn.Conv2d(4, 6, 2, groups=2),
            nn.Conv2d(6, 3, (2, 3), dilation=(1, 2)),
            nn.ConvTranspose2d(3, 2, 2, 2),
            nn.Flatten(2),
            nn.Conv1d(2, 1, 4),
        ),
        (2, 2, 2, 3, 7),
    ),
    "recurrent": (lambda: formula("self.cell(x)[0]", cell=nn.LSTM(3, 5, 2)), (6, 2, 3)),
    "attention": (attention, (2, 5, 8)),
    "graph": (lambda: formula(MESSAGES, layer=nn.Linear(3, 3)), (12, 3)),
    "forces": (lambda: formula(FORCES, layer=nn.Linear(3, 6)), (7, 3)),
    "tied": (tied, (6, 4)),
    "partly used": (
        lambda: formula(
            "self.a(x) + self.b(x).detach() + x @ self.b.weight.detach()",
            **{name: nn.Linear(3, 3) for name in "abc"},
        ),
        (5, 3),
    ),
}


def made(name, folder, ending=".pt", **options):
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module, x = make().double().eval(), random(*shape, dtype="float64")
    if ending == ".pt2":
        torch.export.save(torch.export.export(module, (torch.tensor(x),)), folder / "net.pt2")
    else:
        torch.jit.script(module).save(str(folder / "net.pt"))
    if ending == ".fpef":
        ferrule.compile(folder / "net.pt", x, folder / "net.fpef", training=True)
    truth = random(*module(torch.tensor(x)).shape, dtype="float64", seed=1)
    return module, ferrule.load(folder / f"net{ending}", **options), x, truth


def follow(trainer, model, module, optimizer, x, truth, loss=functional.mse_loss, **others):
    for _ in range(4):
        optimizer.zero_grad()
        expected = loss(module(torch.tensor(x)), torch.tensor(truth))
        expected.backward()
        optimizer.step()
        assert trainer.step(x, truth, **others) == pytest.approx(expected.item(), rel=1e-9)
        assert (trainer.engine, trainer.reason) == ("native", "")
    assert_close(model(x), module(torch.tensor(x)).detach().numpy(), 1e-8)
    assert model.engine == "native"


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *((name, ".pt") for name in NETWORKS),
        *(("convolutional", ".pt2"), ("tied", ".pt2"), ("dense", ".fpef")),
    ],
)
def test_each_kind_of_network_learns_as_in_torch(name, ending, tmp_path):
    module, model, x, truth = made(name, tmp_path, ending)
    options = {"weight_decay": 0.1, "momentum": 0.5}
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1, **options)
    follow(trainer, model, module, torch.optim.SGD(module.parameters(), 0.1, **options), x, truth)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("training")
    module, _, x, truth = made("dense", folder, ".fpef")
    return lambda **options: (copy.deepcopy(module), ferrule.load(folder / "net.fpef"), x, truth)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("adam", {}),
        ("adam", {"amsgrad": True, "weight_decay": 0.1, "eps": 1e-3}),
        ("adamw", {}),
        ("lamb", {"weight_decay": 0.1}),
        ("sgd", {}),
        ("sgd", {"momentum": 0.9, "dampening": 0.3}),
        ("sgd", {"momentum": 0.9, "nesterov": True}),
        ("rmsprop", {}),
        ("rmsprop", {"momentum": 0.5, "centered": True, "alpha": 0.9, "weight_decay": 0.1}),
    ],
)
def test_a_bundle_has_every_optimizer(name, options, bundle, compilations):
    module, model, x, truth = bundle()
    compilations.clear()
    trainer = ferrule.Trainer(model, optimizer=name, learning_rate=0.02, **options)
    follow(trainer, model, module, OPTIMIZERS[name](module.parameters(), 0.02, **options), x, truth)
    assert not compilations


ELEMENTS = {
    "mse": lambda y, t: (y - t) ** 2,
    "l1": lambda y, t: (y - t).abs(),
    "huber": lambda y, t: functional.huber_loss(y, t, reduction="none", delta=0.7),
    "cross_entropy": lambda y, t: -y.log_softmax(1) * (t * 0.8 + 0.2 / 3),
    "classes": lambda y, t: functional.cross_entropy(y, t, reduction="none", label_smoothing=0.2),
}


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("name", ELEMENTS)
def test_losses_and_masks(name, has_mask, engine, bundle, tmp_path):
    module, model, x, truth = (
        bundle() if engine == "native" else made("dense", tmp_path, engine=engine)
    )
    truth = np.array([0, 1, 2, -100, 1, 0, 2, 2, 1]) if name == "classes" else abs(truth)
    mask = np.maximum(random(*truth.shape, dtype="float64", seed=2), 0) if has_mask else None
    factors = (np.ones(truth.shape) if mask is None else mask) * (truth != -100)
    given = (
        np.where(factors == 0, 77 if name == "classes" else np.nan, truth) if has_mask else truth
    )
    settings = {"mse": {}, "l1": {}, "huber": {"delta": 0.7}}.get(name, {"label_smoothing": 0.2})
    loss = "cross_entropy" if name == "classes" else name
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1, loss=loss, **settings)
    total = (
        ELEMENTS[name](module(torch.tensor(x)), torch.tensor(truth)) * torch.tensor(factors)
    ).sum()
    expected = total / factors.sum() * (3 if name == "cross_entropy" else 1)
    expected.backward()
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert trainer.step(x, given, mask) == pytest.approx(expected.item(), rel=1e-12)
    assert trainer.engine == engine
    assert_close(model(x), in_torch(module, x))
    with pytest.raises(ferrule.Error, match="no samples"):
        trainer.step(x, given, np.zeros(truth.shape))


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_backward_through_a_solver_passes_the_taylor_test(engine, tmp_path):
    """One update at a small rate lowers the cost by that rate times the gradient's square."""

    def run(model, state):
        states = [state]
        for _ in range(3):
            states.append(states[-1] + 0.1 * model(states[-1]))
        return states, (states[-1] ** 2).sum() / 2

    def fall(rate):
        module, model, x, _ = made("tied", tmp_path, engine=engine)
        trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=rate)
        states, cost = run(model, x)
        adjoint = states[-1]
        for state in reversed(states[:-1]):
            adjoint = adjoint + trainer.backward(state, 0.1 * adjoint)
        trainer.update()
        assert (trainer.engine == "native", trainer.get("updates")) == (engine == "auto", 1)
        with pytest.raises(ferrule.Error, match="no gradient to apply"):
            trainer.update()
        leaf = torch.tensor(x, requires_grad=True)
        run(module, leaf)[1].backward()
        assert_close(adjoint, leaf.grad.numpy())
        square = sum(weight.grad.square().sum().item() for weight in module.parameters())
        return cost - run(model, x)[1] - rate * square

    assert fall(1e-3) / fall(5e-4) == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("optimizer", ["adam", "sgd", "rmsprop"])
def test_a_checkpoint_moves_between_the_engines(optimizer, bundle, tmp_path):
    def learn(model, steps, start=None):
        settings = {"momentum": 0.5} if optimizer != "adam" else {}
        trainer = ferrule.Trainer(
            model, optimizer=optimizer, accumulate=2, clip_norm=0.1, **settings
        )
        if start:
            trainer.restore(tmp_path / start)
        for _ in range(steps):
            trainer.step(x, truth)
        trainer.save(tmp_path / trainer.engine)
        return model(x)

    _, model, x, truth = bundle()
    expected = learn(model, 8)
    learn(bundle()[1], 3)
    on_torch = learn(made("dense", tmp_path, engine="torch")[1], 2, "native")
    assert_same_bits(learn(bundle()[1], 5, "native"), expected)
    assert_close(learn(bundle()[1], 3, "torch"), expected)
    assert abs(on_torch - expected).max() > 1e-6


def test_a_failed_step_changes_nothing_and_threads_change_no_bit(tmp_path):
    torch.jit.script(dense([64, 300, 8])).save(str(tmp_path / "net.pt"))
    x, truth, found = random(700, 64), random(700, 8), []
    for threads in (1, 2):
        model = ferrule.load(tmp_path / "net.pt", threads=threads)
        trainer = ferrule.Trainer(model)
        for _ in range(3):
            trainer.step(x, truth)
            for wrong in (truth * np.nan, truth[:5]) if threads == 2 else ():
                with pytest.raises(ferrule.Error):
                    trainer.step(x, wrong)
        found.append(model(x))
    assert_same_bits(*found)


def test_a_trainer_says_why_its_steps_are_not_native(tmp_path):
    module = nn.Sequential(nn.Linear(3, 3), nn.RReLU()).eval()
    torch.jit.script(module).save(str(tmp_path / "net.pt"))
    trainer, x = ferrule.Trainer(ferrule.load(tmp_path / "net.pt")), random(5, 3)
    trainer.step(x, x)
    assert trainer.engine == "torch" and "RReLU" in trainer.reason
    trainer.backward(x, x)
    trainer.update()
    assert trainer.engine == "native" and trainer.get("updates") == 2
    with pytest.raises(ferrule.Error, match="RReLU"):
        ferrule.compile(tmp_path / "net.pt", None, tmp_path / "net.fpef", training=True)


def test_what_was_learned_natively_is_in_the_state_and_in_an_export(bundle, tmp_path):
    _, model, x, truth = bundle()
    first, trainer = model(x), ferrule.Trainer(model, learning_rate=0.1)
    trainer.step(x, truth)
    learned, other = model(x), bundle()[1]
    model.save_state(tmp_path / "state")
    other.restore_state(tmp_path / "state")
    trainer.export(tmp_path / "learned.fpef")
    exported = ferrule.load(tmp_path / "learned.fpef", engine="native")
    assert_same_bits(other(x), learned)
    assert_same_bits(exported(x), learned)
    model.reset_state()
    assert_same_bits(model(x), first)
