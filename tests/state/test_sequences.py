"""Random sequences of operations on one model, beside the same sequence in plain torch."""

import contextlib
import copy
import random

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from support.states import assign_parameter, forward_into, gradients, saved

SEED, LEARNING_RATE = 5, 1e-3


class Column(nn.Module):
    """Its methods set things. Its forward may keep state of two kinds, and may draw noise."""

    remembers: torch.jit.Final[bool]
    draws: torch.jit.Final[bool]

    def __init__(self, remembers=False, draws=False):
        super().__init__()
        with torch.random.fork_rng():
            torch.manual_seed(0)
            self.layer = nn.Linear(3, 3).double()
        self.register_buffer("scale", torch.ones(3, dtype=torch.float64))
        self.register_buffer("memory", torch.zeros(3, dtype=torch.float64))
        self.register_buffer("calls", torch.zeros((), dtype=torch.float64))
        self.dt, self.remembers, self.draws = 1.0, remembers, draws

    def forward(self, x):
        y = torch.tanh(self.layer(x)) * self.scale * self.dt + 0.1 * x
        if self.draws:
            y = y * (1 + 0.1 * torch.randn(3, dtype=torch.float64))
        if self.remembers:
            self.calls.add_(1)
            y = y + self.memory / self.calls.clone()
            self.memory = y.mean(0)
        return y

    @torch.jit.export
    def set_dt(self, dt: float):
        self.dt = dt
        assert dt > 0
        return self.scale

    @torch.jit.export
    def set_scale(self, scale):
        self.scale.copy_(scale)
        assert bool(scale.min() > 0)
        return self.scale


def remembering():
    return Column(remembers=True, draws=True)


class Pair:
    """A Ferrule model, and what plain torch makes of the same operations."""

    def __init__(self, load, module, folder, choices):
        self.load, self.module, self.folder, self.choices = load, module, folder, choices
        self.model, self.trainer = load(), None
        self.stream = torch.Generator().manual_seed(SEED).get_state()
        self.training_stream = torch.Generator().manual_seed(0).get_state()
        self.start, self.saves = self.state(), []
        self.output = np.empty((2, 3))

    def state(self):
        names = ("dt", "scale", "memory", "calls", "layer")
        return copy.deepcopy({name: getattr(self.module, name) for name in names}), self.stream

    def go_to(self, state):
        attributes, self.stream = copy.deepcopy(state)
        for name, value in attributes.items():
            setattr(self.module, name, value)

    @contextlib.contextmanager
    def drawing(self, stream="stream"):
        with torch.random.fork_rng():
            torch.set_rng_state(getattr(self, stream))
            yield
            setattr(self, stream, torch.get_rng_state())
        self.module.memory = self.module.memory.detach()

    def numbers(self, *shape):
        return np.random.default_rng(self.choices.randrange(10**6)).uniform(0.5, 2, shape)

    def compare(self, found, x):
        with self.drawing(), torch.no_grad():
            np.testing.assert_allclose(found, self.module(torch.tensor(x)), rtol=1e-9, atol=1e-12)

    def forward(self):
        x = self.numbers(self.choices.choice([1, 2, 7]), 3)
        self.compare(self.model(x), x)

    def forward_on_the_same_arrays(self):
        self.compare(forward_into(self.model, [self.output], SAME_INPUT)[0], SAME_INPUT)

    def refuse_shape(self):
        with pytest.raises(ferrule.Error):
            forward_into(self.model, [np.empty((2, 4))], self.numbers(2, 3))

    def refuse_input(self):
        with pytest.raises(ferrule.Error):
            self.model(self.numbers(2, 4))

    def refuse_overflow(self):
        with pytest.raises(ferrule.Error, match="overflows"):
            forward_into(self.model, [np.empty((2, 3), "float32")], 1e60 * self.numbers(2, 3))

    def set_dt(self):
        self.model.call("set_dt", dt := self.choices.choice([0.5, 2.0]))
        self.module.set_dt(dt)

    def set_scale(self):
        self.model.call("set_scale", scale := self.numbers(3))
        self.module.set_scale(torch.tensor(scale))

    def refuse_setting(self):
        method, value = self.choices.choice([("set_dt", -1.0), ("set_scale", -self.numbers(3))])
        with pytest.raises(ferrule.Error, match="AssertionError"):
            self.model.call(method, value)

    def save(self):
        self.saves.append((self.folder / f"{len(self.saves)}.state", self.state()))
        self.model.save_state(self.saves[-1][0])

    def restore(self):
        if self.saves:
            path, state = self.choices.choice(self.saves)
            self.model.restore_state(path)
            self.go_to(state)

    def restart(self):
        self.save()
        self.model, self.trainer = self.load(), None
        self.training_stream = torch.Generator().manual_seed(0).get_state()
        self.model.restore_state(self.saves[-1][0])

    def reset(self):
        self.model.reset_state()
        self.go_to(self.start)

    def freeze(self):
        self.model.freeze()

    def step(self, x, y):
        settings = {"optimizer": "sgd", "learning_rate": LEARNING_RATE}
        self.trainer = self.trainer or ferrule.Trainer(self.model, **settings)
        return self.trainer.step(x, y)

    def train(self):
        x, y = self.numbers(4, 3), self.numbers(4, 3)
        with self.drawing("training_stream"):
            loss = nn.functional.mse_loss(self.module(torch.tensor(x)), torch.tensor(y))
        self.module.zero_grad()
        loss.backward()
        torch.optim.SGD(self.module.parameters(), LEARNING_RATE).step()
        assert self.step(x, y) == pytest.approx(loss.item(), rel=1e-9)

    def refuse_training(self):
        with pytest.raises(ferrule.Error, match="not finite"):
            self.step(self.numbers(4, 3), np.full((4, 3), np.nan))

    def assign(self):
        bias = self.numbers(3)
        assign_parameter(self.model, "layer.bias", bias)
        self.module.layer.bias.data = torch.tensor(bias)

    def gradient(self):
        x, weights, before = self.numbers(2, 3), self.numbers(2, 3), self.state()
        leaf = torch.tensor(x, requires_grad=True)
        with self.drawing():
            (expected,) = torch.autograd.grad(self.module(leaf), leaf, torch.tensor(weights))
        self.go_to(before)
        np.testing.assert_allclose(gradients(self.model, [x], [weights])[0], expected, rtol=1e-9)


