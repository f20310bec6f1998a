"""Where PopTorch does something else than plain torch would suggest."""

import copy
import datetime
import io
import logging
import pickle

import pytest
import torch
from torch.testing import assert_close

from ferrule import poptorch


@pytest.fixture
def said(monkeypatch):
    text, logger = io.StringIO(), logging.getLogger("ferrule.poptorch")
    monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(text)])
    level = logger.level
    logger.setLevel(logging.WARNING)
    yield text
    logger.setLevel(level)


class Loss(torch.nn.Linear):
    def forward(self, x):
        return poptorch.identity_loss(super().forward(x) ** 2, "sum")


def padded(items):
    return {"x": torch.tensor(items + [0] * (3 - len(items)))}


@pytest.mark.parametrize("workers", [0, 1])
def test_each_micro_batch_is_collated_by_itself(workers):
    loader = poptorch.DataLoader(
        poptorch.Options().deviceIterations(2),
        [4, 5, 6],
        batch_sampler=[[0], [1, 2]],
        collate_fn=padded,
        num_workers=workers,
    )
    assert [batch["x"].tolist() for batch in loader] == [[4, 0, 0, 5, 6, 0]]
    assert (len(loader.dataset), loader.dataset[1]) == (3, 5)
    loader.terminate()


def test_what_cannot_be_joined_is_collated_at_once(said):
    options = poptorch.Options().deviceIterations(2)
    loader = poptorch.DataLoader(options, [4, 5, 6], batch_sampler=[[0], [1, 2]], collate_fn=sum)
    assert list(loader) == [15] and "PopTorch would refuse" in said.getvalue()


def test_default_options_come_from_the_environment(monkeypatch):
    monkeypatch.setenv(
        "POPTORCH_DEFAULT_OPTIONS",
        '{"deviceIterations": 4, "outputMode": ["OutputMode.EveryN", 2], "logDir": "a.b",'
        '"Precision.enableFloatingPointExceptions": true}',
    )
    executor = poptorch.inferenceModel(torch.nn.ReLU())
    assert executor(torch.arange(4.0)).tolist() == [1, 3] and executor.options.log_dir == "a.b"
    for text in "[", "[1]", '{"deviceIteration": 2}', '{"deviceIterations": 0}':
        monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", text)
        with pytest.raises(poptorch.Error, match="POPTORCH_DEFAULT_OPTIONS"):
            poptorch.Options()


def test_moments_from_an_ipu_are_refused():
    optimizer = poptorch.optim.Adam(Loss(2, 1).parameters())
    optimizer.load_state_dict({**optimizer.state_dict(), "ipu_state": None})
    with pytest.raises(poptorch.Error, match="ipu_state"):
        optimizer.load_state_dict({**optimizer.state_dict(), "ipu_state": {"Accl1___bias": 1}})


def test_compile_takes_dummy_values():
    table = torch.nn.Embedding(3, 2)
    executor = poptorch.inferenceModel(table)
    executor.compile(torch.tensor([99]))
    assert_close(executor(torch.tensor([2])), table.weight[2:].detach())


def test_half_activations_stay_half():
    model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.Linear(3, 2))
    executor, x = poptorch.inferenceModel(model), torch.ones(1, 2, 3)
    for _ in range(2):
        assert_close(executor(x.half()), model(x).detach().half(), atol=3e-3, rtol=0)


def test_momentum_may_start_late():
    model, x = Loss(1, 1, bias=False), torch.ones(1, 1)
    twin = copy.deepcopy(model)
    optimizer = poptorch.optim.RMSprop(model.parameters(), lr=0.01, momentum=0.0)
    plain = torch.optim.RMSprop(twin.parameters(), lr=0.01)
    executor = poptorch.trainingModel(model, optimizer=optimizer)
    for momentum in 0.0, 0.5, 0.5:
        optimizer.param_groups[0]["momentum"] = plain.param_groups[0]["momentum"] = momentum
        executor.setOptimizer(optimizer)
        executor(x)
        plain.zero_grad()
        twin(x).backward()
        plain.step()
        plain.state[twin.weight].setdefault("momentum_buffer", torch.zeros(1, 1))
    assert_close(model.weight, twin.weight)


