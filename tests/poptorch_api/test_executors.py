"""Batching, types, fixed shapes and the device's weights."""

import collections
import copy
import dataclasses
import json
import pickle
import re
import sys

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import ferrule
from ferrule import poptorch
from ferrule.poptorch import OutputMode
from support.poptorch_models import Lambda, Regression, batch, options
from support.programs import ROOT, run


@pytest.mark.parametrize(
    ("mode", "period", "kept"),
    [
        (OutputMode.Default, None, range(8)),
        (OutputMode.All, None, range(8)),
        (OutputMode.Final, None, [6, 7]),
        (OutputMode.EveryN, 2, [2, 3, 6, 7]),
    ],
)
def test_output_modes_keep_their_micro_batches(mode, period, kept):
    x = torch.randn(24, 2)
    model = Lambda(lambda x: (x - x.mean(0), x.sum()))
    rows, sums = poptorch.inferenceModel(model, options(4, 2).outputMode(mode, period))(x)
    parts = [x.chunk(8)[index] for index in kept]
    assert_close(rows, torch.cat([part - part.mean(0) for part in parts]))
    assert_close(sums, torch.stack([part.sum() for part in parts]))


def test_sum_gives_one_result_for_each_replica():
    x = torch.randn(24, 2)
    found = poptorch.inferenceModel(nn.Identity(), options(4, 2).outputMode(OutputMode.Sum))(x)
    assert_close(found, x.view(4, 6, 2).sum(0))


def test_a_lone_scalar_stays_a_scalar():
    final = options(4).outputMode(OutputMode.Final)
    assert poptorch.inferenceModel(Lambda(torch.sum), final)(torch.arange(8.0)).shape == ()
    assert poptorch.inferenceModel(Lambda(torch.neg))(torch.tensor(2.0)).tolist() == -2


@pytest.mark.parametrize("shape", [(7, 2), ()])
def test_the_batch_must_divide(shape):
    executor = poptorch.inferenceModel(nn.Identity(), options(2, 2))
    with pytest.raises(poptorch.Error, match="multiple of 4"):
        executor(torch.zeros(shape))
    assert not executor.isCompiled()


def test_types_narrow_in_and_out():
    model = Lambda(lambda x, i: (x - 1, i + 1, x.double(), i > 0))
    found = poptorch.inferenceModel(model)(torch.tensor([1 + 2**-40]).double(), torch.tensor([3]))
    assert [t.dtype for t in found] == [torch.float32, torch.int32, torch.float32, torch.bool]
    assert [t.item() for t in found] == [0, 4, 1, True]
    with pytest.raises(poptorch.Error, match="does not fit"):
        poptorch.inferenceModel(nn.Identity())(torch.tensor([2**40]))


def test_a_float64_model_runs_in_float32_and_stays_as_it_is():
    model, (x, _) = Regression().double(), batch(4)
    assert_close(poptorch.inferenceModel(model)(x.double()), model(x.double()).float())
    assert model.first.weight.dtype == torch.float64


def test_int32_labels_and_mixed_reals_work_as_on_an_ipu():
    weight, labels = torch.randn(3, 5).half(), torch.tensor([4, 0], dtype=torch.int32)
    model, x = Lambda(lambda x, y: nn.functional.cross_entropy(x @ weight, y)), torch.randn(2, 3)
    executor = poptorch.inferenceModel(model)
    for _ in range(2):
        expected = nn.functional.cross_entropy(x @ weight.float(), labels.long())
        assert_close(executor(x, labels), expected)


def test_compilation_fixes_shapes_types_and_constants():
    class Scaled(nn.Module):
        def forward(self, x, factor=2, offset=None):
            return x * factor

    executor, x = poptorch.inferenceModel(Scaled()), torch.ones(2)
    assert executor(x).tolist() == executor(factor=2, x=x).tolist() == [2, 2]
    for arguments in [(torch.ones(3),), (x.double(),), (x, 3), (x, 2, x), ([x],), ()]:
        with pytest.raises(poptorch.Error):
            executor(*arguments)
    executor.destroy()
    assert executor(torch.ones(1), 3).tolist() == [3]


def test_results_cannot_change_shape():
    with pytest.raises(poptorch.Error, match="shapes are fixed"):
        poptorch.inferenceModel(Lambda(lambda x: x[x > 0]), options(2))(torch.arange(4))


