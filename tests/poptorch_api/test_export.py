"""Files from `compileAndExport` and `save`: in the runtime, in Fortran, and loaded again."""

import copy
import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from ferrule import poptorch
from support.poptorch_models import Lambda, Regression, batch, options
from support.programs import ROOT


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.fpef"


def test_the_example_trains_a_surrogate_that_fortran_runs(build, tmp_path):
    folder = ROOT / "examples" / "poptorch"
    example = runpy.run_path(str(folder / "train.py"))
    executor = example["train_and_export"](tmp_path / "surrogate.fpef")
    done = build(folder / "simulation.f90").run(tmp_path / "surrogate.fpef")
    table = torch.from_numpy(np.loadtxt(done.stdout.splitlines())).float()
    before, rate = table[:, :2], table[:, 2:]
    rows = example["MICRO_BATCH"] * executor.options.device_iterations
    assert len(table) > rows and len(table) % rows
    padded = torch.cat([before, before])[: -(-len(table) // rows) * rows]
    assert_close(rate, torch.cat([executor(x) for x in padded.split(rows)])[: len(table)])
    assert_close(rate, example["tendency"](before), atol=0.1, rtol=0)


class Steered(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(3, 3)

    def forward(self, x):
        def iterate(x):
            return poptorch.for_loop(50, lambda y: torch.tanh(self.step(y)) + x, [x])

        return poptorch.cond(x.sum() > 0, iterate, [x], lambda: -2 * x, [])[0]


def test_control_flow_runs_both_ways_from_fortran(build, path):
    model, x = Steered(), torch.arange(1.0, 13).view(4, 3) / 8
    poptorch.inferenceModel(model).compileAndExport(path, torch.ones(4, 3))
    done = build(Path(__file__).with_name("both_ways.f90")).run(path)
    looped = x
    for _ in range(50):
        looped = torch.tanh(model.step(looped)) + x
    found = torch.from_numpy(np.loadtxt(done.stdout.splitlines())).float()
    assert_close(found, torch.cat([looped, 2 * x]))
    graph = poptorch._saving.Saved(path).module("cpu").graph
    kinds = ("prim::If", "prim::Loop", "aten::tanh")
    assert [len(graph.findAllNodes(kind)) for kind in kinds] == [1, 1, 1]


def test_a_loop_takes_any_batch(path):
    layer, x = nn.Linear(3, 3), torch.randn(11, 3)
    model = Lambda(lambda x: poptorch.for_loop(3, lambda y: layer(y).relu_(), [x])[0], layer=layer)
    poptorch.inferenceModel(model, options(2, 2)).compileAndExport(path, x[:8])
    assert_close(torch.from_numpy(ferrule.load(path)(x.numpy())), model(x))


def test_a_plain_network_runs_natively_in_an_ipus_types(path):
    model, (x, _) = Regression().double(), batch(13)
    poptorch.inferenceModel(model, options(2)).compileAndExport(path, x[:8].double())
    with ferrule.load(path) as net:
        assert_close(torch.from_numpy(net(x=x.numpy())), model(x.double()).float())
        assert net.engine == "native"


def test_nested_arguments_keep_their_names(path):
    class Nested(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 2)

        def forward(self, fields, state, scale=1.0):
            y = scale * self.table(fields["kind"]) + fields["wind.u"].data * state[1]
            if y.size(0) > 1:
                y = y.view(y.size(0), -1)
            return {"y": y, "more": [state[0] + 1, None]}

    fields = {"kind": torch.tensor([1, 4, 0, 2]), "wind.u": torch.randn(4, 2)}
    state, executor = (
        (torch.arange(4), torch.randn(4, 2)),
        poptorch.inferenceModel(Nested(), options(2)),
    )
    executor.compileAndExport(path, fields, state, scale=3.0)
    expected, loaded = executor(fields, state, 3.0), poptorch.load(path)
    arrays = {key: value.numpy() for key, value in fields.items()}
    found = ferrule.load(path)(arrays, state_0=state[0].numpy(), state_1=state[1].numpy())
    assert_close(torch.from_numpy(found["y"]), expected["y"])
    assert_close(torch.from_numpy(found["more_0"]), expected["more"][0])
    assert_close(loaded(fields, scale=3.0, state=state), expected)
    with pytest.raises(poptorch.Error, match="scale"):
        loaded(fields, state)


@pytest.mark.parametrize("assigns", [False, True])
def test_buffers_are_exported_as_state(path, assigns):
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(1))

        def forward(self, x):
            before = self.total.clone()
            if assigns:
                self.total = self.total + x
            else:
                poptorch.cond(x > 0, lambda: self.total.add_(x), [], lambda: x, [])
            return before

    executor, x = poptorch.inferenceModel(Total(), options(2)), torch.tensor([1.0, 2])
    executor(x)
    executor.save(path)
    net = ferrule.load(path)
    for run in (executor, poptorch.load(path), lambda x: net(x.numpy())):
        assert [run(x).tolist() for _ in range(2)] == [[3, 4], [6, 7]]


class Remembers(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Lambda(lambda x: x if x.sum() > 0 else -x), "poptorch.cond"),
        (Lambda(lambda x: x * x[0].item()), "poptorch.cond"),
        (Lambda(poptorch.CPU(lambda x: torch.from_numpy(np.sin(x.numpy())), "sin")), "numpy"),
        (Lambda(lambda x: poptorch.cond(x[0], torch.sum, [x], torch.neg, [x])), "two branches"),
        (Remembers(), "buffers"),
        (nn.Sequential(torch.jit.script(nn.Linear(2, 2))), "ferrule.export"),
    ],
)
def test_what_a_trace_would_get_wrong_is_refused(path, model, reason):
    with pytest.raises(poptorch.Error, match=reason):
        poptorch.inferenceModel(model).compileAndExport(path, torch.ones(2))
    assert not path.exists()


