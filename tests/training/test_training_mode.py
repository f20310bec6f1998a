"""Native steps that draw, keep statistics or state, or take their loss from a file."""

import copy
from typing import List, Optional

import numpy as np
import pytest
import torch
from torch import Tensor, nn
from torch.nn import functional

import ferrule
from ferrule._client.model import Model
from ferrule.capi import ffi
from native.calls import assert_same_bits, formula, random, traced
from support.training import (
    PROBE,
    Quartic,
    RootMeanSquare,
    TwoHeads,
    assert_close,
    assert_predicts_like,
    draw_batches,
    perceptron,
    save,
    train_in_torch,
)

SLOW = pytest.mark.slow


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRU(3, 4, 2, dropout=0.3, batch_first=True)

    def forward(self, x):
        return self.cell(x)[0]


class Remembering(nn.Module):
    hidden: Optional[Tensor]

    def __init__(self):
        super().__init__()
        self.layer, self.hidden = nn.Linear(3, 2), None

    def forward(self, x):
        y, hidden = self.layer(x), self.hidden
        if hidden is not None:
            y = y + hidden.tanh()
        self.hidden = y.detach()
        return y


def field():
    return nn.Sequential(
        *(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout2d(0.3)),
        *(nn.InstanceNorm2d(4, track_running_stats=True), nn.Conv2d(4, 1, 1)),
    )


NETWORKS = {
    "dense": (lambda: perceptron(nn.BatchNorm1d(8), nn.Dropout(0.4)), (6, 3)),
    "cumulative": (lambda: perceptron(nn.BatchNorm1d(8, momentum=None)), (6, 3)),
    "field": (field, (3, 2, 5, 6)),
    "recurrent": (Recurrent, (2, 5, 3)),
    "attention": (lambda: nn.TransformerEncoderLayer(8, 2, 16, 0.2, batch_first=True), (3, 5, 8)),
}


def saved(module, x, form, folder):
    if form == "program":
        torch.export.save(torch.export.export(module, (torch.tensor(x),)), folder / "net.pt2")
        return folder / "net.pt2"
    (traced(module, x) if form == "trace" else torch.jit.script(module)).save(folder / "net.pt")
    if form != "bundle":
        return folder / "net.pt"
    ferrule.compile(folder / "net.pt", x, folder / "net.fpef", training=True)
    return folder / "net.fpef"


def native_steps(trainer, batches):
    losses = []
    for batch in batches:
        losses.append(trainer.step(*batch))
        assert trainer.reason == ""
    return losses


@pytest.mark.parametrize(
    ("name", "form"),
    [
        *((name, "script") for name in NETWORKS),
        *(("dense", form) for form in ("program", "trace")),
        *(pytest.param(name, "program", marks=SLOW) for name in ("recurrent", "attention")),
        pytest.param("field", "bundle", marks=SLOW),
    ],
)
def test_dropout_and_statistics_are_those_of_torch(name, form, tmp_path):
    torch.manual_seed(0)
    make, shape = NETWORKS[name]
    module, x = make().double().eval(), random(*shape, dtype="float64")
    truth = random(*module(torch.tensor(x)).shape, dtype="float64", seed=1)
    batches = [(x * factor, truth) for factor in (1, 2, -1)]
    losses, trained = train_in_torch(module, batches, torch.optim.SGD, lr=0.1)
    model = ferrule.load(saved(module, x, form, tmp_path))
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1)
    assert_close(native_steps(trainer, batches), losses)
    assert_close(model(x), trained(torch.tensor(x)).detach())
    assert model.engine == "native"


def test_a_refused_step_keeps_them_and_a_checkpoint_takes_them_to_either_engine(load, tmp_path):
    module, batches = NETWORKS["dense"][0](), draw_batches(6)
    losses, trained = train_in_torch(module, batches, torch.optim.SGD, lr=0.1)
    found = []
    for turn, engine in enumerate(["native", "torch", "native"]):
        model = load(module, engine=engine)
        trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1)
        if turn:
            trainer.restore(tmp_path / "run.ckpt")
        for x, y in batches[2 * turn : 2 * turn + 2]:
            with pytest.raises(ferrule.Error, match="not finite"):
                trainer.step(x, y * np.nan)
            found.append(trainer.step(x, y))
            assert trainer.engine == engine
        trainer.save(tmp_path / "run.ckpt")
    assert_close(found, losses)
    assert_predicts_like(model, trained)


def test_a_step_advances_the_models_state(load, tmp_path):
    module, batches = Remembering().double(), draw_batches(4, rows=5)
    losses, trained = train_in_torch(module, batches)
    model = load(module)
    trainer = ferrule.Trainer(model)
    found = native_steps(trainer, batches[:2])
    trainer.save(tmp_path / "run.ckpt")
    model(PROBE)
    trainer.restore(tmp_path / "run.ckpt")
    assert_close(found + native_steps(trainer, batches[2:]), losses)
    assert_predicts_like(model, trained)


class Weighted(nn.Module):
    """Its buffer has the name of one of the model's parameters."""

    def __init__(self):
        super().__init__()
        self.add_module("0", nn.Identity())
        getattr(self, "0").register_buffer("bias", torch.tensor([1.0, 3.0]).double())

    def forward(self, result, target):
        return (result - target).cosh().log() * getattr(self, "0").bias


