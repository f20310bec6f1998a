"""A strict double of the part of PopTorch that compiles a model into a file."""

import enum
import io
import types

import torch
from compiler_double import compile_file

OutputMode = enum.Enum("OutputMode", "Final EveryN All Sum Default")

_CODE = """
import io, torch
module = torch.jit.load(io.BytesIO({!r}))
def step(state, *inputs):
    return [out.detach().numpy() for out in module(*(torch.tensor(x) for x in inputs))]
"""


class Options:
    __slots__ = ("Distributed", "_settings")

    def __init__(self):
        self._settings = {"iterations": 1, "replicas": 1}
        self.Distributed = types.SimpleNamespace(disable=lambda: self._set(alone=True))

    def _set(self, **settings):
        self._settings.update(settings)
        return self

    def deviceIterations(self, count):
        return self._set(iterations=count)

    def replicationFactor(self, count):
        return self._set(replicas=count)

    def outputMode(self, output_mode, output_return_period=None):
        return self._set(final={OutputMode.All: False, OutputMode.Final: True}[output_mode])

    def useOfflineIpuTarget(self):
        return self


def inferenceModel(model, options=None):
    settings = dict(options._settings)
    assert settings.pop("alone"), "an MPI launcher would make this distributed"
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise RuntimeError("cannot trace a loaded TorchScript module")

    def compileAndExport(filename, *args, export_model=True):
        count = settings["iterations"] * settings["replicas"]
        assert all(len(arg) % count == 0 for arg in args)
        inputs = tuple(arg[: len(arg) // count] for arg in args)
        inputs = tuple(x.float() if x.is_floating_point() else x.int() for x in inputs)
        saved = io.BytesIO()
        torch.jit.save(torch.jit.trace(model.float(), inputs, check_trace=False), saved)
        ports = [
            [("F32" if x.is_floating_point() else "S32", x.shape) for x in side]
            for side in (inputs, model(*inputs))
        ]
        compile_file(filename, _CODE.format(saved.getvalue()), *ports, **settings)

    return types.SimpleNamespace(compileAndExport=compileAndExport)