def test_training_resumes_from_a_file_without_unpickling(path, monkeypatch):
    model, (x, y) = Regression(nn.Sequential(nn.BatchNorm1d(5), nn.Dropout())), batch(16)
    optimizer = poptorch.optim.AdamW(model.parameters(), 0.05, loss_scaling=4.0)
    executor = poptorch.trainingModel(model, options(2, 1, 2).randomSeed(3), optimizer)
    executor(x, y)
    executor.save(path)
    monkeypatch.setattr(pickle, "loads", None)
    poptorch.load(path).save(path)
    loaded = poptorch.load(path)
    for _ in range(2):
        assert_close(loaded(x, y), executor(x, y))
    assert_close(loaded.state_dict(), model.state_dict())
    loaded.destroy()
    assert_close(loaded(x, y), executor(x, y))


def test_a_loss_that_is_not_returned_still_trains_after_loading(path):
    w = nn.Parameter(torch.ones(1))
    model = Lambda(lambda x: 2 * poptorch.identity_loss(w * x, "sum"), w=w)
    poptorch.trainingModel(model).compileAndExport(path, torch.ones(1))
    loaded = poptorch.load(path)
    assert loaded(torch.ones(1)) == 2
    assert_close(loaded.w.detach(), torch.tensor([0.99]))


def test_the_original_module_comes_back_only_if_allowed(path):
    model, (x, _) = Regression().eval(), batch(4)
    poptorch.inferenceModel(model, options(2).useOfflineIpuTarget()).compileAndExport(path, x)
    stand_in = poptorch.load(path, lambda edited: edited.useIpuId(1))
    original = poptorch.load(path, allow_pickle=True)
    assert isinstance(original.model, Regression) and not isinstance(stand_in.model, Regression)
    assert (stand_in.options.ipu_id, stand_in.options.device_iterations) == (1, 2)
    for run in (stand_in, original, stand_in.model, copy.deepcopy(stand_in.model)):
        assert_close(run(x), model(x))
    with pytest.raises(poptorch.Error, match="deviceIterations"):
        poptorch.load(path, lambda edited: edited.deviceIterations(4))


