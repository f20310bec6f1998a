"""Compiling without loading a model, for tests that look at programs or run bare plans."""

import numpy as np

import ferrule
from ferrule._native import compiler, probe
from ferrule._native.ahead import Ahead
from ferrule._native.format import Data, write_plan
from ferrule._native.frontends.torch.exported import ExportSource
from ferrule._native.frontends.torch.torchscript import ScriptSource
from ferrule._native.store import Store
from ferrule._native.variants.signature import Array, Signature


def whole_plan(schedule):
    """The bytes of a plan that holds its own constants. `schedule` takes the `Data`."""
    data = Data(has_forms=False)
    return write_plan(schedule(data), data, {}).content


class Lowered:
    """What a bundle would have. `examples` has the key, dtype and shape of each input of a call."""

    def __init__(self, source, examples=None):
        self.source, self.store = source, Store()
        calls = [Signature(tuple(Array(*each) for each in examples))] if examples else []
        ahead = Ahead(source, self.store, calls)
        if ahead.obstacle:
            raise ahead.obstacle
        self.verdicts = ahead.accepted
        self.programs = [each.program for each in self.verdicts]

    def plan_for(self, x):
        """That of a model with one input, with its own constants."""
        dtypes = [each.inputs[0].node.dtype for each in self.programs]
        program = self.programs[dtypes.index(x.dtype.name) if x.dtype.name in dtypes else 0]
        return whole_plan(lambda data: compiler.schedule(program, data))

    def run(self, inputs, like):
        """Results like these, from the plan that takes the inputs."""
        found, errors = {key: np.zeros_like(x, order="C") for key, x in like.items()}, []
        for verdict in self.verdicts:
            with probe.opened(verdict.plan.content, self.store.address) as handle:
                try:
                    probe.run_plan(handle, inputs, found)
                    return found
                except ferrule.Error as error:
                    errors.append(error)
        raise errors[0]


def lower_torchscript(module, examples=None):
    return Lowered(ScriptSource(module), examples)


def lower_exported(program, examples=None, keys=None):
    return Lowered(ExportSource(program, keys, False), examples)
