"""Each op against brute force."""

import collections
import itertools
import math

import pytest
import torch
from torch.testing import assert_close

from ferrule import poptorch
from ferrule.poptorch import MatMulSerializationMode
from support.poptorch_models import Lambda


@pytest.fixture(params=["plain", "executor", "exported"])
def through(request, tmp_path):
    """Calls a function of tensors. An export is made from other values than it then gets."""

    def call(function, *tensors):
        if request.param == "plain":
            return function(*tensors)
        executor = poptorch.inferenceModel(Lambda(function))
        if request.param == "exported":
            others = [t.flip(0) if t.is_floating_point() else torch.zeros_like(t) for t in tensors]
            executor.compileAndExport(tmp_path / "op.fpef", *others)
            executor = poptorch.load(tmp_path / "op.fpef")
        return executor(*tensors)

    torch.manual_seed(0)
    return call


@pytest.mark.parametrize("count", [0, 1, 7])
def test_for_loop_runs_its_body_that_often(through, count):
    def fibonacci(a, b):
        return [*poptorch.for_loop(count, lambda a, b: (b, a.add_(b)), [a, b]), a]

    a, b = 0, 1
    for _ in range(count):
        a, b = b, a + b
    assert [t.item() for t in through(fibonacci, torch.zeros(1), torch.ones(1))] == [a, b, 0]


@pytest.mark.parametrize("start", [6, 7, 27])
def test_branches_nest_in_loops_that_nest(through, start):
    one = torch.ones(1)

    def collatz(n):
        return poptorch.cond(n % 2 == 0, lambda: n / 2, [], lambda m: 3 * m + one, [n])

    def function(n):
        inner = lambda m: poptorch.for_loop(2, collatz, [m])  # noqa: E731
        return poptorch.for_loop(3, inner, [n.float()])[0] + one

    expected = start
    for _ in range(6):
        expected = 3 * expected + 1 if expected % 2 else expected // 2
    assert through(function, torch.tensor([start])) == expected + 1


def test_gradients_pass_through_control_flow():
    x = torch.tensor([2.0], requires_grad=True)
    (power,) = poptorch.for_loop(3, lambda y: y * x, [x])
    poptorch.cond(x > 0, torch.neg, [power], torch.exp, [power])[0].backward()
    assert x.grad == -4 * 2**3


@pytest.mark.parametrize(("dim", "size", "step"), [(0, 2, 1), (-1, 5, 2)])
def test_dynamic_slice_and_update(through, dim, size, step):
    def function(x, patch, start):
        updated = poptorch.dynamic_update(x, patch, dim, start, size)
        return poptorch.dynamic_slice(x, dim, start, size, step), updated, x

    x = torch.randn(5, 8)
    patch, updated = -x.narrow(dim, 0, size), x.clone()
    updated.narrow(dim, 3, size).copy_(patch)
    part = x[3 : 3 + size : step] if dim == 0 else x[:, 3 : 3 + size : step]
    assert_close(through(function, x.clone(), patch, torch.tensor([3])), (part, updated, x))


@pytest.mark.parametrize("mode", MatMulSerializationMode)
@pytest.mark.parametrize("shapes", [((2, 4, 6), (6, 8)), ((4, 6), (3, 6, 2))])
def test_serialized_matmul(mode, shapes):
    a, b = (torch.randn(shape) for shape in shapes)
    assert_close(poptorch.serializedMatMul(a, b, mode, 2), a @ b)


def test_serialized_matmul_can_sum_in_float32():
    a, b = torch.tensor([2048.0, 1, 1, 0]).half(), torch.ones(4).half()
    mode = MatMulSerializationMode.ReducingDim
    assert [poptorch.serializedMatMul(a, b, mode, 4, keep) for keep in (False, True)] == [
        2048,
        2050,
    ]


def label_probabilities(log_probs, blank):
    """Of every label sequence, by summing over every alignment."""
    totals = collections.Counter()
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        totals[labels] += math.exp(sum(log_probs[t, c].item() for t, c in enumerate(path)))
    return totals


@pytest.mark.parametrize("blank", [0, 2])
def test_ctc_beam_search_finds_the_likeliest_sequences(through, blank):
    log_probs, lengths = torch.randn(5, 3, 3).log_softmax(2), torch.tensor([5, 3, 4])
    scores, sizes, paths = through(
        lambda p, n: poptorch.ctc_beam_search_decoder(p, n, blank, 100, 4), log_probs, lengths
    )
    assert paths.shape == (3, 4, 5)
    for row, length in enumerate(lengths):
        best = label_probabilities(log_probs[:length, row], blank).most_common(4)
        found = [tuple(path[:size].tolist()) for path, size in zip(paths[row], sizes[row])]
        assert found == [labels for labels, _ in best]
        assert_close(scores[row].exp(), torch.tensor([probability for _, probability in best]))


def test_a_narrow_beam_drops_alignments_and_spare_paths_are_impossible():
    log_probs = torch.tensor([[[0.6, 0.4]]] * 2).log()
    decode = poptorch.ctc_beam_search_decoder
    assert_close(decode(log_probs, torch.tensor([2]), 0, 1)[0].exp(), torch.tensor([[0.36]]))
    wide = decode(log_probs, torch.tensor([2]), 0, 9, 3)[0].exp()
    assert_close(wide, torch.tensor([[0.64, 0.36, 0]]))


