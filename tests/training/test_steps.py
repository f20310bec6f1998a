"""A trainer gives what the same loop gives in plain torch."""

import functools

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.nn import functional
from torch.optim import lr_scheduler

import ferrule
from ferrule._training.optimizers import LAMB
from support.training import (
    PROBE,
    Potential,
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

BATCHES = draw_batches(6)


def run(trainer, batches=BATCHES):
    return [trainer.step(x, y) for x, y in batches]


@pytest.fixture
def model(load):
    return load(perceptron(), engine="torch")


@pytest.mark.parametrize(
    ("name", "optimizer", "options"),
    [
        ("sgd", optim.SGD, {}),
        ("SGD", optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        ("sgd", optim.SGD, {"momentum": 0.9, "dampening": 0.5}),
        ("adam", optim.Adam, {}),
        ("adam", optim.Adam, {"betas": (0.5, 0.6), "eps": 0.1, "amsgrad": True}),
        ("adamw", optim.AdamW, {}),
        ("adamw", optim.AdamW, {"weight_decay": 0.5}),
        ("rmsprop", optim.RMSprop, {}),
        ("rmsprop", optim.RMSprop, {"alpha": 0.5, "momentum": 0.5, "centered": True}),
        ("lamb", LAMB, {"betas": (0.5, 0.6), "weight_decay": 0.1}),
    ],
)
def test_each_optimiser_gives_the_losses_of_torch_to_the_bit(model, name, optimizer, options):
    losses, trained = train_in_torch(perceptron(), BATCHES, optimizer, lr=0.05, **options)
    settings = dict(options)
    settings.update(zip(("beta1", "beta2"), settings.pop("betas", ())))
    assert run(ferrule.Trainer(model, optimizer=name, learning_rate=0.05, **settings)) == losses
    assert_predicts_like(model, trained)


LABELS = [(x, np.array([0, 1, 1, -100, 0, 1])) for x, _ in BATCHES]
PROBABILITIES = [(x, torch.tensor(y).softmax(1).numpy()) for x, y in BATCHES]


@pytest.mark.parametrize(
    ("name", "function", "options", "batches"),
    [
        ("mse", functional.mse_loss, {"reduction": "sum"}, BATCHES),
        ("l1", functional.l1_loss, {}, BATCHES),
        ("huber", functional.huber_loss, {"delta": 0.3}, BATCHES),
        ("cross_entropy", functional.cross_entropy, {"label_smoothing": 0.1}, LABELS),
        ("cross-entropy", functional.cross_entropy, {}, PROBABILITIES),
    ],
)
def test_each_loss_is_that_of_torch(model, name, function, options, batches):
    losses, _ = train_in_torch(perceptron(), batches, loss=functools.partial(function, **options))
    assert run(ferrule.Trainer(model, loss=name, **options), batches) == losses


@pytest.mark.parametrize("loss", [RootMeanSquare(), Quartic()])
def test_a_torchscript_loss_gives_a_number_or_terms_to_average(model, tmp_path, loss):
    losses, _ = train_in_torch(perceptron(), BATCHES, loss=lambda *pair: loss(*pair).mean())
    assert_close(run(ferrule.Trainer(model, loss=save(loss, tmp_path / "loss.pt"))), losses)


def test_any_real_kind_and_layout_trains_a_float32_model_with_dropout(load):
    module = perceptron(nn.Dropout(0.5)).float()
    module.insert(0, nn.Dropout(0.2))
    trainer = ferrule.Trainer(load(module), learning_rate=0.05)
    given = [(np.asfortranarray(x), np.repeat(y, 2, 0)[::-2]) for x, y in BATCHES]
    narrowed = [(x.astype("float32", "C"), y.astype("float32")) for x, y in given]
    assert_close(run(trainer, given), train_in_torch(module, narrowed, lr=0.05)[0], 1e-5)


def test_several_targets_add_their_weighted_losses(load):
    module, labels = TwoHeads(), np.array([0, 1, 2, 2, 1, 0], "int32")
    model = load(module)
    trainer = ferrule.Trainer(
        model, optimizer="adamw", loss="l1,cross_entropy", loss_weights=[2, 0.5]
    )
    optimizer = optim.AdamW(module.parameters())
    for x, y in BATCHES:
        lat, drag = y[:, :1], y[:, 1:]
        first, second = module(torch.tensor(x), torch.tensor(lat))
        expected = 2 * functional.l1_loss(first, torch.tensor(drag))
        expected += 0.5 * functional.cross_entropy(second, torch.tensor(labels).long())
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        assert_close(trainer.step({"lat": lat, "wind": x}, (drag, labels)), expected.item())


def test_a_potential_learns_from_the_forces_that_a_key_names(load):
    module = Potential()
    trainer = ferrule.Trainer(load(module), optimizer="sgd", learning_rate=0.1)
    optimizer = optim.SGD(module.parameters(), lr=0.1)
    for x, y in draw_batches(4, outputs=3):
        forces = module({"positions": torch.tensor(x)})["forces"]
        expected = functional.mse_loss(forces, torch.tensor(y))
        optimizer.zero_grad()
        expected.backward()
        optimizer.step()
        assert_close(trainer.step({"positions": x}, {"forces": y}), expected.item())


@pytest.mark.parametrize(
    ("settings", "scheduler"),
    [
        (dict(schedule="step", step_size=2), lambda o: lr_scheduler.StepLR(o, 2)),
        (
            dict(schedule="multistep", milestones=[1, 4], gamma=0.5),
            lambda o: lr_scheduler.MultiStepLR(o, [1, 4], 0.5),
        ),
        (dict(schedule="exponential", gamma=0.7), lambda o: lr_scheduler.ExponentialLR(o, 0.7)),
        (
            dict(schedule="cosine", total_steps=5, final_learning_rate=0.01),
            lambda o: lr_scheduler.CosineAnnealingLR(o, 5, 0.01),
        ),
        (dict(schedule="linear", total_steps=4), lambda o: lr_scheduler.LinearLR(o, 1, 0, 4)),
        (
            dict(schedule="exponential", gamma=0.5, warmup_steps=3),
            lambda o: lr_scheduler.LambdaLR(o, [1 / 3, 2 / 3, 1, 1, 0.5, 0.25, 0].__getitem__),
        ),
    ],
)
def test_each_schedule_is_that_of_torch(model, settings, scheduler):
    module = perceptron()
    optimizer = optim.SGD(module.parameters(), lr=0.1)
    schedule = scheduler(optimizer)
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1, **settings)
    for x, y in BATCHES:
        assert_close(trainer.get("learning_rate"), schedule.get_last_lr()[0])
        trainer.step(x, y)
        optimizer.zero_grad()
        functional.mse_loss(module(torch.tensor(x)), torch.tensor(y)).backward()
        optimizer.step()
        schedule.step()
    assert_predicts_like(model, module)


def test_gradients_accumulate_and_are_clipped_before_an_update(model):
    module = perceptron()
    optimizer = optim.SGD(module.parameters(), lr=0.5)
    trainer = ferrule.Trainer(
        model, optimizer="sgd", learning_rate=0.5, accumulate=3, clip_value=0.1, clip_norm=0.2
    )
    for number, (x, y) in enumerate(BATCHES, 1):
        loss = functional.mse_loss(module(torch.tensor(x)), torch.tensor(y))
        (loss / 3).backward()
        if number % 3 == 0:
            nn.utils.clip_grad_value_(module.parameters(), 0.1)
            assert nn.utils.clip_grad_norm_(module.parameters(), 0.2) > 0.2
            optimizer.step()
            optimizer.zero_grad()
        assert_close(trainer.step(x, y), loss.item())
        assert_predicts_like(model, module)
    assert (trainer.get("steps"), trainer.get("updates")) == (6, 2)


def test_the_learning_rate_can_be_set_during_a_run(model):
    trainer = ferrule.Trainer(model, learning_rate=1)
    trainer.set("learning_rate", 0.05)
    assert run(trainer) == train_in_torch(perceptron(), BATCHES, lr=0.05)[0]
    with pytest.raises(ferrule.Error, match='"momentum" cannot be set during a run'):
        trainer.set("momentum", 0.5)


def test_only_weights_that_were_saved_as_trainable_or_are_named_change(load):
    module = perceptron()
    named = ferrule.Trainer(load(module), parameters="2")
    module[0].requires_grad_(False)
    losses, _ = train_in_torch(module, BATCHES)
    assert run(ferrule.Trainer(load(module))) == run(named) == pytest.approx(losses, rel=1e-12)
    all_fixed = ferrule.Trainer(load(module.requires_grad_(False)))
    assert run(all_fixed) == pytest.approx(train_in_torch(perceptron(), BATCHES)[0], rel=1e-12)


def test_dropout_and_batch_norm_train_as_in_torch_and_stay_out_of_forward(load):
    module = perceptron(nn.BatchNorm1d(8), nn.Dropout(0.5))
    losses, trained = train_in_torch(module, BATCHES, optim.SGD, lr=0.05)
    model = load(module, engine="torch")
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.05)
    torch.manual_seed(7)
    hosts_stream = torch.get_rng_state()
    for (x, y), expected in zip(BATCHES, losses):
        assert trainer.step(x, y) == expected
        assert np.array_equal(model(PROBE), model(PROBE))
    assert torch.equal(torch.get_rng_state(), hosts_stream)
    assert_predicts_like(model, trained)
    assert run(ferrule.Trainer(load(module), optimizer="sgd", seed=1))[0] != losses[0]


