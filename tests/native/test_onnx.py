"""ONNX models on the native engine. Layers are in test_layers.py."""

import math
import sys

import numpy as np
import onnx
import onnx.parser
import pytest

import ferrule
from ferrule._cli import main
from native.calls import assert_close, random
from native.onnx_calls import session
from support.programs import run


@pytest.fixture
def save(tmp_path):
    """Saves a model that is given in ONNX's text form, and these weights."""

    def save(graph, opset=18, external=False, **weights):
        imports = f'"" : {opset}, "ai.onnx.ml" : 3, "local" : 1'
        model = onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{imports}]> {graph}")
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, n) for n, x in weights.items()
        )
        path = tmp_path / "net.onnx"
        onnx.save(model, path, save_as_external_data=external, location="weights", size_threshold=0)
        return path

    return save


DENSE = "net (float[N, 6] x) => (float[N, 4] y) { h = MatMul(x, w) y = Tanh(h) }"

#: Each takes x as [batch, length, 4].
GRAPHS = {
    "shape arithmetic in int32 and in reals": """
        net (float[N, T, 4] x) => (float[N, ?, ?] y) <int64[1] a = {0}, int64[1] b = {1},
                int64[1] c = {2}, float[1] half = {0.5}, int32[1] rest = {-1}> {
            s = Shape(x) narrow = Cast<to = 6>(s) n = Slice(narrow, a, b) t = Slice(narrow, b, c)
            real = Cast<to = 1>(t) halved = Mul(real, half) whole = Floor(halved)
            h = Cast<to = 7>(whole) first = Slice(x, a, h, b)
            h32 = Cast<to = 6>(h) joined = Concat<axis = 0>(n, rest, h32) new = Cast<to = 7>(joined)
            y = Reshape(first, new)
        }""",
    "a range over a length": """
        net (float[N, T, 4] x) => (float[N, T, 4] y) <int64 a = {0}, int64 b = {1},
                int64[1] c = {1}> {
            s = Shape(x) t = Gather(s, b) r = Range(a, t, b) real = Cast<to = 1>(r)
            column = Unsqueeze(real, c) ones = ConstantOfShape<value = float[1] {1.5}>(s)
            shifted = Add(x, column) y = Mul(shifted, ones)
        }""",
    "channels last, with the padding of TensorFlow": """
        net (float[N, T, 4] x) => (float[N, ?, 4] y) {
            first = Transpose<perm = [0, 2, 1]>(x)
            down = Conv<auto_pad = "SAME_UPPER", strides = [2]>(first, k)
            pooled = AveragePool<auto_pad = "SAME_UPPER", kernel_shape = [3], strides = [2]>(down)
            up = ConvTranspose<auto_pad = "SAME_UPPER", strides = [2]>(pooled, k)
            y = Transpose<perm = [0, 2, 1]>(up)
        }""",
    "a loop as Keras writes a recurrent layer": """
        net (float[N, T, 4] x) => (float[T, N, 4] y) <int64 zero = {0}, int32 start = {0},
                int32 one = {1}, bool yes = {1}, int64 most = {2147483647}> {
            turns = Transpose<perm = [1, 0, 2]>(x) s = Shape(turns) t = Gather(s, zero)
            limit = Cast<to = 1>(t) h0 = Gather(turns, zero)
            count, last, same, y = Loop<body = turn (int64 i, bool go, int32 time, float[N, 4] h,
                    float[4, 4] own) => (bool more, int32 next, float[N, 4] new, float[4, 4] kept,
                    float[N, 4] out) {
                item = Gather(turns, time) mixed = MatMul(h, own) sum = Add(item, mixed)
                new = Tanh(sum) out = Identity(new) kept = Identity(own) next = Add(time, one)
                real = Cast<to = 1>(next) more = Less(real, limit)
            }>(most, yes, start, h0, w)
        }""",
    "a loop that values end": """
        net (float[N, T, 4] x) => (float[N, T, 4] y) <int64 most = {20}, bool yes = {1},
                float half = {0.5}> {
            y = Loop<body = turn (int64 i, bool go, float[N, T, 4] v)
                    => (bool more, float[N, T, 4] u) {
                u = Mul(v, half) largest = ReduceMax<keepdims = 0>(u) more = Greater(largest, half)
            }>(most, yes, x)
        }""",
    "a loop that fills a list": """
        net (float[N, T, 4] x) => (float[N, T, ?] y) <int64 most = {3}, bool yes = {1}> {
            empty = SequenceEmpty()
            all = Loop<body = turn (int64 i, bool go, seq(float) old)
                    => (bool more, seq(float) new) {
                real = Cast<to = 1>(i) item = Mul(x, real) new = SequenceInsert(old, item)
                more = Identity(go)
            }>(most, yes, empty)
            y = ConcatFromSequence<axis = 2>(all)
        }""",
    "a scan from the far end": """
        net (float[N, T, 4] x) => (float[N, T, 4] y) <int64 zero = {0}> {
            first = Gather<axis = 1>(x, zero)
            last, y = Scan<num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
                    scan_input_directions = [1], body = turn (float[N, 4] h, float[N, 4] item)
                    => (float[N, 4] new, float[N, 4] out) {
                sum = Add(h, item) new = Sin(sum) out = Neg(new)
            }>(first, x)
        }""",
    "a branch on values": """
        net (float[N, T, 4] x) => (float[N, T, 4] y) <float zero = {0}> {
            total = ReduceSum<keepdims = 0>(x) is_positive = Greater(total, zero)
            y = If<then_branch = a () => (float[N, T, 4] u) { u = Sin(x) },
                   else_branch = b () => (float[N, T, 4] v) { v = Cos(x) }>(is_positive)
        }""",
    "a function of the model's own": """
        net (float[N, T, 4] x) => (float[N, T, 4] y) { y = local.Leak<slope = 0.3>(x) }
        <domain: "local", opset_import: ["" : 18]>
        Leak <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }""",
    "narrow integers": """
        net (float[N, T, 4] x) => (int32[N, T, 4] y) <float scale = {10},
                int32 big = {2147483640}> {
            scaled = Mul(x, scale) whole = Cast<to = 6>(scaled) y = Add(whole, big)
        }""",
    "a pipeline of scikit-learn": """
        net (float[N, T, 4] x) => (int64[?] label, float[?, 2] chance) {
            rows = Flatten<axis = 2>(x)
            scaled = ai.onnx.ml.Scaler<offset = [1.0, 2.0, 0.0, 0.5],
                scale = [2.0, 1.0, 0.5, 3.0]>(rows)
            hidden = ai.onnx.ml.LinearRegressor<targets = 2, intercepts = [3.0, 1.0],
                coefficients = [1.0, 2.0, 0.5, -1.0, 0.1, 0.3, -2.0, 1.0]>(scaled)
            label, chance = ai.onnx.ml.LinearClassifier<classlabels_ints = [4, 9],
                coefficients = [0.1, -0.2, -0.1, 0.2], intercepts = [0.5, -0.5],
                post_transform = "LOGISTIC">(hidden)
        }""",
}


