"""`ferrule.load`, and what it says of files that are no model."""

import hashlib
import pickle
import re
import sys
import zipfile

import numpy as np
import pytest
import torch

import ferrule
from ferrule import Status
from support.models import dense
from support.programs import run


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_a_model_is_callable_on_arrays_of_any_layout(small_models, engine):
    x = np.random.default_rng(0).normal(size=(6, 10)).astype("float32").T[::-2, ::2]
    with ferrule.load(small_models / "dense.pt", engine=engine) as net:
        y = net(x)
        assert net.engine == engine
    np.testing.assert_allclose(y, dense()(torch.tensor(x.copy())).detach(), atol=1e-5)
    with pytest.raises(ferrule.Error, match="null"):
        net(x)


def test_results_keep_their_structure(small_models):
    a, b = np.array([3.0]), np.array([4.0])
    assert ferrule.load(small_models / "swap.pt")(a, b=b) == (4, 3)
    assert ferrule.load(small_models / "keyed.pt")({"a": a, "b": b}) == {
        "sum": 7,
        "product": 12,
        "a": 3,
    }
    containers = ferrule.load(small_models / "containers.pt")
    assert containers((a, b), [a, b, b], a) == (-1, 11, 6, 3)
    assert containers(last=a, terms=[b], pair=(b, a)) == (1, 4, 6, 1)


def test_scalars_and_none_fill_parameters(small_models):
    net = ferrule.load(small_models / "options.pt")
    assert net(np.array([3.0]), None, 5, negate=True) == -15


def test_methods_metadata_and_provenance(small_models):
    path = small_models / "described.pt"
    net = ferrule.load(path)
    assert net.call("cube", np.array([2])) == 8
    assert net.metadata("units") == b"K/s"
    for part in (
        ferrule.__version__,
        hashlib.sha256(path.read_bytes()).hexdigest(),
        "engine=torch",
    ):
        assert part in net.provenance


def test_a_models_own_error_comes_first_in_the_message(small_models):
    with pytest.raises(ferrule.Error, match=r"raises.pt: .*ValueError: negative mass") as caught:
        ferrule.load(small_models / "raises.pt")(-np.ones(2))
    assert caught.value.status == Status.MODEL
    assert pickle.loads(pickle.dumps(caught.value)).status == Status.MODEL


def test_settings_come_from_the_environment_unless_given(small_models, monkeypatch):
    monkeypatch.setenv("FERRULE_ENGINE", "torch")
    assert ferrule.load(small_models / "dense.pt").engine == "torch"
    assert ferrule.load(small_models / "dense.pt", engine="auto").engine == "native"
    for name, value in (("FERRULE_DEVICE", "cuda:99"), ("FERRULE_THREADS", "two")):
        monkeypatch.setenv(name, value)
        with pytest.raises(ferrule.Error, match=value):
            ferrule.load(small_models / "dense.pt", threads=1 if "DEVICE" in name else None)
    assert ferrule.load(small_models / "dense.pt", device="cpu", threads=1).device == "cpu"


