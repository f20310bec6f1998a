"""The inductor engine, end to end. All of these tests share one compilation."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import ferrule
from ferrule._base.source import Source
from ferrule._engines.options import Options
from ferrule._model.loaded import LoadedModel
from support import dynamics
from support.programs import ROOT

RANKS = 3
STEPS = 50


@pytest.fixture(scope="module")
def first_run(build, tmp_path_factory):
    """Several ranks start at once on an empty cache, with a compiler that keeps a log."""
    folder = tmp_path_factory.mktemp("inductor")
    model, cache, compiler = folder / "potential.pt", folder / "cache", folder / "g++"
    torch.jit.script(dynamics.potential()).save(str(model))
    compiler.write_text(f'#!/bin/sh\necho "$@" >> {folder}/log\nexec c++ "$@"\n')
    compiler.chmod(0o755)
    program = build(dynamics.EXAMPLE / "md.f90", "-O2", *dynamics.MODULES)
    env = {"FERRULE_ENGINE": "inductor", "FERRULE_THREADS": 1, "FERRULE_CACHE": cache}
    stale = {"FERRULE_CXX": compiler, "PYTHONHOME": folder / "absent"}
    with ThreadPoolExecutor(RANKS) as pool:
        runs = list(
            pool.map(lambda _: program.run(model, STEPS, env={**env, **stale}), range(RANKS))
        )
    links = (folder / "log").read_text().count("model.so")
    return SimpleNamespace(
        model=model, cache=cache, program=program, env=env, runs=runs, links=links
    )


@pytest.fixture
def cache(first_run, tmp_path, monkeypatch):
    """A copy of the first run's cache, and no compiler: any compilation is an error."""
    shutil.copytree(first_run.cache, tmp_path / "cache")
    monkeypatch.setenv("FERRULE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("FERRULE_CXX", "no-such-compiler")
    return tmp_path / "cache"


@pytest.fixture
def model(first_run, cache):
    with ferrule.load(first_run.model, engine="inductor", threads=1) as loaded:
        yield loaded


def configuration(atoms, edges):
    random = np.random.default_rng(edges)
    return {
        "pos": random.random((atoms, 3)),
        "edge_index": random.integers(atoms, size=(2, edges)),
        "edge_cell_shift": np.ones((edges, 3)),
        "cell": 1.2 * np.eye(3),
        "atom_types": random.integers(2, size=atoms),
    }


def assert_as_in_torch(model, inputs):
    found = model(inputs)
    for key, expected in dynamics.reference(dynamics.potential(), inputs).items():
        np.testing.assert_allclose(found[key], expected, atol=1e-11 * np.abs(expected).max())


def test_ranks_that_start_together_compile_once_for_all_edge_counts(first_run):
    assert first_run.links == 1
    assert len({done.stdout for done in first_run.runs}) == 1
    assert not any(done.stderr for done in first_run.runs)
    assert len(set(dynamics.read_log(first_run.runs[0].stdout)[0]["edges"])) > 5


def test_a_trajectory_is_that_of_the_torch_engine(first_run):
    env = {"FERRULE_ENGINE": "torch", "FERRULE_THREADS": 1}
    plain = first_run.program.run(first_run.model, STEPS, env=env).stdout
    compiled = first_run.runs[0].stdout
    assert "Engine: torch" in plain and "Engine: inductor" in compiled
    for name, expected in dynamics.read_log(plain)[0].items():
        np.testing.assert_allclose(dynamics.read_log(compiled)[0][name], expected, atol=1e-9)


def test_any_number_of_atoms_and_edges_runs_without_compiling_again(model):
    for atoms, edges in [(5, 0), (7, 40), (2, 2), (3, 3), (300, 9000), (5, 1), (1, 4), (9, 0)]:
        assert_as_in_torch(model, configuration(atoms, edges))
    assert model.engine == "inductor"


def test_after_its_checks_a_call_runs_only_compiled_code(model, monkeypatch):
    from ferrule._engines.torch_base import TorchEngine

    model(configuration(5, 10)), model(configuration(5, 11))
    monkeypatch.delattr(TorchEngine, "_call")
    assert_as_in_torch(model, configuration(6, 12))


def test_threads_share_a_compiled_model(model):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: assert_as_in_torch(model, configuration(9, n)), range(20, 40)))


def test_torch_api_takes_the_engine_from_the_environment(first_run, build):
    host = build(ROOT / "tests/inductor/cp2k_host.f90")
    profile = {"FERRULE_CXX": "no-such-compiler", "FERRULE_PROFILE": 1}
    done = host.run(first_run.model, env={**first_run.env, **profile})
    dimer = {
        "pos": np.array([[0.0, 0, 0], [1, 1, 0]]),
        "edge_index": np.array([[0, 1], [1, 0]]),
        "edge_cell_shift": np.zeros((2, 3)),
        "cell": 9 * np.eye(3),
        "atom_types": np.array([0, 1]),
    }
    expected = dynamics.reference(dynamics.potential(), dimer)["atomic_energy"].sum()
    assert float(done.stdout) == pytest.approx(expected, rel=1e-12)
    assert "inductor" in done.stderr.replace(str(first_run.model), "")