@pytest.mark.parametrize("name", GRAPHS)
def test_one_bundle_gives_onnx_runtimes_results_at_every_size(name, save):
    path = save(GRAPHS[name], w=random(4, 4) / 2, k=random(4, 4, 3))
    assert main(["compile", str(path)]) == 0
    runtime = session(path.read_bytes())
    with ferrule.load(path.with_suffix(".fpef"), engine="native") as model:
        for seed, shape in enumerate([(2, 6, 4), (5, 13, 4), (1, 8, 4)]):
            x = random(*shape, seed=seed)
            found = model(x)
            found = tuple(found.values()) if isinstance(found, dict) else found
            expected = runtime.run(None, {"x": x})
            assert_close(found, tuple(expected) if expected[1:] else expected[0], 2e-5)


@pytest.mark.parametrize(
    ("kind", "gates", "options"),
    [
        ("LSTM", 4, 'direction = "bidirectional", clip = 0.8'),
        (
            "LSTM",
            4,
            'direction = "reverse", activations = ["HardSigmoid", "Softsign", "Tanh"], '
            "activation_alpha = [0.2], activation_beta = [0.5]",
        ),
        ("GRU", 3, 'direction = "bidirectional", linear_before_reset = 1'),
        ("GRU", 3, 'direction = "reverse"'),
        ("RNN", 1, 'activations = ["Relu"]'),
    ],
)
def test_recurrent_layers_stop_at_each_rows_length(kind, gates, options, save):
    sides = 1 + ("bidirectional" in options)
    path = save(
        f"""net (float[T, N, 4] x, int32[N] lengths) => (float[T, ?, N, 3] y, float[?, N, 3] h) {{
            y, h = {kind}<hidden_size = 3, {options}>(x, w, r, b, lengths) }}""",
        w=random(sides, 3 * gates, 4),
        r=random(sides, 3 * gates, 3, seed=1) / 2,
        b=random(sides, 6 * gates),
    )
    given = {"x": random(6, 3, 4), "lengths": np.array([6, 2, 4], "int32")}
    found = ferrule.load(path, engine="native")(**given)
    found = tuple(found.values()) if isinstance(found, dict) else found
    assert_close(found, tuple(session(path.read_bytes()).run(None, given)))