class CastsItself(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = dense()

    def forward(self, x):
        anomaly = x - 1e9
        return self.inner(anomaly.float())


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_inputs_are_not_narrowed_for_a_model_that_casts_them_itself(tmp_path, engine):
    torch.jit.script(CastsItself()).save(tmp_path / "net.pt")
    y = ferrule.load(tmp_path / "net.pt", engine=engine)(np.array([[1.0, 2, 3]]) + 1e9)
    assert y.tolist() == [[15, 0]]


class Gradient(torch.nn.Module):
    def forward(self, x):
        x.requires_grad_(True)
        (slope,) = torch.autograd.grad([(x**2).sum()], [x])
        assert slope is not None
        return slope


def test_a_model_can_differentiate_inside_a_hosts_no_grad(tmp_path):
    torch.jit.script(Gradient()).save(tmp_path / "net.pt")
    with torch.no_grad():
        assert ferrule.load(tmp_path / "net.pt")(np.array([3.0])) == 6


class BakedDevice(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.device = torch.device("cuda:1")

    def forward(self, x):
        return x.to(self.device).flip(0) + torch.ones(2, device=torch.device("cuda"))


def test_devices_baked_in_on_a_gpu_are_mapped_to_the_cpu(tmp_path):
    torch.jit.script(BakedDevice()).save(tmp_path / "net.pt")
    assert ferrule.load(tmp_path / "net.pt")(np.array([1.0, 2])).tolist() == [3, 2]


def test_a_model_saved_frozen_runs_and_freezes_again(tmp_path):
    torch.jit.freeze(torch.jit.script(dense().eval())).save(tmp_path / "net.pt")
    net = ferrule.load(tmp_path / "net.pt", engine="torch")
    net.freeze()
    assert net(np.array([[1.0, 2, 3]])).tolist() == [[15, 0]]


CUSTOM_OPERATOR = """
import torch
library = torch.library.Library("demo", "DEF")
library.define("triple(Tensor x) -> Tensor")
library.impl("triple", lambda x: 3 * x, "CPU")
"""


def test_a_custom_operator_is_named_until_it_is_preloaded(tmp_path):
    (tmp_path / "operators.py").write_text(CUSTOM_OPERATOR)
    save = "torch.jit.trace(lambda x: torch.ops.demo.triple(x), torch.ones(1)).save('net.pt')"
    run([sys.executable, "-c", CUSTOM_OPERATOR + save], cwd=tmp_path)
    with pytest.raises(ferrule.Error, match=r"demo::triple.*FERRULE_PRELOAD"):
        ferrule.load(tmp_path / "net.pt")
    with pytest.raises(ferrule.Error, match=r'"absent.so" could not be preloaded'):
        ferrule.load(tmp_path / "net.pt", preload="absent.so")
    for _ in range(2):
        net = ferrule.load(tmp_path / "net.pt", preload=f"json, {tmp_path / 'operators.py'}")
        assert net(np.array([2.0])) == 6


def _other_archive(path, model):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("notes.txt", "")


NO_MODELS = {
    "state dict": lambda path, model: torch.save(dense().state_dict(), path),
    "pickled module": lambda path, model: torch.save(dense(), path),
    "truncated": lambda path, model: path.write_bytes(model[: len(model) // 2]),
    "git lfs pull": lambda path, model: path.write_text(
        "version https://git-lfs.github.com/spec/v1"
    ),
    "is a directory": lambda path, model: path.mkdir(),
    "is empty": lambda path, model: path.touch(),
    "Python pickle": lambda path, model: path.write_bytes(pickle.dumps({})),
    "zip archive": _other_archive,
    "no known model format": lambda path, model: path.write_bytes(bytes(range(256))),
    "No such file": lambda path, model: None,
}


@pytest.mark.parametrize("words", NO_MODELS)
def test_each_kind_of_wrong_file_gets_its_own_message(small_models, tmp_path, words):
    path = tmp_path / "net.pt"
    NO_MODELS[words](path, (small_models / "dense.pt").read_bytes())
    with pytest.raises(ferrule.Error, match=f"^{re.escape(str(path))}: .*{words}") as caught:
        ferrule.load(path)
    assert caught.value.status == Status.FILE


def test_a_flipped_bit_in_the_weights_is_refused(small_models, tmp_path):
    content = (small_models / "dense.pt").read_bytes()
    weights = np.array([1, 2, 3], "float32").tobytes()
    (tmp_path / "net.pt").write_bytes(content.replace(weights, weights[:-1] + b"\x41"))
    with pytest.raises(ferrule.Error, match="corrupt"):
        ferrule.load(tmp_path / "net.pt")


class Described(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cutoff, self.levels, self.periodic, self.units = 4.5, 60, True, "eV"
        self.species, self.widths = ["H", "O"], [3, 8]
        self.layer = torch.nn.Linear(3, 2)

    def forward(self, x):
        return self.layer(x)


def test_an_attribute_comes_back_as_what_it_is(tmp_path):
    module = Described()
    torch.jit.script(module).save(str(tmp_path / "net.pt"))
    net = ferrule.load(tmp_path / "net.pt")
    for key in ("cutoff", "levels", "periodic", "units", "species"):
        found, expected = net.attribute(key), getattr(module, key)
        assert (found, type(found)) == (expected, type(expected))
    assert net.attribute("widths").tolist() == module.widths
    np.testing.assert_array_equal(net.attribute("layer.weight"), module.layer.weight.detach())
    with pytest.raises(ferrule.Error, match='no attribute "absent"'):
        net.attribute("absent")


def test_a_repeated_call_sees_new_values_and_gives_arrays_of_its_own(tmp_path):
    module = Described()
    torch.jit.script(module).save(str(tmp_path / "net.pt"))
    net, values = ferrule.load(tmp_path / "net.pt"), torch.randn(3, 4, 6)
    for layout in (lambda x: x[:, :3].contiguous(), lambda x: x[:, ::2], lambda x: x[:3, :4].T):
        found = [net(layout(x).numpy()) for x in values] + [net(x=layout(values[0]).numpy())]
        for y, x in zip(found, [*values, values[0]]):
            np.testing.assert_allclose(y, module(layout(x)).detach(), 1e-5, 1e-6)
