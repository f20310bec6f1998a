"""Whichever mode a model was recorded in, `forward` evaluates and a step trains."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import ferrule
from ferrule._base.source import Source
from ferrule._values import storage

pytestmark = pytest.mark.filterwarnings("ignore")  # Tracing has much to say.

X = torch.randn(6, 4, 4, generator=torch.Generator().manual_seed(0)) * 5 + 3


class Derived(nn.Dropout):
    pass


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 4, 2, dropout=0.4)

    def forward(self, x):
        return self.lstm(x)[0]


def dense():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 4))


def rare():
    norms = nn.InstanceNorm1d(4, track_running_stats=True), nn.InstanceNorm1d(4)
    dropouts = Derived(0.3), nn.Dropout1d(0.2), nn.AlphaDropout(0.1), nn.RReLU()
    untracked = nn.BatchNorm1d(4, track_running_stats=False)
    return nn.Sequential(nn.Linear(4, 4), *norms, untracked, *dropouts, Recurrent())


def transformer():
    return nn.TransformerEncoderLayer(4, 2, 8, dropout=0.3)


def record(module, how, folder):
    module = copy.deepcopy(module)
    if how == "trace":
        torch.jit.trace(module, X, check_trace=False).save(str(folder / "net.pt"))
        return folder / "net.pt"
    program = torch.export.export(module, (X,))
    if how == "bundle":
        ferrule.compile(program, X, folder / "net.fpef")
        return folder / "net.fpef"
    program = program.run_decompositions() if how == "decomposed" else program
    torch.export.save(program, folder / "net.pt2")
    return folder / "net.pt2"


def as_loaded(module, path):
    """Tracing in training mode has run the norms once."""
    if path.suffix == ".pt":
        module.load_state_dict(torch.jit.load(str(path)).state_dict())
    return module


def assert_evaluates(model, module):
    with torch.no_grad():
        expected = module.eval()(X).numpy()
    for _ in range(2):
        np.testing.assert_allclose(model(X.numpy()), expected, atol=2e-4)


slow = pytest.mark.slow
CASES = [
    *((dense, how, "auto") for how in ("trace", "program", "bundle")),
    *((make, how, "torch") for make in (rare, transformer) for how in ("trace", "program")),
    *(
        pytest.param(m, h, "auto", marks=slow)
        for m in (rare, transformer)
        for h in ("trace", "program")
    ),
]


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("make", "how", "engine"), CASES)
def test_forward_evaluates_and_a_step_trains(make, how, engine, training, tmp_path):
    torch.manual_seed(0)
    module = make().train(training)
    path = record(module, how, tmp_path)
    model, module = ferrule.load(path, engine=engine), as_loaded(module, path)
    assert_evaluates(model, module)
    assert make is not dense or (model.engine == "native" and "seed" not in model.provenance)

    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.01, seed=5)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
    torch.manual_seed(5)
    for _ in range(2):
        with pytest.raises(ferrule.Error, match="not finite"):
            trainer.step(X.numpy(), X.numpy() * np.nan)
        optimizer.zero_grad()
        loss = functional.mse_loss(module.train()(X), X)
        loss.backward(), optimizer.step()
        assert trainer.step(X.numpy(), X.numpy()) == pytest.approx(loss.item(), 1e-5)
    assert_evaluates(model, module)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed, self.head = dense(), nn.Linear(4, 4)
        self.register_buffer("memory", torch.zeros(4, 4))

    def forward(self, x):
        with torch.no_grad():
            features = self.fixed(x)
        y = self.head(features) + self.memory
        self.memory.copy_(y.mean(0))
        return y


def test_steps_and_calls_share_the_state_of_a_program(tmp_path):
    module = Remembering()
    model = ferrule.load(record(module, "program", tmp_path), engine="torch")
    trainer = ferrule.Trainer(model, learning_rate=1e-30, seed=5)
    torch.manual_seed(5)
    for _ in range(2):
        with torch.no_grad():
            loss = functional.mse_loss(module.train()(X), X)
            expected = module.eval()(X)
        assert trainer.step(X.numpy(), X.numpy()) == pytest.approx(loss.item(), 1e-5)
        np.testing.assert_allclose(model(X.numpy()), expected, atol=1e-5)


class Functional(nn.Module):
    def forward(self, x):
        return functional.dropout(x, 0.5, training=self.training)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.off = nn.Dropout(0.9)

    def forward(self, x):
        return functional.dropout(self.off(x), 0.5, training=True)


def test_a_program_shows_where_the_users_code_passes_on_its_mode(tmp_path):
    assert_evaluates(ferrule.load(record(Functional(), "program", tmp_path)), Functional())


@pytest.mark.parametrize("how", ["trace", "program"])
def test_dropout_that_is_asked_for_stays_noise(how, tmp_path):
    found = ferrule.load(record(Noisy(), how, tmp_path), seed=1)(X.numpy())
    assert set(np.unique(found / X.numpy())) == {0, 2}


@slow
def test_a_decomposed_program_is_switched_or_refused(tmp_path):
    module = dense()
    assert_evaluates(ferrule.load(record(module, "decomposed", tmp_path)), module)
    with pytest.raises(ferrule.Error, match="cannot be switched to training"):
        ferrule.Trainer(ferrule.load(record(module.eval(), "decomposed", tmp_path)))
    with pytest.raises(ferrule.Error, match="cannot be switched to evaluation"):
        ferrule.load(record(nn.Sequential(nn.AlphaDropout()), "decomposed", tmp_path))


def test_a_decomposed_norm_without_statistics_keeps_using_the_batch(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(4, track_running_stats=False), nn.InstanceNorm1d(4))
    assert_evaluates(ferrule.load(record(module, "decomposed", tmp_path)), module)


def test_a_norm_that_has_lost_its_averaging_is_not_trained(tmp_path):
    module = nn.Sequential(nn.BatchNorm1d(4, momentum=None)).eval()
    with pytest.raises(ferrule.Error, match="momentum=None"):
        ferrule.Trainer(ferrule.load(record(module, "program", tmp_path)))


def test_a_checkpoint_that_has_statistics_among_its_weights_restores(tmp_path):
    path, kind = record(dense().eval(), "program", tmp_path), "training checkpoint"
    model, restarted = ferrule.load(path, engine="torch"), ferrule.load(path, engine="torch")
    trainer = ferrule.Trainer(model)
    trainer.step(X.numpy(), X.numpy()), trainer.save(tmp_path / "run")
    _, tree = storage.load(Source(str(tmp_path / "run")), kind, 1)
    assert tree["model"]
    tree.update(tensors={**tree["tensors"], **tree["model"]}, model={})
    storage.save(tmp_path / "run", kind, 1, tree)
    ferrule.Trainer(restarted).restore(tmp_path / "run")
    assert np.array_equal(restarted(X.numpy()), model(X.numpy()))