def test_a_setting_names_the_results_for_callers_that_cannot(first_run, cache, monkeypatch):
    from ferrule._engines.inductor.store import Shelf

    jobs = []
    monkeypatch.setattr(Shelf, "compile", lambda shelf, job: jobs.append(job) or 1 / 0)
    monkeypatch.setenv("FERRULE_RESULTS", "forces, of_another_model,atomic_energy")
    with pytest.raises(ferrule.Error, match="ZeroDivision"):
        ferrule.load(first_run.model, engine="inductor", threads=1)(configuration(5, 10))
    assert [job.results for job in jobs] == [["atomic_energy", "forces"]]


@pytest.mark.parametrize(
    ("key", "index"), [("edge_index", -1), ("edge_index", 5), ("atom_types", 2)]
)
def test_an_index_out_of_range_is_an_error_and_the_model_goes_on(model, key, index):
    model(configuration(5, 10)), model(configuration(5, 11))
    inputs = configuration(5, 12)
    inputs[key].flat[3] = index
    with pytest.raises(ferrule.Error, match="out of range"):
        model(inputs)
    assert_as_in_torch(model, configuration(5, 12))


def test_inputs_that_do_not_fit_each_other_get_torchs_error_not_a_compilation(model):
    model(configuration(5, 10))
    with pytest.raises(ferrule.Error, match="the model failed"):
        model({**configuration(5, 10), "edge_cell_shift": np.ones((7, 3))})


@pytest.mark.parametrize("pattern", ["*.so", "*.manifest"])
def test_a_damaged_file_in_the_cache_is_never_loaded(model, cache, pattern):
    (path,) = cache.rglob(pattern)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ferrule.Error, match=r"no-such-compiler.*not on PATH"):
        model(configuration(5, 10))


def test_compiled_code_that_once_disagreed_with_torch_stays_refused(model, first_run, monkeypatch):
    from ferrule._engines.torch_base import TorchEngine

    def with_other_forces(*arguments, run=TorchEngine.run):
        results = run(*arguments)
        return {**results, "forces": results["forces"] * (1 + 1e-8)}

    def assert_refused(loaded, edges):
        with pytest.raises(ferrule.Error, match=r'disagrees with the torch engine: "forces"'):
            loaded(configuration(5, edges))

    model(configuration(5, 9))
    with monkeypatch.context() as patch:
        patch.setattr(TorchEngine, "run", with_other_forces)
        assert_refused(model, 10)
    for edges in (11, 12, 9, 10):
        assert_refused(model, edges)
    assert_refused(ferrule.load(first_run.model, engine="inductor", threads=1), 9)


def test_forces_that_are_only_rounding_noise_pass_the_check(model):
    steps = np.array([step for axis in np.eye(3) for step in (axis, -axis)])
    lattice = {
        "pos": np.full((2, 3), 0.1),
        "edge_index": np.array([[0] * 6 + [1] * 6, [1] * 6 + [0] * 6]),
        "edge_cell_shift": np.tile(steps, (2, 1)),
        "cell": 1.1 * np.eye(3) + 0.013,
        "atom_types": np.array([0, 1]),
    }
    assert np.abs(model(lattice)["forces"]).max() < 1e-12


def test_a_model_that_needs_ever_new_code_is_stopped(model, monkeypatch):
    from ferrule._engines.inductor import engine

    model(configuration(5, 10))
    monkeypatch.setattr(engine, "MOST_LIBRARIES", 1)
    with pytest.raises(ferrule.Error, match="needs yet other code"):
        model({**configuration(5, 10), "unused": np.zeros(2)})


class Branches(torch.nn.Module):
    def forward(self, x):
        if x.sum() > 0:
            return x + 1
        return x - 1


class Counts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("module", "reason"),
    [(Branches, r"control flow depends on .*test_engine.py:\d+"), (Counts, "keeps a state")],
)
def test_a_model_that_cannot_be_compiled_is_refused_with_the_reason(module, reason, tmp_path):
    torch.jit.script(module()).save(str(tmp_path / "model.pt"))
    model = ferrule.load(tmp_path / "model.pt", engine="inductor")
    for _ in range(2):
        with pytest.raises(ferrule.Error, match=rf'{reason}.*engine="torch"') as refusal:
            model(np.ones(3))
        assert refusal.value.status.name == "ENGINE"


def test_an_input_that_requires_gradients_is_refused(small_models):
    model = LoadedModel(Source(str(small_models / "dense.pt")), Options(engine="inductor"))
    with pytest.raises(ferrule.Error, match="an input requires gradients"):
        model.run("forward", [(None, torch.ones(2, 3, requires_grad=True))])
