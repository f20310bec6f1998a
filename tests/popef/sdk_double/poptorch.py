"""A strict double of the part of PopTorch that compiles a model into a file."""

import contextlib
import copy
import enum
import io
import types

import model_runtime
import torch
from compiler_double import compile_file

OutputMode = enum.Enum("OutputMode", "Final EveryN All Sum Default")
_scopes = []

_CODE = """
import io, torch
module = torch.jit.load(io.BytesIO({!r}))
def step(state, *inputs):
    results = module(*(torch.tensor(x) for x in inputs))
    return [results[place].detach().numpy().copy() for place in {}]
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
        assert (output_mode is OutputMode.EveryN) == (output_return_period is not None)
        final, sums = output_mode is OutputMode.Final, output_mode is OutputMode.Sum
        return self._set(final=final, sums=sums, period=output_return_period or 1)

    def useOfflineIpuTarget(self, ipu_version=2):
        return self._set(version=ipu_version)


def ipuHardwareIsAvailable(num_ipus=1):
    return model_runtime._log["version"] is not None


def ipuHardwareVersion():
    assert ipuHardwareIsAvailable()
    return model_runtime._log["version"]


@contextlib.contextmanager
def NameScope(name):
    _scopes.append(f"{name}/")
    yield
    _scopes.pop()


def nop(tensor):
    if torch.overrides.has_torch_function([tensor]):
        return torch.overrides.handle_torch_function(nop, [tensor], tensor)
    return tensor.clone()


class _Names(torch.overrides.TorchFunctionMode):
    """Names tensors as PopART does. What depends on no input is folded, and gets no name."""

    def __init__(self, inputs):
        super().__init__()
        self.names = {x: f"input/{number}" for number, x in enumerate(inputs)}

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        operands = [x for arg in args for x in (arg if isinstance(arg, (list, tuple)) else [arg])]
        if torch.is_tensor(result) and any(
            torch.is_tensor(x) and x in self.names for x in operands
        ):
            name = f"{''.join(_scopes)}{func.__name__.strip('_').title()}:0"
            is_taken = name in self.names.values()
            self.names[result] = f"{name}/{len(self.names)}" if is_taken else name
        return result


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
        before, saved = copy.deepcopy(model.float().state_dict()), io.BytesIO()
        with _Names(inputs) as naming:
            results = model(*inputs)
        traced = torch.jit.trace(model, inputs, check_trace=False)
        model.load_state_dict(before)
        torch.jit.save(traced, saved)
        # A tensor that is returned twice has one anchor, and a constant has none.
        places = {naming.names[x]: place for place, x in enumerate(results) if x in naming.names}
        ports = [
            [("F32" if x.is_floating_point() else "S32", x.shape) for x in side]
            for side in (inputs, [results[place] for place in places.values()])
        ]
        code = _CODE.format(saved.getvalue(), list(places.values()))
        compile_file(filename, code, *ports, returned=list(places), **settings)

    return types.SimpleNamespace(compileAndExport=compileAndExport)
