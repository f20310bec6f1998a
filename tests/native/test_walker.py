"""What a model's code means: views, scalars, branches, loops, state and autograd."""

from typing import Optional

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule._cli import main
from ferrule._native import NotLowerable
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.variants.reading import Reading
from ferrule._native.variants.signature import Signature
from native.calls import assert_close, assert_native, formula, in_torch, random


def read(module, *arguments):
    """The program for calls like this one, which is run in NumPy."""
    reading = Reading(
        ScriptSource(module), Signature.of([(None, np.asarray(x)) for x in arguments])
    )
    return reading.read(lambda program: lambda keys: True).program


def run(program, *arguments, state=None):
    inputs = {entry.key: np.asarray(x) for entry, x in zip(program.inputs, arguments)}
    results = tuple(program.evaluate(inputs, state).values())
    return results if len(results) > 1 else results[0]


def with_autograd(module, *arguments):
    returned = module(*(torch.tensor(x) for x in arguments))
    results = tuple(x.detach().numpy() for x in returned)
    return results


WRITES = [
    "v = h[:, 1:4]; h.mul_(2); v.add_(1); h, v",
    "h.t()[::2] = 7.0; h.view(-1)[3].zero_(); h",
    "a, b = h.chunk(2, 1); a.copy_(b * 2); b.neg_(); h",
    "h[:, 0] = h[:, -2]; h[0] = h[-2]; h[:, ::2] += h[:, 1::2]; h",
    "h.view(-1, 2, 3)[:, 1, 1] = h[:, 0]; h.t()[0] = h[:, 1]; h",
    "h = h if h.t().is_contiguous() else h * 2; h",
    "h.view(-1, 2, 3).permute(2, 0, 1)[1].sin_(); h",
    "g = h.reshape(-1, 3); g.mul_(2); h, g",
    "g = h.t().reshape(-1); g.mul_(2); h, g",
    "g = h[:, :4].flatten(); h.add_(1); h, g",
    "g = h[1:].flatten(); h.add_(1); h, g",
    "g = h.t().contiguous(); g.relu_(); g.t() + h",
    "g = h.contiguous().to(h.dtype); g.relu_(); h",
    "g = x.double(); g.relu_(); x, g",
    "g = h.clone(); g.relu_(); h, g",
    "g = F.dropout(h, 0.5, False); g.relu_(); h",
    "g = h.detach(); g.relu_(); h",
    "g = h[:3, :3].clone(); g.diagonal().add_(5); g",
    "h[h < 0] = 0.5; h[:, [0, 2]] = 1.0; h",
    "g = h * 1; g.unsqueeze_(1); g.add_(1); g",
    "x -= 1; x[:, 0] = 0.0; x, h",
    "(h.var(1).add(1e-5)).rsqrt_()",
    "n = (h * 99).to(torch.uint8) * 0 + 200; n += 100; n.long()",
]


@pytest.mark.parametrize("code", WRITES)
def test_a_write_reaches_every_view_and_no_copy(code):
    module = formula(f"h = self.layer(x)\n{code}", layer=nn.Linear(4, 6))
    program = read(module, random(5, 4))
    for rows in (5, 8):
        assert_close(run(program, random(rows, 4)), in_torch(module, random(rows, 4)))


SIZES = [
    "h / x.size(0) + h * float(h.numel()) ** 0.5",
    "h[: x.size(0) // 2], h[int(x.size(0) / 2) :], h[: (len(x) + 2) // 3]",
    "h[: min(len(x), 6)] * max(len(x), 7)",
    "assert x.size(0) > 2 and h.shape == [len(x), 6], 'shape'; h",
    "torch.tensor([len(x), 2]) + 1, torch.arange(len(x)) * h.sum().item()",
    "n = int((h[:, 0] > 0).sum()); torch.ones(n + 1), h[h[:, 0] > 0]",
    "h[int(h[:, 0].argmax())], h[-int(h[:, 0].argmax())]",
    "d = {'a': h}; d['b'] = h * 2; e = [v for v in d.values()]; e.reverse(); torch.cat(e)",
]


@pytest.mark.parametrize("code", SIZES)
def test_arithmetic_on_sizes_holds_for_other_sizes(code):
    module = formula(f"h = self.layer(x)\n{code}", layer=nn.Linear(4, 6))
    program = read(module, random(5, 4))
    for rows in (5, 8, 11):
        assert_close(run(program, random(rows, 4)), in_torch(module, random(rows, 4)))


