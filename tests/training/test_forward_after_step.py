"""The next forward sees the new weights, and nothing else of the training."""

import ctypes
import gc
import runpy
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from ferrule._values.arrays import descriptor
from ferrule.capi import ffi, lib
from support.training import (
    PROBE,
    assert_close,
    assert_predicts_like,
    draw_batches,
    perceptron,
    save,
    train_in_torch,
)

BATCHES = draw_batches(4)


def alternate(model, module, engine):
    trainer = ferrule.Trainer(model, learning_rate=0.05)
    for count, (x, y) in enumerate(BATCHES, 1):
        trainer.step(x, y)
        assert_predicts_like(model, train_in_torch(module, BATCHES[:count], lr=0.05)[1])
        assert model.engine == engine
    return trainer


@pytest.mark.parametrize("engine", ["auto", "native"])
def test_the_native_engine_takes_new_weights_and_never_compiles_again(load, compilations, engine):
    module = perceptron(nn.BatchNorm1d(8, affine=False))
    module[0].bias.requires_grad_(False)
    model = load(module, engine=engine)
    compilations.clear()
    alternate(model, module, "native")
    assert compilations == ["step\nmse "]


def test_a_bundle_is_compiled_once_for_a_trainer(tmp_path, compilations):
    source, bundle = save(perceptron(), tmp_path / "net.pt"), tmp_path / "net.fpef"
    assert not main(["compile", str(source), "-o", str(bundle)])
    compilations.clear()
    alternate(ferrule.load(bundle), perceptron(), "native")
    assert sorted(compilations) == ["", "step\nmse "]


def test_a_frozen_model_sees_the_new_weights(load):
    model = load(perceptron(), engine="torch")
    model.freeze()
    trainer = alternate(model, perceptron(), "torch")
    model.freeze()
    before = model(PROBE)
    trainer.step(*BATCHES[0])
    assert not np.array_equal(model(PROBE), before)


@pytest.mark.slow
def test_the_inductor_engine_compiles_once_for_all_later_weights(load, monkeypatch):
    module = perceptron(nn.BatchNorm1d(8, affine=False), nn.Dropout(0.5))
    module[0].bias.requires_grad_(False)
    monkeypatch.setattr("ferrule._engines.inductor.engine.MOST_LIBRARIES", 1)
    alternate(load(module, engine="inductor"), module, "inductor")


def test_a_traced_model_trains(tmp_path):
    torch.jit.trace(perceptron(), torch.tensor(PROBE)).save(str(tmp_path / "traced.pt"))
    alternate(ferrule.load(tmp_path / "traced.pt"), perceptron(), "native")


def test_a_popef_model_trains_and_is_not_compiled_for_each_step(tmp_path, compilations):
    module, batches = perceptron().float(), [(np.float32(x), np.float32(y)) for x, y in BATCHES]
    ferrule.export(module, batches[0][0][:2], tmp_path / "net.fpef")
    losses, trained = train_in_torch(module, batches, lr=0.05)
    for engine in ("torch", "native"):
        model = ferrule.load(tmp_path / "net.fpef", engine=engine)
        compilations.clear()
        model.freeze()
        trainer = ferrule.Trainer(model, learning_rate=0.05)
        for (x, y), loss in zip(batches, losses):
            assert trainer.step(x, y) == pytest.approx(loss, rel=1e-5)
            found = model(x)
        assert_close(found, trained(torch.tensor(x)).detach(), 1e-5)
    assert len(compilations) == len(set(compilations))


@pytest.mark.parametrize(("asked", "engine"), [("auto", "native"), ("torch", "torch")])
def test_an_exported_program_trains(tmp_path, asked, engine):
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(perceptron(), (torch.tensor(PROBE),), dynamic_shapes=shapes)
    torch.export.save(program, tmp_path / "net.pt2")
    alternate(ferrule.load(tmp_path / "net.pt2", engine=asked), perceptron(), engine)


PYTHON_MODELS = """
from torch import nn
from support.training import perceptron

def module():
    made = perceptron(nn.BatchNorm1d(8, affine=False), nn.Dropout(0.5))
    made[0].bias.requires_grad_(False)
    return made

def function():
    return lambda x: x
"""


def test_a_python_module_trains_but_a_function_cannot(tmp_path):
    (tmp_path / "net.py").write_text(PYTHON_MODELS)
    module = runpy.run_path(str(tmp_path / "net.py"))["module"]()
    trainer = alternate(ferrule.load(f"python:{tmp_path}/net.py:module"), module, "torch")
    trainer.export(tmp_path / "net.pt")
    trained = train_in_torch(module, BATCHES, lr=0.05)[1]
    assert_predicts_like(ferrule.load(tmp_path / "net.pt", engine="torch"), trained)
    with pytest.raises(ferrule.Error, match="engine cannot be trained"):
        ferrule.Trainer(ferrule.load(f"python:{tmp_path}/net.py:function"))