def test_fps_takes_the_farthest_point_each_time(through):
    points, expected = torch.randn(17, 3), []
    for start, stop, count in [(0, 7, 3), (7, 17, 3)]:
        chosen = [start]
        while len(chosen) < count:
            gaps = {
                i: min(math.dist(points[i], points[j]) for j in chosen) for i in range(start, stop)
            }
            chosen.append(max(gaps, key=gaps.get))
        expected += chosen
    assert through(lambda x: poptorch.fps(x, [0, 7, 17], 0.3), points).tolist() == expected


def test_fps_can_start_anywhere():
    torch.manual_seed(0)
    starts = {poptorch.fps(torch.eye(3), [0, 3], 0.1, True).item() for _ in range(40)}
    assert starts == {0, 1, 2}


def test_nearest_looks_in_its_own_batch(through):
    x, y, of_x, of_y = (
        torch.randn(30, 2) + 1000,
        torch.randn(6, 2) + 1000,
        [0] * 9 + [1] * 21,
        [0, 0, 1, 1, 1, 1],
    )
    found = through(lambda x, y: (poptorch.nearest(x, y), poptorch.nearest(x, y, of_x, of_y)), x, y)
    for result, is_batched in zip(found, (False, True)):
        candidates = [[j for j in range(6) if not is_batched or of_y[j] == b] for b in of_x]
        best = [min((math.dist(p, y[j]), j) for j in js)[1] for p, js in zip(x, candidates)]
        assert result.tolist() == best


def test_values_pass_through(through):
    def function(x):
        overlap = poptorch.OverlapMode.OverlapAccumulationLoop
        x = poptorch.set_available_memory(poptorch.set_overlap_for_input(x, overlap), 0.3)
        a, b = poptorch.recomputationCheckpoint(poptorch.nop(x), poptorch.CPU(torch.neg, "n")(x))
        sums = [poptorch.identity_loss(a, how) for how in ("sum", "mean", "none")]
        return poptorch.set_overlap_for_output([*sums, poptorch.ipu_print_tensor(b)], overlap)

    assert [t.tolist() for t in through(function, torch.tensor([1.0, 3]))] == [
        4,
        2,
        [1, 3],
        [-1, -3],
    ]


def test_printing_shows_each_micro_batch_and_its_gradient(capsys):
    w = torch.nn.Parameter(torch.ones(1))
    model = Lambda(
        lambda x: poptorch.identity_loss(5 * poptorch.ipu_print_tensor(w * x, "y"), "sum"), w=w
    )
    executor = poptorch.trainingModel(model)
    executor.compile(torch.tensor([1.5, 2.5]))
    executor(torch.tensor([1.5, 2.5]))
    assert capsys.readouterr().err == "y: (1.5, 2.5)\ny_gradient: (5., 5.)\n"


def test_cpu_runs_any_python():
    median = poptorch.CPU(lambda x: torch.tensor(sorted(x.tolist())[1]), "median")
    assert poptorch.inferenceModel(Lambda(median))(torch.tensor([9.0, 1, 4])) == 4


def test_custom_op_runs_what_torch_knows():
    library = torch.library.Library("com_example", "DEF")
    library.define("Scale(Tensor x, float by) -> Tensor")
    library.impl("Scale", lambda x, by: x * by, "CompositeImplicitAutograd")
    x = torch.ones(2)
    assert_close(poptorch.custom_op([x], "Scale", "com.example", 1, [x], {"by": 3.0}), [3 * x])
    with pytest.raises(poptorch.Error, match="example_outputs"):
        poptorch.custom_op([x], "Scale", "com.example", 1, [x[:1]], {"by": 3.0})
    with pytest.raises(poptorch.Error, match="com_example::Cube"):
        poptorch.custom_op([x], "Cube", "com.example", 1, [x])


@pytest.mark.parametrize(
    "misuse",
    [
        lambda x: poptorch.for_loop(-1, torch.neg, [x]),
        lambda x: poptorch.for_loop(2, torch.neg, x),
        lambda x: poptorch.for_loop(2, lambda x: (x, x), [x]),
        lambda x: poptorch.cond(x > 0, torch.neg, [x], torch.neg, [x]),
        lambda x: poptorch.dynamic_slice(x, 0, torch.tensor(3), 2, 1),
        lambda x: poptorch.dynamic_slice(x, 0, 1, 2, 1),
        lambda x: poptorch.dynamic_update(x, x[:1], 0, torch.tensor(0), 2),
        lambda x: poptorch.serializedMatMul(x, x, MatMulSerializationMode.ReducingDim, 3),
        lambda x: poptorch.identity_loss(x, "max"),
        lambda x: poptorch.ctc_beam_search_decoder(x[:, None], torch.tensor([5])),
        lambda x: poptorch.fps(x, [0, 9]),
        lambda x: poptorch.nearest(x, x, [0, 0, 1, 1], [0, 0, 0, 0]),
        lambda x: poptorch.set_available_memory(x, 1.5),
        lambda x: poptorch.nop([x]),
    ],
)
def test_misuse_is_an_error(misuse):
    with pytest.raises(poptorch.Error):
        misuse(torch.eye(4))