LOOPS = {
    "appends": """
h, ys = torch.zeros(x.size(0), 3), []
for t in range(x.size(1)):
    h = torch.tanh(self.layer(x[:, t]) + h * t)
    ys.append(h)
torch.stack(ys, 1), h, torch.cat(ys, 1), ys[-1]""",
    "fills backwards": """
y, h = torch.zeros(x.size(0), x.size(1), 3), torch.ones(1, 3)
for t in range(x.size(1) - 1, -1, -1):
    h = h * 0.5 + self.layer(x[:, t, :])
    y[:, t] += h
y""",
    "reads its last write": """
y = self.layer(x)
for t in range(1, x.size(1)):
    y[:, t] = y[:, t] - 0.5 * y[:, t - 1]
y""",
    "goes down and up": """
h, down, up = self.layer(x[:, 0]), [], []
for t in range(x.size(1)):
    h = (h + self.layer(x[:, t])).sin()
    down += [h]
for t in range(len(down)):
    h = h * down[len(down) - 1 - t] + 1
    up.append(h)
up.reverse()
torch.stack(up)""",
    "keeps a list and a total": """
hs, total, count = [self.layer(x[:, 0]), self.layer(x[:, 1])], torch.zeros(x.size(0), 3), 0
for t in range(x.size(1)):
    if t > 0:
        hs[0] = hs[1] * 0.5
    else:
        hs[0] = hs[1]
    hs[1] = hs[0] + self.layer(x[:, t])
    total += hs[1]
    count += 2
    assert bool(total.abs().max() < 1e6)
total / count, hs[0]""",
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_over_a_length_is_one_scan_for_every_length(name):
    module = formula(LOOPS[name], layer=nn.Linear(4, 3))
    program = read(module, random(5, 7, 4))
    for x in (random(5, 7, 4), random(2, 3, 4), random(3, 30, 4)):
        assert_close(run(program, x), in_torch(module, x))


def test_a_loop_whose_turns_differ_is_unrolled_for_one_length():
    code = (
        "h = x[:, 0]\nfor t in range(x.size(1)):\n    h = h * 2 if t % 3 == 0 else h + x[:, t]\nh"
    )
    module, x = formula(code), random(2, 7)
    program = read(module, x)
    assert_close(run(program, x), in_torch(module, x))
    with pytest.raises(ValueError, match="does not fit"):
        run(program, random(2, 8))


def test_a_long_loop_does_not_grow_the_graph():
    module = formula("for _ in range(5000):\n    x = x + 0.001 * x.cos()\nx")
    x = random(3, dtype="float64")
    program = read(module, x)
    assert program.graph.count < 100
    assert_close(run(program, x), in_torch(module, x))


def test_numbers_and_switches_come_with_the_call():
    code = "for _ in range(steps):\n    x = x * dt\nif clip:\n    x = x.relu()\n"
    code += "x + steps // 2 + steps % 3 + dt % 0.4"
    module, x = formula(code, "x, dt: float, steps: int, clip: bool"), random(4)
    for numbers in [(0.5, 3, True), (-1.5, 5, False)]:
        program = read(module, x, 2.0, 7, numbers[-1])
        assert_close(run(program, x, *numbers), in_torch(module, x, *numbers))


GUARDS = {
    "assert bool(x.min() > -5), 'too cold'": "AssertionError: too cold",
    "if x.min() < -5 or x.max() > 5:\n    raise ValueError('{} levels'.format(3))": "3 levels",
    "if x.min() < -5 and x.max() < 5:\n    raise ValueError('both')": "ValueError: both",
    "if (x < -5).any():\n    print(x)\n    raise RuntimeError('T = {}'.format(x.min()))": "T = ...",
    "torch._assert(bool((x > -5).all()), 'range')": "range",
}


@pytest.mark.parametrize("code", GUARDS)
def test_a_raise_on_values_is_a_check_with_the_models_message(code):
    x = random(4, 3)
    program = read(formula(f"{code}\nx * 2"), x)
    assert_close(run(program, x), x * 2)
    with pytest.raises(ValueError, match=GUARDS[code]):
        run(program, x - 10)


STATEFUL = [
    "self.total += x.sum(0); self.total * 1",
    "self.total[1:].mul_(0.5); old = self.total; self.total = old + x[0]; old * 1",
    "if self.calls > 0:\n    self.total += x[0]\nself.calls += 1\nx * 1 + self.total",
    "for t in range(x.size(0)):\n    self.total.mul_(0.5).add_(x[t])\nself.total * 1",
    "self.calls += 1; self.time += 0.25; x * self.calls + self.time",
    "if self.calls == 0:\n    self.total = x[0]\nself.calls += 1\nx - self.total",
]


@pytest.mark.parametrize("code", STATEFUL)
def test_what_a_call_changes_is_state(code):
    module = formula(code, total=torch.ones(3), calls=0, time=0.0)
    program = read(module, random(4, 3))
    state = {name: np.array(getattr(module, name)) for name in program.slots}
    for seed in range(3):
        x = random(4, 3, seed=seed)
        assert_close(run(program, x, state=state), in_torch(module, x))


class Remembers(nn.Module):
    """Its state is None at first, and starts again with each new batch size."""

    last: Optional[torch.Tensor]

    def __init__(self):
        super().__init__()
        self.layer, self.last = nn.Linear(4, 3), None

    def forward(self, x):
        last = self.last
        if last is None or last.size(0) != x.size(0):
            last = torch.zeros(x.size(0), 3)
        last = torch.tanh(last + self.layer(x))
        self.last = last
        return last


def test_one_plan_follows_state_that_starts_as_none_and_takes_the_batchs_shape(tmp_path):
    network = Remembers().requires_grad_(False)
    torch.jit.script(network).save(tmp_path / "net.pt")
    assert main(["compile", str(tmp_path / "net.pt")]) == 0
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    for rows in (5, 5, 5, 2, 2, 1, 1, 5):
        assert_close(model(random(rows, 4)), in_torch(network, random(rows, 4)))
    model.reset_state()
    network.last = None
    assert_close(model(random(5, 4)), in_torch(network, random(5, 4)))


def test_what_only_some_calls_change_is_state_for_all(load):
    code = "if more is not None:\n    self.total += more\nx * self.total"
    module = formula(code, "x, more: Optional[Tensor] = None", total=torch.ones(3))
    model, x = load(module), random(2, 3)
    for arguments in [(x,), (x, x[0]), (x,), (x, x[1]), (x,)]:
        assert_close(model(*arguments), in_torch(module, *arguments))


def test_a_float_that_a_method_sets_is_read_like_a_weight(load, compilations):
    module = formula("x * self.dt if self.dt > 0 else x", dt=1.0)
    module.define("def set_dt(self, dt: float):\n    self.dt = dt\n    return torch.zeros(1)\n")
    model, x, counts = load(module), random(2, dtype="float64"), []
    for module.dt in (0.5, 0.25, 0.125, -1.0):
        model.call("set_dt", module.dt)
        assert_native(model, module, x)
        counts.append(len(compilations))
    assert counts[0] == counts[2] < counts[3]


GRADIENTS = [
    "x.requires_grad_(True); e = self.layer(x).tanh().sum(); by = x",
    "y = x.clone().requires_grad_(True); e = (self.layer(y) * self.layer(x)).sum(); by = y",
    "x.requires_grad_(True); by = x * 2; e = (by.sin() * (x * 2)).sum()",
    "x.requires_grad_(True); by = x.view(-1); e = (by.sin().view(-1, 4) * x).sum()",
    "by = x[:, :2].detach().requires_grad_(True); e = (by * x[:, :2]).pow(2).sum()",
    "x.requires_grad_(True); by = x\nwith torch.no_grad():\n    s = x.exp()\ne = (s * x).sum()",
    "x.requires_grad_(True); by = x; h = x * 3; h.detach().clamp_(min=0); e = (h * h).sum()",
    "x.requires_grad_(True); by = x; e = (x * x.sum().item()).sum()",
]


@pytest.mark.parametrize("code", GRADIENTS)
def test_a_gradient_inside_forward_is_autograds(code):
    ending = "g = torch.autograd.grad([e], [by])[0]; assert g is not None; e, g"
    module, x = formula(f"{code}\n{ending}", layer=nn.Linear(4, 3)), random(5, 4)
    assert_close(run(read(module, x), x), with_autograd(module, x))


class Obstacles(nn.Module):
    def forward(self, x):
        print(x.size(0))
        y = torch.i0(x)
        if y.sum() > 0:
            y = y * 2
        return torch.linalg.eigvals(y)


def test_every_obstacle_is_listed_with_its_line():
    first = Obstacles.forward.__code__.co_firstlineno
    with pytest.raises(NotLowerable) as refusal:
        read(torch.jit.script(Obstacles()), random(2, 2, 2, 2))
    causes = {1: "it prints", 2: "aten::i0", 3: "control flow", 5: "aten::linalg_eigvals"}
    assert len(refusal.value.obstacles) == len(causes)
    for obstacle, (line, cause) in zip(refusal.value.obstacles, causes.items()):
        assert cause in obstacle and obstacle.endswith(f"test_walker.py:{first + line})")


@pytest.mark.parametrize(
    "code",
    [
        "y = x * 1; y[:, 1:] = 0.1; y",
        "y = x * 1; y[:, [2, 0]] = x.size(0) * 0.1; y",
        "x * torch.tensor([0.1, 0.2, float(x[0, 0])], dtype=x.dtype)",
        "x * torch.tensor(16777217, dtype=x.dtype)",
    ],
)
def test_a_real_number_becomes_a_tensor_by_way_of_float32_as_in_torchscript(code):
    module, x = formula(code), random(7, 3, dtype="float64")
    np.testing.assert_array_equal(run(read(module, x), x), in_torch(module, x))
