"""Whatever changes a model, the next call sees it. A refused call changes nothing."""

import subprocess
import sys
import threading
from typing import List

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from support.states import forward_into, gradients, saved

ONES = np.ones((2, 3), "float32")


class Tendency(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3, bias=False)
        nn.init.eye_(self.layer.weight)
        self.register_buffer("scale", torch.ones(3))
        self.dt = 1.0

    def forward(self, x):
        return self.layer(x) * self.scale * self.dt

    @torch.jit.export
    def set_scale(self, scale):
        self.scale.copy_(scale)
        return self.scale

    @torch.jit.export
    def set_dt(self, dt: float):
        self.dt = dt
        if dt < 0:
            raise ValueError("time runs forward")

    @torch.jit.export
    def double_weights(self):
        self.layer.weight.detach().mul_(2)


@pytest.fixture(
    params=[
        "auto",
        "native",
        "torch",
        "frozen",
        "bundle",
        pytest.param("inductor", marks=pytest.mark.slow),
    ]
)
def load(request, tmp_path):
    path, how = saved(Tendency(), tmp_path / "net.pt"), request.param
    if how == "bundle":
        assert not main(["compile", str(path)])
        path = path.with_suffix(".fpef")

    def load():
        model = ferrule.load(
            path, engine={"bundle": "auto", "frozen": "torch"}.get(how, how), threads=1
        )
        if how == "frozen":
            model.freeze()
        return model

    load.engine = {"auto": "native", "bundle": "native", "frozen": "torch"}.get(how, how)
    return load


def test_forward_sees_what_a_method_a_restore_or_a_reset_has_set(load, tmp_path):
    def factor(model):
        (y,) = forward_into(model, [output], ONES)
        assert model.engine == load.engine
        return np.unique(y).item()

    model, output = load(), np.empty_like(ONES)
    assert [factor(model), factor(model)] == [1, 1]
    model.call("set_scale", np.full(3, 2, "float32"))
    assert factor(model) == 2
    model.call("set_dt", 10.0)
    assert factor(model) == 20
    with pytest.raises(ferrule.Error, match="time runs forward"):
        model.call("set_dt", -1.0)
    assert factor(model) == 20
    model.call("double_weights")
    assert factor(model) == 40
    model.save_state(tmp_path / "state")
    restarted = load()
    assert factor(restarted) == 1
    restarted.restore_state(tmp_path / "state")
    assert factor(restarted) == 40
    model.reset_state()
    assert factor(model) == 1


def test_a_trainer_keeps_training_the_weights_that_a_reset_has_set(tmp_path):
    model = ferrule.load(saved(Tendency(), tmp_path / "net.pt"))
    trainer = ferrule.Trainer(model, optimizer="sgd", learning_rate=0.5)
    model.call("double_weights")
    model.reset_state()
    assert trainer.step(ONES, 0 * ONES) == 1
    np.testing.assert_allclose(model(ONES), 0, atol=1e-6)


class Accumulator(nn.Module):
    seen: List[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3, dtype=torch.float64))
        self.first = self.total[:1]
        self.calls, self.seen = 0, []

    def forward(self, x):
        self.total.add_(x)
        self.calls += 1
        self.seen.append(x)
        if bool(self.total.isnan().any()):
            raise ValueError("not a number")
        return self.total + self.first + 10 * self.calls + 100 * len(self.seen)


@pytest.fixture(params=["scripted", "python"])
def accumulator(request, tmp_path):
    if request.param == "scripted":
        return ferrule.load(saved(Accumulator(), tmp_path / "net.pt"))
    return ferrule.load(f"python:{__file__}:Accumulator")


@pytest.mark.parametrize(("bad", "size"), [(1e300, 3), (np.nan, 3), (1.0, 4)])
def test_a_refused_call_leaves_no_trace_however_many_good_ones_came_before(accumulator, bad, size):
    output = np.zeros(3, "float32")
    for count in (1, 2, 3):
        assert forward_into(accumulator, [output], np.ones(3))[0].tolist() == [112 * count] * 3
        with pytest.raises(ferrule.Error):
            forward_into(accumulator, [output if size == 3 else np.zeros(size)], np.full(3, bad))
        assert output[0] == 112 * count