def test_float64_runs_where_onnx_runtime_has_only_float32(save):
    kernel, x = random(1, 1, 3, dtype="float64"), random(1, 1, 9, dtype="float64")
    path = save("net (double[N, 1, T] x) => (double[N, 1, ?] y) { y = Conv(x, k) }", k=kernel)
    expected = np.correlate(x[0, 0], kernel[0, 0])
    np.testing.assert_allclose(ferrule.load(path)(x)[0, 0], expected, atol=1e-14)


def test_noise_has_its_distribution_and_follows_the_seed(save):
    path = save("""net (float[N, 2] x) => (float[N, 6] y) <float rate = {0.25}, bool on = {1}> {
        a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
        b = RandomUniformLike<low = -1.0, high = 5.0>(x)
        c = Dropout(x, rate, on) y = Concat<axis = 1>(a, b, c) }""")
    x = np.ones((20000, 2), "float32")
    y, again = (ferrule.load(path, engine="native", seed=3)(x) for _ in range(2))
    assert y.tobytes() == again.tobytes()
    np.testing.assert_allclose(y.mean(0), np.repeat([3, 2, 1], 2), atol=0.06)
    np.testing.assert_allclose(y.std(0), np.repeat([2, 3**0.5, 3**-0.5], 2), atol=0.06)


def test_a_classifiers_dicts_are_an_array_in_the_order_of_sorted_labels(save):
    path = save("""net (float[N, 3] x) => (seq(map(int64, float)) y) {
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 2, 5]>(x) }""")
    assert_close(ferrule.load(path, engine="native")(random(4, 3)), random(4, 3)[:, [1, 2, 0]])


def test_the_erfc_of_keras_is_read(save):
    path = save("net (float[N, 3] x) => (float[N, 3] y) { y = Erfc(x) }")
    assert_close(
        ferrule.load(path)(random(4, 3)), np.float32(np.vectorize(math.erfc)(random(4, 3)))
    )


def test_a_bundle_holds_external_weights(save):
    path = save(DENSE, external=True, w=random(6, 4))
    assert main(["compile", str(path)]) == 0
    path.unlink(), (path.parent / "weights").unlink()
    for engine in ("native", "onnx"):
        model = ferrule.load(path.with_suffix(".fpef"), engine=engine)
        assert_close(model(random(3, 6)), np.tanh(random(3, 6) @ random(6, 4)))


def test_the_reason_names_every_operator_that_is_lacking(save):
    path = save("""net (float[N, 2] x) => (int32[?, 1] y) {
        d = Unique<axis = 0>(x) y = Multinomial(d) }""")
    model = ferrule.load(path)
    assert model.engine == "onnx" and "Multinomial" in model.reason and "Unique" in model.reason


def test_it_imports_no_torch_and_runs_without_the_onnx_package(save, tmp_path):
    script = """
import sys
sys.modules["torch"] = sys.modules[sys.argv[2]] = None
import numpy, ferrule
model = ferrule.load(sys.argv[1])
print(model(numpy.zeros((2, 6), "float32")).shape, model.engine, model.reason)
"""
    command = [sys.executable, "-c", script, save(DENSE, w=random(6, 4))]
    env = {"FERRULE_CACHE": tmp_path / "cache"}
    report = run([*command, "onnx"], env=env).stdout
    assert report.startswith("(2, 4) onnx") and "pip install onnx" in report
    assert run([*command, "torch"], env=env).stdout.startswith("(2, 4) native")


@pytest.mark.parametrize(("kind", "dtype"), [("float", "float32"), ("double", "float64")])
def test_erfc_keeps_its_digits_far_out(kind, dtype, save):
    x = np.array([0.5, 3, 4, 5], dtype)
    found = ferrule.load(save(f"net ({kind}[N] x) => ({kind}[N] y) {{ y = Erfc(x) }}"))(x)
    np.testing.assert_allclose(found, [*map(math.erfc, x)], 100 * np.finfo(dtype).eps)


def test_a_float64_field_is_resized_in_float64(save):
    graph = """net (double[1, 1, 1, 1440] x) => (double[1, 1, 1, 1000] y) {
        y = Resize<mode = "linear">(x, , , sizes) }"""
    x, path = random(1, 1, 1, 1440, dtype="float64"), save(graph, sizes=np.array([1, 1, 1, 1000]))
    expected = np.interp((np.arange(1000) + 0.5) * 1.44 - 0.5, np.arange(1440), x.ravel())
    assert_close(ferrule.load(path, engine="native")(x).ravel(), expected, 1e-11)