def test_results_of_a_trained_model_keep_no_graph(load):
    model = load(perceptron(), engine="torch")
    ferrule.Trainer(model).step(*BATCHES[0])
    x, y, results = (
        ffi.new("ferrule_tensor *"),
        ffi.new("ferrule_tensor *"),
        ffi.new("ferrule_dict *"),
    )
    assert not lib.ferrule_tensor_borrow(descriptor(PROBE), 0, x)
    assert not lib.ferrule_dict_create(results)
    assert not lib.ferrule_model_call(model._handle[0], ffi.NULL, x, 1, [0], results[0])
    assert not lib.ferrule_dict_get(results[0], b"output", y)
    assert lib.ferrule_tensor_backward(y[0], [0], 0)
    assert b"this one is not" in ffi.string(lib.ferrule_error_message())
    assert not any([*map(lib.ferrule_tensor_release, (x, y)), lib.ferrule_dict_release(results)])


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = perceptron()
        self.register_buffer("memory", torch.zeros(2, dtype=torch.float64))

    def forward(self, x):
        y = self.layer(x) + self.memory
        self.memory = y.mean(0)
        return y


def test_a_step_advances_a_models_state_and_cuts_it_from_the_graph(load):
    module = Running()
    model = load(module)
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.1)
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1)
    for x, y in BATCHES:
        loss = nn.functional.mse_loss(module(torch.tensor(x)), torch.tensor(y))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        module.memory = module.memory.detach()
        assert_close(trainer.step(x, y), loss.item())
    assert_predicts_like(model, module)


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_other_threads_see_only_the_weights_between_two_steps(load, engine):
    module, batches = perceptron(nn.Dropout(0.5)), draw_batches(12)
    stages = (train_in_torch(module, batches[:n], lr=0.05)[1] for n in range(len(batches) + 1))
    allowed = np.array([stage(torch.tensor(PROBE)).detach().numpy() for stage in stages])
    model = load(module, engine=engine)
    trainer = ferrule.Trainer(model, learning_rate=0.05)
    seen, is_done = [], threading.Event()

    def predict():
        while not is_done.is_set():
            seen.append(model(PROBE))
        return True

    with ThreadPoolExecutor(2) as pool:
        readers = [pool.submit(predict) for _ in range(2)]
        try:
            for x, y in batches:
                trainer.step(x, y)
        finally:
            is_done.set()
        assert all(reader.result() for reader in readers)
    assert len(seen) > len(batches)
    assert max(np.abs(allowed - result).max((1, 2)).min() for result in seen) < 1e-10


def allocated_bytes():
    class Info(ctypes.Structure):
        _fields_ = (("fields", ctypes.c_size_t * 10),)

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    gc.collect()
    fields = mallinfo().fields
    return fields[4] + fields[7]


def test_a_loop_of_steps_and_forwards_does_not_grow(load):
    """A leak adds to every round. What other threads allocate or free meanwhile does not."""
    wide = nn.Sequential(nn.Linear(3, 128), nn.Linear(128, 128), nn.Linear(128, 2)).double()
    model = load(wide, engine="native")
    trainer, sizes, steps = ferrule.Trainer(model), [], 200
    for _ in range(6):
        for _ in range(steps):
            trainer.step(*BATCHES[0])
            model(PROBE)
        sizes.append(allocated_bytes())
    assert np.median(np.diff(sizes)) < 16 * steps  # No block of memory is so small.


def test_scratch_memory_does_not_grow_with_the_rows(load):
    """A thread keeps its scratch memory. The whole batch would need over 100 MB of it."""
    module = nn.Sequential(nn.Linear(3, 128), nn.Dropout(), nn.Tanh(), nn.Linear(128, 2)).double()
    trainer, sizes = ferrule.Trainer(load(module, engine="native")), []
    ((x, y),) = draw_batches(1, rows=60_000)
    for rows in (10_000, 60_000):
        trainer.step(x[:rows], y[:rows])
        trainer.backward(x[:rows], y[:rows])
        sizes.append(allocated_bytes())
    assert sizes[1] - sizes[0] < 4e6


def test_a_trainer_outlives_the_models_handle_and_the_model_its_trainer(load, tmp_path):
    trained = train_in_torch(perceptron(), BATCHES)[1]
    released, kept = load(perceptron()), load(perceptron())
    with ferrule.Trainer(released) as first, ferrule.Trainer(kept) as second:
        released.release()
        for x, y in BATCHES:
            assert first.step(x, y) == second.step(x, y)
        first.export(tmp_path / "trained.pt")
    assert_predicts_like(kept, trained)
    assert_predicts_like(ferrule.load(tmp_path / "trained.pt"), trained)
    with pytest.raises(ferrule.Error, match="trainer handle is null"):
        first.step(*BATCHES[0])
    with pytest.raises(ferrule.Error, match="model handle is null"):
        ferrule.Trainer(released)
