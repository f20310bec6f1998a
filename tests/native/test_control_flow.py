"""Branches and loops on values."""

import numpy as np
import onnx
import onnx.parser
import pytest
import torch
from torch import nn

import ferrule
from native.calls import assert_close, assert_native, formula, in_torch, load, random
from native.onnx_calls import session

NEWTON = """
y = x * x + 1
h = y.clone()
while bool(((h * h - y).abs() > 1e-9 * y).any()):
    h = 0.5 * (h + y / h)
h
"""
CODE = {
    "a branch": "self.layer(x).tanh() if bool(x.sum() > 0) else x.sin()",
    "a root of what is positive": "x.sqrt() * 2 if bool(x.min() > 0) else x * x",
    "an early return": """
if float(x.max()) < 0:
    return x * 0
self.layer(x)
""",
    "nested branches that write": """
y = x.clone()
if bool(x.sum() > 0):
    y[:, 0] = 1.0
    if bool(x.min() > 0):
        y += self.layer(x.log())
else:
    y *= 3
y
""",
    "a table for values in its range": """
table = self.layer.weight.flatten()
table[(x * 4).long()] * x if bool(x.min() > 0) and bool(x.max() < 4) else -x
""",
    "the rows that a mask selects, if any": """
y, hot = x.clone(), x[:, 0] > 0
if bool(hot.any()):
    y[hot] = self.layer(x[hot]).tanh()
y
""",
    "Newton's method": NEWTON,
    "a count and a tolerance": """
h, n = x.clone(), 0
while n < 50 and float(h.abs().max()) > 0.1:
    h = self.layer(h).tanh() * 0.1 + 0.5 * h
    n += 1
h + n
""",
    "a break": """
h = x
for i in range(40):
    step = 0.5 * (h.cos() - h)
    if float(step.abs().max()) < 1e-3:
        break
    h = h + step * (1 + 1 / (i + 2))
h
""",
    "a break at the end of a long loop, in place": """
h = x.clone()
for i in range(100000):
    h *= 0.9
    h[:, 1] = h[:, 0]
    if bool(h.abs().sum() < 1):
        break
h
""",
    "adaptive steps": """
t, dt, h = 0.0, 0.5, x.tanh()
while t < 1.0:
    change = -dt * h * h.abs()
    if float(change.abs().max()) > 0.05:
        dt = dt / 2
    else:
        h, t = h + change, t + dt
h
""",
    "stages in a list of the turn's own": """
h = x
while bool(h.abs().max() > 0.5):
    stages = [-0.3 * h]
    for share in [0.5, 0.75]:
        stages.append(-0.3 * (h + share * stages[-1]))
    shape = h.size()
    shape[0] = -1
    h = h + torch.stack(stages).mean(0).view(shape)
h
""",
    "a loop in a branch that it would not end outside": """
h = x
if bool(x.min() > 0):
    while bool(h.min() < 10):
        h = h * 2
h
""",
    "a loop in a loop": """
h = x.abs() + 0.1
while bool(h.sum() < 1000):
    g = h
    while bool(g.max() > 1):
        g = g / 2
    h = h * 2 + g
h
""",
    "loops of two kinds in a long one, whose idle turns would make NaN": """
h = x.abs() + 0.1
for step in range(130):
    g = h + 2
    while bool(g.min() > 1):
        k = g - 1
        while bool(k.max() > 4):
            k = k / 3
        g = k.sqrt() * 0.7
    h = 0.9 * h + 0.1 * g
h
""",
    "turns that differ": """
h = x
for layer in range(4):
    if bool(h.abs().max() < 1):
        break
    h = h * 0.5 + x[:, : layer + 1].mean(1, True) * 0.1
h
""",
}


def samples():
    x = random(5, 4, dtype="float64")
    return [x, -x, abs(x) + 0.01, -abs(x), x[:1] * 0.01, abs(random(700, 4, dtype="float64")) * 30]


def module_of(name):
    torch.manual_seed(0)
    return formula(CODE[name], layer=nn.Linear(4, 4).double())


@pytest.mark.parametrize("name", CODE)
def test_torchscript_takes_the_way_that_torch_does(name, tmp_path):
    module = module_of(name)
    model = load(tmp_path, module)
    for x in samples():
        assert_native(model, module, x)


@pytest.mark.parametrize("name", CODE)
def test_only_the_way_that_is_taken_reaches_derivatives(name, tmp_path):
    module = module_of(name)
    model = load(tmp_path, module)
    for x in samples()[:5]:
        weights, leaf = random(*x.shape, dtype="float64", seed=1), torch.tensor(x).requires_grad_()
        (expected,) = torch.autograd.grad(module(leaf), leaf, torch.tensor(weights))
        assert_close(model.gradient(x, weights), expected.numpy())
        if "loop" in name or "positive" in name:
            moved = np.vdot(model.tangent(x, x), weights)
            assert moved == pytest.approx(np.vdot(expected.numpy(), x), 1e-9)


def test_a_model_differentiates_itself_through_a_loop(tmp_path):
    slope = "slope = torch.autograd.grad([h.sum()], [x], create_graph=True)[0]"
    code = f"x = x.clone().requires_grad_(){NEWTON}{slope}\nassert slope is not None\nslope"
    model = load(tmp_path, formula(code))
    x = random(5, 4, dtype="float64")
    assert_close(model(x), x / np.sqrt(x * x + 1), 1e-7)
    assert_close(model.gradient(x, np.ones_like(x)), (x * x + 1) ** -1.5, 1e-6)


