"""Reads ONNX models into graphs, for tests that need no plan."""

import numpy as np
import onnxruntime

from ferrule._native.frontends.onnx.source import OnnxSource
from ferrule._native.ir import Graph


def session(content):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, settings)


class Call:
    """Each name of an extent is a symbol, as is each extent that has neither name nor number."""

    def __init__(self):
        self.graph, self._symbols = Graph(), {}

    def array(self, key, dtype, shape):
        extents = [
            n if isinstance(n, int) else self._symbol(n or (key, i)) for i, n in enumerate(shape)
        ]
        return self.graph.input(key, "int64" if np.dtype(dtype).kind in "iu" else dtype, extents)

    def _symbol(self, name):
        if name not in self._symbols:
            self._symbols[name] = self.graph.conditions.symbol(str(name))
        return self._symbols[name]


def program_of(model):
    return OnnxSource(type(model).FromString(model.SerializeToString()), session).interpret(Call())
