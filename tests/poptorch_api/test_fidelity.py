"""Where PopTorch does something else than plain torch would suggest."""

import copy
import datetime
import io
import logging
import pickle

import pytest
import torch
from torch.nn.functional import one_hot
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


@pytest.mark.parametrize(
    "collate",
    [
        sum,
        lambda items: torch.tensor([items]),
        lambda items: [torch.tensor(item) for item in items],
        lambda items: {item: torch.ones(1) for item in items},
    ],
    ids=["numbers", "shapes", "members", "keys"],
)
def test_what_cannot_be_joined_is_an_error(collate):
    options = poptorch.Options().deviceIterations(2)
    loader = poptorch.DataLoader(
        options, [4, 5, 6], batch_sampler=[[0], [1, 2]], collate_fn=collate
    )
    with pytest.raises(poptorch.Error, match=r"collate_fn .* cannot be joined"):
        list(loader)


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


class Applies(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, end: poptorch.dynamic_slice(x, 0, end - 2, 2, 1), [1, 2]),
        (lambda x, end: poptorch.dynamic_update(x, x[:2], 0, end - 2, 2), [0, 0, 1, 3]),
        (lambda x, end: x.gather(0, end - 1), [2]),
    ],
)
def test_compile_needs_no_valid_index(function, expected):
    executor, x = poptorch.inferenceModel(Applies(function)), torch.arange(4.0)
    executor.compile(x, torch.tensor([50]))
    assert executor(x, torch.tensor([3])).tolist() == expected
    with pytest.raises(RuntimeError):
        executor(x, torch.tensor([50]))


def halving():
    """A model whose weight starts at 1, and an executor that halves it at each call."""
    model = Loss(1, 1, bias=False)
    torch.nn.init.ones_(model.weight)
    return model, poptorch.trainingModel(model, optimizer=torch.optim.SGD([model.weight], lr=0.25))


@pytest.mark.parametrize(
    ("between", "weight"),
    [
        (lambda model, executor, held: None, 0.5),
        (lambda model, executor, held: model.weight.item(), 0.125),
        (lambda model, executor, held: torch.nn.Parameter(model.weight), 0.125),
        (lambda model, executor, held: model.eval().train(), 0.5),
        (lambda model, executor, held: torch.sum(held[0]), 0.125),
        (lambda model, executor, held: list(model.parameters()), 0.125),
        (lambda model, executor, held: model.state_dict(), 0.125),
        (lambda model, executor, held: copy.deepcopy(model), 0.125),
        (lambda model, executor, held: pickle.dumps(model), 0.125),
        (lambda model, executor, held: poptorch.inferenceModel(model)(torch.ones(1)), 0.125),
        (lambda model, executor, held: executor.copyWeightsToHost(), 0.125),
        (lambda model, executor, held: model.weight.data.mul_(16), 2),
        (lambda model, executor, held: held[1].fill(3), 3),
    ],
)
def test_copying_to_the_device_undoes_the_training_that_was_not_read(between, weight):
    (model, executor), x = halving(), torch.ones(1)
    executor(x)
    held = model.weight, model.weight.detach().numpy()
    executor(x), executor(x)
    between(model, executor, held)
    executor.copyWeightsToDevice()
    assert type(model.weight) is torch.nn.Parameter and model.weight.item() == weight
    assert executor(x).item() == weight**2


@pytest.mark.parametrize(
    "use", [lambda t: t[0], lambda t: 1 - t, lambda t: torch.cat([t, t]), torch.nn.functional.relu]
)
@pytest.mark.parametrize("name", ["weight", "running_mean"])
def test_the_first_use_of_a_trained_tensor_is_like_any_other(name, use):
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2), Loss(2, 1))
    executor, tensor = poptorch.trainingModel(model), getattr(model[0], name)
    executor(torch.randn(4, 2))
    first = use(tensor)
    assert not executor.copyWeightsToHostIfNeeded()
    assert type(first) is torch.Tensor and torch.equal(first, use(tensor))


def test_a_model_that_was_just_trained_is_saved_as_a_plain_one():
    model, executor = halving()
    executor(torch.ones(1))
    saved = pickle.dumps(model)
    assert b"ferrule" not in saved and pickle.loads(saved).weight.item() == 0.5


def test_weights_need_copying_once_after_training():
    _, executor = halving()
    executor(torch.ones(1))
    assert [executor.copyWeightsToHostIfNeeded() for _ in range(2)] == [True, False]


def test_a_frozen_model_runs_in_training(tmp_path):
    model, x = Loss(2, 1).requires_grad_(False), torch.ones(1, 2)
    executor, expected = poptorch.trainingModel(model), model(x)
    executor.compileAndExport(tmp_path / "frozen.fpef", x)
    assert_close([executor(x), executor(x)], [expected, expected])
    assert_close(poptorch.load(tmp_path / "frozen.fpef")(x), expected)


@pytest.mark.parametrize(("iterations", "kept"), [(1, []), (5, [1, 3])])
def test_the_period_of_an_anchor_need_not_divide(iterations, kept):
    options = poptorch.Options().deviceIterations(iterations)
    options.anchorTensor("x", "input", poptorch.OutputMode.EveryN, 2)
    executor = poptorch.inferenceModel(torch.nn.ReLU(), options)
    executor(torch.arange(float(iterations)))
    assert executor.getAnchoredTensor("x").tolist() == kept


def test_the_optimiser_decides_the_mean_strategy():
    model = Loss(1, 1)
    combined, apart = (
        poptorch.optim.SGD(model.parameters(), 0.1, accum_type=torch.half, use_combined_accum=flag)
        for flag in (True, False)
    )
    executor = poptorch.trainingModel(model, optimizer=combined)
    executor.compile(torch.ones(1))
    assert executor.options.Training.meanAccumulationAndReplicationReductionStrategy.name == "Post"
    with pytest.raises(ValueError, match="compiled with Post"):
        executor.setOptimizer(apart)
    executor.destroy()
    executor.setOptimizer(apart)
    strategy = executor.options.Training.meanAccumulationAndReplicationReductionStrategy
    assert strategy.name == "Running"


def test_wrapping_again_needs_destroy(said):
    model = Loss(1, 1)
    poptorch.trainingModel(model).destroy()
    poptorch.trainingModel(model)
    model.destroy()
    poptorch.trainingModel(model)
    assert not said.getvalue()
    poptorch.trainingModel(model)
    assert "only one trainingModel" in said.getvalue()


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


def in_block(x):
    with poptorch.Block(ipu_id=0):
        return x + 1


def window(size):
    return Applies(lambda x: poptorch.dynamic_slice(x, 0, torch.tensor([0]), size, 1))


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
        (lambda: Applies(lambda x: in_block(x).sin().cos()), False, "{}", "Block has ended"),
        (lambda: torch.nn.Sequential(Applies(in_block), Applies(in_block)), False, "{}", ""),
        (lambda: window(4), False, "{}", "must divide"),
        (lambda: window(3), False, "{}", ""),
        (lambda: Applies(lambda x: one_hot(x.long())), False, "{}", "constant width"),
        (lambda: Applies(lambda x: one_hot(x.long(), 2)), False, "{}", ""),
    ],
)
def test_what_poptorch_refuses_warns_once(monkeypatch, said, make, trains, settings, rule):
    monkeypatch.setenv("POPTORCH_DEFAULT_OPTIONS", settings)
    executor = (poptorch.trainingModel if trains else poptorch.inferenceModel)(make())
    executor(torch.ones(6, 1)), executor(torch.ones(6, 1))
    assert said.getvalue().count("PopTorch would refuse") == bool(rule) and rule in said.getvalue()