def test_newtons_method_takes_its_slopes_from_autograd(tmp_path):
    code = """
h, step = torch.ones_like(x), torch.ones_like(x)
while bool(step.abs().max() > 1e-12):
    trial = h.detach().requires_grad_()
    residual = trial * trial * trial + trial - x
    slope = torch.autograd.grad([residual.sum()], [trial])[0]
    assert slope is not None
    step = residual.detach() / slope
    h = h - step
h
"""
    x = random(5, 4, dtype="float64") * 9
    root = load(tmp_path, formula(code))(x)
    assert_close(root**3 + root, x)


@pytest.mark.slow
def test_a_loop_that_differentiates_through_its_earlier_turns_is_unrolled(tmp_path):
    code = """
x = x.clone().requires_grad_()
h = x
for _ in range(130):
    slope = torch.autograd.grad([(h * x).sum()], [x], retain_graph=True)[0]
    assert slope is not None
    h = h + slope / 1000
h
"""
    module, x = formula(code), random(2, 3, dtype="float64")
    assert_close(load(tmp_path, module)(x), module(torch.tensor(x)).detach().numpy())


def test_a_shortcut_with_empty_results_leaves_only_its_own_calls_to_torch(tmp_path):
    code = """
total = int((x[:, 0] > 0).sum())
picks = torch.zeros(0, dtype=torch.long) if total == 0 else torch.arange(total) // 2
x + x[picks].sum(0)
"""
    model = load(tmp_path, module := formula(code), "auto")
    for x in samples():
        assert_close(model(x), in_torch(module, x))
        assert (model.engine == "native") == (x[:, 0] > 0).any()


def test_a_loop_that_never_ends_meets_the_limit(tmp_path):
    module = formula("h = x\nwhile bool(h.sum() < 10):\n    h = h * 2\nh")
    model, x = load(tmp_path, module), abs(random(2, 3))
    with pytest.raises(ferrule.Error, match="has not ended after 1,000,000 turns"):
        model(-x)
    assert_native(model, module, x)


def test_an_assertion_in_a_loop_counts_in_the_turns_that_are_taken(tmp_path):
    code = "h = x\nwhile bool(h.max() > 1):\n    h = h - 1\n    assert bool(h.min() > -9), 'low'\nh"
    model, x = load(tmp_path, module := formula(code)), np.array([[0, 7.5]], "float32")
    assert_native(model, module, x)
    with pytest.raises(ferrule.Error, match="low"):
        model(x * 2)


class Exported(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind, self.layer = kind, nn.Linear(4, 4).double()

    def forward(self, x):
        if self.kind == "cond":
            return torch.cond(x.min() > 0, lambda x: self.layer(x.log()), lambda x: x * x, (x,))
        if self.kind == "while_loop":
            return torch.while_loop(
                lambda n, h: h.abs().max() > 0.1,
                lambda n, h: (n + 1, h * 0.5 + x.tanh() * 0.01 / (n + 1)),
                (torch.tensor(0), x.clone()),
            )[1]
        from torch._higher_order_ops.scan import scan

        def turn(h, row):
            return (h + self.layer(row)).tanh(), h * row

        last, all_turns = scan(turn, torch.zeros(4, dtype=x.dtype), x)
        return all_turns + last


@pytest.mark.parametrize("kind", ["cond", "while_loop", "scan"])
def test_exported_control_flow(kind, tmp_path):
    module, rows = Exported(kind).eval(), {0: torch.export.Dim("rows")}
    with torch.no_grad():
        program = torch.export.export(module, (torch.tensor(samples()[0]),), dynamic_shapes=[rows])
    torch.export.save(program, tmp_path / "net.pt2")
    model = ferrule.load(tmp_path / "net.pt2", engine="native")
    for x in samples():
        assert_close(model(x), in_torch(program.module(), x))


ONNX = {
    "doubling": """
        net (double[N, 4] x) => (double[N, 4] y, double[?] all) <double top = {10}> {
            low = ReduceMin<keepdims = 0>(x)  starts = Less(low, top)
            y, all = Loop<body = turn (int64 i, bool go, double[N, 4] h)
                    => (bool on, double[N, 4] next, double least) {
                size = Abs(h)  next = Add(size, size)
                least = ReduceMin<keepdims = 0>(next)  on = Less(least, top)
            }>("", starts, x) }""",
    "endless for negative values": """
        net (double[N, 4] x) => (double[N, 4] y) <double top = {10}, double zero = {0}> {
            low = ReduceMin<keepdims = 0>(x)  is_positive = Greater(low, zero)
            y = If<then_branch = one () => (double[N, 4] a) {
                root = Sqrt(x)
                a = Loop<body = turn (int64 i, bool go, double[N, 4] h)
                        => (bool on, double[N, 4] next) {
                    next = Add(h, h)  least = ReduceMin<keepdims = 0>(next)  on = Less(least, top)
                }>("", is_positive, root)
            }, else_branch = other () => (double[N, 4] b) { b = Neg(x) }>(is_positive) }""",
}


@pytest.mark.parametrize("name", ONNX)
def test_onnx_control_flow(name, tmp_path):
    graph = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> {ONNX[name]}')
    onnx.save(graph, path := tmp_path / "net.onnx")
    ferrule.compile(path, None, tmp_path / "net.fpef")
    model = ferrule.load(tmp_path / "net.fpef", engine="native")
    for x in samples():
        found, expected = model(x), session(str(path)).run(None, {"x": x})
        for each, its in zip(found.values() if len(expected) > 1 else [found], expected):
            assert_close(each, its)
    if name != "doubling":
        x = samples()[3]
        assert_close(ferrule.load(path).gradient(x, np.ones_like(x)), -np.ones_like(x))