@pytest.mark.parametrize(
    ("rounding", "old", "new"),
    [("floor", 22, 13), ("floor", 36, 21), ("ceil", 20, 6), ("ceil", 30, 9)],
)
@pytest.mark.parametrize("engine", ["native", "onnx"])
def test_a_point_halfway_between_cells_takes_the_preferred_one(rounding, old, new, engine, save):
    graph = f"""net (float[1, 1, 1, {old}] x) => (float[1, 1, 1, {new}] y) {{
        y = Resize<nearest_mode = "round_prefer_{rounding}">(x, , , sizes) }}"""
    model = ferrule.load(save(graph, sizes=np.array([1, 1, 1, new])), engine=engine)
    expected = ((2 * np.arange(new) + 1) * old - (rounding == "floor")) // (2 * new)
    found = model(np.arange(old, dtype="float32").reshape(1, 1, 1, -1))
    assert found.ravel().tolist() == expected.tolist()


SHRINK = 'Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">'
SHRINKINGS = {
    "plain": f"net (float[N, 15] x) => (float[N, 5] y) {{ y = {SHRINK}(x, , , sizes) }}",
    "of unknown rank": f"net (float[] x) => (float[] y) {{ y = {SHRINK}(x, , , sizes) }}",
    "in a branch": f"""net (float[N, 15] x) => (float[N, 5] y) <float zero = {{0}}> {{
        top = ReduceMax<keepdims = 0>(x) is_taken = Greater(top, zero)
        y = If<then_branch = a () => (float[N, 5] u) {{ u = {SHRINK}(x, , , sizes) }},
            else_branch = b () => (float[N, 5] v) {{ v = {SHRINK}(x, , , sizes) }}>(is_taken) }}""",
    "in a function": f"""net (float[N, 15] x) => (float[N, 5] y) {{ y = local.shrink(x, sizes) }}
        <domain: "local", opset_import: ["" : 18]>
        shrink (a, counts) => (b) {{ b = {SHRINK}(a, , , counts) }}""",
}


@pytest.mark.parametrize("engine", ["native", "onnx"])
@pytest.mark.parametrize("name", SHRINKINGS)
def test_a_point_on_the_edge_of_a_cell_takes_that_cell(name, engine, save):
    x = np.arange(30, dtype="float32").reshape(2, 15)
    model = ferrule.load(save(SHRINKINGS[name], sizes=np.array([2, 5])), engine=engine)
    assert model(x).tolist() == x[:, ::3].tolist()


def test_a_resize_asks_for_the_onnx_package(save, monkeypatch):
    path = save(SHRINKINGS["plain"], sizes=np.array([2, 5]))
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ferrule.Error, match=r"Resize.*pip install onnx"):
        ferrule.load(path)


def test_a_dilated_pooling_keeps_the_size_or_is_refused(save):
    graph = """net (float[N, 1, 5] x) => (float[N, 1, ?] y) {
        y = AveragePool<kernel_shape = [2], dilations = [2], auto_pad = "SAME_UPPER">(x) }"""
    path, x = save(graph, 19), np.array([[[1, 2, 3, 4, 5]]], "float32")
    assert ferrule.load(path)(x).tolist() == [[[2, 2, 3, 4, 4]]]
    with pytest.raises(ferrule.Error, match="dilated pooling"):
        ferrule.load(path, engine="onnx")(x)


def test_attention_within_a_window_of_zero_gives_the_values(save):
    graph = """net (float[1, 1, 3, 2] x) => (float[1, 1, 3, 2] y) {
        y = Attention<left_window_size = 0, right_window_size = 0>(x, x, x) }"""
    x = random(1, 1, 3, 2)
    assert_close(ferrule.load(save(graph, 25), engine="native")(x), x)


def test_a_float8_result_is_refused(save):
    path = save("net (float[N] x) => (float8e4m3fn[N] y) { y = Cast<to = 17>(x) }", 21)
    with pytest.raises(ferrule.Error, match='"y" is float8e4m3fn'):
        ferrule.load(path)(random(2))


def test_the_newest_opset_of_the_onnx_package_runs(save):
    path = save(DENSE, onnx.defs.onnx_opset_version(), w=random(6, 4))
    assert_close(ferrule.load(path)(random(3, 6)), np.tanh(random(3, 6) @ random(6, 4)))


@pytest.mark.parametrize("engine", ["native", "onnx"])
@pytest.mark.parametrize(("dtype", "signed"), [("uint16", "int32"), ("uint32", "int64")])
def test_unsigned_integers_come_and_go_as_wider_signed_ones(dtype, signed, engine, save):
    model = ferrule.load(
        save(f"net ({dtype}[N] x) => ({dtype}[N] y) {{ y = Mul(x, x) }}"), engine=engine
    )
    x = np.array([3, 40_000, np.iinfo(dtype).max], dtype)
    assert_close(model(x.astype(signed)), (x * x).astype(signed))
    with pytest.raises(ferrule.Error, match=f"beyond {dtype}"):
        model(-x.astype(signed))