class Shift(torch.nn.Module):
    def forward(self, x, by=torch.tensor([1.0, 2.0])):  # noqa: B008
        return x + by


@pytest.mark.parametrize("first", [{}, {"by": torch.ones(2)}])
def test_a_tensor_default_is_an_input(first):
    executor, x = poptorch.inferenceModel(Shift()), torch.zeros(2)
    executor(x, **first)
    assert (executor(x).tolist(), executor(x, by=x + 5).tolist()) == ([1, 2], [5, 5])
    with pytest.raises(poptorch.Error, match="shape"):
        executor(x, by=torch.ones(1))


def test_hooks_time_and_destroy():
    model, events = Loss(1, 1), []
    executor = poptorch.trainingModel(model)
    with poptorch.registerPreCompileHook(lambda: events.append(executor.isCompiled())):
        handle = poptorch.registerPostCompileHook(lambda: events.append(executor.isCompiled()))
        executor(torch.ones(1, 1)), executor(torch.ones(1, 1))
        handle.remove()
    assert events == [False, True] and executor.compilationTime() > datetime.timedelta()
    assert b"ferrule" not in pickle.dumps(model)
    model.destroy()
    assert not executor.isCompiled()


def test_an_executor_shows_the_options_in_force():
    model, options = Loss(1, 1), poptorch.Options()
    options.replication_factor = 2
    optimizer = poptorch.optim.Adam(model.parameters(), accum_type=torch.half)
    shown = poptorch.trainingModel(model, options, optimizer).options
    assert (shown.replication_factor, shown.output_mode) == (2, poptorch.OutputMode.Final)
    assert shown.Training.meanAccumulationAndReplicationReductionStrategy.name == "Running"
    assert poptorch.inferenceModel(model, options).options.output_mode is poptorch.OutputMode.All
    with pytest.raises(AttributeError, match="frozen"):
        options.replication_factor = 4


def two_stages():
    return torch.nn.Sequential(torch.nn.ReLU(), poptorch.BeginBlock(Loss(1, 1), ipu_id=1))


def test_module_repr_shows_blocks():
    assert "(1): BeginBlock(user_id=None, ipu_id=1) Loss(" in poptorch.module_repr(two_stages())


class Counts(torch.nn.Module):
    def __init__(self, in_place=True):
        super().__init__()
        self.in_place = in_place
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls = self.calls.add_(1) if self.in_place else self.calls + 1
        return x


@pytest.mark.parametrize(
    ("make", "trains", "settings", "rule"),
    [
        (two_stages, False, "{}", "stages, 2,"),
        (two_stages, False, '{"deviceIterations": 2}', ""),
        (two_stages, True, '{"Training.gradientAccumulation": 2}', "stages, 3,"),
        (two_stages, True, '{"Training.gradientAccumulation": 3}', ""),
        (Counts, False, '{"replicationFactor": 2}', "broadcastBuffers(False)"),
        (Counts, False, '{"replicationFactor": 2, "broadcastBuffers": false}', ""),
        (Counts, False, '{"updatableNamedBuffers": [["cals"]]}', '"cals" is none'),
        (Counts, False, '{"updatableNamedBuffers": [["calls"]]}', ""),
        (lambda: Counts(in_place=False), False, "{}", "only in place"),
        (Shift, False, '{"deviceIterations": 2}', 'default of "by"'),
    ],
)
def test_what_poptorch_refuses_warns_once(monkeypatch, said, make, trains, settings, rule):
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", settings)
    executor = (poptorch.trainingModel if trains else poptorch.inferenceModel)(make())
    executor(torch.ones(6, 1)), executor(torch.ones(6, 1))
    assert said.getvalue().count("PopTorch would refuse") == bool(rule) and rule in said.getvalue()