@pytest.mark.parametrize(
    ("loss", "form"), [(RootMeanSquare(), "script"), (Quartic(), "script"), (Weighted(), "program")]
)
def test_a_loss_from_a_file_is_native(loss, form, load, tmp_path):
    batches = draw_batches(3)
    path = saved_loss(loss, form, tmp_path, *[torch.tensor(batches[0][1]) for _ in range(2)])
    losses, _ = train_in_torch(perceptron(), batches, loss=lambda *pair: loss(*pair).mean())
    assert_close(native_steps(ferrule.Trainer(load(perceptron()), loss=path), batches), losses)


def saved_loss(loss, form, folder, *examples):
    if form == "script":
        return save(loss, folder / "loss.pt")
    torch.export.save(torch.export.export(loss, examples), folder / "loss.pt2")
    return folder / "loss.pt2"


class Likelihood(nn.Module):
    def forward(self, spread, mean, target):
        return (mean - target).square() * (-spread).exp() + spread


class OfLists(nn.Module):
    def forward(self, results: List[Tensor], targets: List[Tensor]):
        return functional.cross_entropy(results[1] * results[0], targets[0])


@pytest.mark.parametrize("takes_lists", [False, True])
def test_a_loss_from_a_file_may_take_all_results_for_one_target(takes_lists, load, tmp_path):
    module, loss = TwoHeads(), OfLists() if takes_lists else Likelihood()
    path = save(loss, tmp_path / "loss.pt")
    trainer = ferrule.Trainer(load(module), loss=path, optimizer="sgd", learning_rate=0.1)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for x, y in draw_batches(3, outputs=3):
        target = y.argmax(1) if takes_lists else y
        results, given = list(module(torch.tensor(x), torch.tensor(x[:, :1]))), torch.tensor(target)
        expected = loss(results, [given]) if takes_lists else loss(*results, given).mean()
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        assert_close(native_steps(trainer, [((x, x[:, :1]), target)]), [expected.item()])


@pytest.mark.parametrize("loss", ["mse", "file"])
def test_a_large_batch_goes_in_pieces_with_torchs_result_on_any_threads(loss, tmp_path):
    """Its 4,001 rows need several pieces."""
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(3, 200), nn.Dropout(0.3), nn.Tanh(), nn.Linear(200, 2))
    module, ((x, y),) = module.double(), draw_batches(1, rows=4001)
    mask, power = np.maximum(y[::-1], 0), 2 if loss == "mse" else 4

    def masked(found, truth):
        return ((found - truth) ** power * torch.tensor(mask)).sum() / mask.sum()

    losses, trained = train_in_torch(module, [(x, y)] * 2, torch.optim.SGD, masked, lr=0.01)
    loss, found = loss if loss == "mse" else save(Quartic(), tmp_path / "loss.pt"), []
    for threads in (1, 2):
        model = ferrule.load(save(module, tmp_path / "net.pt"), threads=threads)
        trainer = ferrule.Trainer(model, loss=loss, optimizer="sgd", learning_rate=0.01)
        assert_close(native_steps(trainer, [(x, np.where(mask, y, np.nan), mask)] * 2), losses)
        assert_predicts_like(model, trained)
        found.append(model(PROBE))
    assert_same_bits(*found)
    leaf = torch.tensor(x, requires_grad=True)
    (copy.deepcopy(trained)(leaf) * torch.tensor(y)).sum().backward()
    assert_close(trainer.backward(x, y), leaf.grad)


ENTROPIES = """
labels, share, weight = t.argmax(1), t.softmax(1), torch.tensor([1.0, 3.0]).double()
total = F.cross_entropy(y, labels, weight, label_smoothing=0.2) + F.cross_entropy(y, share, weight)
total = total + F.nll_loss(y, labels, ignore_index=1, reduction="sum")
total = total + F.binary_cross_entropy_with_logits(y, share, t.abs(), pos_weight=weight)
total + F.kl_div(y, share, reduction="sum") + F.kl_div(y, t, reduction="sum", log_target=True)
"""


def test_a_loss_from_a_file_may_use_torchs_entropies(load, tmp_path):
    loss, batches = formula(ENTROPIES, "y, t"), draw_batches(2)
    losses, _ = train_in_torch(perceptron(), batches, loss=loss)
    trainer = ferrule.Trainer(load(perceptron()), loss=save(loss, tmp_path / "loss.pt"))
    assert_close(native_steps(trainer, batches), losses)


@pytest.mark.parametrize("name", ["sequence", "state"])
def test_steps_take_the_reversed_axes_of_fortran(name, tmp_path):
    """The sequence goes in pieces, though torch's noise passes over its rows once for each turn."""
    torch.manual_seed(0)
    module, batches = Remembering().double(), draw_batches(3)
    if name == "sequence":
        module = nn.Sequential(Recurrent(), nn.Linear(4, 1)).double()
        batches = [tuple(random(9000, 4, width, dtype="float64") for width in (3, 1))] * 2
    axes = ffi.new("char[]", b"reversed")
    model = Model(
        save(module, tmp_path / "net.pt"), ffi.new("ferrule_load_options *", {"axes": axes})
    )
    losses = native_steps(ferrule.Trainer(model), [(x.T, y.T) for x, y in batches])
    assert_close(losses, train_in_torch(module, batches)[0])


def test_normal_noise_in_a_step_is_standard_and_follows_the_seed(load):
    module = formula("self.layer(x) * 0 + torch.randn_like(x)", layer=nn.Linear(3, 3))
    x, model = np.zeros((20_000, 3), "float32"), load(module)
    losses = [native_steps(ferrule.Trainer(model, seed=n), [(x, x + 1)] * 2) for n in (0, 0, 1)]
    assert losses[0] == losses[1] and len({*losses[0], *losses[2]}) == 4
    assert losses[0] == pytest.approx([2, 2], abs=0.05)  # The variance, and the offset's square.
