"""ONNX's element types, and its tensors as nodes."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from ferrule._native.builders.integers import NARROW, in_graph
from ferrule._native.errors import NotLowerable
from ferrule._native.ir import Graph, Node
from ferrule._native.ir.node import DTYPES


def dtype_of(code: int) -> str:
    is_known = code != TensorProto.UNDEFINED and code in TensorProto.DataType.values()
    dtype = helper.tensor_dtype_to_np_dtype(code).name if is_known else "unknown"
    if dtype not in (*DTYPES, *NARROW):
        raise NotLowerable(f"it has {'string' if dtype == 'object' else dtype} values")
    return dtype


def code_of(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def held_dtype(code: int) -> str:
    """The dtype in which the graph holds that type."""
    return in_graph(dtype_of(code))


def constant(graph: Graph, tensor: TensorProto) -> Node:
    dtype = held_dtype(tensor.data_type)
    return graph.constant(numpy_helper.to_array(tensor), dtype)
