"""Training equals a plain torch loop over the same micro-batches."""

import copy
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close

from ferrule import poptorch
from ferrule.poptorch import CommGroupType, OutputMode, optim
from support.poptorch_models import Lambda, Regression, batch, options, train_plainly
from support.programs import ROOT, run


@pytest.mark.parametrize("reduction", ["Mean", "Running", "Sum"])
@pytest.mark.parametrize(("steps", "replicas", "accumulation"), [(1, 1, 1), (2, 2, 3), (3, 1, 2)])
def test_steps_replicas_and_accumulation(steps, replicas, accumulation, reduction):
    settings = options(steps, replicas, accumulation).outputMode(OutputMode.All)
    if reduction == "Sum":
        settings.Training.accumulationAndReplicationReductionType(poptorch.ReductionType.Sum)
    if reduction == "Running":
        running = poptorch.MeanReductionStrategy.Running
        settings.Training.setMeanAccumulationAndReplicationReductionStrategy(running)
    model, twin, per_step = Regression(), Regression(), replicas * accumulation
    x, y = batch(2 * steps * per_step)
    executor, plain = (
        poptorch.trainingModel(model, settings),
        torch.optim.SGD(twin.parameters(), 0.01),
    )
    executor.compile(x, y)
    for _ in range(2):
        expected = train_plainly(twin, plain, x, y, steps, per_step, reduction == "Sum" and 1)
        assert_close(executor(x, y)[0].reshape(-1), expected)
    assert_close(model.state_dict(), twin.state_dict())


def test_batch_norm_and_dropout_follow_the_plain_loop():
    model, twin = (Regression(nn.Sequential(nn.BatchNorm1d(5), nn.Dropout())) for _ in range(2))
    x, y = batch(16)
    loss, rows = poptorch.trainingModel(model, options(2, 1, 2).randomSeed(5))(x, y)
    expected = train_plainly(twin, torch.optim.SGD(twin.parameters(), 0.01), x, y, 2, 2)
    assert_close(loss, expected[-1])
    assert rows.shape == (4, 2) and not rows.requires_grad
    assert_close(model.state_dict(), twin.state_dict())


def step_of(function):
    """The gradient that one step of a model with this `forward` follows, at w = [1, 2]."""
    w = nn.Parameter(torch.tensor([1.0, 2.0]))
    model = Lambda(lambda t: function(w, t), w=w)
    with torch.no_grad():
        poptorch.trainingModel(model, optimizer=torch.optim.SGD([w], 1))(torch.zeros(2))
    return (torch.tensor([1.0, 2.0]) - w).tolist()


mse, l1, identity = functional.mse_loss, functional.l1_loss, poptorch.identity_loss


@pytest.mark.parametrize(
    ("function", "gradient"),
    [
        (lambda w, t: (mse(w, t), w.sum()), [1, 2]),
        (lambda w, t: {"y": w, "inner": [nn.L1Loss()(w, t)]}, [0.5, 0.5]),
        (lambda w, t: identity(mse(w, t) + 4 * l1(w, t), "none"), [3, 4]),
        (lambda w, t: identity(identity(w, "sum") ** 2, "mean"), [6, 6]),
        (lambda w, t: mse(w, t, reduction="none"), [2, 4]),
        (lambda w, t: mse(w, t).mul_(8), [1, 2]),
        (lambda w, t: (l1(w.detach(), t), mse(w, t)), [1, 2]),
        (lambda w, t: (l1(w, t), mse(w, t))[1], [1, 2]),
    ],
)
def test_the_final_loss_is_found(function, gradient):
    assert step_of(function) == gradient


def test_a_model_may_write_its_weights_into_its_input():
    w = nn.Parameter(torch.ones(1))
    model = Lambda(lambda x: identity(x.add_(w), "sum"), w=w)
    assert_close(poptorch.trainingModel(model, options(3))(torch.zeros(3)), torch.tensor(0.98))


def test_no_loss_or_several_are_errors():
    with pytest.raises(poptorch.Error, match="no loss"):
        step_of(lambda w, t: (w**2).sum())
    with pytest.raises(poptorch.Error, match="2 independent losses"):
        step_of(lambda w, t: mse(w, t) + l1(w, t))