def test_load_executable_runs_the_file_with_the_models_weights(path):
    (x, _), other = batch(4), Regression(nn.ReLU())
    poptorch.inferenceModel(Regression()).compileAndExport(path, x, export_model=False)
    with pytest.raises(poptorch.Error, match="export_model=False"):
        poptorch.load(path)
    nn.init.ones_(other.last.bias)
    executor = poptorch.inferenceModel(other)
    executor.loadExecutable(path)
    assert executor.isCompiled()
    assert_close(executor(x), other.last(other.first(x).tanh()))
    with pytest.raises(poptorch.Error, match="shape"):
        executor(x[:2])
    for wrong in (poptorch.inferenceModel(nn.Linear(3, 2)), poptorch.trainingModel(other)):
        with pytest.raises(poptorch.Error):
            wrong.loadExecutable(path)


def test_other_files_are_refused(path):
    with pytest.raises(poptorch.Error):
        poptorch.load(path)
    ferrule.export(nn.Linear(3, 2), torch.zeros(2, 3), path)
    path.with_suffix(".pkl").write_bytes(pickle.dumps([]))
    for other in (path, path.with_suffix(".pkl")):
        with pytest.raises(poptorch.Error, match="not written by"):
            poptorch.load(other)


def test_it_is_not_taken_for_graphcores_poptorch(path):
    with pytest.raises(ferrule.Error, match="needs PopTorch"):
        ferrule.export(nn.Linear(3, 2), torch.zeros(2, 3), path, target="ipu")


class Placed(Regression):
    def forward(self, x):
        poptorch.Block.useAutoId()
        with poptorch.Block(ipu_id=0), poptorch.NameScope("front"):
            x = poptorch.set_available_memory(self.first(x), 0.25)
        with poptorch.MultiConv().planType(poptorch.MultiConvPlanType.Serial):
            x = poptorch.BlockFunction("middle", 1)(self.middle)(x)
        return self.last(x)


def phased(kind):
    strategy = kind([poptorch.Stage("0"), poptorch.Stage("middle")], ["end"])
    strategy.phase(0).ipus(0, 6)
    return strategy.useSeparateBackwardPhase()


@pytest.mark.parametrize(
    ("strategy", "ipus", "total"),
    [
        (poptorch.PipelinedExecution(), [0, 1, 2], 8),
        (poptorch.ShardedExecution(poptorch.AutoStage.AutoIncrement), [0, 1, 2], 8),
        (poptorch.PipelinedExecution("0", poptorch.Stage("middle", "end").ipu(1)), [0, 1, 1], 4),
        (phased(poptorch.SerialPhasedExecution), [0, 6, 2], 16),
        (phased(poptorch.ParallelPhasedExecution), [0, 6, 2], 16),
    ],
)
def test_placement_is_recorded_and_changes_nothing(path, strategy, ipus, total):
    model, (x, _) = Placed(), batch(4)
    poptorch.BeginBlock(model.last, "end", 2)
    settings = options(1, 2).setExecutionStrategy(strategy).autoRoundNumIPUs().modelName("placed")
    settings.TensorLocations.setWeightLocation(
        poptorch.TensorLocationSettings().useOnChipStorage(False)
    )
    executor = poptorch.inferenceModel(model, settings)
    executor.compileAndExport(path, x)
    assert_close(executor(x), Regression()(x))
    with ferrule.load(path, engine="torch", name="placed") as net:
        keys = ("blocks", "strategy", "annotations", "TensorLocations")
        blocks, used, notes, locations = (json.loads(net.metadata(f"poptorch.{k}")) for k in keys)
        assert int(net.metadata("numIpus")) == total
    assert {name: place["ipu"] for name, place in blocks.items()} == dict(
        zip(["0", "middle", "end"], ipus)
    )
    assert used["type"] == type(strategy).__name__
    assert [note["type"] for note in notes] == ["NameScope", "set_available_memory", "MultiConv"]
    assert locations == {"location_weight": {"on_chip": False}}


def test_blocks_must_fit_the_strategy():
    model, (x, _) = Placed(), batch(4)
    poptorch.BeginBlock(model.last, "end")
    with pytest.raises(poptorch.Error, match="already"):
        poptorch.BeginBlock(model.last)
    settings = options().setExecutionStrategy(poptorch.ShardedExecution("0", "middle"))
    with pytest.raises(poptorch.Error, match='"end" is in no stage'):
        poptorch.inferenceModel(model, settings)(x)
    poptorch.removeBlocks(model)
    assert_close(poptorch.inferenceModel(model, settings)(x), model(x))
