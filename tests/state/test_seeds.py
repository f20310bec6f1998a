"""Each model has a stream of random numbers of its own, which is part of its state."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._base.source import Source
from ferrule._cli import main
from ferrule._values import storage
from support.states import forward_into, gradients, saved

HERE = Path(__file__).parent
ZEROS = np.zeros(4, "float32")


class RedNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("noise", torch.zeros(4))

    def forward(self, x):
        self.noise.mul_(0.5).add_(torch.randn(4))
        return x + self.noise


class WhiteNoise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


def series(model, count=3):
    return [np.asarray(model(ZEROS)).tobytes() for _ in range(count)]


def in_torch(module, seed, count=3):
    torch.manual_seed(seed)
    return series(lambda x: module(torch.from_numpy(x)), count)


@pytest.fixture(params=["scripted", "white", "exported", "python", "popef"])
def path(request, tmp_path):
    if request.param == "python":
        return f"python:{__file__}:RedNoise"
    if request.param == "exported":
        torch.export.save(torch.export.export(RedNoise(), (torch.zeros(4),)), tmp_path / "net.pt2")
        return tmp_path / "net.pt2"
    if request.param == "popef":
        ferrule.export(RedNoise(), ZEROS, tmp_path / "net.fpef", seed=1)
        return tmp_path / "net.fpef"
    return saved(WhiteNoise() if request.param == "white" else RedNoise(), tmp_path / "net.pt")


@pytest.fixture
def red(tmp_path):
    return saved(RedNoise(), tmp_path / "red.pt")


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_members_differ_by_seed_and_disturb_neither_each_other_nor_python(path, engine):
    alone = series(ferrule.load(path, seed=7, engine=engine))
    shared = torch.get_rng_state()
    members = [ferrule.load(path, seed=seed, engine=engine) for seed in (7, 0, -7, 7 + 2**32)]
    together = list(zip(*([series(member, 1)[0] for member in members] for _ in range(3))))
    assert list(together[0]) == alone
    assert len({draw for each in together for draw in each}) == 12
    assert torch.equal(torch.get_rng_state(), shared)


@pytest.mark.parametrize("seed", [7, None])
def test_a_restart_and_a_reset_continue_with_the_same_bits(path, seed, tmp_path):
    model = ferrule.load(path, seed=seed)
    start = series(model)
    model.save_state(tmp_path / "state")
    expected = series(model)
    for restarted in (model, ferrule.load(path), ferrule.load(path, seed=8)):
        restarted.restore_state(tmp_path / "state")
        assert series(restarted) == expected
        assert restarted._info("seed") == model._info("seed")
    model.reset_state()
    assert series(model) == start


def test_neither_a_refused_call_nor_a_gradient_draws(path):
    model = ferrule.load(path, seed=7)
    first = series(model, 1)
    with pytest.raises(ferrule.Error):
        forward_into(model, [np.zeros(5, "float32")], ZEROS)
    assert gradients(model, [ZEROS], [ZEROS + 1])[0].tolist() == [1] * 4
    assert first + series(model, 2) == series(ferrule.load(path, seed=7))


def test_the_torch_engine_draws_what_torch_would(red):
    assert series(ferrule.load(red, seed=7, engine="torch")) == in_torch(RedNoise(), 7)


class Narrow(nn.Module):
    def forward(self, x):
        return torch.randn(4) + x @ torch.eye(4)


def test_trying_another_real_kind_draws_nothing(tmp_path):
    model = ferrule.load(saved(Narrow(), tmp_path / "net.pt"), seed=7, engine="torch")
    assert series(lambda x: model(x.astype(float))) == in_torch(Narrow(), 7)


def test_without_a_seed_each_load_differs_and_provenance_has_the_one_to_repeat_it(red):
    first, second = ferrule.load(red), ferrule.load(red)
    seed = int(re.search(r" seed=(\d+)", first.provenance)[1])
    assert series(ferrule.load(red, seed=seed)) == series(first) != series(second)


def test_a_model_that_draws_nothing_shows_only_a_given_seed(small_models):
    assert "seed=" not in ferrule.load(small_models / "dense.pt").provenance
    assert ferrule.load(small_models / "dense.pt", seed=-3).provenance.endswith(" seed=-3")


def test_the_environment_seeds_what_the_caller_does_not(red, monkeypatch):
    expected = [series(ferrule.load(red, seed=seed)) for seed in (7, 0)]
    monkeypatch.setenv("FERRULE_SEED", " 7 ")
    assert [series(ferrule.load(red)), series(ferrule.load(red, seed=0))] == expected
    for text in ("seven", "7.5", "7 8", "9" * 20):
        monkeypatch.setenv("FERRULE_SEED", text)
        with pytest.raises(ferrule.Error, match=f'FERRULE_SEED is "{text}"'):
            ferrule.load(red)


@pytest.mark.parametrize("seed", [1.5, "7", 2**63])
def test_a_seed_is_an_integer(red, seed):
    with pytest.raises(ferrule.Error, match="Use an integer"):
        ferrule.load(red, seed=seed)


def test_the_run_command_takes_a_seed(red, tmp_path):
    np.save(tmp_path / "x.npy", ZEROS)
    assert not main(["run", str(red), str(tmp_path / "x.npy"), "--seed=7", f"-o{tmp_path}/y.npz"])
    assert [np.load(tmp_path / "y.npz")["output"].tobytes()] == series(ferrule.load(red, seed=7), 1)


def with_numpy(x):
    return x + np.random.normal(size=4)


def test_a_seed_reaches_numpy_in_a_python_function():
    np.random.seed(7)
    expected, shared = series(with_numpy), np.random.get_state()[1:3]
    assert series(ferrule.load(f"python:{__file__}:with_numpy", seed=7)) == expected
    np.testing.assert_equal(np.random.get_state()[1:3], shared)


def test_onnx_runtime_is_seeded_but_its_generators_cannot_be_saved(tmp_path):
    onnx = pytest.importorskip("onnx")
    text = """<ir_version: 8, opset_import: ["": 17]>
        noise (float[4] x) => (float[4] y) { y = RandomNormalLike(x) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "net.onnx")
    first, again, other = (
        ferrule.load(tmp_path / "net.onnx", engine="onnx", seed=n) for n in (7, 7, 8)
    )
    assert series(first) == series(again) != series(other)
    with pytest.raises(ferrule.Error, match="cannot be saved"):
        first.save_state(tmp_path / "state")