def test_nested_and_keyword_arguments_are_split():
    Pair = collections.namedtuple("Pair", "a b")

    @dataclasses.dataclass
    class Record:
        value: torch.Tensor

    class Nested(nn.Module):
        def forward(self, pair, *more, table, **rest):
            total = pair.a + pair.b[0] + more[0].value + table["k"] + rest["z"]
            return {"top": total.max(), "more": [Pair(total, None)]}

    x = torch.arange(4.0)
    found = poptorch.inferenceModel(Nested(), options(2))(
        Pair(x, [x]), Record(x), table={"k": x}, z=x
    )
    assert found["top"].tolist() == [5, 15]
    assert found["more"][0].a.tolist() == [0, 5, 10, 15]


def test_other_classes_need_a_parser():
    class Graph:
        def __init__(self, x):
            self.x = x

    class Parser(poptorch.ICustomArgParser):
        def yieldTensors(self, struct):
            yield struct.x

        def reconstruct(self, structure, tensor_iterator):
            return Graph(next(tensor_iterator))

    executor = poptorch.inferenceModel(Lambda(lambda graph: graph.x.sum()), options(2))
    with pytest.raises(poptorch.Error, match="registerCustomArgParser"):
        executor(Graph(torch.arange(4)))
    poptorch.registerCustomArgParser(Graph, Parser())
    assert executor(Graph(torch.arange(4))).tolist() == [1, 5]


def test_writing_to_an_input_reaches_the_caller_once():
    x, executor = torch.zeros(2), poptorch.inferenceModel(Lambda(lambda x: x.add_(1)), options(2))
    executor.compile(x)
    assert executor(x).tolist() == x.tolist() == [1, 1]


def test_the_device_has_its_own_weights():
    model, (x, _) = Regression(), batch(4)
    executor, original = poptorch.inferenceModel(model), copy.deepcopy(model)
    executor.compile(x)
    nn.init.zeros_(model.first.weight)
    assert_close(executor(x), original(x))
    executor.copyWeightsToDevice()
    assert_close(executor(x), model(x))
    executor.load_state_dict(original.state_dict())
    nn.init.zeros_(model.first.weight)
    assert_close(executor(x), original(x))
    executor.copyWeightsToHost()
    assert_close(executor.state_dict(), original.state_dict())
    assert executor.first is model.first and executor.model is model


def test_training_reaches_the_host_and_other_executors():
    model, (x, y) = Regression(), batch(4)
    training, inference = poptorch.trainingModel(model), poptorch.inferenceModel(model)
    before = inference(x)
    training(x, y)
    inference.copyWeightsToHost()
    assert not torch.equal(model(x), before)
    assert_close(inference(x), model(x))
    assert_close(pickle.loads(pickle.dumps(model))(x), model(x))
    assert all(weight.grad is None for weight in model.parameters())


def test_each_executor_keeps_the_mode_that_it_was_made_for():
    model, x = nn.Sequential(nn.Dropout(0.5)), torch.ones(64)
    executor = poptorch.inferenceModel(model.eval())
    model.train()
    assert executor(x).tolist() == [1] * 64 and model[0].training


class Counter(nn.Module):
    def __init__(self, assigns):
        super().__init__()
        self.assigns = assigns
        self.register_buffer("total", torch.zeros(1))

    def forward(self, x):
        if self.assigns:
            self.total = self.total + x
        else:
            self.total += x
        return self.total


@pytest.mark.parametrize("assigns", [False, True])
def test_each_replica_keeps_its_buffers_on_the_device(assigns):
    model, x = Counter(assigns), torch.tensor([1.0, 10, 2, 20])
    executor = poptorch.inferenceModel(model, options(2, 2).broadcastBuffers(False))
    executor.compile(x)
    assert [executor(x).tolist() for _ in range(2)] == [[1, 10, 3, 30], [4, 40, 6, 60]]
    assert model.total == 0
    executor.copyWeightsToHost()
    assert model.total == 6
    with pytest.raises(poptorch.Error, match=r"broadcastBuffers\(False\)"):
        poptorch.inferenceModel(model, options(2, 2))(x)


def test_named_buffers_can_be_copied_alone():
    model = Counter(False)
    executor = poptorch.inferenceModel(model, options().updatableNamedBuffers(["total"]))
    executor(torch.ones(1))
    model.total.fill_(7)
    executor.copyNamedBuffersToDevice()
    assert executor(torch.ones(1)) == 8


