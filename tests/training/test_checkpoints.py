"""Checkpoints and exported models."""

import errno
import hashlib
import io
import os
import signal
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._base.source import Source
from ferrule._formats import bundle
from support.programs import run
from support.training import (
    PROBE,
    assert_close,
    assert_predicts_like,
    draw_batches,
    perceptron,
    save,
    train_in_torch,
)

BATCHES = draw_batches(10)


def steps(trainer, batches):
    return [trainer.step(x, y) for x, y in batches]


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adamw", "rmsprop", "lamb"])
def test_a_restored_run_continues_bit_for_bit(load, tmp_path, optimizer):
    def module(seed):
        return perceptron(nn.BatchNorm1d(8), nn.Dropout(0.3), seed=seed).float()

    first, second = load(module(0)), load(module(1))
    settings = dict(schedule="cosine", total_steps=6, accumulate=2, clip_norm=1, seed=3)
    momentum = {"momentum": 0.9} if optimizer in ("sgd", "rmsprop") else {}
    whole = ferrule.Trainer(first, optimizer=optimizer, learning_rate=0.05, **settings, **momentum)
    steps(whole, BATCHES[:5])
    whole.save(tmp_path / "run.ckpt")
    resumed = ferrule.Trainer(second, optimizer=optimizer)
    resumed.restore(tmp_path / "run.ckpt")
    assert resumed.get("steps") == 5
    assert np.array_equal(first(PROBE), second(PROBE))
    expected = steps(whole, BATCHES[5:])
    assert steps(resumed, BATCHES[5:]) == expected
    assert np.array_equal(first(PROBE), second(PROBE))
    whole.restore(tmp_path / "run.ckpt")
    assert steps(whole, BATCHES[5:]) == expected


def line():
    layer = nn.Linear(3, 2).double()
    nn.init.constant_(layer.weight, 0.5)
    nn.init.zeros_(layer.bias)
    return layer


def test_a_checkpoint_of_version_1_opens(load):
    """It was saved after two steps of Adam at 0.05 on `line`, with these batches."""
    batches = [(PROBE * n, PROBE[:, :2] + n) for n in range(1, 5)]
    trainer = ferrule.Trainer(load(line()))
    trainer.restore(Path(__file__).with_name("version1.ckpt"))
    assert_close(steps(trainer, batches[2:]), train_in_torch(line(), batches, lr=0.05)[0][2:])


def test_a_checkpoint_that_does_not_fit_is_refused_and_changes_nothing(load, tmp_path):
    def saved(name, module=None, **settings):
        ferrule.Trainer(load(module or perceptron(seed=1)), **settings).save(tmp_path / name)
        return (tmp_path / name).read_bytes()

    good = saved("good")
    saved("wider", perceptron(outputs=3))
    saved("sgd", optimizer="sgd")
    saved("part", parameters="2")
    (tmp_path / "short").write_bytes(good[:-20])
    (tmp_path / "flipped").write_bytes(good[:-30] + bytes([good[-30] ^ 1]) + good[-29:])
    torch.save({}, tmp_path / "pickle")
    trainer = ferrule.Trainer(load(perceptron()))
    first = steps(trainer, BATCHES[:2])
    for name, words in {
        "absent": "cannot be opened",
        "short": "truncated or corrupt",
        "flipped": "truncated or corrupt",
        "pickle": "is no training checkpoint",
        "wider": r'another model: "2.weight" is float64 \[3, 8\] in it',
        "sgd": 'saved with the optimizer "sgd"',
        "part": "same `parameters`",
    }.items():
        with pytest.raises(ferrule.Error, match=f"{name}: .*{words}"):
            trainer.restore(tmp_path / name)
    assert first + steps(trainer, BATCHES[2:]) == steps(
        ferrule.Trainer(load(perceptron())), BATCHES
    )


def test_a_full_disk_leaves_the_last_checkpoint_whole(load, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    trainer, path = ferrule.Trainer(load(perceptron(), engine="torch")), tmp_path / "run.ckpt"
    trainer.save(path)
    last = path.read_bytes()
    steps(trainer, BATCHES[:1])
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ferrule.Error, match="No space left on device"):
        trainer.save(path)
    assert path.read_bytes() == last
    assert list(tmp_path.glob("run.ckpt*")) == [path]