def test_attributes_that_share_memory_still_do_after_a_gradient_and_a_restore(
    accumulator, tmp_path
):
    accumulator(np.ones(3))
    accumulator.save_state(tmp_path / "state")
    gradients(accumulator, [np.ones(3)], [np.ones(3)])
    assert accumulator(np.ones(3))[0] == 224
    accumulator.restore_state(tmp_path / "state")
    assert accumulator(np.ones(3))[0] == 224


class Leapfrog(nn.Module):
    """Its two levels are one tensor after some calls, and two after others."""

    def __init__(self):
        super().__init__()
        self.now, self.before = torch.zeros(1), torch.zeros(1)

    def forward(self, x):
        self.now.add_(x)
        change = self.now - self.before
        self.before = self.now if bool(x > 1) else self.now.clone()
        return change


@pytest.mark.parametrize("form", ["scripted", "python"])
def test_a_restore_knows_which_attributes_were_one_tensor(form, tmp_path):
    path = (
        saved(Leapfrog(), tmp_path / "net.pt")
        if form == "scripted"
        else f"python:{__file__}:Leapfrog"
    )
    model, one = ferrule.load(path, engine="torch"), np.ones(1, "float32")
    for x, other in ((2, 1), (1, 2)):
        plain = Leapfrog()
        plain(torch.tensor([float(x)]))
        model.reset_state(), model(x * one), model.save_state(tmp_path / "state")
        model(other * one), model.restore_state(tmp_path / "state")
        assert model(one) == plain(torch.ones(1)).item()


class Lazy(nn.Module):
    def __init__(self):
        super().__init__()
        self.memory, self.generator = np.zeros(1), np.random.default_rng(1)

    def forward(self, x):
        self.memory += self.generator.integers(1000)
        self.last = getattr(self, "last", 0) + x
        assert x > 0
        return self.last + self.memory[0]


def test_a_python_module_s_arrays_generators_and_new_attributes_are_state(tmp_path):
    first, second = (ferrule.load(f"python:{__file__}:Lazy") for _ in range(2))
    plain, one = Lazy(), np.ones(1)
    with pytest.raises(ferrule.Error):
        first(-one)
    assert first(one) == plain(torch.ones(1)).item()
    first.save_state(tmp_path / "state")
    second.restore_state(tmp_path / "state")
    assert first(one) == second(one) == plain(torch.ones(1)).item()


class Clock:
    def __init__(self):
        self.ticks = 0
        self.time = torch.zeros(1)

    def advance(self, dt: torch.Tensor):
        self.ticks += 1
        self.time.add_(dt)


class Timed(nn.Module):
    def __init__(self):
        super().__init__()
        self.clock = Clock()

    def forward(self, dt):
        self.clock.advance(dt)
        assert bool(dt > 0)
        return self.clock.time + 100 * self.clock.ticks


def test_state_inside_an_object_is_state_too(tmp_path):
    torch.jit.script(Clock)
    code = """
import ferrule, numpy, contextlib
model, one = ferrule.load("net.pt"), numpy.ones(1, "float32")
model(one), model.save_state("state"), model(one), model.restore_state("state")
with contextlib.suppress(ferrule.Error):
    model(-one)
assert model(one) == 202
"""
    saved(Timed(), tmp_path / "net.pt")
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)  # without the class


def test_calls_on_other_threads_see_a_setting_whole(tmp_path):
    model = ferrule.load(saved(Tendency(), tmp_path / "net.pt"))
    seen, is_done = set(), threading.Event()

    def watch():
        while not is_done.is_set():
            seen.add(tuple(model(ONES)[0]))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        for scale in range(2, 12):
            model.call("set_scale", np.full(3, scale, "float32"))
            assert model(ONES)[0, 0] == scale
    finally:
        is_done.set()
        thread.join()
    assert seen <= {(scale,) * 3 for scale in range(1, 12)}