def test_attaching_and_detaching():
    x = torch.ones(1)
    on_demand = options().connectionType(poptorch.ConnectionType.OnDemand)
    executor = poptorch.inferenceModel(nn.Identity(), on_demand)
    with pytest.raises(poptorch.Error, match="compiled"):
        executor.attachToDevice()
    executor.compile(x)
    assert executor.isCompiled() and not executor.isAttachedToDevice()
    executor(x)
    with pytest.raises(poptorch.Error, match="already"):
        executor.attachToDevice()
    executor.detachFromDevice()
    with pytest.raises(poptorch.Error, match="not attached"):
        executor.detachFromDevice()
    with pytest.raises(poptorch.Error, match="offline"):
        poptorch.inferenceModel(nn.Identity(), options().useOfflineIpuTarget())(x)


def test_a_seed_gives_the_model_its_own_generator():
    def draws(seed):
        executor = poptorch.inferenceModel(Lambda(torch.rand_like), options(2, 2).randomSeed(seed))
        first, state = executor(torch.ones(4)), executor.rng_state
        torch.rand(seed)
        second = executor(torch.ones(4))
        executor.rng_state = state
        assert torch.equal(executor(torch.ones(4)), second)
        return first.tolist() + second.tolist()

    assert draws(1) == draws(1) != draws(2) and len(set(draws(1))) == 8


def test_the_model_knows_that_an_executor_runs_it():
    model = Lambda(lambda x: x + poptorch.isRunningOnIpu())
    assert (poptorch.inferenceModel(model)(torch.zeros(1)), model(torch.zeros(1))) == (1, 0)


def test_a_script_module_runs():
    model, x = torch.jit.script(nn.Linear(3, 2)), torch.randn(4, 3)
    assert_close(poptorch.inferenceModel(model, options(2))(x), model(x))


def test_floating_point_exceptions():
    checked = options()
    checked.Precision.enableFloatingPointExceptions(True)
    executor = poptorch.inferenceModel(Lambda(lambda x: (1 / x).clamp(max=2)), checked)
    assert executor(torch.ones(1)) == 1
    with pytest.raises(poptorch.Error, match="floating-point exception"):
        executor(torch.zeros(1))


@pytest.mark.parametrize("device", ["cuda:99", "ipu"])
def test_a_missing_device_is_an_error(monkeypatch, device):
    monkeypatch.setenv("FERRULE_DEVICE", device)
    with pytest.raises(poptorch.Error) as caught:
        poptorch.inferenceModel(nn.Identity())
    assert pickle.loads(pickle.dumps(caught.value)).status == ferrule.Status.DEVICE


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda_trains_as_the_cpu_does(monkeypatch):
    model, (x, y) = Regression(), batch(8)
    twin = copy.deepcopy(model)
    expected = poptorch.trainingModel(twin, options(2, 2))(x, y)
    monkeypatch.setenv("FERRULE_DEVICE", "cuda")
    assert_close(poptorch.trainingModel(model, options(2, 2))(x, y), expected)
    assert_close(model.state_dict(), twin.state_dict())


def test_channels_write_to_the_trace_and_the_real_poptorch_stays_apart(tmp_path):
    code = """if True:
        import sys, types, ferrule
        assert "ferrule.poptorch" not in sys.modules
        import torch, ferrule.poptorch as poptorch
        assert "poptorch" not in sys.modules
        channel = poptorch.profiling.Channel("app")
        with channel.tracepoint("work"):
            poptorch.inferenceModel(torch.nn.ReLU())(torch.ones(1))
        owner = types.SimpleNamespace(twice=lambda x: 2 * x)
        assert channel.instrument(owner, "twice").twice(2) == 4
    """
    run([sys.executable, "-c", code], env={"FERRULE_PROFILE": tmp_path / "trace.json"})
    events = json.dumps(json.loads((tmp_path / "trace.json").read_text())["traceEvents"])
    assert all(word in events for word in ("app", "work", "twice", "modelExecution"))


def test_nothing_else_imports_it():
    package = ROOT / "pyruntime" / "ferrule"
    pattern = r"^\s*(from|import) .*\bpoptorch\b|[\"']ferrule\.poptorch[\"']\)"
    others = [path for path in package.rglob("*.py") if package / "poptorch" not in path.parents]
    assert others and not [path for path in others if re.search(pattern, path.read_text(), re.M)]
