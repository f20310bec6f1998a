"""State files, and the storage that they are written in."""

import math
from pathlib import Path
from typing import List

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import ferrule
from ferrule._base.source import Source
from ferrule._values import storage
from support.states import saved

HERE = Path(__file__).parent
ONE = np.ones(2, "float32")

numeric = st.sampled_from(list(map(np.dtype, "?efdDbBiq")))
some_arrays = arrays.arrays(numeric, arrays.array_shapes(min_dims=0, min_side=0))
plain = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
trees = st.recursive(
    plain | st.complex_numbers() | some_arrays | some_arrays.map(torch.tensor),
    lambda inner: (
        st.lists(inner)
        | st.lists(inner).map(tuple)
        | st.dictionaries(st.text() | st.integers(), inner)
    ),
    max_leaves=8,
)


def exactly(tree):
    if isinstance(tree, (np.ndarray, torch.Tensor)):
        return type(tree), str(tree.dtype), tuple(tree.shape), np.asarray(tree).tobytes()
    if isinstance(tree, (dict, list, tuple)):
        return type(tree), [exactly(m) for m in (tree.items() if isinstance(tree, dict) else tree)]
    return repr(tree)


@settings(max_examples=80)
@given(trees)
def test_a_tree_round_trips(tmp_path, tree):
    storage.save(tmp_path / "t", "test", 1, tree)
    assert exactly(storage.load(Source(str(tmp_path / "t")), "test", 2)) == exactly((1, tree))


def test_tensors_of_any_layout_and_type_round_trip(tmp_path):
    tree = [
        torch.arange(6.0).reshape(2, 3).t().bfloat16(),
        torch.ones(1).requires_grad_().expand(3),
    ]
    storage.save(tmp_path / "t", "test", 1, tree)
    assert all(map(torch.equal, storage.load(Source(str(tmp_path / "t")), "test", 1)[1], tree))


def test_storage_refuses_damage_other_kinds_and_objects(tmp_path):
    path = tmp_path / "t"
    storage.save(path, "test", 2, {"a": ONE, "b": math.pi})
    with pytest.raises(ferrule.Error, match="type object cannot be stored"):
        storage.save(path, "test", 2, [object()])
    for kind, newest, message in ("other", 2, "is a test file"), ("test", 1, "later release"):
        with pytest.raises(ferrule.Error, match=message):
            storage.load(Source(str(path)), kind, newest)
    data = path.read_bytes()
    for index, byte in enumerate(data):
        for damaged in data[:index], data[:index] + bytes([byte ^ 1]) + data[index + 1 :]:
            with pytest.raises(ferrule.Error, match=r"checksum|is no test file"):
                storage.load(Source("t", damaged), "test", 2)


class Remembers(torch.nn.Module):
    seen: List[torch.Tensor]

    def __init__(self, rate):
        super().__init__()
        self.register_buffer("total", torch.zeros(2))
        self.rate, self.calls, self.seen = rate, 0, []

    def forward(self, x):
        self.total += self.rate * x
        self.calls += 1
        self.seen.append(x)
        return self.total + 100 * self.calls + 1000 * len(self.seen)


def test_a_recurrent_model_restarts_and_resets(tmp_path):
    path = saved(Remembers(1.0), tmp_path / "m.pt")
    first, second = ferrule.load(path), ferrule.load(path)
    first(ONE), first(ONE)
    first.save_state(tmp_path / "state")
    second.restore_state(tmp_path / "state")
    assert first(ONE)[0] == second(ONE)[0] == 3303
    for model in (first, second, first):
        model.reset_state()
        assert model(ONE)[0] == 1101


def test_a_state_that_does_not_fit_changes_nothing(tmp_path):
    model = ferrule.load(saved(Remembers(1.0), tmp_path / "m.pt"))
    model(ONE)
    ferrule.load(saved(Remembers(2.0), tmp_path / "other.pt")).save_state(tmp_path / "other")
    model.save_state(tmp_path / "own")
    _, own = storage.load(Source(str(tmp_path / "own")), "model state", 2)
    changes = {
        "key": {"extra": 1},
        "type": {"calls": 9, "total": "text"},
    }
    for name, change in changes.items():
        storage.save(
            tmp_path / name, "model state", 2, {**own, "state": {**own["state"], **change}}
        )
    for name in ("other", "m.pt", "absent", *changes):
        with pytest.raises(ferrule.Error, match=name) as caught:
            model.restore_state(tmp_path / name)
        assert caught.value.status == ferrule.Status.FILE
    with pytest.raises(ferrule.Error, match="cannot be written"):
        model.save_state(tmp_path / "absent" / "state")
    assert model(ONE)[0] == 2202


def test_a_model_without_state_restarts_too(tmp_path):
    model = ferrule.load(saved(torch.nn.ReLU(), tmp_path / "m.pt"))
    model.save_state(tmp_path / "state")
    model.restore_state(tmp_path / "state")
    model.reset_state()
    assert model(-ONE).tolist() == [0, 0]


def test_the_version_1_state_restores():
    model = ferrule.load(HERE / "version1.fpef")
    model.restore_state(HERE / "version1.state")
    assert model(np.zeros((4, 3), "float32"))[:, 0].tolist() == [20, 20, 10, 10]
