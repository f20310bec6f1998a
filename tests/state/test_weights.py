"""Restarts, resets and refused calls cover weights, and all else that a Python module changes."""

import collections
import random
import re
import types

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._base.errors import Status
from ferrule._base.source import Source
from ferrule._values import storage
from ferrule._values.arrays import descriptor
from ferrule.capi import lib
from support.states import assign_parameter, saved

X = np.arange(8, dtype="float32").reshape(4, 2) / 4
ONE = np.ones(1, "float32")


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Tanh(), nn.Linear(3, 1)).eval()


@pytest.fixture(params=["scripted", "exported", "python", "bundle", "popef"])
def path(request, tmp_path):
    if request.param == "python":
        return f"python:{__file__}:network"
    if request.param == "scripted":
        return saved(network(), tmp_path / "net.pt")
    if request.param == "exported":
        torch.export.save(torch.export.export(network(), (torch.tensor(X),)), tmp_path / "net.pt2")
        return tmp_path / "net.pt2"
    write = ferrule.compile if request.param == "bundle" else ferrule.export
    write(torch.jit.script(network()), X, tmp_path / "net.fpef")
    return tmp_path / "net.fpef"


def test_a_restart_keeps_what_was_learned_and_a_reset_drops_it(path, tmp_path):
    model, restarted = ferrule.load(path), ferrule.load(path)
    loaded = model(X)
    model.save_state(tmp_path / "untrained")
    ferrule.Trainer(model, learning_rate=0.5).step(X, X[:, :1])
    trained = model(X)
    assert abs(trained - loaded).max() > 0.1
    model.save_state(tmp_path / "trained")
    restarted.restore_state(tmp_path / "trained")
    assert restarted(X).tobytes() == trained.tobytes()
    restarted.restore_state(tmp_path / "untrained")
    model.reset_state()
    assert restarted(X).tobytes() == model(X).tobytes() == loaded.tobytes()


def test_a_file_without_weights_leaves_them_as_they_are(tmp_path):
    model = ferrule.load(saved(network(), tmp_path / "net.pt"), engine="torch")
    model.save_state(tmp_path / "state")
    _, entries = storage.load(Source(str(tmp_path / "state")), "model state", 2)
    assert entries.pop("weights") == {}
    storage.save(tmp_path / "state", "model state", 2, entries)
    assign_parameter(model, "3.weight", np.zeros((1, 3), "float32"))
    model.restore_state(tmp_path / "state")
    assert (model(X) == network()[3].bias.item()).all()


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Parameter(torch.zeros(1), requires_grad=False)

    def add(self, x):
        self.total += x
        return self.total * 1

    def forward(self, x):
        total = self.add(x)
        if x > 100:
            raise ValueError("too large")
        return total


class ThroughData(Summing):
    def add(self, x):
        self.total.data += x
        return self.total * 1


class Rebinding(Summing):
    def add(self, x):
        self.total = nn.Parameter(torch.cat([self.total, x]), requires_grad=False)
        return self.total.sum(0, keepdim=True)


class InQueue(Summing):
    def __init__(self):
        super().__init__()
        self.past = collections.deque(maxlen=9)

    def add(self, x):
        self.past.append(x)
        return sum(self.past)


class InObject(Summing):
    def __init__(self):
        super().__init__()
        self.past = types.SimpleNamespace(total=torch.zeros(1), owner=self)

    def add(self, x):
        return self.past.total.add_(x) * 1


PAST = []


class InGlobal(Summing):
    def add(self, x):
        PAST.append(x)
        return sum(PAST)


def load(kind):
    return ferrule.load(f"python:{__file__}:{kind.__name__}")


@pytest.mark.parametrize("kind", [Summing, ThroughData, Rebinding, InQueue, InObject])
def test_a_refused_call_and_a_reset_undo_whatever_a_python_module_changes(kind):
    model = load(kind)
    for expected in (1, 2, 3):
        assert model(ONE) == expected
        with pytest.raises(ferrule.Error, match="too large"):
            model(ONE * 1000)
    model.reset_state()
    assert model(ONE) == 1


