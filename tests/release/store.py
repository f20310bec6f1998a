"""Has the installed release write a file of each kind: `PYTHONPATH=tests python -m release.store`.

They go into `stored/VERSION`, and are never written again. They name no path of this machine.
"""

import io
import os
import sys
import tempfile
import zipfile

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper

import ferrule
from release import STORED, models
from support.programs import run


def _scripted(module, path):
    saved = io.BytesIO()
    torch.jit.save(torch.jit.script(module), saved)
    with zipfile.ZipFile(saved) as whole, zipfile.ZipFile(path, "w") as kept:
        for name in whole.namelist():
            if not name.endswith(".debug_pkl"):
                kept.writestr(name, whole.read(name))
    return path


def _stencil_program():
    any_size = {2: torch.export.Dim("height"), 3: torch.export.Dim("width")}
    field = torch.from_numpy(models.FIELD)
    program = torch.export.export(models.stencil(), (field,), dynamic_shapes=(any_size,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    return program


def _dense_onnx(path):
    weights = models.dense().state_dict()
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["x", "0.weight", "0.bias"], ["sum"], transB=1),
            helper.make_node("Tanh", ["sum"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "2.weight", "2.bias"], ["y"], transB=1),
        ],
        "dense",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 2])],
        [numpy_helper.from_array(weight.numpy(), name) for name, weight in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"units": "K/s"})
    onnx.save(model, path)
    return path


def _write_models(folder):
    dense = _scripted(models.dense(), "dense.pt")
    derivatives = ["gradient", "tangent", "jacobian"]
    metadata = models.METADATA
    ferrule.compile(dense, None, folder / "dense.fpef", derivatives=derivatives, metadata=metadata)
    ferrule.compile(_scripted(models.Noisy(), "noisy.pt"), models.X, folder / "noisy.fpef")
    ferrule.compile(_dense_onnx("dense.onnx"), None, folder / "onnx.fpef")
    ferrule.compile(_stencil_program(), models.FIELD, folder / "stencil.fpef")
    ferrule.export(dense, models.X, folder / "portable.fpef", opaque=metadata)


def _write_restarts(folder):
    for engine in ("native", "torch"):
        with ferrule.load(folder / "noisy.fpef", engine=engine, seed=models.SEED) as net:
            net(models.X)
            net.save_state(folder / f"{engine}.state")
    trainer = ferrule.Trainer(ferrule.load("dense.pt", engine="torch"), learning_rate=models.RATE)
    for batch in models.BATCHES[:2]:
        trainer.step(*batch)
    trainer.save(folder / "adam.ckpt")


def _write_trace_and_capture(folder):
    """Of one call of dense.fpef, with a NaN in its first row."""
    x = models.X.copy()
    x[0, 0] = np.nan
    np.save(folder / "x.npy", x)
    call = "import ferrule, numpy; ferrule.load('dense.fpef')(numpy.load('x.npy'))"
    settings = {"FERRULE_PROFILE": "trace.json", "FERRULE_CAPTURE": "."}
    run([sys.executable, "-c", call], env=settings, cwd=folder)
    (folder / "x.npy").unlink()


def _write_learning(folder):
    """A bundle that learns without Python, and what it saves after two steps."""
    ferrule.compile("dense.pt", models.X, folder / "learning.fpef", training=True)
    net = ferrule.load(folder / "learning.fpef", engine="native")
    trainer = ferrule.Trainer(net, learning_rate=models.RATE)
    for batch in models.BATCHES[:2]:
        trainer.step(*batch)
    trainer.save(folder / "learning.ckpt")
    net.save_state(folder / "learning.state")


def main():
    folder = STORED / ferrule.__version__
    folder.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for write in (_write_models, _write_restarts, _write_learning, _write_trace_and_capture):
            write(folder)


if __name__ == "__main__":
    main()