SAME_INPUT = np.ones((2, 3))
CALLS = [Pair.forward, Pair.forward_on_the_same_arrays]
METHODS = {Pair.set_dt, Pair.set_scale, Pair.refuse_setting}
OPERATIONS = [
    *(Pair.refuse_shape, Pair.refuse_input, Pair.refuse_overflow, Pair.refuse_training),
    *(Pair.set_dt, Pair.set_scale, Pair.refuse_setting, Pair.freeze, Pair.gradient),
    *(Pair.save, Pair.restore, Pair.restart, Pair.reset, Pair.train, Pair.assign),
]

#: The format, the engine, and the model. Only torch's own engine draws torch's own numbers.
CASES = [
    ("scripted", "auto", {}),
    ("scripted", "native", {}),
    ("scripted", "torch", {}),
    ("bundle", "auto", {}),
    ("scripted", "auto", {"remembers": True}),
    ("scripted", "torch", {"draws": True}),
    ("scripted", "torch", {"remembers": True, "draws": True}),
    ("python", "auto", {"remembers": True, "draws": True}),
    ("exported", "auto", {}),
    ("exported", "torch", {"draws": True}),
]


def write(form, module, folder):
    if form == "python":
        return f"python:{__file__}:remembering"
    if form == "exported":
        example, shapes = torch.ones(2, 3).double(), ({0: torch.export.Dim("rows")},)
        program = torch.export.export(module, (example,), dynamic_shapes=shapes)
        torch.export.save(program, folder / "net.pt2")
        return folder / "net.pt2"
    path = saved(module, folder / "net.pt")
    assert form != "bundle" or not main(["compile", str(path)])
    return path.with_suffix(".fpef") if form == "bundle" else path


def play(form, engine, kind, folder, seeds, length):
    path = write(form, Column(**kind), folder)
    lacking = set(METHODS if form == "exported" else ())
    lacking |= {Pair.gradient} if engine in ("native", "inductor") else set()
    operations = [operation for operation in OPERATIONS if operation not in lacking]

    def load():
        return ferrule.load(path, engine=engine, seed=SEED, threads=1)

    for seed in seeds:
        choices = random.Random(f"{form} {engine} {kind} {seed}")
        pair = Pair(load, Column(**kind), folder, choices)
        for _ in range(length):
            # Not a call after each: what is outdated must also survive other operations.
            for operation in [
                choices.choice(operations),
                *choices.sample(CALLS, choices.randrange(3)),
            ]:
                print(seed, operation.__name__)
                operation(pair)
        pair.forward()


@pytest.mark.parametrize(("form", "engine", "kind"), CASES, ids=str)
def test_a_few_sequences(form, engine, kind, tmp_path):
    play(form, engine, kind, tmp_path, range(2), 20)


@pytest.mark.slow
@pytest.mark.parametrize(("form", "engine", "kind"), CASES, ids=str)
def test_many_sequences(form, engine, kind, tmp_path):
    play(form, engine, kind, tmp_path, range(2, 42), 40)


@pytest.mark.slow
def test_sequences_on_compiled_code(tmp_path, monkeypatch):
    monkeypatch.setattr("ferrule._engines.inductor.engine.MOST_LIBRARIES", 20)
    play("scripted", "inductor", {}, tmp_path, range(2), 30)
