"""Each kind of file that a release wrote opens whole. `store.py` wrote them."""

import json
import zipfile

import numpy as np
import pytest
import torch

import ferrule
from ferrule._cli import main
from release import STORED, models
from release.models import X
from support.programs import ferrule_command


@pytest.fixture(params=["0.2.0", "0.3.0"])
def files(request):
    return STORED / request.param


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)


def in_torch(module, x):
    with torch.no_grad():
        return module(torch.from_numpy(x)).numpy()


@pytest.mark.parametrize("engine", ["native", "torch"])
@pytest.mark.parametrize("name", ["dense", "portable"])
def test_a_model_has_its_results_and_metadata(files, name, engine):
    net = ferrule.load(files / f"{name}.fpef", engine=engine)
    assert_close(net(X), in_torch(models.dense(), X))
    assert {key: net.metadata(key) for key in models.METADATA} == models.METADATA


def test_a_bundle_has_its_derivatives(files):
    net = ferrule.load(files / "dense.fpef", engine="native")
    rows = [torch.autograd.functional.jacobian(models.dense(), row) for row in torch.from_numpy(X)]
    jacobian, weights, direction = torch.stack(rows).numpy(), X[:, :2] + 1, X + 2
    assert_close(net.jacobian(X), jacobian)
    assert_close(net.gradient(X, weights), np.einsum("ri,rij->rj", weights, jacobian))
    assert_close(net.tangent(X, direction), np.einsum("rij,rj->ri", jacobian, direction))


@pytest.mark.parametrize("engine", ["native", "onnx"])
def test_a_bundle_of_an_onnx_model_has_its_results_and_metadata(files, engine):
    net = ferrule.load(files / "onnx.fpef", engine=engine)
    assert_close(net(X), in_torch(models.dense(), X))
    assert net.metadata("units") == b"K/s"


def test_a_bundle_of_a_model_that_implies_no_shapes_takes_any_field(files):
    net = ferrule.load(files / "stencil.fpef", engine="native")
    for field in (models.FIELD, np.tile(models.FIELD, (1, 1, 2, 3))):
        assert_close(net(field), in_torch(models.stencil(), field))


def test_a_bundle_keeps_state_and_draws_normal_noise(files):
    net = ferrule.load(files / "noisy.fpef", engine="native", seed=models.SEED)
    for calls in (1, 2):
        assert_close(net(X)[0], X + calls * X.sum(0))
    noise = net(np.zeros((10_000, 3), "float32"))[1]
    assert abs(noise.mean()) < 0.03 and abs(noise.std() - 1) < 0.03


def after_restoring(files, engine):
    """The second call's noise. The state was saved after the first."""
    net = ferrule.load(files / "noisy.fpef", engine=engine, seed=models.SEED + 1)
    net.restore_state(files / f"{engine}.state")
    y, noise = net(X)
    assert_close(y, X + 2 * X.sum(0))
    assert f"seed={models.SEED}" in net.provenance.split()
    return noise


def test_a_state_that_c_saved_goes_on_as_an_unbroken_run(files):
    unbroken = ferrule.load(files / "noisy.fpef", engine="native", seed=models.SEED)
    unbroken(X)
    assert after_restoring(files, "native").tobytes() == unbroken(X)[1].tobytes()


def test_a_state_that_python_saved_goes_on_in_torchs_stream(files):
    torch.manual_seed(models.SEED)
    draws = [torch.randn(X.shape) for _ in range(2)]
    assert_close(after_restoring(files, "torch"), draws[1])


def adam_in_torch(steps):
    module, losses = models.dense(), []
    optimizer = torch.optim.Adam(module.parameters(), lr=models.RATE)
    for x, truth in models.BATCHES[:steps]:
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(module(torch.from_numpy(x)), torch.from_numpy(truth))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return module, losses


def assert_goes_on_as_adam(model, checkpoint):
    trainer = ferrule.Trainer(model)
    trainer.restore(checkpoint)
    assert_close([trainer.step(*batch) for batch in models.BATCHES[2:]], adam_in_torch(4)[1][2:])


def test_a_checkpoint_goes_on_as_torchs_adam(files):
    assert_goes_on_as_adam(ferrule.load(files / "dense.fpef"), files / "adam.ckpt")


@pytest.mark.parametrize("engine", ["native", "torch"])
def test_what_a_bundle_learned_comes_back(engine):
    files = STORED / "0.3.0"
    net = ferrule.load(files / "learning.fpef", engine=engine)
    net.restore_state(files / "learning.state")
    assert_close(net(X), in_torch(adam_in_torch(2)[0], X))
    net.reset_state()
    assert_goes_on_as_adam(net, files / "learning.ckpt")


def test_a_capture_replays(files, tmp_path):
    capture, results = files / "dense.1.npz", tmp_path / "y.npy"
    with zipfile.ZipFile(capture) as archive:
        assert archive.comment.startswith(b"ferrule capture 1\nmodel: dense.fpef\n")
    assert main(["run", str(files / "dense.fpef"), str(capture), "-o", str(results)]) == 0
    y = np.load(results)
    assert np.isnan(y[0]).all()
    assert_close(y[1:], in_torch(models.dense(), X[1:]))


def fields_of_calls(path):
    trace = json.loads(path.read_text())
    assert trace["otherData"] == {"ferrule_trace_version": 1}
    calls = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    return {event["name"]: {*event, *event["args"]} for event in calls}


def test_what_reads_a_stored_trace_finds_the_same_fields_in_a_new_one(files, tmp_path):
    np.save(tmp_path / "x.npy", X)
    arguments = "run", files / "dense.fpef", "x.npy", "-o", "y.npy"
    ferrule_command(*arguments, env={"FERRULE_PROFILE": "trace.json"}, cwd=tmp_path)
    old, new = fields_of_calls(files / "trace.json"), fields_of_calls(tmp_path / "trace.json")
    assert "load" in old and len(old) > 1
    assert all(fields <= new[action] for action, fields in old.items())
