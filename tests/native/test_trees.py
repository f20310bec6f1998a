"""Tree ensembles on the native engine, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import ferrule
from native.calls import assert_close, assert_same_bits
from native.onnx_calls import session

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
#: Thresholds and features are drawn from these, so that ties are common.
EDGES = np.array([-np.inf, -2, -0.1, -0.0, 0.0, 1e-45, 0.1, 1, 3, np.inf], "float32")
WIDTH = 5


def rows(count, dtype="float32"):
    draw = np.random.default_rng(count)
    values = [*EDGES, np.nan, *np.nextafter(EDGES, np.float32(9)), *draw.normal(size=8)]
    return draw.choice(np.array(values, dtype), (count, WIDTH))


def grow(draw, depth, modes):
    """A leaf is None."""
    if depth == 0 or (depth != 5 and draw.random() < 0.2 + 0.2 * (depth > 5)):
        return None
    test = draw.choice(modes), int(draw.integers(WIDTH)), float(draw.choice(EDGES))
    return (*test, int(draw.integers(2)), *(grow(draw, depth - 1, modes) for _ in "ab"))


def listed(prefix, targets, modes=MODES[:6], trees=11, least_weight=-1.0, depth=5):
    draw, nodes, weights = np.random.default_rng(1), [], []

    def add(tree, first, node):
        own = len(nodes)
        nodes.append([tree, own - first, "LEAF", 0, 0.0, 0, 0, 0])
        if node is None:
            weights.extend((tree, own - first, n, draw.uniform(least_weight, 1)) for n in targets)
        else:
            children = [add(tree, first, child) for child in node[4:]]
            nodes[own][2:] = [f"BRANCH_{node[0]}", *node[1:4], *children]
        return own - first

    for tree in range(trees):
        add(tree, len(nodes), grow(draw, 0 if tree == 3 else depth, modes))
    of_nodes = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in f"{of_nodes} falsenodeids".split()]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    return dict(zip(names, map(list, [*zip(*nodes), *zip(*weights)])))


def linked(dtype):
    draw, nodes, members, leaves = np.random.default_rng(2), [], [], []

    def add(node):
        if node is None:
            leaves.append(draw.normal())
            return len(leaves) - 1, 1
        own = len(nodes)
        nodes.append([MODES.index(node[0]), *node[1:4]])
        if node[0] == "MEMBER":
            members.extend([*draw.choice([0, 1, 3, 7], 3), np.nan])
        nodes[own] += [*add(node[4]), *add(node[5])]
        return own, 0

    roots = [add(grow(draw, 5, MODES))[0] for _ in range(9)]
    names = "modes featureids splits missing_value_tracks_true truenodeids trueleafs falsenodeids"
    found = {f"nodes_{n}": list(x) for n, x in zip(f"{names} falseleafs".split(), zip(*nodes))}
    found.update(tree_roots=roots, leaf_targetids=[n % 3 for n in range(len(leaves))])
    arrays = {"leaf_weights": leaves, "membership_values": members}
    for name, values in {**arrays, "nodes_splits": found["nodes_splits"]}.items():
        found[name] = numpy_helper.from_array(np.array(values, dtype))
    found["nodes_modes"] = numpy_helper.from_array(np.array(found["nodes_modes"], "uint8"))
    return found


def saved(folder, operator, attributes, dtype="float32", width=WIDTH):
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    is_new = operator == "TreeEnsemble"
    results = {"label": TensorProto.INT64} if "Classifier" in operator else {}
    results["y"] = kind if is_new else TensorProto.FLOAT
    node = helper.make_node(operator, ["x"], list(results), domain="ai.onnx.ml", **attributes)
    outputs = [helper.make_tensor_value_info(*each, None) for each in results.items()]
    inputs = [helper.make_tensor_value_info("x", kind, ["N", width])]
    imports = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 5 if is_new else 3)]
    graph = helper.make_graph([node], "trees", inputs, outputs)
    model = helper.make_model(graph, opset_imports=imports, ir_version=10)
    (folder / "trees.onnx").write_bytes(model.SerializeToString())
    return folder / "trees.onnx"


def assert_agrees(path, dtype="float32", engine="native"):
    model, reference = ferrule.load(path, engine=engine), session(str(path))
    for count in (1, 3, 300):
        x = rows(count, dtype)
        found, expected = model(x), reference.run(None, {"x": x})
        if len(expected) == 2:
            np.testing.assert_array_equal(found["label"], expected[0])
        assert_close(found["y"] if len(expected) == 2 else found, expected[-1], 1e-5)
    return model


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("modes", [*([each] for each in MODES[:6]), MODES[:6]], ids="+".join)
def test_each_kind_of_test_with_ties_and_missing_values(modes, dtype, tmp_path):
    attributes = {**listed("target", [0], modes), "n_targets": 1, "base_values": [0.5]}
    assert_agrees(saved(tmp_path, "TreeEnsembleRegressor", attributes, dtype), dtype)


@pytest.mark.parametrize("width", [3, 25, 90])
def test_many_deep_trees_with_many_thresholds_and_features(width, tmp_path):
    draw = np.random.default_rng(width)
    attributes = {**listed("target", [0], MODES[:2], trees=300, depth=11), "n_targets": 1}
    count = len(attributes["nodes_values"])
    attributes["nodes_values"] = draw.normal(size=count).tolist()
    attributes["nodes_featureids"] = draw.integers(width, size=count).tolist()
    path = saved(tmp_path, "TreeEnsembleRegressor", attributes, width=width)
    x = draw.choice(np.float32([*attributes["nodes_values"][:999], *[np.nan] * 99]), (200, width))
    (expected,) = session(str(path)).run(None, {"x": x})
    assert_close(ferrule.load(path, engine="native")(x), expected, 1e-5)


def test_a_label_encoder_looks_up_leaves_as_in_an_isolation_forest(tmp_path):
    table = {
        "keys_floats": [3.0, -2.0, 0.0],
        "values_floats": [1.0, 2.0, 4.0],
        "default_float": 7.0,
    }
    assert_agrees(saved(tmp_path, "LabelEncoder", table))


def test_trees_that_are_all_leaves(tmp_path):
    attributes = {**listed("target", [0], trees=3, depth=0), "n_targets": 1}
    assert_agrees(saved(tmp_path, "TreeEnsembleRegressor", attributes))


def test_an_average_of_several_targets(tmp_path):
    attributes = {**listed("target", [0, 2]), "n_targets": 3, "aggregate_function": "AVERAGE"}
    assert_agrees(saved(tmp_path, "TreeEnsembleRegressor", attributes))


@pytest.mark.parametrize(
    ("labels", "scored", "least_weight", "others"),
    [
        ([4, 9], [0], 0.0, {}),
        ([4, 9], [0], -1.0, {}),
        ([4, 9], [0], -1.0, {"post_transform": "LOGISTIC", "base_values": [0.25]}),
        ([7, 2, 5], [0, 1, 2], 0.0, {}),
        ([7, 2, 5], [0, 1, 2], -1.0, {"post_transform": "SOFTMAX", "base_values": [1.0, 0.0, 2.0]}),
    ],
)
def test_classifiers(labels, scored, least_weight, others, tmp_path):
    trees = listed("class", scored, trees=11 if least_weight else 2, least_weight=least_weight)
    attributes = {**trees, "classlabels_int64s": labels, **others}
    assert_agrees(saved(tmp_path, "TreeEnsembleClassifier", attributes))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("others", [{}, {"aggregate_function": 0}])
def test_the_newer_operator_with_its_sets(dtype, others, tmp_path):
    attributes = {**linked(dtype), "n_targets": 3, **others}
    assert_agrees(saved(tmp_path, "TreeEnsemble", attributes, dtype), dtype)


def test_the_newer_operators_transforms_are_the_standards(tmp_path):
    x, attributes = rows(20), {**linked("float32"), "n_targets": 3}
    (scores,) = session(str(saved(tmp_path, "TreeEnsemble", attributes))).run(None, {"x": x})
    odds = np.exp(scores)
    for code, expected in {1: odds / odds.sum(1, keepdims=True), 2: odds / (1 + odds)}.items():
        path = saved(tmp_path, "TreeEnsemble", {**attributes, "post_transform": code})
        assert_close(ferrule.load(path)(x), expected)


def test_a_row_has_the_same_bits_in_any_batch_and_in_a_bundle(tmp_path):
    path = saved(tmp_path, "TreeEnsembleRegressor", {**listed("target", [0]), "n_targets": 1})
    ferrule.compile(path, None, tmp_path / "trees.fpef")
    x, alone = rows(5000), ferrule.load(path, engine="native", threads=1)
    together = ferrule.load(tmp_path / "trees.fpef", engine="native", threads=2)(x)
    assert_same_bits(
        np.concatenate([alone(x[n : n + 1]) for n in range(4900, 5000)]), together[4900:]
    )


def test_the_largest_of_the_trees_is_left_to_onnx_runtime(tmp_path):
    attributes = {**listed("target", [0]), "n_targets": 1, "aggregate_function": "MAX"}
    model = assert_agrees(saved(tmp_path, "TreeEnsembleRegressor", attributes), engine="auto")
    assert model.engine != "native" and "MAX of its trees" in model.reason
