"""Options, and the table in docs/poptorch.md that says what each name does."""

import functools
import inspect
import json
import pickle
import re

import pytest
import torch
from torch.testing import assert_close

import ferrule
from ferrule import poptorch
from support.poptorch_models import Regression, batch, options
from support.programs import ROOT

DOCS = (ROOT / "docs" / "poptorch.md").read_text()
ROWS = re.findall(r"^\| (`.*?) \| (computed|recorded|refused) \|", DOCS, re.M)
TABLE = [(name, status) for names, status in ROWS for name in re.findall(r"`([\w.]+)`", names)]
GROUPS = ("Jit", "Precision", "Training", "Distributed", "TensorLocations", "_Popart")
LOCATION = poptorch.TensorLocationSettings().useReplicatedTensorSharding().minElementsForOffChip(2)

#: For each setter that is only recorded: arguments that differ from its default.
RECORDED = {
    "Options.appendToLocationExcludes": ["site-packages"],
    "Options.autoRoundNumIPUs": [],
    "Options.disableModuleNamescope": [],
    "Options.enableExecutableCaching": ["cache"],
    "Options.enableProfiling": ["profile"],
    "Options.enableStableNorm": [True],
    "Options.logCycleCount": [True],
    "Options.logDir": ["logs"],
    "Options.modelName": ["net"],
    "Options.relaxOptimizerAttributesChecks": [],
    "Options.setAvailableMemoryProportion": [{"IPU0": 0.2}],
    "Options.setExecutionStrategy": [poptorch.ShardedExecution()],
    "Options.showCompilationProgressBar": [False],
    "Options.syncPattern": [poptorch.SyncPattern.ReplicaAndLadder],
    "Options.useIpuId": [3],
    "Options.useIpuModel": [True],
    "Jit.traceModel": [True],
    "Precision.enableStochasticRounding": [True],
    "Precision.setPartialsType": [torch.half],
    "Training.setAutomaticLossScaling": [True],
    "Training.setConvolutionDithering": [True],
    "TensorLocations.numIOTiles": [32],
    "TensorLocations.setAccumulatorLocation": [LOCATION],
    "TensorLocations.setActivationLocation": [LOCATION],
    "TensorLocations.setOptimizerLocation": [LOCATION],
    "TensorLocations.setWeightLocation": [LOCATION],
    "_Popart.set": ["autoRecomputation", 3],
    "_Popart.setEngineOptions": [{"opt.useAutoloader": "true"}],
    "_Popart.setPatterns": [{"InPlace": False}],
}


def setter(settings, name):
    return functools.reduce(getattr, name.replace("Options.", "").split("."), settings)


def public_names():
    names = {name for name in poptorch.__all__ if not inspect.ismodule(getattr(poptorch, name))}
    for module in ("optim", "profiling"):
        names |= {f"{module}.{name}" for name in getattr(poptorch, module).__all__}
    owners = {group: type(getattr(options(), group)) for group in GROUPS}
    owners.update(Options=poptorch.Options, PoplarExecutor=poptorch.PoplarExecutor)
    for prefix, owner in owners.items():
        names |= {f"{prefix}.{name}" for name in vars(owner) if not name.startswith("_")}
    return names | {"replicaGrouping"}


def test_the_table_has_each_public_name_once():
    assert sorted(name for name, _ in TABLE) == sorted(public_names())


def test_the_table_covers_graphcores_index():
    index = ROOT.parent / "shared" / "reference" / "poptorch-api-index.txt"
    if not index.exists():
        pytest.skip(f"{index} is absent")
    listed = re.findall(r"(?:class|function):: (?:poptorch\.)?([\w.]+)", index.read_text())
    assert len(listed) > 60
    for name in listed:
        assert name in dict(TABLE) or f"`{name}`" in DOCS
        assert name == "replicaGrouping" or functools.reduce(getattr, name.split("."), poptorch)


def test_recorded_settings_are_in_the_file_and_change_no_result(tmp_path):
    prefixes = tuple(f"{group}." for group in ("Options", *GROUPS))
    assert {n for n, status in TABLE if status == "recorded" and n.startswith(prefixes)} == {
        *RECORDED
    }
    settings = options(2)
    for name, arguments in RECORDED.items():
        before = settings.toDict(), settings._execution_strategy
        setter(settings, name)(*arguments)
        assert before != (settings.toDict(), settings._execution_strategy), name
    model, twin, (x, y) = Regression(), Regression(), batch(4)
    executor = poptorch.trainingModel(model, settings)
    assert_close(executor(x, y), poptorch.trainingModel(twin, options(2))(x, y), atol=0, rtol=0)
    assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)
    executor.save(tmp_path / "net.fpef")
    assert poptorch.load(tmp_path / "net.fpef").options.toDict() == executor.options.toDict()
    assert (
        json.loads(ferrule.load(tmp_path / "net.fpef").metadata("poptorch.Options"))["ipu_id"] == 3
    )


