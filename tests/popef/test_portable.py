"""Running hand-written `.fpef` files, by the rules in docs/internals/fpef-programs.md."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import ferrule
from ferrule import popef
from support.popef_files import INPUT, LOAD, MAIN, OUTPUT, SAVE, add_tensor, anchor, write_model
from support.states import attribute

X = np.arange(21, dtype="float32").reshape(7, 3)
X_IN, Y_OUT = anchor("x", INPUT, [2, 3]), anchor("y", OUTPUT, [2, 3])


def archive(code, **buffers):
    module = type("Code", (nn.Module,), {})()
    for name, value in buffers.items():
        module.register_buffer(name, torch.as_tensor(value))
    module = torch.jit.script(module)
    module.define(code)
    file = io.BytesIO()
    torch.jit.save(module, file)
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(executable, anchors, engine=None, **more):
        path = write_model(tmp_path / "m.fpef", executable, anchors, **more)
        return ferrule.load(path, engine=engine)

    return load


def test_the_version_1_file_runs():
    model = ferrule.load(Path(__file__).with_name("version1.fpef"))
    shifts = np.float32([[10], [10], [20], [20]])
    for _ in range(2):
        assert np.array_equal(model(X[:4]), X[:4] * [1, 2, 3] + shifts)
    with pytest.raises(ferrule.Error, match=r"exactly \[4, 3\].*reads a feed"):
        model(X)


@pytest.mark.parametrize("engine", ["torch", "native"])
@pytest.mark.parametrize(
    "executable",
    [
        lambda: archive("def forward(self, a):\n return a * self.w\n", w=torch.zeros(3)),
        lambda: archive("def forward(self, w, a):\n return a * w\n"),
        lambda: archive(
            "def forward(self, d: Dict[str, Tensor]):\n return {'y': d['x'] * d['w']}\n"
        ),
    ],
)
@pytest.mark.parametrize("program", [LOAD, MAIN])
def test_a_tensor_blob_fills_a_weight_or_a_parameter(load, executable, program, engine):
    anchors = [X_IN, anchor("w", INPUT, [3], program), Y_OUT]
    model = load(executable(), anchors, engine, tensors={"w": X[1]}, deviceIterations=2)
    for count in (7, 4, 1, 0):
        found = model(x=X[:count].astype("float64"))
        assert np.array_equal(found["y"] if isinstance(found, dict) else found, X[:count] * X[1])
    assert model.engine == engine


def test_a_plan_takes_no_shape_that_the_anchors_do_not(load):
    model = load(archive("def forward(self, x):\n return x * 2\n"), [X_IN, Y_OUT])
    assert model.engine == "native"
    for wrong in (X[:, :2], X[None], X[0]):
        with pytest.raises(ferrule.Error, match=r"the model takes \[batch, 3\]"):
            model(wrong)


def test_load_programs_run_once(load):
    code = (
        "def prepare(self, w):\n self.total += w * 2\ndef step(self, x):\n return x + self.total\n"
    )
    anchors = [X_IN, anchor("w", INPUT, [3], LOAD), Y_OUT]
    names = {LOAD: "prepare", MAIN: "step", SAVE: "WeightsToHost"}
    model = load(
        archive(code, total=torch.zeros(3)), anchors, tensors={"w": X[1]}, programsMap=names
    )
    for _ in range(2):
        assert np.array_equal(model(X), X + 2 * X[1])


@pytest.mark.parametrize(
    "executable",
    [
        lambda: archive(
            "def forward(self, x):\n self.h += x\n return self.h\n", h=torch.zeros(2, 3)
        ),
        lambda: archive("def forward(self, x, h):\n h += x\n return h\n"),
        lambda: archive("def forward(self, x, h):\n return {'y': h + x, 'h': h + x}\n"),
    ],
)
def test_state_is_kept_saved_restored_and_reset(load, executable, tmp_path):
    anchors = [X_IN, Y_OUT, anchor("h", INPUT, [2, 3], LOAD), anchor("h", OUTPUT, [2, 3], SAVE)]
    model = load(executable(), anchors, tensors={"h": X[:2]})

    def step():
        found = model(np.ones((2, 3), "float32"))
        return found["y"] if isinstance(found, dict) else found

    assert np.array_equal(step(), X[:2] + 1)
    model.save_state(tmp_path / "state")
    with pytest.raises(ferrule.Error, match="because it has state"):
        model(X)
    assert np.array_equal(step(), X[:2] + 2)
    assert np.array_equal(model.call("save")["h"], X[:2] + 2)
    assert np.array_equal(attribute(model, "h"), X[:2] + 2)
    model.reset_state()
    assert np.array_equal(step(), X[:2] + 1)
    model = ferrule.load(tmp_path / "m.fpef")
    model.restore_state(tmp_path / "state")
    assert np.array_equal(step(), X[:2] + 2)


def test_an_output_named_after_a_tensor_blob_replaces_it(load):
    anchors = [X_IN, anchor("h", INPUT, [2, 3]), anchor("h", OUTPUT, [2, 3])]
    model = load(
        archive("def forward(self, x, h):\n return h + x\n"), anchors, tensors={"h": X[:2]}
    )
    assert [model(X[:2])[1, 0] for _ in range(3)] == [6, 9, 12]


def test_each_replica_has_its_own_state_and_rows_go_by_iteration(load):
    code = "def forward(self, x):\n self.h += x\n return self.h\n"
    anchors = [anchor(*port, [2, 1], isPerReplica=True) for port in (("x", INPUT), ("y", OUTPUT))]
    model = load(archive(code, h=torch.zeros(1)), anchors, replicationFactor=2, deviceIterations=3)
    assert model(np.float32([1, 10, 2, 20, 3, 30])).tolist() == [1, 10, 3, 30, 6, 60]


def test_a_feed_goes_on_from_a_restored_state(load, tmp_path):
    anchors = [anchor("f", INPUT, [1]), anchor("y", OUTPUT, [1])]
    model = load(archive("def forward(self, f):\n return f\n"), anchors, feeds={"f": X[:3, :1]})
    assert model().item() == 0
    model.save_state(tmp_path / "state")
    assert [model().item() for _ in range(3)] == [3, 6, 0]
    model.reset_state()
    assert model().item() == 0
    model()
    model.restore_state(tmp_path / "state")
    assert model().item() == 3


def test_overwriting_the_file_leaves_a_loaded_model_alone(tmp_path):
    path, size = tmp_path / "large.fpef", 5_000_000
    anchors = [anchor("f", INPUT, [size]), anchor("y", OUTPUT, [1])]
    executable = archive("def forward(self, f):\n return f[-1:]\n")
    write_model(path, executable, anchors, feeds={"f": np.ones((1, size), "float32")})
    model = ferrule.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert model().item() == 1


def test_a_seed_gives_a_model_its_own_random_numbers(load, tmp_path):
    anchors = [X_IN, Y_OUT, anchor("seed", INPUT, [], LOAD, "uint64")]
    executable = archive("def forward(self, x):\n return torch.rand_like(x)\n")
    model = load(executable, anchors, tensors={"seed": np.uint64(7)}, seedHandle="stream_seed")
    generator, shared = torch.Generator().manual_seed(7), torch.get_rng_state()
    expected = [torch.rand(2, 3, generator=generator).numpy() for _ in range(2)]
    assert np.array_equal(model(X[:2]), expected[0])
    model.save_state(tmp_path / "state")
    assert np.array_equal(model(X[:2]), expected[1])
    model.restore_state(tmp_path / "state")
    assert np.array_equal(model(X[:2]), expected[1])
    assert torch.equal(torch.get_rng_state(), shared)


def test_rows_that_mix_need_the_exact_shape_unless_declared(load):
    executable = archive("def forward(self, x):\n return x if bool(x.max() < 1e9) else -x\n")
    with pytest.raises(ferrule.Error, match=r"exactly \[2, 3\]"):
        load(executable, [X_IN, Y_OUT])(X)
    declared = [popef.Option(name="fpef.rows", value="independent")]
    assert np.array_equal(load(executable, [X_IN, Y_OUT], engineOptions=declared)(X), X)


def test_values_are_narrowed_to_their_anchors(load):
    anchors = [anchor("i", INPUT, [2], dtype="int32"), anchor("r", INPUT, [2])]
    anchors += [anchor("j", OUTPUT, [2], dtype="int32"), anchor("s", OUTPUT, [2], dtype="float16")]
    model = load(archive("def forward(self, i, r):\n return i.long() * 2, r\n"), anchors)
    found = model(np.array([1, -2, 3]), np.array([0.1, 0.2, np.inf]))
    assert found["j"].tolist() == [2, -4, 6]
    assert np.array_equal(found["s"], np.float16([0.1, 0.2, np.inf]))
    for i, r, message in [
        (2**31, 0.0, 'input "i" holds 2147483648, which does not fit'),
        (2**30, 0.0, 'result "j" holds 2147483648'),
        (0, 1e300, 'input "r" holds 1e\\+300'),
        (0, 1e10, 'result "s" holds 1e\\+10'),
        (0.5, 0.0, 'input "i" is float64'),
    ]:
        with pytest.raises(ferrule.Error, match=message) as caught:
            model(np.array([i]), np.array([r]))
        assert caught.value.status == ferrule.Status.DTYPE


def test_metadata_calls_give_popef_metadata_and_opaque_blobs(load):
    options = [popef.Option(name="grid", value="T42")]
    executable = archive("def forward(self, x):\n return x\n")
    model = load(
        executable, [X_IN, Y_OUT], opaque={"raw": b"\0\xff"}, engineOptions=options, numIpus=4
    )
    found = [model.metadata(key) for key in ("raw", "grid", "numIpus", "executable")]
    assert found == [b"\0\xff", b"T42", b"4", b"net"]
    assert attribute(model, "numIpus") == 4
    with pytest.raises(ferrule.Error, match='no metadata "absent"'):
        model.metadata("absent")


def test_a_model_spans_files(tmp_path):
    executable = archive("def forward(self, x):\n return x * self.w\n", w=torch.zeros(3))
    code = write_model(
        tmp_path / "a.fpef", executable, [X_IN, Y_OUT, anchor("w", INPUT, [3], LOAD)]
    )
    with popef.Writer(tmp_path / "b.fpef") as writer:
        add_tensor(writer, "w", X[1])
    with pytest.raises(ferrule.Error, match='no tensor or feed blob fills the anchor "w"'):
        ferrule.load(code)
    assert np.array_equal(ferrule.load(f"{code}:{tmp_path / 'b.fpef'}")(X), X * X[1])


@pytest.mark.parametrize(
    ("anchors", "tensors", "message"),
    [
        ([X_IN], {}, "no OUTPUT anchor"),
        ([X_IN, Y_OUT, anchor("typo", INPUT, [3], LOAD)], {"typo": X[1]}, "names no tensor"),
        ([X_IN, Y_OUT, anchor("w", INPUT, [3], LOAD)], {"w": X}, r"has shape \[7, 3\]"),
        ([X_IN, Y_OUT, anchor("w", INPUT, [7, 3], LOAD)], {"w": X}, "the module's"),
        ([X_IN, Y_OUT, anchor("w", INPUT, [3], 99)], {"w": X[1]}, "type and programs"),
        ([X_IN, anchor("y", OUTPUT, [2, 5])], {}, "Correct the anchor"),
        ([X_IN, Y_OUT, anchor("z", OUTPUT, [2, 3])], {}, "one anchor for each"),
    ],
)
def test_anchors_that_do_not_fit_the_program_are_errors(load, anchors, tensors, message):
    executable = archive("def forward(self, x):\n return x * self.w\n", w=torch.zeros(3))
    with pytest.raises(ferrule.Error, match=message):
        load(executable, anchors, tensors=tensors)(X[:2])


def test_a_portable_file_needs_torchscript_and_no_ipu(load, tmp_path):
    with pytest.raises(ferrule.Error, match="no TorchScript archive"):
        load(b"something else", [X_IN, Y_OUT])
    with pytest.raises(ferrule.Error, match="--target ipu"):
        ferrule.load(tmp_path / "m.fpef", device="ipu")