def test_a_state_with_a_bad_or_unknown_entry_changes_nothing(red, tmp_path):
    model = ferrule.load(red, seed=7, engine="torch")
    first = series(model, 1)
    model.save_state(tmp_path / "state")
    _, good = storage.load(Source(str(tmp_path / "state")), "model state", 2)
    second = series(model, 1)
    broken = {"torch": {"cpu": torch.zeros(3, dtype=torch.uint8)}}
    for change in ({"generators": broken, "seed": 1}, {"later": 1}):
        storage.save(tmp_path / "state", "model state", 2, {**good, **change})
        with pytest.raises(ferrule.Error, match="does not fit"):
            model.restore_state(tmp_path / "state")
    assert first + second + series(model, 1) == in_torch(RedNoise(), 7)


def test_the_version_2_state_restores():
    """It was saved after one call with the seed 7."""
    model = ferrule.load(HERE / "version2.pt", engine="torch")
    model.restore_state(HERE / "version2.state")
    found, expected = (
        np.frombuffer(s[-1], "f4") for s in (series(model, 1), in_torch(RedNoise(), 7, 2))
    )
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert model.provenance.endswith(" seed=7")


def printed(done):
    return [np.array(line.split(), "float32").tobytes() for line in done.stdout.splitlines()]


def test_fortran_seeds_and_restarts_in_another_process(build, red, tmp_path):
    program, expected = build(HERE / "seeded.f90"), series(ferrule.load(red, seed=7), 4)
    assert printed(program.run(red, "start", cwd=tmp_path)) == expected[:2]
    assert printed(program.run(red, "restart", cwd=tmp_path)) == expected[2:]


def test_cpp_takes_a_seed_and_a_program_that_seeds_torch_repeats(build, red, tmp_path):
    (tmp_path / "seed.py").write_text("import torch\ntorch.manual_seed(3)\n")
    done = build(HERE / "seeded.cpp").run(red, env={"FERRULE_PRELOAD": tmp_path / "seed.py"})
    assert printed(done) == [series(ferrule.load(red, seed=seed), 1)[0] for seed in (0, 3)]


@pytest.mark.parametrize("engine", ["auto", "torch"])
def test_the_published_stochastic_lstm_restarts(shared_models, engine, tmp_path):
    folder = shared_models / "climsim_lstm"
    inputs = list(np.load(folder / "inputs.npz").values())
    model, restarted = (ferrule.load(folder / "model.pt", engine=engine, seed=n) for n in (0, None))
    first = model(*inputs)
    if engine == "torch":  # The stored result is torch's first after the seed 0.
        (expected,) = np.load(folder / "outputs.npz").values()
        assert (abs(first - expected) <= 1e-3 * abs(expected).max(0)).all()
    model(*inputs), model.save_state(tmp_path / "state")
    restarted.restore_state(tmp_path / "state")
    for _ in range(2):
        later = model(*inputs)
        np.testing.assert_equal(restarted(*inputs), later)
        assert not np.array_equal(later, first)