KILLED_WHILE_SAVING = """
import os, signal, sys
import ferrule
trainer = ferrule.Trainer(ferrule.load(sys.argv[1], engine="torch"))
os.fsync = lambda file: os.kill(os.getpid(), signal.SIGKILL)
trainer.save(sys.argv[2])
"""


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_checkpoint_whole(tmp_path):
    model, path = save(perceptron(), tmp_path / "net.pt"), tmp_path / "run.ckpt"
    trainer = ferrule.Trainer(ferrule.load(model))
    steps(trainer, BATCHES[:1])
    trainer.save(path)
    last = path.read_bytes()
    done = run([sys.executable, "-c", KILLED_WHILE_SAVING, model, path], check=False)
    assert done.returncode == -signal.SIGKILL
    assert len(list(tmp_path.glob("*.partial"))) == 1
    assert path.read_bytes() == last


def test_the_trained_model_is_exported_for_plain_torch_with_its_metadata(tmp_path):
    module = perceptron(nn.BatchNorm1d(8))
    module[0].requires_grad_(False)
    trainer = ferrule.Trainer(ferrule.load(save(module, tmp_path / "net.pt", units="K/s")))
    steps(trainer, BATCHES)
    trainer.export(tmp_path / "trained.pt")
    metadata = {"units": ""}
    exported = torch.jit.load(tmp_path / "trained.pt", _extra_files=metadata)
    assert metadata == {"units": b"K/s"}
    assert [weight.requires_grad for weight in exported.parameters()] == [False] * 2 + [True] * 4
    trained = train_in_torch(module, BATCHES)[1]
    assert_predicts_like(lambda x: exported(torch.tensor(x)).detach(), trained)


def test_the_trained_model_is_exported_as_a_bundle_also_straight_after_a_restore(tmp_path):
    path = save(perceptron(), tmp_path / "net.pt", units="K/s")
    trainer, later = (ferrule.Trainer(ferrule.load(path, engine="torch")) for _ in range(2))
    steps(trainer, BATCHES)
    trainer.save(tmp_path / "run.ckpt")
    later.restore(tmp_path / "run.ckpt")
    later.export(tmp_path / "trained.fpef")
    expected = train_in_torch(perceptron(), BATCHES)[1](torch.tensor(PROBE)).detach()
    exported = ferrule.load(tmp_path / "trained.fpef")
    assert exported._info("format") == "bundle"
    assert_close(exported(PROBE), expected, 1e-12)
    ferrule.Trainer(exported).export(tmp_path / "again.pt")
    again = ferrule.load(tmp_path / "again.pt")
    assert_close(again(PROBE), expected, 1e-6)
    assert exported.metadata("units") == again.metadata("units") == b"K/s"


@pytest.mark.parametrize("form", ["script", pytest.param("program", marks=pytest.mark.slow)])
def test_a_bundle_exports_itself_with_the_new_weights_in_its_original_too(
    form, tmp_path, compilations
):
    """Its two norms start with the same values, so that only their places tell them apart."""
    norms = nn.LayerNorm(64), nn.Tanh(), nn.LayerNorm(64)
    module = nn.Sequential(nn.Linear(3, 64), *norms, nn.Linear(64, 2)).double().eval()
    first, second = tmp_path / "net.fpef", tmp_path / "trained.fpef"
    given = torch.jit.script(module) if form == "script" else module
    ferrule.compile(given, PROBE, first, training=True, metadata={"units": "K/s"})
    compilations.clear()
    model = ferrule.load(first)
    trainer = ferrule.Trainer(model)
    steps(trainer, BATCHES)
    trainer.export(second)
    exported, trained = ferrule.load(second), train_in_torch(module, BATCHES)[1]
    assert np.array_equal(exported(PROBE), model(PROBE)) and not compilations
    assert_predicts_like(ferrule.load(second, engine="torch"), trained)
    assert_close(steps(ferrule.Trainer(exported), BATCHES), train_in_torch(trained, BATCHES)[0])
    original = bundle.original(Source(str(second))).read()
    assert zipfile.ZipFile(io.BytesIO(original)).testzip() is None
    assert exported._info("hash") == hashlib.sha256(original).hexdigest()
    assert exported.metadata("units") == b"K/s"


def test_an_attribute_of_a_bundle_is_what_has_been_learned(tmp_path):
    ferrule.compile(torch.jit.script(line()), PROBE, tmp_path / "net.fpef", training=True)
    model, expected = ferrule.load(tmp_path / "net.fpef"), train_in_torch(line(), BATCHES)[1]
    trainer = ferrule.Trainer(model)
    steps(trainer, BATCHES)
    trainer.export(tmp_path / "trained.fpef")
    for each in (model, ferrule.load(tmp_path / "trained.fpef")):
        assert_close(each.attribute("weight"), expected.weight.detach())