class Root(nn.Module):
    def forward(self, x):
        return x.abs().sqrt()


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda x, y: (x * np.nan, y), "the loss is nan"),
        (lambda x, y: (x, y * np.inf), "the loss is inf"),
        (lambda x, y: (x * 0, y), 'the gradient of "0.weight" is not finite'),
        (lambda x, y: (x, y[:, :1]), r"target 1 has shape \(6, 1\), but .* calls for \(6, 2\)"),
        (lambda x, y: (x, y.T), "opposite order"),
        (lambda x, y: (x, y[:0]), r"target 1 has shape \(0, 2\)"),
        (lambda x, y: (x[:, :2], y), "the model failed"),
        (lambda x, y: (x[:0], y[:0]), "no samples"),
        (lambda x, y: (x, y.astype(int)), "target 1 is int64"),
        (lambda x, y: (x, (y, y)), "it got 2 targets, but has 1 results"),
        (lambda x, y: (x, {}), "no target"),
        (lambda x, y: (x, y.astype(str)), "dtype"),
    ],
)
def test_a_refused_step_changes_nothing(load, tmp_path, spoil, words):
    module = perceptron(Root(), nn.BatchNorm1d(8), nn.Dropout(0.5))
    module[0] = nn.Linear(3, 8, bias=False).double()
    trainer = ferrule.Trainer(load(module, engine="torch"), accumulate=2, clip_norm=1)
    run(trainer, BATCHES[:3])
    trainer.save(tmp_path / "before")
    with pytest.raises(ferrule.Error, match=words):
        trainer.step(*spoil(*BATCHES[3]))
    trainer.save(tmp_path / "after")
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