OUTSIDE = """
import numpy as np
total, past, field, table = 0, [], np.zeros(10**5), np.ones(10**5)
alias = past

def in_global(x):
    global total
    total = total + x
    return total

def in_list(x):
    past.append(x)
    return sum(alias)

def in_large_array(x):
    field[:] += x * table
    return field[:1]

def in_closure():
    held = 0
    def add(x):
        nonlocal held
        held = held + x
        return held
    return add

class in_object:
    def __init__(self):
        self.total = 0
    def predict(self, x):
        self.total = self.total + x
        return self.total

def in_class_of_module():
    import torch
    class Module(torch.nn.Module):
        total = 0
        def forward(self, x):
            type(self).total = self.total + x
            return self.total
    return Module()
"""


@pytest.mark.parametrize("name", re.findall(r"^(?:def|class) (in_\w+)", OUTSIDE, re.M))
def test_a_refused_call_is_undone_wherever_python_code_keeps_state(name, tmp_path):
    (tmp_path / "outside.py").write_text(OUTSIDE)
    model = ferrule.load(f"python:{tmp_path / 'outside.py'}:{name}")
    too_long = descriptor(np.zeros(2, "float32"))
    for expected in (1, 2, 3, 4):
        status = lib.ferrule_model_forward(model._handle[0], descriptor(ONE), 1, too_long, 1)
        assert status == Status.SHAPE
        assert model(ONE) == expected


@pytest.mark.parametrize("kind", [Summing, ThroughData, Rebinding])
def test_a_python_module_that_updates_a_parameter_restarts(kind, tmp_path):
    model, restarted = load(kind), load(kind)
    model(ONE), model.save_state(tmp_path / "state")
    restarted.restore_state(tmp_path / "state")
    assert restarted(ONE) == 2


@pytest.mark.parametrize("kind", [InQueue, InObject, InGlobal])
def test_state_that_no_file_can_hold_is_refused_by_name(kind, tmp_path):
    model = load(kind)
    model.save_state(tmp_path / "state")
    model(ONE)
    with pytest.raises(ferrule.Error, match=r'(?i)"past" has changed'):
        model.save_state(tmp_path / "state")


class OwnGenerator(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = random.Random(3)

    def forward(self, x):
        return x * self.generator.random()


def test_a_generator_of_python_restarts(tmp_path):
    model, restarted, plain = load(OwnGenerator), load(OwnGenerator), random.Random(3)
    model(ONE), model.save_state(tmp_path / "state"), plain.random()
    restarted.restore_state(tmp_path / "state")
    assert restarted(ONE) == np.float32(plain.random())


class FromNumpy(nn.Module):
    def forward(self, x):
        return x * np.random.normal()


def test_draws_from_numpy_are_saved_only_with_a_seed(tmp_path):
    path = f"python:{__file__}:FromNumpy"
    unseeded, seeded, restarted = ferrule.load(path), ferrule.load(path, seed=1), ferrule.load(path)
    unseeded(ONE), seeded(ONE), seeded.save_state(tmp_path / "state")
    with pytest.raises(ferrule.Error, match="Load it with a seed"):
        unseeded.save_state(tmp_path / "state")
    restarted.restore_state(tmp_path / "state")
    assert restarted(ONE) == seeded(ONE)


class Windowed(nn.Module):
    def __init__(self):
        super().__init__()
        self.field, self.window = torch.arange(4.0), torch.zeros(2)

    def forward(self, x):
        self.field.add_(x)
        seen = self.window.sum()
        self.window = self.field[1:3]
        return seen


class WindowsInList(nn.Module):
    def __init__(self):
        super().__init__()
        self.field, self.windows = torch.arange(4.0), [torch.zeros(2)]

    def forward(self, x):
        self.field.add_(x)
        seen = self.windows[0].sum()
        self.windows = [self.field[1:3]]
        return seen


@pytest.mark.parametrize("kind", [Windowed, WindowsInList])
@pytest.mark.parametrize("how", ["auto", "torch", "python"])
def test_a_view_of_another_attribute_restarts(how, kind, tmp_path):
    python = f"python:{__file__}:{kind.__name__}"
    path = python if how == "python" else saved(kind(), tmp_path / "m.pt")
    model, restarted = (ferrule.load(path, engine=how.replace("python", "auto")) for _ in range(2))
    plain = kind()
    expected = [plain(torch.ones(1)).item() for _ in range(3)]
    first = model(ONE)
    model.save_state(tmp_path / "state")
    restarted.restore_state(tmp_path / "state")
    assert [first, restarted(ONE), restarted(ONE)] == expected
    restarted.reset_state()
    assert [restarted(ONE) for _ in range(3)] == expected
