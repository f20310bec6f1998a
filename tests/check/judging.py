"""Runs the check on one program, with a fault in its graph or in its plan if one is wanted."""

import io
import warnings

import numpy as np
import onnx
import torch

from ferrule._native import compiler, probe
from ferrule._native.check.derivatives import DerivativeJudge
from ferrule._native.check.judge import Judge
from ferrule._native.frontends.onnx.source import OnnxSource
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.ir import Graph
from ferrule._native.requests import Line, Request
from native.onnx_calls import session
from native.plans import whole_plan


class Call:
    """Each input is a shape, or a dtype and a shape. A name in a shape is a size that varies."""

    progress = 0

    def __init__(self, inputs, hint=None):
        self._inputs = {k: ("float32", x) if isinstance(x, list) else x for k, x in inputs.items()}
        self.offered, self._hint = tuple(inputs), hint
        self.start_again()

    def start_again(self):
        self.graph, self._symbols = Graph(), {}

    def example(self, key):
        return self._inputs[key][0], len(self._inputs[key][1])

    def array(self, key, dtype=None, shape=None):
        dtype, shape = self._inputs[key]
        for name in (n for n in shape if isinstance(n, str) and n not in self._symbols):
            self._symbols[name] = self.graph.conditions.symbol(name, self._hint)
        return self.graph.input(key, dtype, [self._symbols.get(n, n) for n in shape])

    def slot(self, name, present):
        return self.graph.slot(name, present.dtype.name, present.shape)


def opened(program):
    return probe.opened(whole_plan(lambda data: compiler.schedule(program, data)))


def in_torchscript(module):
    return ScriptSource(torch.jit.script(module.eval()))


def onnx_content(module, shape):
    """For one input, "x", whose batch may vary."""
    content, example = io.BytesIO(), torch.zeros([2 if n == "n" else n for n in shape])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            module.eval(),
            (example,),
            content,
            dynamo=False,
            opset_version=18,
            input_names=["x"],
            output_names=["output"],
            dynamic_axes={"x": {0: "n"}},
        )
    return content.getvalue()


def in_onnx(module, shape):
    content = onnx_content(module, shape)
    return OnnxSource(onnx.load_from_string(content), lambda other: session(other or content))


def request_for(kind, keys):
    if kind == "jacobian":
        return Request.of(kind, [Line("block", "output", key, 1) for key in keys])
    return Request.of(kind, [Line("of", "output"), *(Line("by", input=key) for key in keys)])


def with_fault(program, fault):
    if fault is None:
        return program
    sound, changed = program.rewritten(), program.rewritten(fault)
    assert changed.roots != sound.roots, "the fault has found no place"
    return changed


def check(source, inputs, *, rule=None, kernel=None, request=None, samples=None):
    """`rule` and `kernel` rewrite nodes: in the graph that is judged, or only in what is run."""
    program = with_fault(source.interpret(Call(inputs)), rule)
    with probe.one_thread():
        if request is None:
            judge = Judge(source, program, samples=samples)
        else:
            judge = DerivativeJudge(source, program, request, 0, samples)
        judge.check(lambda compiled: opened(with_fault(compiled, kernel)))


def trials_of(source, inputs, samples=None, hint=None):
    """The inputs of each trial that the source takes in a check."""
    taken, run = [], source.run

    def recorded(program, trial):
        outcome = run(program, trial)
        taken.append({key: np.array(x) for key, x in trial.inputs.items()})
        return outcome

    source.run = recorded
    program = source.interpret(Call(inputs, hint))
    Judge(source, program, samples=samples).check(opened)
    return taken