def test_labels_that_count_from_one_are_refused(model):
    with pytest.raises(ferrule.Error, match="holds the class 2, but classes count from 0 to 1"):
        ferrule.Trainer(model, loss="cross_entropy").step(PROBE, np.array([1, 2, 1, 2, 1]))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (dict(optimizer="adagrad"), 'no optimizer "adagrad". Use one of: "adam"'),
        (dict(loss="mes"), 'no loss "mes". Use one of "mse"'),
        (dict(loss=__file__), "is not TorchScript"),
        (dict(learningrate=1), 'Is it "learning_rate"'),
        (dict(learning_rate=-1), "learning_rate is -1, but it must be a number of at least 0"),
        (dict(learning_rate=float("nan")), "learning_rate is nan"),
        (dict(learning_rate="fast"), "learning_rate is 'fast'"),
        (dict(momentum=0.9), 'momentum does not apply to the optimizer "adam"'),
        (dict(gamma=0.9), 'gamma does not apply to the schedule "constant"'),
        (dict(delta=2), 'delta applies only to the loss "huber"'),
        (dict(schedule="cosine"), "needs total_steps"),
        (dict(optimizer="sgd", nesterov=True), "needs a momentum"),
        (dict(accumulate=1.5), "a whole number"),
        (dict(beta1=[0.9, 0.99]), "given twice"),
        (dict(parameters="encoder"), 'no parameter or layer "encoder"'),
        (dict(comm=0), "MPI has not been initialised"),
    ],
)
def test_bad_settings_are_refused(model, settings, words):
    with pytest.raises(ferrule.Error, match=words):
        ferrule.Trainer(model, **settings)


def test_a_model_that_was_saved_frozen_cannot_be_trained(tmp_path):
    torch.jit.save(torch.jit.freeze(torch.jit.script(perceptron().eval())), tmp_path / "frozen.pt")
    with pytest.raises(ferrule.Error, match="no parameters to train"):
        ferrule.Trainer(ferrule.load(tmp_path / "frozen.pt"))