def test_tied_frozen_and_unlisted_weights():
    def make():
        torch.manual_seed(0)
        model = Regression(nn.Sequential(nn.Linear(5, 5), nn.Linear(5, 5)))
        model.middle[1].weight = model.middle[0].weight
        model.first.bias.requires_grad_(False)
        groups = [
            {"params": model.middle.parameters(), "lr": 0.2},
            {"params": model.first.parameters()},
        ]
        return model, torch.optim.AdamW(groups, 0.05)

    (model, optimizer), (twin, plain), (x, y) = make(), make(), batch(8)
    poptorch.trainingModel(model, options(4), optimizer)(x, y)
    train_plainly(twin, plain, x, y, 4)
    assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize(
    ("name", "arguments", "extra"),
    [
        ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}, {"loss_scaling": 128.0}),
        ("SGD", {"momentum": 0.5}, {"use_combined_accum": True, "velocity_scaling": 4.0}),
        ("SGD", {}, {"max_grad_norm": 0.1}),
        ("Adam", {"betas": (0.8, 0.9), "weight_decay": 0.1}, {"loss_scaling": 64.0}),
        ("AdamW", {}, {"max_grad_norm": 0.2, "loss_scaling": 8.0}),
        ("RMSprop", {"momentum": 0.5, "centered": True}, {"accum_type": torch.float32}),
    ],
)
def test_optimisers_match_torch(name, arguments, extra):
    model, twin, (x, y) = Regression(), Regression(), batch(16)
    optimizer = getattr(optim, name)(model.parameters(), 0.02, **arguments, **extra)
    plain = getattr(torch.optim, name)(twin.parameters(), 0.02, **arguments)

    def clip():
        nn.utils.clip_grad_norm_(twin.parameters(), extra.get("max_grad_norm", 1e9))

    poptorch.trainingModel(model, options(4, 1, 2), optimizer)(x, y)
    train_plainly(twin, plain, x, y, 4, 2, before_step=clip)
    assert_close(model.state_dict(), twin.state_dict())
    assert_close(optimizer.state_dict()["state"], plain.state_dict()["state"])
    assert pickle.loads(pickle.dumps(optimizer)).loss_scaling == extra.get("loss_scaling", 1)


def lamb(w, g, correct=True, limit=65500):
    update = (g / g.abs() if correct else 0.1 * g / (0.001 * g * g).sqrt()) + 0.01 * w
    return w - 0.1 * min(w.norm(), limit) / update.norm() * update


@pytest.mark.parametrize(
    ("make", "closed_form"),
    [
        (lambda p: optim.LAMB(p, 0.1), lamb),
        (
            lambda p: optim.LAMB(p, 0.1, bias_correction=False, max_weight_norm=1),
            lambda w, g: lamb(w, g, False, 1),
        ),
        (
            lambda p: optim.AdamW(p, 0.1, bias_correction=False),
            lambda w, g: 0.999 * w - 0.01 * g / (0.001 * g * g).sqrt(),
        ),
        (
            lambda p: optim.RMSprop(p, 0.1, eps=0.5, use_tf_variant=True),
            lambda w, g: w - 0.1 * g / (0.99 + 0.01 * g * g + 0.5).sqrt(),
        ),
    ],
)
def test_the_first_step_of_what_torch_lacks(make, closed_form):
    start, gradient = torch.tensor([3.0, -4.0]), torch.tensor([0.5, 2.0])
    w = nn.Parameter(start.clone())
    model = Lambda(lambda g: identity(w * g, "sum"), w=w)
    poptorch.trainingModel(model, optimizer=make([w]))(gradient)
    assert_close(w.detach(), closed_form(start, gradient))


def test_half_precision_keeps_float32_moments_unless_told_otherwise():
    model, twin, (x, y) = Regression().half(), Regression(), batch(16)
    optimizer = optim.AdamW(model.parameters(), first_order_momentum_accum_type=torch.half)
    optimizer.loss_scaling = 256.0
    poptorch.trainingModel(model, options(4), optimizer)(x.half(), y.half())
    train_plainly(twin, torch.optim.AdamW(twin.parameters()), x, y, 4)
    assert_close(model.first.weight.float(), twin.first.weight, atol=1e-3, rtol=0)
    mean, square = (optimizer.state[model.first.weight][k] for k in ("exp_avg", "exp_avg_sq"))
    assert torch.equal(mean, mean.half().float()) and not torch.equal(square, square.half().float())


def test_new_hyperparameters_need_set_optimizer_and_moments_carry_on(recwarn):
    model, twin, (x, y) = Regression(), Regression(), batch(4)
    optimizer, plain = (torch.optim.SGD(m.parameters(), 0.1, 0.9) for m in (model, twin))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    executor = poptorch.trainingModel(model, optimizer=optimizer)
    for change, rate in [
        (lambda: None, 0.1),
        (schedule.step, 0.1),
        (lambda: executor.setOptimizer(optimizer), 0.05),
        (lambda: executor.setOptimizer(torch.optim.SGD(model.parameters(), 0.3, 0.9)), 0.3),
    ]:
        change()
        executor(x, y)
        plain.param_groups[0]["lr"] = rate
        train_plainly(twin, plain, x, y, 1)
        assert_close(model.state_dict(), twin.state_dict())
    assert not recwarn.list
    with pytest.raises(poptorch.Error, match="compiled for SGD"):
        executor.setOptimizer(torch.optim.Adam(model.parameters()))