@pytest.mark.parametrize("name", [name for name, status in TABLE if status == "refused"])
def test_refused_names_raise(name):
    owner, _, member = name.rpartition(".")
    owners = {
        "": poptorch,
        "Options": options(),
        "PoplarExecutor": poptorch.inferenceModel(Regression()),
    }
    with pytest.raises(poptorch.Error):
        getattr(owners[owner], member)(*[True] * (owner == "Options"))


@pytest.mark.parametrize(
    "name",
    [
        "Precision.enableStochasticRounding",
        "Precision.setPartialsType",
        "Training.setAutomaticLossScaling",
    ],
)
def test_settings_that_would_change_float16_results_are_refused_there(name):
    settings = options()
    setter(settings, name)(*RECORDED[name])
    with pytest.raises(poptorch.Error, match="float16"):
        poptorch.trainingModel(Regression().half(), settings)(*(t.half() for t in batch(2)))


@pytest.mark.parametrize(
    "misuse",
    [
        lambda o: o.deviceIterations(0),
        lambda o: o.replicationFactor(1.5),
        lambda o: o.outputMode("all"),
        lambda o: o.outputMode(poptorch.OutputMode.EveryN),
        lambda o: o.setAvailableMemoryProportion({"GPU0": 0.5}),
        lambda o: o.setAvailableMemoryProportion({"IPU0": 2}),
        lambda o: o.setExecutionStrategy(poptorch.PipelinedExecution("a", ["a", "b"])),
        lambda o: o.Training.accumulationAndReplicationReductionType(
            poptorch.ReductionType.NoReduction
        ),
        lambda o: o.Distributed.configureProcessId(2, 2),
        lambda o: o.Precision.setPartialsType(torch.int8),
        lambda o: o._Popart.set("syntheticDataMode", 2),
        lambda o: o._Popart.set("groupNormStridedChannelGrouping", True),
        lambda o: setattr(o, "device_iterations", 0),
        lambda o: poptorch.Phase("a").ipus(0, 1),
        lambda o: poptorch.Block(ipu_id=-1),
        lambda o: poptorch.setLogLevel("LOUD"),
        lambda o: poptorch.inferenceModel(Regression(), options(accumulation=2)),
        lambda o: poptorch.inferenceModel(
            Regression(), options(3).outputMode(poptorch.OutputMode.EveryN, 2)
        ),
    ],
)
def test_bad_settings_are_errors(misuse):
    with pytest.raises(poptorch.Error):
        misuse(poptorch.Options())


def test_wrapping_freezes_options_but_not_their_clones():
    settings = options(2)
    poptorch.inferenceModel(Regression(), settings)
    clone = settings.clone()
    for name, arguments in {**RECORDED, "Training.gradientAccumulation": [4]}.items():
        with pytest.raises(AttributeError, match="frozen"):
            setter(settings, name)(*arguments)
        setter(clone, name)(*arguments)
    assert settings.toDict() == options(2).toDict()
    assert pickle.loads(pickle.dumps(clone)).Training.gradient_accumulation == 4


def test_options_load_from_a_file_that_is_not_run(tmp_path):
    file = tmp_path / "options.conf"
    file.write_text(
        "deviceIterations(4)  # a comment\n\n"
        "outputMode(poptorch.OutputMode.EveryN, output_return_period=2)\n"
        "setExecutionStrategy(poptorch.ShardedExecution(poptorch.Stage('a').ipu(1)))\n"
        "Precision.setPartialsType(torch.half)\n"
    )
    loaded = poptorch.Options().loadFromFile(file)
    assert (loaded.device_iterations, loaded.output_return_period) == (4, 2)
    assert loaded._Popart.options["partialsTypeMatMuls"] == "half"
    for line in ("deviceIterations", "deviceIteration(4)", "randomSeed(torch.seed())", "a b"):
        file.write_text(f"\n{line}")
        with pytest.raises(poptorch.ConfigFileError, match="line 2"):
            poptorch.Options().loadFromFile(file)


def test_the_listings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for listing in re.findall(r"```python\n(.*?)```", DOCS, re.S):
        exec(listing, {})
    assert (tmp_path / "net.fpef").exists()