def test_a_checkpoint_resumes_exactly():
    (x, y), model, twin = batch(4), Regression(), Regression()
    optimizer, resumed = optim.Adam(model.parameters(), 0.1), optim.Adam(twin.parameters(), 0.1)
    first, second = (
        poptorch.trainingModel(m, None, o) for m, o in [(model, optimizer), (twin, resumed)]
    )
    first(x, y)
    second.compile(x, y)
    second.load_state_dict(first.state_dict())
    resumed.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    first(x, y), second(x, y)
    assert_close(model.state_dict(), twin.state_dict(), atol=0, rtol=0)


def test_constant_attributes_cannot_change():
    model = Regression()
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    marks = optimizer.variable_attrs
    assert marks.isConstant("momentum") and not marks.isConstant("lr")
    marks.markAsVariable("weight_decay")
    marks.markAsConstant("lr")
    executor = poptorch.trainingModel(model, optimizer=optimizer)
    executor.compile(*batch(2))
    optimizer.param_groups[0]["weight_decay"] = 0.5
    executor.setOptimizer(optimizer)
    optimizer.param_groups[0]["lr"] = 0.5
    with pytest.raises(poptorch.Error, match="constant"):
        executor.setOptimizer(optimizer)
    with pytest.raises(poptorch.Error, match="no attribute"):
        marks.markAsVariable("betas")


def test_optimisers_that_would_not_be_followed_are_refused():
    class Own(torch.optim.SGD):
        def step(self):
            pass

    model = Regression()
    foreign = torch.optim.SGD(Regression().parameters(), 1)
    for optimizer in (torch.optim.Adagrad(model.parameters()), Own(model.parameters(), 1), foreign):
        with pytest.raises(poptorch.Error):
            poptorch.trainingModel(model, optimizer=optimizer)(*batch(2))


def test_anchored_tensors():
    model, twin, (x, y) = Regression(), Regression(), batch(4)
    settings = options(2).anchorTensor("gradient", "Gradient___model.last.bias", OutputMode.All)
    settings.anchorTensor("new", "UpdatedVar___last.bias").anchorTensor("old", "last.bias")
    executor = poptorch.trainingModel(model, settings.anchorTensor("hidden", "first:0"))
    executor(x, y)
    plain, gradients = torch.optim.SGD(twin.parameters(), 0.01), []
    for half in (slice(2), slice(2, 4)):
        old, hidden = twin.last.bias.detach().clone(), twin.first(x[half])
        train_plainly(twin, plain, x[half], y[half], 1)
        gradients.append(twin.last.bias.grad.clone())
    expected = dict(gradient=torch.cat(gradients), new=twin.last.bias, old=old, hidden=hidden)
    assert_close({name: executor.getAnchoredTensor(name) for name in expected}, expected)
    assert {"input/1", "Gradient___first.weight"} < set(executor.getTensorNames())
    with pytest.raises(poptorch.Error, match='no tensor "nothing"'):
        poptorch.trainingModel(model, options().anchorTensor("a", "nothing"))(x, y)


@pytest.mark.parametrize("kinds", [("Consecutive", "Orthogonal"), ("Orthogonal", "Consecutive")])
def test_groups_of_replicas_share_out_a_matrix_product(kinds):
    x, whole = torch.randn(6, 5), nn.Parameter(torch.randn(5, 8))
    w = nn.Parameter(torch.stack(whole.detach().chunk(4, 1)))
    model = Lambda(lambda x: identity((x @ w) ** 2, "mean"), w=w)
    settings = options(1, 8).inputReplicaGrouping(4, CommGroupType[kinds[0]])
    executor = poptorch.trainingModel(model, settings)
    executor.w.replicaGrouping(
        CommGroupType[kinds[1]], 2, poptorch.VariableRetrievalMode.OnePerGroup
    )
    loss = ((x @ whole) ** 2).mean()
    assert_close(executor(x).mean(), loss)
    assert_close(torch.cat(list(w), 1), whole - 0.01 * torch.autograd.grad(loss, whole)[0])


def test_processes_train_together(tmp_path):
    def rank(index):
        ranks = {"OMPI_COMM_WORLD_SIZE": 2, "OMPI_COMM_WORLD_RANK": index}
        env = {**ranks, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": ROOT / "tests"}
        run([sys.executable, Path(__file__).with_name("one_rank.py"), tmp_path], env=env)
        return torch.load(tmp_path / f"{index}.pt")

    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(rank, range(2)))
    twin, (x, y) = Regression(), batch(16)
    order = torch.arange(16).view(2, 2, 4).transpose(0, 1).flatten()
    train_plainly(twin, torch.optim.SGD(twin.parameters(), 0.01), x[order], y[order], 2, 4)
    assert_close(found, [twin.state_dict()] * 2)


def test_processes_need_a_process_group(monkeypatch):
    monkeypatch.delenv("MASTER_ADDR", raising=False)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    with pytest.raises(poptorch.Error, match="init_process_group"):
        poptorch.trainingModel(Regression())(*batch(2))
    alone = poptorch.Options()
    assert (alone.Distributed.numProcesses, alone.Distributed.disable().numProcesses) == (2, 1)
